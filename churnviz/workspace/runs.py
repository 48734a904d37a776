"""List, open, create and remove a workspace's runs. Creation and removal are atomic."""

import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import IntEnum
from pathlib import Path

from filelock import FileLock, Timeout

from churnviz import DEFAULT_WORKSPACE
from churnviz.data.timestamps import format_iso_date
from churnviz.errors import DamagedRunError, InputError
from churnviz.workspace.actor import get_actor, override_actor
from churnviz.workspace.approvals import read_decisions, record_decision
from churnviz.workspace.audit import AuditAction, append_event, record_event
from churnviz.workspace.erasure.erased_ids import reject_erased_clients
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.paths import create_workspace, require_workspace
from churnviz.workspace.registry import (
    RunRecord,
    list_run_directories,
    read_run_id,
    read_run_records,
    register_run,
)
from churnviz.workspace.run import Run
from churnviz.workspace.scopes.definition import SCOPES_DIRECTORY, require_unscoped
from churnviz.workspace.store import read_store, write_store


class _RunPriority(IntEnum):
    """Of a data set's runs, the default is among those with the highest value."""

    QUARANTINED = 0
    ROLLED_BACK = 1
    USABLE = 2


def list_run_ids(workspace: Path) -> list[str]:
    """Return the ids of all runs, readable or not, in the order of `list_runs`."""
    return list(list_runs(workspace))


def list_runs(workspace: Path, dataset_id: str | None = None) -> dict[str, Path]:
    """Return each run's directory by id, optionally of one data set. The default run is first.

    A data set's runs are in descending order of as-of date, then of creation time, with those that
    were rolled back and then the quarantined ones last. Real data sets precede simulated ones, and
    then the data set whose first run in that order was most recently created or approved leads.
    """
    if not (directories := list_run_directories(workspace)):
        return {}
    with read_store(workspace) as store:
        records, decisions = read_run_records(store), read_decisions(store)
    by_id: dict[str, Path] = {}
    for directory in directories:
        run_id = directory.name if directory.name in records else read_run_id(directory)
        if run_id not in by_id or run_id == directory.name:  # The original precedes a copy.
            by_id[run_id] = directory

    def get_priority(record: RunRecord) -> _RunPriority:
        if decision := decisions.get(record.id):
            return _RunPriority.USABLE if decision.is_approved else _RunPriority.ROLLED_BACK
        return _RunPriority.QUARANTINED if record.has_feed_break else _RunPriority.USABLE

    def get_dataset_rank(record: RunRecord) -> tuple[_RunPriority, bool, str, str]:
        if decision := decisions.get(record.id):
            return get_priority(record), True, decision.decided_at, record.id
        return get_priority(record), not record.is_simulated, record.created, record.id

    ordered = sorted(
        (records[run_id] for run_id in by_id if run_id in records),
        key=lambda record: (get_priority(record), record.as_of, record.created, record.id),
    )
    ranks = {record.dataset_id: get_dataset_rank(record) for record in ordered}
    ordered.sort(key=lambda record: ranks[record.dataset_id])
    dataset_ids = {record.id: record.dataset_id for record in reversed(ordered)}
    return {
        run_id: by_id[run_id]
        for run_id in dataset_ids | by_id  # Runs with unreadable data have no record and come last.
        if dataset_id in (None, dataset_ids.get(run_id, run_id))
    }


def open_run(workspace: str | Path = DEFAULT_WORKSPACE, run_id: str | None = None) -> Run:
    """Open run `run_id`, or the default run, which is never a quarantined one: see `list_runs`."""
    run = Run(_find_run_directory(Path(workspace), run_id))
    if run_id is None:
        run.require_approved()
    return run


def open_runs(workspace: Path, dataset_id: str | None = None) -> list[Run]:
    """Return the runs with a readable manifest, in the order of `list_runs`."""
    runs = []
    for directory in list_runs(workspace, dataset_id).values():
        with suppress(InputError):
            runs.append(Run(directory))
    return runs


def open_default_run(workspace: Path, dataset_id: str) -> Run:
    """Open the data set's default run."""
    return read_default_run(workspace, dataset_id, lambda run: run)


def read_default_run[T](workspace: Path, dataset_id: str, read: Callable[[Run], T]) -> T:
    """Return `read(run)` for the data set's default run, or if that is damaged, for the next.

    If no run is both readable and not quarantined, raise the first one's error.
    """
    errors: list[InputError] = []
    for directory in list_runs(workspace.resolve(), dataset_id).values():
        try:
            run = Run(directory)
            run.require_approved()
        except InputError as error:
            errors.append(error)
            continue
        try:
            return read(run)
        except DamagedRunError as error:
            errors.append(error)
    message = f"No run of that data set is left in {workspace}. Build its data again."
    raise errors[0] if errors else InputError(message)


