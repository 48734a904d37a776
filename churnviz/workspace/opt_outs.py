"""The opt-outs that apply to a run now, cached until the table of `consent` changes."""

import sqlite3
from pathlib import Path

import pandas as pd

from churnviz.errors import InputError
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.consent import query_opted_out_ids
from churnviz.workspace.erasure.erased_ids import resolve_pseudonyms
from churnviz.workspace.registry import find_unregistered_runs
from churnviz.workspace.run import Run
from churnviz.workspace.store import read_store


def get_opted_out_ids(run: Run) -> pd.Series:
    """Return the ids of the run's data set that are opted out now. Do not mutate the result."""
    with read_store(run.workspace) as store:
        if unreadable_runs := find_unregistered_runs(store, run.workspace):
            raise InputError(
                f"The data of run {unreadable_runs[0].name} cannot be read, so its opt-outs are "
                f"unknown. Restore {unreadable_runs[0]} from a backup, or remove that run."
            )
        revision = _read_revision(store)
    return _load_opted_out_ids(run.directory, run.dataset_id, revision)


def get_consent_revision(workspace: Path) -> int:
    """Return a value that changes with every new statement, for cache keys."""
    with read_store(workspace) as store:
        return _read_revision(store)


def _read_revision(store: sqlite3.Connection) -> int:
    row = store.execute(
        "SELECT recorded_at_ns + rowid FROM consent ORDER BY rowid DESC LIMIT 1"
    ).fetchone()
    return row[0] if row else 0


@shared_cache(8)
def _load_opted_out_ids(run_directory: Path, dataset_id: str, _revision: int) -> pd.Series:
    with read_store(run_directory.parent.parent) as store:
        ids = query_opted_out_ids(store, dataset_id)
    return resolve_pseudonyms(run_directory, ids)
