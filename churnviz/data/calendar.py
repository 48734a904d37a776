"""Periods of days or of calendar months, and the steps that subdivide them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from churnviz.data.timestamps import DAY, to_datetime
from churnviz.formatting import format_quantity

MONTH_DAYS = 365.25 / 12


@dataclass(frozen=True)
class Calendar:
    """The length of a churn period, and all arithmetic with it. Times are scalars or arrays."""

    days: int
    """With `months`, the rounded mean length: a scale for rates, never an offset for dates."""
    months: int = 0

    @classmethod
    def from_months(cls, months: int) -> Self:
        return cls(round(months * MONTH_DAYS), months)

    @property
    def mean_length(self) -> int:
        """In seconds."""
        return self.days * DAY

    @property
    def max_activity_gap(self) -> int:
        """An upper bound on the seconds from an activity to its `get_expiry`."""
        return (31 * self.months + 1) * DAY if self.months else self.mean_length

    @property
    def steps_per_period(self) -> int:
        return 6 if self.days >= 60 else 3

    @property
    def mean_step_length(self) -> int:
        return self.mean_length // self.steps_per_period

    def describe(self, periods: int = 1) -> str:
        """Return the length of `periods` periods as text: "60 days" or "2 months"."""
        unit = "month" if self.months else "day"
        return format_quantity(periods * (self.months or self.days), unit)

    def describe_next(self) -> str:
        """Return "the next 60 days", "the next 2 months" or "the next month"."""
        return f"the next {self.describe().removeprefix('1 ')}"

    def shift[T: (int, np.ndarray)](self, time: T, periods: int = 1) -> T:
        """Return `time` moved by `periods`, which may be negative.

        A day that the target month lacks becomes midnight on the 1st of the next month. Clamping
        it to the 28th would give a period that misses a payment due on that day.
        """
        if not self.months:
            return time + periods * self.mean_length
        month = np.asarray(time, np.int64).astype("M8[s]").astype("M8[M]")
        target = month + np.timedelta64(periods * self.months, "M")
        next_month = _to_seconds(target + np.timedelta64(1, "M"))
        shifted = np.minimum(time + _to_seconds(target) - _to_seconds(month), next_month)
        return shifted if np.ndim(time) else int(shifted)  # type: ignore[return-value]

    def get_expiry[T: (int, np.ndarray)](self, activity_time: T) -> T:
        """Return the last second at which an activity is at most one period old.

        Months compare whole days, so a monthly payment may arrive at any hour of its day.
        """
        if not self.months:
            return self.shift(activity_time)
        return self.shift((activity_time // DAY + 1) * DAY) - 1

    def list_cutoffs(self, first: int, last: int, limit: int) -> list[int]:
        """Return up to `limit` times a period apart, counted back from `last`, oldest first."""
        cutoffs = (self.shift(last, -count) for count in reversed(range(limit)))
        return [cutoff for cutoff in cutoffs if cutoff >= first]

    def create_step_grid(self, end: int, step_count: int) -> StepGrid:
        """Return a grid with a boundary at `end`, and at least `step_count` steps before it."""
        if not self.months:
            return StepGrid(self, end - step_count * self.mean_step_length)
        periods = -(-step_count // self.steps_per_period)
        # The origin carries the day of the month, so its month must have that day.
        while to_datetime(self.shift(end, -periods)).day != to_datetime(end).day:
            periods += 1
        return StepGrid(self, self.shift(end, -periods))


@dataclass(frozen=True)
class StepGrid:
    """The steps of the periods that are counted from `origin`. Under months they are whole days."""

    calendar: Calendar
    origin: int
    offset: int = 0
    """The number of steps from `origin` to step 0."""

    def get_start[T: (int, np.ndarray)](self, step: T) -> T:
        calendar, index = self.calendar, step + self.offset
        if not calendar.months:
            return self.origin + index * calendar.mean_step_length
        period, position = np.divmod(index, calendar.steps_per_period)
        first, last = int(np.min(period, initial=0)), int(np.max(period, initial=0))
        bounds = np.array([calendar.shift(self.origin, i) for i in range(first, last + 2)])
        days = np.diff(bounds)[period - first] // DAY
        start = bounds[period - first] + days * position // calendar.steps_per_period * DAY
        return start if np.ndim(step) else int(start)  # type: ignore[return-value]

    def get_length[T: (int, np.ndarray)](self, step: T) -> T:
        return self.get_start(step + 1) - self.get_start(step)

    def find_step[T: (int, np.ndarray)](self, time: T) -> T:
        """Return the step that contains `time`, which is negative before step 0."""
        calendar = self.calendar
        if not calendar.months:
            return (time - self.origin) // calendar.mean_step_length - self.offset
        length = calendar.months * MONTH_DAYS * DAY / calendar.steps_per_period
        first, last = (
            int((extreme(time, initial=self.origin) - self.origin) // length) - self.offset
            for extreme in (np.min, np.max)
        )
        # A boundary is less than one step from where the mean length puts it.
        starts = self.get_start(np.arange(first - 1, last + 2))
        step = starts.searchsorted(time, "right") + first - 2
        return step if np.ndim(time) else int(step)  # type: ignore[return-value]


def is_monthly(days: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether most rows fall on one day of the month, in three months or more.

    `days` are distinct days since 1970, and `counts` their row counts.
    """
    if counts.sum() < 20 or counts.max() > counts.sum() / 2:
        return False
    day_index, next_day_index = (
        (dates - dates.astype("M8[M]")).astype(int)
        for dates in (days.astype("M8[D]"), (days + 1).astype("M8[D]"))
    )
    candidates = [day_index == np.bincount(day_index, counts).argmax(), next_day_index == 0]
    return any(
        counts[matches].sum() > counts.sum() / 2 and np.count_nonzero(counts[matches]) >= 3
        for matches in candidates
    )


def estimate_frequency(days: np.ndarray, counts: np.ndarray) -> int:
    """Return the median gap in days between the days that hold 90% of the rows.

    The result is 1 if the rows are too few to show a schedule.
    """
    order = np.argsort(-counts, kind="stable")
    busiest = order[: counts[order].cumsum().searchsorted(0.9 * counts.sum()) + 1]
    if len(busiest) < 3 or counts[busiest].mean() < 10:
        return 1
    return int(np.median(np.diff(np.sort(days[busiest]))))


def _to_seconds(months: np.ndarray) -> np.ndarray:
    return months.astype("M8[s]").astype(np.int64)
