"""The Live page's figures."""

import pandas as pd
import plotly.graph_objects as go

from churnviz.charts.theme import ACCENT, WARM, create_figure, to_rgba
from churnviz.data.timestamps import DAY


def plot_throughput(throughput: pd.DataFrame, seconds: int) -> go.Figure:
    bars = go.Bar(
        x=throughput["second"] - throughput["second"].max(),
        y=throughput["events"],
        marker_color=ACCENT,
        hovertemplate="%{y:,} events<extra></extra>",
    )
    return create_figure(bars, height=200, xaxis_ticksuffix=" s", xaxis_range=[-seconds, 1])


def plot_expected_churners(refreshes: pd.DataFrame) -> go.Figure:
    line = go.Scatter(
        x=pd.to_datetime(refreshes["time"], unit="s"),
        y=refreshes["expected"],
        mode="lines+markers",
        line_color=WARM,
        fill="tozeroy",
        fillcolor=to_rgba(WARM),
        hovertemplate="%{x|%e %b}: %{y:,.0f} expected to leave<extra></extra>",
    )
    days = (refreshes["time"].max() - refreshes["time"].min()) // (7 * DAY) + 1
    return create_figure(line, height=200, xaxis_tickformat="%e %b", xaxis_dtick=days * DAY * 1000)
