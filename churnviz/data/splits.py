"""Cutoffs counted back from a data set's end, and their temporal split."""

import math
from dataclasses import dataclass

from churnviz.data.calendar import MONTH_DAYS, Calendar, StepGrid
from churnviz.data.dataset import Dataset
from churnviz.data.flat.outcomes import get_training_cutoff, require_both_classes
from churnviz.data.labels import get_at_risk_nodes, is_period_finished
from churnviz.data.timestamps import DAY, format_iso_date
from churnviz.errors import InputError

MAX_STEPS = 72
"""Older events count in a client's aggregates, but yield no examples."""
MAX_STORED_CUTOFFS = 13
DENSE_CLIENT_LIMIT = 20_000
"""With fewer clients at risk, examples are taken at every step instead of once per period."""
MASS_CLOSURE_SHARE = 0.8
MIN_MASS_CLOSURES = 50


@dataclass(frozen=True)
class TemporalSplit:
    """Cutoffs by partition. A partition's labels are known by the first cutoff of the next."""

    train: list[int]
    validation: list[int]
    test: list[int]
    """Empty where the history is too short for one."""
    finished: list[int]
    """Every labelled cutoff, including those between the partitions. Used for the refit."""

    @property
    def evaluation_cutoffs(self) -> list[int]:
        return self.test or self.validation


def get_first_step_start(data: Dataset) -> int:
    calendar = data.rule.calendar
    step_count = min(MAX_STEPS, math.ceil((data.end - data.start) / calendar.mean_step_length))
    return calendar.create_step_grid(data.end, step_count).origin


def list_stored_cutoffs(data: Dataset) -> list[int]:
    """Return the cutoffs of a run's scores and snapshots: one period apart, up to `data.end`."""
    earlier = _list_past_cutoffs(data, dense=False)[-(MAX_STORED_CUTOFFS - 1) :]
    return [*earlier, data.end]


def split_cutoffs(data: Dataset, dense: bool) -> TemporalSplit:
    """Split the finished cutoffs. `dense` adds one at every step, for data with few clients."""
    if message := describe_unsupported_period(data):
        raise InputError(message)
    rule, calendar = data.rule, data.rule.calendar
    holdout = [cutoff for cutoff in list_stored_cutoffs(data) if is_period_finished(data, cutoff)]
    candidates = _list_past_cutoffs(data, dense or len(holdout) < 5)
    finished = [cutoff for cutoff in candidates if is_period_finished(data, cutoff)]

    def filter_labelled_before(cutoffs: list[int], partition: list[int]) -> list[int]:
        return [c for c in cutoffs if partition and rule.get_label_time(c) <= partition[0]]

    period_count = 2 if len(holdout) >= 9 else 1
    for test in (holdout[-period_count:], []):
        validation = (filter_labelled_before(holdout, test) if test else holdout)[-period_count:]
        if train := filter_labelled_before(finished, validation):
            return TemporalSplit(train, validation, test, finished)
    label_horizon, step_length = calendar.mean_length + rule.label_delay, calendar.mean_step_length
    min_history = step_length * (1 + math.ceil(label_horizon / step_length))
    min_history += calendar.mean_length * math.ceil(label_horizon / calendar.mean_length)
    gaps = "".join(f", and {gap.describe()}" for gap in data.metadata.gaps[:3])
    raise InputError(
        f"The history is too short: {(data.end - data.start) // DAY} days before "
        f"{format_iso_date(data.end)}{gaps}. Learning who {data.rule.description} takes at least "
        f"{math.ceil(min_history / DAY)} days. Export a longer history, or choose a shorter "
        f"period: `{'months' if rule.months else 'days'}` under [churn] in churnviz.toml."
    )


def describe_unsupported_period(data: Dataset) -> str | None:
    """Return an error message if the period is shorter than the data's own frequency."""
    rule = data.rule
    if rule.is_undated:
        return None
    frequency_days, is_monthly = data.get_schedule(rule.kind)
    months = max(round(frequency_days / MONTH_DAYS), 1)
    if is_monthly and frequency_days >= 28:
        # Under inactivity, a period of fixed days must outlast the longest months.
        min_days = 31 * months if rule.kind == "inactivity" else frequency_days
        is_supported = rule.months >= months or rule.days >= min_days
        interval, setting = Calendar.from_months(months), f"months = {months}"
    else:
        is_supported = rule.days >= frequency_days
        interval, setting = Calendar(frequency_days), f"days = {frequency_days}"
    if is_supported:
        return None
    return (
        f"The {'events' if rule.kind == 'inactivity' else 'closures'} in this data are "
        f"{interval.describe()} apart, so a period of {rule.calendar.describe()} can hold "
        f"none. Choose a longer period: {setting} or more under [churn] in churnviz.toml."
    )


def build_training_split(data: Dataset) -> TemporalSplit:
    if data.rule.is_undated:  # Its models hold out folds of the same rows.
        require_both_classes(data)
        cutoffs = [get_training_cutoff(data)]
        return TemporalSplit(train=cutoffs, validation=cutoffs, test=[], finished=cutoffs)
    if data.rule.kind == "closure":
        _reject_mass_closure(data)
    return split_cutoffs(data, dense=len(get_at_risk_nodes(data)) < DENSE_CLIENT_LIMIT)


def _reject_mass_closure(data: Dataset) -> None:
    """Raise if nearly all clients close in one period, as in a migration or at a term's end."""
    tenures = data.tenures
    is_client = data.is_client[tenures.node]
    for cutoff in _list_past_cutoffs(data, dense=False):
        is_at_risk = is_client & (tenures.start < cutoff) & (tenures.reported_at >= cutoff)
        churned = is_at_risk & tenures.is_churn & (tenures.end < data.rule.calendar.shift(cutoff))
        if churned.sum() >= max(MIN_MASS_CLOSURES, MASS_CLOSURE_SHARE * is_at_risk.sum()):
            counts = tenures.reason[churned].value_counts().nlargest(5)
            reasons = ", ".join(f"'{name}' ({count:,})" for name, count in counts.items() if count)
            raise InputError(
                f"In the period from {format_iso_date(cutoff)}, {churned.sum():,} of "
                f"{is_at_risk.sum():,} clients close, which is too many to be churn. Their "
                f"reasons: {reasons or 'none given'}. Give such closures a `reason`, and list it "
                "in `non_churn_reasons` under [churn] in churnviz.toml."
            )


def list_feature_cutoffs(data: Dataset, split: TemporalSplit) -> list[int]:
    """Return the cutoffs that need features: those for training and those for scoring."""
    return sorted({*split.finished, *list_stored_cutoffs(data)})


def _list_past_cutoffs(data: Dataset, dense: bool) -> list[int]:
    """Return each period's start, or with `dense` each step's, that has a step of history."""
    grid = StepGrid(data.rule.calendar, get_first_step_start(data))
    earliest = max(data.start + grid.calendar.mean_step_length, grid.get_start(1))
    spacing = 1 if dense else grid.calendar.steps_per_period
    steps = range(grid.find_step(data.end) - spacing, 0, -spacing)[::-1]
    return [cutoff for cutoff in map(grid.get_start, steps) if cutoff >= earliest]
