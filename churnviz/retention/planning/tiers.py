"""Each tier alone at the same budget: the comparison that every page, report and command shows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from churnviz.retention.campaigns.pooling import PooledEffect
from churnviz.retention.planning.forecast import ScenarioForecast, get_forecast
from churnviz.retention.planning.result import Plan, serialize_totals
from churnviz.retention.planning.scenario import TIERS, Action, Scenario
from churnviz.retention.planning.tier_candidates import TierCandidates
from churnviz.retention.planning.totals import OfferTotals
from churnviz.workspace.caching import shared_cache

TRIAL_OFFER_COUNT = 100
"""If a plan has no budget and no cost, each tier gets this many of its cheapest offer, or more."""
CURVE_BUDGET_MULTIPLE = 2
_POLICY_TIER = 3


@dataclass(frozen=True, eq=False)
class TierResult:
    tier: int
    plan: Plan
    """The tier's actions alone. It spends the budget even where that loses money."""
    candidates: TierCandidates
    measured: tuple[PooledEffect, ...]
    """The campaign results of the tier's actions."""
    shock_plan: Plan | None
    """The policy tier after a supposed shock, if it has no offer without one."""

    @property
    def label(self) -> str:
        return f"{self.tier} · {TIERS[self.tier]}" if self.tier else TIERS[self.tier]

    @property
    def total(self) -> OfferTotals:
        return self.plan.total

    @property
    def risk_reduction(self) -> float | None:
        return self.plan.risk_reduction

    @property
    def break_even_reduction(self) -> float | None:
        """The `risk_reduction` at which the same offers have a net value of zero."""
        if self.risk_reduction is None or self.total.value <= 0:
            return None
        return self.risk_reduction * self.total.cost / self.total.value

    @cached_property
    def profitable_total(self) -> OfferTotals:
        """The tier if it stops where more spending stops paying, or at the budget."""
        total = self.candidates.profitable_total
        return total if total.cost < self.total.cost else self.total

    def get_curve(self, max_cost: float) -> pd.DataFrame:
        """Return `cost`, `saved` and `cost_per_saved` up to `max_cost`, through `total`."""
        curve, total = self.candidates.spend_curve, self.total
        points = {cost: saved for cost, saved in curve.to_numpy() if cost <= max_cost}
        if len(points) < len(curve):
            points[max_cost] = np.interp(max_cost, [0, *curve["cost"]], [0, *curve["saved"]])
        points[total.cost] = total.saved
        curve = pd.DataFrame(sorted(points.items()), columns=["cost", "saved"]).query("saved > 0")
        return curve.assign(cost_per_saved=curve["cost"] / curve["saved"])


@dataclass(frozen=True, eq=False)
class TierComparison:
    plan: Plan
    """The best mix."""
    budget: float
    tiers: tuple[TierResult, ...]

    @property
    def is_trial_budget(self) -> bool:
        """Whether `budget` comes from `TRIAL_OFFER_COUNT`, and not from `plan`."""
        return self.plan.scenario.budget is None and not self.plan.cost

    def get_tier(self, tier: int) -> TierResult:
        return next(result for result in self.tiers if result.tier == tier)

    @cached_property
    def curves(self) -> dict[TierResult, pd.DataFrame]:
        """The spend curve of each tier that saves any client at `budget`."""
        max_cost = self.budget * CURVE_BUDGET_MULTIPLE
        return {r: r.get_curve(max_cost) for r in self.tiers if r.total.saved > 0}

    def to_summary(self) -> dict[str, Any]:
        """Return the results as JSON-serialisable values."""
        tiers = [
            {"tier": result.tier, "name": TIERS[result.tier], **serialize_totals(result.total)}
            | {
                "cut": result.risk_reduction,
                "break_even_cut": result.break_even_reduction,
                "profitable_cost": result.profitable_total.cost,
                "profitable_net_value": result.profitable_total.net_value,
                "measured": [
                    {
                        "name": effect.action_name,
                        "cost_per_saved": effect.result.cost_per_saved,
                        "cost_per_saved_range": effect.result.cost_per_saved_range,
                    }
                    for effect in result.measured
                ],
                "in_plan": serialize_totals(self.plan.by_tier[result.tier]),
            }
            for result in self.tiers
        ]
        return {"tier_budget": self.budget, "tiers": tiers}


def compare_tiers(plan: Plan, effects: Mapping[str, PooledEffect]) -> TierComparison:
    """Give each tier, even one that is switched off, the budget of `plan`, or else its cost."""
    actions = {
        tier: tuple(a for a in plan.scenario.actions if a.tier == tier and a.enabled)
        for tier in TIERS
    }
    budget = plan.scenario.budget
    if budget is None:
        min_costs = (min((a.expected_cost for a in group), default=0) for group in actions.values())
        budget = plan.cost or TRIAL_OFFER_COUNT * max(min_costs)
    # Rounded up to a power of 4, so that most moves of the budget slider reuse the candidates.
    max_budget = 4 ** math.ceil(math.log(max(budget, 1) * CURVE_BUDGET_MULTIPLE, 4))
    forecast, evidence = plan.candidates.forecast, plan.candidates.evidence

    def plan_tier(
        tier_forecast: ScenarioForecast, group: tuple[Action, ...]
    ) -> tuple[Plan, TierCandidates]:
        candidates = _get_tier_candidates(tier_forecast, group, evidence, max_budget)
        scenario = plan.scenario.copy_with(budget=budget, shock=tier_forecast.scenario.shock)
        return _select_tier_plan(scenario, candidates), candidates

    results = []
    for tier, group in actions.items():
        tier_plan, candidates = plan_tier(forecast, group)
        shock_plan = None
        if tier == _POLICY_TIER and group and not len(tier_plan.rows) and not forecast.has_shock:
            scenario = forecast.scenario.copy_with(shock=True)
            shock_forecast = get_forecast(forecast.portfolio, scenario, forecast.client_filter)
            shock_plan = plan_tier(shock_forecast, group)[0]
        measured = tuple(effects[action.key] for action in group if action.key in effects)
        results.append(TierResult(tier, tier_plan, candidates, measured, shock_plan))
    return TierComparison(plan, budget, tuple(results))


# One entry for each tier and one for the supposed shock, and two to outlast an edit.
_get_tier_candidates = shared_cache(len(TIERS) + 3)(TierCandidates)
_select_rows = shared_cache(len(TIERS) + 3)(TierCandidates.select_best_rows)


@shared_cache(len(TIERS) + 1)
def _select_tier_plan(scenario: Scenario, candidates: TierCandidates) -> Plan:
    return Plan(scenario, candidates, _select_rows(candidates, scenario.budget))
