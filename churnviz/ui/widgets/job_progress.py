"""Progress display for background jobs."""

import streamlit as st

from churnviz.ui.auth.access import is_editor
from churnviz.ui.auth.fragments import authorized_fragment
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.jobs import BackgroundJob, JobState


def render_job(job: BackgroundJob) -> JobState:
    """Render the progress or failure of `job` and return its state. Rerun the page when it ends."""
    state = job.state
    if state == "running":
        _poll_progress(job)
    elif state == "failed":
        st.error(
            f"**{escape_markdown(job.title)} failed.** {escape_markdown(job.error)}",
            icon=":material/error:",
        )
    elif state == "cancelled":
        st.info(f"{escape_markdown(job.title)} was cancelled.", icon=":material/cancel:")
    return state


@authorized_fragment(run_every=0.5)
def _poll_progress(job: BackgroundJob) -> None:
    if job.state != "running":
        st.rerun()
    fraction, message = job.progress
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        st.progress(fraction, text=f"**{escape_markdown(job.title)}** · {escape_markdown(message)}")
        if is_editor() and st.button("Cancel", key=f"cancel:{job.id}"):
            job.cancel()
            st.rerun()
