"""Each tier's cost per saved client against its spending."""

import plotly.graph_objects as go

from churnviz.charts.axes import SvgAxis, SvgPlot, compute_ticks
from churnviz.charts.plans import build_money_axis
from churnviz.charts.theme import ACCENT, GOOD, MUTED, WARM, create_figure
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.tiers import TierComparison

TIER_COLOURS = {1: ACCENT, 2: GOOD, 3: WARM, 0: MUTED}


def plot_tier_curves(comparison: TierComparison) -> go.Figure:
    """Plot one line for each tier, with a marker at the compared budget."""
    money = MoneyFormatter(comparison.plan.scenario.currency)
    traces = [
        go.Scatter(
            x=curve["cost"].tolist(),
            y=curve["cost_per_saved"].tolist(),
            name=result.label,
            mode="lines+markers",
            line_color=TIER_COLOURS[result.tier],
            marker_size=[11 * (cost == result.total.cost) for cost in curve["cost"]],
            marker_opacity=1,
            customdata=curve["saved"].tolist(),
            hovertemplate="%{x:,.0f} spent, %{customdata:,.1f} saved<br>%{y:,.0f} each",
            cliponaxis=False,
        )
        for result, curve in comparison.curves.items()
    ]
    x_ticks, y_ticks = _list_ticks(comparison)
    xaxis = {"title": "Spent", "range": [0, _get_max_cost(comparison) * 1.02]}
    yaxis = {"title": "Per saved client", "range": [0, y_ticks[-1]]}
    budget_line = {"type": "line", "x0": comparison.budget, "x1": comparison.budget}
    budget_line |= {"yref": "paper", "y0": 0, "y1": 1}
    return create_figure(
        *traces,
        height=300,
        showlegend=True,
        xaxis=xaxis | build_money_axis(money, x_ticks),
        yaxis=yaxis | build_money_axis(money, y_ticks),
        shapes=[{**budget_line, "line": {"color": MUTED, "dash": "dot", "width": 1}}],
    )


def create_tier_plot(comparison: TierComparison) -> SvgPlot:
    """Return the axes of the same chart in the reports' `chart` macro."""
    formatter = MoneyFormatter(comparison.plan.scenario.currency).format_short
    x_ticks, y_ticks = _list_ticks(comparison)
    return SvgPlot(SvgAxis(x_ticks, formatter, 52, 320), SvgAxis(y_ticks, formatter, 148, 14))


def _list_ticks(comparison: TierComparison) -> tuple[list[float], list[float]]:
    curves = comparison.curves.values()
    return (
        compute_ticks([_get_max_cost(comparison)]),
        compute_ticks([0, *(curve["cost_per_saved"].max() for curve in curves)]),
    )


def _get_max_cost(comparison: TierComparison) -> float:
    return max([comparison.budget, *(curve["cost"].max() for curve in comparison.curves.values())])
