"""Copies a database's tables or an object store's files to a directory, which is read as usual."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote, urlsplit

lazy import fsspec
lazy import sqlalchemy as sa

from churnviz.data.input_tables import normalize_header
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings, FileMapping
from churnviz.data.sources import connections
from churnviz.data.sources.discovery import TABLE_SUFFIXES, mentions_table
from churnviz.data.sources.query_copy import copy_queries
from churnviz.errors import InputError

EXPORT_MARKER_COLUMN = "risk_means"
"""Identifies a table that `export scores` wrote, which is no input."""


def is_remote(source: object) -> bool:
    return isinstance(source, str | Path) and (
        connections.is_url(source) or connections.is_database(source)
    )


def get_source_name(location: str | Path) -> str:
    if connections.is_database(location):
        return Path(connections.parse_url(location).database or "data").stem
    parts = urlsplit(connections.resolve_location(location))
    return Path(parts.path).stem or parts.hostname or "data"


def copy_database(
    location: str | Path, settings: DatasetSettings, directory: Path
) -> DatasetSettings:
    """Write one consistent snapshot as Parquet files. Return `settings` with those files."""
    with connections.open_transaction(location, is_read_only=True) as connection:
        inspector, preparer = sa.inspect(connection), connection.dialect.identifier_preparer
        names = sorted({*inspector.get_table_names(), *inspector.get_view_names()})
        queries: dict[str, str] = {}

        def add_table(name: str) -> str:
            parts = [name] if name in names else name.split(".")
            identifier = ".".join(map(preparer.quote_identifier, parts)).replace("%%", "%")
            queries[file := _get_file_name(name)] = f"SELECT * FROM {identifier}"
            return file

        def resolve_mapping(table: str, index: int, mapping: FileMapping) -> FileMapping:
            if mapping.query:
                files = [f"{table} (query {index + 1}).parquet"]
                queries[files[0]] = mapping.query
            else:  # A `file` names the table with its stem, so one churnviz.toml serves both.
                files = [
                    add_table(name)
                    for pattern in mapping.table or map(_remove_suffix, mapping.file)
                    for name in [n for n in names if fnmatchcase(n, pattern)] or [pattern]
                ]
            return mapping.model_copy(update={"file": files, "table": [], "query": None})

        mappings = {
            table: [resolve_mapping(table, *m) for m in enumerate(settings.get_mappings(table))]
            for table in settings.table_names
        }
        mapped_tables = {table for table in mappings if any(m.file for m in mappings[table])}
        ignored = list(map(_remove_suffix, settings.ignore))
        mapped_sql = " ".join(queries.values())
        for name in names:
            # The rows of a table that a query reads must not count again as an event table.
            is_queried = re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", mapped_sql)
            if is_queried and name.lower() not in (*mappings, "subscriptions"):
                continue
            if name.lower() in mapped_tables or any(fnmatchcase(name, p) for p in ignored):
                continue
            keys = {normalize_header(column["name"]) for column in inspector.get_columns(name)}
            is_known = any(mentions_table(name, t) for t in [*mappings, "subscriptions"])
            is_event_table = "time" in keys and bool(keys & {"clientid", "accountid"})
            is_export = normalize_header(EXPORT_MARKER_COLUMN) in keys
            if not is_export and (is_known or is_event_table or not mapped_tables):
                add_table(name)
    if not queries:
        raise InputError(f"{connections.describe_database(location)} has no table to read.")
    copy_queries(location, queries, directory)
    events = {table: mappings.pop(table) for table in settings.events}
    return settings.model_copy(update=mappings | {"events": events})


def copy_objects(location: str | Path, directory: Path) -> Path:
    """Download the object or the prefix at an fsspec URL. Return its path in `directory`."""
    with _open_store(location) as (filesystem, root):
        if filesystem.isfile(root):
            filesystem.get_file(root, str(file := directory / Path(urlsplit(root).path).name))
            return file
        if not (paths := filesystem.find(root)):
            raise FileNotFoundError
        for path in paths:
            file = directory / path.removeprefix(root).lstrip("/")
            if file.resolve().is_relative_to(directory.resolve()) and not path.endswith("/"):
                file.parent.mkdir(parents=True, exist_ok=True)
                if path.lower().endswith((*TABLE_SUFFIXES, ".toml")):
                    filesystem.get_file(path, str(file))
                else:
                    file.touch()  # It is only reported, by its name.
    return directory


def read_store_settings(location: str | Path) -> DatasetSettings | None:
    """Return the churnviz.toml under the prefix at an fsspec URL, if there is one."""
    with _open_store(location) as (filesystem, root):
        path = f"{root.rstrip('/')}/{SETTINGS_FILE}"
        has_settings = not filesystem.isfile(root) and filesystem.isfile(path)
        content = filesystem.cat_file(path) if has_settings else None
    return None if content is None else DatasetSettings.parse(content)


@contextmanager
def _open_store(location: str | Path) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    parts = urlsplit(url := connections.resolve_location(location))
    label = f"{parts.scheme}://{parts.hostname or ''}{parts.path}"
    try:
        yield fsspec.url_to_fs(url)
    except ImportError as error:
        raise InputError(f"{label} needs another package: {error}") from None
    except Exception as error:  # Each store has its own errors, whose text may hold the URL.
        raise InputError(f"{label} cannot be read: {type(error).__name__}.") from None


def _get_file_name(table: str) -> str:
    return "".join(c if c.isalnum() else quote(c, safe=" ") for c in table) + ".parquet"


def _remove_suffix(name: str) -> str:
    suffixes = [suffix for suffix in TABLE_SUFFIXES if name.lower().endswith(suffix)]
    return name[: len(name) - max(map(len, suffixes), default=0)]
