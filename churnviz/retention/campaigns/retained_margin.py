"""The margin that a treated arm retained against its holdout, and sums of such comparisons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from churnviz.intervals import Z, compute_wilson_interval
from churnviz.retention.campaigns.intervals import (
    ArmAssignment,
    IntervalEstimate,
    estimate_variance,
)

_PRIOR_DEGREES_OF_FREEDOM = 2
"""The weight of the binomial variance in an arm's variance estimate."""


@dataclass(frozen=True)
class ArmLoss:
    value: float
    """The members' total value if none of them churns. A holdout's mirrors the treated arm."""
    loss_rate: float
    """The fraction of `value` that churn removed."""
    standard_error: float
    """Of `loss_rate`."""
    degrees_of_freedom: float
    unit_count: int

    @classmethod
    def from_arm(cls, arm: ArmAssignment, value: np.ndarray, loss: np.ndarray) -> Self:
        rate, variance, degrees = estimate_variance(replace(arm, weight=arm.weight * value), loss)
        unit_count = int(np.count_nonzero(np.bincount(arm.unit)))
        return cls(float(arm.weight @ value), rate, math.sqrt(variance), degrees, unit_count)


@dataclass(frozen=True)
class MarginComparison:
    treated: ArmLoss
    holdout: ArmLoss

    @property
    def retained_margin(self) -> float:
        return (self.holdout.loss_rate - self.treated.loss_rate) * self.treated.value


def compare_margins(
    arms: ArmAssignment, value: np.ndarray, loss: np.ndarray
) -> MarginComparison | None:
    """Compare the arms on `loss`, the fraction of each member's `value` that churn removed.

    Return None if an arm has fewer than two units with a positive `value`.
    """
    positive_mask = value > 0
    if not arms.take(positive_mask).is_comparable:
        return None
    masks = positive_mask & arms.treated, positive_mask & ~arms.treated
    return MarginComparison(*(ArmLoss.from_arm(arms.take(m), value[m], loss[m]) for m in masks))


def sum_retained_margins(groups: Sequence[Sequence[MarginComparison]]) -> IntervalEstimate:
    """Return the total with its 95% interval. The comparisons of one group share a holdout.

    Each comparison is weighted by its treated value alone, which is fixed before its outcomes. The
    sum therefore stays unbiased when earlier results decide later lists and holdout sizes.
    """
    treated = [(c.treated.value, c.treated) for group in groups for c in group]
    holdouts = [(sum(c.treated.value for c in group), group[0].holdout) for group in groups]
    difference = _pool_loss_rates(holdouts).subtract(_pool_loss_rates(treated))
    return difference.scale(sum(weight for weight, _ in treated))


def _pool_loss_rates(weighted_arms: list[tuple[float, ArmLoss]]) -> IntervalEstimate:
    """Return the weighted mean of independent rates, with Wilson's interval."""
    weights, rates, errors, degrees, unit_counts = np.array(
        [
            (weight, arm.loss_rate, arm.standard_error, arm.degrees_of_freedom, arm.unit_count)
            for weight, arm in weighted_arms
        ]
    ).T
    weights = weights / weights.sum()
    rate, variances = float(np.clip(weights @ rates, 0, 1)), (weights * errors) ** 2
    variance, effective_n = variances.sum(), 1 / np.sum(weights**2 / unit_counts)
    if variance > 1e-18:
        satterthwaite = variance**2 / np.sum(variances**2 / degrees)
        # A few churners lose nearly equal fractions of their value, so a small arm in which nobody
        # (or everybody) stayed has a variance near 0. Shrink it towards the binomial variance.
        prior_weight = _PRIOR_DEGREES_OF_FREEDOM / (satterthwaite + _PRIOR_DEGREES_OF_FREEDOM)
        variance += prior_weight * max(rate * (1 - rate) / effective_n - variance, 0)
        effective_n = rate * (1 - rate) * (Z / stdtrit(satterthwaite, 0.975)) ** 2 / variance
    return IntervalEstimate(rate, *compute_wilson_interval(rate, float(effective_n)))
