"""Vectorized expansion of index ranges."""

import numpy as np


def expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every index in each [start, stop), and the index of the range that contains it."""
    counts = np.maximum(stops - starts, 0)
    range_ids = np.repeat(np.arange(len(starts)), counts)
    return np.arange(len(range_ids)) + (starts - np.cumsum(counts) + counts)[range_ids], range_ids


def find_sorted_rows(column: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the sorted `column` that equal one of `keys`, and that key's index."""
    return expand_ranges(column.searchsorted(keys, "left"), column.searchsorted(keys, "right"))
