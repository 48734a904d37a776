"""Error display for unreadable runs, and run removal."""

import streamlit as st

from churnviz.errors import AccessDeniedError, DamagedRunError, InputError
from churnviz.retention.run_removal import remove_unused_run
from churnviz.ui.auth.access import check_editor, get_branches
from churnviz.ui.shell.url_state import get_url_state, get_workspace, set_url_state
from churnviz.ui.widgets.confirmation import request_confirmation
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.runs import list_run_ids


def handle_script_error(error: Exception) -> bool:
    """Show an InputError from a fragment or a callback, which the page's `except` cannot catch."""
    if isinstance(error, InputError):
        render_error(error)
    return isinstance(error, InputError)


def render_error(error: InputError) -> None:
    """Render `error`, with a removal button if it is a DamagedRunError."""
    if isinstance(error, AccessDeniedError):
        st.info(escape_markdown(error), icon=":material/lock:")
        return
    if not isinstance(error, DamagedRunError) or get_branches() is not None:
        st.error(escape_markdown(getattr(error, "summary", error)), icon=":material/error:")
        return
    st.error(
        f"{escape_markdown(error.summary)} Choose another run in the sidebar, restore the file "
        "from a backup, or remove the run.",
        icon=":material/error:",
    )
    run_id = error.run_id
    if check_editor("remove runs") and st.button(
        "Remove the damaged run", icon=":material/delete:", key=f"remove_damaged:{run_id}"
    ):
        confirm_removal(run_id, f"the damaged run {run_id}")


def confirm_removal(run_id: str, description: str) -> None:
    def remove_run() -> None:
        if run_id in list_run_ids(get_workspace()):
            remove_unused_run(get_workspace(), run_id)
        if get_url_state("run") == run_id:
            set_url_state("run", "")

    consequence = f"The scores and models of run {escape_markdown(run_id)} are deleted for good."
    request_confirmation("Remove", description, run_id, consequence, remove_run)
