"""A scoped workspace's store: reads use a filtered copy, and writes are checked in the real one."""

import io
import json
import sqlite3
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from churnviz.errors import AccessDeniedError
from churnviz.workspace.client_ids import is_member
from churnviz.workspace.scopes.definition import read_scope
from churnviz.workspace.scopes.membership import read_visible_ids

_CAMPAIGN_TABLES = ("campaigns", "campaign_members", "campaign_outcomes", "campaign_log")
_READABLE_TABLES = ("runs", "run_decisions", "consent", "scenarios", *_CAMPAIGN_TABLES)
_INSERTABLE_TABLES = ("audit_log", "consent", *_CAMPAIGN_TABLES)
_READ_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)

_FOREIGN_CLIENT_MESSAGE = (
    "Nothing was saved, because some of these ids are not clients of your branches. Remove them, "
    "or pass them to someone with access to all branches."
)
_FOREIGN_CAMPAIGN_MESSAGE = "This campaign is not your branches' own, so you cannot withdraw it."
_HAS_VISIBLE_ROWS = "has_visible_rows((SELECT dataset_id FROM campaigns WHERE id=NEW.campaign), {})"
_INSERT_CHECKS = {
    "consent": ("is_visible(NEW.dataset_id, NEW.client_id)", _FOREIGN_CLIENT_MESSAGE),
    "campaign_members": (_HAS_VISIBLE_ROWS.format("NEW.parquet"), _FOREIGN_CLIENT_MESSAGE),
    "campaign_outcomes": (_HAS_VISIBLE_ROWS.format("NEW.parquet"), _FOREIGN_CLIENT_MESSAGE),
    "campaign_log": (
        f"""NEW.did != 'withdrew' OR (
            SELECT is_own_campaign(facts) AND {_HAS_VISIBLE_ROWS.format("parquet")}
            FROM campaigns JOIN campaign_members ON campaign = id WHERE id = NEW.campaign)""",
        _FOREIGN_CAMPAIGN_MESSAGE,
    ),
}
"""By table: the SQL condition that a new row must meet, and the message if it does not."""


def read_store_revision(source: sqlite3.Connection) -> Hashable:
    """Return a value that changes with any readable table. Only `scenarios` is not append-only."""
    last_rows = ", ".join(f"(SELECT max(rowid) FROM {table})" for table in _READABLE_TABLES)
    query = f"SELECT {last_rows}, (SELECT group_concat(name || scenario) FROM scenarios)"
    return tuple(source.execute(query).fetchone())


def copy_visible_rows(
    source: sqlite3.Connection, target: sqlite3.Connection, scoped_workspace: Path
) -> None:
    """Create `_READABLE_TABLES` in the empty `target`, with the scope's part of `source`."""
    scope = read_scope(scoped_workspace)
    for table in _READABLE_TABLES:
        query = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?"
        target.execute(source.execute(query, (table,)).fetchone()[0])
    target.execute("BEGIN")
    _insert_rows(target, "run_decisions", _select_rows(source, "run_decisions"))
    # A scenario's settings are shared, but its results count all clients.
    scenarios = _select_rows(source, "scenarios")
    _insert_rows(target, "scenarios", (row | {"results": "{}"} for row in scenarios))
    for dataset_id in scope.reference_runs:
        visible_ids = read_visible_ids(scoped_workspace, dataset_id)
        _insert_rows(target, "runs", _select_rows(source, "runs", dataset_id=dataset_id))
        statements = _select_rows(source, "consent", dataset_id=dataset_id)
        client_ids = pd.Series([row["client_id"] for row in statements], dtype="str")
        rows = zip(statements, is_member(client_ids, visible_ids), strict=True)
        _insert_rows(target, "consent", (row for row, is_visible in rows if is_visible))
        for campaign in _select_rows(source, "campaigns", dataset_id=dataset_id):
            _copy_campaign(source, target, campaign, visible_ids, scope.branches)
    target.execute("COMMIT")


