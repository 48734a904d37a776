"""Copy a scope's rows of a run. A file that this module does not name is left out.

Nodes are renumbered in their order, so each table stays sorted and `node` stays a row number.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import FileLock
from pyarrow import parquet

from churnviz.data.dataset import read_schemas
from churnviz.data.feed.report import FeedFinding, FeedReport
from churnviz.data.schema import LINKS
from churnviz.data.timestamps import ALWAYS, NEVER
from churnviz.errors import AccessDeniedError
from churnviz.files import open_atomic, write_file
from churnviz.workspace.integrity import FORMAT_1_FILES, read_run_table, report_damage
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.scopes.definition import get_source_run_directory, read_scope
from churnviz.workspace.scopes.membership import select_visible_nodes

PLACEHOLDER_ID = "(someone outside your branches)"
"""The id of the one non-client node that replaces every other party in `links`."""

_CLIENT_TABLES = """scores history exits client_attributes contributions embeddings inputs horizons
    policy policy_periods data/attributes data/accounts data/closures data/tenures
    data/outside_scores""".split()  # noqa: SIM905
_SHARED_TABLES = ("data/products", "data/shocks")
_COMPLETION_MARKER = ".complete"
_MAX_NAMED_BRANCHES = 3

type RowFilter = Callable[[pa.Table], pa.Table]


def redact_manifest(manifest: Manifest, branches: tuple[str, ...]) -> Manifest:
    """Return `manifest` without counts and ids, and with `branches` in the data set's name."""
    is_long = len(branches) > _MAX_NAMED_BRANCHES
    label = f"{len(branches)} branches" if is_long else ", ".join(branches)
    name = f"{manifest.about.name} ({label})"
    about = replace(manifest.about, name=name, source=None, notes=[], guest_ids=[])
    finding = FeedFinding(table="", kind="gap", message="Its feed looks broken.")
    feed = FeedReport(findings=[finding] if manifest.feed.has_break else [])
    return manifest.model_copy(update={"about": about, "notes": [], "feed": feed, "checksums": {}})


def copy_run(directory: Path) -> None:
    """Add the tables to the scoped run in `directory`, unless it has them. Safe to interrupt."""
    if (directory / _COMPLETION_MARKER).exists():
        return
    workspace = directory.parent.parent
    read_scope(workspace)  # Raises before the lock can recreate a deleted directory.
    with FileLock(directory / ".lock"):
        if not (directory / _COMPLETION_MARKER).exists():
            source = get_source_run_directory(workspace, directory.name)
            _copy_files(source, directory, select_visible_nodes(workspace, directory.name))
            (directory / _COMPLETION_MARKER).touch()


def _copy_files(source: Path, target: Path, nodes: np.ndarray) -> None:
    source_manifest, manifest = Manifest.open(source), Manifest.open(target)
    all_nodes = read_run_table(source, "data/nodes")
    node_map = np.full(len(all_nodes), -1)
    node_map[nodes] = np.arange(len(nodes))
    scores = _filter_nodes(
        node_map, ["node"], read_run_table(source, "scores", columns=["node", "community"])
    )
    if not len(scores):
        raise AccessDeniedError("This run has no client of your branches. Choose another run.")
    with report_damage(source, "data/dataset.json") as path:
        document, schemas = json.loads(path.read_bytes()), read_schemas(path.parent)
    document["about"] = asdict(manifest.about)
    write_file(target / "data" / "dataset.json", json.dumps(document))

    event_tables = [f"data/{schema.view_name}" for schema in schemas if schema != LINKS]
    filters: dict[str, RowFilter] = {
        **dict.fromkeys(_SHARED_TABLES, lambda rows: rows),
        **dict.fromkeys(_CLIENT_TABLES + event_tables, partial(_filter_nodes, node_map, ["node"])),
        "ties": partial(_filter_nodes, node_map, ["node", "contact"]),
        "data/links": partial(_filter_links, node_map, len(nodes)),
    }
    written_files = source_manifest.checksums or FORMAT_1_FILES
    for name, filter_rows in filters.items():
        if f"{name}.parquet" in written_files or (source / f"{name}.parquet").exists():
            _copy_table(source, target, f"{name}.parquet", filter_rows)

    community = np.full(len(nodes), -1)
    community[scores["node"]] = scores["community"]
    communities = read_run_table(source, "communities", columns=["community", "internal_share"])
    tables = {
        "data/nodes": _append_placeholder(_filter_nodes(node_map, ["node"], all_nodes)),
        "communities": communities.filter(np.isin(communities["community"], community)),
        "community_links": _count_community_links(target, manifest.as_of, community),
    }
    for name, table in tables.items():
        parquet.write_table(table, target / f"{name}.parquet")


