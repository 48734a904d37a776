"""Statistics of a table's columns and ids in consecutive time windows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from churnviz.data.feed.report import FindingKind
from churnviz.data.feed.row_counts import stack_lags

SAMPLE_SIZE = 4_000
"""The rows sampled from each window for the statistics of columns."""
MIN_ROW_COUNT = 20
MIN_Z_SCORE = 5

# The smallest change that is a break: a difference of shares, or for "scale" of logarithms.
MIN_CHANGES: dict[FindingKind, float] = {
    "duplicates": 0.15,
    "scale": np.log(2.5),
    "sign": 0.12,
    "new_signs": 0.5,
    "blanks": 0.2,
    "new_values": 0.75,
    "missing_values": 0.05,
    "new_ids": 0.25,
    "missing_ids": 0.18,
}
_LABELS = {
    "duplicates": "the share of rows that repeat another",
    "scale": "the typical size of {}",
    "sign": "the share of negative values of {}",
    "new_signs": "the share of recurring values of {} that changed their sign",
    "blanks": "the share of blank or zero values of {}",
    "new_values": "the share of rows with a new value of {}",
    "missing_values": "the share of rows whose usual value of {} has vanished",
    "new_ids": "the share of ids that are new",
    "missing_ids": "the share of regular clients who have no row",
}


@dataclass(frozen=True, eq=False)
class WindowStatistic:
    kind: FindingKind
    column: str
    values: np.ndarray
    """The mean in each window, NaN where it has under `MIN_ROW_COUNT` observations."""
    counts: np.ndarray
    variances: np.ndarray

    @classmethod
    def from_observations(
        cls, kind: FindingKind, column: str, windows: np.ndarray, values: np.ndarray, length: int
    ) -> WindowStatistic:
        """Average `values` by their index in `windows`, which is below `length`."""
        counts = np.bincount(windows, minlength=length)
        sums, squares = (np.bincount(windows, values.astype(float) ** p, length) for p in (1, 2))
        return cls.from_sums(kind, column, counts, sums, squares)

    @classmethod
    def from_sums(
        cls,
        kind: FindingKind,
        column: str,
        counts: np.ndarray,
        sums: np.ndarray,
        squares: np.ndarray,
    ) -> WindowStatistic:
        counts = np.where(counts >= MIN_ROW_COUNT, counts, np.nan)
        means = sums / counts
        return cls(kind, column, means, counts, np.maximum(squares / counts - means**2, 0))

    @property
    def label(self) -> str:
        return _LABELS[self.kind].format(f"'{self.column}'")

    @property
    def is_transient(self) -> bool:
        """Whether a lasting break shows only in its first window."""
        return self.kind.startswith(("new_", "missing_"))

    @property
    def is_two_sided(self) -> bool:
        return self.kind in ("scale", "sign")

    def get_min_change(self, index: int) -> float:
        """Return the change from the preceding window that is both large and significant."""
        pair = slice(index - 1, index + 1)
        error = np.sqrt(np.nansum(self.variances[pair] / self.counts[pair]))
        return max(MIN_CHANGES[self.kind], MIN_Z_SCORE * error)

    def format_value(self, value: float) -> str:
        if self.kind != "scale":
            return f"{value:.0%}"
        size = np.exp(value)
        return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"


def sample_windows(times: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of up to `SAMPLE_SIZE` rows of each window, and their windows."""
    rng = np.random.default_rng(0)
    samples = [
        start + rng.choice(stop - start, min(stop - start, SAMPLE_SIZE), replace=False)
        for start, stop in pairwise(times.searchsorted(edges))
    ]
    return np.concatenate(samples), np.repeat(np.arange(len(samples)), list(map(len, samples)))


def summarize_column(
    column: str, values: pd.Series, windows: np.ndarray, length: int
) -> Iterator[WindowStatistic]:
    """Yield the share of blanks, and for a measure, which has a float dtype, its scale and sign."""

    def average(kind: FindingKind, observations: np.ndarray, mask: np.ndarray) -> WindowStatistic:
        return WindowStatistic.from_observations(kind, column, windows[mask], observations, length)

    is_measure = pd.api.types.is_float_dtype(values)
    is_blank = (values.fillna(0) == 0 if is_measure else values.isna()).to_numpy()
    yield average("blanks", is_blank, np.ones(len(values), bool))
    if is_measure:
        numbers = values.to_numpy()[~is_blank]
        yield average("scale", np.log(np.abs(numbers)), ~is_blank)
        yield average("sign", numbers < 0, ~is_blank)
        # Where both signs are common, a flip shows only in values that recur, such as a fee.
        sizes, keys = pd.factorize(np.abs(numbers))
        cells = windows[~is_blank] * len(keys) + sizes
        signs = np.bincount(cells + len(keys), np.sign(numbers), (length + 1) * len(keys))
        agreement = signs[cells] * numbers
        is_recurring = ~is_blank
        is_recurring[~is_blank] = agreement != 0
        yield average("new_signs", agreement[agreement != 0] < 0, is_recurring)


def summarize_category(
    column: str, values: pd.Series, windows: np.ndarray, length: int
) -> Iterator[WindowStatistic]:
    """Yield the shares of the values that appear, and of the steady ones that vanish."""
    codes, levels = pd.factorize(values)
    codes, windows = codes[codes >= 0], windows[codes >= 0]
    cells = np.bincount(windows * len(levels) + codes, minlength=length * len(levels))
    counts = cells.reshape(length, len(levels))
    totals = counts.sum(axis=1)
    new_counts = (counts * (counts.cumsum(axis=0) == counts)).sum(axis=1)
    is_later = totals.cumsum() > totals
    yield WindowStatistic.from_sums("new_values", column, totals * is_later, new_counts, new_counts)
    missing_counts = np.zeros(length)
    for level_counts in counts.T[counts.max(axis=0, initial=0) >= MIN_ROW_COUNT]:
        expected = stack_lags(level_counts / np.maximum(totals, 1), 1, 3).min(axis=1) * totals
        is_missing = (expected >= MIN_ROW_COUNT) & (level_counts < expected / 10)
        missing_counts += np.where(is_missing, expected, 0)
    # `is_missing` is already significant, so the variance is 0.
    yield WindowStatistic.from_sums("missing_values", column, totals, missing_counts, 0 * totals)


def summarize_ids(
    nodes: np.ndarray, bounds: np.ndarray, is_announced: np.ndarray, is_open: np.ndarray
) -> Iterator[WindowStatistic]:
    """Yield the shares of new and of missing ids. Window i has `nodes[bounds[i]:bounds[i + 1]]`.

    A node is not new if it `is_announced` by a joining date, and is missing only if it `is_open`.
    """
    is_known, streaks = is_announced.copy(), np.zeros(len(is_open), np.int8)
    is_known[nodes[: bounds[0]]] = True
    counts = []
    for start, stop in pairwise(bounds):
        is_active = np.zeros(len(is_open), bool)
        is_active[nodes[start:stop]] = True
        is_regular = (streaks >= 2) & is_open
        masks = is_active & (start > 0), is_active & ~is_known, is_regular, is_regular & ~is_active
        counts.append([np.count_nonzero(mask) for mask in masks])
        is_known |= is_active
        streaks = (streaks + 1) * is_active
    active, new, regular, missing = np.transpose(counts)
    yield WindowStatistic.from_sums("new_ids", "", active, new, new)
    yield WindowStatistic.from_sums("missing_ids", "", regular, missing, missing)
