"""No command's output replaces an input or a workspace's storage."""

import json
import shutil
from pathlib import Path

import pytest

SETTINGS = '[links]\nfile = ["calls-*.csv", "transfers"]\n'
COMMANDS = [["export", "scores"], ["plan"], ["campaign", "export", "winter"], ["stream", "--once"]]
PROTECTED_PATHS = [
    "data/transactions.parquet",
    "data/../data/clients.parquet",
    "data_link/clients.parquet",
    "clients_link.parquet",
    "archive/shocks.parquet",
    "data/scores.csv",
    "data/Accounts.XLSX",
    "data/transactions/december.csv",
    "data/calls-december.csv",
    "data/transfers/list.csv",
    "data/mapped/list.csv",
    "models/runs/{run}/scores.parquet",
    "models/runs/{run}/new.csv",
    "reports/../models/datasets/bank/clients.csv",
    "runs_link/list.csv",
    "store_link.csv",
    "models/inbox/links.csv",
    "other/runs/old/scores.parquet",
    "directory.csv",
]


@pytest.fixture
def run_id(small_run, tmp_path, monkeypatch):
    """Change to a directory where the workspace `models` has a run that was built from `data`."""
    monkeypatch.chdir(tmp_path)
    directory = shutil.copytree(small_run.directory, Path("models/runs", small_run.id))
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest["about"]["source"] = str(tmp_path / "data")
    manifest["about"]["input_hashes"]["mapped/november.csv"] = ""
    (directory / "manifest.json").write_text(json.dumps(manifest))
    for name in ("data", "archive", "other/runs/old", "directory.csv"):
        Path(name).mkdir(parents=True)
    for name in ("data/transactions", "data/clients", "archive/shocks"):
        Path(f"{name}.parquet").write_text("source")
    Path("other/runs/old/manifest.json").touch()
    Path("data/churnviz.toml").write_text(SETTINGS)
    for link, target in {
        "data_link": "data",
        "clients_link.parquet": "data/clients.parquet",
        "data/shocks.parquet": "archive/shocks.parquet",
        "runs_link": "models/runs",
        "store_link.csv": "models/decisions.sqlite",
    }.items():
        Path(link).symlink_to(tmp_path / target)
    return small_run.id


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_protected_paths_are_refused_by_every_command(run_id, run_command):
    before = read_files()
    for index, path in enumerate(PROTECTED_PATHS):
        for command in COMMANDS if index == 0 else [COMMANDS[index % len(COMMANDS)]]:
            status, output = run_command(*command, "--out", path.format(run=run_id))
            assert (status, "Choose another path for --out" in output) == (2, True), path
    assert run_command("report", "--out", f"models/runs/{run_id}/report.html")[0] == 2
    assert read_files() == before


def test_inputs_of_the_same_command_are_refused(run_id, run_command):
    Path("suppress.csv").write_text("client_id\nC1\n")
    for *command, path in [
        ["campaign", "export", "winter", "--suppress", "suppress.csv", "data/../suppress.csv"],
        ["stream", "--folder", "archive", "archive/risks.csv"],
        ["stream", "--replay", "archive", "archive/scores.csv"],
    ]:
        status, output = run_command(*command, "--out", path)
        assert (status, "this command reads" in output) == (2, True)


@pytest.mark.parametrize("path", ["scores.csv", "models/list.csv", "data/list.csv", "runs/a.csv"])
def test_other_paths_are_written_and_replaced(run_id, run_command, path):
    assert run_command("export", "scores", "--out", path)[0] == 0
    Path(path).chmod(0o640)
    assert run_command("export", "scores", "--out", path)[0] == 0
    assert Path(path).stat().st_mode & 0o777 == 0o640


def test_output_directories_inside_storage_are_refused(run_id, run_command):
    for command in (["demo"], ["first-run", "--workspace"]):
        status, output = run_command(*command, "models/runs/new")
        assert (status, "own storage" in output) == (2, True)
    assert not Path("models/runs/new").exists()


@pytest.mark.parametrize(
    "command",
    [
        "plan",
        "study",
        "stream",
        "score data",
        "remove RUN",
        "report --out r.html",
        "export scores --out s.csv",
        "show models",
        "show network",
        "campaign list",
        "campaign pool",
        "campaign learn",
        "campaign create a",
        "campaign measure a",
        "campaign import a a.csv",
        "campaign outcomes a a.csv",
        "campaign export a --out a.csv",
        "campaign withdraw a --reason b",
    ],
)
def test_missing_workspace_is_an_error(run_command, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    status, output = run_command(*command.split(), "--workspace", "typo")
    assert (status, "There is no workspace at typo" in output) == (2, True)
    assert list(tmp_path.iterdir()) == []
