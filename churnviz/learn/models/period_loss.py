"""The logistic loss with a free intercept for each period, which all models minimize.

A period's churn rate also reflects who was at risk in it: many contracts may end in one month. With
that rate as a fixed offset, the trees would learn to cancel the effect of a contract's end, and
early stopping would stop at an error in the validation period's level.

Under the inactivity rule, a client with one active day nearly churned. So one logit can predict
several nested outcomes, each with its own intercepts (proportional odds). That lowers its variance.
"""

from typing import Self

import numpy as np
from scipy.special import logit

from churnviz.features.matrix import FeatureMatrix
from churnviz.learn.sampling import PRIOR_CHURNER_COUNT, TrainingSample

ACTIVE_DAY_LIMITS = (1, 2, 4)
"""The outcomes besides churn: at most this many active days in the period."""
_MAX_OUTCOME_RATE = 0.97


class PeriodLoss:
    """Each call takes the logits of the rows, and moves the intercepts by one Newton step."""

    def __init__(
        self, outcomes: np.ndarray, sample: TrainingSample, period: np.ndarray, is_free: np.ndarray
    ) -> None:
        """`outcomes` is [outcome, row], churn first. `is_free` marks periods with intercepts."""
        rates = (outcomes @ sample.weight + 0.5) / (sample.weight.sum() + 1)
        # A commoner outcome has a larger gradient, which must not drown that of churn.
        variances = rates * (1 - rates)
        shares = np.minimum(variances[0] / variances, 1)
        self.outcomes = outcomes.astype(np.float32)
        self.weights = (shares[:, None] / shares.sum() * sample.weight).astype(np.float32)
        self._offsets = (sample.offset + logit(rates)[:, None] - logit(rates[0])).astype(np.float32)
        self._period = period
        # Only churn's offsets are by period already, so the other intercepts have a weak prior.
        precisions = np.append(PRIOR_CHURNER_COUNT, np.ones(len(rates) - 1))
        self._prior_precisions = precisions[:, None] / shares.sum()
        self._is_free = np.vstack([is_free, np.ones((len(rates) - 1, len(is_free)), bool)])
        self._intercepts = np.zeros(self._is_free.shape, np.float32)

    @classmethod
    def from_sample(
        cls, matrix: FeatureMatrix, sample: TrainingSample, *, is_ordinal: bool = False
    ) -> Self:
        """`is_ordinal` adds the nested outcomes, if the churn rule has any."""
        label, cutoff, shock = (
            matrix.rows[name].to_numpy()[sample.rows] for name in ("label", "cutoff", "shock")
        )
        outcomes = [label == 1]
        if is_ordinal and matrix.data.rule.kind == "inactivity":
            active_days = np.expm1(matrix.rows["activity"].to_numpy()[sample.rows]).round()
            for limit in ACTIVE_DAY_LIMITS:
                outcome = outcomes[0] | (active_days <= limit)
                rate = np.average(outcome, weights=sample.weight)
                if rate < _MAX_OUTCOME_RATE and (outcome != outcomes[-1]).any():
                    outcomes.append(outcome)
        period = np.unique(cutoff, return_inverse=True)[1]
        # A free intercept would absorb the effect of a shock, which the model should learn.
        return cls(np.array(outcomes), sample, period, np.bincount(period, shock) == 0)

    def get_offsets(self) -> np.ndarray:
        """Return [outcome, row]: what is added to a model's logits."""
        return self._offsets + self._intercepts.take(self._period, axis=1)

    def compute_gradients(
        self, logits: np.ndarray, _: object = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the Hessian by row, as LightGBM's objective does."""
        gradient, hessian = self._update_intercepts(logits)
        # Churn's mean intercept stays 0, so the model's level is that of the sample's offsets.
        if self._is_free[0].any():
            self._intercepts[0, self._is_free[0]] -= self._intercepts[0, self._is_free[0]].mean()
        return gradient, hessian

    def fit_intercepts(self, logits: np.ndarray) -> None:
        for _ in range(3):
            self.compute_gradients(logits)

    def _update_intercepts(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        risk = 1 / (1 + np.exp(-(logits.astype(np.float32) + self.get_offsets()).clip(-30, 30)))
        gradient, hessian = self.weights * (risk - self.outcomes), self.weights * risk * (1 - risk)
        error, curvature = (
            np.array([np.bincount(self._period, values) for values in by_outcome])
            for by_outcome in (gradient, hessian)
        )
        prior = self._prior_precisions
        step = (error + prior * self._intercepts) / (curvature + prior)
        self._intercepts -= self._is_free * step.clip(-1, 1)
        return gradient.sum(axis=0), hessian.sum(axis=0)

    def compute_metric(self, logits: np.ndarray, _: object) -> tuple[str, float, bool]:
        for _step in range(1 if self._intercepts.any() else 4):
            self._update_intercepts(logits)
        logits = logits.astype(np.float32) + self.get_offsets()
        losses = np.log(1 + np.exp(logits.clip(max=30))) - self.outcomes * logits
        return "loss", float((self.weights * losses).sum(dtype=np.float64)), False
