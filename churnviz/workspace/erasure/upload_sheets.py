"""Finds the client and account ids in a directory of uploaded files, as the reader parses them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from churnviz.data.flat.detection import find_flat_sheets
from churnviz.data.ingest import columns, identity
from churnviz.data.ingest.columns import CellError, SheetColumn
from churnviz.data.ingest.headers import find_column_index, find_columns, get_header_keys
from churnviz.data.ingest.role_inference import infer_settings
from churnviz.data.input_tables import normalize_header
from churnviz.data.settings import DatasetSettings, FileMapping
from churnviz.data.sources import archives
from churnviz.data.sources.discovery import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, find_table_files
from churnviz.data.sources.formats import open_sheets, open_workbook
from churnviz.data.sources.sheet import Sheet, translate_read_errors
from churnviz.errors import InputError

ID_COLUMNS = ("client_id", "account_id", "source", "target")
UNMAPPED = "unmapped"
"""The table name of a sheet that no mapping reads."""

type SheetKey = tuple[str, ...]
"""A file's path in the directory, the names of any nested members, and any worksheet's title."""
type TableMappings = list[tuple[str, FileMapping]]


@dataclass(frozen=True, eq=False)
class UploadSheet:
    key: SheetKey
    table: str
    mapping: FileMapping
    columns: list[SheetColumn]
    positions: dict[str, int]
    """The index in `columns` of each column that has a role in `table`."""
    encoding: str | None
    separator: str | None

    @property
    def has_row_ids(self) -> bool:
        return self.table == "clients" and "client_id" not in self.positions

    def parse_ids(self) -> pd.DataFrame:
        """Return the sheet's `ID_COLUMNS` as categories, indexed by row position."""
        is_data = np.ones(len(self.columns[0].cells), bool)
        if self.has_row_ids:
            is_data &= ~np.all([column.is_in([""]) for column in self.columns], axis=0)
            is_data &= ~np.all([column.is_in([column.header]) for column in self.columns], axis=0)
            ids = pd.Categorical(np.arange(1, is_data.sum() + 1).astype(str))
            return pd.DataFrame({"client_id": ids}, np.flatnonzero(is_data))
        kinds = self.mapping.get_layout(self.table).columns
        names = [n for n in ID_COLUMNS if kinds.get(n) == "id" or self.table == UNMAPPED]
        id_columns = {n: self.columns[self.positions[n]] for n in names if n in self.positions}
        for column in id_columns.values():
            is_data &= ~(columns.find_total_rows(column) | column.is_in([column.header]))
        rows = pd.DataFrame(index=np.flatnonzero(is_data))
        for name, column in id_columns.items():
            try:
                rows[name] = columns.parse_ids(column.filter_rows(is_data))
            except CellError:
                rows[name] = columns.parse_text(column.filter_rows(is_data))
            if isinstance(scope := self.mapping.id_scope, str):
                scopes = columns.parse_text(
                    self.columns[self.positions[scope]].filter_rows(is_data)
                )
                rows[name] = identity.prefix_ids(rows[name], scopes)
            elif scope:
                file_scope = identity.find_scope(" ".join(self.key), scope)
                rows[name] = identity.prefix_ids(rows[name], file_scope)
        return rows


