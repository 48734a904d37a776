"""Decisions that release a quarantined run or roll a run back. The latest for a run holds."""

import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime


@dataclass(frozen=True)
class RunDecision:
    is_approved: bool
    """False if the run was rolled back, by the approval of an older one."""
    actor: str
    decided_at: str
    """An ISO time in UTC."""


def read_decisions(store: sqlite3.Connection) -> dict[str, RunDecision]:
    """Return the latest decision for each run id that has one."""
    rows = store.execute(
        "SELECT run_id, is_approved, actor, decided_at FROM run_decisions ORDER BY sequence"
    )
    return {run_id: RunDecision(bool(is_approved), *rest) for run_id, is_approved, *rest in rows}


def record_decision(store: sqlite3.Connection, run_id: str, is_approved: bool, actor: str) -> None:
    row = run_id, is_approved, actor, datetime.now(UTC).isoformat(timespec="microseconds")
    store.execute("INSERT INTO run_decisions VALUES (NULL, ?, ?, ?, ?)", row)
