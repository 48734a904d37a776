import pandas as pd
import pytest


@pytest.mark.slow
def test_a_bar_of_the_overview_opens_its_clients_and_back_returns(dashboard, demo_directory):
    clients = pd.read_parquet(demo_directory / "data" / "clients.parquet")
    expected = clients.query("joined_at < '2025-05-01' <= closed_at < '2025-06-01'")
    page = dashboard.open_page()
    with dashboard.expect_rerun():
        page.locator(".figure .bars .point").nth(4).click(force=True)
    page.get_by_text("Churned: May 2025").wait_for()
    dashboard.wait_until_idle()
    page.get_by_role("button", name="Download list").click()
    with page.expect_download() as started:
        page.get_by_test_id("stPopoverBody").get_by_role("button", name="CSV").click()
    assert set(pd.read_csv(started.value.path())["client_id"]) == set(expected["client_id"])
    page.keyboard.press("Escape")

    dashboard.click_element("Close")
    assert "Churned: May 2025" not in dashboard.get_text()
    with dashboard.expect_rerun():
        page.go_back()
    assert "Churned: May 2025" in dashboard.get_text()
