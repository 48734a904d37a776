"""The data sets that the dashboard may read: uploads, and directories given at startup.

Names and mappings come from a browser, so every path is validated before use.
"""

import filecmp
import hashlib
import ntpath
import re
import secrets
import shutil
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

from churnviz.data.flat.uploads import is_flat_mapping, map_flat_upload
from churnviz.data.ingest import mapping_reuse
from churnviz.data.ingest.headers import find_columns
from churnviz.data.ingest.mapping_proposal import SheetSample
from churnviz.data.ingest.mapping_reuse import MappingEntry, map_files, sample_entries
from churnviz.data.ingest.role_inference import infer_settings
from churnviz.data.input_tables import INPUT_TABLES, is_sufficient_table
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings, FileMapping
from churnviz.data.sources.discovery import TABLE_SUFFIXES, find_table_files, list_data_files
from churnviz.errors import InputError
from churnviz.files import write_file
from churnviz.workspace.audit import AuditAction, record_event
from churnviz.workspace.paths import create_workspace

_FILES_LOCK = threading.Lock()
"""Serializes uploads from several tabs, each of which reads and rewrites the settings."""


@dataclass(frozen=True)
class WorkspaceDataset:
    key: str
    directory: Path
    settings_file: Path
    """In `directory` for an upload. In the workspace for other directories, which are read-only."""

    @property
    def is_upload(self) -> bool:
        return self.settings_file.parent == self.directory

    @property
    def workspace(self) -> Path:
        return (self.directory if self.is_upload else self.settings_file).parents[1]

    @property
    def name(self) -> str:
        try:
            return self.read_settings().name or self.directory.name
        except InputError:
            return self.directory.name

    def read_settings(self) -> DatasetSettings:
        files = filter(Path.is_file, (self.settings_file, self.directory / SETTINGS_FILE))
        settings = next(map(DatasetSettings.open, files), DatasetSettings())
        _reject_external_paths(settings)
        return settings

    def save_settings(self, settings: DatasetSettings) -> None:
        settings = DatasetSettings.from_dict(settings.model_dump())
        _reject_external_paths(settings)
        if not self.is_upload:
            create_workspace(self.workspace)
        previous = DatasetSettings()
        with suppress(InputError):
            previous = self.read_settings()
        # Only the keys are recorded: a value such as `leave_out` contains client ids.
        if changed_keys := [key for key, value in settings if value != getattr(previous, key)]:
            self._record_event("changed", f"settings: {', '.join(changed_keys)}")
        write_file(self.settings_file, settings.to_toml())

    def get_cli_arguments(self) -> list[str]:
        self.list_entries()  # Raises for a file that resolves outside `directory`.
        if not self.is_upload and self.settings_file.is_file():
            return [str(self.directory), "--settings", str(self.settings_file)]
        return [str(self.directory)]

    def list_entries(self, settings: DatasetSettings | None = None) -> list[MappingEntry]:
        """Return the table and mapping of every file, with explicit file names in each mapping."""
        entries: list[MappingEntry] = []
        mapped_names = set()
        settings = infer_settings(self.directory, settings or self.read_settings())[0]
        table_files = find_table_files(self.directory, settings)
        for table, files in table_files.items():
            for mapping in {id(mapping): mapping for _, mapping in files}.values():
                names = [self._get_relative_name(file) for file, other in files if other is mapping]
                entries.append((table, mapping.model_copy(update={"file": names})))
                mapped_names.update(names)
        unused = (name for name in self.list_files() if name not in mapped_names)
        return entries + [(None, FileMapping(file=[name])) for name in unused]

    def save_entries(
        self, entries: Sequence[MappingEntry], settings: DatasetSettings | None = None
    ) -> None:
        tables: dict[str, Any] = {name: [] for name in INPUT_TABLES} | {"events": {}}
        for table, mapping in entries:
            if table:
                section = tables if table in INPUT_TABLES else tables["events"]
                section.setdefault(table, []).append(mapping)
        used = {name for table, mapping in entries if table for name in mapping.file}
        unused = (name for table, mapping in entries if table is None for name in mapping.file)
        # Unless it is ignored, a file can be read by its name or its columns.
        ignore = [name for name in dict.fromkeys(unused) if name not in used]
        settings = settings or self.read_settings()
        # Entries list a directory's files by name, which must not say which of them is newer.
        changes = {"ignore": ignore, "file_order": settings.file_order or []}
        self.save_settings(settings.model_copy(update=tables | changes))

    def list_files(self) -> list[str]:
        files = filter(self._contains_file, list_data_files(self.directory))
        return list(map(self._get_relative_name, files))

    def read_sample(self, mapping: FileMapping) -> SheetSample:
        """Read the first rows of the first file of `mapping`."""
        self._get_relative_name(self.directory / mapping.file[0])  # Raises for an outside path.
        return mapping_reuse.read_sample(self.directory, mapping)

    def compute_version(self) -> str:
        """Hash the files' stats and the settings, except for the rule and the currency."""
        excluded: dict[str, Any] = {"churn": {"rule", "days", "months"}, "currency": True}
        settings = self.read_settings().model_dump_json(exclude=excluded)
        stats = {name: (self.directory / name).stat() for name in self.list_files()}
        file_stats = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
        return hashlib.sha256(repr((self.key, settings, file_stats)).encode()).hexdigest()[:16]

    def add_files(self, uploads: Iterable[tuple[str, BinaryIO]]) -> bool:
        """Store and map all of `uploads`, or raise InputError and store none.

        Return True if every file took the mapping of an earlier one, or they are a flat table,
        and so they need no review.
        """
        if not self.is_upload:
            raise InputError("This folder is only read. Put new files in it yourself.")
        uploads = sorted(uploads, key=lambda upload: upload[0])
        uploaded_settings, tables = [], []
        for name, content in uploads:
            if name.endswith(".toml"):
                uploaded_settings.append(DatasetSettings.parse(content.read()))
            else:
                tables.append((_sanitize_file_name(name), content))
        if len(uploaded_settings) > 1:
            raise InputError(f"Upload one {SETTINGS_FILE} at most, not {len(uploaded_settings)}.")
        with _FILES_LOCK, ExitStack() as rollback:
            entries, settings = self.list_entries(), self.read_settings()
            original_names = {}
            for name, content in tables:
                if stored_name := self._store_file(name, content):
                    rollback.callback((self.directory / stored_name).unlink)
                    original_names[stored_name] = name
            if uploaded_settings:
                renamed = [stored for stored, name in original_names.items() if stored != name]
                self._apply_settings(uploaded_settings[0], renamed)
                is_reused = False
            elif original_names:
                if entries and settings.overlap != "newest":
                    settings = settings.model_copy(update={"overlap": "once"})
                file_order = _append_upload(settings.file_order, entries, list(original_names))
                settings = settings.model_copy(update={"file_order": file_order})
                if flat_entries := map_flat_upload(self.directory, list(original_names), entries):
                    entries, is_reused = flat_entries, is_flat_mapping(flat_entries)
                else:
                    is_reused = map_files(self.directory, list(original_names), entries)
                self.save_entries(entries, settings)
            else:
                raise InputError("These files are already in the data set.")
            names = [*original_names, *[SETTINGS_FILE] * len(uploaded_settings)]
            self._record_event("uploaded", ", ".join(names))
            rollback.pop_all()
        return is_reused

    def find_lost_columns(self) -> list[str]:
        """Describe the consent and closure columns that a table's latest entry no longer reads."""
        entries = [entry for entry in self.list_entries() if entry[0] in ("clients", "accounts")]
        sheets = sample_entries(self.directory, entries) if len(entries) > 1 else []
        latest = {sheet.table: sheet for sheet in sheets}.values()
        return [text for sheet in latest for text in mapping_reuse.find_lost_columns(sheet, sheets)]

    def remove_files(self, names: Sequence[str]) -> None:
        names = [name for name in self.list_files() if name in names and self.is_upload]
        remaining_entries = [
            (table, mapping.model_copy(update={"file": remaining}))
            for table, mapping in self.list_entries()
            if (remaining := [name for name in mapping.file if name not in names])
        ]
        self.save_entries(remaining_entries)
        for name in names:
            self._record_event("deleted", f"the file {name}")
            (self.directory / name).unlink()

    def remove(self) -> None:
        """Delete an uploaded data set. Its runs have their own copy of the data and are kept."""
        if self.is_upload:
            self._record_event("deleted", "all files")
            hidden = self.directory.with_name(f".{secrets.token_hex(8)}")
            shutil.rmtree(self.directory.rename(hidden))

    def _record_event(self, action: AuditAction, detail: str) -> None:
        record_event(self.workspace, action, f"data set {self.key}", detail)

    def _store_file(self, name: str, content: BinaryIO) -> str | None:
        """Return the stored file's name, or None if an identical file already exists."""
        temp_file = self.directory / f".{secrets.token_hex(8)}"
        try:
            with temp_file.open("wb") as output:
                shutil.copyfileobj(content, output)
            others = (self.directory / other for other in self.list_files())
            if any(filecmp.cmp(temp_file, other, shallow=False) for other in others):
                return None
            suffix = max((s for s in TABLE_SUFFIXES if name.lower().endswith(s)), key=len)
            stem, copy_number = name[: -len(suffix)], 1
            while (self.directory / name).exists():
                copy_number += 1
                name = f"{stem} ({copy_number}){suffix}"
            temp_file.rename(self.directory / name)
        finally:
            temp_file.unlink(missing_ok=True)
        return name

    def _apply_settings(self, uploaded: DatasetSettings, renamed_files: list[str]) -> None:
        """Check and save uploaded settings. A table that they omit keeps its saved mappings."""
        _reject_external_paths(uploaded)
        saved = self.read_settings()
        omitted = (table for table in INPUT_TABLES if not uploaded.get_mappings(table))
        retained = {table: saved.get_mappings(table) for table in omitted}
        events = saved.events | uploaded.events
        settings = uploaded.model_copy(update={**retained, "events": events, "name": self.name})
        try:
            entries = self.list_entries(settings)
            for table, mapping in entries:
                if table and table not in retained:
                    find_columns(self.read_sample(mapping).sheet, table, mapping)
        except InputError as error:
            raise InputError(str(error).replace(str(self.directory), "the upload")) from None
        # The settings name the earlier file of the same name, and so miss the new one.
        unused = (mapping.file[0] for table, mapping in entries if table is None)
        if unmapped := [name for name in unused if name in renamed_files]:
            entries = [entry for entry in entries if entry[1].file[0] not in unmapped]
            map_files(self.directory, unmapped, entries)
            self.save_entries(entries, settings)
        else:
            self.save_settings(settings)

    def _contains_file(self, file: Path) -> bool:
        return file.resolve().is_relative_to(self.directory)

    def _get_relative_name(self, file: Path) -> str:
        name = file.relative_to(self.directory).as_posix()
        if not self._contains_file(file):
            raise InputError(f"'{name}' leads out of the data folder, where the page may not read.")
        return name


