"""The closures that the `absence` and `flag` rules derive from a table of snapshots."""

import numpy as np
import pandas as pd

from churnviz.data.rule import SnapshotRule
from churnviz.data.tenure import NEVER_STARTED, UNFLAGGED_ABSENCE, create_closures, is_churn_reason
from churnviz.data.timestamps import NEVER


def get_period_start(time: int) -> int:
    """Return the start of the month if `time` is its last second, and otherwise `time`."""
    month, next_month = np.array([time, time + 1], "M8[s]").astype("M8[M]")
    return time if month == next_month else int(month.astype("M8[s]").astype(np.int64))


def get_first_times(snapshots: pd.DataFrame, node_count: int) -> np.ndarray:
    """Return the time of each node's first row, or `NEVER`."""
    first_times = np.full(node_count, NEVER)
    np.minimum.at(first_times, snapshots["node"].to_numpy(), snapshots["time"].to_numpy())
    return first_times


def derive_closures(snapshots: pd.DataFrame, rule: SnapshotRule) -> pd.DataFrame:
    """Return a closure for each time that a node stops being at risk, in `Dataset.closures` form.

    A node is at risk after a row, unless `rule` is "flag" and the row has `churned`. It closes at
    the next snapshot's time if it has no such row there, and reopens at its next such row.
    """
    order = np.argsort(snapshots["node"].to_numpy(), kind="stable")
    node, time = (snapshots[name].to_numpy()[order] for name in ("node", "time"))
    grid = np.append(pd.unique(snapshots["time"].to_numpy()), NEVER)
    due_at = grid[grid.searchsorted(time, "right")]
    is_flagged = np.zeros(len(node), bool)
    if rule == "flag" and "churned" in snapshots:
        is_flagged = snapshots["churned"].to_numpy()[order]

    def get_next_times(rows: np.ndarray) -> np.ndarray:
        """Return, for each of `rows`, the time of the next of `rows` with its node, or `NEVER`."""
        next_times = np.full(len(rows), NEVER)
        next_times[:-1] = np.where(np.diff(node[rows]) == 0, time[rows[1:]], NEVER)
        return next_times

    def get_reasons(rows: np.ndarray) -> pd.Series:
        if "reason" not in snapshots:
            return pd.Series("", range(len(rows)), "str")
        return snapshots["reason"].iloc[order[rows]].fillna("")

    rows = np.flatnonzero(~is_flagged)
    reopened_at = get_next_times(rows)
    is_exit = reopened_at > due_at[rows]
    rows, reopened_at = rows[is_exit], reopened_at[is_exit]
    following = np.minimum(rows + 1, len(node) - 1)
    has_flagged_row = (node[following] == node[rows]) & (time[following] == due_at[rows])
    reason = get_reasons(rows + has_flagged_row)
    if rule == "flag":
        reason = reason.where(has_flagged_row, UNFLAGGED_ABSENCE)
    closures = create_closures(node[rows], due_at[rows], due_at[rows], reopened_at, reason)

    # A node whose first row is flagged has churned without being at risk at any cutoff.
    rows = np.flatnonzero(is_flagged & (np.diff(node, prepend=-1) != 0))
    if not len(rows):
        return closures
    unflagged = pd.DataFrame({"node": node[~is_flagged], "time": time[~is_flagged]})
    reopened_at = get_first_times(unflagged, node.max() + 1)
    immediate = create_closures(
        node[rows], time[rows], time[rows], reopened_at[node[rows]], get_reasons(rows)
    )
    return create_closures(**dict(pd.concat([closures, immediate])))


def add_non_churn_ends(
    derived: pd.DataFrame,
    recorded: pd.DataFrame,
    client_reasons: pd.Series,
    non_churn_reasons: tuple[str, ...],
) -> pd.DataFrame:
    """Return `derived` with the deaths and other non-churn ends that other tables state.

    `recorded` are the closures of the clients and accounts tables, and `client_reasons` is the
    `reason` column of clients, indexed by node.
    """
    is_unexplained = derived["reason"].isin(["", UNFLAGGED_ABSENCE])
    is_unexplained &= derived["reopened_at"] == NEVER
    stated = derived["node"].map(client_reasons).astype("str")
    derived = derived.assign(reason=derived["reason"].mask(is_unexplained & stated.notna(), stated))
    recorded = recorded[~is_churn_reason(recorded["reason"], non_churn_reasons)]
    recorded = recorded[(recorded["reason"] != NEVER_STARTED) & (recorded["reopened_at"] == NEVER)]
    return create_closures(**dict(pd.concat([recorded, derived])))
