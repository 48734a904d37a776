"""In-memory tables indexed by node. A query for scattered nodes reads most of a Parquet file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churnviz.data.dataset import build_is_client_expression
from churnviz.data.ranges import expand_ranges
from churnviz.graph.segments import SEGMENTS, SegmentThresholds
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.integrity import read_run_table, report_damage
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.risk_sources import get_source_column
from churnviz.workspace.run import Run

_NAME_COLUMNS = ("name", "fullname", "clientname", "customername")


def find_node(run: Run, client_id: str) -> int | None:
    node = pc.index(_load_labels(run.directory)["client_id"], client_id).as_py()
    return node if node >= 0 else None


def get_client_ids(run: Run, nodes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    return _load_labels(run.directory)["client_id"].take(nodes).to_pandas().array


def get_reasons(run: Run, nodes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Return `reasons` of the scored `nodes`."""
    scored_nodes, reasons = _load_reasons(run.directory, run.risk_source)
    return (
        reasons.take(scored_nodes.searchsorted(nodes.astype(scored_nodes.dtype))).to_pandas().array
    )


def get_segments(run: Run, nodes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    return _load_segments(run).take(nodes).astype("str").array


def get_node_edges(run: Run, date: int, nodes: np.ndarray) -> pd.DataFrame:
    """Return the edges of `nodes`: `node`, `contact`, `kind`, `sent` and `received`."""
    starts, edges = _load_edges(run.directory, date)
    nodes = np.unique(nodes)
    rows, node_indices = expand_ranges(starts[nodes], starts[nodes + 1])
    columns = {name: column[rows] for name, column in edges.items()}
    return pd.DataFrame({"node": nodes[node_indices], **columns})


def get_node_details(
    run: Run, date: int, value: ValueMeasure | None, nodes: np.ndarray
) -> pd.DataFrame:
    """Return `client_id`, `name`, `outsider`, `risk`, `segment`, `value`, `left_at` at `date`."""
    value_sql = value.sql if value else "NULL"
    states = _load_node_states(run.directory, run.risk_source, run.thresholds, date, value_sql)
    details = states.take(nodes).reset_index(drop=True).astype({"segment": "str"})
    return _load_labels(run.directory).take(nodes).to_pandas().join(details)


@shared_cache(2)
def _load_labels(directory: Path) -> pa.Table:
    ids = read_run_table(directory, "data/nodes", columns=["id"])["id"]
    names = pa.nulls(len(ids), pa.large_string())
    with report_damage(directory, "client_attributes.parquet") as path:
        column_names = pq.read_schema(path).names
    for column in column_names:
        if column.casefold().replace("_", "").replace(" ", "") in _NAME_COLUMNS:
            attributes = read_run_table(directory, "client_attributes", columns=["node", column])
            row = np.full(len(ids), -1)
            row[attributes["node"]] = np.arange(len(attributes))
            names = attributes[column].cast(pa.large_string()).take(pa.array(row, mask=row < 0))
            break
    return pa.table({"client_id": ids, "name": names}).combine_chunks()


@shared_cache(2)
def _load_reasons(directory: Path, risk_source: str) -> tuple[np.ndarray, pa.Array]:
    """Return the sorted nodes of `scores`, and their reasons in one chunk for fast selection."""
    columns = ["node", get_source_column("reasons", risk_source)]
    nodes, reasons = read_run_table(directory, "scores", columns=columns).columns
    return nodes.to_numpy(), reasons.cast(pa.large_string()).combine_chunks()


@shared_cache(4)
def _load_segments(run: Run) -> pd.Series:
    """Return the segment of each node up to the last scored one. It is null if unscored."""
    scores = run.sql(f"SELECT node, segment::ENUM{SEGMENTS} AS segment FROM scores")
    codes = np.full(scores["node"].to_numpy().max(initial=0) + 1, -1, np.int8)
    codes[scores["node"]] = scores["segment"].cat.codes
    return pd.Series(pd.Categorical.from_codes(codes, dtype=scores["segment"].dtype))


@shared_cache(4)
def _load_edges(directory: Path, date: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    columns = ["node", "contact", "kind", "sent", "received"]
    table = read_run_table(directory, "ties", columns=columns, filters=[("cutoff", "=", date)])
    counts = np.bincount(table["node"], minlength=len(_load_labels(directory)))
    return np.append(0, counts.cumsum()), {name: table[name].to_numpy() for name in columns[1:]}


@shared_cache(4)
def _load_node_states(
    directory: Path,
    risk_source: str,
    thresholds: SegmentThresholds | None,
    date: int,
    value_sql: str,
) -> pd.DataFrame:
    run = Run(directory, risk_source, thresholds)
    is_client_sql = build_is_client_expression(run.manifest.about.has_client_table)
    states = run.sql(f"SELECT NOT {is_client_sql} AS outsider FROM nodes")
    risk_table = "scores" if date == run.manifest.as_of else f"history WHERE cutoff = {date:d}"
    for query in (
        f"SELECT node, risk, segment::ENUM{SEGMENTS} AS segment FROM {risk_table}",
        f"SELECT node, ({value_sql})::DOUBLE AS value FROM scores",
        f"SELECT node, max(time) AS left_at FROM exits WHERE known < {date:d} GROUP BY node",
    ):
        states = states.join(run.sql(query).set_index("node").reindex(states.index))
    return states.assign(left_at=states["left_at"].where(states["risk"].isna()))
