"""Widgets that the Campaigns page's tabs share."""

from collections.abc import Callable

import streamlit as st

from churnviz.errors import InputError
from churnviz.retention.campaigns.import_files import read_client_ids
from churnviz.ui.auth.access import is_editor
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.run import Run

FILE_TYPES = ["csv", "tsv", "txt", "xlsx", "parquet"]


def render_action_button(label: str, action: Callable[[], None], **button_options: object) -> None:
    """Render a button that calls `action` before the rerun, and shows any InputError below it."""
    error_key = f"campaign:refused:{label}"

    def handle_click() -> None:
        try:
            if is_editor():
                action()
        except InputError as error:
            st.session_state[error_key] = error

    st.button(label, on_click=handle_click, **button_options)  # type: ignore[arg-type]
    if error := st.session_state.pop(error_key, None):
        st.error(escape_markdown(error), icon=":material/error:")


def upload_suppression_list(run: Run, key: str) -> frozenset[str]:
    upload = st.file_uploader(
        "Suppression list", FILE_TYPES, key=key, help="Optional: a file with a column client_id."
    )
    if upload is None:
        return frozenset()
    if st.session_state.get(f"{key}:read", (None,))[0] != upload.file_id:
        ids = read_client_ids((upload.name, upload.getvalue()), run)
        st.session_state[f"{key}:read"] = upload.file_id, ids
    return st.session_state[f"{key}:read"][1]
