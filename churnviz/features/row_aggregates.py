"""Compiled single-pass aggregates over the rows of a declared table, which are sorted by time."""

from typing import NamedTuple

import numba
import numpy as np


class MeasureTotals(NamedTuple):
    """One value for each node, over the rows that are not NaN."""

    total: np.ndarray
    row_count: np.ndarray
    recent_total: np.ndarray
    recent_row_count: np.ndarray
    last: np.ndarray
    previous: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray


def aggregate_measure(
    node: np.ndarray, values: np.ndarray, first_recent_row: int, node_count: int
) -> MeasureTotals:
    # A node's totals share one cache line.
    totals = np.tile([0, 0, 0, 0, np.nan, np.nan, np.inf, -np.inf], (node_count, 1))
    _accumulate_measure(node, values, first_recent_row, totals)
    totals[totals[:, 1] == 0, -2:] = np.nan
    return MeasureTotals(*totals.T)


def count_codes(
    node: np.ndarray, codes: np.ndarray, code_count: int, first_row: int, node_count: int
) -> np.ndarray:
    """Return [node, code]: the count of the rows from `first_row` on. Code -1 is skipped."""
    counts = np.zeros((node_count, code_count), np.int32)
    _accumulate_codes(node[first_row:], codes[first_row:], counts)
    return counts


def count_rows(
    node: np.ndarray, first_rows: list[int], node_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return [span, node], the count from each of the descending `first_rows` on, and each node's
    last row, or -1."""
    counts, last_rows = np.zeros((len(first_rows), node_count), np.int32), np.full(node_count, -1)
    for span, stop in reversed(list(enumerate([len(node), *first_rows[:-1]]))):
        _accumulate_rows(node, first_rows[span], stop, counts[span], last_rows)
    return counts.cumsum(axis=0), last_rows


@numba.njit(cache=True)
def _accumulate_measure(
    node: np.ndarray, values: np.ndarray, first_recent_row: int, totals: np.ndarray
) -> None:
    for row in range(len(node)):
        index, value = node[row], values[row]
        if not np.isnan(value):
            totals[index, 0] += value
            totals[index, 1] += 1
            if row >= first_recent_row:
                totals[index, 2] += value
                totals[index, 3] += 1
            totals[index, 5] = totals[index, 4]
            totals[index, 4] = value
            totals[index, 6] = min(totals[index, 6], value)
            totals[index, 7] = max(totals[index, 7], value)


@numba.njit(cache=True)
def _accumulate_codes(node: np.ndarray, codes: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(node)):
        if codes[row] >= 0:
            counts[node[row], codes[row]] += 1


@numba.njit(cache=True)
def _accumulate_rows(
    node: np.ndarray, start: int, stop: int, counts: np.ndarray, last_rows: np.ndarray
) -> None:
    for row in range(start, stop):
        counts[node[row]] += 1
        last_rows[node[row]] = row
