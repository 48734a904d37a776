"""The figures of the 12-month projection, and of forecasts against what happened."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from churnviz.charts.theme import ACCENT, GOOD, MUTED, WARM, create_figure, escape_text, to_rgba
from churnviz.data.calendar import Calendar
from churnviz.data.timestamps import format_date, to_datetime
from churnviz.retention.planning.projection import PortfolioProjection
from churnviz.workspace.queries.track_record import ForecastOutcome


def plot_projection(projection: PortfolioProjection) -> go.Figure:
    times = [projection.as_of, *projection.quarters["stop"]]
    dates = pd.to_datetime(times, unit="s")

    def build_line(column: str, name: str, colour: str, dash: str = "solid") -> go.Scatter:
        amounts = [projection.opening, *projection.quarters[column]]
        texts = [
            f"{name}, {format_date(time)}: {escape_text(projection.format_amount(amount))}"
            for time, amount in zip(times, amounts, strict=True)
        ]
        return go.Scatter(
            name=name, x=dates, y=amounts, hovertext=texts, hoverinfo="text",
            mode="lines+markers" if dash == "solid" else "lines",
            line={"color": colour, "dash": dash},
        )  # fmt: skip

    figure = create_figure(
        build_line("closing_with_plan", "With the plan", GOOD),
        build_line("closing", "Without the plan", ACCENT),
        build_line("target", "Target", WARM, "dash"),
        showlegend=True,
        xaxis={"tickvals": dates, "tickformat": "%b %Y"},
        yaxis_title=projection.label,
    )
    if projection.quarters["is_extrapolated"].any():
        start = Calendar.from_months(1).shift(projection.as_of, projection.checked_months)
        figure.add_shape(
            type="rect", x0=to_datetime(start).replace(tzinfo=None), x1=dates[-1], y0=0, y1=1,
            yref="paper", fillcolor=to_rgba(MUTED, 0.15), line_width=0, layer="below",
            name="Extrapolated", showlegend=True,
        )  # fmt: skip
    return figure


def plot_outcomes(outcomes: Sequence[ForecastOutcome]) -> go.Figure:
    """Plot each period's churners as a bar, and its forecast as a marker with its interval."""
    labels = [format_date(outcome.start) for outcome in outcomes]
    expected = np.array([outcome.expected_count for outcome in outcomes])
    low, high = np.array([o.interval or (o.expected_count,) * 2 for o in outcomes]).T
    return create_figure(
        go.Bar(
            name="Left",
            x=labels,
            y=[outcome.churner_count for outcome in outcomes],
            marker_color=to_rgba(MUTED, 0.6),
            hovertemplate="From %{x}: %{y:,.0f} left<extra></extra>",
        ),
        go.Scatter(
            name="Expected, with its 80% interval",
            x=labels,
            y=expected,
            mode="markers",
            marker={"color": ACCENT, "size": 10, "symbol": "diamond"},
            error_y={"array": high - expected, "arrayminus": expected - low, "color": ACCENT},
            hovertemplate="From %{x}: %{y:,.0f} expected<extra></extra>",
        ),
        height=280,
        showlegend=True,
        bargap=0.8 if len(outcomes) < 4 else 0.3,
        xaxis_type="category",
        yaxis={"rangemode": "tozero", "title": "Clients"},
    )
