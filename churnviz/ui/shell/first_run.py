"""Welcome screen for a workspace with no runs."""

import streamlit as st

from churnviz.ui.auth.access import check_editor
from churnviz.ui.shell.url_state import get_workspace, navigate_to
from churnviz.ui.widgets.job_progress import render_job
from churnviz.workspace.jobs import find_latest_job, start_job


def render_welcome() -> None:
    st.title("Welcome to churnviz", anchor=False)
    st.markdown(
        "See who is about to leave, why, whether leaving spreads between clients, "
        "and what to do about it within a budget."
    )
    job = find_latest_job(get_workspace(), "first-run")
    if job is not None and render_job(job) == "running":
        return
    if not check_editor("make the first run"):
        return
    demo_column, upload_column = st.columns(2)
    with demo_column.card("Try it on a simulated bank", icon=":material/science:"):
        st.markdown(
            "Two years of transactions, referrals and rate changes, and a year of campaigns. "
            "The models are trained on this machine, in a minute or two."
        )
        if st.button("Build the demo", type="primary"):
            command = ["first-run", "--workspace", str(get_workspace())]
            start_job(get_workspace(), command, kind="first-run", title="Building the demo")
            st.rerun()
    with upload_column.card("Start with your own data", icon=":material/upload_file:"):
        st.markdown(
            "One file of transactions or calls is enough. "
            "Clients, products and shocks add more. Nothing leaves this machine."
        )
        if st.button("Upload files"):
            navigate_to("data")
