"""Churn outcomes from a run's stored tenure intervals, without loading its events."""

from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.ranges import find_sorted_rows
from churnviz.data.tenure import TenureInterval
from churnviz.data.timestamps import NEVER
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.integrity import read_run_table
from churnviz.workspace.run import Run

_MAX_QUERIED_NODE_COUNT = 100
"""A query for more scattered nodes reads most of the file."""
# Format 1 stores exits alone. Each ends an interval that began with the first of these rows.
_FORMAT_1_STARTS = {
    "closure": """(SELECT node, {start_column} AS time FROM nodes) AS starts
        LEFT JOIN exits ON starts.node = exits.node""",
    "inactivity": """(FROM activity SEMI JOIN requested USING (node)) AS starts
        ASOF LEFT JOIN exits ON starts.node = exits.node AND starts.time <= exits.time""",
}


def read_tenures(run: Run, nodes: np.ndarray | None = None) -> TenureInterval:
    """Return the intervals of `nodes`, or of every node."""
    source = "tenures"
    if not (run.directory / "data" / "tenures.parquet").exists():
        start_column = "enrolled_at" if run.manifest.about.has_client_table else "first_seen"
        starts = _FORMAT_1_STARTS[run.manifest.rule.kind].format(start_column=start_column)
        source = f"""(SELECT starts.node, min(starts.time) AS start,
            coalesce(exits.time, {NEVER}) AS end, coalesce(known, {NEVER}) AS reported_at,
            coalesce(known, {NEVER}) AS known_at, known IS NOT NULL AS is_churn
            FROM {starts} GROUP BY ALL)"""
    elif nodes is None or len(nodes) > _MAX_QUERIED_NODE_COUNT:
        table = _load_tenures(run.directory)
        if nodes is not None:
            keys = np.unique(nodes).astype(table["node"].dtype)
            table = table.iloc[find_sorted_rows(table["node"].to_numpy(), keys)[0]]
        return TenureInterval.from_frame(table)
    if nodes is None:
        nodes = run.sql("SELECT node FROM nodes")["node"].to_numpy()
    query = f"FROM {source} SEMI JOIN requested USING (node) ORDER BY node, start"
    rows = run.sql(query, requested=pd.DataFrame({"node": nodes}))
    return TenureInterval.from_frame(rows if "reason" in rows else rows.assign(reason=None))


@shared_cache(2)
def _load_tenures(run_directory: Path) -> pd.DataFrame:
    """SQL would sort the rows again, and convert each reason to an object."""
    return read_run_table(run_directory, "data/tenures", read_dictionary=["reason"]).to_pandas()


def read_exit_times(run: Run, nodes: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return the time of each node's first churn that was not yet visible at `start`, or `NEVER`.

    Under inactivity, that is when the silence reaches one period.
    """
    tenures = read_tenures(run, nodes)
    rows, index = find_sorted_rows(tenures.node, nodes)
    is_exit = tenures.is_churn[rows] & (tenures.reported_at[rows] >= start[index])
    times = tenures.end if run.manifest.rule.kind == "closure" else tenures.reported_at
    exit_times = np.full(len(nodes), NEVER)
    np.minimum.at(exit_times, index[is_exit], times[rows[is_exit]])
    return exit_times


def read_churn_outcomes(
    run: Run, nodes: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks over `nodes`: at risk at `start`, and churned within one period.

    A flat table does not date its exits, so there the period runs to the as-of date.
    """
    rule = run.manifest.rule
    stop = NEVER if rule.is_undated else rule.calendar.shift(start)
    return read_tenures(run, nodes).get_outcomes(rule.kind, nodes, start, stop)
