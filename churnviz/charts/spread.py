"""Figures for the spread tests, from the `network` document."""

import numpy as np
import plotly.graph_objects as go

from churnviz.charts.theme import ACCENT, MUTED, SEGMENT_LABELS, WARM, create_figure, escape_text
from churnviz.formatting import format_count, format_percent
from churnviz.workspace.documents.network import ChurnLift, RewiringTest, StratifiedTest

type LiftRow = ChurnLift | StratifiedTest

DIMENSION_LABELS = {
    "strength": "Strongest tie to a leaver",
    "kind": "Kind of link",
    "segment": "Segment",
    "lag": "Time since the exit",
}


def plot_spread_checks(
    lagged: ChurnLift, rewired: RewiringTest, matched: StratifiedTest, within: StratifiedTest
) -> go.Figure:
    """Plot the observed lift, and the lift that remains after each stricter check."""
    over_rewired = {key: getattr(lagged, key) / rewired.lift for key in ("lift", "low", "high")}
    names = ["As seen", "Over rewired networks", "Like with like", "Within communities"]
    rows: list[LiftRow | None] = [lagged, lagged.copy_with(**over_rewired), matched, within]
    passed = [_is_above_one(lagged), rewired.passed, matched.passed, within.passed]
    return _plot_lifts(names, rows, passed, height=280)


def plot_lift_breakdown(breakdowns: dict[str, list[ChurnLift]]) -> go.Figure:
    """Plot the groups of every dimension on one scale, each dimension under a heading."""
    names: list[str] = []
    rows: list[LiftRow | None] = []
    for dimension, groups in breakdowns.items():
        if groups:
            names += [
                f"<b>{DIMENSION_LABELS[dimension]}</b>",
                *(escape_text(get_group_name(dimension, group)) for group in groups),
            ]
            rows += [None, *groups]
    return _plot_lifts(
        names, rows, [_is_above_one(row) for row in rows], height=60 + 27 * len(rows)
    )


def plot_rewired_lifts(rewired: RewiringTest) -> go.Figure:
    """Plot the observed lift against a histogram of the rewired networks' lifts."""
    lifts, observed = np.array(rewired.lifts), rewired.observed or 0.0
    low, high = min(lifts.min(), observed), max(lifts.max(), observed)
    margin = max(0.08 * (high - low), 0.01)
    counts, edges = np.histogram(lifts, bins=60, range=(low - margin, high + margin))
    max_count = int(counts.max())
    return create_figure(
        go.Bar(
            x=(edges[1:] + edges[:-1]) / 2,
            y=counts,
            name=f"{format_count(len(lifts))} rewired networks",
            marker_color=MUTED,
            hovertemplate="%{y} rewired networks near %{x:.2f}×<extra></extra>",
        ),
        go.Scatter(
            x=[observed, observed],
            y=[0, max_count],
            name=f"The real network: {observed:.2f}×",
            mode="lines+markers",
            line={"color": WARM, "width": 3},
            marker={"size": [0, 11], "opacity": 1},
            hovertemplate="The real network: %{x:.2f}×<extra></extra>",
        ),
        height=280,
        bargap=0.1,
        xaxis={"title": "Lift", "ticksuffix": "×"},
        yaxis={"title": "Networks", "range": [0, max_count * 1.08]},
    )


def get_group_name(dimension: str, group: ChurnLift) -> str:
    return SEGMENT_LABELS[str(group.name)] if dimension == "segment" else str(group.name)


def _plot_lifts(
    names: list[str], rows: list[LiftRow | None], passed: list[bool | None], height: int
) -> go.Figure:
    """Plot each row's lift with its 95% interval, against a reference line at 1."""
    plotted = {index: row for index, row in enumerate(rows) if row and row.lift is not None}
    lift, low, high = np.array(
        [(row.lift, row.low or row.lift, row.high or row.lift) for row in plotted.values()]
    ).T
    # Cap the axis, so that one small group's wide interval does not compress the others.
    x_max = max(1.0, min(high.max(), 1.6 * lift.max()))
    return create_figure(
        go.Scatter(
            x=lift,
            y=list(plotted),
            mode="markers+text",
            text=[f"{value:.2f}×" for value in lift],
            textposition="top center",
            textfont_size=11,
            marker={"size": 10, "color": [ACCENT if passed[index] else MUTED for index in plotted]},
            error_x={"array": high - lift, "arrayminus": lift - low, "color": MUTED, "width": 0},
            hovertext=[_format_tooltip(row) for row in plotted.values()],
            hoverinfo="text",
            cliponaxis=False,
        ),
        height=height,
        shapes=[
            {
                **{"type": "line", "x0": 1, "x1": 1, "y0": 0, "y1": 1, "yref": "paper"},
                "line": {"color": MUTED, "dash": "dot", "width": 1},
            }
        ],
        xaxis={
            "title": "Lift (1× is no difference)",
            "ticksuffix": "×",
            "range": [max(0, min(low.min(), 1) - 0.08 * x_max), 1.05 * x_max],
        },
        yaxis={
            "tickvals": list(range(len(rows))),
            "ticktext": names,
            "range": [len(rows) - 0.5, -0.7],
            "showgrid": False,
        },
    )


def _is_above_one(row: LiftRow | None) -> bool:
    return row is not None and (row.low or row.lift or 0) > 1


def _format_tooltip(row: LiftRow) -> str:
    text = f"{format_count(row.left)} of {format_count(row.clients)} left"
    if isinstance(row, ChurnLift) and row.base_rate:
        text += f" ({format_percent(row.rate)}, against a usual {format_percent(row.base_rate)})"
    if row.low is not None:
        text += f"<br>95% interval: {row.low:.2f}× to {row.high:.2f}×"
    return text