def list_datasets(
    workspace: Path, external_directories: Sequence[Path] = ()
) -> list[WorkspaceDataset]:
    upload_root = workspace.resolve() / "datasets"
    datasets = [
        WorkspaceDataset(directory.name, directory, directory / SETTINGS_FILE)
        for directory in sorted(upload_root.glob("[!.]*"))
        if directory.is_dir() and not directory.is_symlink()
    ]
    for directory in (path.resolve() for path in external_directories if path.is_dir()):
        key = f"{_to_slug(directory.name)}-{hashlib.sha256(bytes(directory)).hexdigest()[:6]}"
        settings_file = upload_root.with_name("mappings") / f"{key}.toml"
        datasets.append(WorkspaceDataset(key, directory, settings_file))
    return datasets


def create_dataset(workspace: Path, name: str) -> WorkspaceDataset:
    create_workspace(workspace)
    directory = workspace.resolve() / "datasets" / _to_slug(name)
    try:
        directory.mkdir(parents=True)
    except FileExistsError:
        message = f"There is already a data set called '{name}'. Choose another name."
        raise InputError(message) from None
    return WorkspaceDataset(directory.name, directory, directory / SETTINGS_FILE)


def upload_dataset(
    workspace: Path, name: str, files: Iterable[tuple[str, BinaryIO]]
) -> WorkspaceDataset:
    """Create a data set from `files`, with a proposed mapping. A failure removes it again."""
    data = create_dataset(workspace, name)
    try:
        data.save_settings(DatasetSettings(name=name))
        data.add_files(files)
    except BaseException:
        data.remove()
        raise
    return data


