"""Searches every stored file of a workspace for client ids, after an erasure."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import feather
from safetensors import SafetensorError
from safetensors.numpy import load_file

from churnviz.data.id_redaction import IdRedactor
from churnviz.workspace.erasure.databases import DatabaseEraser
from churnviz.workspace.erasure.documents import redact_file
from churnviz.workspace.erasure.inventory import WorkspaceInventory
from churnviz.workspace.erasure.parquet_tables import RowFilter
from churnviz.workspace.erasure.run_files import find_fold_keys
from churnviz.workspace.erasure.uploads import UploadIndex
from churnviz.workspace.integrity import READ_ERRORS

_HAS_CLIENT = "still has the client."


@dataclass(frozen=True, order=True)
class AmbiguousMention:
    """A note or a name with a token that equals an erased id, and may not refer to the client."""

    path: str
    text: str


def search_workspace(
    inventory: WorkspaceInventory, redactor: IdRedactor
) -> tuple[list[str], set[AmbiguousMention]]:
    """Return a sentence for each file that has one of `redactor.ids` or cannot be searched, and
    the mentions that `redactor` cannot judge."""
    problems, mentions = [], set()
    for path, predicates in _search_files(inventory, redactor):
        name = inventory.get_name(path)
        problems += [f"{name} {predicate}" for predicate in predicates]
        mentions |= {AmbiguousMention(name, text) for text in redactor.ambiguous_texts}
        redactor.ambiguous_texts.clear()
    return problems, mentions


def _search_files(
    inventory: WorkspaceInventory, redactor: IdRedactor
) -> Iterator[tuple[Path, list[str]]]:
    """Yield each path right after it is searched, with the predicate of each of its problems."""
    databases = inventory.list_databases()
    eraser = DatabaseEraser(redactor, dict.fromkeys(redactor.ids, ""), inventory.excluded_owners)
    for path in databases:
        try:
            tables = eraser.list_affected_tables(path)
            yield path, [f"still has the client in its table {table}." for table in tables]
        except (sqlite3.DatabaseError, *READ_ERRORS) as error:
            yield path, [f"cannot be searched: {error}."]
    database_names = tuple(map(str, databases))
    for path in inventory.list_files():
        try:
            if not str(path).startswith(database_names):
                yield path, [_HAS_CLIENT] * _has_id(path, redactor)
        except (SafetensorError, *READ_ERRORS):
            yield path, ["is damaged, and cannot be searched."]
    named_paths = inventory.list_files("mappings")
    for index in map(UploadIndex, inventory.upload_directories):
        named_paths += [index.directory, *index.directory.rglob("*")]
        for path in index.files:
            if path in index.errors:
                yield path, [f"cannot be searched: {index.errors[path]}"]
            else:
                yield path, [_HAS_CLIENT] * index.is_affected(path, redactor)
    for path in named_paths:
        is_named = redactor.redact_file_name(path.name) != path.name
        yield path, ["has the client in its name."] * is_named


def _has_id(path: Path, redactor: IdRedactor) -> bool:
    row_filter = RowFilter(redactor, [])
    match path.stem, path.suffix:
        case "products", ".parquet":  # Product ids are another namespace.
            return False
        case "nodes", ".parquet" | ".arrow":
            read_table = pq.read_table if path.suffix == ".parquet" else feather.read_table
            ids = read_table(path, columns=["id"])["id"]
            return bool(pc.any(pc.is_in(ids, pa.array(redactor.ids, ids.type))).as_py())
        case _, ".parquet":
            return row_filter.is_in_file(path)
        case _, ".arrow":
            table = feather.read_table(path, memory_map=True)
            return row_filter.remove_rows(table) is not table
        case _, ".npy":
            values = np.load(path, mmap_mode="r")
            encoded_ids = [client_id.encode() for client_id in redactor.ids]
            return values.dtype.kind == "S" and bool(np.isin(values, encoded_ids).any())
        case _, ".safetensors":
            return bool(find_fold_keys(load_file(path), redactor.ids).any())
        case _, ".txt" if path.parent.name == "models":  # Its numbers may equal a numeric id.
            return redact_file(path, None, IdRedactor(redactor.code_ids))
        case _, ".toml" if path.parent.name == "mappings":  # It names files outside the workspace.
            text = path.read_text("utf-8")
            return redactor.redact_file_references(redactor.redact_text(text)) != text
    return redact_file(path, None, redactor)
