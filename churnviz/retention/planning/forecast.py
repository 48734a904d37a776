"""The next period under a scenario: each client's risk, its causes, and lifetime value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from churnviz.retention.planning.margins import ClientMargins, compute_margins
from churnviz.retention.planning.portfolio import ClientPortfolio
from churnviz.retention.planning.scenario import LifetimeValueSettings, Scenario
from churnviz.workspace.caching import shared_cache


@dataclass(frozen=True, eq=False)
class ScenarioForecast:
    portfolio: ClientPortfolio
    scenario: Scenario
    """Without its actions."""
    client_filter: frozenset[str] | None = None
    """The client ids that the plan is restricted to; None for all."""

    @cached_property
    def without_worth(self) -> ScenarioForecast:
        """A cache key for results that do not depend on value, which outlasts an edit of it."""
        scenario = self.scenario.copy_with(worth=LifetimeValueSettings())
        return get_forecast(self.portfolio, scenario, self.client_filter)

    @cached_property
    def contactable_mask(self) -> np.ndarray:
        is_contactable = self.portfolio.suppression_reason.isna().to_numpy()
        return (
            is_contactable
            if self.client_filter is None
            else is_contactable & self.portfolio.match_client_ids(self.client_filter)
        )

    @cached_property
    def ranked_clients(self) -> np.ndarray:
        """Indices of contactable clients, by descending risk."""
        order = np.argsort(-self.risk) if self.scenario.shock else self.portfolio.risk_order
        return order[self.contactable_mask[order]]

    @property
    def has_shock(self) -> bool:
        return self.portfolio.shock_now or self.scenario.shock

    @cached_property
    def risk(self) -> np.ndarray:
        portfolio = self.portfolio
        if not self.scenario.shock:
            return portfolio.risk
        if portfolio.has_shock_estimates:
            return np.where(np.isfinite(portfolio.risk_shock), portfolio.risk_shock, portfolio.risk)
        return np.minimum(portfolio.risk * (1 + self.scenario.shock_rise), 1)

    @cached_property
    def shock_excess_risk(self) -> np.ndarray:
        """The risk attributable to a shock; zero in a period without one."""
        portfolio = self.portfolio
        if self.scenario.shock:
            baseline_risk = portfolio.risk_calm if portfolio.has_shock_estimates else portfolio.risk
            return np.fmax(self.risk - baseline_risk, 0)
        return self.risk * np.fmax(portfolio.policy_impact, 0) * portfolio.shock_now

    def sum_savable_risk(self, clients: np.ndarray) -> float:
        """Return the expected exits of `clients` after the lead time."""
        return float(self.risk[clients] @ self.portfolio.get_savable_share(clients))

    @cached_property
    def impact(self) -> np.ndarray:
        if self.portfolio.has_shock_estimates:
            return np.fmax(self.portfolio.policy_impact, 0)
        return self.shock_excess_risk / np.maximum(self.risk, 1e-12)

    @cached_property
    def margins(self) -> ClientMargins:
        return compute_margins(self.portfolio, self.scenario.worth)

    @cached_property
    def discounted_margin(self) -> np.ndarray:
        return self.portfolio.survival_model.compute_discounted_margin(
            self.scenario.worth.months, self.scenario.worth.discount
        )

    @cached_property
    def lifetime_value(self) -> np.ndarray:
        return self.margins.yearly * self.discounted_margin.sum(axis=1)[self.portfolio.band]


get_forecast = shared_cache(4)(ScenarioForecast)
