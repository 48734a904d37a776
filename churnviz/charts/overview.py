"""The Overview's figures."""

import plotly.graph_objects as go

from churnviz.charts.theme import ACCENT, MUTED, create_figure, escape_text, to_rgba
from churnviz.formatting import format_count, format_percent
from churnviz.workspace.queries.overview import RankingBacktest


def plot_backtest(backtest: RankingBacktest, reference_label: str | None) -> go.Figure:
    """Plot the churn rate of each list. Without `reference_label`, omit the reference ranking."""
    reference = [(escape_text(reference_label), backtest.by_recency)] if reference_label else []
    bars = [("Highest risk", backtest.by_risk), *reference, ("At random", backtest.base_rate)]
    labels, rates = zip(*bars, strict=True)
    return create_figure(
        go.Bar(
            x=labels,
            y=rates,
            marker_color=[ACCENT, *[to_rgba(MUTED, 0.6)] * (len(bars) - 1)],
            text=[f"{format_percent(rate)} left" for rate in rates],
            textposition="outside",
            cliponaxis=False,
            hovertext=[
                f"{format_count(round(s * backtest.selected_count))} of {backtest.selected_count:,}"
                for s in rates
            ],
            hoverinfo="text",
        ),
        height=270,
        bargap=0.35,
        margin_t=24,
        yaxis_visible=False,
    )
