"""Features of the snapshots table: each column's latest value, its changes and its trend."""

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.date_columns import to_float_seconds
from churnviz.data.timestamps import DAY
from churnviz.features.accounts import compare_with_peers
from churnviz.features.block import FeatureBlock, divide_or_nan
from churnviz.features.event_encoding import get_level_codes
from churnviz.features.row_aggregates import aggregate_measure, count_rows
from churnviz.features.table_block import TableBlock, take_rows
from churnviz.features.table_spec import EventFeatureSpec
from churnviz.formatting import format_quantity

LAGS = (1, 3, 12)
"""In snapshots."""
TREND_LENGTH = 6
RECENT_LENGTH = 3


def build_snapshot_features(
    view: Dataset, nodes: np.ndarray, spec: EventFeatureSpec
) -> FeatureBlock:
    rows = next(rows for schema, rows in view.events.items() if schema.name == spec.name)
    node, time, node_count = rows["node"].to_numpy(), rows["time"].to_numpy(), len(view.nodes)
    block, bounds = TableBlock(view, nodes, spec.name), _find_snapshot_bounds(time)
    add = block.add_statistic
    [row_counts], last_rows = count_rows(node, [0], node_count)
    add("rows", "", "all", "number on record", row_counts)
    add(
        "rows",
        "",
        "days_since",
        "days since the last",
        (view.end - take_rows(time, last_rows)) / DAY,
    )

    def get_lagged_values(values: np.ndarray) -> np.ndarray:
        """Return [lag, node]: the last value that is not NaN, up to `lag` snapshots ago."""
        lagged = np.empty((len(bounds) - 1, node_count))
        older = slice(bounds[-1])
        current = aggregate_measure(node[older], values[older], 0, node_count).last.copy()
        for lag in reversed(range(len(lagged))):
            snapshot = slice(bounds[lag + 1], bounds[lag])
            is_present = ~np.isnan(values[snapshot])
            current[node[snapshot][is_present]] = values[snapshot][is_present]
            lagged[lag] = current
        return lagged

    for column in spec.measures:
        values = rows[column].to_numpy()
        lagged = get_lagged_values(values)
        totals = aggregate_measure(node, values, bounds[RECENT_LENGTH], node_count)
        last, mean = lagged[0], divide_or_nan(totals.total, totals.row_count)
        add("state", column, "last", "latest", last)
        for lag in LAGS:
            label = f"change over {format_quantity(lag, 'snapshot')}"
            add("state", column, f"change_{lag}", label, last - lagged[lag])
        label = f"trend over {TREND_LENGTH} snapshots"
        add("state", column, "trend", label, _compute_slopes(lagged[:TREND_LENGTH]))
        recent_mean = divide_or_nan(totals.recent_total, totals.recent_row_count)
        add("state", column, "mean_recent", f"mean of {RECENT_LENGTH} snapshots", recent_mean)
        add("state", column, "mean", "own mean", mean)
        ratio = (last - mean) / np.maximum(np.abs(last) + np.abs(mean), 1e-9)
        add("state", column, "against_mean", "against its own mean", ratio)
        run_length = (lagged == last).cumprod(axis=0).sum(axis=0)
        add("state", column, "run", "snapshots in a row at this value", run_length)
        # A rank among all clients is free of seasons and of inflation.
        for statistic, label, result in (
            ("last", "latest", last),
            ("mean_recent", f"mean of {RECENT_LENGTH} snapshots", recent_mean),
        ):
            rank = compare_with_peers(result, np.where(last_rows >= bounds[1], 0, -1))
            add("state", column, f"{statistic}_rank", f"{label}, rank among clients", rank)
    for column, levels in spec.levels.items():
        codes = get_level_codes(rows[column], levels)
        lagged = get_lagged_values(codes.astype(float))
        for code, level in enumerate(levels):
            add("level", column, f"is={level}", f"“{level}”", lagged[0] == code)
        is_changed = (np.abs(np.diff(lagged[: RECENT_LENGTH + 1], axis=0)) > 0).any(axis=0)
        add("level", column, "changed", f"changed in {RECENT_LENGTH} snapshots", is_changed)
    for column, is_scheduled in spec.dates.items():
        block.add_date(column, to_float_seconds(_take_dates(rows[column], last_rows)), is_scheduled)
    return block


def _find_snapshot_bounds(time: np.ndarray) -> list[int]:
    """Return descending row indices: the snapshot `lag` ago is rows `[lag + 1]` to `[lag]`."""
    bounds = [len(time)]
    for _ in range(max(LAGS) + 1):
        bounds.append(int(time.searchsorted(time[bounds[-1] - 1])) if bounds[-1] else 0)
    return bounds


def _compute_slopes(lagged: np.ndarray) -> np.ndarray:
    """Return each node's least-squares change per snapshot, over its values that are not NaN."""
    is_present = ~np.isnan(lagged)
    position = -np.arange(len(lagged))[:, None] * is_present
    centred = (position - divide_or_nan(position.sum(axis=0), is_present.sum(axis=0))) * is_present
    deviations = np.nan_to_num(lagged - lagged[0])
    return divide_or_nan((centred * deviations).sum(axis=0), (centred**2).sum(axis=0))


def _take_dates(dates: pd.Series, rows: np.ndarray) -> pd.Series:
    return pd.Series(dates.array.take(rows, allow_fill=True))
