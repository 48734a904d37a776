"""Finds columns and ids whose last weeks or months differ from the table's own past."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from churnviz.data.calendar import Calendar
from churnviz.data.dataset import Dataset
from churnviz.data.feed import statistics
from churnviz.data.feed.columns import decode_columns
from churnviz.data.feed.report import FeedFinding, FeedSeries
from churnviz.data.feed.row_counts import RowCounts, compute_row_medians, stack_lags
from churnviz.data.feed.statistics import WindowStatistic
from churnviz.data.memory_map import count_values
from churnviz.data.schema import TableSchema
from churnviz.data.timestamps import ALWAYS, DAY, NEVER, format_iso_date

_MAX_WINDOW_COUNT = 26
_HISTORY_MARGIN = 2
"""A change must exceed the 90th percentile of the statistic's earlier changes by this factor."""
_IRREGULAR_MARGINS: dict[str, float] = {"scale": 3, "sign": 3, "blanks": 3, "missing_values": 10}
"""Factors for the smallest change in an irregular table, whose bursts differ in content."""
_REGION_COLUMNS = ("branch", "region", "country", "city")
"""The client columns by which a source system is likely to be divided."""
_MIN_TRUNCATED_SHARE = 0.05


def find_content_changes(data: Dataset, schema: TableSchema, rows: RowCounts) -> list[FeedFinding]:
    """Return at most one finding for each statistic. Months are tested first, then weeks."""
    if rows.is_monthly:
        grids = [(rows.edges[-_MAX_WINDOW_COUNT - 1 :], 2)]
    else:
        grids = [
            (np.array(calendar.list_cutoffs(rows.edges[0], data.end, _MAX_WINDOW_COUNT + 1)), count)
            for calendar, count in ((Calendar.from_months(1), 2), (Calendar(7), 3))
        ]
    findings: dict[tuple[str, str], FeedFinding] = {}
    for edges, tail_length in grids:
        for statistic in _summarize_table(data, schema, edges) if len(edges) > 3 else ():
            # A week of holidays, or one of a table's bursts, lacks many usual clients and values.
            is_volatile = rows.is_irregular or statistic.kind.startswith("missing_")
            if is_volatile and edges is not grids[0][0]:
                continue
            margin = _IRREGULAR_MARGINS.get(statistic.kind, 1) if rows.is_irregular else 1
            if statistic.kind == "duplicates" and edges is not grids[0][0]:
                margin = 2.5  # One batch of equal rows can dominate a week.
            if change := _find_change(statistic, tail_length, margin):
                finding = _describe_change(schema.name, statistic, edges, *change)
                findings.setdefault((statistic.kind, statistic.column), finding)
    return list(findings.values())


def _summarize_table(
    data: Dataset, schema: TableSchema, edges: np.ndarray
) -> Iterator[WindowStatistic]:
    rows, length = data.events[schema], len(edges) - 1
    times, nodes = rows["time"].to_numpy(), rows[schema.key].to_numpy()
    indices, windows = statistics.sample_windows(times, edges)
    sample = rows.take(indices).reset_index(drop=True)
    # A table is sorted by every column, so equal rows are adjacent.
    preceding = rows.take(indices - 1).reset_index(drop=True)
    is_repeat = (sample.eq(preceding) | (sample.isna() & preceding.isna())).all(axis=1).to_numpy()
    yield WindowStatistic.from_observations("duplicates", "", windows, is_repeat, length)
    for name, values in decode_columns(data, schema, sample).items():
        yield from statistics.summarize_column(str(name), values, windows, length)
        if not pd.api.types.is_float_dtype(values):
            yield from statistics.summarize_category(str(name), values, windows, length)
    for name in data.attributes.columns.intersection(_REGION_COLUMNS):
        regions = data.attributes[["node", name]].drop_duplicates("node", keep="last")
        values = regions.set_index("node")[name].reindex(sample[schema.key])
        yield from statistics.summarize_category(name, values, windows, length)

    is_open = np.ones(len(data.nodes), bool)
    is_open[data.closures["node"][data.closures["reopened_at"] == NEVER]] = False
    is_announced = data.nodes["joined_at"].to_numpy() > ALWAYS
    is_open &= schema.enrols_clients  # Other tables, such as tickets, have no regular clients.
    yield from statistics.summarize_ids(nodes, times.searchsorted(edges), is_announced, is_open)