class UploadReader:
    """Opens every sheet of a file, including hidden sheets and members that no mapping reads."""

    def __init__(self, directory: Path, settings: DatasetSettings) -> None:
        self._directory, self._mappings = directory, _find_mappings(directory, settings)
        self._roles = {normalize_header(name): name for name in ID_COLUMNS}
        self._roles["customerid"] = "client_id"
        all_mappings = [m for table in settings.table_names for m in settings.get_mappings(table)]
        for mapping in [*all_mappings, *(m for ms in self._mappings.values() for _, m in ms)]:
            for name in ID_COLUMNS:
                header = mapping.columns.get(name)
                if isinstance(header, str) and normalize_header(header) not in ("", "id"):
                    self._roles[normalize_header(header)] = name

    def iter_sheets(self, file: Path) -> Iterator[UploadSheet]:
        """Yield each sheet of `file` once for each table that reads it."""
        key = (file.relative_to(self._directory).as_posix(),)
        for leaf, leaf_key in iter_unpacked_files(file, key):
            if not is_table_file(leaf):
                continue
            for sheet_key in _list_sheet_keys(leaf, leaf_key):
                title = sheet_key[-1] if sheet_key != leaf_key else None
                is_mapped = False
                for table, mapping in self._mappings.get(file, []):
                    if mapping.sheet in (None, *sheet_key[1:]):
                        with suppress(InputError):  # The sheet lacks the table's columns.
                            yield self._read_sheet(leaf, sheet_key, title, table, mapping)
                            is_mapped = True
                if not is_mapped:
                    yield self._read_sheet(leaf, sheet_key, title, UNMAPPED, FileMapping())

    def _read_sheet(
        self, file: Path, key: SheetKey, title: str | None, table: str, mapping: FileMapping
    ) -> UploadSheet:
        header_keys = set(self._roles) if table == UNMAPPED else get_header_keys(table, mapping)
        mapping = mapping.model_copy(update={"sheet": title})
        [sheet] = open_sheets(file, " ".join(key), mapping, header_keys)
        if table == UNMAPPED:
            positions = self._find_id_columns(sheet)
        elif table == "clients" and mapping.columns.get("client_id") == "":
            positions = {}
        else:
            positions = find_columns(sheet, table, mapping)
        if isinstance(mapping.id_scope, str):
            positions[mapping.id_scope] = find_column_index(sheet, mapping.id_scope)
        sheet_columns = columns.read_columns(sheet, list(range(len(sheet.headers))))[0]
        return UploadSheet(
            key, table, mapping, sheet_columns, positions, sheet.encoding, sheet.separator
        )

    def _find_id_columns(self, sheet: Sheet) -> dict[str, int]:
        roles = (self._roles.get(normalize_header(header)) for header in sheet.headers)
        positions = {role: index for index, role in enumerate(roles) if role}
        is_link_table = positions.keys() >= {"source", "target"}
        return {n: i for n, i in positions.items() if is_link_table or n.endswith("_id")}


def is_table_file(file: Path) -> bool:
    return file.name.lower().endswith(TABLE_SUFFIXES) and file.stem.lower() != "readme"


def is_packed(file: Path) -> bool:
    return archives.is_archive(file) or file.suffix.lower() in archives.COMPRESSIONS


def iter_unpacked_files(file: Path, key: SheetKey) -> Iterator[tuple[Path, SheetKey]]:
    """Yield `file`, or a temporary copy of each file in it at any depth, unless it is empty."""
    if not is_packed(file):
        if file.stat().st_size:
            yield file, key
        return
    members = (
        archives.list_members(file, include_hidden=True) if archives.is_archive(file) else [None]
    )
    for member in members:
        with TemporaryDirectory(prefix="churnviz-") as directory:
            copy = Path(directory, Path(member or file.stem).name)
            archives.unpack_file(file, member, copy)
            yield from iter_unpacked_files(copy, (*key, member) if member else key)


def _list_sheet_keys(file: Path, key: SheetKey) -> list[SheetKey]:
    if file.suffix.lower() not in WORKBOOK_SUFFIXES:
        is_blank = file.stat().st_size < 16 and not file.read_bytes().strip()
        return [] if is_blank or file.name.startswith("._") else [key]
    with translate_read_errors(key[0]), open_workbook(file) as workbook:
        titles = [
            t
            for t in workbook.sheet_names
            if workbook.get_sheet_by_name(t, load_merged_cells=False).height
        ]
    return [(*key, title) for title in titles]


def _find_mappings(directory: Path, settings: DatasetSettings) -> dict[Path, TableMappings]:
    """Return the tables that read each file. Without valid settings, every file is unmapped."""
    mappings: dict[Path, TableMappings] = {}
    with suppress(InputError):
        for sheet in find_flat_sheets(directory, settings):
            mapping = sheet.mapping.model_copy(update={"sheet": sheet.sample.sheet.title})
            mappings.setdefault(sheet.file or directory, []).append(("clients", mapping))
    if not mappings:
        with suppress(InputError):
            settings = infer_settings(directory, settings)[0]
        with suppress(InputError):
            for table, files in find_table_files(directory, settings).items():
                for file, mapping in files:
                    mappings.setdefault(file, []).append((table, mapping))
    return mappings
