"""The churn rule, and the user's overrides of its defaults."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from churnviz.data.calendar import MONTH_DAYS, Calendar
from churnviz.data.timestamps import DAY

RuleKind = Literal["closure", "inactivity"]
SnapshotRule = Literal["absence", "flag"]
"""Rules of the closure kind, whose closures are derived from the snapshots."""
RuleName = Literal[RuleKind, SnapshotRule]

GRACE_DAYS = 30
_MIN_CLOSURE_COUNT, _MIN_CLOSURE_SHARE = 10, 0.05
_DEFAULT_DAYS = {"closure": (30,), "inactivity": (90, 30, 14, 7)}
_DEFAULT_MONTHS = {"closure": (1,), "inactivity": (3, 1)}


@dataclass(frozen=True)
class ChurnRule:
    kind: RuleKind
    days: int
    """As in `Calendar`, like `months`. Use `calendar` for any arithmetic with dates."""
    delay_days: int = 0
    """How long a closure may take to be reported."""
    months: int = 0
    confirmation_days: int = 0
    """Days that a closure stays unconfirmed, pending a new account: the longest gap under
    `grace_days` in the data. Using all of `grace_days` would delay labels needlessly."""
    snapshot_rule: SnapshotRule | None = None

    @property
    def name(self) -> RuleName:
        """The value of `rule` under [churn]."""
        return self.snapshot_rule or self.kind

    is_undated: bool = False
    """The data is a flat table, which says who left but not when. The period is an assumption."""

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.days, self.months)

    @property
    def label_delay(self) -> int:
        """Seconds from the end of a period until its labels are all known."""
        return max(self.delay_days, self.confirmation_days) * DAY

    def get_label_time[T: (int, np.ndarray)](self, cutoff: T) -> T:
        """Return the earliest as-of date that shows all labels of the period from `cutoff`."""
        return self.calendar.shift(cutoff) + self.label_delay

    def extend_delays(self, other: ChurnRule) -> ChurnRule:
        """Return this rule with delays at least as long as those of `other`."""
        if self.kind != "closure":
            return self
        return replace(
            self,
            delay_days=max(self.delay_days, other.delay_days),
            confirmation_days=max(self.confirmation_days, other.confirmation_days),
        )

    @property
    def description(self) -> str:
        """Completes "the chance that a client ..."."""
        if self.is_undated:
            return f"leaves within an assumed period of {self.calendar.describe()}"
        if self.snapshot_rule:
            outcome = "is flagged as churned" if self.name == "flag" else "misses a snapshot"
            return f"{outcome} within {self.calendar.describe()}"
        if self.kind == "closure":
            return f"closes within {self.calendar.describe()}"
        return f"has no activity in the next {self.calendar.describe()}"


@dataclass(frozen=True)
class RuleOverrides:
    """The rule parameters that the user set. The others are inferred from the data."""

    kind: RuleName | None = None
    days: int | None = None
    delay_days: int = 0
    months: int | None = None
    grace_days: int = GRACE_DAYS
    non_churn_reasons: tuple[str, ...] = ()
    lead_days: int = 0
    """The time that the team needs to act. An exit within it cannot be saved."""

    @property
    def calendar(self) -> Calendar | None:
        if self.months:
            return Calendar.from_months(self.months)
        return Calendar(self.days) if self.days else None

    def matches_rule(self, rule: ChurnRule) -> bool:
        """Return whether `rule` has the kind and the period that the user set, if any."""
        return self.kind in (None, rule.name) and self.calendar in (None, rule.calendar)


def is_exit_record(closure_count: int, client_count: int) -> bool:
    """Return whether closures can define churn. A few among many clients are stray rows."""
    return closure_count >= min(_MIN_CLOSURE_COUNT, max(_MIN_CLOSURE_SHARE * client_count, 1))


def choose_calendar(
    kind: RuleKind, history_days: int, frequency_days: int, is_monthly: bool
) -> Calendar:
    """Return the longest default period that fits four times into the history, or the shortest."""
    if is_monthly:
        min_months = round(frequency_days / MONTH_DAYS)
        calendars = [Calendar.from_months(max(n, min_months)) for n in _DEFAULT_MONTHS[kind]]
    else:
        calendars = [Calendar(max(days, frequency_days)) for days in _DEFAULT_DAYS[kind]]
    return next((c for c in calendars if 4 * c.days <= history_days), calendars[-1])
