"""A table's row counts by day, or by calendar month if its rows arrive monthly."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from dateutil.easter import easter

from churnviz.data.calendar import estimate_frequency, is_monthly
from churnviz.data.timestamps import DAY, to_datetime


@dataclass(frozen=True, eq=False)
class RowCounts:
    edges: np.ndarray
    """Bucket i is [edges[i], edges[i + 1]). The first bucket holds the table's first row."""
    counts: np.ndarray
    is_monthly: bool

    @classmethod
    def from_times(cls, times: np.ndarray, end: int) -> Self:
        """`times` is sorted and not empty. A last month whose rows are not due yet is omitted."""
        edges = np.arange(times[0] // DAY * DAY, end + DAY, DAY)
        counts = np.diff(times.searchsorted(edges))
        days = edges[:-1][counts > 0] // DAY, counts[counts > 0]
        if not is_monthly(*days) and estimate_frequency(*days) < 28:
            return cls(edges, counts, False)
        dates = edges.astype("M8[s]").astype("M8[D]")
        months = dates.astype("M8[M]")
        edges = np.unique(months).astype("M8[s]").astype(np.int64)
        day_of_month = (dates - months).astype(int)
        if counts[day_of_month[:-1] < day_of_month[-1]].sum() >= 0.95 * counts.sum():
            edges = np.append(edges, end)
        return cls(edges, np.diff(times.searchsorted(edges)), True)

    @property
    def cycle_length(self) -> int:
        """The distance between comparable buckets: for days, the same weekday."""
        return 1 if self.is_monthly else 7

    @property
    def year_length(self) -> int:
        return 12 if self.is_monthly else 365

    @property
    def is_irregular(self) -> bool:
        """Whether the rows come in bursts, as at deadlines: a quarter of the months depart
        from the trend by a factor of over 1.5."""
        totals = np.append(0, self.counts.cumsum())[:: -1 if self.is_monthly else -30]
        changes = np.diff(np.log(10 - np.diff(totals[:25])))
        if len(changes) < 3:
            return False
        return bool(np.quantile(np.abs(changes - np.median(changes)), 0.75) > np.log(1.5))

    def get_typical_counts(self) -> np.ndarray:
        """Return for each bucket the median of the nine nearest comparable ones that precede it."""
        earlier = stack_lags(self.counts, self.cycle_length, 9)
        return np.nan_to_num(compute_row_medians(earlier))

    def get_holiday_mask(self) -> np.ndarray:
        """Mark the days around Christmas and Easter, if the table also pauses on some weekday."""
        days = self.edges[:-1] // DAY
        if self.is_monthly or len(days) < 14:
            return np.zeros(len(days), bool)
        weekday_means = np.bincount(days % 7, self.counts) / np.bincount(days % 7)
        if weekday_means.min() > weekday_means.mean() / 4:
            return np.zeros(len(days), bool)
        years = range(to_datetime(self.edges[0]).year - 1, to_datetime(self.edges[-1]).year + 1)
        christmas = np.array([f"{year}-12-25" for year in years], "M8[D]").astype(int)
        easter_sundays = np.array([easter(year) for year in years], "M8[D]").astype(int)
        holidays = christmas[:, None] + range(-3, 11), easter_sundays[:, None] + range(-2, 2)
        return np.isin(days, np.concatenate(holidays, axis=None))


def stack_lags(values: np.ndarray, step: int, lag_count: int) -> np.ndarray:
    """Return [index, lag]: the values 1 to `lag_count` steps earlier, NaN before the first."""
    indices = np.arange(len(values))[:, None] - step * np.arange(1, lag_count + 1)
    return np.append(values, np.nan)[np.maximum(indices, -1)]


def compute_row_medians(values: np.ndarray) -> np.ndarray:
    """Like `np.nanmedian(values, axis=1)`, without a warning for a row that is all NaN."""
    ordered, counts = np.sort(values, axis=1), np.isfinite(values).sum(axis=1)
    rows = np.arange(len(values))
    return (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2


def find_true_ranges(mask: np.ndarray) -> np.ndarray:
    """Return [range, (start, stop)] for each maximal range in which `mask` is true."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
