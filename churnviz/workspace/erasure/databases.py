"""Finds and erases clients in SQLite files: the store, its backups and the streams' journals.

The rules follow column names, so they apply to every format and to tables that are added later.
"""

import io
import json
import re
import sqlite3
from collections.abc import Collection, Container, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeIs

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churnviz.data.id_redaction import IdRedactor
from churnviz.workspace.audit import append_event, format_redaction
from churnviz.workspace.erasure.audit_redaction import redact_audit_entry
from churnviz.workspace.erasure.documents import redact_document
from churnviz.workspace.erasure.parquet_tables import RowFilter
from churnviz.workspace.store import LOCK_TIMEOUT_SECONDS

_OWNER_COLUMNS = ("dataset_id", "campaign", "run_id", "id")
_ID_COLUMNS = ("client_id", "about")
_EVENT_ID_FIELDS = ("client_id", "source", "target")
_PERSONAL_COLUMNS = {"reasons": "", "branch": "", "note": None}
"""The columns of a campaign's tables that no total needs, with their blank values."""
_AUDIT_TABLE = "audit_log"
_NAMED_DOCUMENT_COLUMNS = {"campaigns": "facts", "scenarios": "scenario"}
"""By table, the JSON column that repeats the row's unique `name`."""
_NAME_PREFIX_LENGTH = 70
"""Leaves room for a suffix within the 80 characters of a campaign's or a scenario's name."""

type Row = dict[str, Any]


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    database = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
    with closing(database):
        database.row_factory = sqlite3.Row
        yield database


def iter_rows(
    database: sqlite3.Connection, excluded_owners: Collection[str] = ()
) -> Iterator[tuple[str, int, Row]]:
    """Yield the table, rowid and values of each row that none of `excluded_owners` owns.

    An owner is the id of a data set, a campaign or a run.
    """
    query = """SELECT name FROM pragma_table_list
        WHERE schema = 'main' AND type = 'table' AND NOT wr AND name NOT LIKE 'sqlite_%'"""
    for [table] in database.execute(query).fetchall():
        for row in database.execute(f'SELECT rowid, * FROM "{table}"'):
            values = dict(zip(row.keys()[1:], row[1:], strict=True))
            if not any(values.get(name) in excluded_owners for name in _OWNER_COLUMNS):
                yield table, row[0], values


def select_client_rows(row: Row, redactor: IdRedactor) -> pd.DataFrame | None:
    """Return what `row` holds about the clients: itself, or some of its Parquet rows or events."""
    if any(row.get(name) in redactor.ids for name in _ID_COLUMNS):
        return pd.DataFrame([row])
    if _is_parquet(content := row.get("parquet")):
        rows = RowFilter(redactor, []).select_rows(pq.read_table(io.BytesIO(content)))
        return rows.to_pandas() if len(rows) else None
    events = [event for event in _read_events(row) if has_client(event, redactor)]
    return pd.DataFrame(events) if events else None


def has_client(event: Row, redactor: IdRedactor) -> bool:
    """Return whether a stream's `event` is of one of the clients, or is a link to one."""
    return any(str(event[name]) in redactor.ids for name in _EVENT_ID_FIELDS if name in event)


