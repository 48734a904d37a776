"""The portfolio over the next 12 months, with and without a plan, against a target."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from churnviz.data.calendar import MONTH_DAYS
from churnviz.data.timestamps import format_date
from churnviz.formatting import format_count, format_list, format_percent
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.result import Plan
from churnviz.workspace.documents.forecast import QUARTER_MONTHS, ChurnForecast
from churnviz.workspace.queries.projection import query_projected_flows
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run

type ProjectedMeasure = Literal["count", "value"]

_MONTH_COUNT = QUARTER_MONTHS[-1]


@dataclass(frozen=True, eq=False)
class PortfolioProjection:
    """One measure: the number of clients, or their annual margin."""

    measure: ProjectedMeasure
    value: ValueMeasure
    as_of: int
    checked_months: int
    quarters: pd.DataFrame
    """`month`, `stop`, `is_extrapolated`, the flows `opening`, `new`, `churned`, `ended` and
    `closing` without the plan, `retained` by it, `closing_with_plan`, and a linear `target`."""

    @property
    def opening(self) -> float:
        return float(self.quarters["opening"].iloc[0])

    @property
    def target(self) -> float:
        return float(self.quarters["target"].iloc[-1])

    @property
    def label(self) -> str:
        return "Clients" if self.measure == "count" else self.value.label

    def format_amount(self, amount: float) -> str:
        if self.measure == "count":
            return format_count(round(amount))
        return MoneyFormatter(self.value.currency).format_short(amount)

    def describe(self) -> str:
        last, text = self.quarters.iloc[-1], self.format_amount
        unit = "clients" if self.measure == "count" else self.value.qualify("of margin a year")
        change = last["closing"] / self.opening - 1 if self.opening > 0 else 0
        gap = last["closing_with_plan"] - self.target
        flows = {"new": "gained", "churned": "lost to churn", "ended": "ended otherwise"}
        totals = [
            f"{text(self.quarters[flow].sum())} {verb}"
            for flow, verb in flows.items()
            if flow != "ended" or self.quarters[flow].any()
        ]
        return (
            f"By {format_date(int(last['stop']))}, expect about {text(last['closing'])} {unit}, "
            f"{'up' if change >= 0 else 'down'} {format_percent(abs(change))}: "
            f"{format_list(totals)}. The plan adds "
            f"{text(last['retained'])}, which leaves it {text(abs(gap))} "
            f"{'above' if gap >= 0 else 'below'} the target of {text(self.target)}."
        )

    def describe_basis(self) -> str:
        """Say which months are extrapolated, and what the figures assume."""
        first = self.checked_months + 1
        if first > _MONTH_COUNT:
            basis = "The history is long enough to follow clients for all 12 months."
        else:
            months = f"Months {first} to 12 are" if first < _MONTH_COUNT else "Month 12 is"
            basis = f"{months} extrapolated: the history follows no client for that long."
        margins = " Margins stay as they are today." * (self.measure == "value")
        return f"{basis} The plan runs once, in the coming period.{margins}"

    def format_table(self) -> pd.DataFrame:
        labels = {
            "opening": "At the start",
            "new": "New and returning",
            "churned": "Churned",
            **({"ended": "Other ends"} if self.quarters["ended"].any() else {}),
            "closing": "At the end",
            "retained": "Kept by the plan",
            "closing_with_plan": "With the plan",
            "target": "Target",
        }
        table = self.quarters[list(labels)].map(self.format_amount).rename(columns=labels)
        marks = self.quarters["is_extrapolated"].map({True: " (extrapolated)", False: ""})
        table.insert(0, "Quarter until", self.quarters["stop"].map(format_date) + marks)
        return table


def project_portfolio(
    run: Run, plan: Plan, measure: ProjectedMeasure = "count", target: float | None = None
) -> PortfolioProjection | None:
    """Return None if `run` has no forecast. The default `target` is today's amount."""
    if not run.has(ChurnForecast.document_name):
        return None
    flows = query_projected_flows(run.directory, plan.value_measure)
    amounts = flows.filter(like=f"_{measure}").rename(columns=lambda name: name.split("_")[0])
    checked_months, opening = ChurnForecast.read(run).checked_months, amounts["opening"].iloc[0]
    growth = 0 if target is None else target - opening
    quarters = flows[["month", "stop"]].join(amounts)
    quarters = quarters.assign(
        is_extrapolated=quarters["month"] > checked_months,
        retained=_compute_retained(plan, measure),
        closing_with_plan=lambda rows: rows["closing"] + rows["retained"],
        target=opening + growth * quarters["month"] / _MONTH_COUNT,
    )
    return PortfolioProjection(
        measure, plan.value_measure, run.manifest.as_of, checked_months, quarters
    )


def _compute_retained(plan: Plan, measure: ProjectedMeasure) -> np.ndarray:
    """Return what the plan's saved clients who are still there add at each quarter's end."""
    forecast = plan.candidates.forecast
    model, days = forecast.portfolio.survival_model, np.array(QUARTER_MONTHS) * MONTH_DAYS
    saved = plan.saved_by_client * (1 if measure == "count" else forecast.margins.yearly)
    by_band = np.bincount(forecast.portfolio.band, saved, len(model.hazard))
    return by_band @ model.compute_survival(days) * np.minimum(days / model.window_days, 1)
