"""Sections of the Overview page."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from churnviz.charts.overview import plot_backtest
from churnviz.charts.trends import plot_churn_rates
from churnviz.data.timestamps import format_date
from churnviz.formatting import (
    format_count,
    format_frequency,
    format_percent,
    format_points,
    format_quantity,
    format_ratio,
)
from churnviz.retention import trend_text
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, check_data, render_headline, render_tiles
from churnviz.ui.shell.url_state import bind_to_url, navigate_to
from churnviz.ui.widgets.downloads import render_list_download
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.ui.widgets.tables import DisplayColumn, LazyTable, render_client_table
from churnviz.workspace.documents.forecast import read_forecast
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries import overview
from churnviz.workspace.risk_sources import EXTERNAL
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import ContactCounts, SuppressionPolicy
from churnviz.workspace.trends.flows import summarize_churn
from churnviz.workspace.trends.history import read_history
from churnviz.workspace.trends.selection import TrendSelection

MAX_MONTH_COUNT = 24

get_totals = cache_per_run(overview.compute_totals)
get_backtest = cache_per_run(overview.compute_backtest)
get_risk_changes = cache_per_run(overview.query_risk_changes, max_entries=8)
get_changed_nodes = cache_per_run(overview.query_changed_nodes, max_entries=8)


def render_totals(run: Run) -> None:
    totals, rule = get_totals(run), run.manifest.rule
    expected_count, period = totals.expected_churners, rule.calendar.describe_next()
    period += " (an assumed period)" * rule.is_undated
    rate = expected_count / max(totals.client_count, 1)
    top_rate = totals.top_expected_churners / totals.top_client_count
    top_share = totals.top_expected_churners / expected_count if expected_count else None
    is_closure, forecast = rule.kind == "closure", read_forecast(run)
    render_headline(
        f"About {format_count(round(expected_count))} of "
        f"{format_quantity(totals.client_count, 'client')} are expected to "
        f"{'leave in' if is_closure else 'stay silent for'} {period}; among the riskiest tenth "
        f"it is {format_frequency(top_rate)}.",
        f"A forecast: the sum of every client's risk. Mean risk is {format_percent(rate, 1)}, "
        f"and {format_percent(top_rate, 1)} in the riskiest tenth.",
    )
    render_tiles(
        MetricTile(
            "Clients scored",
            format_count(totals.client_count),
            _describe_population(run, totals),
            "Clients who have not closed."
            if is_closure
            else f"Clients who were active in the last {rule.calendar.describe()}.",
        ),
        MetricTile(
            "Expected leavers",
            format_count(round(expected_count)),
            f"forecast: {format_percent(rate)} in {period}"
            + (f"; 80% interval {forecast.upcoming.format_interval()}" if forecast else ""),
            "The sum of the risks."
            + " Their level allows for the season, the trend and the mix of clients, and the count "
            "should fall in the interval in four periods of five." * bool(forecast),
        ),
        MetricTile(
            value.qualify("Value at risk"),
            escape_markdown(value.format(totals.value_at_risk)),
            "forecast: margin a year",
            escape_markdown(value.explanation),
        )
        if (value := totals.value)
        else None,
        MetricTile(
            "Expected in the riskiest tenth",
            format_count(round(totals.top_expected_churners)),
            f"forecast: {format_percent(top_share)} of all leavers",
            f"The sum of the {totals.top_client_count:,} highest risks, and its share of the "
            "expected leavers.",
        ),
    )


def render_trend(run: Run) -> None:
    card = st.card(
        "Churn by month", caption="Counted in calendar months. Click a bar for its clients"
    )
    with card:
        if not check_data(run, "history", "see churn by month"):
            return
        table = get_months(run)
        if month := read_history(run).find_latest_period("month"):
            st.markdown(trend_text.format_headline(table, month))

        def open_churners(point: dict[str, Any]) -> None:
            if (index := point.get("customdata")) in table.index:
                first_month = table.at[index, "period"].first_month
                selection = TrendSelection(kind="churned", month=first_month)
                navigate_to("trends", trends_tab="Churn", churned=selection.to_url_value())

        figure = _plot_trend(run, tuple(trend_text.list_trend_events(run)))
        render_figure(figure, "The share of clients who left in each month", on_click=open_churners)
        if st.button("Why it changed", type="tertiary", icon=":material/trending_up:"):
            navigate_to("trends", trends_tab="Why it changed")


def render_backtest(run: Run) -> None:
    backtest, title = get_backtest(run), "Back-test of the ranking"
    if backtest is None:
        st.card(title).info(
            "Your own model has no scores from before a finished period."
            if run.risk_source == EXTERNAL
            else "A back-test takes a finished period that the model was not trained on. "
            "Score again once this run's window has passed."
        )
        return
    caption = (
        f"Who left from {format_date(backtest.start)} to {format_date(backtest.stop)}, in lists "
        "of a tenth of the clients"
    )
    lift = backtest.by_risk / backtest.base_rate if backtest.base_rate else None
    basis = (
        "from the scores that your model had given by then"
        if run.risk_source == EXTERNAL
        else "for a period that the model was not trained on"
    )
    help_text = (
        f"These lists were computed afterwards, {basis}. "
        f"The riskiest tenth held {format_ratio(lift)} as many leavers as a random pick. "
        f"**Track record** has what stored runs forecast. {format_badge('measured')}"
    )
    with st.card(title, caption=caption, help=help_text):
        render_figure(_plot_backtest(run), "The share who left, by how the clients were picked")
        if st.button("Track record", type="tertiary", icon=":material/history:"):
            navigate_to("trends", trends_tab="Track record")


def render_risk_changes(run: Run) -> None:
    previous_cutoff = format_date(run.manifest.rule.calendar.shift(run.manifest.as_of, -1))
    card = st.card(
        f"Who moved most since {previous_cutoff}",
        caption="Click a row to open the client",
        help="The earlier risk is what the same model gives for that date, not a stored run's.",
    )
    direction = card.header_extras.segmented_control(
        "Direction",
        ["Up", "Down"],
        default="Up",
        required=True,
        label_visibility="collapsed",
        **bind_to_url("moved"),
    )
    rising = direction == "Up"
    nodes = get_changed_nodes(run, rising)
    if not len(nodes):
        card.caption("No client has an earlier risk that differs this way.")
        return
    with card.header_extras:
        counts = ContactCounts.from_reasons(SuppressionPolicy.from_run(run).get_node_reasons(nodes))
        file_stem = f"risk-{direction.lower()}"
        render_list_download(
            run, lambda: overview.query_risk_changes(run, rising), file_stem, counts
        )
    with card:
        risk_changes = LazyTable(len(nodes), lambda limit: get_risk_changes(run, rising, limit))
        columns = {"change": DisplayColumn("Change", format_points, "number")}
        render_client_table(run, risk_changes, "movers", columns)


def render_notes(run: Run) -> None:
    if notes := run.manifest.notes:
        with st.expander("What to know about these scores", icon=":material/info:"):
            st.markdown("\n".join(f"- {escape_markdown(note)}" for note in notes))


def _describe_population(run: Run, totals: overview.PortfolioTotals) -> str:
    if run.risk_source == EXTERNAL:
        return "those that your model scored"
    if totals.probably_gone_count:
        return f"{totals.probably_gone_count:,} probably gone already"
    return "everyone who could leave"


@cache_per_run
def get_months(run: Run) -> pd.DataFrame:
    return summarize_churn(run, "month", has_value=False)


@cache_per_run
def _plot_trend(run: Run, events: tuple[trend_text.TrendEvent, ...]) -> go.Figure:
    return plot_churn_rates(get_months(run).tail(MAX_MONTH_COUNT), events=events, height=230)


@cache_per_run
def _plot_backtest(run: Run) -> go.Figure:
    backtest = get_backtest(run)
    assert backtest is not None
    return plot_backtest(backtest, "Longest silent" if has_data(run, "activity") else None)
