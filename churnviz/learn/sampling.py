"""Samples the training rows. Inverse-probability weights keep the risks unbiased."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit

from churnviz.features.matrix import FeatureMatrix

CLIENT_LIMIT_BOUNDS = (12_000, 30_000)
"""Per class, a quarter of all clients within these bounds, or 2% of all if that is more."""
NEGATIVES_PER_POSITIVE = 6
MIN_NEGATIVE_COUNT = 30_000
PRIOR_CHURNER_COUNT = 20
"""The pseudo-count of churners that shrinks a period's churn rate towards the overall rate."""


@dataclass(frozen=True, eq=False)
class TrainingSample:
    rows: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    """The logit of the churn rate in each row's period. Models learn the residual."""


def draw_samples(
    matrix: FeatureMatrix, seed: int, *cutoff_lists: list[int]
) -> list[TrainingSample]:
    """Return one sample of the rows at each of `cutoff_lists`."""
    return [draw_sample(matrix.rows, matrix.get_rows(cutoffs), seed) for cutoffs in cutoff_lists]


def draw_sample(table: pd.DataFrame, rows: np.ndarray, seed: int) -> TrainingSample:
    """Subsample clients first, since networks batch by client, and then the negative rows."""
    rng, offsets = np.random.default_rng(seed), _compute_period_offsets(table.iloc[rows])
    node, label, weight = (table[name].to_numpy()[rows] for name in ("node", "label", "weight"))
    is_positive = label == 1
    is_present = np.bincount(node, weight) > 0
    is_churner = np.bincount(node, is_positive * weight) > 0
    max_clients = max(np.clip(is_present.sum() // 4, *CLIENT_LIMIT_BOUNDS), is_present.sum() // 50)
    class_size = np.where(is_churner, is_churner.sum(), (is_present & ~is_churner).sum())
    probability = max_clients / np.maximum(class_size, max_clients)
    is_sampled = (rng.random(len(probability)) < probability)[node] & (weight > 0)
    weight = weight / probability[node]
    rows, is_positive, weight = rows[is_sampled], is_positive[is_sampled], weight[is_sampled]

    negative_count = max(MIN_NEGATIVE_COUNT, NEGATIVES_PER_POSITIVE * is_positive.sum())
    probability = np.minimum(1, negative_count * weight / max(weight[~is_positive].sum(), 1))
    probability[is_positive] = 1
    is_sampled = rng.random(len(rows)) < probability
    rows, weight = rows[is_sampled], (weight / probability)[is_sampled].astype(np.float32)
    offset = table["cutoff"].iloc[rows].map(offsets).to_numpy(np.float32)
    return TrainingSample(rows, weight, offset)


def _compute_period_offsets(table: pd.DataFrame) -> pd.Series:
    """Return the base-rate logit by cutoff, so models do not fit seasons with proxies of the date.

    The part that a recent shock explains is subtracted, because the models should learn it.
    """
    grouped = table.assign(churned=table["label"] * table["weight"]).groupby("cutoff")
    churned, weight, shock = (
        grouped["churned"].sum(),
        grouped["weight"].sum(),
        grouped["shock"].first(),
    )
    overall_rate = (churned.sum() + 0.5) / (weight.sum() + 1)
    offset = logit((churned + PRIOR_CHURNER_COUNT) / (weight + PRIOR_CHURNER_COUNT / overall_rate))
    slope = shock.cov(offset) / shock.var() if shock.nunique() > 1 else 0
    return offset - max(slope, 0) * shock
