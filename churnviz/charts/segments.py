"""Figures of the risk of segments and other groups, and of its drivers."""

import pandas as pd
import plotly.graph_objects as go

from churnviz.charts.theme import (
    ACCENT,
    SEGMENT_COLOURS,
    SEGMENT_LABELS,
    create_figure,
    escape_text,
)
from churnviz.formatting import format_percent, format_quantity
from churnviz.graph.segments import SEGMENTS
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.run import Run

MAX_DRIVERS = 7


def get_segment_labels(run: Run) -> dict[str, str]:
    """Without hub or peripheral clients, every client is stored as `core`."""
    return SEGMENT_LABELS | ({} if has_data(run, "segments") else {"core": "All clients"})


def plot_risk_distribution(
    distribution: pd.DataFrame, names: dict[str, str] = SEGMENT_LABELS
) -> go.Figure:
    """Plot each segment's clients by risk band. A bar's `customdata` is (segment, low, high)."""
    totals = distribution.groupby("segment")["clients"].transform("sum")
    table = distribution.assign(share=distribution["clients"] / totals)[totals > 0]
    bars = []
    for segment, bands in table.groupby("segment", sort=False):
        shared = {
            "name": names[str(segment)],
            "offsetgroup": segment,
            "x": [f"{low}–{high}%" for low, high in bands[["low", "high"]].to_numpy()],
            "marker_color": SEGMENT_COLOURS[str(segment)],
        }
        labels = {"text": bands["share"].map(_format_share), "textposition": "outside"}
        visible = go.Bar(y=bands["share"], cliponaxis=False, hoverinfo="skip", **labels, **shared)
        # High-risk bars are often under a pixel high, so an invisible full-height bar takes clicks.
        click_target = go.Bar(
            y=(bands["clients"] > 0) * table["share"].max(),
            opacity=0,
            showlegend=False,
            customdata=bands[["segment", "low", "high"]].to_numpy().tolist(),
            hovertext=[
                f"{format_quantity(client_count, 'client')}, {format_percent(share)} of the segment"
                for client_count, share in zip(bands["clients"], bands["share"], strict=True)
            ],
            hovertemplate="Risk %{x}<br>%{hovertext}",
            **shared,
        )
        bars += [visible, click_target]
    return create_figure(
        *bars,
        height=270,
        showlegend=True,
        legend={"itemclick": False, "itemdoubleclick": False},
        xaxis_title="Risk",
        yaxis_title="Share of clients",
        yaxis_tickformat=".0%",
    )


def plot_segment_drivers(
    drivers: pd.DataFrame, names: dict[str, str] = SEGMENT_LABELS
) -> go.Figure:
    """Plot the topics that raise the odds of churn most in any segment."""
    topics = drivers.max().nlargest(MAX_DRIVERS).index
    bars = [
        go.Bar(
            name=names[segment],
            y=[escape_text(topic) for topic in topics],
            x=drivers.loc[segment, topics] - 1,
            orientation="h",
            marker_color=SEGMENT_COLOURS[segment],
            hovertemplate="%{y}: odds of leaving %{x:+.0%}",
        )
        for segment in SEGMENTS
        if segment in drivers.index
    ]
    return create_figure(
        *bars,
        height=420,
        showlegend=True,
        xaxis={"tickformat": "+.0%", "showgrid": True, "title": "Change in the odds of leaving"},
        yaxis={"autorange": "reversed", "showgrid": False},
    )


def plot_group_risks(groups: pd.DataFrame) -> go.Figure:
    """Plot the mean `risk` of each `group`. A bar's `customdata` is its index in `groups`."""
    positions = list(range(len(groups)))
    bars = go.Bar(
        x=groups["risk"],
        y=positions,
        orientation="h",
        marker_color=ACCENT,
        text=[format_percent(risk, 1) for risk in groups["risk"]],
        textposition="outside",
        cliponaxis=False,
        customdata=groups.index.tolist(),
        hovertext=[format_quantity(count, "client") for count in groups["clients"]],
        hovertemplate="%{hovertext}<extra></extra>",
    )
    labels = [escape_text(name if len(name) <= 28 else name[:27] + "…") for name in groups["group"]]
    return create_figure(
        bars,
        height=50 + 30 * len(groups),
        xaxis={"visible": False, "range": [0, 1.15 * groups["risk"].max()]},
        yaxis={
            "tickvals": positions,
            "ticktext": labels,
            "autorange": "reversed",
            "showgrid": False,
        },
    )


def _format_share(share: float) -> str:
    """Use whole percentages, which fit above a narrow bar."""
    return "" if not share else "<1%" if share < 0.005 else format_percent(share, 0)
