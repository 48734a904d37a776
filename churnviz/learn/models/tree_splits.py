"""A LightGBM model's splits as arrays, and their prediction of many rows at a time."""

import re
from typing import NamedTuple

import numba
import numpy as np

_BLOCK_SIZE = 256
_DEFAULT_LEFT_BIT, _MISSING_IS_NAN_BIT = 2, 8


class TreeSplits(NamedTuple):
    """The splits of all trees are numbered first, each after its parent, and then their leaves."""

    starts: np.ndarray
    """The first split of each tree, and then the split count."""
    feature: np.ndarray
    threshold: np.ndarray
    nan_is_left: np.ndarray
    left_child: np.ndarray
    right_child: np.ndarray
    leaf_value: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return LightGBM's raw scores."""
        scores = np.zeros(len(features))
        _add_leaf_values(tuple(self), np.ascontiguousarray(features), scores)
        return scores


def read_field(model_text: str, name: str, dtype: type = int) -> np.ndarray:
    """Concatenate the values of the field `name` over all trees."""
    return np.array(" ".join(re.findall(f"\n{name}=(.*)", model_text)).split(), dtype)


def parse_splits(model_text: str) -> TreeSplits:
    """Read the result of `Booster.model_to_string`, which is many times faster than `dump_model`.

    The model must have no categorical feature.
    """
    split_counts = read_field(model_text, "num_leaves") - 1
    starts = np.append(0, split_counts.cumsum())
    tree = np.repeat(np.arange(len(split_counts)), split_counts)

    def read_children(name: str) -> np.ndarray:
        child = read_field(model_text, name)  # A leaf is written as ~index.
        return (starts[tree] + np.where(child >= 0, child, len(tree) + tree + ~child)).astype("i4")

    flags = read_field(model_text, "decision_type")
    threshold = read_field(model_text, "threshold", float)
    # A feature without missing values in training treats NaN as zero.
    nan_is_left = np.where(flags & _MISSING_IS_NAN_BIT, flags & _DEFAULT_LEFT_BIT, threshold >= 0)
    return TreeSplits(
        starts,
        read_field(model_text, "split_feature"),
        threshold,
        nan_is_left.astype(bool),
        read_children("left_child"),
        read_children("right_child"),
        read_field(model_text, "leaf_value", float),
    )


@numba.njit(cache=True, nogil=True)
def _add_leaf_values(splits: tuple, features: np.ndarray, scores: np.ndarray) -> None:
    """Apply every split to every row of a block. That has no branch, so it is vectorized."""
    starts, feature, threshold, nan_is_left, left_child, right_child, leaf_value = splits
    columns = np.empty((features.shape[1], _BLOCK_SIZE), features.dtype)
    node = np.empty(_BLOCK_SIZE, np.int32)
    for start in range(0, len(features), _BLOCK_SIZE):
        block, totals = features[start : start + _BLOCK_SIZE], scores[start : start + _BLOCK_SIZE]
        for column in range(len(columns)):
            for row in range(len(block)):
                columns[column, row] = block[row, column]
        for tree in range(len(starts) - 1):
            is_single_leaf = starts[tree] == starts[tree + 1]
            node[:] = starts[tree] + is_single_leaf * (len(feature) + tree)
            for split in range(starts[tree], starts[tree + 1]):
                values, limit, nan_left = (
                    columns[feature[split]],
                    threshold[split],
                    nan_is_left[split],
                )
                index, left, right = np.int32(split), left_child[split], right_child[split]
                for row in range(len(block)):
                    x, current = values[row], node[row]
                    child = left if (x <= limit) | (nan_left & (x != x)) else right
                    node[row] = child if current == index else current
            for row in range(len(block)):
                totals[row] += leaf_value[np.uint64(node[row] - len(feature))]
