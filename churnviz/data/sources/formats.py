"""Opens text files, Parquet files, workbooks, archives and DataFrames as sheets."""

import weakref
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from churnviz.data import input_tables
from churnviz.data.settings import FileMapping
from churnviz.data.sources import archives
from churnviz.data.sources.delimited import open_text_sheet
from churnviz.data.sources.discovery import TABLE_SUFFIXES, TEXT_SUFFIXES, WORKBOOK_SUFFIXES
from churnviz.data.sources.sheet import (
    HEAD_ROW_COUNT,
    Sheet,
    SheetCells,
    check_limit,
    find_header,
    translate_read_errors,
)
from churnviz.data.sources.temporary_copy import open_copy_directory
from churnviz.data.spill import collect_batches
from churnviz.errors import InputError

_PARQUET_BATCH_SIZE = 2**18

type SkipCallback = Callable[[str, str], None]
"""Takes the name of a sheet or an archive member that is not opened, and the reason."""


def open_sheets(
    file: Path,
    name: str,
    mapping: FileMapping,
    keys: set[str],
    on_skip: SkipCallback = lambda name, reason: None,
) -> list[Sheet]:
    """Open the visible sheets of `file`, or the members of an archive.

    `keys` distinguishes the header row from title rows.
    """
    check_limit(name, file.stat().st_size, input_tables.MAX_FILE_BYTES, "bytes")
    with translate_read_errors(name):
        if archives.is_archive(file):
            return _open_archive(file, name, mapping, keys, on_skip)
        # Arrow streams a text file that ends in a lower-case .gz, so that needs no copy.
        is_streamed = file.suffix == ".gz" and file.stem.lower().endswith(TEXT_SUFFIXES)
        if file.suffix.lower() in archives.COMPRESSIONS and not is_streamed:
            return _open_unpacked(file, None, name, mapping, keys, on_skip)
        if file.suffix.lower() == ".parquet":
            return [_open_parquet(file, name)]
        if file.suffix.lower() in WORKBOOK_SUFFIXES:
            return _read_workbook_sheets(file, name, mapping, keys, on_skip)
        return [open_text_sheet(file, name, mapping, keys)]


def _open_archive(
    file: Path, name: str, mapping: FileMapping, keys: set[str], on_skip: SkipCallback
) -> list[Sheet]:
    members, sheets = archives.list_members(file), []
    for member in members:
        label, path = f"{name} [{member}]" if len(members) > 1 else name, Path(member.lower())
        if not path.name.endswith(TABLE_SUFFIXES) or path.stem == "readme":
            on_skip(label, "not a table by its name")
        elif archives.is_archive(path):
            raise InputError(f"{name} holds another archive, {member}. Unpack it first.")
        elif mapping.sheet not in (None, member):
            on_skip(label, "not a file of any table")
        else:
            inner = mapping.model_copy(update={"sheet": None})
            opened = _open_unpacked(file, member, label, inner, keys, on_skip)
            sheets += [replace(s, title=member if len(members) > 1 else None) for s in opened]
    if not sheets:
        expected = f"'{mapping.sheet}'" if mapping.sheet else "CSV, Parquet or Excel file"
        raise InputError(
            f"{name} has no {expected}. It holds {', '.join(members[:8]) or 'nothing'}."
        )
    return sheets


def _open_unpacked(
    file: Path,
    member: str | None,
    name: str,
    mapping: FileMapping,
    keys: set[str],
    on_skip: SkipCallback,
) -> list[Sheet]:
    """Open a temporary copy of the content, which is deleted when its sheets are."""
    stack = ExitStack()
    directory = stack.enter_context(open_copy_directory())

    def read_cells(sheet: Sheet, positions: list[int], row_limit: int | None) -> SheetCells:
        return sheet.read(positions, row_limit)

    weakref.finalize(read_cells, stack.close)
    target = directory / Path(member or file.stem).name
    archives.unpack_file(file, member, target)
    sheets = open_sheets(target, name, mapping, keys, on_skip)
    return [replace(sheet, read=partial(read_cells, sheet)) for sheet in sheets]


