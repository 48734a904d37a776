"""Reads every table of a directory or of DataFrames into typed columns, with ids as text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.ingest import concatenation, entity_files, identity
from churnviz.data.ingest.column_types import TableFormat
from churnviz.data.ingest.consent import FileConsent, read_file_consent
from churnviz.data.ingest.currencies import check_file_currencies
from churnviz.data.ingest.headers import find_columns, get_header_keys
from churnviz.data.ingest.overlap import merge_event_files
from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.ingest.table_file import TableFile
from churnviz.data.ingest.table_reader import TableReader
from churnviz.data.ingest.unread_files import report_unread_files
from churnviz.data.input_tables import (
    INPUT_TABLES,
    is_event_table,
    is_sufficient_table,
    normalize_header,
)
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings, FileMapping
from churnviz.data.sources.discovery import (
    MappedFiles,
    find_table_files,
    list_data_files,
    mentions_table,
)
from churnviz.data.sources.formats import create_frame_sheet, open_sheets
from churnviz.data.sources.sheet import Sheet, translate_read_errors
from churnviz.errors import InputError
from churnviz.files import compute_file_hash

_KEY_COLUMNS = {
    "clients": ["client_id", "valid_from"],
    "accounts": ["account_id", "client_id"],
    "snapshots": ["client_id", "account_id", "time"],
    "products": ["product_id"],
    "shocks": list(INPUT_TABLES["shocks"].columns),
    "scores": ["client_id", "time"],
}
EXPORT_HINT = (
    "Any one of these is enough: dated events with client_id and time, such as transactions.csv or "
    "tickets.csv; links.csv with source, target and time; snapshots.csv with a row for each client "
    "and month; subscriptions.csv with client_id, opened_at and closed_at; or one row for each "
    "client with a churn column."
)

type _SourceSheet = tuple[Sheet, FileMapping, str]
"""A sheet, its mapping, and the SHA-256 of its file, or "" for a DataFrame."""


@dataclass
class TypedTables:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    report: IngestReport = field(default_factory=IngestReport)
    file_hashes: dict[str, str] = field(default_factory=dict)
    consent: list[FileConsent] = field(default_factory=list)
    formats: defaultdict[str, TableFormat] = field(default_factory=lambda: defaultdict(TableFormat))
    """By table: the format of its last file that has columns of an inferred type."""
    is_undated: bool = False
    """The clients are a flat table, so the as-of date is given and not derived."""
    delisted_ids: pd.Index = field(default_factory=lambda: pd.Index([], dtype="str"))
    """Clients in an earlier version of the clients table, and not in the latest."""

    def get_table(self, name: str) -> pd.DataFrame:
        """Return table `name` with all of its columns, blank where the files lack them."""
        rows = self.tables.get(name, pd.DataFrame())
        kinds = {c: kind for c, kind in INPUT_TABLES[name].columns.items() if c not in rows}
        blanks = {
            c: concatenation.create_blank_column(kind, len(rows)) for c, kind in kinds.items()
        }
        return rows.assign(**blanks)


def read_directory_tables(directory: Path, settings: DatasetSettings) -> TypedTables:
    table_files = find_table_files(directory, settings)
    typed = TypedTables()
    report_unread_files(directory, table_files, settings, typed.report)
    if not any(map(is_sufficient_table, table_files)):
        names = ", ".join(file.name for file in list_data_files(directory)[:8]) or "no table"
        raise InputError(
            f"{directory} has no transactions, no links and no other usable table: it holds "
            f"{names}. {EXPORT_HINT} If one is there under other names, map it in {SETTINGS_FILE}, "
            'as in [transactions] file = "...".'
        )
    return _read_table_files(typed, directory, table_files, settings)


def read_file_tables(file: Path, settings: DatasetSettings) -> TypedTables:
    """Read `file` as each table that `settings` maps, regardless of the files beside it."""
    table_files = {
        table: [(file, mapping) for mapping in mappings]
        for table in settings.table_names
        if (mappings := settings.get_mappings(table))
    }
    if not any(map(is_sufficient_table, table_files)):
        raise InputError(f"{file} is a file with no usable table. {EXPORT_HINT}")
    return _read_table_files(TypedTables(), file.parent, table_files, settings)


def _read_table_files(
    typed: TypedTables,
    directory: Path,
    table_files: dict[str, MappedFiles],
    settings: DatasetSettings,
) -> TypedTables:
    report, skipped_files = typed.report, typed.report.skipped_files

    def iter_sheets(table: str) -> Iterator[_SourceSheet]:
        for file, mapping in table_files[table]:
            is_inside = file.is_relative_to(directory)
            name = file.relative_to(directory).as_posix() if is_inside else file.name
            keys = get_header_keys(table, mapping)
            file_sheets = open_sheets(file, name, mapping, keys, skipped_files.__setitem__)
            typed.file_hashes[name] = file_hash = compute_file_hash(file)
            for sheet in select_sheets(file_sheets, table, mapping, report):
                yield sheet, mapping, file_hash

    add_tables(typed, {table: iter_sheets(table) for table in table_files}, settings)
    for _, name in report.rows_read:  # One table skips the sheets that another reads.
        skipped_files.pop(name, None)
    return typed


def read_frame_tables(frames: dict[str, pd.DataFrame], settings: DatasetSettings) -> TypedTables:
    for name, frame in frames.items():
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"'{name}' must be a DataFrame.")
    if not any(map(is_sufficient_table, frames)):
        raise InputError(f"There are no transactions and no links. {EXPORT_HINT}")
    typed = TypedTables()
    sheets: dict[str, Iterable[_SourceSheet]] = {}
    for table in filter(frames.__contains__, settings.table_names):
        mapping = next(iter(settings.get_mappings(table)), FileMapping())
        if len(frames[table].columns):
            sheets[table] = [(create_frame_sheet(frames[table], table), mapping, "")]
    add_tables(typed, sheets, settings)
    return typed


def select_sheets(
    sheets: list[Sheet], table: str, mapping: FileMapping, report: IngestReport
) -> list[Sheet]:
    """Return the sheets that have the columns of `table`: those named after it, or else all."""
    if len(sheets) == 1:
        return sheets
    selected = []
    for sheet in sheets:
        with suppress(InputError):
            find_columns(sheet, table, mapping)
            selected.append(sheet)
    keys = [set(map(normalize_header, sheet.headers)) for sheet in selected]
    selected = (
        [sheet for sheet in selected if mentions_table(sheet.title or "", table)]
        or [sheet for sheet in sheets if normalize_header(sheet.title or "") == table]
        or [s for s, own in zip(selected, keys, strict=True) if own >= keys[0] or own <= keys[0]]
    )
    if skipped := [sheet.name for sheet in sheets if sheet not in selected]:
        report.add_warning(f"Not read as {table}: {', '.join(skipped)}.")
        report.skipped_files |= dict.fromkeys(
            skipped, f"its name or columns are not those of {table}"
        )
    return selected or sheets[:1]


def add_tables(
    typed: TypedTables, sheets: dict[str, Iterable[_SourceSheet]], settings: DatasetSettings
) -> None:
    """Read every file, give each id one spelling in all of them, and combine each table's files."""
    report, has_built_in = typed.report, bool(sheets.keys() & {"transactions", "links"})
    files = [f for table in sheets for f in _read_files(typed, table, sheets[table], has_built_in)]
    files = identity.unify_spellings(files, settings, report)
    id_tables = [table for table in sheets if table not in ("products", "shocks")]
    for table in sheets:
        own = [_finish_file(typed, f, id_tables) for f in files if f.table == table]
        files = [file for file in files if file.table != table]  # Frees the memory of `own` later.
        check_file_currencies(own)
        if is_event_table(table):
            typed.tables[table] = merge_event_files(own, settings, report)
            continue
        keys = _KEY_COLUMNS[table]
        own = entity_files.sort_entity_files(own, keys, settings, id_tables)
        if table == "clients":
            typed.delisted_ids = entity_files.find_delisted_ids(own)
        frames = [file.rows for file in own]
        typed.tables[table] = concatenation.merge_latest_rows(table, frames, keys, report)


