"""Figures of a plan's cost and net value."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import plotly.graph_objects as go

from churnviz.charts.axes import compute_ticks
from churnviz.charts.theme import (
    ACCENT,
    BAD,
    GOOD,
    MUTED,
    ZERO_LINE,
    create_figure,
    escape_text,
    to_rgba,
)
from churnviz.formatting import format_count
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.comparisons import (
    TargetingBaseline,
    compute_baselines,
    get_budget_curve,
    get_curve_peak,
    split_curve,
)
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.sensitivity import SensitivityRange

_HEIGHT = 290


def plot_budget_curve(plan: Plan) -> go.Figure:
    """Plot net value against spending, marking `plan` and the maximum."""
    curve, money = get_budget_curve(plan.candidates), MoneyFormatter(plan.scenario.currency)
    peak, (within, beyond) = get_curve_peak(curve), split_curve(curve)

    def build_trace(points: list[Any], **style: Any) -> go.Scatter:
        return go.Scatter(
            x=[point.cost for point in points],
            y=[point.net_value for point in points],
            hovertext=[escape_text(_describe_spending(point, money)) for point in points],
            hovertemplate="Net value %{y:,.0f}<br>%{hovertext}<extra></extra>",
            cliponaxis=False,
            **style,
        )

    return create_figure(
        build_trace(
            [*within.itertuples()], mode="lines", fill="tozeroy", fillcolor=to_rgba(ACCENT)
        ),
        build_trace([*beyond.itertuples()], mode="lines", line={"color": MUTED, "dash": "dot"}),
        build_trace(
            [peak, plan],
            mode="markers+text",
            marker={"color": [MUTED, ACCENT], "symbol": ["diamond", "circle"], "size": 11},
            text=[escape_text(f"Stops paying at {money.format_short(peak['cost'])}"), "This plan"],
            textposition=["top center", "bottom center"],
        ),
        height=_HEIGHT,
        showlegend=False,
        xaxis={**build_money_axis(money, [*curve["cost"], plan.cost]), "title": "Spent"},
        margin_t=24,
        yaxis=build_money_axis(money, [*curve["net_value"], plan.net_value]),
    )


def plot_plan_baselines(plan: Plan) -> go.Figure:
    """Plot the plan's net value beside that of the simpler targeting baselines."""
    money = MoneyFormatter(plan.scenario.currency)
    options: dict[str, Plan | TargetingBaseline] = {"This plan": plan} | {
        option.name: option for option in compute_baselines(plan)
    }
    values = np.array([option.net_value for option in options.values()])
    rows = np.arange(len(options))
    colours = np.where(values < 0, BAD, np.where(rows == 0, ACCENT, MUTED))
    bars = go.Bar(x=values, y=rows, width=0.22, orientation="h", marker_color=colours)
    headings = [
        f"<b>{name}: {escape_text(money.format_short(option.net_value))}</b>"
        for name, option in options.items()
    ]
    details = [escape_text(_describe_spending(option, money)) for option in options.values()]
    # Labels lie above and below each bar, since a narrow card has no room beside it.
    labels = go.Scatter(
        x=[min(0, *values)] * 2 * len(rows),
        y=np.append(rows - 0.25, rows + 0.25),
        text=headings + details,
        mode="text",
        textposition="middle right",
    )
    return create_figure(
        bars,
        labels,
        height=_HEIGHT,
        showlegend=False,
        hovermode=False,
        xaxis={"visible": False, "range": [min(0, *values), max(1, *values)]},
        yaxis={"visible": False, "range": [len(rows) - 0.5, -0.5]},
    )


def _describe_spending(option: Any, money: MoneyFormatter) -> str:
    return f"{money.format_short(option.cost)} spent, {format_count(option.saved)} saved"


def plot_sensitivity(plan: Plan, ranges: list[SensitivityRange]) -> go.Figure:
    """Plot a tornado chart: the net value at each assumption's worse and better setting."""
    net, money = plan.net_value, MoneyFormatter(plan.scenario.currency)
    names = [escape_text(row.assumption) for row in ranges]
    sides = (
        (BAD, [row.low for row in ranges], [row.worse for row in ranges]),
        (GOOD, [row.high for row in ranges], [row.better for row in ranges]),
    )
    bars = [
        go.Bar(
            x=[end - net for end in ends],
            y=names,
            base=net,
            orientation="h",
            marker_color=colour,
            text=[escape_text(setting) for setting in settings],
            textposition="outside",
            cliponaxis=False,
            customdata=ends,
            hovertemplate="%{y} at %{text}<br>Net value %{customdata:,.0f}<extra></extra>",
        )
        for colour, ends, settings in sides
    ]
    ends = [end for _, side, _ in sides for end in side]
    margin = (max(ends) - min(ends)) * 0.14
    return create_figure(
        *bars,
        height=70 + 28 * len(ranges),
        barmode="overlay",
        showlegend=False,
        xaxis={
            **build_money_axis(money, ends),
            "title": "Net value",
            "range": [min(ends) - margin, max(ends) + margin],
        },
        yaxis={"autorange": "reversed", "showgrid": False},
    )


def plot_payback(plan: Plan) -> go.Figure:
    """Plot cumulative retained margin minus cost, by month."""
    cumulative = plan.cumulative_net
    bars = go.Bar(
        x=list(range(len(cumulative))),
        y=cumulative.tolist(),
        marker_color=np.where(cumulative < 0, BAD, ACCENT).tolist(),
        hovertemplate="Month %{x}<br>Net value so far %{y:,.0f}<extra></extra>",
    )
    axis = build_money_axis(MoneyFormatter(plan.scenario.currency), cumulative)
    return create_figure(bars, height=240, xaxis_title="Month", yaxis={**axis, **ZERO_LINE})


def build_money_axis(money: MoneyFormatter, amounts: Iterable[float]) -> dict[str, Any]:
    """Format ticks explicitly, since Plotly's `tickprefix` puts the currency before a
    minus sign."""
    ticks = compute_ticks(list(amounts))
    return {
        "tickvals": ticks,
        "ticktext": [escape_text(money.format_short(tick)) for tick in ticks],
    }
