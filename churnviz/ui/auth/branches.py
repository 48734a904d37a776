"""What the dashboard tells a user who is limited to some branches."""

import streamlit as st

from churnviz.formatting import format_list
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.run import Run
from churnviz.workspace.scopes.definition import read_scope


def check_all_branches(run: Run, action: str) -> bool:
    """Return False for a scoped `run`, and render "It takes access to all branches to `action`."

    This only explains. The scoped workspace refuses the operation by itself.
    """
    if run.is_scoped:
        st.caption(f":material/lock: It takes access to all branches to {action}.")
    return not run.is_scoped


def render_scope(run: Run) -> None:
    """Name the branches of a scoped `run`, and warn of those that match no client."""
    if not run.is_scoped:
        return
    scope = read_scope(run.workspace)
    names = escape_markdown(format_list(list(scope.branches)))
    st.caption(f":material/lock: You see only the clients of {names}.")
    if scope.unmatched_branches:
        names = escape_markdown(format_list([f"“{name}”" for name in scope.unmatched_branches]))
        st.warning(f"No client has the branch {names}. Tell whoever runs this dashboard.")
