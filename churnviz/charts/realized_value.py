"""The figure of realized value over time."""

import plotly.graph_objects as go

from churnviz.charts.plans import build_money_axis
from churnviz.charts.theme import ACCENT, MUTED, WARM, create_figure, to_rgba
from churnviz.retention.campaigns.realized_value import ValueTotal
from churnviz.retention.currency import MoneyFormatter


def plot_cumulative_net_value(total: ValueTotal, currency: str) -> go.Figure:
    """Plot the running sum by month, beside the plans'. Every entry of `total` needs a cost."""
    months = sorted({entry.month for entry in total.entries})
    subtotals = [ValueTotal(tuple(e for e in total.entries if e.month <= m)) for m in months]
    net_values = [net for subtotal in subtotals if (net := subtotal.net_value)]
    interval = go.Scatter(
        name="95% range",
        x=[*months, *reversed(months)],
        y=[*(net.high for net in net_values), *(net.low for net in reversed(net_values))],
        mode="lines",
        fill="toself",
        fillcolor=to_rgba(ACCENT, 0.15),
        line_width=0,
        hoverinfo="skip",
    )
    realized = go.Scatter(
        name="Realized",
        x=months,
        y=[net.value for net in net_values],
        mode="lines+markers",
        line={"color": ACCENT, "width": 3},
    )
    promised = go.Scatter(
        name="Promised by the plans (imports had none)"
        if total.planned_net_value is None
        else "Promised by the plans",
        x=months,
        y=[sum(entry.planned_net_value or 0 for entry in t.entries) for t in subtotals],
        mode="lines",
        line={"color": WARM, "dash": "dash"},
        visible=any(entry.planned_net_value is not None for entry in total.entries),
    )
    return create_figure(
        interval,
        realized,
        promised,
        height=300,
        showlegend=True,
        xaxis_type="category",
        yaxis={
            **build_money_axis(MoneyFormatter(currency), [*interval.y, *promised.y]),
            "hoverformat": ",.0f",
            "zeroline": True,
            "zerolinecolor": MUTED,
        },
    )
