"""Uplift models: who responds to an action, learned from campaigns with cross-fitting."""

from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd

from churnviz.causal.doubly_robust import cross_fit, predict_booster
from churnviz.data.dataset import Dataset
from churnviz.data.timestamps import DAY
from churnviz.features.snapshot import build_timeline_features
from churnviz.features.spec import choose_feature_spec
from churnviz.features.timeline import Timeline

_MAX_CUTOFFS = 24
_MAX_DRIVERS = 3
_MAX_SLOPE = 2.0


class UpliftFeatureBuilder:
    """Builds the churn models' client features at any cutoff."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._spec = data, choose_feature_spec(data)
        self._timeline = Timeline.from_dataset(data, self._spec)

    def build_features(self, nodes: np.ndarray, times: np.ndarray) -> pd.DataFrame:
        """Return one row per node, from data before its time, with titles as column names.

        Nearby times share a cutoff.
        """
        days = times // DAY * DAY
        cutoffs = np.unique(days)
        if len(cutoffs) > _MAX_CUTOFFS:
            quantiles = np.arange(_MAX_CUTOFFS) / _MAX_CUTOFFS
            cutoffs = np.unique(np.quantile(days, quantiles, method="lower"))
        cutoff_index = np.searchsorted(cutoffs, days, side="right") - 1
        tables = []
        for index, cutoff in enumerate(cutoffs.tolist()):
            view = self._data.before(cutoff)
            rows = np.flatnonzero((cutoff_index == index) & (nodes < len(view.nodes)))
            if len(rows):
                unique_nodes, inverse = np.unique(nodes[rows], return_inverse=True)
                timeline = self._timeline.truncate_at(cutoff)
                own, exits = build_timeline_features(view, timeline, unique_nodes, self._spec)
                block = own.add_block(exits)
                tables.append(block.to_frame().iloc[inverse].set_axis(rows))
        table = pd.concat(tables).reindex(range(len(nodes)))
        return table.set_axis([feature.title for feature in block.features], axis="columns")


@dataclass(frozen=True, eq=False)
class UpliftModel:
    """Predicts the risk reduction: the fraction of a client's risk that the action removes."""

    model: lightgbm.Booster
    untreated_model: lightgbm.Booster
    calibration: tuple[float, float]
    """The slope and intercept from predicted reductions to those observed out of fold."""
    held_out_reduction: np.ndarray
    """For each member, from a model trained without them and their community."""
    risk: np.ndarray
    """Each member's prior risk, or if unknown the prediction from the other folds' holdout."""
    forecast: np.ndarray
    """The churn prediction, independent of the member's arm, that is used for variance reduction.
    """

    def predict_reduction(self, features: np.ndarray, risk: np.ndarray) -> np.ndarray:
        features = np.column_stack([features, risk])
        untreated = predict_booster(self.untreated_model, features)
        reduction = _predict_reduction(self.model, features, untreated)
        return np.polyval(self.calibration, reduction).clip(-1, 1)

    def list_drivers(self, labels: list[str]) -> list[str]:
        gain = pd.Series(self.model.feature_importance("gain"), [*labels, "Risk", "Risk"])
        gain = gain.groupby(level=0).sum()
        return gain[gain > 0.1 * gain.sum()].nlargest(_MAX_DRIVERS).index.tolist()


def fit_uplift_model(features: np.ndarray, members: pd.DataFrame, seed: int = 0) -> UpliftModel:
    """Fit a DR-learner to the risk reduction. If that is constant, uplift ranks as risk does.

    `members` has the columns `treated`, `left`, `chance` (the holdout probability), `risk` (before
    the campaign; NaN if unknown) and `group` (kept within one fold).
    """
    treated, holdout_probability = members["treated"].to_numpy(), members["chance"].to_numpy()
    fit = cross_fit(
        np.column_stack([features, members["risk"]]),
        treated,
        members["left"],
        propensity=1 - holdout_probability,
        groups=members["group"],
        seed=seed,
    )
    reduction = np.empty(len(members))
    for fold in np.unique(fit.fold):
        mask = fit.fold == fold
        reduction[mask] = _predict_reduction(
            fit.relative_effect_model(~mask), fit.features[mask], fit.untreated[mask]
        )
    risk = np.where(members["risk"].isna(), fit.untreated, members["risk"]).clip(min=1e-4)
    return UpliftModel(
        fit.relative_effect_model(),
        fit.binned.fit_booster(~treated, fit.outcome, fit.weights, objective="binary"),
        _fit_calibration(reduction, -fit.scores, risk),
        reduction,
        risk,
        holdout_probability * fit.treated_outcome + (1 - holdout_probability) * fit.untreated,
    )


def _predict_reduction(
    model: lightgbm.Booster, features: np.ndarray, untreated: np.ndarray
) -> np.ndarray:
    """Convert `model`'s effect, relative to the mean risk of both arms, to a risk reduction."""
    change = predict_booster(model, np.column_stack([features, untreated])).clip(-2, 2 / 3)
    return -change / (1 - change / 2)


def _fit_calibration(
    reduction: np.ndarray, saves: np.ndarray, risk: np.ndarray
) -> tuple[float, float]:
    """Return a slope and an intercept, since trees shrink or inflate differences in `reduction`."""
    mean = np.average(reduction, weights=risk)
    sum_squares = np.sum(risk * (reduction - mean) ** 2)
    slope = np.clip(np.sum(saves * (reduction - mean)) / max(sum_squares, 1e-9), 0, _MAX_SLOPE)
    return float(slope), float(saves.sum() / risk.sum() - slope * mean)
