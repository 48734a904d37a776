"""A new workspace is private to its owner, however it is created."""

import io
import os

import pytest

from churnviz.cli import dashboard, demo
from churnviz.data.templates import TEMPLATES
from churnviz.workspace.datasets import upload_dataset
from churnviz.workspace.jobs import start_job
from churnviz.workspace.paths import create_workspace
from churnviz.workspace.runs import stage_run
from churnviz.workspace.store import write_store

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")


def build_run(workspace):
    with stage_run(workspace) as directory:
        (directory / "scores.parquet").write_text("scores")


def upload_table(workspace):
    content = io.BytesIO(TEMPLATES["transactions"].csv.encode())
    upload_dataset(workspace, "Bank", [("transactions.csv", content)])


def start_and_cancel_job(workspace):
    start_job(workspace, ["--help"], kind="help", title="Help").cancel()


def write_empty_store(workspace):
    workspace.mkdir(exist_ok=True)
    with write_store(workspace):
        pass


def start_first_run(workspace):
    with pytest.raises(InterruptedError):
        dashboard.build_first_run(workspace)


def start_demo_job(workspace):
    with pytest.raises(InterruptedError):
        demo.build_demo(workspace / "datasets" / "demo", workspace, "Demo", "bank", 100, 0.03, 600)


def write_and_interrupt(directory, *_, **__):
    directory.mkdir(parents=True)
    (directory / "clients.csv").write_text("clients")
    raise InterruptedError


def list_exposed_files(path):
    """Return the non-empty files that the group or others can reach and read."""
    if not path.stat().st_mode & 0o077:
        return []
    if path.is_file():
        return [path.name] if path.stat().st_size else []
    return [name for child in path.iterdir() for name in list_exposed_files(child)]


@pytest.mark.parametrize("existing_file", [None, "README.md", "notes.txt"])
@pytest.mark.parametrize(
    "create",
    [
        build_run,
        upload_table,
        start_and_cancel_job,
        write_empty_store,
        start_first_run,
        start_demo_job,
    ],
)
def test_new_workspace_is_private(tmp_path, monkeypatch, create, existing_file):
    for command_module in (dashboard, demo):
        monkeypatch.setattr(command_module, "write_demo", write_and_interrupt)
    workspace = tmp_path / "models"
    if existing_file:
        workspace.mkdir()
        workspace.chmod(0o755)
        (workspace / existing_file).touch()
    create(workspace)
    assert any(path.is_file() and path.stat().st_size for path in workspace.rglob("*"))
    assert list_exposed_files(workspace) == []
    expected_mode = 0o755 if existing_file == "notes.txt" else 0o700
    assert workspace.stat().st_mode & 0o777 == expected_mode


def test_workspace_with_runs_keeps_the_permissions_that_its_owner_set(tmp_path):
    build_run(tmp_path)
    tmp_path.chmod(0o750)
    create_workspace(tmp_path)
    assert tmp_path.stat().st_mode & 0o777 == 0o750
