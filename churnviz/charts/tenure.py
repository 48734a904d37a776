"""Figures of retention by cohort and by tenure, and of exit reasons."""

import math

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from churnviz.charts.theme import (
    ACCENT,
    MUTED,
    create_figure,
    escape_text,
    to_rgba,
)
from churnviz.charts.trends import build_row_axis, shorten_label
from churnviz.data.calendar import MONTH_DAYS
from churnviz.formatting import format_count, format_percent, format_quantity
from churnviz.workspace.trends.survival import compute_mean_retention

MIN_SURVIVAL = 0.03
"""A curve is drawn until it falls below this, so that its tail does not fill the axis."""


def plot_cohort_retention(cells: pd.DataFrame) -> go.Figure:
    """Plot `compute_cohort_retention` with a row of means. `customdata` is [month, age]."""
    cohorts = list(dict.fromkeys(cells["cohort"]))
    means = compute_mean_retention(cells)
    shape = len(cohorts) + 1, len(means)
    values, texts, keys = (np.full(shape, None, object) for _ in range(3))
    for cohort, age, client_count, retention in cells.itertuples(index=False):
        cell = cohorts.index(cohort), age
        values[cell], keys[cell] = retention, [cohort.first_month, age]
        texts[cell] = (
            f"Joined in {cohort.label}: {format_quantity(client_count, 'client')}<br>"
            f"{format_percent(retention, 1)} retained at the end of {cohort.shift(age).label}"
        )
    values[-1] = means.to_numpy()
    texts[-1] = [f"Mean: {format_percent(mean, 1)} retained" for mean in means]
    heat_map = go.Heatmap(
        z=values.tolist(),
        text=texts.tolist(),
        customdata=keys.tolist(),
        hoverinfo="text",
        hoverongaps=False,
        texttemplate="%{z:.0%}",
        zmin=min(cells["retention"].min(), 0.9),
        zmax=1,
        colorscale=[(0, "#f1f5fb"), (1, "#6ea3e8")],
        textfont={"color": "#17233a"},
        showscale=False,
        xgap=2,
        ygap=2,
    )
    return create_figure(
        heat_map,
        height=90 + 26 * shape[0],
        xaxis={
            "title": f"{cohorts[0].unit.capitalize()}s after joining",
            "dtick": math.ceil(shape[1] / 8),
            "tickangle": 0,
        },
        yaxis=build_row_axis([*(cohort.label for cohort in cohorts), "Mean"]),
    )


def plot_survival_curves(curves: dict[str, pd.DataFrame]) -> go.Figure:
    """Plot `compute_survival_curves` by years of tenure. `customdata` is [group, day]."""
    traces = []
    for label, curve in curves.items():
        curve = curve[curve["survival"].shift(fill_value=1) >= MIN_SURVIVAL]
        points = curve.iloc[np.unique(np.linspace(0, len(curve) - 1, 200).round().astype(int))]
        years = (points.index / (12 * MONTH_DAYS)).tolist()
        if len(curves) == 1:
            band = [*points["low"], *points["high"][::-1]]
            style = {"fill": "toself", "fillcolor": to_rgba(ACCENT), "line_width": 0}
            traces.append(go.Scatter(x=years + years[::-1], y=band, hoverinfo="skip", **style))
        texts = [
            f"{escape_text(label)}, day {day:,}<br>{format_percent(survival, 1)} retained "
            f"({format_percent(low, 1)} to {format_percent(high, 1)}), {at_risk:,} observed"
            for day, at_risk, survival, low, high in points.itertuples()
        ]
        traces.append(
            go.Scatter(
                name=shorten_label(label),
                x=years,
                y=points["survival"].tolist(),
                mode="lines",
                line={"shape": "hv", "color": ACCENT if len(curves) == 1 else None},
                customdata=[[label, day] for day in points.index.tolist()],
                hovertext=texts,
                hoverinfo="text",
            )
        )
    return create_figure(
        *traces,
        height=360,
        showlegend=len(curves) > 1,
        xaxis={"title": "Years since joining", "rangemode": "tozero"},
        yaxis={"tickformat": ".0%", "range": [0, 1.02], "title": "Retained"},
    )


def plot_exit_reasons(reasons: pd.DataFrame) -> go.Figure:
    """Plot rows of `count_exit_reasons`. `customdata` is the row's index."""
    bars = go.Bar(
        y=list(range(len(reasons))),
        x=reasons["exit_count"].tolist(),
        orientation="h",
        marker_color=[ACCENT if is_churn else MUTED for is_churn in reasons["is_churn"]],
        text=list(map(format_count, reasons["exit_count"])),
        textposition="outside",
        cliponaxis=False,
        customdata=reasons.index.tolist(),
        hoverinfo="none",
    )
    labels = [
        shorten_label(reason) + " (not churn)" * (not is_churn)
        for reason, is_churn in zip(reasons["reason"], reasons["is_churn"], strict=True)
    ]
    return create_figure(
        bars,
        height=50 + 30 * len(reasons),
        xaxis={"visible": False, "range": [0, 1.25 * reasons["exit_count"].max()]},
        yaxis=build_row_axis(labels),
    )
