"""Screens for a column whose values keep changing after their row's date."""

import numpy as np
import pandas as pd
from scipy.special import logit

from churnviz.features.leaks import names

MIN_BLOCK_SIZE = 20
MIN_BLOCK_COUNT = 10
MIN_PENDING_ODDS_RATIO = 10
MAX_SETTLED_SHARE = 0.2
"""A pending state is rare in the rows that have had time to settle."""
MIN_COUNTER_AUC = 0.6
MIN_FILLED_COUNT = 5
_NEWEST_SHARES = (0.002, 0.01, 0.04)
_MAX_SAMPLE_SIZE = 200_000
_MAX_LEVEL_COUNT = 12


def find_immaturity(name: str, values: pd.Series) -> str | None:
    """Return the exclusion reason if the column matures. `values` is sorted by time."""
    if names.FINAL.search(name):
        return "its name says that it was set after its row's date"
    if has_pending_state(values):
        return "the newest rows differ from all older ones, so it changes after its row's date"
    is_count = pd.api.types.is_float_dtype(values) and not (values % 1 > 0).any()
    if is_count and not names.QUANTITY.search(name) and grows_with_age(values, MIN_COUNTER_AUC):
        return "older rows have higher values, so it keeps counting after its row's date"
    return None


def find_lookahead(values: pd.Series, time: np.ndarray) -> str | None:
    """Return the exclusion reason if only the newest snapshots lack a column that all others have.

    A later period's sales, or a label of the next months, cannot be filled in yet.
    """
    is_filled = values.notna() & (values != 0)
    has_values = is_filled.groupby(time).sum().to_numpy()
    filled_count = len(np.trim_zeros(has_values, "b"))
    is_cut_short = len(has_values) / 2 < filled_count < len(has_values)
    if is_cut_short and has_values[:filled_count].min() >= MIN_FILLED_COUNT:
        return "it is empty in the newest snapshots only, so it is filled in later"
    return None


def has_pending_state(values: pd.Series) -> bool:
    """Return whether a value such as "open", a blank or 0 is common only in the newest rows.

    Every earlier block of the same size is a control, so a recurring surge is not flagged.
    """
    values = values.iloc[-_MAX_SAMPLE_SIZE:]
    if pd.api.types.is_float_dtype(values):
        states = [values.isna(), values == 0]
    else:
        levels = values.iloc[-len(values) // 25 :].value_counts().index[:_MAX_LEVEL_COUNT]
        states = [values.isna(), *(values == level for level in levels)]
    indicators = np.array(states, bool)
    for size in {max(round(share * len(values)), MIN_BLOCK_SIZE) for share in _NEWEST_SHARES}:
        if (block_count := len(values) // size) < MIN_BLOCK_COUNT:
            continue
        blocks = indicators[:, -block_count * size :].reshape(len(states), block_count, size)
        shares = (blocks.sum(axis=2) + 0.5) / (size + 1)
        newest, settled = shares[:, -1], shares[:, : block_count * 3 // 4]
        typical, margin = np.median(settled, axis=1), 2 * np.sqrt(newest * (1 - newest) / size)
        is_pending = (
            (typical < MAX_SETTLED_SHARE)
            & (newest - margin > np.maximum(settled.max(axis=1), 2 * MAX_SETTLED_SHARE))
            & (logit(newest) - logit(typical) > np.log(MIN_PENDING_ODDS_RATIO))
        )
        if is_pending.any():
            return True
    return False


def grows_with_age(values: pd.Series, min_auc: float) -> bool:
    """Return whether `values`, oldest first, look like a running total.

    A total has a long upper tail, and a value of the oldest third exceeds one of the newest third
    with a probability above `min_auc`.
    """
    values = values.dropna()
    values = values.iloc[:: len(values) // _MAX_SAMPLE_SIZE + 1]
    if (size := len(values) // 3) < MIN_BLOCK_SIZE:
        return False
    low, median, high = values.quantile([0.1, 0.5, 0.99])
    if low < 0 or high < 5 * max(median, 1):
        return False
    ranks = pd.concat([values.iloc[:size], values.iloc[-size:]]).rank()
    auc = (ranks.iloc[:size].mean() - (size + 1) / 2) / size
    return auc > max(min_auc, 0.5 + 3 / np.sqrt(6 * size))
