"""Post-shock and baseline periods, and the clients who churned in each."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from churnviz.data.activity import iter_activity_by_partition
from churnviz.data.dataset import Dataset
from churnviz.data.labels import get_exits, get_known_until, has_missing_exits
from churnviz.data.timestamps import DAY, NEVER

SHOCK_DURATION_DAYS = 30
"""The assumed duration of a shock's effect, unless the churn window is shorter."""
MAX_PERIODS = 12
"""Of each kind. The latest shocks are kept, with the baseline periods nearest to them."""


@dataclass(frozen=True)
class ShockPeriod:
    """The interval [start, stop)."""

    start: int
    stop: int
    shocks: tuple[int, ...] = ()
    """Row indices of the shocks that start the period; empty for a baseline period."""


def get_shock_duration(data: Dataset) -> int:
    return min(data.rule.days, SHOCK_DURATION_DAYS) * DAY


def get_observed_range(data: Dataset) -> tuple[int, int]:
    """Return the time range in which clients have history and every exit is already known."""
    if data.rule.kind == "closure":
        return data.start + get_shock_duration(data), get_known_until(data)
    return data.rule.calendar.shift(data.start), get_known_until(data)


def choose_periods(data: Dataset) -> list[ShockPeriod]:
    """Return the periods in time order. They do not overlap, so no exit is counted twice."""
    length, (first, last) = get_shock_duration(data), get_observed_range(data)
    min_length = max(DAY, length // 4)
    days = data.shocks["time"].to_numpy() // DAY * DAY
    post_shock: list[ShockPeriod] = []
    for row, day in enumerate(days.tolist()):
        if post_shock and day < post_shock[-1].start + min_length:
            previous = post_shock.pop()
            post_shock.append(ShockPeriod(previous.start, day + length, (*previous.shocks, row)))
            continue
        if post_shock and day < post_shock[-1].stop:
            post_shock[-1] = ShockPeriod(post_shock[-1].start, day, post_shock[-1].shocks)
        post_shock.append(ShockPeriod(day, day + length, (row,)))

    baseline = []
    starts = [first, *(max(period.stop, first) for period in post_shock)]
    stops = [*(min(period.start, last) for period in post_shock), last]
    for start, stop in zip(starts, stops, strict=True):
        if stop - start >= min_length:
            period_count = max(1, round((stop - start) / length))
            bounds = np.linspace(start // DAY, stop // DAY, period_count + 1).astype(int) * DAY
            baseline += [ShockPeriod(*pair) for pair in pairwise(bounds.tolist())]

    post_shock, baseline = (
        [period for period in periods if not has_missing_exits(data, period.start, period.stop)]
        for periods in (post_shock, baseline)
    )
    # Shocks are scarce, so an early one is kept if a minimum of history precedes it.
    earliest = first - length + min_length
    retained = [p for p in post_shock if earliest <= p.start and p.stop <= last][-MAX_PERIODS:]
    baseline.sort(
        key=lambda period: min((abs(period.start - p.start) for p in retained), default=0)
    )
    return sorted(retained + baseline[:MAX_PERIODS], key=lambda period: period.start)


class ExitIndex:
    """Every exit, with the timestamp at which it is counted."""

    def __init__(self, data: Dataset) -> None:
        self._data, table = data, get_exits(data)
        self._node, self._date = table["node"].to_numpy(), table["time"].to_numpy()
        self._known_at = table["known"].to_numpy()
        if data.rule.kind == "inactivity":
            # The last activity precedes the decision to churn, and so often precedes its cause.
            self._date = self._date + _estimate_overdue_delay(data, self._node, self._date)

    def get_outcomes(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the clients present at `start`, and a mask of those who churned before `stop`."""
        tenures = self._data.tenures
        nodes = np.unique(tenures.node[(tenures.start < start) & (tenures.reported_at >= start)])
        exit_time = np.full(len(self._data.nodes), NEVER)
        pending = self._known_at >= start
        np.minimum.at(exit_time, self._node[pending], self._date[pending])
        nodes = nodes[self._data.is_client[nodes] & (exit_time[nodes] >= start)]
        return nodes, exit_time[nodes] < stop


def _estimate_overdue_delay(data: Dataset, node: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return 1.5 times each node's mean activity gap in the churn window that ends at `last`."""
    span = (data.end - data.start) // DAY + data.rule.days + 1
    last_keys = node.astype(np.int64) * span + (last - data.start) // DAY
    active_days = np.zeros(len(node), np.int64)
    for actors, times in iter_activity_by_partition(data):
        days = np.sort(actors.astype(np.int64) * span + (times - data.start) // DAY)
        days = days[np.diff(days, prepend=-1) > 0]
        active_days += days.searchsorted(last_keys, "right")
        active_days -= days.searchsorted(last_keys - data.rule.days)
    return (1.5 * data.rule.calendar.mean_length / (active_days + 1)).astype(np.int64)