def _read_files(
    typed: TypedTables, table: str, sheets: Iterable[_SourceSheet], has_built_in: bool
) -> Iterator[TableFile]:
    sheets = list(sheets)
    all_keys = {normalize_header(header) for sheet, _, _ in sheets for header in sheet.headers}
    for sheet, mapping, file_hash in sheets:
        # A status column may have been added to the export later.
        absent_keys = all_keys - set(map(normalize_header, sheet.headers))
        skip = {h: v for h, v in mapping.skip.items() if normalize_header(h) not in absent_keys}
        own_mapping = mapping.model_copy(update={"skip": skip})
        reader = TableReader(
            sheet, table, own_mapping, typed.report, len(sheets) == 1, typed.is_undated
        )
        with translate_read_errors(sheet.name):  # Parquet has types that no parser supports.
            frame = reader.read(is_activity_by_default=is_event_table(table) and not has_built_in)
        if not frame.columns.difference([*reader.layout.columns, "row"]).empty:
            typed.formats[table] = reader.infer_format()
        yield TableFile(table, sheet.name, frame, mapping, file_hash, reader.currency)


def _finish_file(typed: TypedTables, file: TableFile, id_tables: list[str]) -> TableFile:
    """Record the consent that `file` states, and return it with one row for each key."""
    rows, report = file.rows, typed.report
    if file.table != "clients" and "do_not_contact" in rows:
        ids = rows["client_id"][rows.pop("do_not_contact")].dropna().drop_duplicates()
        opt_outs = ids.to_frame().assign(do_not_contact=1.0)
        typed.consent.append(
            read_file_consent(opt_outs, file.table, file.file_hash, file.mapping, report)
        )
    if not is_event_table(file.table):
        rows = _deduplicate_rows(file, id_tables, report)
    if file.table == "clients":
        typed.consent.append(
            read_file_consent(rows, file.name, file.file_hash, file.mapping, report)
        )
    return replace(file, rows=rows)


