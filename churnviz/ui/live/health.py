"""The state of a stream on the Live page: its badge, and notices of failures and data loss."""

import streamlit as st

from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.live_scores import StreamStatus


def format_state_badge(status: StreamStatus, is_running: bool) -> str:
    if not is_running:
        if status.error:
            return ":red-badge[Failed]"
        return ":gray-badge[Finished]" if status.finished else ":orange-badge[Stopped]"
    if status.problem:
        return ":red-badge[:material/sensors_off: Not caught up]"
    if status.backlog:
        return ":orange-badge[:material/sensors: Catching up]"
    return ":green-badge[:material/sensors: Running]"


def render_health_notices(status: StreamStatus, is_running: bool) -> None:
    if status.error:
        st.error(escape_markdown(status.error), icon=":material/error:")
    elif status.problem:
        summary = "These risks may be out of date." if is_running else "It stopped while behind."
        st.warning(f"**{summary}** {escape_markdown(status.problem)}", icon=":material/cloud_off:")
    elif is_running and status.warning:
        st.info(escape_markdown(status.warning), icon=":material/info:")
    if status.data_losses:
        st.warning(
            "**Events are missing, so some risks may be wrong.** "
            f"{escape_markdown(' '.join(status.data_losses))} Score a new export to correct them.",
            icon=":material/warning:",
        )
