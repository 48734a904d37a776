"""Ridge logistic regression, which provides the initial scores of LightGBM and the networks.

Churn is largely linear in the logarithms of counts and days, which trees approximate inefficiently
with steps. Starting from the linear model leaves them the nonlinearities and interactions.
"""

from dataclasses import dataclass, field
from typing import Self

import numba
import numpy as np

from churnviz.features.scaling import compute_log_moments, derive_mean_and_std
from churnviz.learn.models.period_loss import PeriodLoss

L2_PENALTY = 200.0
SHRINKAGE = 0.65
"""The multiplier of the fitted slopes. It leaves the next model room to correct them."""
_NEWTON_STEP_COUNT = 5
_MAX_Z_SCORE = 5
_BLOCK_SIZE = 512
"""Rows that are transformed together, so that they stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class RidgeModel:
    mean: np.ndarray
    scale: np.ndarray
    slopes: np.ndarray
    intercept: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))

    @classmethod
    def fit(cls, features: np.ndarray, loss: PeriodLoss) -> Self:
        moments = compute_log_moments(features[:: len(features) // 10_000 + 1])
        mean, std = derive_mean_and_std(moments)
        z_scores = cls(mean, 1 / std, np.ones_like(mean)).compute_z_scores(features)
        z_scores = np.column_stack([z_scores, np.ones(len(z_scores), np.float32)])
        penalty = np.append(np.full(len(mean), L2_PENALTY), 1)
        slopes = np.zeros(len(penalty), np.float32)
        churner_weights = loss.weights[0] * loss.outcomes[0]
        for _ in range(_NEWTON_STEP_COUNT):
            gradient, hessian = loss.compute_gradients(z_scores @ slopes)
            # With rare churners a Newton step overshoots, so their curvature has a lower bound.
            hessian = np.maximum(hessian, np.minimum(-gradient, churner_weights) / 4)
            weighted = z_scores * np.sqrt(hessian)[:, None]
            curvature = weighted.T @ weighted + np.diag(penalty)
            slopes -= np.linalg.solve(curvature, gradient @ z_scores + penalty * slopes)
        slopes *= SHRINKAGE
        logits, intercept = z_scores[:, :-1] @ slopes[:-1], slopes[-1:].copy()
        for _ in range(3):
            gradient, hessian = loss.compute_gradients(logits + intercept)
            intercept -= np.clip(gradient.sum() / (hessian.sum() + 1), -1, 1)
        return cls(mean, 1 / std, slopes[:-1], intercept)

    def compute_z_scores(self, features: np.ndarray) -> np.ndarray:
        """Standardize the signed logarithms. Missing values count as the mean."""
        z_scores = np.empty(features.shape, np.float32)
        for start in range(0, len(features), _BLOCK_SIZE):
            block, logs = (
                features[start : start + _BLOCK_SIZE],
                z_scores[start : start + _BLOCK_SIZE],
            )
            np.log(np.abs(block) + 1, out=logs)
            _standardize_logs(block, self.mean, self.scale, logs)
        return z_scores

    def compute_contributions(self, features: np.ndarray) -> np.ndarray:
        """Return each feature's logit term, which is its SHAP value."""
        return self.compute_z_scores(features) * self.slopes

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        # Unlike a matrix product, the result for a row does not depend on the other rows.
        return np.einsum("ij,j->i", self.compute_z_scores(features), self.slopes) + self.intercept


@numba.njit(cache=True)
def _standardize_logs(
    features: np.ndarray, mean: np.ndarray, scale: np.ndarray, logs: np.ndarray
) -> None:
    limit = np.float32(_MAX_Z_SCORE)
    for i in range(len(logs)):
        for k in range(logs.shape[1]):
            z_score = (np.copysign(logs[i, k], features[i, k]) - mean[k]) * scale[k]
            logs[i, k] = min(max(z_score, -limit), limit) if z_score == z_score else np.float32(0)
