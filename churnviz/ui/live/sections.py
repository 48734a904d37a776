"""Sections of the Live page."""

import pandas as pd
import streamlit as st

from churnviz.charts import live as charts
from churnviz.data.timestamps import format_date, to_datetime
from churnviz.formatting import format_count, format_percent, format_quantity
from churnviz.ui.auth.access import check_editor
from churnviz.ui.auth.branches import check_all_branches
from churnviz.ui.live.health import format_state_badge, render_health_notices
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.widgets.downloads import render_contact_counts, render_table_downloads
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.job_progress import render_job
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.tables import (
    DisplayColumn,
    LazyTable,
    build_risk_column,
    render_client_table,
)
from churnviz.workspace.jobs import find_latest_job, start_job
from churnviz.workspace.live_scores import (
    IRREGULAR_EVENT_LABELS,
    LiveScores,
    StreamStatus,
    describe_alert,
)
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import ContactCounts

SPEEDS = {"1 hour a second": 3_600, "6 hours a second": 21_600, "1 day a second": 86_400}
MAX_MALFORMED_COUNT = 50
THROUGHPUT_SECONDS = 120


def render_replay_controls(run: Run) -> None:
    kind = f"replay:{run.id}"
    job = find_latest_job(run.workspace, kind)
    if job is not None and job.state in ("running", "failed") and render_job(job) == "running":
        return
    if not check_editor("start a replay"):
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        speed = st.selectbox("Speed", list(SPEEDS), index=1, width=200)
        status = LiveScores(run, "replay").read_status()
        label = "Resume the replay" if status and not status.finished else "Replay the next month"
        if st.button(label, type="primary", icon=":material/play_arrow:"):
            command = ["stream", "--demo", f"--speed={SPEEDS[speed]}", "--json"]
            command += [f"--workspace={run.workspace}", f"--run={run.id}"]
            start_job(run.workspace, command, kind=kind, title="Playing next month")
            st.rerun()


def render_start_instructions(run: Run) -> None:
    render_headline("Nothing is streaming into this run yet.")
    if run.is_scoped:
        return
    st.markdown(
        "A stream re-scores a client the moment a large sum moves or a contact leaves, the other "
        "active clients every hour, and everyone every night. Start one in a terminal:"
    )
    st.code(
        f"churnviz stream --run {run.id} --folder inbox\n"
        f"churnviz stream --run {run.id} --kafka broker:9092 --topic events",
        language=None,
    )


def render_stream(live_scores: LiveScores, status: StreamStatus, is_running: bool) -> None:
    if live_scores.run.is_scoped:
        _render_scoped_stream(live_scores, status, is_running)
        return
    alerts, throughput_rows = (
        live_scores.read_alerts(1_000),
        live_scores.read_throughput(THROUGHPUT_SECONDS),
    )
    refreshes = live_scores.read_refreshes()
    if refreshes.empty or throughput_rows.empty:
        render_headline("The stream is starting." if is_running else "The stream has no events.")
        render_health_notices(status, is_running)
        return
    now = max(status.clock, status.refreshed)
    first_expected, last_expected = (refreshes["expected"].iloc[index] for index in (0, -1))
    render_headline(
        f"After {format_quantity(status.events, 'new event')}, the TGN expects "
        f"**{format_count(last_expected)}** clients to leave, against "
        f"{format_count(first_expected)} on {format_date(live_scores.run.manifest.as_of)}.",
        detail=f"The sum of all risks at the last refresh, {format_date(status.refreshed)}.",
    )
    st.markdown(
        f"{format_state_badge(status, is_running)} &nbsp; :gray[{escape_markdown(status.source)}]"
    )
    render_health_notices(status, is_running)
    if status.held:
        st.warning(
            f"{status.held:,} of the events {IRREGULAR_EVENT_LABELS['held']}.",
            icon=":material/schedule:",
        )

    recent = throughput_rows[throughput_rows["second"] > throughput_rows["second"].max() - 60]
    seconds = recent["second"].max() - recent["second"].min() + 1
    is_lag_unknown = bool(status.problem or status.error)
    render_tiles(
        MetricTile(
            "Events up to",
            _format_timestamp(now),
            f"{to_datetime(now):%Y}, UTC",
        ),
        MetricTile(
            "Throughput",
            format_count(recent["events"].sum() * 60 / seconds),
            "events a minute",
            "In the last minute that the stream ran.",
        ),
        MetricTile(
            "Lag",
            "Unknown" if is_lag_unknown else _format_duration(recent["lag"].tail(5).max()),
            f"{format_quantity(status.backlog, 'message')} waiting"
            if status.backlog
            else "from the source to here",
            "The longest that an event waited at its source in the last five seconds.",
        ),
        MetricTile(
            "Urgent events scored in",
            _format_duration(alerts["latency"].median()) if len(alerts) else "–",
            f"99 in 100 within {_format_duration(alerts['latency'].quantile(0.99))}"
            if len(alerts)
            else "",
            f"Exits, and sums over {format_count(status.threshold)}: the last thousand.",
        ),
    )

    _render_client_lists(live_scores)
    left, right = st.columns([3, 2])
    with left, st.card("Expected leavers", caption="Each time that everyone was scored."):
        render_figure(charts.plot_expected_churners(refreshes), "Expected leavers over time")
    with right, st.card("Events a second", caption="The last two minutes that the stream ran."):
        render_figure(
            charts.plot_throughput(throughput_rows, THROUGHPUT_SECONDS), "Events in each second"
        )
    _render_irregular_events(live_scores, status)


