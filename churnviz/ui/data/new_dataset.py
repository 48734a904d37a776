"""New data set tab: file upload, templates and demo generation."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import BinaryIO

import streamlit as st

from churnviz.data.flat.uploads import is_flat_mapping
from churnviz.data.sources.discovery import TABLE_SUFFIXES
from churnviz.data.templates import TEMPLATES
from churnviz.errors import InputError
from churnviz.ui.auth.access import check_editor
from churnviz.ui.data.connections import render_connections
from churnviz.ui.data.jobs import start_data_job
from churnviz.ui.data.selection import CHECK_TAB, FILES_TAB, switch_tab
from churnviz.ui.shell.page import render_headline
from churnviz.ui.shell.url_state import get_workspace
from churnviz.ui.widgets.downloads import render_download
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.datasets import create_dataset, upload_dataset


def render_new_dataset() -> None:
    render_headline("One file is enough to start: events, or clients with a churn column.")
    if check_editor("add data sets"):
        upload_column, demo_column = st.columns([3, 2])
        with upload_column.card(
            "Upload your exports", icon=":material/upload_file:", height="stretch"
        ):
            _render_upload_form()
        with demo_column.card(
            "No data yet? Simulate some", icon=":material/science:", height="stretch"
        ):
            _render_demo_form()
        render_connections()
    with st.card("Templates", caption="Your own column names work too: the next step maps them."):
        for name, template in TEMPLATES.items():
            button, purpose = st.columns([1, 3], vertical_alignment="center")
            with button:
                render_download(
                    f"{name}.csv",
                    template.csv.encode,
                    f"{name}.csv",
                    has_client_data=False,
                    is_from_run=False,
                )
            purpose.markdown(template.purpose)


def render_uploader(key: str) -> list[tuple[str, BinaryIO]]:
    extensions = sorted({suffix.rpartition(".")[2] for suffix in TABLE_SUFFIXES} | {"toml"})
    files = st.file_uploader(
        "Files", extensions, accept_multiple_files=True, key=key,
        on_change=lambda: st.session_state.pop(f"{key}:error", None),
    )  # fmt: skip
    for file in files:
        file.seek(0)
    return [(file.name, file) for file in files]


@contextmanager
def store_upload_error(key: str) -> Iterator[None]:
    """Store an InputError across reruns, until the files of uploader `key` change."""
    st.session_state.pop(f"{key}:error", None)
    try:
        yield
    except InputError as error:
        st.session_state[f"{key}:error"] = str(error)


def render_upload_error(key: str) -> None:
    if st.session_state.get(key) and (message := st.session_state.get(f"{key}:error")):
        st.error(f"**Nothing was stored.** {escape_markdown(message)}", icon=":material/error:")


def _render_upload_form() -> None:
    st.markdown("CSV, Excel or Parquet, as they come. They stay in this dashboard's workspace.")
    files = render_uploader("new_files")
    name = st.text_input("Name", placeholder="Retail clients", max_chars=60)
    if st.button("Read the files", type="primary", disabled=not files):
        with store_upload_error("new_files"):
            with st.spinner("Looking at the files"):
                data = upload_dataset(
                    get_workspace(), name.strip() or f"Upload of {date.today()}", files
                )
            switch_tab(data, CHECK_TAB if is_flat_mapping(data.list_entries()) else FILES_TAB)
    render_upload_error("new_files")


def _render_demo_form() -> None:
    st.markdown("A made-up business of your size, labelled as simulated on every page.")
    left, right = st.columns(2)
    kind = left.selectbox("Business", ["bank", "telco"], format_func=str.capitalize)
    client_count = right.number_input("Clients", 1_000, 2_000_000, 6_000, step=1_000)
    churn_percent = left.number_input("Leaving a month, %", 0.5, 15.0, 3.0, step=0.5, format="%.1f")
    margin = right.number_input("Margin a client a year", 1, 1_000_000, 600, step=50)
    if st.button("Simulate and build"):
        name = f"Demo {kind} of {client_count:,} ({churn_percent:g}%, {margin:,})"
        data = create_dataset(get_workspace(), name)
        options = {
            "name": name,
            "kind": kind,
            "clients": client_count,
            "churn-rate": churn_percent / 100,
            "margin": margin,
        }
        command = ["build-demo", str(data.directory), *(f"--{k}={v}" for k, v in options.items())]
        start_data_job(data, command, "Building the demo")
        switch_tab(data, CHECK_TAB)
