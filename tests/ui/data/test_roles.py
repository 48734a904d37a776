"""The Data page's actions for each role."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

import churnviz
from churnviz.data.templates import TEMPLATES
from churnviz.retention import run_removal
from churnviz.ui.auth import access
from churnviz.ui.data import runs
from churnviz.ui.data.selection import (
    CHECK_TAB,
    FILES_TAB,
    NEW_TAB,
    RUNS_TAB,
    list_data_directories,
    list_dataset_runs,
)
from churnviz.workspace.jobs import list_jobs
from tests.ui.widgets.test_confirmation import click_button

PAGE = Path(__file__).parents[3] / "pages" / "data.py"


@pytest.fixture
def open_tab(demo_workspace, monkeypatch):
    monkeypatch.setenv("CHURNVIZ_WORKSPACE", str(demo_workspace))
    directory = demo_workspace / "datasets" / "a"
    directory.mkdir(parents=True)
    (directory / "transactions.csv").write_text(TEMPLATES["transactions"].csv)

    def open_tab(tab, role):
        monkeypatch.setattr(access, "get_role", lambda: role)
        page = AppTest.from_file(str(PAGE), default_timeout=60)
        page.session_state["data_next_tab"] = tab
        assert not page.run().exception
        return page

    return open_tab


def get_button_labels(page):
    return {button.label for button in page.button}


def test_a_viewer_can_change_nothing(open_tab, demo_workspace):
    changes = {FILES_TAB: "Save and check", NEW_TAB: "Read the files", RUNS_TAB: "Remove this run"}
    for tab, change in changes.items():
        assert change in get_button_labels(open_tab(tab, "editor"))
    for tab in (CHECK_TAB, *changes):
        page = open_tab(tab, "viewer")
        assert get_button_labels(page) <= {"Open", "Go to the files and columns"}
        assert not page.get("file_uploader")
    assert not [job for job in list_jobs(demo_workspace) if job.kind.startswith("check")]


def test_a_run_with_a_dependent_campaign_cannot_be_removed(open_tab, demo_workspace, monkeypatch):
    run_id = churnviz.open_run(demo_workspace).id
    monkeypatch.setattr(
        runs,
        "list_dependent_campaigns",
        lambda _, requested_id: ["Spring"] * (requested_id == run_id),
    )
    page = open_tab(RUNS_TAB, "editor")
    assert "Remove this run" not in get_button_labels(page)
    assert any("Spring rests on it" in caption.value for caption in page.caption)


def test_removing_a_data_set_or_its_files_requires_confirmation(open_tab, demo_workspace):
    directory = demo_workspace / "datasets" / "a"
    (directory / "clients.csv").write_text(TEMPLATES["clients"].csv)
    page = open_tab(FILES_TAB, "editor")
    next(box for box in page.multiselect if box.label == "Files to remove").select("clients.csv")
    page.session_state["data_next_tab"] = FILES_TAB
    page.run().session_state["data_next_tab"] = FILES_TAB
    click_button(page, "Remove these files")
    assert (directory / "clients.csv").exists()
    page.session_state["data_next_tab"] = FILES_TAB
    click_button(page, "Remove")
    assert [file.name for file in directory.glob("*.csv")] == ["transactions.csv"]

    page.session_state["data_next_tab"] = FILES_TAB
    click_button(page, "Remove the whole data set")
    (directory / "links.csv").write_text(TEMPLATES["links"].csv)  # Uploaded in another tab.
    assert "has changed" in click_button(page, "Remove").error[0].value
    page = click_button(open_tab(FILES_TAB, "editor"), "Remove the whole data set")
    assert directory.exists()
    click_button(page, "Remove")
    assert not directory.exists()


def test_a_campaign_frozen_while_the_dialog_is_open_keeps_its_run(
    open_tab, demo_workspace, monkeypatch
):
    page = click_button(open_tab(RUNS_TAB, "editor"), "Remove this run")
    monkeypatch.setattr(run_removal, "list_dependent_campaigns", lambda *_: ["Spring"])
    assert "Spring rests on it" in click_button(page, "Remove").error[0].value
    assert churnviz.open_run(demo_workspace)


def test_a_moved_workspace_links_its_runs_to_their_uploads(demo_workspace, tmp_path, monkeypatch):
    run = churnviz.open_run(demo_workspace)
    upload = shutil.copytree(run.source_directory, demo_workspace / "datasets" / "bank")
    metadata = replace(run.manifest.about, source=str(upload))
    run.manifest.model_copy(update={"about": metadata}).save(run.directory)
    for name in ("decisions.sqlite", "workspace.marker"):  # Registers the edited run anew.
        (demo_workspace / name).unlink(missing_ok=True)
    moved = demo_workspace.rename(tmp_path / "moved")
    monkeypatch.setenv("CHURNVIZ_WORKSPACE", str(moved))
    assert [[item.id for item in list_dataset_runs(data)] for data in list_data_directories()] == [
        [run.id]
    ]


def test_a_refused_upload_keeps_its_message_across_reruns(open_tab, demo_workspace):
    page = open_tab(RUNS_TAB, "editor")
    toml = b"[transactions]\nfile = 'absent.csv'"
    uploads = [("b.csv", b"client_id\n1\n", "text/csv"), ("churnviz.toml", toml, "text/plain")]
    page.session_state["data_next_tab"] = RUNS_TAB
    page.file_uploader[0].set_value(uploads).run().session_state["data_next_tab"] = RUNS_TAB
    click_button(page, "Add").session_state["data_next_tab"] = RUNS_TAB
    assert "Nothing was stored" in page.run().error[0].value
    assert not (demo_workspace / "datasets" / "a" / "b.csv").exists()