def _deduplicate_rows(
    source: TableFile, id_tables: list[str], report: IngestReport
) -> pd.DataFrame:
    """Drop exact duplicates. Raise if two different rows have the same key."""
    frame, table, file = source.rows, source.table, source.name
    row_numbers = frame.pop("row").to_numpy()
    keys = [key for key in _KEY_COLUMNS[table] if key in frame]
    if not frame.duplicated(keys).any():
        return frame
    compared = frame.filter(INPUT_TABLES[table].columns) if table == "accounts" else frame
    is_duplicate = compared.duplicated().to_numpy()
    if is_duplicate.any():
        example = f"first in {file}, row {row_numbers[is_duplicate][0]}"
        report.record_rejected(table, "an exact repeat", is_duplicate.sum(), example)
    frame, row_numbers = frame[~is_duplicate], row_numbers[~is_duplicate]
    is_conflict = frame.duplicated(keys).to_numpy()
    if is_conflict.any():
        identity.check_scope_column(replace(source, rows=frame), keys, id_tables)
        conflict_key = frame[keys].iloc[int(is_conflict.argmax())]
        has_key = (frame[keys] == conflict_key) | (frame[keys].isna() & conflict_key.isna())
        rows = row_numbers[np.flatnonzero(has_key.all(axis=1))]
        hint = {
            "clients": " Date each with valid_from, or keep one.",
            "snapshots": " Keep one for each period, or read the file under [events.NAME].",
        }.get(table, " Keep one.")
        raise InputError(
            f"{file}, rows {rows[0]} and {rows[1]}: {keys[0]} {quote_value(conflict_key.iloc[0])} "
            f"is there twice with different values.{hint}"
        )
    return frame
