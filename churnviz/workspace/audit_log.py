"""Reading and verification of the audit log, which `audit` writes."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from churnviz.errors import InputError
from churnviz.formatting import format_quantity
from churnviz.workspace.audit import format_redaction
from churnviz.workspace.audit_chain import compute_entry_hash, read_last_sequence
from churnviz.workspace.paths import DATABASE_NAME
from churnviz.workspace.store import read_store

_TRIGGER_NAMES = [f"refuse_audit_log_{operation}" for operation in ("update", "delete", "insert")]
_MAX_DESCRIBED_FAULTS = 5
_FILTER_SQL = """FROM audit_log WHERE actor = coalesce(:actor, actor) COLLATE NOCASE
    AND action = coalesce(:action, action) AND recorded_at >= coalesce(:since, '')"""


@dataclass(frozen=True)
class AuditFilter:
    """Conditions that an entry must all meet. None matches every entry."""

    actor: str | None = None
    action: str | None = None
    since: str | None = None
    """An ISO date in UTC, inclusive."""


@dataclass(frozen=True)
class AuditVerification:
    entry_count: int
    last_hash: str
    faults: tuple[str, ...]
    """One sentence for each detected modification. Empty if the log is intact."""
    redacted_sequences: tuple[int, ...]
    """The entries that an erasure redacted. Their original hashes cannot be recomputed."""

    def describe_redactions(self) -> str:
        entries = format_quantity(len(self.redacted_sequences), "entry", "entries")
        return f"Erasures removed a client id from {entries}. Each has a `redacted` entry."

    def describe_faults(self) -> str:
        omitted_count = len(self.faults) - _MAX_DESCRIBED_FAULTS
        suffix = f" And {format_quantity(omitted_count, 'more fault')}." * (omitted_count > 0)
        return " ".join(self.faults[:_MAX_DESCRIBED_FAULTS]) + suffix


def read_audit_entries(
    workspace: Path, conditions: AuditFilter | None = None, limit: int | None = None
) -> pd.DataFrame:
    """Return the last `limit` matching entries, oldest first.

    `subject_name` is a campaign's name. It is joined here because the log omits that free text.
    """
    query = f"""
        SELECT entry.*, campaigns.name AS subject_name
        FROM (SELECT * {_FILTER_SQL} ORDER BY sequence DESC LIMIT :limit) AS entry
        LEFT JOIN campaigns ON campaigns.id = substr(subject, length('campaign ') + 1)
        ORDER BY sequence"""
    parameters = vars(conditions or AuditFilter()) | {"limit": -1 if limit is None else limit}
    with read_store(workspace) as store:
        return pd.read_sql(query, store, params=parameters)


def count_audit_entries(workspace: Path, conditions: AuditFilter) -> int:
    with read_store(workspace) as store:
        return store.execute(f"SELECT count(*) {_FILTER_SQL}", vars(conditions)).fetchone()[0]


def list_audit_actors(workspace: Path) -> list[str]:
    query = "SELECT actor FROM audit_log GROUP BY actor COLLATE NOCASE"
    with read_store(workspace) as store:
        return [row[0] for row in store.execute(query)]


def format_audit_entries(entries: pd.DataFrame) -> pd.DataFrame:
    """Return the display columns of `entries`."""
    names = entries["subject_name"].astype("str")
    return pd.DataFrame(
        {
            "Entry": entries["sequence"],
            "Time (UTC)": entries["recorded_at"].astype("str").str[:19].str.replace("T", " "),
            "User": entries["actor"],
            "Action": entries["action"],
            "Subject": ("campaign “" + names + "”").fillna(entries["subject"]),
            "Detail": entries["detail"],
        }
    )


def verify_audit_log(workspace: Path, expected_hash: str | None = None) -> AuditVerification:
    """Recompute the hash chain, and check that it includes `expected_hash`.

    Only a hash that was kept outside the workspace detects a restored or fully rewritten log.
    """
    with read_store(workspace) as store:
        names = {row[0] for row in store.execute("SELECT name FROM sqlite_master")}
        if "audit_log" not in names:
            raise InputError(
                f"The audit log was removed from {workspace / DATABASE_NAME}. Restore the file "
                "from a backup."
            )
        faults = [f"Trigger {name} was dropped." for name in _TRIGGER_NAMES if name not in names]
        entry_count, previous_sequence, previous_hash = 0, 0, ""
        is_hash_found, redacted_sequences = expected_hash is None, []
        query = "SELECT subject, detail FROM audit_log WHERE action = 'redacted'"
        redactions = set(map(tuple, store.execute(query)))
        for *values, entry_hash in store.execute("SELECT * FROM audit_log ORDER BY sequence"):
            sequence = values[0]
            if sequence > previous_sequence + 1:
                faults.append(_describe_gap(previous_sequence + 1, sequence - 1))
            elif redactions and format_redaction([*values, entry_hash]) in redactions:
                redacted_sequences.append(sequence)
            elif entry_hash != compute_entry_hash(previous_hash, values):
                faults.append(f"Entry {sequence} does not match its hash.")
            is_hash_found |= entry_hash == expected_hash
            entry_count, previous_sequence, previous_hash = entry_count + 1, sequence, entry_hash
        if (last_sequence := read_last_sequence(store)) > previous_sequence:
            faults.append(_describe_gap(previous_sequence + 1, last_sequence))
    if not is_hash_found:
        faults.append(f"No entry has the expected hash {expected_hash}.")
    return AuditVerification(entry_count, previous_hash, tuple(faults), tuple(redacted_sequences))


def _describe_gap(first: int, last: int) -> str:
    if first == last:
        return f"Entry {first} is missing."
    return f"Entries {first} to {last} are missing."