def has_events(entries: Sequence[MappingEntry]) -> bool:
    return any(table and is_sufficient_table(table) for table, _ in entries)


def _append_upload(
    file_order: list[list[str]] | None, entries: Sequence[MappingEntry], uploaded: list[str]
) -> list[list[str]]:
    """Return `file_order` with the files `uploaded` as newer than those of `entries`."""
    names = dict.fromkeys(name for _, mapping in entries for name in mapping.file)
    tiers = [[name] for name in names] if file_order is None else file_order
    unordered = [name for name in names if not any(name in tier for tier in tiers)]
    return [tier for tier in (unordered, *tiers, uploaded) if tier]


def _to_slug(name: str) -> str:
    slug = re.sub(r"[\W_]+", "-", name.lower()).strip("-")[:50] or "data"
    return f"{slug}-data" if ntpath.isreserved(slug) else slug


def _sanitize_file_name(uploaded_name: str) -> str:
    name = re.sub(r"[^\w .()-]", "_", PureWindowsPath(uploaded_name).name)[-60:].lstrip("._ ")
    if not name.lower().endswith(TABLE_SUFFIXES) or ntpath.isreserved(name):
        raise InputError(f"'{name}' is not a CSV, Parquet or Excel file by its name.")
    return name


def _reject_external_paths(settings: DatasetSettings) -> None:
    for name in settings.file_patterns:
        path = PureWindowsPath(name)  # Accepts both path separators.
        if path.anchor or ".." in path.parts or "\0" in name:
            raise InputError(
                f"{SETTINGS_FILE} names '{name}', which is outside the data set's folder."
            )
