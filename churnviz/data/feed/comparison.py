"""Compares an export with that of the previous run, over the time that both cover."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset, slice_events
from churnviz.data.feed import statistics
from churnviz.data.feed.columns import decode_columns
from churnviz.data.feed.report import FeedFinding, FindingKind
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.schema import TableSchema
from churnviz.data.timestamps import DAY, format_iso_date

_OVERLAP_DAYS = 180
_SETTLING_DAYS = 7
"""Rows of an export's last days may still arrive later, so those days are not compared."""
_MIN_KEPT_SHARE = 0.8
_MAX_ROW_RATIO = 1.6


def compare_exports(data: Dataset, previous: Dataset) -> Iterator[FeedFinding]:
    yield from _compare_clients(data, previous)
    schemas = {schema.name: schema for schema, rows in data.events.items() if len(rows)}
    stop = min(data.end, previous.end) - _SETTLING_DAYS * DAY
    for old_schema, old_rows in previous.events.items():
        name, recent_count = old_schema.name, len(slice_events(old_rows, stop - 90 * DAY, stop))
        if name in schemas:
            yield from _compare_table(data, schemas[name], previous, old_schema, stop)
        elif recent_count >= statistics.MIN_ROW_COUNT:
            message = f"{name} is missing, although the previous run had {len(old_rows):,} rows."
            yield FeedFinding(table=name, kind="stopped", message=message)


def _compare_clients(data: Dataset, previous: Dataset) -> Iterator[FeedFinding]:
    earlier = previous.before(min(data.end, previous.end))
    old_nodes = get_at_risk_nodes(earlier)
    nodes = pd.Index(data.nodes["id"]).get_indexer(previous.nodes["id"].iloc[old_nodes])
    is_kept = nodes >= 0
    # Without a clients table, an export of later dates alone omits whoever was inactive in them.
    period_start = earlier.rule.calendar.shift(earlier.end, -1)
    is_comparable = data.metadata.has_client_table or data.start < period_start
    # A flat table may list any clients to be scored, such as the new ones alone.
    is_comparable &= len(nodes) >= statistics.MIN_ROW_COUNT and not data.rule.is_undated
    if is_comparable and is_kept.mean() < _MIN_KEPT_SHARE:
        yield FeedFinding(
            table="clients",
            kind="missing_ids",
            message=f"{(~is_kept).sum():,} of the {len(nodes):,} clients of the previous run are "
            "not in this data under the same id.",
        )
    if data.end >= previous.end:
        rows = np.flatnonzero(is_kept)[:: len(nodes) // statistics.SAMPLE_SIZE + 1]
        old_values = previous.get_latest_attributes().iloc[old_nodes[rows]]
        yield from _compare_columns(
            "clients", data.get_latest_attributes().iloc[nodes[rows]], old_values
        )


def _compare_table(
    data: Dataset, schema: TableSchema, previous: Dataset, old_schema: TableSchema, stop: int
) -> Iterator[FeedFinding]:
    tables = data.events[schema], previous.events[old_schema]
    start = max(stop - _OVERLAP_DAYS * DAY, *(t["time"].iloc[0] for t in tables if len(t)))
    rows, old_rows = (slice_events(table, start, stop) for table in tables)
    if len(old_rows) < statistics.MIN_ROW_COUNT:
        return
    if not _MIN_KEPT_SHARE <= len(rows) / len(old_rows) <= _MAX_ROW_RATIO:
        yield FeedFinding(
            table=schema.name,
            kind="restated",
            message=f"{schema.name} has {len(rows):,} rows from {format_iso_date(start)} to "
            f"{format_iso_date(stop - 1)}, where the previous run had {len(old_rows):,}.",
            start=start,
            stop=stop,
        )
    rows, old_rows = (t.iloc[:: len(t) // statistics.SAMPLE_SIZE + 1] for t in (rows, old_rows))
    old_values = decode_columns(previous, old_schema, old_rows)
    yield from _compare_columns(schema.name, decode_columns(data, schema, rows), old_values)


def _compare_columns(table: str, new: pd.DataFrame, old: pd.DataFrame) -> Iterator[FeedFinding]:
    windows = np.repeat([0, 1], [len(old), len(new)])
    for name in new.columns.intersection(old.columns):
        values = pd.concat([old[name], new[name]], ignore_index=True)
        summaries = list(statistics.summarize_column(name, values, windows, 2))
        if not pd.api.types.is_float_dtype(values) and old[name].nunique() <= len(old) / 20:
            summaries += statistics.summarize_category(name, values, windows, 2)
        for statistic in summaries:
            kind: FindingKind = statistic.kind
            before, after = statistic.values
            before = 0 if kind.startswith("new_") else before
            change = abs(after - before) if statistic.is_two_sided else after - before
            if change > statistic.get_min_change(1):
                yield FeedFinding(
                    table=table,
                    kind=kind,
                    column=name,
                    message=f"In {table}, {statistic.label} is {statistic.format_value(after)}, "
                    f"where the previous run had {statistic.format_value(before)}.",
                )
