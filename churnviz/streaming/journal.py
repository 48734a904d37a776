"""A stream's SQLite journal. Events, the source's position and scores are committed atomically."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from churnviz.streaming.events import Event
from churnviz.workspace.live_scores import JOURNAL_FILE, RefreshSummary, StreamStatus

MAX_ALERT_COUNT = 10_000
THROUGHPUT_TTL_SECONDS = 3_600
MAX_TEXT_LENGTH = 10_000

_SCHEMA = """
CREATE TABLE IF NOT EXISTS status (one INTEGER PRIMARY KEY, status TEXT);
CREATE TABLE IF NOT EXISTS position (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS parcels (number INTEGER PRIMARY KEY AUTOINCREMENT, newest, events);
CREATE TABLE IF NOT EXISTS seen (key BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS malformed (origin TEXT, reason TEXT, content TEXT);
CREATE TABLE IF NOT EXISTS updates (client_id TEXT PRIMARY KEY, risk, start_risk, time);
CREATE TABLE IF NOT EXISTS risers (client_id TEXT PRIMARY KEY, risk, start_risk);
CREATE TABLE IF NOT EXISTS refreshes (time INTEGER PRIMARY KEY, clients, expected);
CREATE TABLE IF NOT EXISTS pulse (second INTEGER PRIMARY KEY, events, lag);
CREATE TABLE IF NOT EXISTS alerts (
    time, client_id TEXT, cause TEXT, about TEXT, amount, contacts, previous_risk, risk, latency
);
"""


class StreamJournal:
    def __init__(self, directory: Path) -> None:
        self._db = sqlite3.connect(directory / JOURNAL_FILE, isolation_level=None)
        self._db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_SCHEMA}")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def open_transaction(self, status: StreamStatus) -> Iterator[None]:
        """Commit the block's changes and the final `status` atomically."""
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield
            status.beat = time.time()
            self._db.execute("REPLACE INTO status VALUES (1, ?)", [status.model_dump_json()])

    def read_status(self) -> StreamStatus | None:
        row = self._db.execute("SELECT status FROM status").fetchone()
        return row and StreamStatus.model_validate_json(row[0])

    def read_position(self) -> dict[str, Any]:
        rows = self._db.execute("SELECT * FROM position")
        return {name: from_json(value) for name, value in rows}

    def save_position(self, position: dict[str, Any]) -> None:
        rows = [(name, to_json(value)) for name, value in position.items()]
        self._db.executemany("REPLACE INTO position VALUES (?, ?)", rows)

    def register_key(self, key: bytes | None) -> bool:
        """Record the deduplication `key`. Return whether it is new; None always is."""
        if key is None:
            return True
        return self._db.execute("INSERT OR IGNORE INTO seen VALUES (?)", [key]).rowcount == 1

    def add_batch(self, events: list[Event]) -> int:
        row = max(event["time"] for event in events), to_json(events)
        return self._db.execute("INSERT INTO parcels VALUES (NULL, ?, ?)", row).lastrowid or 0

    def add_malformed(self, malformed: list[tuple[str, str, str]]) -> None:
        rows = [[text[:MAX_TEXT_LENGTH] for text in row] for row in malformed]
        self._db.executemany("INSERT INTO malformed VALUES (?, ?, ?)", rows)

    def remove_malformed(self, origins: list[str]) -> int:
        """Delete the rejections of `origins`, and return their count."""
        query = "DELETE FROM malformed WHERE origin IN (SELECT value FROM json_each(?))"
        return self._db.execute(query, [to_json(origins).decode()]).rowcount if origins else 0

    def read_risks(self) -> dict[str, float | None]:
        return dict(self._db.execute("SELECT client_id, risk FROM updates"))

    def save_risks(self, rows: list[tuple[str, float, float, int]]) -> None:
        """Upsert `rows`. SQLite stores NaN as NULL, which means that the client is not at risk."""
        self._db.executemany("REPLACE INTO updates VALUES (?, ?, ?, ?)", rows)

    def add_alerts(self, alerts: list[dict[str, Any]]) -> None:
        self._db.executemany(
            """INSERT INTO alerts VALUES (:time, :client_id, :cause, :about, :amount, :contacts,
                                          :previous_risk, :risk, :latency)""",
            alerts,
        )

    def record_throughput(self, event_count: int, lag: float) -> None:
        self._db.execute(
            """INSERT INTO pulse VALUES (?1, ?2, ?3)
               ON CONFLICT (second) DO UPDATE SET events = events + ?2, lag = max(lag, ?3)""",
            [int(time.time()), event_count, lag],
        )

    def record_refresh(
        self, batch_number: int, end: int, summary: RefreshSummary, is_complete: bool
    ) -> None:
        """Delete what the new checkpoint contains. `is_complete`: it contains every event."""
        execute = self._db.execute
        execute("DELETE FROM parcels WHERE number <= ? AND newest < ?", [batch_number, end])
        execute("DELETE FROM updates WHERE time < ? OR ?", [end, is_complete])
        execute("DELETE FROM risers")
        self._db.executemany("INSERT INTO risers VALUES (?, ?, ?)", summary.risers)
        totals = [end, summary.client_count, summary.expected_churners]
        execute("REPLACE INTO refreshes VALUES (?, ?, ?)", totals)
        execute("DELETE FROM pulse WHERE second < ?", [time.time() - THROUGHPUT_TTL_SECONDS])
        execute(
            "DELETE FROM alerts WHERE rowid + ? <= (SELECT max(rowid) FROM alerts)",
            [MAX_ALERT_COUNT],
        )


def read_pending_events(directory: Path, batch_number: int, end: int) -> list[tuple[int, Event]]:
    """Return (batch number, event) for what a checkpoint at (`batch_number`, `end`) lacks."""
    with closing(sqlite3.connect(directory / JOURNAL_FILE, timeout=60)) as db:
        rows = db.execute("SELECT number, events FROM parcels ORDER BY number").fetchall()
    return [
        (number, event)
        for number, events in rows
        for event in from_json(events)
        if number > batch_number or event["time"] >= end
    ]
