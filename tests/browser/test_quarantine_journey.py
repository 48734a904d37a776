import shutil

import pandas as pd
import pytest

import churnviz


@pytest.mark.slow
def test_an_editor_reviews_and_approves_a_quarantined_run(
    open_dashboard, small_bank, small_run, tmp_path
):
    workspace = shutil.copytree(small_run.workspace, tmp_path / "workspace")
    data = shutil.copytree(small_bank, workspace / "datasets" / "cents")
    rows = pd.read_parquet(data / "transactions.parquet")
    rows.loc[rows["time"] >= "2025-12-01", "amount"] *= 100
    rows = rows[~rows["time"].between("2025-03-01", "2025-03-25")]
    rows.to_parquet(data / "transactions.parquet")
    run = churnviz.score(data, workspace)
    dashboard = open_dashboard(workspace)
    page = dashboard.open_page()
    assert page.get_by_text("A newer run is quarantined").count() == 1

    dashboard.open_page("segments", run=run.id)
    assert "This run is quarantined" in dashboard.get_text()
    page.get_by_role("button", name="Download list").first.click()
    assert page.get_by_role("button", name="CSV").first.is_disabled()

    dashboard.open_page("data", run=run.id)
    page.get_by_text("so a run would be quarantined").wait_for()
    dashboard.wait_until_idle()
    dashboard.click_element("Runs", role="tab")
    assert "Red marks a break" in dashboard.get_text()
    dashboard.click_element("Approve this run")
    assert run.is_quarantined
    dashboard.confirm_dialog("Approve")
    assert churnviz.open_run(workspace).id == run.id
    assert "This run is quarantined" not in dashboard.get_text()
