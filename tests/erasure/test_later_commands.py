"""An erased client does not return, although the source still has them."""

import io
import shutil
import time

import pytest

import churnviz
from churnviz.data.profile_document import ProfileWithRules
from churnviz.refresh.cycle import RefreshOptions, refresh_workspace
from churnviz.ui.data import jobs
from churnviz.workspace.datasets import list_datasets, upload_dataset
from churnviz.workspace.jobs import list_jobs
from tests.erasure.search import find_traces
from tests.erasure.test_workspace import get_hub_id

pytestmark = pytest.mark.slow


@pytest.fixture
def workspace(small_run, tmp_path):
    return shutil.copytree(small_run.workspace, tmp_path / "workspace")


def test_build_and_refresh_leave_the_client_out(small_run, small_bank, workspace, warm_workers):
    client_id = get_hub_id(small_run)
    source = shutil.copytree(small_bank, workspace.parent / f"for_{client_id}")
    churnviz.erase(client_id, workspace)

    built = churnviz.build(source, workspace, as_of="2025-11-01")
    options = RefreshOptions("2025-12-01", retrain="never")
    refreshed = refresh_workspace(source, workspace, options).run

    assert set(small_run.scores()["client_id"]) - set(built.scores()["client_id"]) == {client_id}
    for run in (built, refreshed):
        assert (run.dataset_id, run.is_quarantined) == (small_run.dataset_id, False)
        assert "Left out 1 erased client." in run.manifest.about.notes
    assert not refresh_workspace(source, workspace, options).is_new
    assert find_traces(workspace, client_id) == []


@pytest.mark.parametrize("is_upload", [False, True])
def test_the_data_pages_check_leaves_the_client_out(
    small_run, small_bank, workspace, monkeypatch, is_upload
):
    client_id = get_hub_id(small_run)
    churnviz.erase(client_id, workspace)
    if is_upload:
        files = [path for path in small_bank.iterdir() if path.suffix in (".parquet", ".toml")]
        upload_dataset(workspace, "Again", [(p.name, io.BytesIO(p.read_bytes())) for p in files])
    [data] = list_datasets(workspace, [] if is_upload else [small_bank])
    monkeypatch.setattr(jobs, "get_workspace", lambda: workspace)
    monkeypatch.setattr(jobs, "is_editor", lambda: True)
    monkeypatch.setattr(jobs.st, "rerun", lambda: None)

    jobs.request_profile(data)

    [job] = list_jobs(workspace)
    while job.state == "running":
        time.sleep(0.1)
    profile = ProfileWithRules.model_validate_json(job.output)
    assert profile.clients == churnviz.load(small_bank).is_client.sum() - 1
    assert find_traces(workspace, client_id) == []
