"""Infers the churn rule, its period and its delays, where the user has not set them."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from churnviz.data.calendar import Calendar, estimate_frequency, is_monthly
from churnviz.data.rule import ChurnRule, RuleKind, RuleName, choose_calendar, is_exit_record
from churnviz.data.tenure import is_account_change, is_churn_reason
from churnviz.data.timestamps import DAY

if TYPE_CHECKING:
    from churnviz.data.dataset import Dataset

ASSUMED_CALENDAR = Calendar.from_months(12)
"""The period that a flat table's churn is taken to cover."""


def infer_rule(data: Dataset) -> ChurnRule:
    """Return the rule for `data`. The result does not depend on `data.rule`."""
    overrides = data.overrides
    if data.metadata.is_undated:
        calendar = overrides.calendar or ASSUMED_CALENDAR
        return ChurnRule("closure", calendar.days, months=calendar.months, is_undated=True)
    data = _apply_rule_name(data, overrides.kind or _choose_rule_name(data))
    kind, closures = data.rule.kind, data.rule_closures
    frequency_days, is_by_month = get_schedule(data, kind)
    calendar = choose_calendar(kind, (data.end - data.start) // DAY, frequency_days, is_by_month)
    if data.rule.snapshot_rule and not is_by_month and frequency_days > 1:
        calendar = Calendar(frequency_days * max(28 // frequency_days, 1))
    calendar = overrides.calendar or calendar
    rule = replace(data.rule, days=calendar.days, months=calendar.months)
    if kind != "closure":
        return rule
    delays = closures["reported_at"] - closures["closed_at"]
    # A quantile, because with the maximum one late report could cost months of labels.
    observed_delay = math.ceil(delays.quantile(0.98) / DAY) if len(closures) else 0
    changes = closures[is_account_change(closures, data.grace_days)]
    changes = changes[is_churn_reason(changes["reason"], overrides.non_churn_reasons)]
    longest_gap = (changes["reopened_at"] - changes["closed_at"]).to_numpy().max(initial=0)
    delay_days = max(overrides.delay_days, observed_delay)
    return replace(rule, delay_days=delay_days, confirmation_days=math.ceil(longest_gap / DAY))


def count_exits_by_rule(data: Dataset) -> dict[RuleName, int]:
    """Return the churn closures under each rule that `data` has a table for, best rule first."""
    names: list[RuleName] = ["closure"]
    if data.snapshots is not None:
        names += ["flag", "absence"] if "churned" in data.snapshots else ["absence"]
    return {name: len(_apply_rule_name(data, name).churn_closures) for name in names}


def has_activity_events(data: Dataset) -> bool:
    """Return whether a table other than snapshots is activity, as the inactivity rule needs."""
    return any(s.is_activity and not s.is_snapshot and len(rows) for s, rows in data.events.items())


def get_schedule(data: Dataset, kind: RuleKind) -> tuple[int, bool]:
    """See `Dataset.get_schedule`."""
    if kind == "closure" and data.rule.snapshot_rule and data.snapshots is not None:
        days = data.snapshots["time"].unique() // DAY
        gap = int(np.median(np.diff(days))) if len(days) > 1 else 30
        is_by_month = gap >= 28 and is_monthly(days, np.full(len(days), 20)) | (len(days) < 3)
        # The length of the shortest such period, as for closures below.
        return 28 if is_by_month and gap <= 31 else gap - 3 * is_by_month, is_by_month
    counts = data.count_daily_events()
    event_days = np.flatnonzero(counts) + data.start // DAY, counts[counts > 0]
    if kind == "inactivity":
        return estimate_frequency(*event_days), is_monthly(*event_days)
    closure_days = np.unique(data.churn_closures["closed_at"] // DAY, return_counts=True)
    if is_monthly(*closure_days):
        return min(estimate_frequency(*closure_days), 28), True
    if data.snapshots is not None and is_monthly(
        *np.unique(data.snapshots["time"] // DAY, return_counts=True)
    ):
        return 1, True
    return 1, is_monthly(*event_days)


def _choose_rule_name(data: Dataset) -> RuleName:
    counts, client_count = count_exits_by_rule(data), int(data.is_client.sum())
    recorded = (name for name, count in counts.items() if is_exit_record(count, client_count))
    fallback = "inactivity" if has_activity_events(data) else list(counts)[-1]
    return next(recorded, fallback)


def _apply_rule_name(data: Dataset, name: RuleName) -> Dataset:
    """Return `data` under the rule `name`, with a placeholder period."""
    if name == "absence" or name == "flag":
        return data.copy_with(rule=ChurnRule("closure", 30, snapshot_rule=name))
    return data.copy_with(rule=ChurnRule(name, 30))
