"""Converts model logits to calibrated probabilities."""

from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.optimize import brentq, minimize
from scipy.special import expit

_SLOPE_PRIOR_PRECISION = 5.0
"""The precision of the Gaussian prior on the slope, whose mean is 1. It matters on tiny data."""


class CalibratedEnsemble(BaseModel):
    """A weighted sum of model logits, each averaged over seeds, plus an intercept."""

    weights: dict[str, float]
    intercept: float = 0.0

    @classmethod
    def from_members(cls, *names: str) -> Self:
        """Return the ensemble with equal weights."""
        return cls(weights=dict.fromkeys(names, 1 / len(names)))

    def compute_logit(self, logits: dict[str, np.ndarray]) -> np.ndarray:
        terms = [weight * logits[name].astype(np.float64) for name, weight in self.weights.items()]
        return np.sum(terms, axis=0) + self.intercept

    def compute_risk(self, logits: dict[str, np.ndarray]) -> np.ndarray:
        return expit(self.compute_logit(logits))

    def fit_platt_scaling(
        self, logits: dict[str, np.ndarray], label: np.ndarray, weight: np.ndarray
    ) -> Self:
        """Return a calibrated copy. The slope stays positive, which preserves the ranking."""
        logit = self.compute_logit(logits)
        centre, total_weight = np.average(logit, weights=weight), weight.sum(dtype=np.float64)

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            scaled, deviation = parameters[0] * (logit - centre) + parameters[1], parameters[0] - 1
            error = weight * (expit(scaled) - label)
            value = weight @ (np.logaddexp(0, scaled) - label * scaled)
            value += _SLOPE_PRIOR_PRECISION * deviation**2 / 2
            gradient = [error @ (logit - centre) + _SLOPE_PRIOR_PRECISION * deviation, error.sum()]
            return value / total_weight, np.array(gradient) / total_weight

        bounds = [(0.05, 20), (-20, 20)]
        slope, intercept = minimize(compute_loss, [1, centre], jac=True, bounds=bounds, tol=1e-10).x
        weights = {name: slope * model_weight for name, model_weight in self.weights.items()}
        return type(self)(weights=weights, intercept=slope * (self.intercept - centre) + intercept)

    def shift_intercept(self, shift: float) -> Self:
        return type(self)(weights=self.weights, intercept=self.intercept + shift)


def find_logit_shift(logits: np.ndarray, rate: float) -> float:
    """Return the constant to add to `logits` for their risks to have the mean `rate`."""
    bounded = logits.clip(-40, 40)
    return brentq(lambda shift: expit(bounded + shift).mean() - rate, -80, 80, xtol=1e-10)
