"""Creates a data set from a connection that the operator configured. It takes no URL or SQL."""

from contextlib import ExitStack
from datetime import date
from pathlib import Path

import streamlit as st

from churnviz.data.settings import DatasetSettings
from churnviz.data.sources import connections, remote
from churnviz.data.sources.discovery import list_data_files
from churnviz.data.sources.temporary_copy import open_copy_directory
from churnviz.errors import InputError
from churnviz.ui.data.selection import FILES_TAB, switch_tab
from churnviz.ui.shell.url_state import get_workspace
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.datasets import WorkspaceDataset, upload_dataset


def render_connections() -> None:
    if not (names := connections.list_connection_names()):
        return
    with st.card(
        "Read from a connection",
        icon=":material/database:",
        caption="Its tables are copied to this workspace. The source is only read.",
    ):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            name = st.selectbox("Connection", names)
            is_clicked = st.button("Read the tables")
        if is_clicked:
            try:
                with st.spinner("Reading the tables"):
                    data = import_connection(get_workspace(), name)
            except InputError as error:
                st.error(f"**Nothing was stored.** {escape_markdown(str(error))}")
            else:
                switch_tab(data, FILES_TAB)


def import_connection(workspace: Path, name: str) -> WorkspaceDataset:
    location = connections.CONNECTION_PREFIX + name
    with ExitStack() as stack:
        directory = stack.enter_context(open_copy_directory())
        if connections.is_database(location):
            remote.copy_database(location, DatasetSettings(), directory)
        else:
            remote.copy_objects(location, directory)
        paths = [*list_data_files(directory), *directory.glob("*.toml")]
        files = [(path.name, stack.enter_context(path.open("rb"))) for path in paths]
        return upload_dataset(workspace, f"{name} of {date.today()}", files)
