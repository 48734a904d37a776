"""Cross-fitted AIPW and the DR-learner, shared by policy impact and uplift.

An effect is the treated outcome minus the untreated one. No row is predicted by a model that was
trained on it or on another row of its group.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from churnviz.data.folds import assign_folds
from churnviz.errors import InputError
from churnviz.intervals import Z

MIN_PROPENSITY = 0.02
"""A row violates overlap if its propensity is closer than this to 0 or 1."""
MAX_NO_OVERLAP_FRACTION = 0.05
_MIN_SPLIT_CHI_SQUARED = 12.0

_LIGHTGBM_PARAMS = {
    "learning_rate": 0.15,
    "num_leaves": 8,
    "max_bin": 63,
    "bin_construct_sample_cnt": 5_000,
    "enable_bundle": False,
    "lambda_l2": 10.0,
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}


class OverlapError(InputError):
    """The treated and untreated rows differ too much to be compared."""


@dataclass(frozen=True)
class EffectEstimate:
    value: float
    error: float
    """The standard error. `low` and `high` bound the 95% interval."""

    @property
    def low(self) -> float:
        return self.value - Z * self.error

    @property
    def high(self) -> float:
        return self.value + Z * self.error


class BinnedFeatures:
    """Features that LightGBM bins once, for many models on subsets of the rows."""

    def __init__(self, features: np.ndarray, seed: int) -> None:
        self._seed, self._params = seed, _LIGHTGBM_PARAMS | {"seed": seed}
        self._dataset = lightgbm.Dataset(features, params=self._params).construct()

    def fit_booster(
        self, mask: np.ndarray, y: np.ndarray, weights: np.ndarray, rounds: int = 0, **params: Any
    ) -> lightgbm.Booster:
        """Fit `rounds` small trees on the rows in `mask`. If 0, use early stopping on 20% of them.

        `y` and `weights` have a value for every row.
        """

        def select_rows(indices: np.ndarray) -> lightgbm.Dataset:
            subset = self._dataset.subset(indices.tolist()).construct()
            return subset.set_label(y[indices]).set_weight(weights[indices])

        params, rows = self._params | params, np.flatnonzero(mask)
        if not rounds and len(rows) >= 50:
            is_valid = np.random.default_rng(self._seed).permutation(len(rows)) % 5 == 0
            train, valid = select_rows(rows[~is_valid]), select_rows(rows[is_valid])
            stop = lightgbm.early_stopping(6, verbose=False)
            rounds = lightgbm.train(params, train, 120, [valid], callbacks=[stop]).best_iteration
        return lightgbm.train(params, select_rows(rows), max(rounds, 1))


@dataclass(frozen=True, eq=False)
class CrossFit:
    """The rows and their out-of-fold predictions."""

    features: np.ndarray
    treated: np.ndarray
    outcome: np.ndarray
    weights: np.ndarray
    fold: np.ndarray
    propensity: np.ndarray
    is_randomised: bool
    untreated: np.ndarray
    """The expected outcome without treatment."""
    treated_outcome: np.ndarray
    seed: int
    binned: BinnedFeatures

    @property
    def scores(self) -> np.ndarray:
        """AIPW pseudo-outcomes, whose mean over a subgroup estimates that subgroup's effect."""
        probability = self.propensity
        if not self.is_randomised:
            probability = probability.clip(MIN_PROPENSITY, 1 - MIN_PROPENSITY)
        correction = np.where(
            self.treated,
            (self.outcome - self.treated_outcome) / probability,
            (self.untreated - self.outcome) / (1 - probability),
        )
        return self.treated_outcome - self.untreated + correction

    def average_effect(
        self, clusters: ArrayLike | None = None, where: ArrayLike | None = None
    ) -> EffectEstimate:
        """Estimate the average treatment effect in the mask `where`, with errors by `clusters`."""
        rows = self._select_rows(where)
        self._require_overlap(np.minimum(self.propensity, 1 - self.propensity)[rows])
        return _estimate_ratio(self.weights * self.scores, self.weights, rows, clusters)

    def effect_on_treated(
        self, clusters: ArrayLike | None = None, where: ArrayLike | None = None
    ) -> EffectEstimate:
        """Estimate the average effect on the treated, which needs overlap for treated rows only."""
        rows = self._select_rows(where)
        self._require_overlap(1 - self.propensity[rows & self.treated])
        probability = (
            self.propensity if self.is_randomised else self.propensity.clip(max=1 - MIN_PROPENSITY)
        )
        counts = self.weights * self.treated
        odds = self.weights * ~self.treated * probability / (1 - probability)
        # Normalising `odds` to the treated total cancels a constant bias in the outcome model.
        odds *= counts[rows].sum() / odds[rows].sum()
        return _estimate_ratio(
            (counts - odds) * (self.outcome - self.untreated), counts, rows, clusters
        )

    def relative_effect_model(self, where: ArrayLike | None = None) -> lightgbm.Booster:
        """Fit the DR-learner for a binary outcome, relative to its mean probability in both arms.

        Relative effects have the same variance per expected event at any risk, so each split must
        pass a chi-squared threshold, and without heterogeneity the model is constant. The model's
        columns are the features, then the expected untreated outcome.
        """
        rows = self._select_rows(where)
        probability = ((self.untreated + self.treated_outcome) / 2).clip(min=1e-4)
        y, weights = self.scores / probability, self.weights * probability * rows
        noise = np.sum((weights * (y - np.average(y, weights=weights))) ** 2) / weights.sum()
        return self._binned_with_outcome.fit_booster(
            rows,
            y,
            weights,
            rounds=30,
            min_gain_to_split=_MIN_SPLIT_CHI_SQUARED * noise,
            min_sum_hessian_in_leaf=max(15, weights.sum() / 100),
        )

    @cached_property
    def _binned_with_outcome(self) -> BinnedFeatures:
        return BinnedFeatures(np.column_stack([self.features, self.untreated]), self.seed)

    def _select_rows(self, where: ArrayLike | None) -> np.ndarray:
        rows = np.ones(len(self.fold), bool) if where is None else np.asarray(where, dtype=bool)
        if self.treated[rows].all() or not self.treated[rows].any():
            raise OverlapError("An effect needs both treated and untreated clients.")
        return rows

    def _require_overlap(self, margin: np.ndarray) -> None:
        fraction = np.mean(margin < MIN_PROPENSITY)
        if fraction > MAX_NO_OVERLAP_FRACTION and not self.is_randomised:
            raise OverlapError(
                f"{fraction:.0%} of these clients have no comparable client in the other arm,"
                "so their effect cannot be estimated."
            )


