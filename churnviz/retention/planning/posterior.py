"""The prior and the posterior of an action's relative risk reduction, on a fixed grid."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

REDUCTION_GRID = np.concatenate([np.arange(-10, -1, 0.1), np.arange(-999.5, 1000) / 1000])
_CELL_WIDTH = np.gradient(REDUCTION_GRID)
_LOG_RISK_RATIO = np.log1p(-REDUCTION_GRID)

PRIOR_DISCOUNT = 0.9
"""The centre of the prior's main component, as a multiple of the assumed reduction."""
PRIOR_WIDTH = 0.35
"""The standard deviation of that component, as a multiple of the assumed reduction."""
_MIN_PRIOR_SCALE = 0.04
_NULL_WEIGHT, _NULL_WIDTH = 0.2, 0.2
_OUTLIER_WEIGHT, _OUTLIER_SCALE = 0.05, 0.3
_DISPERSION_PRIOR_COUNT = 5
"""A trial's dispersion is shrunk towards 1 with the weight of this many churners per arm."""


@dataclass(frozen=True)
class ArmOutcome:
    """The sufficient statistics of one arm of a trial."""

    churner_count: float
    exposure: float
    """The sum of the members' frozen risks."""
    residual_variance: float
    """The sum over randomisation units of (churners - expected churners) squared."""

    @classmethod
    def from_members(cls, churned: np.ndarray, risk: np.ndarray, unit: np.ndarray) -> Self:
        expected = np.minimum(risk * churned.sum() / risk.sum(), 1)
        residuals = np.bincount(unit, churned - expected)
        # Fitting the arm's level removes each unit's share of the exposure from its variance.
        leverage = np.minimum(np.bincount(unit, risk) / risk.sum(), 0.5)
        variance = np.sum(residuals**2 / (1 - leverage))
        return cls(float(churned.sum()), float(risk.sum()), float(variance))


@dataclass(frozen=True)
class EffectTrial:
    """Two arms whose members had the same holdout probability.

    Given the total churner count, the treated arm's count is binomial, with odds of the risk ratio
    times the ratio of exposures. An error in the level of the frozen risks therefore cancels.
    """

    treated: ArmOutcome
    holdout: ArmOutcome

    @property
    def dispersion(self) -> float:
        """The score's variance relative to Poisson counts: below 1 where the frozen risk predicts
        who churns, above 1 where the members of a unit churn together."""
        arms = self.treated, self.holdout
        weights = self.holdout.exposure**2, self.treated.exposure**2
        observed = [arm.residual_variance + _DISPERSION_PRIOR_COUNT for arm in arms]
        poisson = [arm.churner_count + _DISPERSION_PRIOR_COUNT for arm in arms]
        return float(np.dot(weights, observed) / np.dot(weights, poisson))

    @property
    def information(self) -> float:
        """The Fisher information about the log risk ratio, at no effect."""
        share = self.treated.exposure / (self.treated.exposure + self.holdout.exposure)
        churner_count = self.treated.churner_count + self.holdout.churner_count
        return churner_count * share * (1 - share) / self.dispersion

    def compute_log_likelihood(self) -> np.ndarray:
        """Return the quasi-likelihood of each value in `REDUCTION_GRID`."""
        treated, holdout = self.treated, self.holdout
        log_total = np.log((1 - REDUCTION_GRID) * treated.exposure + holdout.exposure)
        churner_count = treated.churner_count + holdout.churner_count
        log_likelihood = treated.churner_count * _LOG_RISK_RATIO - churner_count * log_total
        return log_likelihood / self.dispersion


@dataclass(frozen=True, eq=False)
class EffectPosterior:
    """A distribution over `REDUCTION_GRID`. Without any trial, it is the prior."""

    log_density: np.ndarray
    """Unnormalised."""
    information: float = 0

    @classmethod
    def from_assumption(cls, reduction: float) -> Self:
        """Return the prior of an action that is quoted or assumed to have this `reduction`.

        It mixes the discounted figure, no effect, and a heavy tail that lets enough data overrule
        a figure that is wrong by any amount.
        """

        def compute_normal_density(mean: float, deviation: float) -> np.ndarray:
            z_score = (REDUCTION_GRID - mean) / deviation
            return np.exp(-(z_score**2) / 2) / (deviation * np.sqrt(2 * np.pi))

        scale = max(abs(reduction), _MIN_PRIOR_SCALE)
        main = compute_normal_density(PRIOR_DISCOUNT * reduction, PRIOR_WIDTH * scale)
        null = compute_normal_density(0, _NULL_WIDTH * scale)
        # Student's t with 4 degrees of freedom.
        outlier = 0.375 / _OUTLIER_SCALE * (1 + (REDUCTION_GRID / _OUTLIER_SCALE) ** 2 / 4) ** -2.5
        main_weight = 1 - _NULL_WEIGHT - _OUTLIER_WEIGHT
        return cls(np.log(main_weight * main + _NULL_WEIGHT * null + _OUTLIER_WEIGHT * outlier))

    def add_trials(self, trials: Iterable[EffectTrial]) -> EffectPosterior:
        log_density, information = self.log_density, self.information
        for trial in trials:
            log_density = log_density + trial.compute_log_likelihood()
            information += trial.information
        return EffectPosterior(log_density, information)

    @cached_property
    def probability(self) -> np.ndarray:
        mass = np.exp(self.log_density - self.log_density.max()) * _CELL_WIDTH
        return mass / mass.sum()

    @cached_property
    def mean(self) -> float:
        return float(self.probability @ REDUCTION_GRID)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The equal-tailed 95% credible interval."""
        low, high = self.compute_quantiles(np.array([0.025, 0.975]))
        return float(low), float(high)

    @cached_property
    def deviation(self) -> float:
        """Half the central 68% interval: a standard deviation that ignores the heavy tail."""
        return float(np.ptp(self.compute_quantiles(np.array([0.16, 0.84])))) / 2

    @property
    def is_prior_dominant(self) -> bool:
        """Whether the trials supply less than half of the posterior's precision."""
        low, high = self.compute_quantiles(np.array([0.16, 0.84]))
        log_ratio_deviation = (np.log1p(-low) - np.log1p(-high)) / 2
        return bool(self.information * log_ratio_deviation**2 < 0.5)

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.interp(levels, self.probability.cumsum() - self.probability / 2, REDUCTION_GRID)
