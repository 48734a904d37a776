"""Runs every feed check on every table. docs/feed-checks.md describes them."""

from collections.abc import Iterator

import numpy as np

from churnviz.data.dataset import Dataset
from churnviz.data.feed.content import find_content_changes, find_truncation
from churnviz.data.feed.gaps import FeedGap, is_period_affected
from churnviz.data.feed.report import FeedFinding, FeedReport, FeedSeries
from churnviz.data.feed.row_counts import RowCounts
from churnviz.data.feed.volume import find_row_count_drop, find_stop
from churnviz.data.timestamps import format_iso_date
lazy from churnviz.data.feed.comparison import compare_exports


def check_feed(
    data: Dataset, previous: Dataset | None = None, approved: FeedReport | None = None
) -> FeedReport:
    """Compare `data` with its own past, and with `previous`, whose run has the report `approved`.

    A break that `approved` already contains is reported again, but no longer as a break.
    """
    findings = [_describe_gap(data, gap) for gap in data.metadata.gaps]
    findings += _check_tables(data.impute_gaps())
    if previous is not None:
        findings = [_apply_approval(item, previous.end, approved) for item in findings]
        findings += compare_exports(data, previous)
    times = {schema.name: rows["time"].to_numpy() for schema, rows in data.events.items()}
    histories = {name: _build_history(t, data.end) for name, t in times.items() if len(t)}
    return FeedReport(findings=findings, histories=histories)


def _check_tables(data: Dataset) -> Iterator[FeedFinding]:
    for schema, table in data.events.items():
        if not len(table):
            continue
        rows = RowCounts.from_times(table["time"].to_numpy(), data.end)
        if stop := find_stop(schema.name, rows):
            yield stop
            continue
        drop = find_row_count_drop(schema.name, rows)
        truncation = find_truncation(data, schema) if schema.enrols_clients else None
        yield from filter(None, (drop, truncation))
        yield from find_content_changes(data, schema, rows)
    if data.rule.kind == "closure" and len(data.closures):
        times = np.sort(data.closures["reported_at"].to_numpy())
        times = times[times >= data.start]
        if len(times) and (stop := find_stop("closures", RowCounts.from_times(times, data.end))):
            yield stop


def _describe_gap(data: Dataset, gap: FeedGap) -> FeedFinding:
    message = f"{gap.describe()}."
    if any(schema.name == gap.table for schema in data.events):
        message += " Features repeat the preceding rows there."
    if is_period_affected([gap], data.rule, gap.start, gap.stop):
        message += " The periods that it touches are left out of training and calibration."
    return FeedFinding(
        table=gap.table,
        kind="gap",
        message=message,
        start=gap.start,
        stop=gap.stop,
        is_break=False,
    )


def _apply_approval(finding: FeedFinding, as_of: int, approved: FeedReport | None) -> FeedFinding:
    is_approved = (finding.start or 0) < as_of and any(
        (item.table, item.kind, item.column) == (finding.table, finding.kind, finding.column)
        for item in (approved.findings if approved else [])
    )
    return finding.model_copy(update={"is_break": False}) if is_approved else finding


def _build_history(times: np.ndarray, end: int) -> FeedSeries:
    rows = RowCounts.from_times(times, end)
    edges = rows.edges[:: -rows.cycle_length][::-1]
    return FeedSeries(
        label=f"rows in each {'month' if rows.is_monthly else 'week'}",
        dates=[format_iso_date(edge) for edge in edges],
        values=np.diff(times.searchsorted(edges)).tolist(),
    )
