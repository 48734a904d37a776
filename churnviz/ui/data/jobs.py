"""The Data page's check, build and score jobs."""

import json

import streamlit as st

from churnviz.data.profile import STANDARD_CALENDARS
from churnviz.data.profile_document import ProfileWithRules
from churnviz.formatting import format_quantity
from churnviz.ui.auth.access import is_editor
from churnviz.ui.data.question import render_question
from churnviz.ui.data.selection import RUNS_TAB, list_dataset_runs, switch_tab
from churnviz.ui.shell.url_state import get_workspace, navigate_to, set_url_state
from churnviz.ui.widgets.job_progress import render_job
from churnviz.workspace.datasets import WorkspaceDataset
from churnviz.workspace.jobs import BackgroundJob, find_latest_job, start_job
from churnviz.workspace.runs import list_run_ids


def start_data_job(data: WorkspaceDataset, arguments: list[str], title: str) -> None:
    if is_editor() and not is_busy(data):
        command = [*arguments, f"--workspace={get_workspace()}"]
        start_job(get_workspace(), command, kind=f"build:{data.key}", title=title)


def start_build(data: WorkspaceDataset, as_of: str | None) -> None:
    as_of_options = [f"--as-of={as_of}"] if as_of else []
    start_data_job(data, ["build", *data.get_cli_arguments(), "--json", *as_of_options], "Building")


def start_scoring(data: WorkspaceDataset, as_of: str | None = None) -> None:
    as_of_options = [f"--as-of={as_of}"] if as_of else []
    command = [
        "score",
        *data.get_cli_arguments(),
        "--json",
        f"--run={list_dataset_runs(data)[0].id}",
        *as_of_options,
    ]
    start_data_job(data, command, "Scoring")


def is_busy(data: WorkspaceDataset) -> bool:
    job = find_latest_job(get_workspace(), f"build:{data.key}")
    return job is not None and job.state == "running"


def render_build_status(data: WorkspaceDataset) -> None:
    """Render the progress, error or result link of the latest build of `data`."""
    job = find_latest_job(get_workspace(), f"build:{data.key}")
    # The job may belong to an earlier data set of the same name.
    if job is None or not _is_current(job, data) or render_job(job) != "done":
        return
    result = json.loads(job.output)
    run = next((run for run in list_dataset_runs(data) if run.id == result["run"]), None)
    if run and run.is_quarantined:
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            st.markdown(
                ":red[:material/report:] **The run is quarantined**: its feed looks broken.",
                width="stretch",
            )
            if st.button("Review it", type="primary"):
                set_url_state("run", run.id)
                switch_tab(data, RUNS_TAB)
    elif result["run"] in list_run_ids(get_workspace()):
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            scored_text = format_quantity(result["at_risk"], "client")
            st.markdown(
                f":green[:material/check_circle:] **The run is ready**, with {scored_text} scored.",
                width="stretch",
            )
            if st.button("Open the Overview", type="primary"):
                navigate_to("overview", run=result["run"])


def _is_current(job: BackgroundJob, data: WorkspaceDataset) -> bool:
    modified_time = max((file.stat().st_mtime for file in data.directory.iterdir()), default=0)
    return job.state == "running" or job.directory.stat().st_mtime >= modified_time


def request_profile(data: WorkspaceDataset) -> ProfileWithRules | None:
    """Return the profile, or None until its job ends. One job runs for each version of `data`."""
    calendar = data.read_settings().churn.overrides.calendar
    extra_period = calendar.describe() if calendar and calendar not in STANDARD_CALENDARS else ""
    kind = f"check:{data.compute_version()}:{extra_period}"
    job = find_latest_job(get_workspace(), kind)
    if job is None and not is_editor():
        st.info("No editor has checked these files yet.", icon=":material/info:")
        return None
    if job is not None and job.state == "failed" and (question := job.question):
        render_question(data, question, f"question:{job.id}")
        return None
    if job is not None and render_job(job) == "done":
        return ProfileWithRules.model_validate_json(job.output)
    if job is None or (job.state != "running" and is_editor() and st.button("Check again")):
        command = ["check", *data.get_cli_arguments(), "--json", "--every-rule"]
        command += ["--erasures", str(get_workspace())]
        start_job(get_workspace(), command, kind=kind, title="Checking the files")
        st.rerun()
    return None
