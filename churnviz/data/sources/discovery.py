"""Finds the files of each table in a data directory."""

import re
from fnmatch import fnmatch
from pathlib import Path

from churnviz.data.input_tables import get_section
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings, FileMapping
from churnviz.data.sources.archives import ARCHIVE_SUFFIXES, COMPRESSIONS, is_archive, list_members
from churnviz.errors import InputError
from churnviz.files import is_within

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".asc")
_PLAIN_SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, ".parquet")
TABLE_SUFFIXES = (
    *(plain + packed for plain in _PLAIN_SUFFIXES for packed in ("", ".zip", *COMPRESSIONS)),
    *ARCHIVE_SUFFIXES,
)

MappedFiles = list[tuple[Path, FileMapping]]


def find_table_files(directory: Path, settings: DatasetSettings) -> dict[str, MappedFiles]:
    """Return the files of each table that has any: in mapping order, then sorted by name."""
    table_files = {
        table: [
            (file, mapping)
            for mapping in settings.get_mappings(table)
            for name in mapping.file
            for file in _resolve_file_name(directory, name, table)
        ]
        for table in settings.table_names
    }
    excluded = {file for mapped_files in table_files.values() for file, _ in mapped_files}
    excluded |= {directory / name for name in settings.ignore}
    # With activity outside archives, one that is not named after a table may well be a backup.
    has_plain_events = any(
        table_files[table] or _find_by_table_name(directory, table, excluded)
        for table in ("transactions", "links")
    )
    for table, mapped_files in table_files.items():
        mappings = settings.get_mappings(table)
        for mapping in [m for m in mappings if not m.file] if mappings else [FileMapping()]:
            files = [
                f for f in _find_by_table_name(directory, table, excluded) if f not in excluded
            ]
            members = []
            if not (files or has_plain_events):
                members = _find_members(directory, table, mapping, excluded)
            if mappings and not (files or members):
                raise InputError(
                    f"{SETTINGS_FILE} describes [{get_section(table)}], but {directory} has no "
                    f'{table}.csv or the like. Name the file with file = "...".'
                )
            mapped_files += [(file, mapping) for file in files] + members
    return {table: mapped_files for table, mapped_files in table_files.items() if mapped_files}


def list_data_files(directory: Path) -> list[Path]:
    """Return the visible files under `directory` that have one of `TABLE_SUFFIXES`."""
    return [f for f in _list_visible_files(directory) if f.name.lower().endswith(TABLE_SUFFIXES)]


def is_hidden(file: Path, directory: Path) -> bool:
    """Return whether `file` or a parent under `directory` is hidden, temporary or a lock file."""
    return any(part.startswith((".", "_", "~$")) for part in file.relative_to(directory).parts)


def is_table_path(path: Path, directory: Path, settings: DatasetSettings) -> bool:
    """Return whether `find_table_files(directory, settings)` would consider a file at `path`."""
    target = path.resolve()
    entries = {*directory.glob("*"), *(directory / part for part in target.parts[1:])}
    for entry in entries - {directory / name for name in settings.ignore}:
        if any(_is_named_after(entry, t) for t in settings.table_names) and is_within(
            target, entry
        ):
            return True
    patterns = [_to_path(directory, name) for name in settings.file_patterns]
    return any(
        is_within(target, pattern)
        or (target.parent == pattern.parent.resolve() and fnmatch(target.name, pattern.name))
        for pattern in patterns
    )


def mentions_table(name: str, table: str) -> bool:
    """Return whether `table` is a word of the file name `name`, as in `2026_Clients (1).csv`."""
    words = re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()
    return bool(re.search(rf"(?<![a-z]){re.escape(table)}(?![a-z])", words))


def _is_named_after(path: Path, table: str) -> bool:
    return path.name.lower() in (table + suffix for suffix in ("", *TABLE_SUFFIXES))


def _to_path(directory: Path, name: str) -> Path:
    return directory / name.replace("\\", "/")


def _resolve_file_name(directory: Path, name: str, table: str) -> list[Path]:
    path = _to_path(directory, name)
    if path.is_dir():
        files = _list_table_directory(path)
    else:
        files = [path] if path.is_file() else sorted(filter(Path.is_file, _expand_glob(path)))
    if not files:
        raise InputError(
            f"{SETTINGS_FILE} names '{name}' for [{get_section(table)}], but {directory} has "
            "no such file."
        )
    return files


def _expand_glob(pattern: Path) -> list[Path]:
    return list(pattern.parent.glob(pattern.name)) if "**" not in pattern.name else []


def _find_by_table_name(directory: Path, table: str, excluded: set[Path]) -> list[Path]:
    paths = sorted(
        {path for path in directory.iterdir() if _is_named_after(path, table)} - excluded
    )
    if len(paths) > 1:
        raise InputError(
            f"{directory} has both {paths[0].name} and {paths[1].name}. Remove one, or list those "
            f'to read in {SETTINGS_FILE}: [{get_section(table)}] file = ["..."].'
        )
    return _list_table_directory(paths[0]) if paths and paths[0].is_dir() else paths


def _find_members(
    directory: Path, table: str, mapping: FileMapping, excluded: set[Path]
) -> MappedFiles:
    """Return the files that are named after `table` in an archive of several tables."""
    archives = (f for f in sorted(directory.iterdir()) if is_archive(f) and f not in excluded)
    return [
        (file, mapping.model_copy(update={"sheet": member}))
        for file in archives
        if file.is_file() and not is_hidden(file, directory)
        for member in list_members(file)
        if member.lower().endswith(TABLE_SUFFIXES)
        and any(_is_named_after(Path(part), table) for part in member.split("/"))
    ]


def _list_table_directory(directory: Path) -> list[Path]:
    files = list_data_files(directory)
    # Skipping a month's export because of its suffix would look like a month of inactivity.
    ignored_suffixes = {".md", ".crc", ".toml", ".json", ".ini", ".db", ".pdf", ""}
    for file in sorted(set(_list_visible_files(directory)) - set(files)):
        if file.suffix.lower() not in ignored_suffixes:
            raise InputError(
                f"{directory.name}/{file.name} is not a CSV, Parquet or Excel file by its name. "
                "Unpack it, rename it or move it away."
            )
    return [file for file in files if file.stem.lower() != "readme"]


def _list_visible_files(directory: Path) -> list[Path]:
    return sorted(f for f in directory.rglob("*") if f.is_file() and not is_hidden(f, directory))
