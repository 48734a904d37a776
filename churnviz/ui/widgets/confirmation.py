"""Confirmation dialog for irreversible operations."""

from collections.abc import Callable

import streamlit as st

from churnviz.errors import InputError
from churnviz.ui.auth.access import is_editor
from churnviz.ui.widgets.markdown import escape_markdown


def request_confirmation(
    verb: str,
    object_name: str,
    object_id: str,
    consequence: str,
    action: Callable[[], object],
    render_inputs: Callable[[], object] | None = None,
) -> None:
    """Open a dialog titled "`verb` `object_name`?". Confirming calls `action` and closes it.

    The dialog keeps the `action` that it was opened with, whatever the page shows afterwards, and
    calls it successfully at most once. `action` runs as a callback, so it may set widget state. If
    it raises InputError, the dialog stays open and shows the message. `consequence` is Markdown.
    """
    is_done, error_message = False, ""

    def run_action() -> None:
        nonlocal is_done, error_message
        if is_editor() and not is_done:
            is_done = True  # Set first: a rerun request can interrupt `action` after its write.
            try:
                action()
            except InputError as error:
                is_done, error_message = False, getattr(error, "summary", str(error))

    @st.dialog(f"{verb} {escape_markdown(object_name)}?")
    def render_dialog() -> None:
        if is_done:
            st.rerun()
        st.markdown(consequence)
        if render_inputs:
            render_inputs()
        if error_message:
            st.error(escape_markdown(error_message), icon=":material/error:")
        with st.container(horizontal=True, horizontal_alignment="right"):
            if st.button("Cancel", key=f"dismiss:{verb}:{object_id}"):
                st.rerun()
            st.button(verb, key=f"confirm:{verb}:{object_id}", type="primary", on_click=run_action)

    render_dialog()
