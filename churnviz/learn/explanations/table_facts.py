"""The facts of event tables, snapshots, accounts and dates, in the words of the table.

See `features.table_block` for the keys.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from churnviz.data.sensitive_columns import is_age_column
from churnviz.data.timestamps import DAY
from churnviz.features import topics
from churnviz.formatting import format_column_label, format_quantity
from churnviz.learn.explanations.facts import (
    Fact,
    ScoredClients,
    compare_counts,
    compare_values,
    compute_median,
    restrict_case,
    select_text,
)

MIN_PEER_RANK = 0.5
"""Beyond this mid-rank, from -1 to 1, most peers are strictly on the other side."""

_ADJECTIVE_PATTERN = re.compile(r"(?i)(?!(true|false|yes|no|none|other)$)[^\W\d_]{2}[\w -]*")


@dataclass(frozen=True, eq=False)
class _Subject:
    """A table, or one of its columns, and the statistics that the features hold of it."""

    clients: ScoredClients
    topic: str
    prefix: str
    table: str
    column: str

    def __contains__(self, statistic: str) -> bool:
        return self.prefix + statistic in self.clients

    def __getitem__(self, statistic: str) -> np.ndarray:
        return self.clients[self.prefix + statistic]

    @property
    def label(self) -> str:
        return format_column_label(self.column)

    @property
    def nouns(self) -> tuple[str, str]:
        return get_row_nouns(self.table)

    def list_levels(self, statistic: str) -> list[str]:
        keys = (feature.key for feature in self.clients.features_by_topic[self.topic])
        prefix = f"{self.prefix}{statistic}="
        return [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]

    def select_noun(self, counts: np.ndarray) -> pd.Categorical:
        return select_text(counts == 1, *self.nouns)


def iter_table_facts(clients: ScoredClients) -> Iterator[Fact]:
    activity_tables = {schema.name for schema in clients.data.events if schema.is_activity}
    for topic, features in clients.features_by_topic.items():
        kind, *parts = features[0].key.split(":", 2)
        is_attribute = topic.startswith(topics.ATTRIBUTE_PREFIX)
        if kind not in _ITERATORS or (is_attribute and kind != "date"):
            continue
        table, _, column = ("", "", parts[0]) if is_attribute else parts[0].partition(".")
        if is_age_column(column):
            continue
        subject = _Subject(clients, topic, f"{kind}:{parts[0]}:", table, column)
        group = f"rows of {table}" if kind in ("count", "category") else ""
        if kind == "count" and table in activity_tables:
            group = topics.TREND
        for fact in _ITERATORS[kind](subject):
            yield replace(fact, group=group, has_priority=False)


def get_row_nouns(table: str) -> tuple[str, str]:
    """Return the singular and plural for a table's rows: "ticket", or else "usage record"."""
    plural = table.replace("_", " ")
    for pattern, ending in ((r"ies", "y"), (r"(?<=ss|sh|ch)es", ""), (r"(?<=\w\w[^su])s", "")):
        singular, count = re.subn(rf"{pattern}\b", ending, plural, count=1)
        if count:
            return singular, plural
    return f"{plural} record", f"{plural} records"


def _iter_count_facts(subject: _Subject) -> Iterator[Fact]:
    topic, plural, period = subject.topic, subject.nouns[1], subject.clients.span_labels[0]
    recent, total, days = subject["window"], subject["long"], subject["days_since"].round()
    lead = t"{recent:count} {subject.select_noun(recent)} in the last {period}"
    text = lead + t", and {total - recent:count} in the {_describe_periods(subject, 3)} before"
    yield Fact(topic, restrict_case(recent > 0, compare_counts(recent, (total - recent) / 3)), text)
    typical = compute_median(recent)
    text = lead + t"; the typical client, {typical:count}"
    yield Fact(topic, restrict_case(recent > 0, compare_values(recent, typical)), text)
    text = t"No {plural} in the last {period}; the latest was {days:duration} ago"
    case = restrict_case((recent == 0) & (days >= 0), 1 + (total == 0))
    yield Fact(topic, case, text)
    yield Fact(topic, restrict_case(np.isnan(days)), t"No {plural} on record")
    if "all_rank" in subject:
        count, case = subject["all"], _compare_rank(subject["all_rank"])
        text = t"{count:count} {subject.select_noun(count)} in all, "
        text += t"{select_text(case > 0, 'more', 'fewer')} than most clients on the same terms"
        yield Fact(topic, restrict_case(count > 0, case), text)


