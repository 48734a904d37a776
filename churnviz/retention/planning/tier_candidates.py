"""The offers of one tier, for plans that spend a budget whether or not that pays."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from churnviz.retention.planning.candidates import OfferCandidates
from churnviz.retention.planning.eligibility import select_eligible_clients
from churnviz.retention.planning.evidence import CampaignEvidence
from churnviz.retention.planning.forecast import ScenarioForecast
from churnviz.retention.planning.knapsack import select_top_indices, solve_at_price
from churnviz.retention.planning.optimiser import optimise_selection
from churnviz.retention.planning.pricing import OfferPricer, Offers
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import Action
from churnviz.retention.planning.totals import OfferTotals
from churnviz.workspace.caching import shared_cache

_CURVE_POINT_COUNT = 48


class TierCandidates(OfferCandidates):
    """Maximises the value kept (or the saves) without subtracting the cost.

    It retains only the offers that a budget of up to `max_budget` can select.
    """

    def __init__(
        self,
        forecast: ScenarioForecast,
        actions: tuple[Action, ...],
        evidence: CampaignEvidence,
        max_budget: float,
    ) -> None:
        self.max_budget = max_budget
        super().__init__(forecast, actions, evidence)

    @cached_property
    def profitable_total(self) -> OfferTotals:
        """The totals of the offers with the highest total net value, without a budget."""
        subset = replace(self.options, gain=self.offers.value * self._cost_scale).select_above(1)
        rows = subset.rows[solve_at_price(subset.options, 1).rows]
        return Plan(self.forecast.scenario, self, rows).total

    @cached_property
    def spend_curve(self) -> pd.DataFrame:
        """`cost` and `saved` of the optimal plans, by ascending cost."""
        options, offers = self.options.profitable.options, self.offers
        ratio = options.sum_by_group(options.gain) / options.sum_by_group(options.cost).clip(1)
        prices = np.sort(ratio)[::-1]
        ranks = np.geomspace(1, max(len(prices), 1), _CURVE_POINT_COUNT).astype(int) - 1
        saved, points = offers.saved, []
        for price in np.unique(prices[ranks[ranks < len(prices)]])[::-1]:
            rows = self.options.profitable.rows[solve_at_price(options, price * (1 - 1e-9)).rows]
            points.append((cost := offers.cost[rows].sum(), saved[rows].sum()))
            if cost > self.max_budget:
                break
        curve = pd.DataFrame(points, columns=["cost", "saved"], dtype=float)
        return curve[curve["saved"] > 0].drop_duplicates("cost").sort_values("cost")

    def select_best_rows(self, budget: float | None) -> np.ndarray:
        """Skip the plan without a budget, which would take longer than the one with it."""
        return optimise_selection(self.options, self._scale_budget(budget))

    def _compute_gain(self, scaled_cost: np.ndarray) -> np.ndarray:
        return _get_gain(self.forecast, self.offers) * self._cost_scale

    def _build_viable_offers(self, action: Action) -> Offers:
        min_cost = min(a.expected_cost for a in self.actions)
        return _build_affordable_offers(self.pricer, action, self.max_budget, min_cost)


def _get_gain(forecast: ScenarioForecast, offers: Offers) -> np.ndarray:
    return offers.value if forecast.scenario.goal == "value" else offers.saved


@shared_cache(12)
def _build_affordable_offers(
    pricer: OfferPricer, action: Action, max_budget: float, min_cost: float
) -> Offers:
    forecast, clients = pricer.forecast, select_eligible_clients(pricer.forecast, action)[0]
    if action.audience == "communities":
        offers, community = (
            pricer.evaluate_offers(action, clients),
            forecast.portfolio.community[clients],
        )
        gains = np.bincount(community, _get_gain(forecast, offers))
        costs = np.bincount(community, offers.cost)
        order = np.flatnonzero((gains > 0) & (costs <= max_budget))
        order = order[np.argsort(-gains[order] / costs[order].clip(1e-9), kind="stable")]
        selected = order[costs[order].cumsum() - costs[order] <= max_budget]
        return offers.take(np.flatnonzero(np.isin(community, selected)))
    # A plan has at most `max_count` clients, so a lower-ranked one can always be exchanged.
    max_count = int(max_budget / min_cost) + 1 if min_cost else len(clients)
    if forecast.scenario.goal == "value":
        clients = pricer.select_best_candidates(action, max_count)
    offers = pricer.evaluate_offers(action, clients)
    gain = _get_gain(forecast, offers)
    rows = np.sort(select_top_indices(gain, max_count))
    rows = rows[gain[rows] > 0]
    return offers if len(rows) == len(offers) else offers.take(rows)
