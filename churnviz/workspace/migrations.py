"""The store's schema, as one migration for each format. All run in the caller's transaction."""

import json
import sqlite3
from pathlib import Path

from churnviz.workspace.fingerprint import build_fingerprint_from_events
from churnviz.workspace.registry import (
    RunRecord,
    can_register,
    derive_dataset_id,
    insert_run,
    register_runs,
)

# Member lists are Parquet, so that a million clients load at once and commit with the rest.
_FORMAT_1_TABLES = {
    "scenarios": """name TEXT PRIMARY KEY COLLATE NOCASE, run TEXT NOT NULL,
        risk_source TEXT NOT NULL, as_of INTEGER NOT NULL, author TEXT, saved_at TEXT NOT NULL,
        scenario TEXT NOT NULL, results TEXT NOT NULL""",
    "campaigns": "id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, facts TEXT NOT NULL",
    "campaign_members": "campaign TEXT PRIMARY KEY REFERENCES campaigns, parquet BLOB NOT NULL",
    "campaign_outcomes": "campaign TEXT NOT NULL REFERENCES campaigns, parquet BLOB NOT NULL",
    "campaign_log": """campaign TEXT NOT NULL REFERENCES campaigns, time TEXT NOT NULL,
        who TEXT NOT NULL, did TEXT NOT NULL, detail TEXT NOT NULL""",
}
_FORMAT_2_STATEMENTS = (
    "CREATE TABLE runs (id TEXT PRIMARY KEY, dataset_id TEXT NOT NULL, record TEXT NOT NULL)",
    "CREATE TABLE fingerprints (run_id TEXT PRIMARY KEY REFERENCES runs, parquet BLOB NOT NULL)",
    """CREATE TABLE consent (dataset_id TEXT NOT NULL, client_id TEXT NOT NULL,
        effective_at INTEGER NOT NULL, is_opted_out INTEGER NOT NULL, source TEXT NOT NULL,
        recorded_at_ns INTEGER NOT NULL,
        UNIQUE (dataset_id, client_id, effective_at, is_opted_out))""",
    *(
        f"""CREATE TRIGGER refuse_consent_{operation} BEFORE {operation} ON consent
            BEGIN SELECT raise(ABORT, 'The consent table is append-only.'); END"""
        for operation in ("update", "delete")
    ),
    "ALTER TABLE campaigns ADD COLUMN dataset_id TEXT",
)
_FORMAT_3_STATEMENTS = (
    """CREATE TABLE run_decisions (sequence INTEGER PRIMARY KEY, run_id TEXT NOT NULL,
        is_approved INTEGER NOT NULL, actor TEXT NOT NULL, decided_at TEXT NOT NULL)""",
)
_FORMAT_4_STATEMENTS = (
    "CREATE TABLE client_hash_key AS SELECT randomblob(32) AS key",
    """CREATE TABLE erased_ids (dataset_id TEXT NOT NULL, kind TEXT NOT NULL, id_hash TEXT NOT NULL,
        client_hash TEXT NOT NULL, erased_at TEXT NOT NULL,
        PRIMARY KEY (dataset_id, kind, id_hash))""",
    """CREATE TABLE audit_log (sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        recorded_at TEXT NOT NULL, actor TEXT NOT NULL, os_user TEXT NOT NULL, action TEXT NOT NULL,
        subject TEXT NOT NULL, detail TEXT NOT NULL, hash TEXT NOT NULL)""",
    *(
        f"""CREATE TRIGGER refuse_audit_log_{operation} BEFORE {operation} ON audit_log {condition}
            BEGIN SELECT raise(ABORT, 'The audit_log table is append-only.'); END"""
        for operation, condition in (
            ("update", ""),
            ("delete", ""),
            # INSERT OR REPLACE would delete a row without firing the DELETE trigger.
            ("insert", "WHEN NEW.sequence <= (SELECT max(sequence) FROM audit_log)"),
        )
    ),
)


def migrate_schema(store: sqlite3.Connection, version: int, workspace: Path) -> None:
    """Migrate from format `version`, which is 0 for a new database, to the current one."""
    for name, columns in _FORMAT_1_TABLES.items():  # Format 1 created each on its first use.
        store.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
    migrations = _FORMAT_2_STATEMENTS, _FORMAT_3_STATEMENTS, _FORMAT_4_STATEMENTS
    for statements in migrations[max(version - 1, 0) :]:
        for statement in statements:
            store.execute(statement)
    if version < 2:  # Last, because registering a run needs the current schema.
        _convert_format_1_rows(store, workspace)


def _convert_format_1_rows(store: sqlite3.Connection, workspace: Path) -> None:
    run_ids = {}
    for campaign_id, text in store.execute("SELECT id, facts FROM campaigns").fetchall():
        campaign = json.loads(text)
        lineage, run_id = campaign.pop("lineage"), campaign["run_id"]
        text = json.dumps(campaign | {"dataset_name": lineage["name"]})
        store.execute("UPDATE campaigns SET facts = ? WHERE id = ?", (text, campaign_id))
        if not can_register(workspace / "runs" / run_id):
            # The run is lost, so the events stored with the campaign identify its data set.
            run_id = f"campaign-{campaign_id}"
            record = RunRecord(
                id=run_id,
                dataset_id=derive_dataset_id(run_id),
                name=lineage["name"],
                as_of=campaign["as_of"],
                exported_at=campaign["as_of"],
            )
            insert_run(store, record, build_fingerprint_from_events(lineage["landmarks"]))
        run_ids[campaign_id] = run_id
    register_runs(store, workspace)
    store.executemany(
        "UPDATE campaigns SET dataset_id = (SELECT dataset_id FROM runs WHERE id = ?) WHERE id = ?",
        [(run_id, campaign_id) for campaign_id, run_id in run_ids.items()],
    )