def create_frame_sheet(frame: pd.DataFrame, name: str) -> Sheet:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()

    def to_arrow(values: pd.Series) -> pa.ChunkedArray:
        if values.dtype == object and not pd.api.types.is_list_like(next(iter(values.dropna()), 0)):
            values = values.map(_format_cell, na_action="ignore").astype("str")
        return pa.chunked_array(pa.table({"values": pa.array(values, from_pandas=True)})[0])

    def read_cells(positions: list[int], row_limit: int | None) -> SheetCells:
        rows = frame.iloc[:row_limit]
        with translate_read_errors(name):
            return [to_arrow(rows.iloc[:, i]) for i in positions], range(1, len(rows) + 1)

    return Sheet(name, [str(header) for header in frame.columns], read_cells)


def _open_parquet(file: Path, name: str) -> Sheet:
    parquet = pq.ParquetFile(file)
    headers = parquet.schema_arrow.names
    check_limit(name, len(headers), input_tables.MAX_COLUMNS, "columns")
    check_limit(name, parquet.metadata.num_rows, input_tables.MAX_ROWS, "rows")

    def read_cells(positions: list[int], row_limit: int | None) -> SheetCells:
        names = [headers[i] for i in positions]
        with translate_read_errors(name):
            if row_limit and parquet.metadata.num_rows:
                table = pa.table(next(parquet.iter_batches(row_limit, columns=names)))
            else:
                batches = parquet.iter_batches(_PARQUET_BATCH_SIZE, columns=names)
                table = collect_batches(batches, pa.schema(map(parquet.schema_arrow.field, names)))
        return [table[header] for header in names], range(1, len(table) + 1)

    return Sheet(name, headers, read_cells)


def open_workbook(file: Path) -> CalamineWorkbook:
    """Detect the format from the content: an erasure rewrites any workbook as xlsx."""
    if file.suffix.lower() == ".xlsx":
        return CalamineWorkbook.from_path(file)
    with file.open("rb") as stream:
        return CalamineWorkbook.from_filelike(stream)


def _read_workbook_sheets(
    file: Path, name: str, mapping: FileMapping, keys: set[str], on_skip: SkipCallback
) -> list[Sheet]:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            unpacked_size = sum(member.file_size for member in archive.infolist())
        check_limit(name, unpacked_size, input_tables.MAX_WORKBOOK_BYTES, "bytes when unpacked")
    with open_workbook(file) as workbook:
        titles = workbook.sheet_names
        if mapping.sheet is not None and mapping.sheet not in titles:
            raise InputError(f"{name} has no sheet '{mapping.sheet}', only {', '.join(titles)}.")
        sheets = []
        for title, metadata in zip(titles, workbook.sheets_metadata, strict=True):
            label = f"{name} [{title}]" if len(titles) > 1 else name
            is_hidden = metadata.visible != SheetVisibleEnum.Visible
            if title != mapping.sheet and (is_hidden or mapping.sheet is not None):
                on_skip(label, "a hidden sheet" if is_hidden else "not the sheet of any table")
                continue
            worksheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
            check_limit(name, worksheet.width, input_tables.MAX_COLUMNS, "columns")
            if worksheet.height:
                rows = worksheet.to_python(skip_empty_area=False)
                sheet = _create_sheet(rows, label, mapping, keys)
                sheets.append(replace(sheet, title=title) if len(titles) > 1 else sheet)
    if not sheets:
        raise InputError(f"{name} is empty.")
    return sheets


def _create_sheet(rows: list[list], name: str, mapping: FileMapping, keys: set[str]) -> Sheet:
    head = [[_format_cell(cell) for cell in row] for row in rows[:HEAD_ROW_COUNT]]
    start, headers = find_header(head, mapping, keys)

    def read_cells(positions: list[int], row_limit: int | None) -> SheetCells:
        body = rows[start:][:row_limit]
        columns = [[_format_cell(row[i]) for row in body] for i in positions]
        row_numbers = range(start + 1, start + 1 + len(body))
        return [pa.chunked_array([cells], pa.string()) for cells in columns], row_numbers

    return Sheet(name, headers, read_cells)


def _format_cell(cell: object) -> str:
    # Spreadsheets round past 15 digits. The exponent lets `parse_ids` detect that.
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.15E}"
    return str(cell)
