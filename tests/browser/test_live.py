import pytest

from churnviz.workspace.jobs import list_jobs


@pytest.mark.slow
def test_the_page_starts_the_replay_and_follows_it(open_dashboard, demo_workspace):
    dashboard = open_dashboard(demo_workspace)
    page = dashboard.open_page("live")
    assert (
        "Nothing is streaming" in dashboard.get_text() and "are the TGN's" in dashboard.get_text()
    )
    try:
        dashboard.click_element("Replay the next month")
        page.get_by_text("99 in 100 within").wait_for()
        heading = page.get_by_role("heading", name="new events")
        initial = heading.inner_text()
        page.wait_for_function(
            "text => !document.body.innerText.includes(text)", arg=initial.strip()
        )
        for label in ("Running", "Latest alerts", "Biggest risers", "Lag", "Throughput"):
            assert label in dashboard.get_text()

        page.get_by_role("button", name="Cancel").click()
        page.get_by_text("Stopped", exact=True).wait_for()
        page.get_by_role("button", name="Resume the replay").wait_for()
        dashboard.click_row()
        page.wait_for_url("**/client?*client=*")
    finally:
        for job in list_jobs(demo_workspace):
            job.cancel()
