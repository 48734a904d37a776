"""Figures of the model comparison, gains and calibration curves, and SHAP values."""

import textwrap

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
from churnviz.workspace.documents.model_comparison import ModelEvaluation

POINTS_PER_FEATURE = 120
_DIAGONAL = {"mode": "lines", "line": {"color": MUTED, "dash": "dot", "width": 1.5}}
_LINE_COLOURS = (ACCENT, WARM, GOOD, "#9a62d0", BAD, MUTED)


def plot_model_comparison(models: list[ModelEvaluation], served: str) -> go.Figure:
    """Plot each model's PR AUC on the reported period, with its interval."""
    scores = [model.groups["all"].metrics["pr_auc"] for model in models]
    return _plot_estimates(
        [model.title for model in models],
        [model.pr_auc for model in models],
        [(score.low, score.high) for score in scores],
        [ACCENT if model.name == served else MUTED for model in models],
        ".3f",
    ).update_layout(xaxis_title="PR AUC (higher is better)")


def plot_feature_set_gains(models: list[ModelEvaluation], reference_name: str) -> go.Figure:
    """Plot each validation gain over a band of plus or minus the spread between seeds."""
    # The gain over recency is many times the others and would dominate the axis.
    by_label = {
        model.title: model.gain
        for model in models
        if model.gain and model.gain.over != reference_name
    }
    labels, gains = list(by_label), list(by_label.values())
    figure = _plot_estimates(
        labels,
        [gain.pr_auc for gain in gains],
        [(None, None)] * len(gains),
        [GOOD if gain.pr_auc > gain.spread else MUTED for gain in gains],
        "+z.3f",
    )
    figure.add_bar(
        y=labels,
        base=[-gain.spread for gain in gains],
        x=[2 * gain.spread for gain in gains],
        orientation="h",
        width=0.45,
        marker_color=to_rgba(MUTED, 0.3),
        hoverinfo="skip",
    )
    return figure.update_layout(
        xaxis={"title": "Gain in PR AUC", "zeroline": True, "zerolinecolor": MUTED}
    )


def plot_cumulative_gains(models: list[ModelEvaluation]) -> go.Figure:
    lines = [
        go.Scatter(
            name=model.title,
            x=model.gains.contacted,
            y=model.gains.caught,
            mode="lines",
            line={"color": _LINE_COLOURS[index % len(_LINE_COLOURS)], "width": 2.5},
            hovertemplate="Contact %{x:.0%}, reach %{y:.0%} of leavers",
        )
        for index, model in enumerate(models)
    ]
    return create_figure(
        *lines,
        go.Scatter(name="At random", x=[0, 1], y=[0, 1], **_DIAGONAL),
        height=380,
        xaxis={"tickformat": ".0%", "title": "Clients contacted, the riskiest first"},
        yaxis={"tickformat": ".0%", "title": "Leavers reached"},
    )


def plot_calibration(models: list[ModelEvaluation]) -> go.Figure:
    curves = [(model.title, model.calibration) for model in models]
    max_rate = max(
        (max(curve.predicted + curve.observed, default=0) for _, curve in curves), default=1
    )
    lines = [
        go.Scatter(
            name=label,
            x=curve.predicted,
            y=curve.observed,
            customdata=curve.rows,
            mode="lines+markers",
            line_color=_LINE_COLOURS[index % len(_LINE_COLOURS)],
            hovertemplate="%{customdata:,} clients: %{x:.1%} expected, %{y:.1%} left",
        )
        for index, (label, curve) in enumerate(curves)
    ]
    return create_figure(
        *lines,
        go.Scatter(name="Perfect", x=[0, max_rate], y=[0, max_rate], **_DIAGONAL),
        height=380,
        xaxis={"tickformat": ".0%", "title": "Risk given"},
        yaxis={"tickformat": ".0%", "title": "Share who left"},
    )


def plot_shap_summary(shap_rows: pd.DataFrame, features: list[str]) -> go.Figure:
    """Plot a sample of each feature's SHAP values, coloured by the feature value's percentile.

    A point's `customdata` is its feature's index in `features`.
    """
    rows = shap_rows.assign(height=shap_rows.groupby("feature")["value"].rank(pct=True))
    rows = rows.sample(frac=1, random_state=0).groupby("feature").head(POINTS_PER_FEATURE)
    index = pd.Index(features).get_indexer(rows["feature"])
    return create_figure(
        go.Scatter(
            x=rows["shap"],
            y=index + np.random.default_rng(0).uniform(-0.28, 0.28, len(rows)),
            customdata=index.tolist(),
            mode="markers",
            marker={
                "size": 6,
                "opacity": 0.75,
                "color": rows["height"].fillna(0.5),
                "symbol": np.where(rows["height"].isna(), "circle-open", "circle"),
                "colorscale": [[0, ACCENT], [0.5, "#b3a7b8"], [1, WARM]],
                "cmin": 0,
                "cmax": 1,
                "colorbar": {
                    "thickness": 8,
                    "len": 0.5,
                    "tickvals": [0, 1],
                    "ticktext": ["Low", "High"],
                    "title": "Value",
                },
            },
            hoverinfo="none",
        ),
        height=500,
        xaxis={
            "title": "← lowers the risk · raises it →",
            "zeroline": True,
            "zerolinecolor": MUTED,
        },
        yaxis={
            "tickvals": list(range(len(features))),
            "ticktext": [_wrap_label(feature, 32) for feature in features],
            "autorange": "reversed",
        },
    )


def plot_shap_dependence(rows: pd.DataFrame, feature: str) -> go.Figure:
    """Plot one feature's SHAP value against its value, within the 1st to 99th percentiles."""
    rows = rows.dropna(subset="value")
    low, high = (
        rows["value"].quantile(end, interpolation=side)
        for end, side in ((0.01, "lower"), (0.99, "higher"))
    )
    if low < high:
        rows = rows[rows["value"].between(low, high)]
    rows = rows.sample(min(len(rows), 1000), random_state=0)
    return create_figure(
        go.Scatter(
            x=rows["value"],
            y=rows["shap"],
            customdata=np.exp(rows["shap"]),
            mode="markers",
            marker={"size": 6, "color": to_rgba(ACCENT, 0.45)},
            hovertemplate="At %{x:,.3~f}: odds of leaving × %{customdata:.2f}<extra></extra>",
        ),
        height=445,
        xaxis_title=_wrap_label(feature, 50),
        yaxis={"title": "Effect on the log-odds", "zeroline": True, "zerolinecolor": MUTED},
    )


def _wrap_label(text: str, width: int) -> str:
    return "<br>".join(map(escape_text, textwrap.wrap(text, width, max_lines=2, placeholder="…")))


def _plot_estimates(
    labels: list[str], values: list, intervals: list[tuple], colours: list[str], spec: str
) -> go.Figure:
    error_bars = go.Scatter(
        x=[end for low, high in intervals for end in (low, high, None)],
        y=[label for label in labels for _ in range(3)],
        mode="lines",
        line={"color": to_rgba(MUTED, 0.5), "width": 3},
        hoverinfo="skip",
    )
    markers = go.Scatter(
        x=values,
        y=labels,
        mode="markers+text",
        marker={"color": colours, "size": 12},
        text=["" if value is None else format(value, spec) for value in values],
        textposition="top center",
        cliponaxis=False,
        hoverinfo="skip",
    )
    return create_figure(
        error_bars,
        markers,
        height=380,
        showlegend=False,
        xaxis_showgrid=True,
        yaxis={"range": [len(labels) - 0.5, -0.8], "showgrid": False, "categoryarray": labels},
    )
