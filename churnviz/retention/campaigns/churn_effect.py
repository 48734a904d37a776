"""The effect on churn of a campaign, one of its actions, or several campaigns pooled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from churnviz.retention.campaigns.intervals import (
    ArmAssignment,
    IntervalEstimate,
    estimate_rates,
    estimate_risk_reduction,
    pool_arms,
)
from churnviz.retention.campaigns.retained_margin import compare_margins, sum_retained_margins

CampaignVerdict = Literal["worked", "harmed", "inconclusive", "too early"]
"""Whether churn fell."""
PaybackVerdict = Literal["paid back", "did not pay back", "inconclusive", "too early", "no costs"]

_MIN_SAVED = 1e-6


@dataclass(frozen=True)
class ChurnEffect:
    treated_count: int
    holdout_count: int
    treated_churner_count: int
    holdout_churner_count: int
    treated_rate: IntervalEstimate
    control_rate: IntervalEstimate
    cost: float | None
    simulated_cost: float | None
    simulated_saved: float | None
    retained_margin: IntervalEstimate | None
    """The lifetime value of the saved clients. None if too few clients have a positive margin."""
    is_balanced: bool = True
    """False if the arms differed beforehand, which makes both verdicts inconclusive."""

    @property
    def effect(self) -> IntervalEstimate:
        return self.control_rate.subtract(self.treated_rate)

    @property
    def risk_reduction(self) -> IntervalEstimate | None:
        return estimate_risk_reduction(self.control_rate, self.treated_rate)

    @property
    def saved(self) -> IntervalEstimate:
        return self.effect.scale(self.treated_count)

    @property
    def verdict(self) -> CampaignVerdict:
        effect = self.effect
        if not self.is_balanced or effect.low <= 0 <= effect.high:
            return "inconclusive"
        return "worked" if effect.low > 0 else "harmed"

    @property
    def net_value(self) -> IntervalEstimate | None:
        if self.retained_margin is None or self.cost is None:
            return None
        return self.retained_margin.subtract(IntervalEstimate(self.cost, self.cost, self.cost))

    @property
    def payback_verdict(self) -> PaybackVerdict:
        if self.cost is None:
            return "no costs"
        net = self.net_value
        if net is None or not self.is_balanced or net.low <= 0 <= net.high:
            return "inconclusive"
        return "paid back" if net.low > 0 else "did not pay back"

    @property
    def cost_per_saved(self) -> float | None:
        return _compute_cost_per_saved(self.cost, self.saved.value)

    @property
    def cost_per_saved_range(self) -> tuple[float | None, float | None]:
        """The upper bound is None if the interval of `saved` includes zero."""
        return _compute_cost_per_saved(self.cost, self.saved.high), _compute_cost_per_saved(
            self.cost, self.saved.low
        )

    @property
    def simulated_cost_per_saved(self) -> float | None:
        return _compute_cost_per_saved(self.simulated_cost, self.simulated_saved)


def build_arms(rows: pd.DataFrame) -> ArmAssignment:
    """Build the arms of `rows`, weighting each stratum's holdout to match its treated."""
    treated, probability = rows["treated"].to_numpy(bool), rows["chance"].to_numpy()
    weight = np.where(treated, 1, (1 - probability) / probability)
    return ArmAssignment(treated, rows["unit"].to_numpy(), rows["stratum"].to_numpy(), weight)


def estimate_churn_effect(
    member_tables: Sequence[pd.DataFrame], is_balanced: bool = True
) -> ChurnEffect | None:
    """Pool the eligible members of one or more campaigns. Return None if none is comparable."""
    member_tables = [table for table in member_tables if build_arms(table).is_comparable]
    if not member_tables:
        return None
    arms = pool_arms([build_arms(table) for table in member_tables])
    columns = ["cost", "simulated_cost", "simulated_saved"]
    rows = pd.concat([table[["left", *columns]] for table in member_tables])
    churned = rows["left"].to_numpy(bool)
    control_rate, treated_rate = estimate_rates(arms, churned)
    totals = (rows[name][arms.treated].sum(skipna=False) for name in columns)
    cost, simulated_cost, simulated_saved = (None if np.isnan(t) else float(t) for t in totals)
    return ChurnEffect(
        int(arms.treated.sum()),
        int((~arms.treated).sum()),
        int(churned[arms.treated].sum()),
        int(churned[~arms.treated].sum()),
        treated_rate,
        control_rate,
        cost,
        simulated_cost,
        simulated_saved,
        _estimate_retained_margin(member_tables),
        is_balanced,
    )


def _estimate_retained_margin(member_tables: Sequence[pd.DataFrame]) -> IntervalEstimate | None:
    """Add up the actions' margins, as realized value does. If one of them has no holdout of its
    own, compare whole campaigns."""
    action_tables = [rows for table in member_tables for _, rows in table.groupby("action")]
    for tables in (action_tables, member_tables):
        comparisons = [
            compare_margins(
                build_arms(rows), rows["lifetime_value"].to_numpy(), rows["left"].to_numpy(float)
            )
            for rows in tables
        ]
        if all(comparisons):
            return sum_retained_margins([[comparison] for comparison in comparisons if comparison])
    return None


def serialize_churn_effect(result: ChurnEffect | None) -> dict[str, Any]:
    """Return JSON-serialisable values; if `result` is None, the same keys with None."""
    reduction, net = result and result.risk_reduction, result and result.net_value
    return {
        "verdict": result and result.verdict,
        "payback_verdict": result and result.payback_verdict,
        "retained_margin": result and result.retained_margin and result.retained_margin.value,
        "net_value": net and net.value,
        "net_value_low": net and net.low,
        "net_value_high": net and net.high,
        "effect": result and result.effect.value,
        "low": result and result.effect.low,
        "high": result and result.effect.high,
        "saved": result and result.saved.value,
        "saved_range": result and [result.saved.low, result.saved.high],
        "cost": result and result.cost,
        "cost_per_saved": result and result.cost_per_saved,
        "cost_per_saved_range": result and list(result.cost_per_saved_range),
        "simulated_cost_per_saved": result and result.simulated_cost_per_saved,
        "cut": reduction and reduction.value,
        "cut_range": reduction and [reduction.low, reduction.high],
        "treated": result and result.treated_count,
        "treated_left": result and result.treated_churner_count,
        "treated_rate": result and result.treated_rate.value,
        "control": result and result.holdout_count,
        "control_left": result and result.holdout_churner_count,
        "control_rate": result and result.control_rate.value,
    }


def _compute_cost_per_saved(cost: float | None, saved: float | None) -> float | None:
    return None if cost is None or saved is None or saved < _MIN_SAVED else cost / saved
