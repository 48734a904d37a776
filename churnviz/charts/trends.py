"""The Trends page's figures. Each point's `customdata` identifies its clients."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from churnviz.charts.theme import (
    ACCENT,
    BAD,
    GOOD,
    MUTED,
    WARM,
    create_figure,
    escape_text,
    to_rgba,
)
from churnviz.data.timestamps import format_date, format_iso_times
from churnviz.formatting import format_percent, format_quantity, truncate_label
from churnviz.retention.trend_text import STEP_LABELS, TrendEvent, format_rate, format_rate_change
from churnviz.workspace.trends.flows import RATE_COLUMNS, STEPS
from churnviz.workspace.trends.history import FLOW_SIGNS, STATUS_LABELS
from churnviz.workspace.trends.periods import Period

MAX_SERIES_COUNT = 6
"""The number of colours in the theme."""
MAX_BAR_COUNT = 12
_EVENT_STYLES = {"shock": ("Shock", WARM, "triangle-down"), "campaign": ("Campaign", GOOD, "star")}
_EVENT_HEIGHTS = {"shock": 1.0, "campaign": 1.14}
"""Relative heights of the marker rows, so that a monthly campaign hides no shock."""


def plot_churn_rates(
    table: pd.DataFrame,
    measure: str = "count",
    events: Sequence[TrendEvent] = (),
    highlighted: Sequence[Period] = (),
    height: int = 300,
) -> go.Figure:
    """Plot the monthly rate of `summarize_churn` rows as bars, or as a line for each group.

    A bar of an incomplete period is hatched, and one without a rate is a marker on the axis.
    `customdata` is the index in `table`.
    """
    rate_column = f"monthly_{RATE_COLUMNS[measure]}"

    def build_points(rows: pd.DataFrame) -> dict:
        return {
            "x": format_iso_times([(period.start + period.stop) // 2 for period in rows["period"]]),
            "y": rows[rate_column].tolist(),
            "customdata": rows.index.tolist(),
            "hovertext": [_describe_row(row, measure) for row in rows.to_dict("records")],
            "hoverinfo": "text",
        }

    traces: list[go.Bar | go.Scatter] = []
    if table["group"].isna().all():
        rated, unrated = table[table[rate_column].notna()], table[table[rate_column].isna()]
        is_muted = [bool(highlighted) and period not in highlighted for period in rated["period"]]
        marker = {
            "color": [to_rgba(MUTED, 0.5) if flag else ACCENT for flag in is_muted],
            "pattern_shape": ["" if status == "complete" else "/" for status in rated["status"]],
        }
        widths = [750 * (period.stop - period.start) for period in rated["period"]]  # Milliseconds.
        traces.append(go.Bar(width=widths, marker=marker, showlegend=False, **build_points(rated)))
        if len(unrated):
            points = build_points(unrated) | {"y": [0] * len(unrated)}
            style = {"color": MUTED, "symbol": "circle-open", "size": 9}
            traces.append(
                go.Scatter(name="No rate", mode="markers", marker=style, cliponaxis=False, **points)
            )
    else:
        traces += [
            go.Scatter(name=shorten_label(str(group)), mode="lines+markers", **build_points(rows))
            for group, rows in table.groupby("group", sort=False)
        ]
    periods = list(dict.fromkeys(table["period"]))
    top = 1.12 * (table[rate_column].fillna(0).max() or 0.01)
    traces += _plot_events([e for e in events if e.time >= periods[0].start], top)
    ticks = periods[:: -math.ceil(len(periods) / 6)]  # Six labels fit a phone.
    return create_figure(
        *traces,
        height=height + 20 * table["group"].nunique(),  # The legend wraps on a phone.
        showlegend=True,
        xaxis={
            "tickvals": format_iso_times([(period.start + period.stop) // 2 for period in ticks]),
            "ticktext": [period.label.replace(" ", "<br>") for period in ticks],
            "tickangle": 0,
            "range": format_iso_times([periods[0].start, periods[-1].stop]),
        },
        yaxis={"tickformat": ".2~%", "rangemode": "tozero", "title": "Share lost a month"},
    )


def list_waterfall_steps(row: pd.Series, measure: str) -> dict[str, float]:
    """Return the signed amount of each step, without the optional steps that are zero."""
    signs = {str(flow): sign for flow, sign in FLOW_SIGNS.items()}
    amounts = {step: signs.get(step, 1) * row[f"{step}_{measure}"] for step in STEPS}
    required = ("opening", "new", "churned", "closing")
    return {step: x for step, x in amounts.items() if step in required or abs(x) >= 0.005}


def plot_flow_waterfall(
    steps: dict[str, float], format_amount: Callable[[float], str]
) -> go.Figure:
    """Plot `list_waterfall_steps`. The axis omits zero, so the two totals are markers, not bars."""
    names, amounts = list(steps), np.array(list(steps.values()), float)
    levels = amounts[:-1].cumsum()
    span = np.ptp(levels) or 1
    texts = [f"{'+' * int(amount > 0)}{format_amount(amount)}" for amount in amounts[1:-1]]
    positions = list(range(len(names)))
    bars = go.Bar(
        y=positions[1:-1],
        x=np.abs(amounts[1:-1]).tolist(),
        base=np.minimum(levels[:-1], levels[1:]).tolist(),
        orientation="h",
        marker_color=[
            MUTED if name == "other_end" else GOOD if amount > 0 else BAD
            for name, amount in list(steps.items())[1:-1]
        ],
        text=list(map(escape_text, texts)),
        textposition="outside",
        cliponaxis=False,
        customdata=names[1:-1],
        hoverinfo="none",
    )
    totals = go.Scatter(
        y=[0, positions[-1]],
        x=[amounts[0], amounts[-1]],
        mode="markers+text",
        marker={"color": ACCENT, "size": 18, "symbol": "square"},
        text=[escape_text(format_amount(amount)) for amount in amounts[[0, -1]]],
        textposition="middle right",
        cliponaxis=False,
        customdata=[names[0], names[-1]],
        hoverinfo="none",
    )
    connectors = go.Scatter(
        x=[x for level in levels for x in (level, level, None)],
        y=[y for index in positions[:-1] for y in (index, index + 1, None)],
        mode="lines",
        line={"color": MUTED, "width": 1, "dash": "dot"},
        hoverinfo="skip",
    )
    return create_figure(
        connectors,
        bars,
        totals,
        height=60 + 38 * len(names),
        showlegend=False,
        xaxis={"visible": False, "range": [levels.min() - 0.1 * span, levels.max() + 0.55 * span]},
        yaxis=build_row_axis([STEP_LABELS[name] for name in names]),
    )


def select_largest_effects(groups: pd.DataFrame, count: int = MAX_BAR_COUNT) -> pd.DataFrame:
    """Return the groups that stand out, then those with the largest absolute effects."""
    size = groups["mix_effect"].abs() + groups["rate_effect"].abs()
    return groups.iloc[np.lexsort([-size, ~groups["stands_out"]])[:count]]


def plot_change_effects(groups: pd.DataFrame) -> go.Figure:
    """Plot the effects of rows of `ChangeAttribution.groups`. `customdata` is the row's index."""
    bars = [
        go.Bar(
            name=name,
            y=list(range(len(groups))),
            x=(100 * groups[column]).tolist(),
            orientation="h",
            marker_color=colour,
            customdata=groups.index.tolist(),
            hovertext=[f"{name}: {format_rate_change(effect)}" for effect in groups[column]],
            hoverinfo="text",
        )
        for name, column, colour in (
            ("Its own rate", "rate_effect", ACCENT),
            ("Its share of clients", "mix_effect", WARM),
        )
    ]
    labels = [
        shorten_label(group) + " (stands out)" * stands_out
        for group, stands_out in zip(groups["group"], groups["stands_out"], strict=True)
    ]
    return create_figure(
        *bars,
        height=130 + 30 * len(groups),
        barmode="relative",
        showlegend=True,
        xaxis={
            "title": "Effect on monthly churn, in points",
            "showgrid": True,
            "nticks": 5,
            "tickangle": 0,
        },
        yaxis=build_row_axis(labels),
    )


