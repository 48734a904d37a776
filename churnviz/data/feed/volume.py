"""Finds a table that stopped, or whose last days or months have too few rows."""

import numpy as np

from churnviz.data.calendar import Calendar
from churnviz.data.feed.report import FeedFinding
from churnviz.data.feed.row_counts import (
    RowCounts,
    compute_row_medians,
    find_true_ranges,
    stack_lags,
)
from churnviz.data.feed.statistics import MIN_Z_SCORE
from churnviz.data.timestamps import DAY, format_iso_date
from churnviz.formatting import format_count

_MAX_RATIO_BY_DAYS = {2: 0.35, 4: 0.5, 7: 0.6, 14: 0.7, 28: 0.8, 56: 0.5}
_MAX_RATIO_BY_MONTHS = {1: 0.8, 2: 0.7}
"""For each window length, the ratio to the usual row count above which nothing is reported."""
_HISTORY_MARGIN = 1.3
"""A drop must exceed the table's own largest drops by this factor, in log scale."""
_MIN_EXPECTED_ROWS = 20
_MIN_IRREGULAR_DEVIATIONS = 4


def find_stop(table: str, rows: RowCounts) -> FeedFinding | None:
    """Report trailing empty buckets that last over twice as long as any earlier ones."""
    ranges = find_true_ranges(rows.counts == 0)
    if not len(ranges) or ranges[-1, 1] < len(rows.counts):
        return None
    if np.count_nonzero(rows.counts) < (4 if rows.is_monthly else 10):
        return None  # A few batches, such as a campaign's, set no rhythm that could stop.
    *earlier, length = np.diff(np.append(0, (~rows.get_holiday_mask()).cumsum())[ranges]).ravel()
    start, min_length, lookback = ranges[-1, 0], *((1, 3) if rows.is_monthly else (3, 91))
    expected_count = length * rows.counts[max(start - lookback, 0) : start].mean()
    if length < max(min_length, 2 * max(earlier, default=0)) or expected_count < _MIN_EXPECTED_ROWS:
        return None
    return FeedFinding(
        table=table,
        kind="stopped",
        message=f"{table} stopped: it has no rows from {format_iso_date(rows.edges[start])}, "
        f"where about {format_count(expected_count)} are expected.",
        start=rows.edges[start],
        stop=rows.edges[-1],
    )


def find_row_count_drop(table: str, rows: RowCounts) -> FeedFinding | None:
    """Compare the last window of each length with the four before it, on the same weekdays."""
    counts = rows.counts.astype(float)
    counts = np.maximum(counts, rows.get_typical_counts() * rows.get_holiday_mask())
    if not rows.is_monthly:
        counts = counts[:-1]  # An export that is made during a day ends with a partial one.
        # Limit spikes, such as month-end postings, which a window may miss by a day.
        counts = np.minimum(counts, np.quantile(rows.counts[rows.counts > 0][-730:], 0.95))
    totals, candidates = np.append(0, counts.cumsum()), []
    max_ratios = _MAX_RATIO_BY_MONTHS if rows.is_monthly else _MAX_RATIO_BY_DAYS
    for length, max_ratio in max_ratios.items():
        observed = totals[length:] - totals[:-length]
        step = -(-length // rows.cycle_length) * rows.cycle_length
        earlier = stack_lags(observed, step, 4)
        # The minimum, so that the return from a peak and a steady decline are no drop.
        usual = np.minimum(compute_row_medians(earlier), compute_row_medians(earlier[:, :2]))
        if not rows.is_monthly and length < 28:  # Pay days and bills follow the month.
            earlier = _stack_monthly_lags(observed, rows.edges[length + 1 :])
            # A window shorter than a week may fall on a weekend in one of those months.
            usual = np.fmin(usual, earlier.max(axis=0) if length < 7 else earlier.min(axis=0))
        log_ratios = np.log((observed + 3) / (usual + 3))
        past = log_ratios[:-length][-2 * rows.year_length :]
        past = past[np.isfinite(past)]
        if len(past) < 2 * step or usual[-1] < _MIN_EXPECTED_ROWS:
            continue
        year_ago = log_ratios[-rows.year_length - 1 :][: 1 if rows.is_monthly else 2]
        seasonal = np.nanmin([0, *year_ago]) if len(observed) > rows.year_length else 0
        limit = min(np.log(max_ratio) + seasonal, _HISTORY_MARGIN * np.quantile(past, 0.01))
        if rows.is_irregular:
            limit = min(limit, -_MIN_IRREGULAR_DEVIATIONS * past.std())
        z_score = (usual[-1] - observed[-1]) / np.sqrt(usual[-1])
        if log_ratios[-1] < limit and z_score > MIN_Z_SCORE:
            candidates.append((z_score, len(counts) - length, observed[-1] / usual[-1]))
    if not candidates:
        return None
    _, start, ratio = max(candidates)
    return FeedFinding(
        table=table,
        kind="row_count",
        message=f"{table} has only {ratio:.0%} of its usual rows from "
        f"{format_iso_date(rows.edges[start])}.",
        start=rows.edges[start],
        stop=rows.edges[-1],
    )


def _stack_monthly_lags(values: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return [lag, day]: the `values` one and two months before each of `days`."""
    earlier = [Calendar.from_months(1).shift(days, -count) for count in (1, 2)]
    indices = np.maximum((np.array(earlier) - days[:1]) // DAY, -1)
    return np.append(values, np.nan)[indices]
