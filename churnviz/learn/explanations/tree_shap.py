"""Exact tree SHAP values in bulk, equal to those of `shap.TreeExplainer`, by table look-up.

A leaf's contribution to a row's SHAP values depends only on which splits on its path the row
satisfies. Shallow trees have few such patterns, so each is precomputed once.
"""

from math import factorial
from typing import NamedTuple

import lightgbm
import numba
import numpy as np

from churnviz.learn.models.tree_splits import TreeSplits, parse_splits, read_field

MAX_TABLE_DEPTH = 8
"""A leaf's table doubles with each distinct feature on its path. Deeper trees use LightGBM."""
_BLOCK_SIZE = 512


class _LeafPaths(NamedTuple):
    """[leaf, position], with one position for each distinct feature on the leaf's path."""

    column: np.ndarray
    """The feature, or -1 at an unused position."""
    low: np.ndarray
    high: np.ndarray
    nan_passes: np.ndarray
    coverage: np.ndarray
    """The fraction of training rows that pass."""


def compute_tree_shap(booster: lightgbm.Booster, features: np.ndarray) -> np.ndarray:
    """Return [row, feature], with the expected value as an extra last column."""
    model_text = booster.model_to_string()
    splits = parse_splits(model_text)
    paths, value = _trace_paths(splits, model_text), splits.leaf_value
    if paths is None:
        return np.asarray(booster.predict(features, pred_contrib=True, num_threads=1), np.float32)
    table = _build_shap_table(value, paths.coverage).astype(np.float32)
    contributions = np.empty((len(features), features.shape[1] + 1), np.float32)
    contributions[:, -1] = value @ paths.coverage.prod(axis=1)
    for start in range(0, len(features), _BLOCK_SIZE):
        block = np.ascontiguousarray(features[start : start + _BLOCK_SIZE].T, np.float64)
        sums = np.zeros(block.shape, np.float32)
        _accumulate_leaves(block, paths[:4], table, sums)
        contributions[start : start + _BLOCK_SIZE, :-1] = sums.T
    return contributions


def _trace_paths(splits: TreeSplits, model_text: str) -> _LeafPaths | None:
    """Ascend from all leaves together. Return None if a path exceeds `MAX_TABLE_DEPTH` features."""
    feature, threshold = splits.feature, splits.threshold
    parent = np.full(len(feature) + len(splits.leaf_value), -1)
    parent[splits.left_child] = parent[splits.right_child] = np.arange(len(feature))
    count = np.concatenate([read_field(model_text, f"{n}_count") for n in ("internal", "leaf")])
    node = np.arange(len(feature), len(parent))
    leaf, shape = np.arange(len(node)), (len(node), MAX_TABLE_DEPTH)
    column, coverage = np.full(shape, -1, np.int32), np.ones(shape)
    low, high, nan_passes = np.full(shape, -np.inf), np.full(shape, np.inf), np.ones(shape, bool)
    while (has_parent := parent[node] >= 0).any():
        leaf, node = leaf[has_parent], node[has_parent]
        split = parent[node]
        goes_left = splits.left_child[split] == node
        is_candidate = (column[leaf] == feature[split, None]) | (column[leaf] < 0)
        if not is_candidate.any(axis=1).all():
            return None
        cell = leaf, is_candidate.argmax(axis=1)
        column[cell] = feature[split]
        high[cell] = np.minimum(high[cell], np.where(goes_left, threshold[split], np.inf))
        low[cell] = np.maximum(low[cell], np.where(goes_left, -np.inf, threshold[split]))
        nan_passes[cell] &= splits.nan_is_left[split] == goes_left
        coverage[cell] *= count[node] / count[split]
        node = split
    depth = max((column >= 0).sum(axis=1).max(), 1)
    return _LeafPaths(*(x[:, :depth].copy() for x in (column, low, high, nan_passes, coverage)))


def _build_shap_table(value: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Return [leaf, position, pattern]. Bit k of a pattern is set if the row passes position k.

    Unused positions always pass and have a coverage of 1, so they change no Shapley value.
    """
    depth = coverage.shape[1]
    bits = (np.arange(2**depth)[:, None] >> np.arange(depth) & 1).astype(bool)
    # The leaf's expected value given a coalition of features, if the row passes all of them.
    coalition_value = value[:, None]
    for fraction in coverage.T:
        coalition_value = np.hstack([coalition_value * fraction[:, None], coalition_value])
    passes_all = np.asarray((bits[:, None, :] <= bits[None, :, :]).all(axis=2))
    permutation_counts = [factorial(k) * factorial(depth - k - 1) for k in range(depth)]
    weight = np.array([*permutation_counts, 0]) / factorial(depth)
    size = bits.sum(axis=1, keepdims=True)
    coefficients = np.where(bits, weight[size - 1], -weight[size])
    return np.tensordot(coalition_value, coefficients[:, :, None] * passes_all[:, None, :], axes=1)


@numba.njit(cache=True, nogil=True)
def _accumulate_leaves(
    features: np.ndarray, paths: tuple, table: np.ndarray, sums: np.ndarray
) -> None:
    column, low, high, nan_passes = paths
    row_count, depth = features.shape[1], column.shape[1]
    pattern = np.empty(row_count, np.uint32)
    for leaf in range(len(column)):
        pattern[:] = 2**depth - 1
        for position in range(depth):
            if column[leaf, position] >= 0:
                values, bit = features[column[leaf, position]], np.uint32(1 << position)
                lower, upper = low[leaf, position], high[leaf, position]
                nan_fails = not nan_passes[leaf, position]
                for row in range(row_count):
                    x = values[row]
                    pattern[row] -= bit * ((x <= lower) | (x > upper) | (nan_fails & (x != x)))
        for position in range(depth):
            if column[leaf, position] >= 0:
                total, leaf_table = sums[column[leaf, position]], table[leaf, position]
                for row in range(row_count):
                    total[row] += leaf_table[pattern[row]]
