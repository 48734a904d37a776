"""Figures of the papers' comparisons, and the 2D projection of the TGN's embeddings."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from churnviz.charts.theme import (
    ACCENT,
    MUTED,
    RISK_SCALE,
    SEGMENT_COLOURS,
    SEGMENT_LABELS,
    create_figure,
    escape_text,
    get_risk_colour,
    to_rgba,
)
from churnviz.workspace.documents.study import BaselineRow, CellResult
from churnviz.workspace.paper_claims import QUOTED_METRICS, VARIANT_LABELS
from churnviz.workspace.study import GRANULARITY_LABELS
from churnviz.workspace.suppression import REASON_LABELS

QUOTED_COLOUR = "#9a62d0"
CELL_METRICS = {"roc_auc": ("ROC AUC", ".3f"), "lift_05": ("Lift in the top 0.5%", ".1f")}


def plot_baseline_models(models: list[BaselineRow]) -> go.Figure:
    """Plot each model's ROC AUC with its interval, beside the paper's value."""
    labels = [model.title for model in models]
    value, low, high = np.array([[*dict(model.roc_auc).values()] for model in models], float).T
    measured = go.Scatter(
        name="Measured here, with its 95% interval",
        x=value,
        y=labels,
        error_x={
            "array": high - value,
            "arrayminus": value - low,
            "width": 0,
            "thickness": 3,
            "color": to_rgba(ACCENT, 0.4),
        },
        mode="markers",
        marker={"color": ACCENT, "size": 12},
        hovertemplate="%{x:.3f}<extra>Measured here</extra>",
    )
    quoted = go.Scatter(
        name="Quoted from the paper",
        x=[QUOTED_METRICS[model.name]["roc_auc"] for model in models],
        y=labels,
        mode="markers",
        marker={"color": QUOTED_COLOUR, "size": 11, "symbol": "diamond-open", "line_width": 2},
        hovertemplate="%{x:.3f}<extra>Quoted</extra>",
    )
    return create_figure(
        measured,
        quoted,
        height=230,
        xaxis={"title": "ROC AUC", "showgrid": True},
        yaxis={"autorange": "reversed", "showgrid": False},
    )


def plot_cell_heatmap(cells: list[CellResult], metric: str) -> go.Figure:
    """Plot `metric` with grains as rows and forms as columns. The darkest cell is the best."""
    label, spec = CELL_METRICS[metric]
    by_cell = {(cell.grain, cell.augmented, cell.dynamic): getattr(cell, metric) for cell in cells}
    intervals = np.array(
        [
            [[*dict(by_cell[grain, *form]).values()] for form in VARIANT_LABELS]
            for grain in GRANULARITY_LABELS
        ],
        float,
    )
    values = intervals[..., 0]
    # The scale is at least one interval wide, so that noise does not look like a pattern.
    width = max(np.ptp(values), np.mean(intervals[..., 2] - intervals[..., 1]), 1e-6)
    midpoint = (values.max() + values.min()) / 2
    texts = [
        [f"<b>{v:{spec}}</b><br>{low:{spec}} to {high:{spec}}" for v, low, high in row]
        for row in intervals
    ]
    heatmap = go.Heatmap(
        x=[name.replace(", ", ",<br>") for name in VARIANT_LABELS.values()],
        y=list(GRANULARITY_LABELS.values()),
        z=values,
        zmin=midpoint - width / 2,
        zmax=midpoint + width / 2,
        colorscale=[(0, "#eef3fb"), (1, "#6ea3ea")],
        showscale=False,
        text=texts,
        texttemplate="%{text}",
        textfont={"color": "#14213a", "size": 13},
        xgap=4,
        ygap=4,
        hovertemplate=f"%{{y}}<br>%{{x}}<br>{label} %{{z:{spec}}}<extra></extra>",
    )
    return create_figure(
        heatmap, height=330, xaxis_side="top", yaxis={"autorange": "reversed", "showgrid": False}
    )


def plot_embedding_map(clients: pd.DataFrame, colour_by: str) -> go.Figure:
    """Plot `clients`. A point's `customdata` is its row index, so a selection sends back no id."""

    def build_trace(rows: pd.DataFrame, name: str, **marker: Any) -> go.Scatter:
        return go.Scatter(
            name=name,
            x=rows["x"].round(2),
            y=rows["y"].round(2),
            customdata=rows.index.to_list(),
            text=[
                f"<b>{escape_text(row.client_id)}</b><br>Risk {row.risk:.1%} · {row.segment}<br>"
                + REASON_LABELS.get(row.suppression_reason, "May be contacted")
                for row in rows.itertuples()
            ],
            mode="markers",
            marker={"size": 7, "opacity": 0.85, **marker},
            hovertemplate="%{text}<extra></extra>",
        )

    if colour_by == "segment":
        # Draw the largest segment first, so that it covers no other.
        traces = [
            build_trace(
                clients[clients["segment"] == name],
                SEGMENT_LABELS[name],
                color=SEGMENT_COLOURS[name],
            )
            for name in clients["segment"].value_counts().index
        ]
    else:
        max_risk = max(clients["risk"].max(), 1e-6)
        scale = [(stop / max_risk, colour) for stop, colour in RISK_SCALE if stop < max_risk]
        traces = [
            build_trace(
                clients,
                "Risk",
                color=clients["risk"],
                colorscale=[*scale, (1.0, get_risk_colour(max_risk))],
                cmin=0,
                cmax=max_risk,
                colorbar={"title": "Risk", "tickformat": ".0%", "thickness": 10, "outlinewidth": 0},
                line={"width": 0.5, "color": to_rgba(MUTED, 0.6)},
            )
        ]
    hidden = {"visible": False}
    return create_figure(*traces, height=520, xaxis=hidden, yaxis=hidden, hovermode="closest")
