"""Gaps inside a table's history: their detection, the periods that they affect, and imputation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.data.calendar import Calendar
from churnviz.data.feed.row_counts import RowCounts, find_true_ranges
from churnviz.data.rule import ChurnRule
from churnviz.data.timestamps import DAY, format_iso_date

MIN_GAP_DAYS = 5
MIN_MISSING_ROWS = 30
MAX_REMAINING_SHARE = 0.15
"""A bucket with at most this share of the typical rows counts as empty."""
MIN_PERIOD_SHARE = 0.1
"""A period keeps its labels if a gap overlaps it by less than this share of its length."""
MIN_LOOKBACK_SHARE = 1 / 3
"""The same for the preceding period, where imputed rows only keep some leavers at risk longer."""


@dataclass(frozen=True)
class FeedGap:
    """The rows of `table` in [start, stop) are missing."""

    table: str
    start: int
    stop: int
    month_count: int = 0
    """The length of a gap in a monthly table, else 0."""
    affects_labels: bool = True

    def describe(self) -> str:
        first, last = format_iso_date(self.start), format_iso_date(self.stop - 1)
        return f"{self.table} has almost no rows from {first} to {last}"


def is_period_affected(gaps: Iterable[FeedGap], rule: ChurnRule, start: int, stop: int) -> bool:
    """Return whether a gap makes the churn in [start, stop) unknown.

    Under the inactivity rule that includes a gap in the preceding period, which decides who is at
    risk at `start`.
    """
    ranges = [(start, stop, MIN_PERIOD_SHARE)]
    if rule.kind == "inactivity":
        ranges.append((rule.calendar.shift(start, -1), start, MIN_LOOKBACK_SHARE))
    return any(
        min(gap.stop, last) - max(gap.start, first)
        >= min_share * min(rule.calendar.mean_length, last - first)
        for gap in gaps
        for first, last, min_share in ranges
        if gap.affects_labels
    )


def find_gaps(table: str, times: np.ndarray, end: int, affects_labels: bool) -> Iterator[FeedGap]:
    """Yield the ranges without rows that neither the table's rhythm nor the season explains."""
    if len(times) < MIN_MISSING_ROWS:
        return
    rows = RowCounts.from_times(times, end)
    counts, year = rows.counts, rows.year_length
    totals = np.append(0, counts.cumsum())
    is_empty = counts <= MAX_REMAINING_SHARE * rows.get_typical_counts()
    is_workday = ~rows.get_holiday_mask()
    ranges = find_true_ranges(is_empty)
    lengths = np.diff(np.append(0, is_workday.cumsum())[ranges]).ravel()
    min_length, margin = (1, 2) if rows.is_monthly else (MIN_GAP_DAYS, 28)
    for index in np.flatnonzero(lengths >= min_length):
        (start, stop), length = ranges[index].tolist(), lengths[index]
        if start == 0 or stop == len(counts):
            continue
        # A low quantile, so that a table with rows in bursts, as at deadlines, expects few.
        offsets = np.arange(0, margin + 1, rows.cycle_length)
        sides = totals[np.clip([start - offsets[::-1], stop + offsets], 0, len(counts))]
        expected_count = length * np.quantile(np.diff(sides), 0.4) / rows.cycle_length
        is_near = (ranges[:, 1] > start - margin) & (ranges[:, 0] < stop + margin)
        is_near[index] = False
        is_seasonal = any(
            is_empty[start + offset : stop + offset].mean() > 0.5
            for offset in (-year, year)
            if start + offset >= 0 and stop + offset <= len(counts)
        )
        is_unusual = length >= 3 * np.median(np.append(lengths[is_near], 0))
        is_missing = counts[start:stop].sum() <= MAX_REMAINING_SHARE * expected_count
        if expected_count >= MIN_MISSING_ROWS and is_missing and is_unusual and not is_seasonal:
            bounds = int(rows.edges[start]), int(rows.edges[stop])
            yield FeedGap(table, *bounds, (stop - start) * rows.is_monthly, affects_labels)


def impute_gap(rows: pd.DataFrame, gap: FeedGap, end: int) -> pd.DataFrame:
    """Return `rows`, with the preceding whole weeks or months repeated inside `gap`.

    Only earlier rows are copied, so that no feature can see past its cutoff.
    """
    week_count = -(-(gap.stop - gap.start) // (7 * DAY))
    calendar = Calendar(7 * week_count, gap.month_count)
    first, start = rows["time"].searchsorted([calendar.shift(gap.start, -1), gap.start])
    copies = rows.iloc[first:start]
    # Shifting the next second keeps a row at the end of its month.
    copies = copies.assign(time=calendar.shift(copies["time"].to_numpy() + 1) - 1)
    copies = copies[copies["time"] < min(gap.stop, end)]
    return pd.concat([rows, copies]).sort_values("time", kind="stable", ignore_index=True)
