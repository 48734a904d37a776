"""Tenure intervals: the single definition of who is a client and who churned."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import union_categoricals

from churnviz.data.ranges import find_sorted_rows
from churnviz.data.rule import ChurnRule, RuleKind, RuleOverrides
from churnviz.data.timestamps import DAY, NEVER

NEVER_STARTED = "never started"
"""The reason of a closure whose account was open for at most two days, without activity."""
UNFLAGGED_ABSENCE = "missing from the snapshots, without a churn flag"
"""The reason of a closure under the flag rule that is no churn, because no row flags it."""

_SUBJECT = r"(the )?(client|customer|member|subscriber|(account ?)?holder|owner)"
_DEATH = re.compile(
    r"\b(deceased|passed away|verstorben|todesfall|décès|décédée?|fallecid[oa]|overleden)\b"
    rf"|^(closed )?(due to )?({_SUBJECT} )?(is |has )?(dead|died|death)( of {_SUBJECT})?$"
)
# A completed contract is not matched: a client who does not renew it has churned.
_COMPLETION = re.compile(r"^((course|program(me)?|studies) )?(completed?|completion|graduated)$")


@dataclass(frozen=True, eq=False)
class TenureInterval:
    """Uninterrupted periods as a client, as one array for each column, sorted by node and start.

    A node's interval after one that ended in churn is a reactivation. Outsiders may have rows too:
    `Dataset.is_client` tells them apart.
    """

    node: np.ndarray
    start: np.ndarray
    end: np.ndarray
    """The closure, or the last activity before inactivity. `NEVER` while the interval is open."""
    reported_at: np.ndarray
    """When the end became visible. The client is at risk at cutoffs in (start, reported_at]."""
    known_at: np.ndarray
    """When the end became final: after `reported_at` only if the rule waits for a new account."""
    reason: pd.Categorical
    is_churn: np.ndarray
    """The end is final, and its reason is not a non-churn reason."""

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> Self:
        columns = {name: column.to_numpy() for name, column in table.drop(columns="reason").items()}
        return cls(reason=pd.Categorical(table["reason"]), **columns)

    @classmethod
    def concatenate(cls, parts: Iterable[TenureInterval]) -> Self:
        """`parts` cover ascending ranges of nodes."""
        columns = zip(
            *([getattr(part, f.name) for f in fields(cls)] for part in parts), strict=True
        )
        *numbers, reasons, is_churn = columns
        node, start, end, reported_at, known_at = map(np.concatenate, numbers)
        reason = union_categoricals(reasons)
        return cls(node, start, end, reported_at, known_at, reason, np.concatenate(is_churn))

    def to_frame(self) -> pd.DataFrame:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        columns["reason"] = self.reason.rename_categories(self.reason.categories.astype("str"))
        return pd.DataFrame(columns, copy=False)

    def truncate_at(self, cutoff: int) -> TenureInterval:
        """Return the intervals that began before `cutoff`, without later knowledge of an end."""
        rows = self.start < cutoff
        is_reported, is_final = self.reported_at[rows] < cutoff, self.known_at[rows] < cutoff
        reason = self.reason[rows]
        reason[~is_reported] = None
        return TenureInterval(
            self.node[rows],
            self.start[rows],
            np.where(is_reported, self.end[rows], NEVER),
            np.where(is_reported, self.reported_at[rows], NEVER),
            np.where(is_final, self.known_at[rows], NEVER),
            reason,
            self.is_churn[rows] & is_final,
        )

    def get_outcomes(
        self, kind: RuleKind, nodes: np.ndarray, start: int | np.ndarray, stop: int | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each of `nodes`, whether it is at risk at `start` and churns before `stop`.

        `start` and `stop` are scalars or have one value for each node. Under inactivity, churn is
        no activity in the whole window, which must be at least one period long. A node that is
        not at risk counts as churned if it closed earlier, or under inactivity stays inactive.
        """
        rows, range_ids = find_sorted_rows(self.node, nodes)
        start, stop = (np.broadcast_to(time, len(nodes))[range_ids] for time in (start, stop))

        def match_any(matches: np.ndarray) -> np.ndarray:
            return np.bincount(range_ids[matches], minlength=len(nodes)) > 0

        is_current, has_begun = self.reported_at[rows] >= start, self.start[rows] < start
        is_at_risk = match_any(is_current & has_begun)
        if kind == "closure":
            is_exit = self.is_churn[rows] & (self.end[rows] < stop)
            return is_at_risk, match_any(is_exit & (is_current | ~is_at_risk[range_ids]))
        has_lapsed = match_any(is_current & self.is_churn[rows] & (self.end[rows] < start))
        has_returned = match_any(~has_begun & (self.start[rows] < stop))
        return is_at_risk, (has_lapsed | ~is_at_risk) & ~has_returned


def create_closures(
    node: ArrayLike,
    closed_at: ArrayLike,
    reported_at: ArrayLike,
    reopened_at: ArrayLike = NEVER,
    reason: ArrayLike = "",
) -> pd.DataFrame:
    """Return a `Dataset.closures` table. Of the rows that share a reopening, the first reported
    is kept, and a row whose `closed_at` is `NEVER` is dropped."""
    times = {"closed_at": closed_at, "reported_at": reported_at, "reopened_at": reopened_at}
    table = pd.DataFrame(
        {"node": np.asarray(node, np.int32)}
        | {name: np.asarray(time, np.int64) for name, time in times.items()}
        | {"reason": reason if isinstance(reason, str) else np.asarray(reason, object)}
    ).astype({"reason": "str"})
    table = table[table["closed_at"] < NEVER]
    table = table.sort_values(["node", "reopened_at", "reported_at", "closed_at"])
    return table.drop_duplicates(["node", "reopened_at"], ignore_index=True)


