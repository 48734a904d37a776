"""Data set and tab selection on the Data page."""

import os
from collections.abc import Callable
from pathlib import Path

import streamlit as st

from churnviz.ui.shell.page import render_tabs
from churnviz.ui.shell.run_picker import get_current_run, list_readable_runs
from churnviz.ui.shell.url_state import get_url_state, get_workspace, set_url_state
from churnviz.workspace.datasets import WorkspaceDataset, list_datasets
from churnviz.workspace.run import Run

CHECK_TAB, FILES_TAB, NEW_TAB, RUNS_TAB = (
    "Check and build",
    "Files and columns",
    "New data set",
    "Runs",
)
TAB_KEY = "data_tab"


def list_data_directories() -> list[WorkspaceDataset]:
    startup_paths = os.environ.get("CHURNVIZ_DATA", "").split(os.pathsep)
    return list_datasets(get_workspace(), [Path(path) for path in startup_paths if path])


def select_dataset(datasets: list[WorkspaceDataset]) -> WorkspaceDataset:
    """Return the URL's data set, else the selected run's, else the first of `datasets`."""
    by_key, run = {data.key: data for data in datasets}, get_current_run()
    run_data_keys = [
        data.key for data in datasets if run and run.source_directory == data.directory
    ]
    requested_key = get_url_state("data")
    selected_key = st.session_state["picker:data"] = (
        requested_key if requested_key in by_key else [*run_data_keys, *by_key][0]
    )
    st.selectbox(
        "Data set",
        list(by_key),
        format_func=lambda key: by_key[key].name,
        key="picker:data",
        on_change=lambda: set_url_state("data", st.session_state["picker:data"]),
        width=320,
    )
    return by_key[selected_key]


def switch_tab(data: WorkspaceDataset, tab: str) -> None:
    """Rerun the page with `data` and `tab` selected."""
    set_url_state("data", data.key)
    st.session_state["data_next_tab"] = tab
    st.rerun()


def render_data_tabs(views: dict[str, Callable[[], None]]) -> None:
    if (requested_tab := st.session_state.pop("data_next_tab", None)) in views:
        st.session_state[TAB_KEY] = requested_tab
    render_tabs(views, TAB_KEY)


def list_dataset_runs(data: WorkspaceDataset) -> list[Run]:
    """Return the runs built from the directory of `data`, latest first."""
    return [run for run in list_readable_runs() if run.source_directory == data.directory]