def cross_fit(
    features: pd.DataFrame | np.ndarray,
    treated: ArrayLike,
    outcome: ArrayLike,
    *,
    propensity: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    fold_count: int = 5,
    seed: int = 0,
) -> CrossFit:
    """Fit the outcome models, and a propensity model unless `propensity` is given.

    `features` are numeric, pre-treatment, and NaN where unknown. Rows with the same value in
    `groups` share a fold. `weights` are inverse sampling probabilities.
    """
    x = np.asarray(features, dtype=np.float32)
    arm, y = np.asarray(treated, dtype=bool), np.asarray(outcome, dtype=float)
    if not np.isfinite(y).all():
        raise InputError("An effect needs an outcome for every row.")
    w = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=float)
    fold = assign_folds(arm, np.arange(len(arm)) if groups is None else groups, fold_count, seed)
    if any(np.count_nonzero(np.bincount(fold[side])) < 2 for side in (arm, ~arm)):
        raise OverlapError("An effect needs at least two treated and two untreated clients.")
    binned = BinnedFeatures(x, seed)

    def predict_out_of_fold(target: np.ndarray, usable: np.ndarray) -> np.ndarray:
        objective = "binary" if np.isin(target, (0, 1)).all() else "regression"
        predicted = np.empty(len(y))
        for index in np.unique(fold):
            mask = fold == index
            model = binned.fit_booster(usable & ~mask, target, w, objective=objective)
            predicted[mask] = predict_booster(model, x[mask])
        return predicted

    if propensity is None:
        probability = predict_out_of_fold(arm, np.ones_like(arm))
    else:
        probability = np.broadcast_to(np.asarray(propensity, dtype=float), y.shape)
        if not ((probability > 0) & (probability < 1)).all():
            raise OverlapError("Every client's propensity must be strictly between 0 and 1.")
    means = predict_out_of_fold(y, ~arm), predict_out_of_fold(y, arm)
    return CrossFit(x, arm, y, w, fold, probability, propensity is not None, *means, seed, binned)


def predict_booster(model: lightgbm.Booster, x: np.ndarray) -> np.ndarray:
    return np.asarray(model.predict(x, num_threads=1))


def _estimate_ratio(
    terms: np.ndarray, counts: np.ndarray, rows: np.ndarray, clusters: ArrayLike | None
) -> EffectEstimate:
    terms, counts = terms[rows], counts[rows]
    value = terms.sum() / counts.sum()
    influence = (terms - value * counts) / counts.sum()
    if clusters is not None:
        influence = np.bincount(pd.factorize(np.asarray(clusters)[rows])[0], influence)
    if len(influence) < 2:
        raise OverlapError("An interval needs at least two clusters.")
    return EffectEstimate(
        float(value), float(np.sqrt((influence**2).sum() * len(influence) / (len(influence) - 1)))
    )
