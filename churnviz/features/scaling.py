"""The standardization of signed-log features, which the networks and the ridge model share."""

import numpy as np

from churnviz.features.block import apply_signed_log1p

_MIN_STD = 1e-3


def compute_log_moments(features: np.ndarray) -> np.ndarray:
    """Return each column's count, sum and sum of squares. These are additive across sites."""
    values = apply_signed_log1p(features)
    is_present = np.isfinite(values)
    values[~is_present] = 0
    # In float32, rounding would make a constant column appear to vary.
    squares = np.einsum("ij,ij->j", values, values, dtype=np.float64)
    return np.array([is_present.sum(axis=0), values.sum(axis=0, dtype=np.float64), squares])


def derive_mean_and_std(moments: np.ndarray) -> np.ndarray:
    """A constant feature gets an infinite `std`, so that it has no effect if it varies later."""
    mean, mean_square = moments[1:] / np.maximum(moments[0], 1)
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return np.array([mean, np.where(std > _MIN_STD, std, np.inf)], np.float32)
