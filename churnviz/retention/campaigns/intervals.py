"""Intention-to-treat comparison of arms, with 95% intervals for a stratified cluster design."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from churnviz.intervals import Z, compute_wilson_interval


@dataclass(frozen=True)
class IntervalEstimate:
    value: float
    low: float
    high: float

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    def scale(self, factor: float) -> IntervalEstimate:
        return IntervalEstimate(self.value * factor, self.low * factor, self.high * factor)

    def subtract(self, other: IntervalEstimate) -> IntervalEstimate:
        """Return `self - other`, with Newcombe's interval."""
        value = self.value - other.value
        lower_margin = math.hypot(self.value - self.low, other.high - other.value)
        upper_margin = math.hypot(self.high - self.value, other.value - other.low)
        return IntervalEstimate(value, value - lower_margin, value + upper_margin)


@dataclass(frozen=True)
class ArmAssignment:
    """One entry per client. A `unit` is randomised as a whole and lies in one `stratum`."""

    treated: np.ndarray
    unit: np.ndarray
    stratum: np.ndarray
    weight: np.ndarray

    @classmethod
    def from_treated(
        cls, treated: np.ndarray, unit: np.ndarray | None = None, stratum: np.ndarray | None = None
    ) -> Self:
        client_count = len(treated)
        return cls(
            np.asarray(treated, dtype=bool),
            np.arange(client_count) if unit is None else unit,
            np.zeros(client_count, dtype=np.int64) if stratum is None else stratum,
            np.ones(client_count),
        )

    def take(self, rows: np.ndarray) -> ArmAssignment:
        return ArmAssignment(
            self.treated[rows], self.unit[rows], self.stratum[rows], self.weight[rows]
        )

    @property
    def is_comparable(self) -> bool:
        """Whether each arm has at least two units, which a variance estimate needs."""
        arms = self.unit[self.treated], self.unit[~self.treated]
        return all(len(units) and units.min() < units.max() for units in arms)


def pool_arms(assignments: Sequence[ArmAssignment]) -> ArmAssignment:
    """Pool several assignments with Mantel-Haenszel weights.

    Each then has the same weight in both arms, so that a high-risk list with a large holdout does
    not confound the effect.
    """
    unit_offset = stratum_offset = 0
    shifted = []
    for arms in assignments:
        pool_weight = arms.treated.sum() * (1 - arms.treated.mean())
        weight = (
            pool_weight
            * arms.weight
            / np.bincount(arms.treated, arms.weight)[arms.treated.astype(int)]
        )
        shifted.append(
            (arms.treated, arms.unit + unit_offset, arms.stratum + stratum_offset, weight)
        )
        unit_offset, stratum_offset = (
            unit_offset + arms.unit.max() + 1,
            stratum_offset + arms.stratum.max() + 1,
        )
    return ArmAssignment(*(np.concatenate(column) for column in zip(*shifted, strict=True)))


def estimate_rates(
    arms: ArmAssignment, outcome: np.ndarray
) -> tuple[IntervalEstimate, IntervalEstimate]:
    """Return the rate of the binary `outcome` in the holdout and in the treated arm."""
    return _estimate_rate(arms, ~arms.treated, outcome), _estimate_rate(arms, arms.treated, outcome)


def estimate_means(
    arms: ArmAssignment, amount: np.ndarray
) -> tuple[IntervalEstimate, IntervalEstimate]:
    """Return the mean of `amount` in the holdout and in the treated arm."""
    arm_means = (
        _estimate_mean(arms.take(rows), amount[rows]) for rows in (~arms.treated, arms.treated)
    )
    control, treated = (
        IntervalEstimate(mean, mean - half_width, mean + half_width)
        for mean, half_width in arm_means
    )
    return control, treated


def estimate_risk_reduction(
    control: IntervalEstimate, treated: IntervalEstimate
) -> IntervalEstimate | None:
    """Return the relative risk reduction `1 - treated / control`; None if `control` is 0.

    The interval covers each ratio r for which the interval of `treated - r * control` contains 0.
    """
    if control.value <= 0:
        return None
    product = control.value * treated.value
    low, high = (bound * (2 * treated.value - bound) for bound in (treated.low, treated.high))
    control_low, control_high = (
        bound * (2 * control.value - bound) for bound in (control.low, control.high)
    )
    min_ratio = (
        low / (product + math.sqrt(max(product**2 - low * control_high, 0))) if low > 0 else 0.0
    )
    max_ratio = (product + math.sqrt(max(product**2 - high * control_low, 0))) / control_low
    return IntervalEstimate(1 - treated.value / control.value, 1 - max_ratio, 1 - min_ratio)


def _estimate_rate(arms: ArmAssignment, rows: np.ndarray, outcome: np.ndarray) -> IntervalEstimate:
    """Return the rate with Wilson's interval at the arm's effective sample size."""
    arm = arms.take(rows)
    rate, half_width = _estimate_mean(arm, outcome[rows])
    rate = min(max(rate, 0.0), 1.0)
    # With zero variance, the effective sample size is the number of units.
    effective_n = (
        rate * (1 - rate) * (Z / half_width) ** 2 if half_width > 1e-9 else len(np.unique(arm.unit))
    )
    return IntervalEstimate(rate, *compute_wilson_interval(rate, effective_n))


def _estimate_mean(arm: ArmAssignment, values: np.ndarray) -> tuple[float, float]:
    """Return the arm's mean and its interval's half-width."""
    mean, variance, degrees_of_freedom = estimate_variance(arm, values)
    return mean, float(stdtrit(degrees_of_freedom, 0.975) * math.sqrt(variance))


def estimate_variance(arm: ArmAssignment, values: np.ndarray) -> tuple[float, float, float]:
    """Return the arm's mean, its variance from the units within strata, and degrees of freedom."""
    mean = float(np.average(values, weights=arm.weight))
    share = np.bincount(arm.unit, arm.weight) / arm.weight.sum()
    unit_mask = share > 0
    influence = np.bincount(arm.unit, arm.weight * (values - mean))[unit_mask] / arm.weight.sum()
    stratum = np.zeros(len(share), dtype=np.int64)
    stratum[arm.unit] = arm.stratum
    share, stratum = share[unit_mask], stratum[unit_mask]
    stratum_size = np.bincount(stratum)[stratum]
    # A singleton stratum is centred on the arm's mean, which is conservative.
    stratum_mean = np.where(
        stratum_size > 1, np.bincount(stratum, influence)[stratum] / stratum_size, 0
    )
    squares = (influence - stratum_mean) ** 2 * stratum_size / np.maximum(stratum_size - 1, 1)
    # Leverage correction: a large unit biases its own residual towards zero.
    variance = np.sum(squares * (1 - 1 / len(share)) / (1 - share))
    # Unequal unit sizes reduce the degrees of freedom.
    effective_unit_count = 1 / np.sum(share**2)
    degrees_of_freedom = max(
        effective_unit_count * np.mean(np.maximum(stratum_size - 1, 0.5) / stratum_size), 1
    )
    return mean, float(variance), float(degrees_of_freedom)
