"""The expected value of information about each action's effect, and the next experiment."""

from dataclasses import dataclass

import numpy as np

from churnviz.formatting import format_count, format_percent, format_quantity
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.knapsack import select_top_indices
from churnviz.retention.planning.posterior import EffectPosterior
from churnviz.retention.planning.pricing import Offers
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import Action
from churnviz.workspace.caching import shared_cache

SETTLED_FRACTION = 0.8
"""A test settles an effect if it yields this fraction of the value of perfect information."""
_QUANTILE_LEVELS = (np.arange(200) + 0.5) / 200
_REDUCTION_STEP = 0.001
_REDUCTIONS = np.arange(1001) * _REDUCTION_STEP
_PROBE_REDUCTION = 0.1


@dataclass(frozen=True)
class ExperimentProposal:
    action: Action
    value_share: float
    """The fraction of the plan's value that the action carries."""
    information_value: float
    """The expected gain in one period's net value from knowing the effect exactly."""
    client_count: int
    """The size of a test, with half held out, that settles the effect."""
    candidate_count: int
    """The clients of one period for whom the action may be the best choice."""

    @property
    def period_count(self) -> int:
        return -(-self.client_count // self.candidate_count)


@shared_cache(1)
def rank_experiments(plan: Plan) -> list[ExperimentProposal]:
    """Return the actions whose true effect could change `plan`, most valuable first."""
    proposals = [_propose_experiment(plan, action) for action in plan.by_action]
    return sorted(filter(None, proposals), key=lambda proposal: -proposal.information_value)


def describe_next_experiment(plan: Plan) -> str:
    if not (proposals := rank_experiments(plan)):
        return "No test of an effect would change this plan."
    best, money = proposals[0], MoneyFormatter(plan.scenario.currency)
    role = (
        f"it carries {format_percent(best.value_share, 0)} of the plan’s value"
        if best.value_share >= 0.005
        else "the plan makes little or no use of it, but it may pay"
    )
    periods = f", over {format_quantity(best.period_count, 'period')}," * (best.period_count > 1)
    return (
        f"Test {best.action.name} next: {role}, knowing its effect is worth about "
        f"{money.format_short(best.information_value)} a period, and about "
        f"{format_count(best.client_count)} clients with half held out{periods} would settle "
        "how much to use it."
    )


def _propose_experiment(plan: Plan, action: Action) -> ExperimentProposal | None:
    """Vary only `action`'s effect, and let each eligible client switch to or from it."""
    offers, thresholds = _compute_switch_thresholds(plan, action)
    if not len(offers):
        return None
    # The gain from re-planning at reduction r is the sum of value * max(r - threshold, 0).
    step = np.ceil(thresholds / _REDUCTION_STEP).astype(int)
    slope, intercept = (
        np.bincount(step, weights, len(_REDUCTIONS)).cumsum()
        for weights in (offers.value, offers.value * thresholds)
    )
    gains = (slope * _REDUCTIONS - intercept) / _PROBE_REDUCTION
    posterior = plan.candidates.evidence.posteriors.get(action.key)
    posterior = posterior or EffectPosterior.from_assumption(action.cut)
    quantiles = posterior.compute_quantiles(_QUANTILE_LEVELS)

    # A test that explains the fraction `reliability` of the variance moves the mean that much.
    reliability, mean = np.linspace(0, 1, 101), quantiles.mean()
    future_means = mean + np.outer(np.sqrt(reliability), quantiles - mean)
    sample_values = np.interp(future_means, _REDUCTIONS, gains).mean(axis=1)
    sample_values -= sample_values[0]
    candidate_mask = thresholds <= quantiles[-5]
    if sample_values[-1] < max(1, 1e-3 * plan.total.value) or not candidate_mask.any():
        return None
    required = min(
        reliability[np.argmax(sample_values >= SETTLED_FRACTION * sample_values[-1])], 0.99
    )
    error_variance = quantiles.var() * (1 - required) / required

    risk = plan.candidates.forecast.risk[offers.client[candidate_mask]]
    # The effect of an action on one cause of churn is diluted by the other causes.
    affected_risk = offers.saved_direct[candidate_mask] / _PROBE_REDUCTION
    treated_risk = np.clip(risk - mean * affected_risk, 0, 1)
    risk_ratio = treated_risk.sum() / risk.sum()
    outcome_variance = np.mean(
        treated_risk * (1 - treated_risk) + risk_ratio**2 * risk * (1 - risk)
    )
    client_count = 2 * outcome_variance / (affected_risk.mean() ** 2 * error_variance)
    return ExperimentProposal(
        action,
        plan.by_action[action].value / plan.total.value if plan.total.value > 0 else 0,
        float(sample_values[-1]),
        max(round(float(f"{client_count:.2g}")), 4),
        len(risk),
    )


def _compute_switch_thresholds(plan: Plan, action: Action) -> tuple[Offers, np.ndarray]:
    """Return `action`'s offers at `_PROBE_REDUCTION`, and for each one the reduction from which it
    beats the client's other offers. Offers that need a reduction above 1 are omitted."""
    candidates, price = plan.candidates, _estimate_budget_price(plan)
    others = candidates.offers.take(
        np.flatnonzero(candidates.action_index != candidates.actions.index(action))
    )
    alternative = np.zeros(len(candidates.forecast.portfolio))
    np.maximum.at(alternative, others.client, others.value - price * others.cost)
    # Under another key, so that learned uplift does not replace the probe.
    probe_key = "probe" if action.key != "probe" else "other_probe"
    probe = action.copy_with(key=probe_key, cut=_PROBE_REDUCTION)
    offers = candidates.pricer.evaluate_offers(probe, candidates.audiences[action.key][0])
    hurdle = _PROBE_REDUCTION * (alternative[offers.client] + price * offers.cost)
    rows = np.flatnonzero(offers.value > hurdle)
    thresholds = hurdle[rows] / offers.value[rows]
    selected = select_top_indices(
        -thresholds, len(rows) if action.capacity is None else action.capacity
    )
    return offers.take(rows[selected]), thresholds[selected]


def _estimate_budget_price(plan: Plan) -> float:
    """Return the value that one unit of money yields at the margin: 1 unless the budget binds."""
    budget, offers = plan.scenario.budget, plan.candidates.offers.take(plan.rows)
    if budget is None or budget >= plan.candidates.unlimited_cost:
        return 1
    offers = offers if len(offers) else plan.candidates.offers
    returns = offers.value[offers.cost > 0] / offers.cost[offers.cost > 0]
    # A low quantile, since the optimiser spends the budget's remainder on poorer offers.
    return max(float(np.quantile(returns, 0.05 if len(plan.rows) else 1)), 1) if len(returns) else 1
