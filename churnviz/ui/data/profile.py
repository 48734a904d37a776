"""Check tab: the data set's profile, around the card of `churn_rule`."""

import shlex

import pandas as pd
import streamlit as st

from churnviz.charts.data_profile import (
    plot_degree_distribution,
)
from churnviz.data.ingest.typed_tables import EXPORT_HINT
from churnviz.data.profile_document import ProfileWithRules
from churnviz.data.settings import SETTINGS_FILE
from churnviz.data.timestamps import format_date, to_seconds
from churnviz.formatting import format_count, format_list
from churnviz.ui.auth.access import is_editor
from churnviz.ui.data.churn_rule import render_churn_rule
from churnviz.ui.data.feed import render_feed_alerts, render_feed_histories
from churnviz.ui.data.files import render_missing_columns
from churnviz.ui.data.jobs import is_busy, request_profile
from churnviz.ui.data.mapping import has_unsaved_edits
from churnviz.ui.data.question import render_answers
from churnviz.ui.data.selection import FILES_TAB, switch_tab
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.widgets.downloads import render_download
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.datasets import WorkspaceDataset, has_events


def render_check(data: WorkspaceDataset) -> None:
    if is_busy(data) and not data.settings_file.exists() and data.is_upload:
        return  # A demo that is still being simulated.
    with st.container():
        if has_unsaved_edits(data):
            st.warning(
                f"Your changes under **{FILES_TAB}** are not saved, so they do not apply here."
            )
    render_missing_columns(data)
    if not has_events(data.list_entries()):
        st.info(f"No file is marked as a table to learn from yet. {escape_markdown(EXPORT_HINT)}")
    elif profile := request_profile(data):
        _render_summary(profile)
        render_feed_alerts(
            profile.feed, "**The feed looks broken**, so a run would be quarantined."
        )
        render_churn_rule(data, profile)
        _render_row_counts(profile)
        if profile.degrees or data.read_settings().leave_out:
            _render_contacts(data, profile)
        render_answers(data)
        _render_command(data)
        return
    render_answers(data)
    if st.button("Go to the files and columns", type="tertiary", icon=":material/arrow_forward:"):
        switch_tab(data, FILES_TAB)


def _render_summary(profile: ProfileWithRules) -> None:
    if profile.churn.is_undated:
        _render_flat_summary(profile)
        return
    counts = {"snapshot rows": profile.snapshots, "accounts": profile.accounts}
    events = [
        f"{format_count(n)} {escape_markdown(name)}"
        for name, n in (profile.event_counts | counts).items()
        if n
    ]
    first, last = (format_date(to_seconds(time)) for time in (profile.first, profile.last))
    simulated = " simulated" if profile.simulated else ""
    render_headline(
        f"**{format_count(profile.clients)}**{simulated} clients with {format_list(events)}, "
        f"from {first} to {last}."
    )
    row_count = sum(file.rows for file in profile.files)
    rejected_count = sum(reason.rows for reason in profile.set_aside)
    metrics = [
        ("Rows read", row_count, "In all files."),
        ("Set aside", rejected_count, "Not used. Each reason is listed below."),
        ("Duplicates", sum(profile.duplicates.values()), "Events equal to another. Kept."),
        ("Unknown ids", profile.unknown_ids, "In events, but not in the table of clients."),
    ]
    render_tiles(
        *(
            MetricTile(label, format_count(value), help=help_text)
            for label, value, help_text in metrics
        )
    )


def _render_flat_summary(profile: ProfileWithRules) -> None:
    known_count = sum(period.at_risk for period in profile.churn.periods)
    render_headline(
        f"A flat table of **{format_count(profile.clients)}** clients, of whom "
        f"{format_count(profile.closures)} left."
    )
    other_count = profile.clients - known_count
    render_tiles(
        MetricTile("Left", format_count(profile.closures), "the models learn from them"),
        MetricTile("Stayed", format_count(known_count - profile.closures), "they are scored"),
        MetricTile("Neither", format_count(other_count), "a blank is scored, a death is not"),
        MetricTile("Columns", format_count(len(profile.attributes)), "screened for leaks"),
    )


def _render_row_counts(profile: ProfileWithRules) -> None:
    render_feed_histories(profile.feed)
    left, right = st.columns(2)
    with left.card("Rows read"):
        files = pd.DataFrame(map(dict, profile.files)).rename(columns=str.capitalize)
        column_config = {"Rows": st.column_config.NumberColumn(format="localized")}
        st.dataframe(files, hide_index=True, column_config=column_config)
        if profile.skipped_files:
            with st.expander(f"Not read ({len(profile.skipped_files):,})"):
                skipped = pd.DataFrame(map(dict, profile.skipped_files))
                st.dataframe(skipped.rename(columns=str.capitalize), hide_index=True)
    notes = [
        note for note in profile.notes if note not in profile.churn.notes + profile.feed_alerts
    ]
    with right.card("What to know", icon=":material/fact_check:"):
        default_note = "Every row was used, and nothing looks odd."
        st.markdown("\n".join(f"- {escape_markdown(note)}" for note in notes) or default_note)


def _render_contacts(data: WorkspaceDataset, profile: ProfileWithRules) -> None:
    settings = data.read_settings()
    contact_counts = {hub.id: hub.contacts for hub in profile.busiest}
    false_hub_ids = [hub.id for hub in profile.false_hubs]
    with st.card("Contacts", caption="A call centre makes strangers look like neighbours."):
        chart_column, controls = st.columns([3, 2], gap="large")
        with chart_column:
            render_figure(
                plot_degree_distribution(profile.degrees), "Ids by their number of contacts"
            )
        controls.markdown(
            f"Likely false hubs: **{escape_markdown(format_list(false_hub_ids))}**."
            if false_hub_ids
            else "No id stands out as a false hub."
        )
        if not is_editor():
            return
        excluded_ids = controls.multiselect(
            "Ids to leave out of the network",
            list(dict.fromkeys([*settings.leave_out, *contact_counts])),
            default=[*settings.leave_out, *false_hub_ids],
            format_func=lambda id: (
                f"{id} ({format_count(contact_counts[id])} contacts)"
                if id in contact_counts
                else id
            ),
            accept_new_options=True,
            key=f"leave_out:{data.compute_version()}",
            persist_state="session",
        )
        if controls.button(
            "Leave these out", disabled=set(excluded_ids) == set(settings.leave_out)
        ):
            data.save_settings(settings.model_copy(update={"leave_out": excluded_ids}))
            st.rerun()


def _render_command(data: WorkspaceDataset) -> None:
    with st.expander("Repeat this from the command line", icon=":material/terminal:"):
        settings = data.read_settings()
        toml = settings.to_toml()
        st.code(
            shlex.join(["churnviz", "build", *data.get_cli_arguments()]), "bash", wrap_lines=True
        )
        st.code(toml, "toml")
        render_download(
            SETTINGS_FILE,
            lambda: toml,
            SETTINGS_FILE,
            has_client_data=bool(settings.leave_out),
            is_from_run=False,
        )
