"""The steps of erasing clients from a workspace. docs/compliance.md describes the result.

Every step is idempotent, and none removes what a later step needs to find the client. A killed
erasure is therefore completed by repeating it.
"""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from filelock import FileLock, Timeout

from churnviz import DEFAULT_WORKSPACE
from churnviz.data.id_redaction import IdRedactor
from churnviz.errors import InputError
from churnviz.progress import ProgressCallback, ignore_progress
from churnviz.retention.campaigns.erasure import freeze_members, freeze_run_valuation
from churnviz.retention.campaigns.uplift_results import rename_campaigns
from churnviz.workspace.audit import append_event
from churnviz.workspace.client_hashes import hash_client_ids, read_hash_key
from churnviz.workspace.erasure.cache_expiry import expire_caches, publish_erasure
from churnviz.workspace.erasure.databases import DatabaseEraser
from churnviz.workspace.erasure.erased_ids import (
    PSEUDONYM_PREFIX,
    read_erased_ids,
    read_erasure_time,
    record_erasure,
)
from churnviz.workspace.erasure.inventory import (
    WorkspaceInventory,
    create_unknown_error,
    list_inventories,
    normalize_ids,
)
from churnviz.workspace.erasure.names import redact_settings_file
from churnviz.workspace.erasure.run_files import (
    erase_from_result,
    erase_from_run,
    preserve_modification_time,
)
from churnviz.workspace.erasure.verification import AmbiguousMention, search_workspace
from churnviz.workspace.integrity import READ_ERRORS
from churnviz.workspace.jobs import list_jobs
from churnviz.workspace.live_scores import LiveScores
from churnviz.workspace.paths import DATABASE_NAME, require_workspace
from churnviz.workspace.run import Run
from churnviz.workspace.runs import open_run
from churnviz.workspace.scopes.definition import SCOPES_DIRECTORY, require_unscoped
from churnviz.workspace.store import read_store, write_store
lazy from churnviz.streaming.erasure import erase_from_checkpoints

LOCK_TIMEOUT_SECONDS = 2
UNREACHED = (
    "the source that the data is read from, unless it was uploaded",
    "files that were exported or downloaded, and tables that were written back to a database",
    "backups of the workspace",
    "trained weights, which hold no id but were fitted to the client's rows too",
)
"""What an erasure does not change."""


@dataclass(frozen=True)
class ErasureTarget:
    client_id: str
    locations: list[str]
    """A noun phrase for each data set or upload that holds the client."""
    erased_at: str | None
    """The ISO time of an earlier erasure."""


@dataclass(frozen=True)
class ErasureResult:
    targets: list[ErasureTarget]
    unreached: tuple[str, ...]
    ambiguous_mentions: list[AmbiguousMention]
    """They are unchanged. An erasure with `redact_ambiguous` redacts them."""


def find_erasure_targets(
    client_ids: str | Iterable[str], workspace: Path, run_id: str | None = None
) -> list[ErasureTarget]:
    """Return what `erase` would erase. Raise InputError if any of `client_ids` is unknown."""
    ids, inventories = normalize_ids(client_ids), _list_inventories(workspace, run_id)
    return _describe_targets(ids, inventories, [item.find_scopes(ids) for item in inventories])