def _copy_campaign(
    source: sqlite3.Connection,
    target: sqlite3.Connection,
    campaign: dict[str, Any],
    visible_ids: pd.Series,
    branches: tuple[str, ...],
) -> None:
    """Copy a campaign that has a visible member. Redact each text that counts other clients."""

    def select_visible(row: Mapping[str, Any]) -> pd.DataFrame:
        table = pd.read_parquet(io.BytesIO(row["parquet"]))
        return table[is_member(table["client_id"], visible_ids)]

    [member_row] = _select_rows(source, "campaign_members", campaign=campaign["id"])
    if (members := select_visible(member_row)).empty:
        return
    metadata, treated_count = json.loads(campaign["facts"]), int(members["treated"].sum())
    log = _select_rows(source, "campaign_log", campaign=campaign["id"])
    has_all_members = len(members) == metadata["treated"] + metadata["held_out"]
    if not (has_all_members and _is_own_campaign(metadata, branches)):
        log = [entry | {"detail": ""} for entry in log]
        metadata |= {
            "is_partial": True,
            "treated": treated_count,
            "held_out": len(members) - treated_count,
            "source": "a list that is not your branches' alone",
            "exclusions": [],
            "notes": [],
        }
    _insert_rows(target, "campaigns", [campaign | {"facts": json.dumps(metadata)}])
    _insert_rows(target, "campaign_log", log)
    member_row["parquet"] = members.to_parquet(index=False)
    _insert_rows(target, "campaign_members", [member_row])
    for row in _select_rows(source, "campaign_outcomes", campaign=campaign["id"]):
        if len(attempts := select_visible(row)):
            row["parquet"] = attempts.to_parquet(index=False)
            _insert_rows(target, "campaign_outcomes", [row])


def _is_own_campaign(metadata: Mapping[str, Any], branches: tuple[str, ...]) -> bool:
    """Return whether the campaign was created in a scope within `branches`."""
    return bool(metadata.get("branches")) and set(metadata["branches"]) <= set(branches)


def _select_rows(store: sqlite3.Connection, table: str, **values: str) -> list[dict[str, Any]]:
    condition = " AND ".join(f"{column} = :{column}" for column in values) or "true"
    query = f"SELECT * FROM {table} WHERE {condition} ORDER BY rowid"
    return [dict(row) for row in store.execute(query, values)]


def _insert_rows(store: sqlite3.Connection, table: str, rows: Iterable[dict[str, Any]]) -> None:
    for row in rows:
        store.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", [*row.values()])


@contextmanager
def deny_missing_tables() -> Iterator[None]:
    """Raise AccessDeniedError for a query on a table that `copy_visible_rows` left out."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if "no such table" in str(error):
            raise AccessDeniedError from error
        raise


@contextmanager
def restrict_writes(store: sqlite3.Connection, scoped_workspace: Path) -> Iterator[None]:
    """In the block, `store` accepts only inserts into `_INSERTABLE_TABLES` that pass the checks."""
    branches = read_scope(scoped_workspace).branches

    @cache
    def get_id_set(dataset_id: str) -> frozenset[str]:
        return frozenset(read_visible_ids(scoped_workspace, dataset_id).tolist())

    def has_visible_rows(dataset_id: str, content: bytes) -> bool:
        client_ids = pd.read_parquet(io.BytesIO(content), columns=["client_id"])["client_id"]
        return bool(is_member(client_ids, read_visible_ids(scoped_workspace, dataset_id)).all())

    store.create_function("is_visible", 2, lambda key, client_id: client_id in get_id_set(key))
    store.create_function("has_visible_rows", 2, has_visible_rows)
    store.create_function(
        "is_own_campaign", 1, lambda text: _is_own_campaign(json.loads(text), branches)
    )
    for table, (condition, _) in _INSERT_CHECKS.items():
        store.execute(f"""CREATE TEMP TRIGGER scope_{table} BEFORE INSERT ON main.{table}
            WHEN ({condition}) IS NOT true BEGIN SELECT raise(ABORT, '{table}'); END""")
    store.set_authorizer(_authorize_action)
    try:
        yield
    except sqlite3.DatabaseError as error:
        if str(error) in _INSERT_CHECKS:
            raise AccessDeniedError(_INSERT_CHECKS[str(error)][1]) from error
        if error.sqlite_errorname == "SQLITE_AUTH":
            raise AccessDeniedError from error
        raise
    finally:
        store.set_authorizer(None)


def _authorize_action(action: int, table: str | None, *_details: str | None) -> int:
    is_allowed = (
        action in _READ_ACTIONS
        or (action == sqlite3.SQLITE_INSERT and table in _INSERTABLE_TABLES)
        # SQLite reports the first use of `json_each` as an update of the schema.
        or (action == sqlite3.SQLITE_UPDATE and table == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY
