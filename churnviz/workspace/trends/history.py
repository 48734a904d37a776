"""The clients' tenure intervals on a grid of calendar months, and which months are complete."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from churnviz.data.dataset import build_is_client_expression
from churnviz.data.feed.gaps import FeedGap, is_period_affected
from churnviz.data.rule import ChurnRule
from churnviz.data.timestamps import ALWAYS, DAY, NEVER
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.outcomes import read_tenures
from churnviz.workspace.prerequisites import require_data
from churnviz.workspace.run import Run
from churnviz.workspace.trends.periods import Period, PeriodUnit, get_month_start, to_month

PeriodStatus = Literal["complete", "partial", "provisional", "feed_gap"]
STATUS_LABELS: dict[PeriodStatus, str] = {
    "complete": "Complete",
    "partial": "Partly observed",
    "provisional": "Exits may still be reported",
    "feed_gap": "Gap in the data",
}
"""In ascending order of precedence."""

Flow = Literal["new", "reactivated", "churned", "early_churned", "other_end"]
FLOW_SIGNS: dict[Flow, int] = {
    "new": 1,
    "reactivated": 1,
    "churned": -1,
    "early_churned": -1,
    "other_end": -1,
}
"""`churned` were clients at the month's start. `early_churned` began and churned within it."""


@dataclass(frozen=True, eq=False)
class TenureHistory:
    """One array element for each tenure interval of a client, sorted by node and start."""

    node: np.ndarray
    start: np.ndarray
    end: np.ndarray
    """The client is at risk at cutoffs in (start, end]. `NEVER` while the interval is open."""
    is_churn: np.ndarray
    reason: pd.Categorical
    joined_at: np.ndarray
    """By node, not by interval: the origin of tenure, or `ALWAYS` if it is unknown."""
    observed_from: int
    known_until: int
    """The exits in [observed_from, known_until) are all known."""
    as_of: int
    first_month: int
    rule: ChurnRule
    gaps: tuple[FeedGap, ...] = ()

    @cached_property
    def months(self) -> range:
        return range(self.first_month, to_month(self.as_of - 1) + 1)

    @cached_property
    def boundaries(self) -> np.ndarray:
        """The start of each of `months`, then `as_of`."""
        return np.array([*map(get_month_start, self.months), self.as_of])

    @cached_property
    def start_month(self) -> np.ndarray:
        return self.find_months(self.start)

    @cached_property
    def end_month(self) -> np.ndarray:
        return self.find_months(self.end)

    @cached_property
    def is_first(self) -> np.ndarray:
        """Whether the interval is the client's first."""
        return np.diff(self.node, prepend=-1) != 0

    def find_months(self, times: np.ndarray) -> np.ndarray:
        """Return the month of each time, clipped to one month outside `months` on either side."""
        indices = self.boundaries.searchsorted(times, "right")
        return (indices + (self.first_month - 1)).astype(np.int16)

    def select_opening(self, month: int) -> np.ndarray:
        """Return the intervals at risk at the start of `month`, or at `as_of` after the last."""
        return np.flatnonzero((self.start_month < month) & (self.end_month >= month))

    def select_flow(self, flow: Flow, month: int) -> np.ndarray:
        """Return the intervals that begin or end in `month` as `flow`."""
        rows, months = self._flow_rows[flow]
        return rows[slice(*months.searchsorted(np.array([month, month + 1], months.dtype)))]

    @cached_property
    def _flow_rows(self) -> dict[Flow, tuple[np.ndarray, np.ndarray]]:
        is_early = self.start_month == self.end_month
        masks: dict[Flow, np.ndarray] = {
            "new": self.is_first,
            "reactivated": ~self.is_first,
            "churned": self.is_churn & ~is_early,
            "early_churned": self.is_churn & is_early,
            "other_end": ~self.is_churn,
        }
        sorted_rows = {}
        for flow, mask in masks.items():
            month = self.start_month if FLOW_SIGNS[flow] > 0 else self.end_month
            rows = np.flatnonzero(mask & (month >= self.months.start) & (month < self.months.stop))
            rows = rows[month[rows].argsort(kind="stable")]
            sorted_rows[flow] = rows, month[rows]
        return sorted_rows

    def get_status(self, period: Period) -> PeriodStatus:
        start, stop = period.start, period.stop
        if is_period_affected(self.gaps, self.rule, start, stop):
            return "feed_gap"
        if start < self.observed_from or stop > self.as_of:
            return "partial"
        return "provisional" if stop > self.known_until else "complete"

    def list_complete_months(self, period: Period) -> list[int]:
        return [m for m in period.months if self.get_status(Period(m, "month")) == "complete"]

    def list_periods(self, unit: PeriodUnit) -> list[Period]:
        return list(dict.fromkeys(Period.from_month(month, unit) for month in self.months))

    def list_rated_periods(self, unit: PeriodUnit) -> list[Period]:
        """Return the periods that have a churn rate: a complete month that began with clients."""
        return [
            period
            for period in self.list_periods(unit)
            if any(month in self._nonempty_months for month in self.list_complete_months(period))
        ]

    def find_latest_period(self, unit: PeriodUnit) -> Period | None:
        """Return the latest complete period, or else the latest that has a rate."""
        periods = self.list_rated_periods(unit)
        return max(reversed(periods), key=lambda p: self.get_status(p) == "complete", default=None)

    @cached_property
    def _nonempty_months(self) -> set[int]:
        starts, ends = (
            np.bincount(month - (self.first_month - 1), minlength=len(self.months) + 2).cumsum()
            for month in (self.start_month, self.end_month)
        )
        return {month for month, count in zip(self.months, starts - ends, strict=False) if count}


