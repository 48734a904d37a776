"""Figures of a data set's profile."""

import plotly.graph_objects as go

from churnviz.charts.theme import ACCENT, WARM, create_figure
from churnviz.data.profile_document import ChurnPeriod, DegreeBand


def plot_churn_rates(periods: list[ChurnPeriod]) -> go.Figure:
    bars = go.Bar(
        x=[period.start for period in periods],
        y=[period.left / period.at_risk for period in periods],
        customdata=[(period.left, period.at_risk) for period in periods],
        marker_color=WARM,
        hovertemplate="From %{x|%e %b %Y}: %{y:.1%} left, %{customdata[0]:,} of "
        "%{customdata[1]:,}<extra></extra>",
    )
    return create_figure(bars, height=240, yaxis_tickformat=".1~%", yaxis_rangemode="nonnegative")


def plot_degree_distribution(degrees: list[DegreeBand]) -> go.Figure:
    bars = go.Bar(
        x=[f"{band.from_:,}–{band.to:,}" if band.from_ > 1 else "1" for band in degrees],
        y=[band.ids for band in degrees],
        marker_color=ACCENT,
        hovertemplate="%{y:,} ids have %{x} contacts<extra></extra>",
    )
    return create_figure(
        bars,
        height=240,
        xaxis={"type": "category", "title": "Contacts"},
        yaxis={"type": "log", "dtick": 1, "range": [-0.3, None], "title": "Ids"},
    )