class DatabaseEraser:
    def __init__(
        self, redactor: IdRedactor, pseudonyms: dict[str, str], excluded_owners: Collection[str]
    ) -> None:
        self._redactor, self._pseudonyms = redactor, pseudonyms
        self._excluded_owners = excluded_owners

    def erase_clients(self, path: Path) -> None:
        """Edit the rows in one transaction, then rebuild the file without free pages or WAL."""
        with open_database(path) as database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("BEGIN IMMEDIATE")
            for table, rowid, row in list(self._iter_changes(database)):
                _write_row(database, table, rowid, row)
                if table == _AUDIT_TABLE and row:
                    append_event(database, "redacted", *format_redaction(list(row.values())))
            database.execute("COMMIT")
            database.execute("VACUUM")
            if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError("a reader blocks the checkpoint of its WAL")

    def list_affected_tables(self, path: Path) -> list[str]:
        with open_database(path) as database:
            return sorted({table for table, _, _ in self._iter_changes(database)})

    def list_campaign_renames(self, path: Path) -> dict[str, str]:
        """Return the name that `erase_clients` will give each campaign, by its current name."""
        with open_database(path) as database:
            return {
                row["name"]: self._redact_names(row, "facts", rowid)["name"]
                for table, rowid, row in iter_rows(database, self._excluded_owners)
                if table == "campaigns"
            }

    def _iter_changes(self, database: sqlite3.Connection) -> Iterator[tuple[str, int, Row | None]]:
        for table, rowid, row in iter_rows(database, self._excluded_owners):
            if (new_row := self._edit_row(table, rowid, row)) != row:
                yield table, rowid, new_row

    def _edit_row(self, table: str, rowid: int, row: Row) -> Row | None:
        """Return the new values of `row`, or None to delete it."""
        if table == _AUDIT_TABLE:
            return row | redact_audit_entry(row, self._redactor)
        row = row | self._redact_texts(table, row)
        if column := _NAMED_DOCUMENT_COLUMNS.get(table):
            row = self._redact_names(row, column, rowid)
        if table == "consent":
            row = row | {"client_id": self._pseudonyms.get(row["client_id"], row["client_id"])}
        elif any(row.get(name) in self._pseudonyms for name in _ID_COLUMNS):
            return None
        if table == "malformed" and has_id_token(row["content"], self._pseudonyms):
            return None
        if events := _read_events(row):
            edited = (edit_event(event, self._pseudonyms) for event in events)
            kept = [self._redactor.redact_json(event) for event in edited if event]
            return row if kept == events else row | {"events": json.dumps(kept).encode()}
        if table == "campaigns":
            row = row | {"facts": self._remove_landmarks(row["facts"])}
        return {name: self._edit_value(row, name) for name in row}

    def _redact_texts(self, table: str, row: Row) -> Row:
        """Return the redacted values of the columns of `row` that hold notes or names."""
        redactor = self._redactor
        match table, row:
            case "campaign_log", {"did": "withdrew", "detail": reason}:
                return {"detail": redactor.redact_free_text(reason)}
            case "campaign_log", {"detail": summary}:
                return {"detail": redactor.redact_summary(summary)}
            case "consent", {"source": source} if not source.startswith("run "):
                return {"source": redactor.redact_free_text(source)}
            case "erased_ids", {"dataset_id": scope} if scope.startswith("datasets/"):
                return {"dataset_id": redactor.redact_file_name(scope)}
            case "malformed", _:  # Like `position`, it names the files that a stream has read.
                return {
                    key: redactor.redact_file_references(row[key]) for key in ("origin", "reason")
                }
            case "position", {"name": name, "value": bytes(value)}:
                value = redactor.redact_file_references(value.decode()).encode()
                return {"name": redactor.redact_file_references(name), "value": value}
        return {}

    def _redact_names(self, row: Row, column: str, rowid: int) -> Row:
        """Redact the names in a campaign's or a scenario's row. `rowid` keeps `name` unique."""

        def redact_name(name: str) -> str:
            redacted = self._redactor.redact_free_text(name)
            return name if redacted == name else f"{redacted[:_NAME_PREFIX_LENGTH]} #{rowid}"

        document = json.loads(row[column])
        for item in filter(None, (document, document.get("scenario"))):
            item["name"] = redact_name(item["name"])
        if "source" in document:
            document["source"] = self._redactor.redact_summary(document["source"])
        # Format 1 has the data set's name in `lineage`.
        for item, key in ((document, "dataset_name"), (document.get("lineage", {}), "name")):
            if key in item:
                item[key] = self._redactor.redact_free_text(item[key])
        if document == json.loads(row[column]):
            return row
        return row | {"name": redact_name(row["name"]), column: json.dumps(document)}

    def _edit_value(self, row: Row, name: str) -> Any:
        value = row[name]
        if isinstance(value, str) and name not in (*_OWNER_COLUMNS, *_ID_COLUMNS):
            return redact_document(value, self._redactor)
        if not _is_parquet(value):
            return value
        original = table = pq.read_table(io.BytesIO(value))
        if "campaign" in row:
            table = self._pseudonymize_members(table)
        if (table := RowFilter(self._redactor, []).remove_rows(table)) is original:
            return value
        frame = table.to_pandas()  # Categorical columns would keep the removed values.
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str"))
        return frame.to_parquet(index=False, compression="zstd")

    def _pseudonymize_members(self, table: pa.Table) -> pa.Table:
        """Keep the rows, which a campaign's totals need, without the id or free text."""
        mask = RowFilter(self._redactor, []).match_column(table, "client_id")
        if not pc.any(mask).as_py():
            return table
        rows, is_erased = table.to_pandas(), mask.to_numpy()
        rows["client_id"] = rows["client_id"].astype("str").replace(self._pseudonyms)
        for name in _PERSONAL_COLUMNS.keys() & set(rows):
            rows[name] = rows[name].astype("str").mask(is_erased, _PERSONAL_COLUMNS[name])
        return pa.Table.from_pandas(rows, preserve_index=False)

    def _remove_landmarks(self, text: str) -> str:
        """A format 1 campaign identifies its data set by a sample of (client id, time) pairs."""
        campaign = json.loads(text)
        landmarks = campaign.get("lineage", {}).get("landmarks", [])
        if len(kept := [pair for pair in landmarks if pair[0] not in self._pseudonyms]) == len(
            landmarks
        ):
            return text
        campaign["lineage"]["landmarks"] = kept
        return json.dumps(campaign)


def edit_event(event: Row, erased_ids: Container[str]) -> Row | None:
    """Return a stream's `event` as `remove_nodes` would leave it, or None if it is removed."""
    if any(event[name] in erased_ids for name in ("client_id", "source") if name in event):
        return None
    if "target" in event and event["target"] in erased_ids:
        return event | {"target": event["source"], "target_off_network": False}
    return event


def has_id_token(content: str, erased_ids: Container[str]) -> bool:
    """Return whether a cell or a JSON value of the unparsed message `content` is an erased id."""
    return any(token.strip() in erased_ids for token in re.split(r'[,;\t"{}\[\]]+:?', content))


def _read_events(row: Row) -> list[Row]:
    """Return the events of a row of a journal's table `parcels`."""
    return json.loads(row["events"]) if isinstance(row.get("events"), bytes | str) else []


def _is_parquet(value: object) -> TypeIs[bytes]:
    return isinstance(value, bytes) and value.startswith(b"PAR1")


def _write_row(database: sqlite3.Connection, table: str, rowid: int, row: Row | None) -> None:
    """Update or delete a row, suspending the triggers that make `table` append-only."""
    query = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ?"
    triggers = database.execute(query, (table,)).fetchall()
    for name, _ in triggers:
        database.execute(f'DROP TRIGGER "{name}"')
    if row is None:
        database.execute(f'DELETE FROM "{table}" WHERE rowid = ?', (rowid,))
    else:
        assignments = ", ".join(f'"{name}" = ?' for name in row)
        # An earlier erasure may have left the same row under the pseudonym or the new name.
        conflict = "OR REPLACE" * (table in ("consent", "erased_ids", "position"))
        query = f'UPDATE {conflict} "{table}" SET {assignments} WHERE rowid = ?'
        database.execute(query, (*row.values(), rowid))
    for _, statement in triggers:
        database.execute(statement)