def read_history(run: Run) -> TenureHistory:
    """Return the history of `run`, which is the same under every risk source. Do not mutate it."""
    require_data(run, "history", "count churn by month")
    return _read_history(run.directory)


@shared_cache(2)
def _read_history(run_directory: Path) -> TenureHistory:
    run = Run(run_directory)
    rule, as_of = run.manifest.rule, run.manifest.as_of
    is_client = build_is_client_expression(run.manifest.about.has_client_table)
    nodes = run.sql(f"SELECT joined_at, {is_client} AS is_client FROM nodes")
    tenures = read_tenures(run)
    # Dated at the last activity, an exit by inactivity would be unknown for a whole period.
    end = tenures.reported_at if rule.kind == "inactivity" else tenures.end
    rows = nodes["is_client"].to_numpy()[tenures.node] & (tenures.start < as_of)
    node, start = tenures.node[rows], tenures.start[rows]
    # A client who is listed without a date has been one since their first account was opened.
    start = np.where(start == ALWAYS, nodes["joined_at"].to_numpy()[node], start)
    end = np.maximum(end[rows], start)
    # A closure that waits for a possible new account counts as churn, in a provisional month.
    is_churn = (tenures.is_churn | (tenures.known_at == NEVER))[rows] & (end < NEVER)

    data_start = _read_data_start(run)
    if rule.kind == "inactivity":
        first_time, known_until = data_start, as_of
        observed_from = rule.calendar.shift(data_start)
    else:
        first_time = observed_from = _find_record_start(end[end < data_start], data_start)
        known_until = as_of - rule.label_delay
        if rule.snapshot_rule:  # Nobody is at risk before the first snapshot.
            observed_from = int(start.min(initial=as_of - 1)) + 1
        elif run.manifest.about.is_dated_by_tenures:  # An export may omit earlier leavers.
            observed_from = int(end.min(initial=as_of)) // DAY * DAY
    return TenureHistory(
        node=node,
        start=start,
        end=end,
        is_churn=is_churn,
        reason=tenures.reason[rows],
        joined_at=_get_origins(nodes["joined_at"].to_numpy(), node, start, data_start, rule),
        observed_from=observed_from,
        known_until=known_until,
        as_of=as_of,
        first_month=to_month(min(first_time, as_of - 1)),
        rule=rule,
        gaps=tuple(run.manifest.about.gaps),
    )


def _read_data_start(run: Run) -> int:
    """Return `Dataset.start`. A run that did not store it began with its first activity."""
    if (start := run.document("data/dataset").get("start")) is not None:
        return start
    first_time = run.sql(f"SELECT coalesce(min(time), {run.manifest.as_of}) FROM activity")
    return int(first_time.iloc[0, 0]) // DAY * DAY


def _find_record_start(earlier_ends: np.ndarray, data_start: int) -> int:
    """Extend `data_start` back over the consecutive months that have recorded exits."""
    end_months = set(np.unique(earlier_ends.astype("M8[s]").astype("M8[M]")).astype(np.int64))
    month = to_month(data_start)
    while month - 1 in end_months:
        month -= 1
    first_end = earlier_ends[earlier_ends >= get_month_start(month)].min(initial=data_start)
    return int(first_end) // DAY * DAY


def _get_origins(
    joined_at: np.ndarray, node: np.ndarray, start: np.ndarray, data_start: int, rule: ChurnRule
) -> np.ndarray:
    """Return each node's joining date, or else its first start if that follows the data's first
    period. A client who appears in the first period may have joined at any earlier time."""
    first_start = np.full(len(joined_at), NEVER)
    np.minimum.at(first_start, node, start)
    inferred = np.where(first_start >= rule.calendar.shift(data_start), first_start, ALWAYS)
    is_given = (joined_at > ALWAYS) & (first_start > ALWAYS)
    origins = np.where(is_given, np.minimum(joined_at, first_start), inferred)
    return np.where(first_start < NEVER, origins, ALWAYS)
