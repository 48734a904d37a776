"""Power analysis of a drawn holdout: the detectable effect and the required sample size."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
from scipy.special import stdtrit

from churnviz.intervals import Z
from churnviz.retention.campaigns.intervals import ArmAssignment, estimate_variance

_NORMAL = NormalDist()
_TARGET_POWER = 0.80


@dataclass(frozen=True)
class ArmPrecision:
    """The variance of an arm's churn rate, by component."""

    outcome_factor: float
    """Multiplies one client's outcome variance: the design effect over the arm's size."""
    risk_variance: float
    """From the differences in risk between the units of a stratum."""
    critical_value: float

    @classmethod
    def from_arm(cls, arm: ArmAssignment, risks: np.ndarray, correlation: float) -> Self:
        peer_count = float(np.bincount(arm.unit)[arm.unit].mean()) - 1
        _, risk_variance, degrees_of_freedom = estimate_variance(arm, risks)
        effective_count = arm.weight.sum() ** 2 / np.sum(arm.weight**2)
        outcome_factor = (1 + peer_count * correlation) / effective_count
        return cls(outcome_factor, risk_variance, float(stdtrit(degrees_of_freedom, 0.975)))


@dataclass(frozen=True)
class PowerAnalysis:
    """For a two-sided test at the 5% level, with a target power of 80%."""

    client_count: int
    mean_risk: float
    mean_squared_risk: float
    arms: tuple[ArmPrecision, ...]
    """The holdout and the treated; empty if an arm has too few units for any test."""

    @classmethod
    def from_draw(cls, risks: np.ndarray, arms: ArmAssignment, correlation: float = 0.0) -> Self:
        """`correlation` is that of outcomes within a unit, given the clients' `risks`."""
        masks = (~arms.treated, arms.treated) if arms.is_comparable else ()
        precisions = (ArmPrecision.from_arm(arms.take(m), risks[m], correlation) for m in masks)
        return cls(len(risks), float(risks.mean()), float(np.mean(risks**2)), tuple(precisions))

    def compute_power(self, reduction: float) -> float:
        """Return the probability of the verdict "worked" at a relative risk `reduction`."""
        if not self.arms:
            return 0.0
        variances = self._compute_variances(reduction)
        half_width = math.sqrt(variances @ [arm.critical_value**2 for arm in self.arms])
        return _NORMAL.cdf((reduction * self.mean_risk - half_width) / math.sqrt(variances.sum()))

    @property
    def detectable_reduction(self) -> float | None:
        """The minimum detectable risk reduction; None if even 100% is not detectable."""
        reductions = (thousandths / 1000 for thousandths in range(1, 1001))
        return next((r for r in reductions if self.compute_power(r) >= _TARGET_POWER), None)

    def compute_sample_size(self, reduction: float) -> int | None:
        """Return the client count that a similar list needs to detect `reduction`."""
        effect = reduction * self.mean_risk
        if effect <= 0 or not self.arms:
            return None
        variance = self._compute_variances(reduction).sum()
        scale = variance * ((Z + _NORMAL.inv_cdf(_TARGET_POWER)) / effect) ** 2
        # The normal approximation is too low for few units, so never contradict `compute_power`.
        minimum = self.client_count + 1 if self.compute_power(reduction) < _TARGET_POWER else 0
        return max(math.ceil(self.client_count * scale), minimum)

    def _compute_variances(self, reduction: float) -> np.ndarray:
        variances = [
            (ratio * self.mean_risk - ratio**2 * self.mean_squared_risk) * arm.outcome_factor
            + ratio**2 * arm.risk_variance
            for ratio, arm in zip((1, 1 - reduction), self.arms, strict=True)
        ]
        return np.maximum(variances, 1e-18)
