"""The audit log's hash chain, on an open connection. Each hash covers the previous entry's hash.

This is separate from `audit`, which opens the store, because the store's upgrade appends entries.
"""

import hashlib
import json
import re
import sqlite3
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from churnviz.workspace.actor import get_actor, get_os_user

AuditAction = Literal[
    "built",
    "scored",
    "refreshed",
    "approved",
    "downloaded",
    "exported",
    "uploaded",
    "created",
    "changed",
    "deleted",
    "pruned",
    "erased",
    "redacted",
]

_URL_USER_INFO = re.compile(r"(?<=://)\S*@")
_URL_QUERY = re.compile(r"(://[^\s?]*)\?\S*")


def append_event(
    store: sqlite3.Connection, action: AuditAction, subject: str, detail: str = ""
) -> None:
    """Append an entry in a transaction of `write_store`, so that it commits with the change."""
    previous = store.execute("SELECT hash FROM audit_log ORDER BY sequence DESC LIMIT 1").fetchone()
    values = [
        read_last_sequence(store) + 1,
        datetime.now(UTC).isoformat(timespec="milliseconds"),
        *map(sanitize_text, (get_actor(), get_os_user(), action, subject, detail)),
    ]
    entry_hash = compute_entry_hash(previous[0] if previous else "", values)
    store.execute("INSERT INTO audit_log VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [*values, entry_hash])


def compute_entry_hash(previous_hash: str, values: Sequence[object]) -> str:
    """Return the SHA-256 of a JSON array of `previous_hash` and a row's `values` before `hash`."""
    return hashlib.sha256(json.dumps([previous_hash, *values], default=repr).encode()).hexdigest()


def read_last_sequence(store: sqlite3.Connection) -> int:
    """Return the highest sequence number ever issued, even if its row was removed."""
    query = """SELECT max(coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'audit_log'), 0),
                          coalesce((SELECT max(sequence) FROM audit_log), 0))"""
    return store.execute(query).fetchone()[0]


def sanitize_text(text: str) -> str:
    """Remove each URL's credentials and query string, and escape unprintable characters."""
    text = _URL_QUERY.sub(r"\1", _URL_USER_INFO.sub("", text))
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
