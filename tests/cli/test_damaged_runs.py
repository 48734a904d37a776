"""A damaged run is named, can be removed, and does not block the others."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

import churnviz
from churnviz.errors import DamagedRunError
from churnviz.learn.bundle import ModelBundle
from churnviz.ui.auth import access
from churnviz.workspace.run import Run
from churnviz.workspace.runs import list_run_ids

ROOT = Path(__file__).parents[2]
OLDER, NEWER = "20260101-000000-000aaaa", "20260201-000000-000bbbb"


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def zero_content(path):
    """Keep the end, which in Parquet is the footer."""
    content = path.read_bytes()
    byte_count = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    byte_count = byte_count if path.suffix == ".parquet" else len(content) // 2
    path.write_bytes(bytes(byte_count) + content[byte_count:])


CORRUPTIONS = [Path.unlink, truncate_file, zero_content]


def copy_run(run, workspace, run_id, has_checksums=True):
    directory = shutil.copytree(run.directory, workspace / "runs" / run_id)
    run.manifest.model_copy(update={"id": run_id, "trained_in": run_id}).save(directory)
    if not has_checksums:
        manifest = json.loads((directory / "manifest.json").read_text())
        del manifest["checksums"]
        (directory / "manifest.json").write_text(json.dumps(manifest))
    return directory


@pytest.fixture
def workspace(small_run, tmp_path):
    for run_id in (OLDER, NEWER):
        copy_run(small_run, tmp_path / "my models", run_id)
    assert list_run_ids(tmp_path / "my models") == [NEWER, OLDER]
    return tmp_path / "my models"


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("damage", CORRUPTIONS)
def test_each_reader_names_the_run_and_the_file(small_run, tmp_path, damage, has_checksums):
    readers = {
        "manifest.json": Run,
        "scores.parquet": lambda directory: Run(directory).sql("FROM scores"),
        "data/links.parquet": lambda directory: Run(directory).dataset(),
        "data/dataset.json": lambda directory: Run(directory).dataset(),
        "policy.json": lambda directory: (
            Run(directory).has("policy") and Run(directory).document("policy")
        ),
        "models/recipe.json": ModelBundle.open,
    }
    if has_checksums or damage is not Path.unlink:  # Format 1 does not list its model files.
        for pattern in ("*.txt", "*.safetensors"):
            readers[f"models/{min((small_run.directory / 'models').glob(pattern)).name}"] = (
                ModelBundle.open
            )
    directory = copy_run(small_run, tmp_path, NEWER, has_checksums)
    for name, read in readers.items():
        content = (directory / name).read_bytes()
        damage(directory / name)
        with pytest.raises(DamagedRunError, match=f"Run {NEWER} is damaged: {name} "):
            read(directory)
        (directory / name).write_bytes(content)


def test_error_in_a_query_is_not_reported_as_damage(small_run):
    with pytest.raises(Exception, match="no_such_column") as raised:
        small_run.sql("SELECT no_such_column FROM scores")
    assert not isinstance(raised.value, DamagedRunError)


@pytest.mark.parametrize("name", ["manifest.json", "scores.parquet", "data/nodes.parquet"])
def test_other_runs_work_and_the_suggested_command_recovers(workspace, run_command, name):
    options = ["--workspace", workspace]
    assert run_command("campaign", "create", "winter", "--budget", 2000, *options)[0] == 0
    status, output = run_command("remove", NEWER, *options)
    assert (status, "winter rests on it" in output) == (2, True)

    truncate_file(workspace / "runs" / NEWER / name)
    export = ["export", "scores", "--out", workspace.parent / "scores.csv", *options]
    status, output = run_command(*export)
    assert (status, f"Run {NEWER} is damaged: {name}" in output) == (2, True)
    for command in (export, ["plan", *options], ["show", "models", *options]):
        assert run_command(*command, "--run", OLDER)[0] == 0
    assert run_command("campaign", "list", *options)[0] == 0

    assert run_command(*shlex.split(output.partition("churnviz ")[2]))[0] == 0
    assert churnviz.open_run(workspace).id == OLDER
    assert run_command("campaign", "export", "winter", *export[2:])[0] == 0


def show_app(pages):
    from churnviz.ui.shell.dashboard import render_dashboard

    render_dashboard(pages)


@pytest.fixture
def app(workspace, monkeypatch):
    monkeypatch.setenv("CHURNVIZ_WORKSPACE", str(workspace))
    monkeypatch.setattr(access, "get_role", lambda: "editor")
    monkeypatch.setattr("churnviz.ui.shell.dashboard.get_role", lambda: "editor")
    return AppTest.from_function(show_app, args=(ROOT / "pages",), default_timeout=60)


@pytest.mark.parametrize("name", ["manifest.json", "scores.parquet"])
def test_dashboard_offers_other_runs_and_removal(app, workspace, name):
    (workspace / "runs" / NEWER / name).unlink()
    app.run()
    assert f"is damaged: {name}" in app.error[0].value.replace("\\", "")
    assert not app.exception
    assert not app.metric
    app.selectbox("picker:run").set_value(OLDER).run()
    assert app.metric
    assert not app.error
    app.selectbox("picker:run").set_value(NEWER).run()
    app.button(f"remove_damaged:{NEWER}").click().run()
    app.button(f"confirm:Remove:{NEWER}").click().run()
    assert list_run_ids(workspace) == [OLDER]


def test_dashboard_shows_no_other_run_in_place_of_an_unknown_one(app):
    app.query_params["run"] = "unknown"
    app.run()
    assert "not in this workspace" in app.error[0].value
    assert not app.metric
