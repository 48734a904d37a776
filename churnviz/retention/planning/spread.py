"""Attribute the churn that spreads from clients to their contacts, without double counting."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from churnviz.retention.planning.forecast import ScenarioForecast
from churnviz.workspace.caching import shared_cache

_HASH_STRIDE = 97


@dataclass(frozen=True, eq=False)
class SpreadAttribution:
    forecast: ScenarioForecast
    max_saved: np.ndarray
    """The most of each client's risk that any available action removes."""

    def __hash__(self) -> int:
        return hash((self.forecast, self.max_saved[::_HASH_STRIDE].tobytes()))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, SpreadAttribution)
            and self.forecast is other.forecast
            and np.array_equal(self.max_saved, other.max_saved)
        )

    @cached_property
    def edges(self) -> csr_array:
        return self.forecast.portfolio.edges

    @cached_property
    def susceptibility(self) -> np.ndarray:
        """Each client's added risk per expected exit among their contacts."""
        excess_risk, contact_exits = _compute_exposure(self.forecast.without_worth)
        # Together with the client's own action, this must not exceed their risk.
        return np.minimum(excess_risk, self.forecast.risk - self.max_saved) / contact_exits

    @cached_property
    def induced_exits(self) -> np.ndarray:
        """The expected exits among contacts that each client's exit causes."""
        return self.edges @ self.susceptibility

    @cached_property
    def induced_loss(self) -> np.ndarray:
        return self.edges @ (self.susceptibility * self.forecast.lifetime_value)

    @cached_property
    def max_value(self) -> np.ndarray:
        """An upper bound on the value of saving each client."""
        return np.abs(self.forecast.lifetime_value) + np.abs(self.induced_loss)

    def compute_residual_risk(self, referrers: np.ndarray, referrals: csr_array) -> np.ndarray:
        """Return the risk that `referrers` still spread to each client after their best action."""
        remaining_risk = self.forecast.risk[referrers] - self.max_saved[referrers]
        return self.susceptibility * (remaining_risk @ referrals[referrers])


def attribute_spread(forecast: ScenarioForecast, max_saved: np.ndarray) -> SpreadAttribution:
    """Return an equal recent instance if there is one, since it has its arrays already."""
    return _intern_attribution(SpreadAttribution(forecast, max_saved))


@shared_cache(6)
def _intern_attribution(attribution: SpreadAttribution) -> SpreadAttribution:
    return attribution


@shared_cache(2)
def _compute_exposure(forecast: ScenarioForecast) -> tuple[np.ndarray, np.ndarray]:
    """Return each client's expected excess risk, and the expected exits among their contacts."""
    portfolio, risk = forecast.portfolio, forecast.risk
    # A contact's exit takes effect in the next window, on the clients who remain.
    base_hazard = portfolio.survival_model.hazard[portfolio.band, 0]
    excess = (1 - risk) * np.minimum(base_hazard * (portfolio.spread_lift - 1), 1 - base_hazard)
    log_no_exit, exits = (
        portfolio.edges @ np.column_stack([np.log1p(-np.minimum(risk, 1 - 1e-9)), risk])
    ).T
    return excess * -np.expm1(log_no_exit), np.maximum(exits, 1e-12)
