"""Lists the parts of a workspace that can hold a client."""

import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather

from churnviz.data.id_redaction import IdRedactor
from churnviz.errors import InputError
from churnviz.formatting import format_list
from churnviz.workspace.erasure.databases import iter_rows, open_database, select_client_rows
from churnviz.workspace.erasure.erased_ids import ANY_DATASET, PSEUDONYM_PREFIX
from churnviz.workspace.erasure.run_files import find_nodes
from churnviz.workspace.erasure.uploads import TEMPORARY_NAME, UploadIndex
from churnviz.workspace.live_scores import JOURNAL_FILE, NODES_FILE
from churnviz.workspace.paths import DATABASE_NAME, STORAGE_DIRECTORIES
from churnviz.workspace.registry import list_run_directories, read_run_id, read_run_records
from churnviz.workspace.scopes.definition import is_scoped
from churnviz.workspace.store import read_store


class WorkspaceInventory:
    """With `dataset_id`, it omits what other data sets own, since their ids are other people."""

    def __init__(self, workspace: Path, dataset_id: str | None = None) -> None:
        self.workspace = workspace
        with read_store(workspace) as store:
            self.records = read_run_records(store)
            campaigns = store.execute("SELECT id, dataset_id FROM campaigns").fetchall()
        self._dataset_ids = {row["id"]: row["dataset_id"] for row in campaigns}
        """By the id of each campaign, run and data set."""
        for record in self.records.values():
            self._dataset_ids |= dict.fromkeys((record.id, record.dataset_id), record.dataset_id)
        self.excluded_owners = {
            owner for owner, owned in self._dataset_ids.items() if dataset_id not in (None, owned)
        }
        self.runs = [
            directory
            for directory in list_run_directories(workspace)
            if read_run_id(directory) not in self.excluded_owners
        ]
        self.streams = [
            path
            for path in sorted(workspace.glob("live/*/*/"))
            if path.parent.name not in self.excluded_owners
        ]
        patterns = "datasets/[!.]*/", "inbox/", "branches/*/data/"
        directories = [path for pattern in patterns for path in sorted(workspace.glob(pattern))]
        self.upload_directories = [
            directory
            for directory in directories
            if not directory.is_symlink()
            and (
                dataset_id in (None, *self._list_readers(directory))
                or directory.parent.name != "datasets"
            )
        ]
        self._excluded_directories = {*directories, *list_run_directories(workspace)} - {
            *self.upload_directories,
            *self.runs,
        }

    @cached_property
    def uploads(self) -> list[UploadIndex]:
        return list(map(UploadIndex, self.upload_directories))

    def list_databases(self) -> list[Path]:
        """Return the store, its backups, and the journal of each stream."""
        backups = sorted(self.workspace.glob(f"{DATABASE_NAME}*.backup"))
        journals = [directory / JOURNAL_FILE for directory in self.streams]
        return list(filter(Path.exists, [self.workspace / DATABASE_NAME, *backups, *journals]))

    def list_files(self, *directory_names: str) -> list[Path]:
        """Return the files in these storage directories, by default all, except for uploads and
        the workspaces of branches."""
        skipped = {*self._excluded_directories, *self.upload_directories}
        names = directory_names or [name for name in STORAGE_DIRECTORIES if name != "branches"]
        return [
            path
            for name in names
            for path in sorted((self.workspace / name).rglob("*"))
            if path.is_file()
            and skipped.isdisjoint(path.parents)
            and not any(owner in self.get_name(path) for owner in self.excluded_owners)
        ]

    def list_temporary_files(self) -> list[Path]:
        """Return what killed writes, uploads and removals left behind."""
        paths = [*self.workspace.glob(".*.tmp")]
        paths += [p for name in STORAGE_DIRECTORIES for p in (self.workspace / name).rglob(".*")]
        return [p for p in paths if TEMPORARY_NAME.fullmatch(p.name)]

    def get_name(self, path: Path) -> str:
        return path.relative_to(self.workspace).as_posix()

    def get_dataset_id(self, run_directory: Path) -> str:
        return self._dataset_ids.get(read_run_id(run_directory), ANY_DATASET)

    def list_upload_scopes(self, directory: Path) -> set[str]:
        return {self.get_name(directory), *self._list_readers(directory)}

    def describe_scope(self, scope: str) -> str:
        names = [record.name for record in self.records.values() if record.dataset_id == scope]
        return f"the data set '{names[-1]}'" if names else scope or "the workspace"

    def find_scopes(self, client_ids: list[str]) -> dict[str, set[str]]:
        """Return the data sets and uploads that hold each of `client_ids`, if any does."""
        scopes: dict[str, set[str]] = defaultdict(set)
        for directory in self.runs:
            with suppress(InputError):  # The erasure reports a damaged run.
                for client_id in find_nodes(directory, client_ids):
                    scopes[client_id].add(self.get_dataset_id(directory))
        for path in (p for d in self.streams for p in d.glob(f"checkpoint-*/{NODES_FILE}")):
            with suppress(pa.ArrowException):  # A checkpoint that a kill left incomplete.
                ids = feather.read_table(path, ["id"])["id"]
                for client_id in ids.filter(pc.is_in(ids, pa.array(client_ids, ids.type))):
                    scopes[client_id.as_py()].add(self._get_owner_dataset(path.parts))
        redactor, redactors = IdRedactor(client_ids), {i: IdRedactor([i]) for i in client_ids}
        for path in self.list_databases():
            with suppress(sqlite3.DatabaseError), open_database(path) as database:
                for _, _, row in iter_rows(database, self.excluded_owners):
                    if select_client_rows(row, redactor) is not None:
                        scope = self._get_owner_dataset([*path.parts, *row.values()])
                        for client_id, own in redactors.items():
                            if select_client_rows(row, own) is not None:
                                scopes[client_id].add(scope)
        for index in self.uploads:
            for client_id in index.list_ids().intersection(client_ids):
                if index.directory.parent.name == "datasets":
                    scopes[client_id] |= self.list_upload_scopes(index.directory)
                elif client_id not in scopes:
                    scopes[client_id].add(ANY_DATASET)
        return dict(scopes)

    def _get_owner_dataset(self, values: Iterable[object]) -> str:
        """Return the data set of the first of `values` that is an owner's id."""
        texts = (value for value in values if isinstance(value, str))
        return next(filter(None, map(self._dataset_ids.get, texts)), ANY_DATASET)

    def _list_readers(self, directory: Path) -> set[str]:
        """Return the ids of the data sets that have a run of the files in `directory`."""
        return {
            record.dataset_id
            for record in self.records.values()
            if record.source and (self.workspace / record.source).is_relative_to(directory)
        }


