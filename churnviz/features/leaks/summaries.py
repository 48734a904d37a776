"""Screens for an undated column that was computed up to the export, or up to the client's exit."""

import numpy as np
import pandas as pd

from churnviz.data.activity import count_activity, get_activity_span
from churnviz.data.dataset import Dataset
from churnviz.data.memory_map import count_values, iter_chunks
from churnviz.data.timestamps import NEVER
from churnviz.features.leaks.maturity import grows_with_age
from churnviz.features.leaks.panel import MIN_SPLIT_SIZE

MAX_CORRELATION = 0.8
"""A column with a higher rank correlation is assumed to be derived from the events."""
MAX_TOTAL_CORRELATION = 0.4
"""The limit for a column that also grows with the time since joining."""
MIN_TOTAL_AUC = 0.55
MAX_EXIT_TIME_R_SQUARED = 0.5
_MIN_EXITS_PER_BIN = 15
_MAX_BIN_COUNT = 40
_JOINED, _FIRST_ACTIVE = "the time since joining", "the time since the first activity"
_ACTIVITY = "the amount of activity"


def compute_event_summaries(view: Dataset) -> pd.DataFrame:
    """Return, for each node, the quantities that an export commonly computes from the events."""
    node_count = len(view.nodes)
    first_time, last_time = get_activity_span(view)
    inflow, balance = np.zeros((2, node_count))
    for rows in iter_chunks(view.transactions):
        payer, amount = rows["node"].to_numpy(), rows["amount"].to_numpy()
        np.add.at(inflow, payer, amount.clip(min=0))
        np.add.at(balance, payer, amount)
    dates = {
        _JOINED: view.nodes["joined_at"].to_numpy(),
        _FIRST_ACTIVE: first_time,
        "the time since the last activity": last_time,
    }
    summaries = {name: np.where(abs(times) < NEVER, times, np.nan) for name, times in dates.items()}
    summaries[_ACTIVITY] = count_activity(view, view.start, view.end)
    summaries["the money paid in"] = inflow
    summaries["the balance"] = balance
    for schema, rows in view.events.items():
        if schema.is_declared:
            counts = count_values(rows[schema.key].to_numpy(), node_count)
            summaries[f"the number of rows in {schema.name}"] = counts
    return pd.DataFrame(summaries)


def find_tracked_summary(values: pd.Series, summaries: pd.DataFrame) -> str | None:
    """Name a summary that `values` tracks. Tenure or lifetime spend stops growing at churn."""
    if values.nunique() < MIN_SPLIT_SIZE:
        return None
    for name, summary in summaries.items():
        if abs(_compute_rank_correlation(values, summary)) > MAX_CORRELATION:
            return str(name)
    return None


def is_running_total(values: pd.Series, summaries: pd.DataFrame, start: int) -> bool:
    """Return whether `values` grows with both the time as a client and the client's activity.

    Clients who joined before `start` are omitted: only their survivors are in the data.
    """
    joined_at = summaries[_JOINED].fillna(summaries[_FIRST_ACTIVE])
    by_age = values[joined_at[joined_at >= start].sort_values(kind="stable").index]
    if not grows_with_age(by_age, MIN_TOTAL_AUC):
        return False
    activity = summaries[_ACTIVITY]
    return _compute_rank_correlation(values, activity.where(activity > 0)) > MAX_TOTAL_CORRELATION


def predicts_exit_time(values: pd.Series, exit_time: np.ndarray, start_time: np.ndarray) -> bool:
    """Return whether churners' `values` depend on `exit_time`, beyond what `start_time` explains.

    The dependence need not be monotonic: a price index at the closing date goes up and down.
    """
    is_present = values.notna().to_numpy()
    bin_count = min(is_present.sum() // _MIN_EXITS_PER_BIN, _MAX_BIN_COUNT)
    if bin_count < 3:
        return False
    values = values[is_present]
    if pd.api.types.is_float_dtype(values):
        targets = values.rank().to_numpy()[:, None]
    else:
        levels = values.value_counts().index[:_MAX_BIN_COUNT]
        targets = np.array([values == level for level in levels], float).T

    def encode_bins(times: np.ndarray) -> np.ndarray:
        rank = pd.Series(times[is_present]).rank(method="min", pct=True).to_numpy()
        return np.eye(bin_count + 1)[(rank * bin_count).astype(int)]

    def compute_residual_variance(design: np.ndarray) -> float:
        slopes, _, rank, _ = np.linalg.lstsq(design.T @ design, design.T @ targets)
        return ((targets - design @ slopes) ** 2).sum() / (len(design) - rank)

    cohorts, exits = encode_bins(start_time), encode_bins(exit_time)
    unexplained = compute_residual_variance(cohorts)
    gain = unexplained - compute_residual_variance(np.column_stack([cohorts, exits]))
    # A value that the cohort determines leaves only the bins' rounding to explain.
    return gain > MAX_EXIT_TIME_R_SQUARED * max(unexplained, targets.var(axis=0).sum() / 4, 1e-9)


def _compute_rank_correlation(values: pd.Series, summary: pd.Series) -> float:
    is_present = summary.notna() & values.notna()
    x, y = values[is_present], summary[is_present]
    return x.rank().corr(y.rank()) if min(x.nunique(), y.nunique()) > 1 else 0
