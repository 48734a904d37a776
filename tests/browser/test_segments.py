"""Filters and thresholds of the Segments page across tabs, pages and links."""

from urllib.parse import parse_qs, urlsplit

import pytest


@pytest.mark.slow
def test_a_group_opens_its_list_and_the_filters_survive_a_tab_change(dashboard, demo_run):
    scores = demo_run.scores()
    branch = scores.groupby("branch")["risk"].mean().idxmax()
    hubs = scores[(scores["branch"] == branch) & (scores["contacts"] >= 6)]
    query = {"segments_tab": "Compare groups", "hub_from": 6, "segment": "Hubs"}
    page = dashboard.open_page("segments", **query)
    with dashboard.expect_rerun():
        page.locator(".figure .point").first.click(force=True)
    assert f"{hubs['suppression_reason'].isna().sum()} clients to contact" in dashboard.get_text()

    dashboard.click_element("Main drivers", role="tab")
    parameters = parse_qs(urlsplit(page.url).query)
    assert [parameters[name] for name in ("Branch is", "segment")] == [[branch], ["Hubs"]]
    dashboard.click_element("Clients", role="tab")
    dashboard.click_row()
    assert "a hub has 6 or more contacts" in dashboard.get_text()
