"""Figures of one client's risk, reasons and activity."""

from itertools import cycle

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
    get_risk_colour,
)
from churnviz.data.timestamps import to_datetime
from churnviz.formatting import format_money, format_percent, format_points

_KIND_COLOURS = {
    "Money in": ACCENT,
    "Transactions": ACCENT,
    "Money out": BAD,
    "Links made": GOOD,
    "Links received": WARM,
    "Automatic postings": MUTED,
}
_DECLARED_TABLE_COLOURS = ("#8e4fc7", "#a6761d", "#d662b0", "#6b8e23")


def plot_waterfall(steps: pd.DataFrame) -> go.Figure:
    """Plot each topic's contribution, from a typical client's risk to this client's."""
    start, end = steps["before"].iloc[0], steps["after"].iloc[-1]
    changes = (steps["after"] - steps["before"]).tolist()
    bars = go.Bar(
        y=["A typical client", *map(escape_text, steps["topic"]), "<b>This client</b>"],
        base=[0, *steps[["before", "after"]].min(axis=1), 0],
        x=[start, *map(abs, changes), end],
        orientation="h",
        marker_color=[
            MUTED,
            *(BAD if change > 0 else GOOD for change in changes),
            get_risk_colour(end),
        ],
        text=[format_percent(start), *map(format_points, changes), f"<b>{format_percent(end)}</b>"],
        textposition="outside",
        cliponaxis=False,
        hoverinfo="skip",
    )
    return create_figure(
        bars,
        height=28 * len(steps) + 72,
        xaxis={"visible": False, "range": [0, 1.5 * max(start, steps["after"].max(), 1e-9)]},
        yaxis={"autorange": "reversed", "showgrid": False, "type": "category", "tickfont_size": 13},
    )


def plot_risk_history(history: pd.DataFrame, churned_at: int | None, window: int) -> go.Figure:
    """Plot risk by cutoff. Hollow markers are in-sample cutoffs, whose risk is not a forecast."""
    # There is no risk between tenures, so each tenure is a separate line.
    tenures = history.groupby((history["cutoff"].diff() > window).cumsum())
    lines = [
        go.Scatter(
            x=pd.to_datetime(tenure["cutoff"], unit="s"),
            y=tenure["risk"],
            mode="lines+markers",
            line_color=MUTED,
            marker={
                "size": 11,
                "symbol": np.where(tenure["in_sample"], "circle-open", "circle"),
                "color": tenure["risk"].map(get_risk_colour).mask(tenure["in_sample"], MUTED),
            },
            hovertemplate="%{x|%-d %b %Y}: %{y:.1%}<extra></extra>",
        )
        for _, tenure in tenures
    ]
    shapes = []
    if churned_at is not None:
        date = to_datetime(churned_at).isoformat()
        span = {"x0": date, "x1": date, "y0": 0, "y1": 1, "yref": "paper"}
        label = {"text": "Left ", "textposition": "end", "xanchor": "right", "yanchor": "top"}
        shapes.append(
            {"type": "line", **span, "line_color": BAD, "label": label, "label_textangle": 0}
        )
    axis = {"tickformat": ".1~%", "rangemode": "tozero"}
    return create_figure(*lines, height=330, showlegend=False, shapes=shapes, yaxis=axis)


def plot_client_activity(activity: pd.DataFrame, as_of: int, currency: str) -> go.Figure:
    """Plot events by kind. The axis extends to `as_of`, so that recent inactivity is visible."""
    days = int(activity["days"].iloc[0])
    declared = sorted(set(activity["kind"]) - _KIND_COLOURS.keys())
    colours = _KIND_COLOURS | dict(zip(declared, cycle(_DECLARED_TABLE_COLOURS)))
    bars = [
        go.Bar(
            name=kind,
            x=pd.to_datetime(rows["start"], unit="s"),
            y=rows["events"],
            offset=0,
            width=days * 86_400_000 * 0.85,
            marker={"color": colours[str(kind)], "cornerradius": 0},
            hovertext=[
                f", {escape_text(format_money(abs(total), currency))} in all" if total else ""
                for total in rows["amount"]
            ],
            hovertemplate="From %{x|%-d %b %Y}: %{y}%{hovertext}",
        )
        for kind, rows in activity.groupby("kind")
    ]
    return create_figure(
        *bars,
        barmode="stack",
        showlegend=True,
        xaxis_range=[to_datetime(activity["start"].min()), to_datetime(as_of)],
        yaxis_dtick=1 if activity.groupby("start")["events"].sum().max() < 6 else None,
        yaxis_title="Events a day" if days == 1 else f"Events in {days} days",
    )
