"""The store's record of erased clients and of their accounts, by keyed hash."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import pandas as pd

from churnviz.errors import InputError
from churnviz.workspace.client_hashes import hash_id, read_hash_key
from churnviz.workspace.integrity import read_run_table
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.scopes.definition import get_source_workspace, is_scoped
from churnviz.workspace.store import read_store

PSEUDONYM_PREFIX = "erased:"
"""With the keyed hash, it replaces the id in the rows that must remain after an erasure."""
ANY_DATASET = ""
"""The scope of a client who was found in no data set, such as one in the inbox alone."""

type IdKind = Literal["client", "account"]


@dataclass(frozen=True)
class ErasedIds:
    key: bytes
    hashes: frozenset[str]

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def __contains__(self, text: object) -> bool:
        return isinstance(text, str) and hash_id(self.key, text) in self.hashes

    def select(self, ids: Iterable[str]) -> list[str]:
        """Return those of `ids` that are erased."""
        return [text for text in ids if text in self] if self else []


def read_erased_ids(
    store: sqlite3.Connection, scopes: Iterable[str], kind: IdKind = "client"
) -> ErasedIds:
    """Return the ids erased from `scopes`: data set ids, or `datasets/NAME` for an upload.

    Equal ids in other data sets belong to other clients.
    """
    scopes = {ANY_DATASET, *scopes}
    rows = store.execute("SELECT dataset_id, id_hash FROM erased_ids WHERE kind = ?", (kind,))
    hashes = frozenset(id_hash for scope, id_hash in rows if scope in scopes)
    return ErasedIds(read_hash_key(store), hashes)


def has_erasures(store: sqlite3.Connection) -> bool:
    return store.execute("SELECT 1 FROM erased_ids").fetchone() is not None


def read_erasure_time(store: sqlite3.Connection, client_id: str) -> str | None:
    """Return the ISO time at which `client_id` was first erased from any data set."""
    query = "SELECT min(erased_at) FROM erased_ids WHERE client_hash = ?"
    return store.execute(query, (hash_id(read_hash_key(store), client_id),)).fetchone()[0]


def record_erasure(
    store: sqlite3.Connection, scope: str, client_id: str, account_ids: Iterable[str] = ()
) -> None:
    """Record the erasure in a transaction of `write_store`. Repeating a call adds nothing."""
    key, now = read_hash_key(store), datetime.now(UTC).isoformat(timespec="seconds")
    ids = [("client", client_id), *(("account", account_id) for account_id in account_ids)]
    store.executemany(
        "INSERT OR IGNORE INTO erased_ids VALUES (?, ?, ?, ?, ?)",
        [(scope, kind, hash_id(key, text), hash_id(key, client_id), now) for kind, text in ids],
    )


def read_dataset_erasures(workspace: Path, dataset_id: str) -> ErasedIds:
    with read_store(_get_unscoped(workspace)) as store:
        return read_erased_ids(store, [dataset_id])


def reject_erased_clients(store: sqlite3.Connection, run_directory: Path) -> None:
    """Raise InputError if the new, registered run has a client who was erased meanwhile."""
    rows = store.execute("SELECT dataset_id FROM runs WHERE id = ?", (run_directory.name,))
    erased_ids = read_erased_ids(store, [row[0] for row in rows])
    if erased_ids and erased_ids.select(_read_node_ids(run_directory)):
        raise InputError(
            "A client was erased after this command had read the data, so no run was stored. "
            "Repeat the command."
        )


def resolve_pseudonyms(run_directory: Path, ids: pd.Series) -> pd.Series:
    """Return `ids`, and the run's id for each pseudonym among them that has one.

    A run has an erased client's id only if it was restored from a backup.
    """
    hashes = ids[ids.str.startswith(PSEUDONYM_PREFIX)].str.removeprefix(PSEUDONYM_PREFIX)
    if hashes.empty:
        return ids
    with read_store(_get_unscoped(run_directory.parent.parent)) as store:
        key = read_hash_key(store)
        last_erasure = store.execute("SELECT max(erased_at) FROM erased_ids").fetchone()[0]
    if Manifest.open(run_directory).created > (last_erasure or ""):
        return ids
    node_ids = _read_node_ids(run_directory)
    tombstones = {text for text in node_ids if text.startswith(PSEUDONYM_PREFIX)}
    missing = frozenset(text for text in hashes if PSEUDONYM_PREFIX + text not in tombstones)
    restored_ids = pd.Series(ErasedIds(key, missing).select(node_ids), dtype="str")
    return pd.concat([ids, restored_ids], ignore_index=True)


def _read_node_ids(run_directory: Path) -> list[str]:
    return read_run_table(run_directory, "data/nodes", columns=["id"])["id"].to_pylist()


def _get_unscoped(workspace: Path) -> Path:
    return get_source_workspace(workspace) if is_scoped(workspace) else workspace
