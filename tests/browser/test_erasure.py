import shutil

import pytest

import churnviz


@pytest.mark.slow
def test_a_running_dashboard_stops_serving_an_erased_client(open_dashboard, small_run, tmp_path):
    workspace = shutil.copytree(small_run.workspace, tmp_path / "workspace")
    client_id = small_run.scores().query("suppression_reason.isna()")["client_id"].iloc[0]
    dashboard = open_dashboard(workspace)
    dashboard.open_page("client", client=client_id)
    assert dashboard.page.get_by_test_id("stMetric").count()
    dashboard.open_page("segments")
    assert dashboard.page.get_by_text(client_id, exact=True).count()

    churnviz.erase(client_id, workspace)

    dashboard.open_page("segments")
    assert not dashboard.page.get_by_text(client_id, exact=True).count()
    dashboard.open_page("client", client=client_id)
    assert not dashboard.page.get_by_test_id("stMetric").count()