def _iter_measure_facts(subject: _Subject) -> Iterator[Fact]:
    topic, label, (singular, plural) = subject.topic, subject.label, subject.nouns
    last, step, mean = subject["last"], subject["change"], subject["mean"]
    lead = t"{label} was {last:number} in the latest {singular}"
    text = lead + t", {select_text(step > 0, 'up', 'down')} from {last - step:number}"
    yield Fact(topic, restrict_case(step != 0, compare_values(last, last - step)), text)
    for value, text in ((last, lead), (mean, t"{label} averages {mean:number} in their {plural}")):
        typical = compute_median(value)
        text += t"; the typical client's, {typical:number}"
        yield Fact(topic, compare_values(value, typical), text)
    if "mean_rank" in subject:
        case = _compare_rank(subject["mean_rank"])
        text = t"{label} averages {mean:number} in their {plural}, "
        text += t"{select_text(case > 0, 'above', 'below')} most clients on the same terms"
        yield Fact(topic, case, text)


def _iter_category_facts(subject: _Subject) -> Iterator[Fact]:
    period = subject.clients.span_labels[0]
    for level in subject.list_levels("all"):
        before, after = "", f" with {subject.label.lower()} “{level}”"
        if _ADJECTIVE_PATTERN.fullmatch(level):
            before, after = level.replace("_", " ") + " ", ""
        recent, total = subject[f"window={level}"], subject[f"all={level}"]
        for count, span, mask in (
            (recent, f"in the last {period}", recent > 0),
            (total, "on record", (recent == 0) & (total > 0)),
        ):
            text = t"{count:count} {before}{subject.select_noun(count)}{after} {span}"
            case = compare_values(count, compute_median(count))
            yield Fact(subject.topic, restrict_case(mask, case), text)


def _iter_state_facts(subject: _Subject) -> Iterator[Fact]:
    topic, label, last = subject.topic, subject.label, subject["last"]
    for lag in (lag for lag in (1, 3, 12) if f"change_{lag}" in subject):
        change, span = subject[f"change_{lag}"], _describe_snapshots(subject, lag)
        verb = select_text(change > 0, "rose", "fell")
        text = t"{label} {verb} from {last - change:number} to {last:number} in {span}"
        yield Fact(topic, restrict_case(change != 0, compare_values(last, last - change)), text)
    typical = compute_median(last)
    text = t"{label} is {last:number}; the typical client's is {typical:number}"
    yield Fact(topic, compare_values(last, typical), text)
    yield Fact(topic, restrict_case(np.isnan(last)), t"{label} is blank")


def _iter_level_facts(subject: _Subject) -> Iterator[Fact]:
    for level in subject.list_levels("is"):
        case = restrict_case(subject[f"is={level}"] > 0)
        yield Fact(subject.topic, case, t"{subject.label} is “{level}”")


def _iter_date_facts(subject: _Subject) -> Iterator[Fact]:
    label = format_column_label(re.sub(r"_(at|on)$", "", subject.column))
    past, future = f"{label} was", f"{label} is"
    if subject.column == "ends_at":
        label, past, future = "Contract end", "Contract ended", "Contract ends"
    elif subject.column.endswith(("ed_at", "ed_on", "ed")):
        past = label
    since = subject["since"].round()
    until = np.ceil(subject["until"]) if "until" in subject else since + np.nan
    case = restrict_case(since >= 0, 1 + subject["within_-1"])
    yield Fact(subject.topic, case, t"{past} {since:duration} ago")
    if "until" in subject:
        case = restrict_case(until >= 0, 1 + subject["within_1"] + subject["within_2"])
        yield Fact(subject.topic, case, t"{future} in {until:duration}")
    case = restrict_case(np.isnan(since) & np.isnan(until))
    yield Fact(subject.topic, case, t"{label}: no date on record")


def _iter_account_facts(subject: _Subject) -> Iterator[Fact]:
    count, days = subject["open"], subject["closed_days"].round()
    is_recent = days <= 2 * subject.clients.data.rule.days
    yield Fact(subject.topic, restrict_case(is_recent), t"Closed an account {days:duration} ago")
    typical = compute_median(count)
    text = t"Has {count:open account}; the typical client, {typical:count}"
    yield Fact(subject.topic, restrict_case(count != typical, np.sign(count - typical)), text)


def _compare_rank(rank: np.ndarray) -> np.ndarray:
    return restrict_case(abs(rank) > MIN_PEER_RANK, np.sign(rank))


def _describe_periods(subject: _Subject, count: int) -> str:
    return subject.clients.data.rule.calendar.describe(count)


def _describe_snapshots(subject: _Subject, lag: int) -> str:
    """Return the time between the latest snapshot and the one `lag` before it."""
    events = subject.clients.data.events
    times = next(pd.unique(rows["time"]) for s, rows in events.items() if s.name == subject.table)
    days = (times[-1] - times[max(len(times) - 1 - lag, 0)]) / DAY
    if days >= 28 * lag:
        return format_quantity(round(days / 30.4), "month")
    return format_quantity(round(days), "day")


_ITERATORS: dict[str, Callable[[_Subject], Iterator[Fact]]] = {
    "count": _iter_count_facts,
    "measure": _iter_measure_facts,
    "category": _iter_category_facts,
    "state": _iter_state_facts,
    "level": _iter_level_facts,
    "date": _iter_date_facts,
    "accounts": _iter_account_facts,
}
