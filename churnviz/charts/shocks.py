"""Figures of the Policy shocks page, from the run's `policy` document."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from churnviz.charts.theme import (
    ACCENT,
    BAD,
    MUTED,
    SEGMENT_LABELS,
    WARM,
    ZERO_LINE,
    create_figure,
    escape_text,
    get_risk_colour,
    to_rgba,
)
from churnviz.data.timestamps import DAY, format_date, format_iso_times
from churnviz.formatting import truncate_label
from churnviz.workspace.documents.policy import (
    PeriodEffect,
    ShockEffects,
    ShockHistory,
    ShockRecord,
)

_MAX_LABELLED_SHOCKS = 8


def plot_shock_timeline(policy: ShockHistory) -> go.Figure:
    """Plot the churn rate, with the days after each shock shaded."""
    trend, days = pd.DataFrame(map(dict, policy.trend)), policy.reach_days
    length = trend["stop"] - trend["start"]
    rate = 1 - (1 - trend["leavers"] / trend["clients"]) ** (days * DAY / length)
    line = go.Scatter(
        x=format_iso_times(trend["start"] + length // 2),
        y=rate,
        mode="lines+markers",
        line={"color": ACCENT, "width": 2.5},
        marker={"size": 5},
        customdata=np.column_stack(
            [trend["start"].map(format_date), trend[["leavers", "clients"]]]
        ),
        hovertemplate=f"{length.iloc[0] // DAY} days from %{{customdata[0]}}<br>"
        "%{customdata[1]:,} of %{customdata[2]:,} clients left<extra></extra>",
    )
    shocks = [shock for shock in policy.shocks if shock.time >= trend["start"].min()]
    starts = format_iso_times([shock.time for shock in shocks])
    stops = format_iso_times([shock.time + days * DAY for shock in shocks])
    y_max = max(1.25 * rate.max(), 0.01)
    markers = go.Scatter(
        x=starts,
        y=[0.93 * y_max] * len(shocks),
        mode="markers",
        marker={"symbol": "diamond", "color": WARM, "size": 10},
        text=[_format_shock(shock) for shock in shocks],
        hovertemplate="%{text}<extra></extra>",
    )
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    band |= {"fillcolor": to_rgba(WARM, 0.14), "line": {"width": 0}}
    annotation = {
        "yref": "paper",
        "y": 1,
        "yanchor": "bottom",
        "showarrow": False,
        "font": {"size": 11},
    }
    labelled = shocks if len(shocks) <= _MAX_LABELLED_SHOCKS else []
    return create_figure(
        line,
        markers,
        height=300,
        showlegend=False,
        margin_t=36,
        shapes=[band | {"x0": x0, "x1": x1} for x0, x1 in zip(starts, stops, strict=True)],
        annotations=[
            annotation
            | {
                "x": starts[k],
                "text": escape_text(truncate_label(shock.name)),
                "yshift": 15 * (k % 2),
            }
            for k, shock in enumerate(labelled)
        ],
        yaxis={"tickformat": ".1~%", "range": [0, y_max], "title": f"Leaving in {days} days"},
    )


def plot_shock_excess(policy: ShockEffects) -> go.Figure:
    """Plot each shock's excess churn and the pooled excess, with intervals."""
    periods = [period for period in policy.periods if period.shocks]
    estimates = [(period.excess, period.low, period.high) for period in periods]
    estimates.append((policy.excess.value, policy.excess.low, policy.excess.high))
    value, low, high = 100 * np.array(estimates).T
    names = [*(_format_period(policy, period) for period in periods), "<b>All shocks</b>"]
    markers = go.Scatter(
        x=value,
        y=names,
        mode="markers",
        marker={"size": 11, "color": np.where(low > 0, BAD, MUTED).tolist()},
        error_x={"array": high - value, "arrayminus": value - low, "color": MUTED, "width": 0},
        customdata=np.column_stack([low, high]),
        hovertemplate="%{x:+.1f} points (%{customdata[0]:+.1f} to %{customdata[1]:+.1f})"
        "<extra></extra>",
    )
    return create_figure(
        markers,
        height=max(300, 34 * len(names)),
        xaxis={"title": "Points of churn above a calm period", "rangemode": "tozero", **ZERO_LINE},
        yaxis={"autorange": "reversed", "type": "category"},
    )


