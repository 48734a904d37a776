"""Per-segment totals, risk distribution and risk drivers."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from churnviz.charts.segments import (
    get_segment_labels,
    plot_risk_distribution,
    plot_segment_drivers,
)
from churnviz.charts.theme import SEGMENT_COLOURS, SEGMENT_LABELS
from churnviz.formatting import format_count, format_frequency, format_percent, format_quantity
from churnviz.graph.segments import SEGMENTS, SegmentThresholds
from churnviz.ui.segments.filters import get_client_index
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, check_data, render_headline, render_tiles
from churnviz.ui.shell.thresholds import describe_segment
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries.client_fields import FieldFilter
from churnviz.workspace.queries.drivers import compute_segment_drivers
from churnviz.workspace.run import Run

Conditions = tuple[FieldFilter, ...]

_SEGMENT_PLURALS = {"hub": "hubs", "core": "core clients", "peripheral": "peripheral clients"}


def render_summary(run: Run, thresholds: SegmentThresholds, conditions: Conditions) -> None:
    sums = _get_distribution(run, thresholds, conditions).groupby("segment").sum()
    rates = (sums["leavers"] / sums["clients"]).dropna().sort_values(ascending=False)
    if len(rates) and not has_data(run, "segments"):
        subject = "With these filters" if conditions else "Of all clients"
        render_headline(f"{subject}, {format_frequency(rates.iloc[0])} are expected to leave.")
        check_data(run, "segments", "tell hubs and peripheral clients apart")
        return
    detail = ", ".join(
        f"{_SEGMENT_PLURALS[str(name)]} {format_percent(rate, 1)}" for name, rate in rates.items()
    )
    render_headline(
        _format_headline(rates, bool(conditions)), f"Mean risk: {detail}." if detail else None
    )
    value = get_client_index(run).value

    def build_tile(segment: str) -> MetricTile:
        row = sums.loc[segment]
        rate = format_percent(rates.get(segment))
        note = f"{format_count(row['leavers'])} expected leavers ({rate})"
        if value:
            note += value.qualify(
                f" · {escape_markdown(value.format(row['value_at_risk']))} at risk"
            )
        return MetricTile(
            f':color[●]{{foreground="{SEGMENT_COLOURS[segment]}"}} **{SEGMENT_LABELS[segment]}** · '
            + describe_segment(segment, thresholds),
            format_quantity(row["clients"], "client"),
            note if row["clients"] else None,
            escape_markdown(value.explanation) if value else None,
        )

    render_tiles(*map(build_tile, SEGMENTS))


def render_distribution(run: Run, thresholds: SegmentThresholds, conditions: Conditions) -> None:
    def filter_list(bar: dict[str, Any]) -> None:
        segment, low, high = bar["customdata"]
        st.session_state["segment"] = [segment]
        st.session_state["risk_range"] = (int(low), int(high))

    clients = "each segment's clients" if has_data(run, "segments") else "clients"
    caption = f"The share of {clients} in each band. Click a bar to list them"
    with st.card("How risk is spread", caption=caption):
        figure = _plot_distribution(run, thresholds, conditions)
        render_figure(figure, "Each segment's clients by band of risk", on_click=filter_list)


def render_drivers(run: Run, thresholds: SegmentThresholds, conditions: Conditions) -> None:
    if not _get_distribution(run, thresholds, conditions)["clients"].any():
        return
    drivers = get_drivers(run, thresholds, conditions)
    if drivers.empty:
        st.info("Your own model's scores come without reasons. Choose another risk in the sidebar.")
        return
    help_text = (
        "Each topic's part in the log-odds of the risk that is shown, averaged over the "
        "segment's clients with their risks as weights. "
        "It describes the model, and proves no cause."
    )
    with st.card("What raises the risk of those expected to leave", help=help_text):
        lines, labels = [], get_segment_labels(run)
        for segment in (name for name in SEGMENTS if name in drivers.index):
            top_drivers = drivers.loc[segment].nlargest(3)
            topics = [escape_markdown(topic) for topic in top_drivers[top_drivers > 1.01].index]
            lines.append(f"- **{labels[segment]}:** {' · '.join(topics) or 'nothing stands out'}")
        st.markdown("\n".join(lines))
        render_figure(plot_segment_drivers(drivers, labels), "Each segment's main drivers")


def _format_headline(rates: pd.Series, is_filtered: bool) -> str:
    if rates.empty:
        return "No client meets these filters."
    subject = "With these filters, risk" if is_filtered else "Risk"
    highest, lowest = str(rates.index[0]), str(rates.index[-1])
    if len(rates) == 1:
        return (
            f"All are {_SEGMENT_PLURALS[highest]}, and {format_frequency(rates[highest])} are "
            "expected to leave."
        )
    if rates[highest] <= 1.15 * rates[lowest]:
        return (
            f"{subject} is alike across segments: {format_frequency(rates[highest])} are expected "
            "to leave."
        )
    (high, high_denominator), (low, low_denominator) = (
        format_frequency(rates[name]).split(" in ") for name in (highest, lowest)
    )
    formatter = (
        format_frequency if high_denominator == low_denominator and high != low else format_percent
    )
    return (
        f"{subject} is highest among {_SEGMENT_PLURALS[highest]}: {formatter(rates[highest])} are "
        f"expected to leave, against {formatter(rates[lowest])} among {_SEGMENT_PLURALS[lowest]}."
    )


@cache_per_run
def get_drivers(run: Run, thresholds: SegmentThresholds, conditions: Conditions) -> pd.DataFrame:
    return compute_segment_drivers(get_client_index(run), thresholds, conditions)


@cache_per_run
def _get_distribution(
    run: Run, thresholds: SegmentThresholds, conditions: Conditions
) -> pd.DataFrame:
    return get_client_index(run).compute_distribution(thresholds, conditions)


@cache_per_run
def _plot_distribution(
    run: Run, thresholds: SegmentThresholds, conditions: Conditions
) -> go.Figure:
    return plot_risk_distribution(
        _get_distribution(run, thresholds, conditions), get_segment_labels(run)
    )
