"""Lists the files that no table reads, and asks about those that look like a part of one."""

import re
from contextlib import suppress
from pathlib import Path

from churnviz.data.ingest.consent import is_consent_header
from churnviz.data.ingest.headers import find_columns, get_header_keys
from churnviz.data.ingest.report import IngestReport
from churnviz.data.input_tables import is_event_table, normalize_header
from churnviz.data.question import AmbiguousInputError, create_table_patch
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings, FileMapping
from churnviz.data.sources.discovery import TABLE_SUFFIXES, MappedFiles, is_hidden, mentions_table
from churnviz.data.sources.formats import open_sheets
from churnviz.errors import InputError

_UNSUPPORTED_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".7z", ".rar", ".feather", ".dat")
_MAX_OPENED_FILES = 100


def report_unread_files(
    directory: Path,
    table_files: dict[str, MappedFiles],
    settings: DatasetSettings,
    report: IngestReport,
) -> None:
    """Record each file outside `table_files` as skipped. Raise if a table may need one."""
    read_files = {file for files in table_files.values() for file, _ in files}
    ignored, candidates = {directory / name for name in settings.ignore}, []
    for file in _list_entries(directory):
        name = file.relative_to(directory).as_posix()
        if file in read_files or name == SETTINGS_FILE:
            continue
        if is_hidden(file, directory):
            reason = "hidden or temporary: a name starts with ., _ or ~$"
        elif ignored & {file, *file.parents}:
            reason = "listed under ignore"
        else:
            is_table = name.lower().endswith(TABLE_SUFFIXES)
            reason = "not a file of any table" if is_table else "not a table by its name"
            # A directory such as backup/ is a usual way to set files aside, and 2026/ is not.
            top = name.split("/")[0]
            is_apart = top != name and not re.search(r"\d", top)
            if not is_apart or any(mentions_table(top, table) for table in settings.table_names):
                candidates.append(name)
        report.skipped_files[name] = reason
    for name in candidates:
        if is_consent_header(re.sub(r"(?i)(s|_?list)?[\W\d_]*\..*", "", Path(name).name)):
            report.add_warning(
                f"{name} looks like a list of opt-outs, and is not read. Give those clients "
                "do_not_contact in the clients table."
            )
    for table in settings.table_names:
        _check_siblings(directory, candidates, table, table_files.get(table, []), settings, report)


def _list_entries(directory: Path) -> list[Path]:
    """Return the files under `directory`. A hidden directory is one entry."""
    entries = []
    for parent, directories, files in directory.walk():
        hidden = [name for name in directories if is_hidden(parent / name, directory)]
        directories[:] = [name for name in directories if name not in hidden]
        entries += [parent / n for n in (*hidden, *files) if n in hidden or (parent / n).is_file()]
    return sorted(entries)


def _check_siblings(
    directory: Path,
    names: list[str],
    table: str,
    files: MappedFiles,
    settings: DatasetSettings,
    report: IngestReport,
) -> None:
    """Raise if one of `names` has the name and the columns of `table`, or its exact headers."""
    mappings = settings.get_mappings(table)
    mapping = (mappings[0] if mappings else FileMapping()).model_copy(update={"sheet": None})
    tables = [name for name in names if name.lower().endswith(TABLE_SUFFIXES)]
    known = (
        _read_layouts(files[0][0], table, mapping) if files and tables and mapping.header else {}
    )
    siblings = []
    for name in sorted(tables, key=lambda n: not mentions_table(n, table))[:_MAX_OPENED_FILES]:
        if known or mentions_table(name, table) or name.lower().endswith(".zip"):
            layouts = _read_layouts(directory / name, table, mapping)
            if any(
                mentions_table(f"{name} {title}", table) or headers in known.values()
                for title, headers in layouts.items()
            ):
                siblings.append(name)
    # The name of a subscriptions file is filled in, and so is not a choice by the user.
    is_chosen = any(not mentions_table(n, "subscriptions") for m in mappings for n in m.file)
    if siblings and is_chosen:
        report.add_warning(f"Not read, although like the files of {table}: {', '.join(siblings)}.")
    elif siblings:
        own = {file.relative_to(directory).parts[0] for file, _ in files}
        patch = create_table_patch(table, file=[*sorted(own), *siblings])
        if not is_event_table(table):  # Without `file_order`, the list would say which is newer.
            patch["file_order"] = settings.file_order or []
        raise AmbiguousInputError(
            f"{', '.join(siblings[:5])} may hold {table} too, but would not be read.",
            {
                f"Read as {table} too, counting repeated rows once": patch,
                "Do not read": {"ignore": [*settings.ignore, *siblings]},
            },
        )
    unsupported = [n for n in names if n.lower().endswith(_UNSUPPORTED_SUFFIXES)]
    for name in () if is_chosen else unsupported:
        is_companion = re.search(r"(?i)schema|meta|manifest", name)
        if mentions_table(name, table) and not is_companion:
            raise AmbiguousInputError(
                f"{name} may hold {table}, in a format that cannot be read. If it is needed, "
                "export it as CSV, Parquet or Excel.",
                {"Do not read": {"ignore": [*settings.ignore, name]}},
            )


def _read_layouts(file: Path, table: str, mapping: FileMapping) -> dict[str, set[str]]:
    """Return the normalized headers of each sheet of `file` that has the columns of `table`."""
    layouts = {}
    with suppress(InputError):
        for sheet in open_sheets(file, file.name, mapping, get_header_keys(table, mapping)):
            with suppress(InputError):
                find_columns(sheet, table, mapping)
                layouts[sheet.name] = set(map(normalize_header, sheet.headers))
    return layouts