def erase(
    client_ids: str | Iterable[str],
    workspace: str | Path = DEFAULT_WORKSPACE,
    *,
    run_id: str | None = None,
    redact_ambiguous: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> ErasureResult:
    """Erase the clients from the workspace, or with `run_id` from that run's data set alone.

    Raise InputError before any change if an id is unknown or another process is writing, and
    after all other steps if a file still has a client or cannot be searched.
    """
    ids, workspace = normalize_ids(client_ids), Path(workspace)
    progress(0, "Finding the clients")
    inventories = _list_inventories(workspace, run_id)
    scopes = [inventory.find_scopes(ids) for inventory in inventories]
    targets, problems = _describe_targets(ids, inventories, scopes), []
    mentions: set[AmbiguousMention] = set()
    with ExitStack() as locks:
        for inventory in inventories:
            _lock_writers(inventory, locks)
        _record_events(workspace, ids, "started")
        for inventory, own_scopes in zip(inventories, scopes, strict=True):
            try:
                redactor = _create_redactor(inventory, ids, redact_ambiguous)
                problems += _erase_from_workspace(inventory, redactor, own_scopes, progress)
            finally:
                publish_erasure(inventory.workspace)
                shutil.rmtree(inventory.workspace / SCOPES_DIRECTORY, ignore_errors=True)
        progress(0.8, "Searching every file")
        for inventory in _list_inventories(workspace, run_id):
            expire_caches(inventory.workspace)
            redactor = _create_redactor(inventory, ids, redact_ambiguous)
            own_problems, own_mentions = search_workspace(inventory, redactor)
            problems += own_problems
            mentions |= own_mentions
    _record_events(workspace, ids, "incomplete" if problems else "complete")
    if problems:
        lines = "".join(f"\n- {problem}" for problem in dict.fromkeys(problems))
        raise InputError(
            f"The erasure is incomplete.{lines}\nEverything else is erased. Restore or delete "
            "what is listed, and repeat the erasure."
        )
    return ErasureResult(targets, UNREACHED, sorted(mentions))


def _create_redactor(
    inventory: WorkspaceInventory, ids: list[str], is_exhaustive: bool
) -> IdRedactor:
    with write_store(inventory.workspace) as store:
        return IdRedactor(ids, read_hash_key(store), is_exhaustive)


def _record_events(workspace: Path, ids: list[str], state: str) -> None:
    with write_store(workspace) as store:
        for client_hash in hash_client_ids(store, ids):
            append_event(store, "erased", f"client {client_hash}", state)


def _list_inventories(workspace: Path, run_id: str | None) -> list[WorkspaceInventory]:
    require_workspace(workspace)
    require_unscoped(workspace)
    dataset_id = open_run(workspace, run_id).dataset_id if run_id else None
    return list_inventories(workspace.resolve(), dataset_id)


def _describe_targets(
    ids: list[str], inventories: list[WorkspaceInventory], scopes: list[dict[str, set[str]]]
) -> list[ErasureTarget]:
    targets = []
    with read_store(inventories[0].workspace) as store:
        for client_id in ids:
            locations = {
                inventory.describe_scope(scope)
                for inventory, own_scopes in zip(inventories, scopes, strict=True)
                for scope in own_scopes.get(client_id, ())
            }
            erased_at = read_erasure_time(store, client_id)
            targets.append(ErasureTarget(client_id, sorted(locations), erased_at))
    if unknown_ids := [t.client_id for t in targets if not (t.locations or t.erased_at)]:
        raise create_unknown_error(unknown_ids, inventories[0].workspace, "Nothing was erased.")
    return targets


def _lock_writers(inventory: WorkspaceInventory, locks: ExitStack) -> None:
    """Acquire the lock of every process that could store the clients again."""
    workspace = inventory.workspace
    writers = {workspace / "jobs" / "refresh.lock": "A refresh or another erasure"}
    writers |= dict.fromkeys(workspace.glob("drafts/*.lock"), "A build, a scoring or a study")
    writers |= {path.with_suffix(".lock"): "A stream" for path in inventory.streams}
    running = [f"The job '{job.title}'" for job in list_jobs(workspace) if job.state == "running"]
    for path, description in writers.items():
        try:
            locks.enter_context(FileLock(path, timeout=LOCK_TIMEOUT_SECONDS))
        except Timeout:
            running.append(description)
    if running:
        raise InputError(
            f"{running[0]} is running in {workspace}, and could store the client again. Stop it "
            "or wait until it ends, and repeat the erasure. Nothing was erased."
        )


def _erase_from_workspace(
    inventory: WorkspaceInventory,
    redactor: IdRedactor,
    scopes: dict[str, set[str]],
    progress: ProgressCallback,
) -> list[str]:
    """Run every step. Return a sentence for each that failed."""
    workspace, ids, problems = inventory.workspace, redactor.ids, []

    @contextmanager
    def report_failure(path: Path) -> Iterator[None]:
        try:
            yield
        except (InputError, sqlite3.DatabaseError, *READ_ERRORS) as error:
            problems.append(f"{inventory.get_name(path)} could not be changed: {error}")

    pseudonyms, account_ids = _record_erasures(inventory, ids, scopes)
    progress(0.1, "Keeping the campaigns' results")
    # Without a readable run, a campaign has no results to keep.
    for directory in inventory.runs:
        with suppress(InputError):
            freeze_run_valuation(Run(directory))
    for dataset_id in set(map(inventory.get_dataset_id, inventory.runs)):
        with suppress(InputError):
            freeze_members(workspace, dataset_id, ids)
    _delete_disposable_files(inventory)
    for directory in inventory.streams:
        with report_failure(directory):
            stream_name = cast(Literal["feed", "replay"], directory.name)
            live = LiveScores(open_run(workspace, directory.parent.name), stream_name)
            erase_from_checkpoints(live, redactor)
    # The store's references link an upload with its runs, so they are renamed after the upload.
    progress(0.2, "Erasing from the uploaded files")
    for upload in inventory.uploads:
        with report_failure(upload.directory):
            upload.erase_clients(workspace, redactor, account_ids[upload.directory])
            name = redactor.redact_file_name(upload.directory.name)
            if upload.directory.parent.name == "datasets" and name != upload.directory.name:
                upload.directory.rename(upload.directory.with_name(name))
    for path in inventory.list_files("mappings"):
        with report_failure(path):
            redact_settings_file(path, redactor, is_upload=False)
    eraser = DatabaseEraser(redactor, pseudonyms, inventory.excluded_owners)
    campaign_names = eraser.list_campaign_renames(workspace / DATABASE_NAME)
    for path in inventory.list_files("uplift"):
        with report_failure(path), preserve_modification_time(path):
            if path.suffix == ".parquet":
                rename_campaigns(path, campaign_names)
    for path in inventory.list_databases():
        with report_failure(path):
            eraser.erase_clients(path)
    for path in inventory.list_files("uplift", "analyses", "mappings"):
        with report_failure(path), preserve_modification_time(path):
            erase_from_result(path, workspace / "runs" / path.parent.name, redactor)
    for index, directory in enumerate(inventory.runs):
        progress(0.4 + 0.4 * index / len(inventory.runs), f"Erasing from run {directory.name}")
        with report_failure(directory):
            erase_from_run(directory, redactor, pseudonyms)
    return problems


def _record_erasures(
    inventory: WorkspaceInventory, ids: list[str], scopes: dict[str, set[str]]
) -> tuple[dict[str, str], dict[Path, list[str]]]:
    """Record the ids for later reads. Return their pseudonyms, and their accounts by upload."""
    account_ids = {}
    with write_store(inventory.workspace) as store:
        for client_id, own_scopes in scopes.items():
            for scope in own_scopes:
                record_erasure(store, scope, client_id)
        for upload in inventory.uploads:
            upload_scopes = inventory.list_upload_scopes(upload.directory)
            for client_id, rows in upload.list_accounts(ids).groupby("client_id"):
                for scope in upload_scopes:
                    record_erasure(store, scope, str(client_id), rows["account_id"])
            # After a kill, the accounts table may no longer list them.
            accounts = read_erased_ids(store, upload_scopes, "account")
            account_ids[upload.directory] = accounts.select(upload.list_ids(("account_id",)))
        pseudonyms = [PSEUDONYM_PREFIX + text for text in hash_client_ids(store, ids)]
    return dict(zip(ids, pseudonyms, strict=True)), account_ids


def _delete_disposable_files(inventory: WorkspaceInventory) -> None:
    """Delete the logs of finished jobs, the study's cache, and what killed processes left."""
    workspace = inventory.workspace
    staged = (
        p for p in workspace.glob("jobs/erasure/*") if not (workspace / "runs" / p.name).exists()
    )
    for path in [
        *(path.parent for path in workspace.glob("jobs/*/stderr")),
        *workspace.glob("studies/*/"),
        *workspace.glob("drafts/*/"),
        *staged,
        *inventory.list_temporary_files(),
    ]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
