"""Erases clients from a run directory, whatever tables it has.

Node numbers do not change: an erased client's row of `nodes` becomes a tombstone, an outsider with
no events whose id is the pseudonym. Every other row and every model therefore stays valid.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from safetensors.numpy import load_file, save

from churnviz.data.folds import compute_fold_keys
from churnviz.data.id_redaction import IdRedactor
from churnviz.data.timestamps import ALWAYS, NEVER
from churnviz.files import compute_file_hash, copy_permissions, write_file
from churnviz.workspace.erasure.documents import redact_document, redact_file
from churnviz.workspace.erasure.parquet_tables import RowFilter, rewrite_parquet
from churnviz.workspace.integrity import MANIFEST_NAME, report_damage

NODES_NAME = "data/nodes.parquet"
_PRODUCTS_NAME = "data/products.parquet"
MEMORY_SUFFIX = ".memory.safetensors"


def find_nodes(run_directory: Path, client_ids: list[str]) -> dict[str, int]:
    """Return the node of each of `client_ids` that the run has."""
    with report_damage(run_directory, NODES_NAME) as path:
        ids = pq.read_table(path, columns=["id"])["id"]
    nodes = pc.index_in(pa.array(client_ids, ids.type), ids).to_pylist()
    return {item: node for item, node in zip(client_ids, nodes, strict=True) if node is not None}


def erase_from_run(run_directory: Path, redactor: IdRedactor, pseudonyms: dict[str, str]) -> None:
    """Stage the changed files with a new manifest, and then move them into the run.

    If a process was killed while it moved the files, this call first moves the remaining ones.
    """
    staging_directory = run_directory.parent.parent / "jobs" / "erasure" / run_directory.name
    _commit_staged_files(staging_directory, run_directory)
    nodes = find_nodes(run_directory, redactor.ids)
    row_filter = RowFilter(redactor, list(nodes.values()))
    checksums = {}
    for path in sorted(filter(Path.is_file, run_directory.rglob("[!.]*"))):
        name = path.relative_to(run_directory).as_posix()
        target = staging_directory / name
        with report_damage(run_directory, name):
            if name == NODES_NAME and nodes:
                tombstones = {node: pseudonyms[client_id] for client_id, node in nodes.items()}
                _write_tombstones(path, target, tombstones)
            elif name not in (NODES_NAME, _PRODUCTS_NAME, MANIFEST_NAME):
                erase_from_file(path, target, row_filter)
        if target.exists():
            checksums[name] = compute_file_hash(target)
    with report_damage(run_directory, MANIFEST_NAME) as path:
        text = path.read_text("utf-8")
        manifest = json.loads(redact_document(text, redactor))
    if manifest.get("checksums"):
        manifest["checksums"] |= checksums
    if checksums or manifest != json.loads(text):
        write_file(staging_directory / MANIFEST_NAME, json.dumps(manifest, indent=1))
    _commit_staged_files(staging_directory, run_directory)


def erase_from_file(source: Path, target: Path, row_filter: RowFilter) -> None:
    """Write `source` without the clients to `target`, unless it does not contain them."""
    if source.suffix == ".parquet" and row_filter.is_in_file(source):
        rewrite_parquet(source, target, row_filter.remove_rows, row_filter.redactor)
    elif source.suffix in (".json", ".toml"):
        redact_file(source, target, row_filter.redactor)
    elif source.suffix == ".safetensors":
        arrays = load_file(source)
        if source.name.endswith(MEMORY_SUFFIX) and row_filter.nodes:
            arrays["table"][:, row_filter.nodes] = 0
            write_file(target, save(arrays))
        elif (is_erased := find_fold_keys(arrays, row_filter.redactor.ids)).any():
            write_file(target, save({name: array[~is_erased] for name, array in arrays.items()}))


def erase_from_result(path: Path, run_directory: Path, redactor: IdRedactor) -> None:
    """Erase from a file outside the runs. Its `node`, if any, is that of `run_directory`."""
    has_nodes = path.suffix == ".parquet" and run_directory.is_dir()
    nodes = list(find_nodes(run_directory, redactor.ids).values()) if has_nodes else []
    erase_from_file(path, path, RowFilter(redactor, nodes))


@contextmanager
def preserve_modification_time(path: Path) -> Iterator[None]:
    """That time orders the uplift results of one date."""
    status = path.stat()
    yield
    if path.stat().st_mtime_ns != status.st_mtime_ns:
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def find_fold_keys(arrays: dict[str, np.ndarray], client_ids: list[str]) -> np.ndarray:
    """Return a mask over the keys of a saved `FoldEnsemble`, which are unkeyed hashes of ids."""
    if arrays.keys() != {"key", "fold"}:
        return np.zeros(0, bool)
    return np.isin(arrays["key"], compute_fold_keys(pa.array(client_ids).to_pandas()))


def _write_tombstones(source: Path, target: Path, pseudonyms: dict[int, str]) -> None:
    """Replace the rows of the nodes in `pseudonyms`. `first_seen` stays sorted."""
    first_seen = pq.read_table(source, columns=["first_seen"])["first_seen"].to_numpy().copy()
    for node in sorted(pseudonyms):
        first_seen[node] = first_seen[node - 1] if node else ALWAYS

    def replace_rows(table: pa.Table) -> pa.Table:
        mask = pc.is_in(table["node"], pa.array(pseudonyms.keys(), table["node"].type))
        nodes = table["node"].filter(mask).to_pylist()
        known_values = {
            "node": nodes,
            "id": [pseudonyms[node] for node in nodes],
            "first_seen": first_seen[nodes],
            "off_network_at": first_seen[nodes],
            "joined_at": [ALWAYS] * len(nodes),
        }
        columns = []
        for field, column in zip(table.schema, table.columns, strict=True):
            default = {pa.bool_(): False, pa.int64(): NEVER}.get(field.type)
            values = pa.array(known_values.get(field.name, [default] * len(nodes)), field.type)
            columns.append(pc.replace_with_mask(column, mask.combine_chunks(), values))
        return pa.table(columns, schema=table.schema)

    rewrite_parquet(source, target, replace_rows, IdRedactor([]))


def _commit_staged_files(staging_directory: Path, run_directory: Path) -> None:
    """Move the staged files if their manifest, which is written last, exists. Else delete them."""
    manifest = staging_directory / MANIFEST_NAME
    if manifest.exists():
        files = filter(Path.is_file, staging_directory.rglob("[!.]*"))
        for path in sorted(files, key=lambda path: path == manifest):
            target = run_directory / path.relative_to(staging_directory)
            copy_permissions(target, path)
            path.replace(target)
    shutil.rmtree(staging_directory, ignore_errors=True)