def plot_churn_attribution(policy: ShockEffects) -> go.Figure:
    """Plot each period's churn, split into natural and shock-caused."""
    periods = pd.DataFrame(map(dict, policy.periods))
    shared = {
        "x": format_iso_times((periods["start"] + periods["stop"]) // 2),
        "width": 0.88 * 1_000 * (periods["stop"] - periods["start"]),
        "text": [_format_period(policy, period) for period in policy.periods],
        "textposition": "none",
        "hovertemplate": "%{text}<br>%{y:.1%}, about %{customdata:,.0f} clients<extra></extra>",
    }
    series = (("Natural", 1 - periods["caused"], MUTED), ("Shock-caused", periods["caused"], BAD))
    bars = (
        go.Bar(
            name=name,
            y=fraction * periods["rate"],
            customdata=fraction * periods["leavers"],
            marker_color=colour,
            **shared,
        )
        for name, fraction, colour in series
    )
    title = f"Leaving in {policy.reach_days} days"
    return create_figure(
        *bars, height=300, barmode="stack", yaxis={"tickformat": ".1~%", "title": title}
    )


def plot_placebo_test(policy: ShockEffects) -> go.Figure:
    """Plot the excess on the real dates against a histogram of that on placebo dates."""
    real = 100 * policy.placebo.real
    placebo = 100 * np.array(policy.placebo.excesses)
    counts, edges = np.histogram(placebo, bins=min(25, len(placebo)))
    bars = go.Bar(
        x=(edges[:-1] + edges[1:]) / 2,
        y=counts,
        marker_color=MUTED,
        hovertemplate="%{y} sets of made-up dates near %{x:+.1f} points<extra></extra>",
    )
    marker = go.Scatter(
        x=[real, real],
        y=[0, counts.max()],
        mode="lines+text",
        text=["", "The real dates"],
        textposition="top center",
        cliponaxis=False,
        line={"color": BAD, "width": 3},
        hovertemplate="The real dates: %{x:+.1f} points<extra></extra>",
    )
    return create_figure(
        bars,
        marker,
        height=300,
        showlegend=False,
        bargap=0.08,
        margin={"t": 24, "r": 40},
        xaxis_title="Points of churn above the other periods",
        yaxis_title="Sets of made-up dates",
    )


def plot_impact_histogram(bands: pd.DataFrame) -> go.Figure:
    bars = go.Bar(
        x=bands["low"] + 0.05,
        y=bands["clients"],
        width=0.092,
        marker_color=[get_risk_colour(low + 0.05) for low in bands["low"]],
        hovertemplate="%{y:,} clients. Click to list them.<extra></extra>",
    )
    axis = {"title": "Share of the risk after a shock that it causes", "tickformat": ".0%"}
    return create_figure(bars, height=260, xaxis={**axis, "range": [0, 1]}, yaxis_title="Clients")


def plot_shock_forecast(table: pd.DataFrame) -> go.Figure:
    """Plot each segment's expected churners, and those that a shock would add."""
    names = table["segment"].map(SEGMENT_LABELS)
    series = (
        ("With no shock", table["calm"], MUTED),
        ("Added by a shock", table["shock"] - table["calm"], BAD),
    )
    hover = "%{x:,.0f} clients<extra></extra>"
    bars = (
        go.Bar(name=name, y=names, x=x, orientation="h", marker_color=colour, hovertemplate=hover)
        for name, x, colour in series
    )
    return create_figure(
        *bars,
        height=220,
        barmode="stack",
        legend_traceorder="normal",
        xaxis_title="Expected leavers",
        yaxis={"showgrid": False, "autorange": "reversed"},
    )


def _format_shock(shock: ShockRecord) -> str:
    return f"{escape_text(truncate_label(shock.name))}, {format_date(shock.time)}"


def _format_period(policy: ShockEffects, period: PeriodEffect) -> str:
    if not period.shocks:
        return f"Calm period from {format_date(period.start)}"
    extra_count = len(period.shocks) - 1
    return _format_shock(policy.shocks[period.shocks[0]]) + (
        f" and {extra_count} more" if extra_count else ""
    )