def _find_change(
    statistic: WindowStatistic, tail_length: int, margin: float
) -> tuple[int, float] | None:
    """Return the first of the last windows that begins a break, and the usual value there."""
    values = statistic.values
    usual = compute_row_medians(stack_lags(values, 1, 3))
    changes = np.maximum(values - usual, -np.inf if statistic.is_two_sided else 0.0)
    for index in range(max(len(values) - tail_length, 0), len(values)):
        past = np.abs(changes[:index][np.isfinite(changes[:index])])
        if not len(past):
            continue
        # With months, 12 windows earlier is the same season of the previous year.
        year_ago = float(np.nan_to_num(abs(changes[index - 12]))) if index >= 12 else 0.0
        limit = _HISTORY_MARGIN * max(float(np.quantile(past, 0.9)), year_ago)
        limit = max(limit, statistic.get_min_change(index) * max(margin, 2 * (len(past) < 3)))
        sign = np.sign(changes[index]) if statistic.is_two_sided else 1
        has_recovered = sign * (values[index:] - usual[index]) < limit / 2
        if sign * changes[index] > limit and (statistic.is_transient or not has_recovered.any()):
            return index, usual[index]
    return None


def _describe_change(
    table: str, statistic: WindowStatistic, edges: np.ndarray, index: int, usual: float
) -> FeedFinding:
    is_share, value = statistic.kind != "scale", statistic.format_value(statistic.values[index])
    values = statistic.values if is_share else np.exp(statistic.values)
    return FeedFinding(
        table=table,
        kind=statistic.kind,
        column=statistic.column,
        message=f"In {table}, {statistic.label} is {value} from {format_iso_date(edges[index])}, "
        f"where {statistic.format_value(usual)} is usual.",
        start=edges[index],
        stop=edges[-1],
        series=FeedSeries(
            label=statistic.label,
            dates=[format_iso_date(edge) for edge in edges],
            values=[None if np.isnan(value) else value for value in values],
            is_share=is_share,
        ),
    )


def find_truncation(data: Dataset, schema: TableSchema) -> FeedFinding | None:
    """Report an export that was sorted by client and cut off: the last ids have no row at all."""
    rows, nodes = data.events[schema], data.nodes
    has_rows = count_values(rows[schema.key].to_numpy(), len(nodes)) > 0
    first_time = int(rows["time"].iloc[0])
    # Ids are often issued in sequence, so the last ones may only be too recent to have rows.
    is_due = (
        data.is_client & (nodes["first_seen"] < min(first_time + 30 * DAY, data.end)).to_numpy()
    )
    if len(accounts := data.accounts):
        is_due &= np.isin(nodes.index, accounts["node"][accounts["opened_at"] < first_time])
    is_due[data.closures["node"][data.closures["closed_at"] < first_time]] = False
    min_count = max(statistics.MIN_ROW_COUNT, _MIN_TRUNCATED_SHARE * is_due.sum())
    absent_count = np.count_nonzero(is_due & ~has_rows)
    if absent_count < min_count or not has_rows[is_due].any():
        return None
    clients = pd.DataFrame({"id": nodes["id"], "has_rows": has_rows})[is_due]
    for order in (["id"], ["length", "id"]):
        clients = clients.assign(length=clients["id"].str.len()).sort_values(order)
        tail_count = int(clients["has_rows"].to_numpy()[::-1].argmax())
        absent_share = (absent_count - tail_count + 1) / (len(clients) - tail_count + 1)
        if tail_count >= min_count and absent_share**tail_count < 1e-9:
            return FeedFinding(
                table=schema.name,
                kind="truncated",
                message=f"{schema.name} looks cut off: {tail_count:,} of {len(clients):,} "
                "established clients have no row, and they are the last in order of id.",
            )
    return None
