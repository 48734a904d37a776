from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect


@pytest.mark.slow
def test_a_bar_filters_the_list_and_the_what_if_carries_into_the_simulator(dashboard, demo_run):
    scores = demo_run.scores()
    dashboard.open_page("policy_shocks")
    assert f"{(scores['policy_impact'] > 0).sum():,} of today's clients" in dashboard.get_text()
    assert "Peripheral" in dashboard.get_text()

    dashboard.click_element("Placebo check", role="tab")
    assert "The real dates" in dashboard.get_text()

    dashboard.click_element("Who is sensitive", role="tab")
    assert "Tracker saver" in dashboard.get_text()
    bar = dashboard.page.locator(".barlayer .point").nth(-3)
    bar.scroll_into_view_if_needed()
    with dashboard.expect_rerun():
        bar.click(force=True)
    low, high = (
        int(bound) / 100 for bound in parse_qs(urlsplit(dashboard.page.url).query)["impact"]
    )
    assert high - low == pytest.approx(0.1)
    dashboard.page.get_by_role("button", name="Download list").click()
    exported = pd.read_csv(dashboard.download_file("CSV"))
    expected = scores["policy_impact"].between(low, high, "right") & ~scores["do_not_contact"]
    assert set(exported["client_id"]) == set(scores["client_id"][expected]) != set()
    dashboard.page.keyboard.press("Escape")

    dashboard.click_element("What if", role="tab")
    assert f"{scores['risk_shock'].sum():,.0f}" in dashboard.get_text()
    dashboard.click_element("Plan for this in the simulator")
    expect(dashboard.page.get_by_role("heading", name="Simulator", exact=True)).to_be_visible()
