"""Collects all that a workspace holds about one client, to answer a request for access."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import feather
from pydantic import BaseModel, JsonValue
from safetensors.numpy import load_file

from churnviz import DEFAULT_WORKSPACE
from churnviz.data.id_redaction import IdRedactor
from churnviz.data.timestamps import ALWAYS, NEVER
from churnviz.workspace.audit import append_event
from churnviz.workspace.client_hashes import hash_client_ids
from churnviz.workspace.erasure.databases import iter_rows, open_database, select_client_rows
from churnviz.workspace.erasure.erased_ids import PSEUDONYM_PREFIX, read_erasure_time
from churnviz.workspace.erasure.inventory import (
    WorkspaceInventory,
    create_unknown_error,
    list_inventories,
    normalize_ids,
)
from churnviz.workspace.erasure.parquet_tables import NODE_COLUMNS, RowFilter, iter_row_groups
from churnviz.workspace.erasure.run_files import MEMORY_SUFFIX, find_nodes
from churnviz.workspace.integrity import report_damaged_result
from churnviz.workspace.live_scores import NODES_FILE
from churnviz.workspace.runs import open_run
from churnviz.workspace.scopes.definition import require_unscoped
from churnviz.workspace.store import read_store, write_store

_TIME_COLUMN = re.compile(
    r"time|cutoff|start|stop|end|known|first_seen|valid_from|last_active|.*_at"
)

type _LocatedRows = Iterator[tuple[str, pd.DataFrame]]


class ClientExport(BaseModel):
    client_id: str
    erased_at: str | None
    """An ISO time in UTC. If set, `tables` has what remains under the client's pseudonym."""
    tables: dict[str, list[dict[str, JsonValue]]]
    """The client's rows, by the path in the workspace of their file, and any sheet or table."""


def export_client(
    client_id: str, workspace: str | Path = DEFAULT_WORKSPACE, *, run_id: str | None = None
) -> ClientExport:
    """Return the client's rows from every run, upload, stream and campaign, and log the export.

    With `run_id`, only that run's data set is searched. Other people's ids are omitted.
    """
    [client_id], workspace = normalize_ids(client_id), Path(workspace).resolve()
    require_unscoped(workspace)
    dataset_id = open_run(workspace, run_id).dataset_id if run_id else None
    with read_store(workspace) as store:
        [client_hash] = hash_client_ids(store, [client_id])
        erased_at = read_erasure_time(store, client_id)
    redactor = IdRedactor([client_id, *[PSEUDONYM_PREFIX + client_hash] * bool(erased_at)])
    tables: dict[str, list[dict[str, JsonValue]]] = {}
    for inventory in list_inventories(workspace, dataset_id):
        prefix = inventory.workspace.relative_to(workspace)
        for name, rows in _iter_tables(inventory, client_id, redactor):
            if len(rows):
                tables.setdefault((prefix / name).as_posix(), []).extend(_to_records(rows))
    if not (tables or erased_at):
        raise create_unknown_error([client_id], workspace, "Nothing was exported.")
    with write_store(workspace) as store:
        [client_hash] = hash_client_ids(store, [client_id])
        append_event(
            store, "exported", f"client {client_hash}", "all that is held about the client"
        )
    return ClientExport(client_id=client_id, erased_at=erased_at, tables=tables)


def _iter_tables(
    inventory: WorkspaceInventory, client_id: str, redactor: IdRedactor
) -> _LocatedRows:
    nodes = {run.name: list(find_nodes(run, [client_id]).values()) for run in inventory.runs}
    for path in inventory.list_files("runs", "uplift", "analyses", "live"):
        name = inventory.get_name(path)
        kind, run_name = name.split("/")[:2]
        own_nodes = nodes.get(run_name, [])
        data_directory = inventory.workspace / "runs" / run_name / "data"
        if kind == "live":  # A checkpoint numbers its nodes itself.
            if path.name == NODES_FILE:
                yield name, feather.read_feather(path).query("id == @client_id")
            if path.parent.name != "data":
                continue
            data_directory = path.parent
            own_nodes = list(find_nodes(data_directory.parent, [client_id]).values())
        with report_damaged_result(path):
            if path.name.endswith(MEMORY_SUFFIX) and own_nodes:
                memory = load_file(path)["table"][:, own_nodes[0]]
                yield name, pd.DataFrame({"memory": memory.astype(float).tolist()})
            elif path.suffix == ".parquet":
                rows = _read_rows(path, RowFilter(IdRedactor([client_id]), own_nodes))
                yield name, _decode_rows(rows, own_nodes, data_directory)
    for path in inventory.list_databases():
        with open_database(path) as database:
            for table, _, row in iter_rows(database, inventory.excluded_owners):
                if (rows := select_client_rows(row, redactor)) is not None:
                    rows = rows.assign(**{k: row[k] for k in ("campaign", "run_id") if k in row})
                    for column in rows.columns.intersection(
                        ["client_id", "about", "source", "target"]
                    ):
                        if (table, column) != ("consent", "source"):
                            rows[column] = rows[column].where(rows[column].isin(redactor.ids))
                    yield f"{inventory.get_name(path)} [{table}]", rows
    for index in inventory.uploads:
        for (file, *parts), rows in index.iter_client_rows(client_id):
            name = inventory.get_name(index.directory / file)
            yield "".join([name, *(f" [{part}]" for part in parts)]), rows


def _read_rows(path: Path, row_filter: RowFilter) -> pd.DataFrame:
    tables = list(map(row_filter.select_rows, iter_row_groups(path)))
    return pa.concat_tables(tables).to_pandas() if tables else pd.DataFrame()


def _decode_rows(rows: pd.DataFrame, nodes: list[int], data_directory: Path) -> pd.DataFrame:
    """Replace the indices of products and link kinds by their names, and drop node numbers."""
    integers = set(rows.select_dtypes("integer")) if len(rows) else set()
    if "contact" in integers:  # Each edge is stored for both of its ends.
        rows = rows[rows["node"].isin(nodes)]
    if "source" in integers:
        rows = rows.assign(is_sent=rows["source"].isin(nodes))
    if "product" in integers:
        product_ids = pd.read_parquet(data_directory / "products.parquet")["id"]
        rows = rows.assign(product=rows["product"].map(product_ids))
    if {"kind", "source"} <= integers:
        kinds = json.loads((data_directory / "dataset.json").read_bytes())["about"]["link_kinds"]
        rows = rows.assign(kind=rows["kind"].map(dict(enumerate(kinds))))
    return rows.drop(columns=integers.intersection(NODE_COLUMNS))


def _to_records(rows: pd.DataFrame) -> list[dict[str, JsonValue]]:
    """Convert `rows` to JSON values. Times in seconds become ISO times in UTC."""
    for name in rows.select_dtypes("number").columns:
        if _TIME_COLUMN.fullmatch(name):
            seconds = rows[name].where(rows[name].between(ALWAYS, NEVER, inclusive="neither"))
            rows = rows.assign(**{name: pd.to_datetime(seconds, unit="s", utc=True)})
    return json.loads(rows.to_json(orient="records", date_format="iso", date_unit="s"))
