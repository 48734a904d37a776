"""The board pack: last quarter's churn, why it moved, the outlook, the plan and past campaigns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from churnviz import formatting
from churnviz.charts.axes import SvgAxis, SvgPlot, compute_ticks, format_percent_tick
from churnviz.charts.report.render import create_environment
from churnviz.charts.trends import list_waterfall_steps, select_largest_effects
from churnviz.data.timestamps import format_date
from churnviz.retention import trend_text
from churnviz.retention.campaigns import value_text
from churnviz.retention.campaigns.pooling import get_pooled_effects
from churnviz.retention.campaigns.realized_value import measure_realized_value
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.projection import (
    PortfolioProjection,
    ProjectedMeasure,
    project_portfolio,
)
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.tiers import compare_tiers
from churnviz.workspace.documents.forecast import read_forecast
from churnviz.workspace.prerequisites import describe_missing_data, has_data
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run
from churnviz.workspace.trends.attribution import ChangeAttribution, explain_latest_change
from churnviz.workspace.trends.columns import read_margins
from churnviz.workspace.trends.flows import summarize_churn
from churnviz.workspace.trends.history import STATUS_LABELS, read_history
from churnviz.workspace.trends.periods import Period

MONTH_COUNT, QUARTER_COUNT, GROUP_COUNT = 24, 5, 6
"""The most that the pack shows of each."""


@dataclass(frozen=True, eq=False)
class QuarterReview:
    quarter: Period
    headline: str
    value: ValueMeasure
    totals: pd.Series
    """The quarter's row of `summarize_churn`. `quarters` and `months` have its latest rows."""
    quarters: pd.DataFrame
    months: pd.DataFrame
    plot: SvgPlot
    """The monthly rate against the time in seconds."""
    events: list[trend_text.TrendEvent]
    attribution: ChangeAttribution | None
    groups: pd.DataFrame
    """The main groups of the column with the strongest evidence."""


def render_board_pack(
    run: Run, plan: Plan, targets: Mapping[ProjectedMeasure, float | None] | None = None
) -> str:
    """Return the board pack's HTML, which identifies no client. `targets` are for 12 months on."""
    run.require_approved()
    measures: list[ProjectedMeasure] = (
        ["count"] if plan.value_measure.basis == "flat" else ["count", "value"]
    )
    projections = [project_portfolio(run, plan, m, (targets or {}).get(m)) for m in measures]
    has_history = has_data(run, "history")
    missing_text = describe_missing_data(run, "history", "count churn by quarter").replace("**", "")
    return (
        create_environment()
        .get_template("board.html")
        .render(
            run=run,
            plan=plan,
            tiers=compare_tiers(plan, get_pooled_effects(run)),
            money=MoneyFormatter(plan.scenario.currency),
            review=_review_quarter(run) if has_history else None,
            no_review_text=trend_text.NO_RATE_TEXT if has_history else missing_text,
            projections=[(p, _create_projection_plot(p)) for p in projections if p],
            forecast=read_forecast(run),
            realized=measure_realized_value(run),
            value_text=value_text,
            trend_text=trend_text,
            format_date=format_date,
            format_column_label=formatting.format_column_label,
            list_waterfall_steps=list_waterfall_steps,
            STATUS_LABELS=STATUS_LABELS,
        )
    )


def _review_quarter(run: Run) -> QuarterReview | None:
    if (quarter := read_history(run).find_latest_period("quarter")) is None:
        return None
    quarters, months = summarize_churn(run, "quarter"), summarize_churn(run, "month")
    months = months.tail(MONTH_COUNT)
    span = [months["period"].iloc[0].start, months["period"].iloc[-1].stop]
    rate_ticks = compute_ticks([0.0001, *months["monthly_churn_rate"].dropna()])
    attribution = explain_latest_change(run, "quarter")
    groups = pd.DataFrame()
    if attribution and attribution.ranked_columns:
        # A group that is too small to be tested could identify a client.
        groups = attribution.groups[attribution.groups["is_tested"]]
        groups = groups[groups["column"] == attribution.ranked_columns[0]]
        groups = select_largest_effects(groups, GROUP_COUNT)
    return QuarterReview(
        quarter=quarter,
        headline=trend_text.format_headline(quarters, quarter),
        value=read_margins(run)[0],
        totals=quarters.set_index("period").loc[quarter],
        quarters=quarters.tail(QUARTER_COUNT),
        months=months,
        plot=SvgPlot(
            SvgAxis(span, str, 40, 684), SvgAxis(rate_ticks, format_percent_tick, 140, 22)
        ),
        events=[event for event in trend_text.list_trend_events(run) if event.time >= span[0]],
        attribution=attribution,
        groups=groups,
    )


def _create_projection_plot(projection: PortfolioProjection) -> SvgPlot:
    """Plot amounts against months from now, in the `chart` macro's viewBox."""
    amounts = projection.quarters[["opening", "closing", "closing_with_plan", "target"]].to_numpy()
    # A span of at least 10% keeps a negligible change from looking large.
    low, high = amounts.min() - 0.05 * abs(amounts.min()), amounts.max() + 0.05 * abs(amounts.max())
    step = compute_ticks([high - low])[1]
    ticks = [step * i for i in range(math.floor(low / step), math.floor(high / step) + 2)]
    months = [0, *projection.quarters["month"]]
    return SvgPlot(SvgAxis(months, str, 52, 320), SvgAxis(ticks, projection.format_amount, 148, 14))
