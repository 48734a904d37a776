"""The lift by subgroup, and homophily."""

import numpy as np

from churnviz.causal.spread.contacts import ContactPairs
from churnviz.causal.spread.statistics import (
    PeriodOutcomes,
    compute_expected_homophily,
    compute_homophily,
)
from churnviz.workspace.documents.network import ChurnLift, Homophily

STRENGTH_BANDS = ((5, "5 or more links"), (2, "2 to 4 links"), (1, "1 link"))
MAX_KINDS = 8
MAX_LAG = 4


def compute_breakdowns(
    contacts: ContactPairs, outcomes: PeriodOutcomes
) -> dict[str, list[ChurnLift]]:
    """Return the lift by edge strength, link kind, segment and lag, omitting empty groups."""
    periods = contacts.periods
    exposed = contacts.find_exposed(periods.churned)
    kinds = periods.data.metadata.link_kinds or ["link"]
    groups = {
        "strength": _compute_lift_by_strength(contacts, outcomes),
        "kind": {
            kinds[kind]: outcomes.compute_lift(
                contacts.find_exposed(periods.churned, contacts.mask_by_kind([kind])) << 1
            )
            for kind in contacts.list_top_kinds(MAX_KINDS)
        },
        "segment": {
            name: PeriodOutcomes(members, periods.churned, periods.count).compute_lift(exposed << 1)
            for name, members in periods.segments.items()
        },
        "lag": {
            _format_lag(lag): outcomes.compute_lift(exposed << lag) for lag in range(MAX_LAG + 1)
        },
    }
    return {
        dimension: [lift.copy_with(name=name) for name, lift in lifts.items() if lift.expected]
        for dimension, lifts in groups.items()
    }


def compute_period_homophily(contacts: ContactPairs) -> Homophily:
    """Measure how often two contacts had the same outcome in a period, pooled over periods."""
    present, churned = contacts.periods.present, contacts.periods.churned
    both = contacts.active & present[contacts.low] & present[contacts.high]
    first, second = churned[contacts.low] & both, churned[contacts.high] & both
    churn_rate = _count_bits(churned) / max(_count_bits(present), 1)
    edge, adjusted = compute_homophily(
        _count_bits(both), _count_bits(first ^ second), _count_bits(first) + _count_bits(second)
    )
    expected = compute_expected_homophily(churn_rate)
    return Homophily(edge=edge, adjusted=adjusted, chance=expected, churn_rate=churn_rate)


def _compute_lift_by_strength(
    contacts: ContactPairs, outcomes: PeriodOutcomes
) -> dict[str, ChurnLift]:
    """Count each client once, under their strongest edge to a churner."""
    lifts, stronger = {}, np.zeros_like(outcomes.present)
    for min_strength, name in STRENGTH_BANDS:
        active = contacts.active & contacts.mask_by_strength(min_strength)
        exposed = contacts.find_exposed(contacts.periods.churned, active) << 1
        lifts[name], stronger = outcomes.compute_lift(exposed & ~stronger), exposed
    return dict(reversed(lifts.items()))


def _format_lag(lag: int) -> str:
    return {0: "Same period", 1: "Next period"}.get(lag, f"{lag} periods later")


def _count_bits(masks: np.ndarray) -> int:
    return int(np.bitwise_count(masks).sum())