def convert_format_1_closures(nodes: pd.DataFrame) -> pd.DataFrame:
    """Return the closures of a format 1 `nodes` table, which holds at most one for each node."""
    return create_closures(np.arange(len(nodes)), nodes["closed_at"], nodes["closure_known_at"])


def is_churn_reason(reasons: pd.Series, non_churn_reasons: Collection[str]) -> np.ndarray:
    """Return False for a death, a completion, an end without churn that churnviz derived, and
    `non_churn_reasons`, in any letter case."""

    def normalize_reason(reason: str) -> str:
        return re.sub(r"[\W_]+", " ", reason.casefold()).strip()

    listed = (NEVER_STARTED, UNFLAGGED_ABSENCE, *non_churn_reasons)
    excluded = set(map(normalize_reason, listed)) - {""}
    code, uniques = pd.factorize(reasons)
    is_excluded = [
        name in excluded or bool(_DEATH.search(name) or _COMPLETION.search(name))
        for name in map(normalize_reason, uniques)
    ]
    return ~np.array(is_excluded, bool)[code]


def is_account_change(closures: pd.DataFrame, grace_days: int) -> np.ndarray:
    """Return, for each closure, whether the client reopened in less than `grace_days`."""
    gap = closures["reopened_at"].to_numpy() - closures["closed_at"].to_numpy()
    return gap < grace_days * DAY


def build_closure_intervals(
    first_start: np.ndarray, closures: pd.DataFrame, rule: ChurnRule, overrides: RuleOverrides
) -> TenureInterval:
    """Split each node's time from `first_start` at its closures."""
    closures = closures[~is_account_change(closures, overrides.grace_days)]
    node, closed_at, reported_at, reopened_at = (
        closures[name].to_numpy() for name in ("node", "closed_at", "reported_at", "reopened_at")
    )
    # Each node has one row more than it has closures. The last never starts if none reopened.
    counts = np.bincount(node, minlength=len(first_start)) + 1
    closed_rows = node + np.arange(len(node))
    start = np.repeat(first_start, counts)
    start[closed_rows + 1] = reopened_at

    def fill_column(values: np.ndarray, default: int) -> np.ndarray:
        column = np.full(len(start), default, values.dtype)
        column[closed_rows] = values
        return column

    is_churn = is_churn_reason(closures["reason"], overrides.non_churn_reasons)
    known_at = np.maximum(reported_at, closed_at + is_churn * rule.confirmation_days * DAY)
    code, reasons = pd.factorize(closures["reason"].replace("", None))
    start[closed_rows[closures["reason"] == NEVER_STARTED]] = NEVER
    return TenureInterval(
        np.repeat(np.arange(len(counts), dtype=np.int32), counts),
        start,
        fill_column(closed_at, NEVER),
        fill_column(reported_at, NEVER),
        fill_column(known_at, NEVER),
        pd.Categorical.from_codes(fill_column(code, -1), reasons),
        fill_column(is_churn, False),
    )


def build_activity_intervals(
    node: np.ndarray,
    time: np.ndarray,
    closures: pd.DataFrame,
    rule: ChurnRule,
    overrides: RuleOverrides,
) -> TenureInterval:
    """Split each node's activity at gaps longer than a period, and at non-churn closures."""
    is_churn = is_churn_reason(closures["reason"], overrides.non_churn_reasons)
    closures = closures[~is_churn & (closures["reason"] != NEVER_STARTED)]
    closures = closures.sort_values(["node", "reported_at"])
    # One sortable key for each (node, time), with room for closures before and after all activity.
    origin = time.min() - 1 if len(time) else 0
    span = time.max(initial=origin) - origin + 2
    keys = np.sort(node.astype(np.int64) * span + (time - origin))
    closed_node, reported_at, reopened_at = (
        np.append(closures[name].to_numpy(np.int64), -1)
        for name in ("node", "reported_at", "reopened_at")
    )
    closure_keys = (closed_node * span + np.clip(reported_at - origin, 0, span - 1))[:-1]
    node, time = np.divmod(keys, span)
    time += origin
    is_last = np.ones(len(node), bool)
    if len(closures):
        previous = closure_keys.searchsorted(keys, "right") - 1
        is_open = (closed_node[previous] != node) | (reopened_at[previous] <= time)
        keys, node, time, previous, is_last = (
            column[is_open] for column in (keys, node, time, previous, is_last)
        )
    is_last[:-1] = node[1:] != node[:-1]
    gap_rows = np.flatnonzero(np.diff(time) > rule.calendar.mean_length // 2)
    is_last[gap_rows] |= time[gap_rows + 1] > rule.calendar.get_expiry(time[gap_rows])
    if len(closures):
        is_last[:-1] |= previous[1:] != previous[:-1]

    node, start, end = node[is_last], time[np.roll(is_last, 1)], time[is_last]
    expiry, following = rule.calendar.get_expiry(end), closure_keys.searchsorted(keys[is_last])
    is_closed = (closed_node[following] == node) & (reported_at[following] <= expiry)
    known_at = np.where(is_closed, reported_at[following], expiry)
    reason = pd.Categorical(closures["reason"])
    reason = reason.take(np.where(is_closed, following, -1), allow_fill=True)
    return TenureInterval(node.astype(np.int32), start, end, known_at, known_at, reason, ~is_closed)
