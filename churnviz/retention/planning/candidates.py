"""The (client, action) pairs that a plan can select, and the best selection of them."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from churnviz.retention.planning.eligibility import select_eligible_clients
from churnviz.retention.planning.evidence import CampaignEvidence
from churnviz.retention.planning.forecast import ScenarioForecast
from churnviz.retention.planning.knapsack import KnapsackOptions, select_top_indices
from churnviz.retention.planning.optimiser import optimise_selection
from churnviz.retention.planning.pricing import OfferPricer, Offers
from churnviz.retention.planning.scenario import Action
from churnviz.workspace.caching import shared_cache

# Offers with a lower value-to-cost ratio are excluded from plans and from the budget curve.
MIN_RETURN_ON_COST = 0.5
# Under `offer_to_all`, the smallest gain of an offer, as a fraction of the client's risk.
_MIN_TEST_GAIN = 1e-3


class OfferCandidates:
    """The candidate offers of a scenario. Their values are independent, and so additive."""

    def __init__(
        self, forecast: ScenarioForecast, actions: tuple[Action, ...], evidence: CampaignEvidence
    ) -> None:
        self.forecast, self.actions, self.evidence = forecast, actions, evidence
        self.pricer = OfferPricer.from_actions(forecast, actions, evidence)
        self.audiences = {
            action.key: select_eligible_clients(forecast, action) for action in self.actions
        }
        # The optimiser needs integer costs: cents, or 1/100 cent if an offer costs a fraction.
        is_whole_cents = all(a.expected_cost == round(a.expected_cost, 2) for a in self.actions)
        self._cost_scale = 100 if is_whole_cents else 10_000
        self._riskiest_cache: dict[tuple[str, int], np.ndarray] = {}
        batches = [self._build_viable_offers(action) for action in self.actions]
        self.offers = Offers.concatenate(batches)
        self.action_index = np.repeat(np.arange(len(batches)), [len(batch) for batch in batches])

    def select_best_rows(self, budget: float | None) -> np.ndarray:
        """Return the rows of `offers` that gain most within `budget` (None: unlimited)."""
        if budget is None or budget >= self.unlimited_cost:
            return self._unlimited_rows
        return optimise_selection(self.options, self._scale_budget(budget))

    def select_rows_without_exploration(self, budget: float | None) -> np.ndarray:
        """Return what `select_best_rows` would if no action had an exploration bonus."""
        if not self.explored_actions:
            return self.select_best_rows(budget)
        if budget is None:
            return self._unlimited_rows_without_exploration
        return optimise_selection(self.options_without_exploration, self._scale_budget(budget))

    def _scale_budget(self, budget: float | None) -> float:
        return np.inf if budget is None else np.floor(round(budget * self._cost_scale, 4))

    @cached_property
    def explored_actions(self) -> tuple[Action, ...]:
        """The actions whose gain in `options` includes an exploration bonus."""
        if self.forecast.scenario.goal != "value":
            return ()
        return tuple(a for a in self.actions if self.evidence.get_exploration_factor(a) > 1)

    @cached_property
    def options_without_exploration(self) -> KnapsackOptions:
        if not self.explored_actions:
            return self.options
        return replace(self.options, gain=self.offers.value * self._cost_scale - self.options.cost)

    @cached_property
    def unlimited_cost(self) -> float:
        return float(self.options.cost[self._unlimited_rows].sum()) / self._cost_scale

    @cached_property
    def _unlimited_rows(self) -> np.ndarray:
        return optimise_selection(self.options)

    @cached_property
    def _unlimited_rows_without_exploration(self) -> np.ndarray:
        return optimise_selection(self.options_without_exploration)

    def select_riskiest(self, action: Action, count: int) -> np.ndarray:
        """Return the `count` riskiest eligible clients, or contactable ones if none is eligible."""
        if (key := (action.key, count)) not in self._riskiest_cache:
            clients, empty_reason = self.audiences[action.key]
            if empty_reason:
                clients = self.forecast.ranked_clients[:count]
            self._riskiest_cache[key] = clients[
                select_top_indices(self.forecast.risk[clients], count)
            ]
        return self._riskiest_cache[key]

    @cached_property
    def options(self) -> KnapsackOptions:
        offers = self.offers
        group = np.full(len(offers), -1)
        for index, action in enumerate(self.actions):
            if action.audience == "communities":
                rows = slice(*self.action_index.searchsorted([index, index + 1]))
                group[rows] = self.forecast.portfolio.community[offers.client[rows]]
        scaled_cost = np.round(offers.cost * self._cost_scale)
        return KnapsackOptions(
            client=offers.client,
            action=self.action_index,
            gain=self._compute_gain(scaled_cost),
            cost=scaled_cost,
            group=group,
            capacity=np.array([np.inf if a.capacity is None else a.capacity for a in self.actions]),
        )

    def _compute_gain(self, scaled_cost: np.ndarray) -> np.ndarray:
        """Return each offer's contribution to the optimiser's objective."""
        if self.forecast.scenario.goal == "saves":
            return _compute_save_gain(self.forecast, self.offers)
        factors = np.array([self.evidence.get_exploration_factor(a) for a in self.actions])
        return self.offers.value * factors[self.action_index] * self._cost_scale - scaled_cost

    def _build_viable_offers(self, action: Action) -> Offers:
        return _build_viable_offers(self.pricer, action)


@shared_cache(12)
def _build_viable_offers(pricer: OfferPricer, action: Action) -> Offers:
    forecast, is_grouped = pricer.forecast, action.audience == "communities"
    clients = select_eligible_clients(forecast, action)[0]
    if forecast.scenario.goal == "value" and not is_grouped:
        clients = pricer.select_promising_clients(action, MIN_RETURN_ON_COST * action.expected_cost)
    offers = pricer.evaluate_offers(action, clients)
    if forecast.scenario.goal == "value":
        gain = offers.value - MIN_RETURN_ON_COST * offers.cost
    else:
        gain = _compute_save_gain(forecast, offers)
    if is_grouped:
        community = forecast.portfolio.community[offers.client]
        gain = np.bincount(community, gain)[community]
    return offers.take(np.flatnonzero(gain > 0))


def _compute_save_gain(forecast: ScenarioForecast, offers: Offers) -> np.ndarray:
    if not forecast.scenario.offer_to_all:
        return offers.saved
    risk = np.maximum(forecast.risk[offers.client], 1e-6)
    return np.maximum(offers.saved, _MIN_TEST_GAIN * risk)
