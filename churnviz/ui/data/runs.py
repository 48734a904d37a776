"""Runs tab: list and remove the workspace's runs."""

import pandas as pd
import streamlit as st

from churnviz.data.timestamps import format_date
from churnviz.errors import InputError
from churnviz.formatting import format_list, format_quantity
from churnviz.retention.campaigns.records import list_dependent_campaigns
from churnviz.retention.run_removal import describe_dependents
from churnviz.ui.auth.access import check_editor, get_user_name
from churnviz.ui.data.feed import render_feed_alerts, render_feed_histories
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import render_headline
from churnviz.ui.shell.run_errors import confirm_removal, render_error
from churnviz.ui.shell.run_picker import get_current_run, open_cached_run
from churnviz.ui.shell.url_state import get_workspace, navigate_to, set_url_state
from churnviz.ui.widgets.confirmation import request_confirmation
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.run import Run
from churnviz.workspace.runs import approve_run, list_runs

_COMMAND_LABELS = {"build": "Building", "score": "Re-scoring", "federate": "Federation"}


def render_runs() -> None:
    runs, rows, directories = {}, [], list_runs(get_workspace())
    for run_id, directory in directories.items():
        try:
            rows.append(_build_row(run := open_cached_run(directory)))
            runs[run_id] = run
        except InputError as error:
            render_error(error)
    if not directories:
        render_headline("There is no run yet. Each build makes one.")
    if not runs:
        return
    campaigns = {run_id: list_dependent_campaigns(get_workspace(), run_id) for run_id in runs}
    table = pd.DataFrame(rows)
    default_id = next(iter(directories))
    table.insert(2, "Status", [_describe_status(run, default_id) for run in runs.values()])
    table["Campaigns"] = [", ".join(names) for names in campaigns.values()]
    render_headline(
        f"**{format_quantity(len(runs), 'run')}** in this workspace, taking "
        f"{table['MB'].sum():,.0f} MB."
    )
    integer_column = st.column_config.NumberColumn(format="%,d")
    st.dataframe(
        table,
        hide_index=True,
        column_config={"Clients scored": integer_column, "MB": integer_column},
    )

    selected_run = get_current_run()
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            run_id = st.selectbox(
                "A run to look at",
                list(runs),
                list(runs).index(selected_run.id)
                if selected_run and selected_run.id in runs
                else 0,
                format_func=lambda id: (
                    "Quarantined · " * runs[id].is_quarantined
                    + f"{runs[id].manifest.about.name}, {id}"
                ),
                width=420,
            )
            if st.button("Open"):
                navigate_to("overview", run=run_id)
            if check_editor("approve or remove runs"):
                if run_id != default_id or runs[run_id].is_quarantined:
                    _render_approve_button(runs[run_id])
                _render_remove_button(runs[run_id], campaigns[run_id])
        manifest = runs[run_id].manifest
        outcome = (
            "so this run is quarantined" if runs[run_id].is_quarantined else "but was approved"
        )
        render_feed_alerts(manifest.feed, f"**The feed looks broken**, {outcome}.")
        source_note = (
            f"Read from {format_list(list(manifest.about.input_hashes) or ['DataFrames'])}."
        )
        notes = [source_note, *manifest.about.notes, *manifest.notes]
        st.markdown("\n".join(f"- {escape_markdown(note)}" for note in notes))
    render_feed_histories(manifest.feed)


def _describe_status(run: Run, default_id: str) -> str:
    return "Quarantined" if run.is_quarantined else "Default" if run.id == default_id else ""


def _render_approve_button(run: Run) -> None:
    def approve_selected_run() -> None:
        approve_run(get_workspace(), run.id, get_user_name())
        set_url_state("run", run.id)

    label = "Approve this run" if run.is_quarantined else "Make it the default"
    if st.button(label, icon=":material/verified:", key=f"approve:{run.id}"):
        name, date = run.manifest.about.name, format_date(run.manifest.as_of)
        consequence = (
            f"Run {escape_markdown(run.id)} becomes the default for every page, plan and export, "
            "in place of any later one."
        )
        if run.is_quarantined:
            consequence += " Approve it only if the data is right, despite the feed checks."
        description = f"the run of “{name}” as of {date}"
        request_confirmation("Approve", description, run.id, consequence, approve_selected_run)


@cache_per_run
def _build_row(run: Run) -> dict[str, object]:
    manifest = run.manifest
    return {
        "Data set": manifest.about.name + (" (simulated)" if manifest.about.simulated else ""),
        "As of": format_date(manifest.as_of),
        "A leaver": manifest.rule.description,
        "Clients scored": int(run.sql("SELECT count(*) AS n FROM scores")["n"][0]),
        "Made by": _COMMAND_LABELS[manifest.made_by],
        "MB": round(sum(file.stat().st_size for file in run.directory.rglob("*")) / 1e6),
        "Run": run.id,
    }


def _render_remove_button(run: Run, campaigns: list[str]) -> None:
    if campaigns:
        cause = escape_markdown(describe_dependents(campaigns))
        st.caption(f":material/lock: It cannot be removed: {cause}")
    elif st.button("Remove this run", icon=":material/delete:"):
        name, date = run.manifest.about.name, format_date(run.manifest.as_of)
        confirm_removal(run.id, f"the run of “{name}” as of {date}")
