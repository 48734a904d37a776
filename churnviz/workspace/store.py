"""The workspace's SQLite store: data sets, consent, scenarios and campaigns.

Opening the store upgrades it: `migrations` brings the schema to `FORMAT`, and `registry` adds the
runs that it does not list yet.
"""

import os
import secrets
import sqlite3
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from churnviz.errors import InputError
from churnviz.files import open_atomic
from churnviz.workspace.paths import DATABASE_NAME, MARKER_NAME, create_workspace, require_workspace
from churnviz.workspace.scopes.definition import get_source_workspace, is_scoped
lazy from churnviz.workspace import registry
lazy from churnviz.workspace.migrations import migrate_schema
lazy from churnviz.workspace.scopes import store_access

FORMAT = 4
LOCK_TIMEOUT_SECONDS = 60

_FILE_ERRORS = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")
_DAMAGE_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


@contextmanager
def write_store(workspace: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection in a transaction that commits only if the block succeeds.

    The write lock is held from the start of the block, so what the block reads stays valid.
    """
    if is_scoped(workspace):
        source = get_source_workspace(workspace)
        with write_store(source) as store, store_access.restrict_writes(store, workspace):
            yield store
        return
    require_workspace(workspace)
    with _translate_errors(workspace):
        if _needs_upgrade(workspace) or not (workspace / MARKER_NAME).exists():
            _upgrade_file(workspace)
        with _open_connection(workspace / DATABASE_NAME) as store:
            store.execute("BEGIN IMMEDIATE")
            yield store
            store.execute("COMMIT")


@contextmanager
def read_store(workspace: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to one consistent snapshot of the store.

    Where the upgrade cannot be written, as in a read-only workspace, it is made in memory.
    """
    if is_scoped(workspace):
        with read_store(get_source_workspace(workspace)) as source:
            revision = store_access.read_store_revision(source)
        scoped_copy = _copy_scoped_store(workspace, revision)
        with _open_connection(scoped_copy.uri) as store, store_access.deny_missing_tables():
            yield store
        return
    require_workspace(workspace)
    with _translate_errors(workspace):
        path, copy = workspace / DATABASE_NAME, None
        if _needs_upgrade(workspace) and not _try_upgrade_file(workspace):
            version = (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None
            directories = registry.list_run_directories(workspace)
            runs = [(directory, directory.stat().st_mtime_ns) for directory in directories]
            copy = _upgrade_in_memory(workspace.resolve(), (version, *runs))
        with _open_connection(copy.uri if copy else path) as store:
            store.execute("BEGIN")
            yield store


def _needs_upgrade(workspace: Path) -> bool:
    """Raise InputError if the store is lost or damaged: it must never read as an empty one."""
    path = workspace / DATABASE_NAME
    if (workspace / MARKER_NAME).exists() and not path.exists():
        raise _build_damage_error(workspace, "is missing")
    if not path.exists():
        return True
    with _open_connection(path) as store:
        store.execute("BEGIN")
        store.execute("SELECT count(*) FROM sqlite_master")  # Its lock keeps the size constant.
        version, size = _get_pragma(store, "user_version"), path.stat().st_size
        if version == 0 or size % _get_pragma(store, "page_size"):  # SQLite finds lost pages.
            raise _build_damage_error(workspace, f"is {'truncated' if size else 'empty'}")
        if version > FORMAT:
            raise InputError(
                f"{path} is in format {version}, and this churnviz reads up to format {FORMAT}. "
                "Upgrade churnviz to open it."
            )
        if version < FORMAT:
            return True
        return any(map(registry.can_register, registry.find_unregistered_runs(store, workspace)))


def _try_upgrade_file(workspace: Path) -> bool:
    run_count = len(registry.list_run_directories(workspace))
    if not (workspace / DATABASE_NAME).exists() and run_count <= 1:
        return False  # A single run holds all that the store would, so a read creates no file.
    try:
        _upgrade_file(workspace)
    except OSError, sqlite3.OperationalError:
        return False
    return True


def _upgrade_file(workspace: Path) -> None:
    path = workspace / DATABASE_NAME
    create_workspace(workspace)
    with FileLock(f"{path}.lock", timeout=LOCK_TIMEOUT_SECONDS):
        if not path.exists():  # Created complete, so an empty file always means damage.
            with _open_connection(":memory:") as store:
                _upgrade_database(store, workspace)
                _save_database(store, path)
        with _open_connection(path) as store:
            if (version := _get_pragma(store, "user_version")) < FORMAT:
                _save_database(store, workspace / f"{DATABASE_NAME}.format-{version}.backup")
            _upgrade_database(store, workspace)
        (workspace / MARKER_NAME).touch()


def _upgrade_database(store: sqlite3.Connection, workspace: Path) -> None:
    store.execute("BEGIN IMMEDIATE")
    if (version := _get_pragma(store, "user_version")) < FORMAT:
        migrate_schema(store, version, workspace)
        store.execute(f"PRAGMA user_version = {FORMAT}")
    registry.register_runs(store, workspace)
    store.execute("COMMIT")


def _save_database(store: sqlite3.Connection, path: Path) -> None:
    """Write `store` to `path`, accessible only to those who can access the workspace's runs."""
    runs = path.with_name("runs")
    mode = 0o666 & path.parent.stat().st_mode & (runs.stat().st_mode if runs.exists() else 0o600)
    with open_atomic(path) as stream:
        with suppress(PermissionError):  # Some file systems have no permissions.
            os.fchmod(stream.fileno(), mode)
        stream.write(store.serialize())


class _MemoryDatabase:
    """A database that connections open by `uri`. It exists as long as this object does."""

    def __init__(self) -> None:
        self.uri = f"file:/{secrets.token_hex(8)}?vfs=memdb"
        self._connection = sqlite3.connect(self.uri, uri=True, check_same_thread=False)

    def __del__(self) -> None:
        self._connection.close()


@lru_cache(maxsize=4)
def _upgrade_in_memory(workspace: Path, _file_versions: Hashable) -> _MemoryDatabase:
    copy, path = _MemoryDatabase(), workspace / DATABASE_NAME
    with _open_connection(copy.uri) as store:
        if path.exists():
            with _open_connection(path) as original:
                original.backup(store)
        _upgrade_database(store, workspace)
    return copy


@lru_cache(maxsize=32)
def _copy_scoped_store(scoped_workspace: Path, _revision: Hashable) -> _MemoryDatabase:
    copy = _MemoryDatabase()
    with (
        read_store(get_source_workspace(scoped_workspace)) as source,
        _open_connection(copy.uri) as store,
    ):
        store_access.copy_visible_rows(source, store, scoped_workspace)
    return copy


@contextmanager
def _open_connection(target: Path | str) -> Iterator[sqlite3.Connection]:
    """Open a file, or a URI given as a string. Closing without a commit rolls back."""
    is_uri = isinstance(target, str)
    store = sqlite3.connect(target, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, uri=is_uri)
    with closing(store):
        store.row_factory = sqlite3.Row
        store.execute("PRAGMA foreign_keys = ON")
        yield store


def _get_pragma(store: sqlite3.Connection, name: str) -> int:
    return store.execute(f"PRAGMA {name}").fetchone()[0]


@contextmanager
def _translate_errors(workspace: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(_DAMAGE_ERRORS):
            raise _build_damage_error(workspace, f"is truncated or damaged ({error})") from error
        if code.startswith(_FILE_ERRORS):
            raise InputError(f"Cannot use {workspace / DATABASE_NAME}: {error}.") from error
        raise


def _build_damage_error(workspace: Path, problem: str) -> InputError:
    return InputError(
        f"{workspace / DATABASE_NAME} {problem}, so the workspace's campaigns, hold-outs and "
        "opt-outs are unknown. Restore the file from a backup. To continue without them, delete "
        f"both {DATABASE_NAME} and {MARKER_NAME} from the workspace, where they exist."
    )