def list_inventories(workspace: Path, dataset_id: str | None = None) -> list[WorkspaceInventory]:
    """Return the inventory of `workspace`, then those of the branches of `federate try`."""
    branches = [
        p.parent for p in sorted(workspace.glob("branches/**/runs/")) if not is_scoped(p.parent)
    ]
    return [WorkspaceInventory(workspace, dataset_id), *map(WorkspaceInventory, branches)]


def normalize_ids(client_ids: str | Iterable[str]) -> list[str]:
    """Return the distinct `client_ids` as the reader stores them: trimmed, in Unicode form NFC."""
    ids = [client_ids] if isinstance(client_ids, str) else list(client_ids)
    if not ids or not all(isinstance(item, str) and item.strip() for item in ids):
        raise InputError("Each client id must be a non-empty string, with any leading zeros.")
    ids = list(dict.fromkeys(unicodedata.normalize("NFC", item.strip()) for item in ids))
    if pseudonyms := [item for item in ids if item.startswith(PSEUDONYM_PREFIX)]:
        raise InputError(f"'{pseudonyms[0]}' is the pseudonym of a client who is already erased.")
    return ids


def create_unknown_error(client_ids: list[str], workspace: Path, consequence: str) -> InputError:
    names = format_list(list(map(repr, client_ids)))
    return InputError(
        f"No run, upload, stream or campaign in {workspace} has the client {names}. {consequence} "
        "An id must match exactly, including its letter case and leading zeros."
    )