def render_live_download(live_scores: LiveScores) -> None:
    def build_contact_list() -> pd.DataFrame:
        table = live_scores.build_export().drop(columns="do_not_contact")
        return table[table.pop("suppression_reason").isna()]

    # Counting reads every live risk, so it waits until the popover is open.
    menu = st.popover(
        "Download live risks", icon=":material/download:", key="live:download", on_change="rerun"
    )
    with menu:
        if menu.open and check_editor("export client lists"):
            counts = ContactCounts.from_reasons(live_scores.build_export()["suppression_reason"])
            render_contact_counts(counts)
            render_table_downloads(build_contact_list, "live-risks", row_count=counts.contactable)


def _render_scoped_stream(live_scores: LiveScores, status: StreamStatus, is_running: bool) -> None:
    alert_count, now = live_scores.count_alerts(), max(status.clock, status.refreshed)
    render_headline(
        f"Up to {format_date(now)}, the stream raised **{format_quantity(alert_count, 'alert')}** "
        "about your clients."
    )
    st.markdown(format_state_badge(status, is_running))
    render_health_notices(status, is_running)
    _render_client_lists(live_scores)
    check_all_branches(live_scores.run, "see the stream's totals and throughput")


def _render_client_lists(live_scores: LiveScores) -> None:
    left, right = st.columns([3, 2])
    with left, st.card("Latest alerts", caption="Exits and large sums, scored as they arrive."):
        _render_alerts(live_scores)
    with right, st.card("Biggest risers", caption="Against the TGN's risk in the run."):
        _render_risers(live_scores)


def _render_risers(live_scores: LiveScores) -> None:
    def read_rows(limit: int | None) -> pd.DataFrame:
        risers = live_scores.read_risers(limit)
        return live_scores.mark_clients(risers[["client_id", "start_risk", "risk"]])

    columns = {"start_risk": _build_percent_column("Was"), "risk": build_risk_column("Now")}
    render_client_table(live_scores.run, LazyTable(None, read_rows), "risers", columns)


def _render_alerts(live_scores: LiveScores) -> None:
    currency = live_scores.run.manifest.currency

    def read_rows(limit: int | None) -> pd.DataFrame:
        alerts = live_scores.read_alerts(limit)
        table = alerts[["client_id"]].assign(
            when=alerts["time"],
            what=[describe_alert(alert, currency) for alert in alerts.to_dict("records")],
            previous_risk=alerts["previous_risk"].astype(float),
            risk=alerts["risk"].astype(float),
        )
        return live_scores.mark_clients(table)

    columns = {
        "when": DisplayColumn("When", _format_timestamp, "number"),
        "what": DisplayColumn("What happened"),
        "previous_risk": _build_percent_column("Was"),
        "risk": _build_percent_column("Now"),
    }
    alerts = LazyTable(live_scores.count_alerts(), read_rows)
    render_client_table(live_scores.run, alerts, "alerts", columns)


def _render_irregular_events(live_scores: LiveScores, status: StreamStatus) -> None:
    lines = [
        f"{n:,} {description}"
        for name, description in IRREGULAR_EVENT_LABELS.items()
        if (n := getattr(status, name))
    ]
    if not lines:
        st.caption("No event has been late, repeated or malformed.")
        return
    with st.card("Irregular events"):
        st.markdown("\n".join(f"- {line}." for line in lines))
        if status.malformed and check_editor("see the events that were set aside"):
            labels = {"origin": "Where", "reason": "Why", "content": "What"}
            table = live_scores.read_malformed_events(MAX_MALFORMED_COUNT).rename(columns=labels)
            st.caption(f"The latest {len(table):,} of {status.malformed:,} that were set aside")
            st.dataframe(table, hide_index=True, alt="The latest events that were set aside")


def _build_percent_column(label: str) -> DisplayColumn:
    return DisplayColumn(label, format_percent, "number")


def _format_timestamp(seconds: int) -> str:
    timestamp = to_datetime(seconds)
    return f"{timestamp.day} {timestamp:%b, %H:%M}"


def _format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
