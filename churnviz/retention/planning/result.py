"""A plan: the action assigned to each client, and the expected results."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from churnviz.data.calendar import MONTH_DAYS
from churnviz.retention.planning.candidates import OfferCandidates
from churnviz.retention.planning.pricing import Offers
from churnviz.retention.planning.scenario import TIERS, Action, Scenario
from churnviz.retention.planning.totals import OfferTotals
from churnviz.workspace.fairness.selection import SelectionFairness, assess_selection
from churnviz.workspace.queries.value import ValueMeasure


class YearlyTotal(NamedTuple):
    cost: float
    saved: float
    net_value: float


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    scenario: Scenario
    """The effective scenario, including the budget and any measured effects."""
    candidates: OfferCandidates
    rows: np.ndarray
    """The selected rows of `candidates.offers`."""

    def __repr__(self) -> str:
        return f"Plan(cost={self.cost:.0f}, saved={self.saved:.1f}, net_value={self.net_value:.0f})"

    @property
    def cost(self) -> float:
        return self.total.cost

    @property
    def saved(self) -> float:
        return self.total.saved

    @property
    def cost_per_saved(self) -> float | None:
        """None if nobody is saved."""
        return self.total.cost_per_saved

    @property
    def net_value(self) -> float:
        return self.total.net_value

    @property
    def value_measure(self) -> ValueMeasure:
        return replace(self.candidates.forecast.margins.measure, currency=self.scenario.currency)

    @cached_property
    def total(self) -> OfferTotals:
        return OfferTotals.combine(self.by_action.values())

    @cached_property
    def offers(self) -> dict[Action, Offers]:
        """The selected offers of each active action."""
        candidates, action_index = self.candidates, self.candidates.action_index[self.rows]
        return {
            action: candidates.offers.take(self.rows[action_index == index])
            for index, action in enumerate(candidates.actions)
        }

    @cached_property
    def by_action(self) -> dict[Action, OfferTotals]:
        error = self.candidates.forecast.portfolio.risk_error
        return {
            action: OfferTotals.from_offers(offers, action, error)
            for action, offers in self.offers.items()
        }

    @cached_property
    def by_tier(self) -> dict[int, OfferTotals]:
        return {
            tier: OfferTotals.combine(
                totals for a, totals in self.by_action.items() if a.tier == tier
            )
            for tier in TIERS
        }

    @cached_property
    def risk_reduction(self) -> float | None:
        """The share of the contacted clients' savable churn that the offers remove."""
        offers, forecast = self.offers.values(), self.candidates.forecast
        risk = sum(forecast.sum_savable_risk(batch.client) for batch in offers)
        return float(sum(batch.saved_direct.sum() for batch in offers) / risk) if risk > 0 else None

    @cached_property
    def exploration_cost(self) -> float:
        """The expected net value that the exploration bonus forgoes, at the same budget."""
        if not any(len(self.offers[action]) for action in self.candidates.explored_actions):
            return 0.0
        rows = self.candidates.select_rows_without_exploration(self.scenario.budget)
        return max(replace(self, rows=rows).net_value - self.net_value, 0.0)

    @property
    def periods_per_year(self) -> int:
        window_days = self.candidates.forecast.portfolio.survival_model.window_days
        return round(12 * MONTH_DAYS / window_days)

    @cached_property
    def yearly_total(self) -> YearlyTotal | None:
        """The plan repeated in every period of a year, with the offers that need a shock once.

        None for an empty plan, a supposed shock, or a year of fewer than two periods.
        """
        if not len(self.rows) or self.scenario.shock or self.periods_per_year < 2:
            return None
        amounts = sum(
            np.array([totals.cost, totals.saved, totals.net_value])
            * (1 if action.needs_shock else self.periods_per_year)
            for action, totals in self.by_action.items()
        )
        return YearlyTotal(*np.asarray(amounts).tolist())

    @property
    def clients(self) -> pd.DataFrame:
        """One row per client to contact, by descending `net_value`."""
        return self._clients.copy(deep=False)  # Equal requests share one plan.

    @cached_property
    def _clients(self) -> pd.DataFrame:
        forecast, offers = self.candidates.forecast, self.candidates.offers.take(self.rows)
        keys = pd.Index([action.key for action in self.candidates.actions], dtype="str")
        table = pd.DataFrame(
            {
                "node": forecast.portfolio.node[offers.client],
                "client_id": forecast.portfolio.client_id[offers.client],
                "action": keys[self.candidates.action_index[self.rows]],
                "risk": forecast.risk[offers.client],
                "cost": offers.cost,
                "saved": offers.saved,
                "saved_contacts": offers.saved_contacts,
                "value": offers.value,
                "net_value": offers.value - offers.cost,
            }
        )
        return table.sort_values(["net_value", "node"], ascending=[False, True], ignore_index=True)

    @cached_property
    def fairness(self) -> SelectionFairness:
        """The share selected and the spend in each group of each sensitive column."""
        candidates, rows = self.candidates, self.rows
        keys = pd.Index([action.key for action in candidates.actions], dtype="str")
        selected = {  # Unlike `clients`, this needs no sort and no ids.
            "node": candidates.forecast.portfolio.node[candidates.offers.client[rows]],
            "action": pd.Categorical.from_codes(candidates.action_index[rows], keys),
            "cost": candidates.offers.cost[rows],
        }
        return self.assess_fairness(pd.DataFrame(selected))

    def assess_fairness(self, selected: pd.DataFrame) -> SelectionFairness:
        """Assess `selected`, a subset of `clients`, against all clients at risk."""
        portfolio = self.candidates.forecast.portfolio
        names = {action.key: action.name for action in self.candidates.actions}
        return assess_selection(portfolio.get_sensitive_columns(), portfolio.node, selected, names)

    @cached_property
    def saved_by_client(self) -> np.ndarray:
        """Each portfolio client's absolute risk reduction, from their own and contacts' offers."""
        spread, offers = self.candidates.pricer.spread, self.candidates.offers.take(self.rows)
        saved = np.zeros(len(self.candidates.forecast.portfolio))
        saved[offers.client] = offers.saved_direct
        if spread is None:
            return saved
        credited = offers.saved_contacts / spread.induced_exits[offers.client].clip(1e-12)
        return saved + spread.susceptibility * (credited @ spread.edges[offers.client])

    def compute_monthly_value(self, months: int, discount: float) -> np.ndarray:
        """Return the present value of the margin retained in each month."""
        discounted_margin = (
            self.candidates.forecast.portfolio.survival_model.compute_discounted_margin(
                months, discount
            )
        )
        return self._margin_by_band @ discounted_margin

    @cached_property
    def _margin_by_band(self) -> np.ndarray:
        forecast = self.candidates.forecast
        band_count = len(forecast.portfolio.survival_model.hazard)
        return np.bincount(
            forecast.portfolio.band,
            self.saved_by_client * forecast.margins.yearly,
            minlength=band_count,
        )

    @cached_property
    def cumulative_net(self) -> np.ndarray:
        """Retained margin minus cost at the end of month 0, 1, 2... It ends at `net_value`."""
        settings = self.scenario.worth
        cash_flow = np.append(0.0, self.compute_monthly_value(settings.months, settings.discount))
        for action, totals in self.by_action.items():
            up_front = min(action.cost * totals.contacted_count, totals.cost)
            cash_flow[0] -= up_front
            due_month = max(round(action.days / MONTH_DAYS), 1)
            cash_flow[min(due_month, settings.months)] -= totals.cost - up_front
        return cash_flow.cumsum()

    @property
    def first_year_net(self) -> float:
        return float(self.cumulative_net[:13][-1])

    @property
    def payback_month(self) -> int | None:
        """The month from whose end `cumulative_net` stays non-negative; None if there is none."""
        if not self.total.contacted_count or self.net_value < 0:
            return None
        return int(np.flatnonzero(self.cumulative_net[:-1] < 0).max(initial=0)) + 1

    def to_summary(self) -> dict[str, Any]:
        """Return the results as JSON-serialisable values."""
        portfolio = self.candidates.forecast.portfolio
        churn = portfolio.churn_forecast
        return {
            "scenario": self.scenario.name,
            "budget": self.scenario.budget,
            "currency": self.scenario.currency,
            "is_margin_assumed": self.value_measure.is_assumed,
            "expected_churn_count": float(portfolio.risk.sum()),
            "expected_churn_low": churn.low if churn else None,
            "expected_churn_high": churn.high if churn else None,
            **serialize_totals(self.total),
            "exploration_cost": self.exploration_cost,
            "first_year_net": self.first_year_net,
            "payback_month": self.payback_month,
            "periods_per_year": self.periods_per_year,
            "yearly": (yearly := self.yearly_total) and yearly._asdict(),
            "actions": [
                {"action": a.key, "tier": a.tier, "cut": a.cut, "cut_source": a.get_source("cut")}
                | serialize_totals(totals)
                for a, totals in self.by_action.items()
            ],
        }


def serialize_totals(totals: OfferTotals) -> dict[str, Any]:
    return {
        "contacted": totals.contacted_count,
        "cost": totals.cost,
        "cost_at_most": totals.max_cost,
        "saved": totals.saved,
        "saved_range": totals.get_saved_range(),
        "saved_contacts": totals.saved_contacts,
        "cost_per_saved": totals.cost_per_saved,
        "cost_per_saved_range": totals.get_cost_per_saved_range(),
        "value": totals.value,
        "net_value": totals.net_value,
        "net_value_range": totals.get_net_range(),
        "net_value_range_if_effects_hold": totals.get_net_range(effects_hold=True),
        "return_on_cost": totals.return_on_cost,
        "unmeasured_share": totals.unmeasured_share,
    }
