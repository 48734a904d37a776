"""The cost, expected saves and value of an action's offers to given clients."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.special import ndtr

from churnviz.retention.planning.eligibility import get_at_risk_hub_mask, select_eligible_clients
from churnviz.retention.planning.evidence import CampaignEvidence
from churnviz.retention.planning.forecast import ScenarioForecast
from churnviz.retention.planning.scenario import Action
from churnviz.retention.planning.spread import SpreadAttribution, attribute_spread
from churnviz.workspace.caching import shared_cache

_ROUNDING_MARGIN = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class Offers:
    """One entry per (client, action) pair."""

    client: np.ndarray
    cost: np.ndarray
    saved_direct: np.ndarray
    saved_contacts: np.ndarray
    value: np.ndarray
    """The lifetime value retained by direct saves and saves among contacts."""

    @property
    def saved(self) -> np.ndarray:
        return self.saved_direct + self.saved_contacts

    def __len__(self) -> int:
        return len(self.client)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]

        def concatenate_column(name: str, dtype: type) -> np.ndarray:
            return np.concatenate(
                [np.empty(0, dtype), *(getattr(batch, name) for batch in batches)]
            )

        return cls(
            *(concatenate_column(f.name, int if f.name == "client" else float) for f in fields(cls))
        )


@dataclass(frozen=True)
class OfferPricer:
    """Equal pricers give equal offers, so one is a cache key that outlasts most edits."""

    forecast: ScenarioForecast
    evidence: CampaignEvidence
    spread: SpreadAttribution | None = None

    @classmethod
    def from_actions(
        cls, forecast: ScenarioForecast, actions: tuple[Action, ...], evidence: CampaignEvidence
    ) -> Self:
        """The offers depend on the other `actions` only through each client's largest save."""
        if forecast.portfolio.spread_lift == 1:
            return cls(forecast, evidence)
        max_saved = np.zeros(len(forecast.portfolio))
        for action in actions:
            if action.acts_on != "spread" and len(select_eligible_clients(forecast, action)[0]):
                saves = _compute_audience_saves(forecast.without_worth, evidence, action)
                np.maximum(max_saved, saves, out=max_saved)
        return cls(forecast, evidence, attribute_spread(forecast, max_saved))

    def select_promising_clients(self, action: Action, min_value: float) -> np.ndarray:
        """Return the eligible clients, except some whose offer's value is `min_value` or less."""
        forecast, (clients, _) = self.forecast, select_eligible_clients(self.forecast, action)
        if action.acts_on == "spread" or not len(clients):
            return clients
        saves = _compute_audience_saves(forecast.without_worth, self.evidence, action)
        max_value = self.spread.max_value if self.spread else np.abs(forecast.lifetime_value)
        return np.flatnonzero(np.abs(saves) * max_value > min_value * _ROUNDING_MARGIN)

    def select_best_candidates(self, action: Action, count: int) -> np.ndarray:
        """Return the eligible clients, except some whose value is not among the `count` highest."""
        forecast, (clients, _) = self.forecast, select_eligible_clients(self.forecast, action)
        if action.acts_on == "spread" or not 0 < count < len(clients) // 2:
            return clients
        saves = _compute_audience_saves(forecast.without_worth, self.evidence, action)
        lower_bounds = saves * forecast.lifetime_value
        if self.spread:
            lower_bounds += np.minimum(saves * self.spread.induced_loss, 0)
        lower_bounds.partition(-count)
        return self.select_promising_clients(action, max(lower_bounds[-count], 0))

    def evaluate_offers(self, action: Action, clients: np.ndarray) -> Offers:
        forecast, spread = self.forecast, self.spread
        direct = self.compute_direct_saves(action, clients)
        value = direct * forecast.lifetime_value[clients]
        indirect = np.zeros(len(clients))
        if spread is not None and action.acts_on != "spread" and len(clients):
            induced_exits = spread.induced_exits[clients]
            # Cap direct plus indirect saves at the client's risk.
            credited = np.minimum(
                direct, (forecast.risk[clients] - direct) / np.maximum(induced_exits, 1e-12)
            )
            indirect = credited * induced_exits
            value = value + credited * spread.induced_loss[clients]
        if action.audience == "communities":
            payout_rate = action.payout_chance * self._compute_quorum_probability(
                action, clients, direct
            )
            cost = np.round(action.cost + action.payout * payout_rate, 2)
        else:
            cost = np.full(len(clients), action.expected_cost)
        return Offers(clients, cost, direct, indirect, value)

    def compute_direct_saves(self, action: Action, clients: np.ndarray) -> np.ndarray:
        savable_share = self.forecast.portfolio.get_savable_share(clients)
        return self._compute_immediate_saves(action, clients) * savable_share

    def _compute_immediate_saves(self, action: Action, clients: np.ndarray) -> np.ndarray:
        """Return the saves without a lead time."""
        forecast, portfolio = self.forecast, self.forecast.portfolio
        if (uplift := self.evidence.uplift.get(action.key)) is not None:
            return forecast.risk[clients] * np.nan_to_num(uplift[clients], nan=action.cut)
        if action.acts_on == "all":
            return action.cut * forecast.risk[clients]
        if action.acts_on == "shock":
            return action.cut * forecast.shock_excess_risk[clients]
        if self.spread is None or portfolio.referrals is None:
            return np.zeros(len(clients))
        hubs = np.flatnonzero(get_at_risk_hub_mask(forecast, action))
        residual_risk = self.spread.compute_residual_risk(hubs, portfolio.referrals)
        return action.cut * residual_risk[clients]

    def _compute_quorum_probability(
        self, action: Action, clients: np.ndarray, saved: np.ndarray
    ) -> np.ndarray:
        """Return, per client, the probability that `min_staying` of their community is retained for
        `action.days`."""
        portfolio = self.forecast.portfolio
        later_survival = portfolio.survival_model.compute_survival(np.array([action.days]))[
            portfolio.band[clients], 0
        ]
        window_fraction = min(action.days / portfolio.survival_model.window_days, 1)
        retention = (
            np.clip(1 - self.forecast.risk[clients] + saved, 0, 1) ** window_fraction
            * later_survival
        )
        community = portfolio.community[clients]
        quorum = np.ceil(np.bincount(community) * action.min_staying - 1e-9)
        margin = np.bincount(community, retention) - quorum + 0.5
        deviation = np.sqrt(np.bincount(community, retention * (1 - retention)) + 1e-12)
        return ndtr(margin / deviation)[community]


@shared_cache(12)
def _compute_audience_saves(
    forecast: ScenarioForecast, evidence: CampaignEvidence, action: Action
) -> np.ndarray:
    """Return each client's direct saves, or 0 if ineligible. `action` must not act on spread."""
    clients, saves = select_eligible_clients(forecast, action)[0], np.zeros(len(forecast.portfolio))
    saves[clients] = OfferPricer(forecast, evidence).compute_direct_saves(action, clients)
    return saves