def _copy_table(source: Path, target: Path, file_name: str, filter_rows: RowFilter) -> None:
    """Hold one row group in memory at a time."""
    with report_damage(source, file_name) as path:
        file = parquet.ParquetFile(path)
    with (
        file,
        open_atomic(target / file_name) as stream,
        parquet.ParquetWriter(stream, file.schema_arrow) as writer,
    ):
        for index in range(file.num_row_groups):
            with report_damage(source, file_name):
                rows = file.read_row_group(index)
            if len(rows := filter_rows(rows)):
                writer.write_table(_drop_unused_categories(rows))


def _filter_nodes(node_map: np.ndarray, columns: list[str], rows: pa.Table) -> pa.Table:
    """Keep and renumber the rows whose `columns` all have a node that `node_map` maps to >= 0."""
    mapped = {column: node_map[rows[column].to_numpy()] for column in columns}
    return _replace_columns(rows, mapped, np.min(list(mapped.values()), axis=0) >= 0)


def _filter_links(node_map: np.ndarray, placeholder_node: int, rows: pa.Table) -> pa.Table:
    """Keep each link of a visible client, because it is that client's own activity."""
    mapped = {column: node_map[rows[column].to_numpy()] for column in LINKS.node_columns}
    mask = np.max(list(mapped.values()), axis=0) >= 0
    masked = {name: np.where(nodes < 0, placeholder_node, nodes) for name, nodes in mapped.items()}
    return _replace_columns(rows, masked, mask)


def _replace_columns(rows: pa.Table, columns: dict[str, np.ndarray], mask: np.ndarray) -> pa.Table:
    rows = rows.filter(mask)
    for name, values in columns.items():
        index, field = rows.schema.get_field_index(name), rows.schema.field(name)
        rows = rows.set_column(index, field, pa.array(values[mask], field.type))
    return rows


def _drop_unused_categories(rows: pa.Table) -> pa.Table:
    """A filtered dictionary column still lists the values of the removed rows."""
    columns = [
        column.cast(column.type.value_type).dictionary_encode().cast(column.type)
        if pa.types.is_dictionary(column.type)
        else column
        for column in rows.columns
    ]
    return pa.table(columns, schema=rows.schema)


def _append_placeholder(nodes: pa.Table) -> pa.Table:
    row = {field.name: False if field.type == pa.bool_() else NEVER for field in nodes.schema}
    row |= dict.fromkeys(("first_seen", "joined_at", "off_network_at"), ALWAYS)
    placeholder = row | {"node": len(nodes), "id": PLACEHOLDER_ID}
    return pa.concat_tables([nodes, pa.Table.from_pylist([placeholder], nodes.schema)])


def _count_community_links(target: Path, as_of: int, community: np.ndarray) -> pa.Table:
    """Count the pairs of the scope's clients between each two communities, given by node."""
    filters = [("cutoff", "=", as_of)]
    edges = read_run_table(target, "ties", columns=["node", "contact"], filters=filters)
    edges = edges.group_by(["node", "contact"]).aggregate([])
    low, high = (community[edges[column].to_numpy()] for column in ("node", "contact"))
    pairs = pa.table({"low": low, "high": high}).filter((low >= 0) & (low < high))
    counts = pairs.group_by(["low", "high"]).aggregate([([], "count_all")])
    return counts.rename_columns({"count_all": "ties"})
