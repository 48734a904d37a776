"""Break-even effects and one-at-a-time sensitivity analysis of a plan's net value."""

import math
from dataclasses import dataclass

import numpy as np

from churnviz.formatting import format_exact_percent, format_percent
from churnviz.intervals import Z
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import Action
from churnviz.retention.planning.totals import compute_risk_reduction_range
from churnviz.workspace.caching import shared_cache

TOP_CANDIDATE_COUNT = 100


@dataclass(frozen=True)
class SensitivityRange:
    assumption: str
    worse: str
    better: str
    low: float
    """The net value at the worse setting, for the same list of clients."""
    high: float


@shared_cache(10)
def compute_break_even_reduction(plan: Plan, action: Action) -> float | None:
    """Return the `cut` at which `action` breaks even on its offers, or None if there is none.

    An action without offers is evaluated on its `TOP_CANDIDATE_COUNT` best candidates.
    """
    offers = plan.offers[action]
    if not len(offers):
        # An offer's value is proportional to `cut`, so any positive `cut` gives the ratio.
        action = action.copy_with(cut=action.cut if action.cut > 0 else 0.01)
        pricer, clients = plan.candidates.pricer, plan.candidates.audiences[action.key][0]
        if action.audience != "communities":
            clients = pricer.select_best_candidates(action, TOP_CANDIDATE_COUNT)
        offers = pricer.evaluate_offers(action, clients)
        if len(offers) > TOP_CANDIDATE_COUNT and action.audience != "communities":
            offers = offers.take(
                np.argpartition(-offers.value, TOP_CANDIDATE_COUNT)[:TOP_CANDIDATE_COUNT]
            )
    value = offers.value.sum()
    if value <= 0:
        return None
    if action.key in plan.candidates.evidence.uplift:
        savable_risk = plan.candidates.forecast.sum_savable_risk(offers.client)
        return float(offers.saved_direct.sum() / savable_risk * offers.cost.sum() / value)
    return float(action.cut * offers.cost.sum() / value)


def compute_sensitivities(plan: Plan) -> list[SensitivityRange]:
    """Vary each assumption alone over its plausible range; sort by descending impact."""
    total, settings, net = plan.total, plan.scenario.worth, plan.net_value
    if not total.contacted_count:
        return []

    def scale_value(
        assumption: str, worse: str, better: str, low: float, high: float
    ) -> SensitivityRange:
        value, cost = total.value, total.cost
        return SensitivityRange(assumption, worse, better, low * value - cost, high * value - cost)

    def compute_net(months: int = settings.months, discount: float = settings.discount) -> float:
        return float(plan.compute_monthly_value(months, discount).sum()) - total.cost

    ranges = []
    for action, subtotal in plan.by_action.items():
        if subtotal.contacted_count:
            low, high = subtotal.values.compute_range(risk_error=0)
            worse, better = (
                format_percent(bound) for bound in compute_risk_reduction_range(action)
            )
            other_net = net - subtotal.value
            ranges.append(
                SensitivityRange(
                    f"Effect: {action.name}", worse, better, other_net + low, other_net + high
                )
            )

    error = 0.5 if plan.value_measure.is_assumed else 0.25
    low_factor, high_factor = math.exp(-Z * total.risk_error), 1 + Z * total.risk_error
    min_months, max_months = max(settings.months // 3, 1), settings.months * 5 // 3
    max_discount = min(settings.discount + 0.1, 1)
    cost_delta = total.cost / 4
    ranges += [
        scale_value("Margin per client", f"−{error:.0%}", f"+{error:.0%}", 1 - error, 1 + error),
        scale_value(
            "Level of the risks",
            f"−{1 - low_factor:.0%}",
            f"+{high_factor - 1:.0%}",
            low_factor,
            high_factor,
        ),
        SensitivityRange(
            "Months counted",
            str(min_months),
            str(max_months),
            compute_net(min_months),
            compute_net(max_months),
        ),
        SensitivityRange(
            "Discount rate",
            format_exact_percent(max_discount),
            "0%",
            compute_net(discount=max_discount),
            compute_net(discount=0),
        ),
        SensitivityRange("Cost of the offers", "+25%", "−25%", net - cost_delta, net + cost_delta),
    ]
    if total.saved_contacts:
        lifetime_value = plan.candidates.forecast.lifetime_value
        direct_value = sum(
            offers.saved_direct @ lifetime_value[offers.client] for offers in plan.offers.values()
        )
        ranges.append(
            SensitivityRange(
                "Saves among contacts", "none", "as measured", direct_value - total.cost, net
            )
        )
    return sorted(ranges, key=lambda item: -abs(item.high - item.low))
