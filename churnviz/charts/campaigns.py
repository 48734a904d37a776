"""Figures for campaigns: the two arms, effects with their ranges, power, and the Qini curve."""

from collections.abc import Mapping

import numpy as np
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
from churnviz.formatting import format_percent
from churnviz.retention.campaigns.churn_effect import CampaignVerdict, ChurnEffect
from churnviz.retention.campaigns.intervals import IntervalEstimate
from churnviz.retention.campaigns.power import PowerAnalysis
from churnviz.retention.campaigns.uplift_results import UpliftEvaluation

_VERDICT_COLOURS = {"worked": GOOD, "harmed": BAD, "inconclusive": MUTED}


def plot_arm_rates(result: ChurnEffect) -> go.Figure:
    rates = [result.control_rate, result.treated_rate]
    counts = [
        (result.holdout_churner_count, result.holdout_count),
        (result.treated_churner_count, result.treated_count),
    ]
    names = [
        f"<b>{arm}: {format_percent(rate.value, 1)}</b><br>{churners:,} of {size:,} left"
        for arm, rate, (churners, size) in zip(("Hold-out", "Treated"), rates, counts, strict=True)
    ]
    bars = go.Bar(
        x=names,
        y=[rate.value for rate in rates],
        error_y=_build_error_bars(rates),
        marker={
            "color": [to_rgba(MUTED, 0.3), to_rgba(ACCENT, 0.3)],
            "line": {"color": [MUTED, ACCENT], "width": 2},
        },
        width=0.5,
        customdata=[(rate.low, rate.high) for rate in rates],
        hovertemplate="%{y:.1%} (%{customdata[0]:.1%} to %{customdata[1]:.1%})<extra></extra>",
    )
    return create_figure(bars, height=260, yaxis_tickformat=".1~%", yaxis_rangemode="tozero")


def plot_risk_reductions(
    results: Mapping[str, tuple[IntervalEstimate | None, CampaignVerdict]],
    assumed: dict[str, float],
) -> go.Figure:
    """Plot each action's risk reduction, coloured by its verdict, beside the `assumed` one."""
    reductions = {name: reduction for name, (reduction, _) in results.items() if reduction}
    measured = go.Scatter(
        name="From campaigns, with its 95% range",
        x=[reduction.value for reduction in reductions.values()],
        y=[escape_text(name) for name in reductions],
        error_x=_build_error_bars(list(reductions.values())),
        mode="markers",
        marker={
            "size": 13,
            "color": [_VERDICT_COLOURS[results[name][1]] for name in reductions],
        },
        hovertemplate="%{y}: cut churn by %{x:.0%}<extra></extra>",
    )
    priors = {name: reduction for name, reduction in assumed.items() if name in reductions}
    expected = go.Scatter(
        name="Expected beforehand",
        x=list(priors.values()),
        y=[escape_text(name) for name in priors],
        mode="markers",
        marker={"size": 13, "color": WARM, "symbol": "diamond-open", "line_width": 2},
        hovertemplate="%{y}: expected %{x:.0%}<extra></extra>",
    )
    # With few churners a bound can be several hundred percent, so limit the axis.
    x_min = max(min([0, *(reduction.low for reduction in reductions.values())]), -1.5)
    x_min = min([x_min, *(reduction.value for reduction in reductions.values())])
    x_max = max([0.1, *(reduction.high for reduction in reductions.values()), *priors.values()])
    return create_figure(
        measured,
        expected,
        height=max(260, 90 + 36 * len(reductions)),
        showlegend=True,
        xaxis={"tickformat": ".0%", "range": [x_min - 0.08, x_max + 0.08], "zeroline": True},
        xaxis_zerolinecolor=MUTED,
        xaxis_title="Share of churn removed",
        yaxis={"type": "category", "autorange": "reversed"},
    )


def plot_power_curve(power: PowerAnalysis, expected: float) -> go.Figure:
    reductions = np.linspace(
        0, min(max(1.5 * (power.detectable_reduction or 1), 1.5 * expected), 1), 60
    )
    curve = go.Scatter(
        x=reductions,
        y=[power.compute_power(reduction) for reduction in reductions],
        line={"color": ACCENT, "width": 3},
        hovertemplate="A cut of %{x:.0%} shows %{y:.0%} of the time<extra></extra>",
    )
    marker = go.Scatter(
        x=[expected],
        y=[power.compute_power(expected)],
        mode="markers+text",
        text=["Expected"],
        textposition="top center",
        marker={"size": 12, "color": WARM},
        cliponaxis=False,
        hovertemplate=curve.hovertemplate,
    )
    target_line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 0.8, "y1": 0.8}
    return create_figure(
        curve,
        marker,
        height=250,
        showlegend=False,
        shapes=[target_line | {"line": {"color": MUTED, "dash": "dot", "width": 1}}],
        xaxis={"tickformat": ".0%", "title": "True cut in churn"},
        yaxis={"tickformat": ".0%", "range": [0, 1.12], "title": "Chance that it shows"},
    )


def plot_qini_curve(evaluation: UpliftEvaluation) -> go.Figure:
    lines = [
        ("By uplift", evaluation.contacted, evaluation.by_uplift, {"color": ACCENT, "width": 3}),
        ("By risk", evaluation.contacted, evaluation.by_risk, {"color": WARM, "width": 3}),
        ("At random", [0, 1], [0, evaluation.by_risk[-1]], {"color": MUTED, "dash": "dot"}),
    ]
    return create_figure(
        *(
            go.Scatter(
                name=name, x=x, y=y, line=line, mode="lines", hovertemplate="%{y:,.0f} saved"
            )
            for name, x, y, line in lines
        ),
        hovermode="x unified",
        xaxis={"tickformat": ".0%", "title": "Share of the list contacted, best first"},
        yaxis_title="Clients saved",
    )


def _build_error_bars(estimates: list[IntervalEstimate]) -> dict[str, object]:
    return {
        "array": [estimate.high - estimate.value for estimate in estimates],
        "arrayminus": [estimate.value - estimate.low for estimate in estimates],
        "color": MUTED,
        "thickness": 2,
        "width": 6,
    }
