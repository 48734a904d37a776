"""Cross-validation folds."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

FOLD_COUNT = 5
"""The folds on which a flat table is evaluated and scored."""


def compute_fold_keys(identity: pd.Series | pd.DataFrame) -> np.ndarray:
    """Return a 31-bit hash of each row of `identity`. Equal rows get consecutive keys."""
    hashes = pd.util.hash_pandas_object(identity, index=False)
    keys = hashes.to_numpy() + hashes.groupby(hashes).cumcount().to_numpy(np.uint64)
    return (keys % 2**31).astype(np.int32)


def assign_folds(label: np.ndarray, groups: ArrayLike, fold_count: int, seed: int) -> np.ndarray:
    """Return each row's fold. Rows of one group share a fold, and positive labels are balanced.

    scikit-learn's `StratifiedGroupKFold` does this with a Python loop over the groups.
    """
    group = pd.factorize(np.asarray(groups))[0]
    has_positive = np.bincount(group, label) > 0
    order = np.lexsort((np.random.default_rng(seed).random(len(has_positive)), has_positive))
    return (np.argsort(order) % fold_count)[group]