def approve_run(workspace: Path, run_id: str, actor: str | None = None) -> list[str]:
    """Make run `run_id` the default. Return the ids of the later runs that this rolls back.

    A run that is created afterwards becomes the default as usual.
    """
    run = open_run(workspace, run_id)
    run.verify()
    actor, directories = actor or get_actor(), list_runs(workspace)
    with override_actor(actor), write_store(workspace) as store:
        records, decisions = read_run_records(store), read_decisions(store)
        approved = records[run.id]
        later_ids = [
            record.id
            for record in records.values()
            if record.id in directories
            and record.dataset_id == approved.dataset_id
            and (record.as_of, record.created, record.id)
            > (approved.as_of, approved.created, approved.id)
            and (record.id in decisions or not record.has_feed_break)
        ]
        for later_id in later_ids:
            record_decision(store, later_id, False, actor)
        record_decision(store, run.id, True, actor)
        details = ["overrode the feed checks"] * approved.has_feed_break
        details += [f"rolled back run {later_id}" for later_id in later_ids]
        append_event(store, "approved", f"run {run.id}", "; ".join(details))
    return later_ids


def _find_run_directory(workspace: Path, run_id: str | None) -> Path:
    require_workspace(workspace)
    directories = list_runs(workspace.resolve())
    if not directories:
        raise InputError(f"There is no run in {workspace}. Make one with `churnviz build DATA`.")
    default_id = next(iter(directories))
    directories = {
        path.name: path for path in list_run_directories(workspace.resolve())
    } | directories
    if run_id is not None and run_id not in directories:
        raise InputError(f"There is no run '{run_id}' in {workspace}. The default is {default_id}.")
    return directories[run_id or default_id]


@contextmanager
def stage_run(workspace: Path) -> Iterator[Path]:
    """Yield a staging directory named by a new run id. It moves to `runs/` if the block succeeds.

    The run is then assigned to a data set, and its consent is recorded.
    """
    workspace = workspace.resolve()
    staging_root = workspace / "drafts"
    new_directories = [
        directory for directory in (staging_root, workspace) if not directory.exists()
    ]
    create_workspace(workspace)
    staging_root.mkdir(exist_ok=True)
    _remove_stale_staging(staging_root)
    now = datetime.now(UTC)
    staging_directory = (
        staging_root / f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(2)}"
    )
    try:
        with FileLock(staging_directory.with_suffix(".lock")):
            staging_directory.mkdir()
            yield staging_directory
            (workspace / "runs").mkdir(exist_ok=True)
            with write_store(workspace) as store:
                _append_run_event(store, staging_directory)
                register_run(store, workspace, staging_directory)
                reject_erased_clients(store, staging_directory)
            staging_directory.rename(workspace / "runs" / staging_directory.name)
    finally:
        _remove_staging(staging_directory)
        for directory in new_directories:
            with suppress(OSError):  # It contains a run, or another build's staging directory.
                directory.rmdir()


def _append_run_event(store: sqlite3.Connection, directory: Path) -> None:
    action: AuditAction = "built"
    details = []
    with suppress(DamagedRunError):  # `register_run` also accepts a run without a manifest.
        manifest = Manifest.open(directory)
        details.append(f"as of {format_iso_date(manifest.as_of)}")
        if manifest.made_by == "score":
            action = "scored"
            details.append(f"with the models of run {manifest.trained_in}")
        details += ["federated"] * (manifest.made_by == "federate")
        details += ["quarantined"] * manifest.feed.has_break
    append_event(store, action, f"run {directory.name}", ", ".join(details))


def remove_run(workspace: Path, run_id: str, action: AuditAction = "deleted") -> None:
    """Atomically remove a run from `runs/`, then delete it and its derived results."""
    require_unscoped(workspace)
    directory = _find_run_directory(workspace, run_id)
    (workspace / "drafts").mkdir(exist_ok=True)
    record_event(workspace, action, f"run {run_id}")  # Committed first, so a kill cannot lose it.
    with write_store(workspace):  # Opening it for writing stores the run's consent first.
        staging_directory = directory.rename(workspace / "drafts" / directory.name)
    _remove_staging(staging_directory)
    for subdirectory in ("analyses", "live", "uplift"):
        shutil.rmtree(workspace / subdirectory / directory.name, ignore_errors=True)
    shutil.rmtree(workspace / SCOPES_DIRECTORY, ignore_errors=True)


def _remove_stale_staging(staging_root: Path) -> None:
    """Delete the staging directories of killed builds. A running build holds its lock."""
    for staging_directory in [path for path in staging_root.iterdir() if path.is_dir()]:
        with suppress(Timeout), FileLock(staging_directory.with_suffix(".lock"), timeout=0):
            _remove_staging(staging_directory)


def _remove_staging(staging_directory: Path) -> None:
    shutil.rmtree(staging_directory, ignore_errors=True)
    with suppress(OSError):
        staging_directory.with_suffix(".lock").unlink()
