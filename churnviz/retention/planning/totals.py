"""Totals over a set of offers, with 95% ranges."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Self

from churnviz.intervals import Z
from churnviz.retention.planning.pricing import Offers
from churnviz.retention.planning.scenario import Action

UNMEASURED_RANGE = (0.0, 1.5)
"""The range of an unmeasured effect, as multiples of the stated effect."""

Range = tuple[float, float]


def compute_risk_reduction_range(action: Action) -> Range:
    low, high = (min(action.cut * factor, 1) for factor in UNMEASURED_RANGE)
    return action.cut_range or (low, high)


@dataclass(frozen=True)
class UncertainAmount:
    """An expected amount, split into the components of its range."""

    measured: float = 0
    unmeasured: float = 0
    squared_lower_margin: float = 0
    """From the intervals of the measured risk reductions, which are not symmetric."""
    squared_upper_margin: float = 0

    def __add__(self, other: UncertainAmount) -> UncertainAmount:
        return UncertainAmount(
            *(getattr(self, f.name) + getattr(other, f.name) for f in fields(self))
        )

    @classmethod
    def from_action(cls, amount: float, action: Action) -> Self:
        if action.cut_range is None:
            return cls(unmeasured=amount)
        low, high = action.cut_range
        # Bound the relative margins: uplift can find saves where the mean effect is 0.
        scale = abs(amount) / max(abs(action.cut), (high - low) / 40, 1e-9)
        return cls(amount, 0, (scale * (action.cut - low)) ** 2, (scale * (high - action.cut)) ** 2)

    @property
    def expected(self) -> float:
        return self.measured + self.unmeasured

    def compute_range(self, risk_error: float, effects_hold: bool = False) -> Range:
        low, high = (1, 1) if effects_hold else UNMEASURED_RANGE
        minimum = self.measured + low * self.unmeasured
        # Overestimated risks shrink the amount towards zero, never past it.
        lower = (minimum * math.expm1(-Z * risk_error)) ** 2 + self.squared_lower_margin
        upper = (self.expected * Z * risk_error) ** 2 + ((high - 1) * self.unmeasured) ** 2
        upper += self.squared_upper_margin
        return minimum - math.sqrt(lower), self.expected + math.sqrt(upper)


@dataclass(frozen=True)
class OfferTotals:
    contacted_count: int = 0
    cost: float = 0
    max_cost: float = 0
    """If every payout were claimed."""
    saves: UncertainAmount = UncertainAmount()
    values: UncertainAmount = UncertainAmount()
    saved_contacts: float = 0
    risk_error: float = 0

    @classmethod
    def from_offers(cls, offers: Offers, action: Action, risk_error: float) -> Self:
        return cls(
            contacted_count=len(offers),
            cost=round(float(offers.cost.sum()), 4),
            max_cost=len(offers) * (action.cost + action.payout),
            saves=UncertainAmount.from_action(float(offers.saved.sum()), action),
            values=UncertainAmount.from_action(float(offers.value.sum()), action),
            saved_contacts=float(offers.saved_contacts.sum()),
            risk_error=risk_error,
        )

    @classmethod
    def combine(cls, subtotals: Iterable[Self]) -> Self:
        subtotals = list(subtotals)
        return cls(
            contacted_count=sum(subtotal.contacted_count for subtotal in subtotals),
            cost=round(math.fsum(subtotal.cost for subtotal in subtotals), 4),
            max_cost=math.fsum(subtotal.max_cost for subtotal in subtotals),
            saves=sum((subtotal.saves for subtotal in subtotals), UncertainAmount()),
            values=sum((subtotal.values for subtotal in subtotals), UncertainAmount()),
            saved_contacts=math.fsum(subtotal.saved_contacts for subtotal in subtotals),
            risk_error=max((subtotal.risk_error for subtotal in subtotals), default=0),
        )

    @property
    def saved(self) -> float:
        return self.saves.expected

    @property
    def value(self) -> float:
        """The lifetime value retained."""
        return self.values.expected

    @property
    def net_value(self) -> float:
        return self.value - self.cost

    @property
    def cost_per_saved(self) -> float | None:
        return self._divide_cost(self.saved)

    @property
    def return_on_cost(self) -> float | None:
        """`value` / `cost`: 1 breaks even."""
        return self.value / self.cost if self.cost else None

    @property
    def unmeasured_share(self) -> float:
        """The fraction of `value` that depends on unmeasured effects."""
        total = abs(self.values.measured) + abs(self.values.unmeasured)
        return abs(self.values.unmeasured) / total if total else 0

    def get_saved_range(self, effects_hold: bool = False) -> Range:
        return self.saves.compute_range(self.risk_error, effects_hold)

    def get_value_range(self, effects_hold: bool = False) -> Range:
        return self.values.compute_range(self.risk_error, effects_hold)

    def get_net_range(self, effects_hold: bool = False) -> Range:
        low, high = self.get_value_range(effects_hold)
        return low - self.cost, high - self.cost

    def get_cost_per_saved_range(
        self, effects_hold: bool = False
    ) -> tuple[float | None, float | None]:
        """Return (low, high); a bound is None if its number of saves is not positive."""
        min_saved, max_saved = self.get_saved_range(effects_hold)
        return self._divide_cost(max_saved), self._divide_cost(min_saved)

    def get_return_range(self) -> tuple[float | None, float | None]:
        low, high = self.get_value_range()
        return (low / self.cost, high / self.cost) if self.cost else (None, None)

    def _divide_cost(self, saved: float) -> float | None:
        return self.cost / saved if saved > 0 else None