def _plot_events(events: Sequence[TrendEvent], level: float) -> list[go.Scatter]:
    return [
        go.Scatter(
            name=name,
            x=format_iso_times([event.time for event in matches]),
            y=[level * _EVENT_HEIGHTS[kind]] * len(matches),
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 11},
            hovertext=[f"{escape_text(e.name)}<br>{format_date(e.time)}" for e in matches],
            hoverinfo="text",
            cliponaxis=False,
        )
        for kind, (name, colour, symbol) in _EVENT_STYLES.items()
        if (matches := [event for event in events if event.kind == kind])
    ]


def _describe_row(row: dict, measure: str) -> str:
    rate, annual = (row[f"{span}_{RATE_COLUMNS[measure]}"] for span in ("monthly", "annual"))
    lines = [
        row["period"].label + ("" if pd.isna(row["group"]) else f", {escape_text(row['group'])}"),
        f"{format_quantity(row['churned_count'], 'client')} left",
        "" if pd.isna(rate) else f"{format_rate(rate)} a month, {format_percent(annual)} a year",
        "" if row["status"] == "complete" else STATUS_LABELS[row["status"]],
    ]
    return "<br>".join(filter(None, lines))


def build_row_axis(labels: list[str]) -> dict:
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [len(labels) - 0.5, -0.5],
        "showgrid": False,
    }


def shorten_label(label: str) -> str:
    return escape_text(truncate_label(label, 28))
