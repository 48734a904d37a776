"""Write tables as CSV, XLSX or Parquet, escaping formulas and preserving ids as text."""

import codecs
import io
import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from churnviz.errors import InputError
from churnviz.workspace.client_ids import is_member

TABLE_FORMATS = ("csv", "xlsx", "parquet")
MAX_SHEET_ROWS = 1_048_575
_MAX_CELL_LENGTH = 32_767  # In UTF-16 code units, as Excel counts.
_TRUNCATION_MARKER = " … [truncated: export as CSV for the full text]"

type Tables = pd.DataFrame | Mapping[str, pd.DataFrame]
"""One table, or a workbook's sheets by name. CSV and Parquet take the first."""

# Text that is already escaped is escaped again, so that distinct ids stay distinct.
_FORMULA_PATTERN = r"^'*(?:\s*[=+\-@]|[\t\r])"
# A signed number or a grouped phone number contains no operation, so it is not escaped.
_NUMBER_PATTERN = r"'*[+\-][0-9 ]*\.?[0-9]*"


def serialize_tables(tables: Tables, file_format: str) -> bytes:
    """Return the file content in `file_format`, one of `TABLE_FORMATS`."""
    stream = io.BytesIO()
    write_tables(tables, file_format, stream)
    return stream.getvalue()


def get_table_format(path: Path) -> str:
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in TABLE_FORMATS:
        raise InputError(f"Cannot write {path}: its name must end in .csv, .xlsx or .parquet.")
    return file_format


def unescape_ids(ids: pd.Series, known_ids: pd.Series, is_csv: bool) -> pd.Series:
    """Remove the apostrophe that a CSV export put before an id, unless it belongs to the id.

    Where `known_ids` has both spellings, only a CSV file is taken to be escaped.
    """
    is_escaped = ids.str.startswith("'") & _needs_escape(ids)
    if not is_escaped.any():
        return ids
    unescaped = ids.str.removeprefix("'")
    is_literal = is_member(ids, known_ids) & ~(is_member(unescaped, known_ids) & is_csv)
    return ids.mask(is_escaped & ~is_literal, unescaped)


def write_tables(tables: Tables, file_format: str, stream: BinaryIO) -> None:
    sheets = {"Clients": tables} if isinstance(tables, pd.DataFrame) else tables
    first_sheet = next(iter(sheets.values()))
    if file_format == "xlsx":
        stream.write(_build_workbook(sheets))
    elif file_format == "parquet":
        first_sheet.to_parquet(stream, index=False)
    else:
        columns = [
            pa.array(_escape_formulas(column), from_pandas=True)
            for _, column in first_sheet.items()
        ]
        names = _escape_formulas(pd.Series(first_sheet.columns, dtype="str")).tolist()
        stream.write(codecs.BOM_UTF8)  # Without it, Excel decodes with the system's code page.
        pyarrow.csv.write_csv(pa.table(columns, names=names), stream)


def _needs_escape(text: pd.Series) -> pd.Series:
    return text.str.contains(_FORMULA_PATTERN, na=False) & ~text.str.fullmatch(
        _NUMBER_PATTERN, na=False
    )


def _escape_formulas(column: pd.Series) -> pd.Series:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, since CSV has no types."""
    if column.dtype.kind in "biuf":
        return column
    text = column.astype("str")
    is_formula = _needs_escape(text)
    return text.mask(is_formula, "'" + text) if is_formula.any() else text


def _build_workbook(sheets: Mapping[str, pd.DataFrame]) -> bytes:
    if (row_count := max(map(len, sheets.values()))) > MAX_SHEET_ROWS:
        raise InputError(
            f"A sheet holds {MAX_SHEET_ROWS:,} rows and this table has {row_count:,}. "
            "Save it as .csv or .parquet."
        )
    buffer = io.BytesIO()
    options = {
        "constant_memory": True,
        "nan_inf_to_errors": True,
        "default_date_format": "yyyy-mm-dd",
    }
    try:
        with (
            TemporaryDirectory() as directory,
            xlsxwriter.Workbook(buffer, options | {"tmpdir": directory}) as workbook,
        ):
            for name, table in sheets.items():
                _write_sheet(workbook, name, table)
    except FileCreateError as error:
        cause: OSError = error.args[0]  # From one of XlsxWriter's temporary files.
        traceback.clear_frames(cause.__traceback__)  # Closes its archive before `buffer`.
        raise cause from None
    return buffer.getvalue()


def _write_sheet(workbook: xlsxwriter.Workbook, name: str, table: pd.DataFrame) -> None:
    sheet = workbook.add_worksheet(re.sub(r"[\[\]:*?/\\']", " ", name)[:31])
    sheet.add_write_handler(str, _write_text)  # `write` takes some text for a formula or a link.
    sheet.freeze_panes(1, 0)
    for index, (header, column) in enumerate(table.items()):
        width = max([len(str(header)), *(len(str(value)) for value in column[:50])])
        sheet.set_column(index, index, min(width + 2, 70))
    bold = workbook.add_format({"bold": True})
    sheet.write_row(0, 0, [str(header) for header in table.columns], bold)
    cells = table.astype(object).where(table.notna(), None)
    for row, values in enumerate(cells.itertuples(index=False, name=None), start=1):
        sheet.write_row(row, 0, values)


def _write_text(sheet: Worksheet, row: int, column: int, text: str, *style: Any) -> int:
    """Write `text`, visibly truncated if it exceeds a cell. `write_row` would stop at it."""
    if 2 * len(text) > _MAX_CELL_LENGTH:
        encoded = text.encode("utf-16-le")
        if len(encoded) > 2 * _MAX_CELL_LENGTH:
            prefix = encoded[: 2 * (_MAX_CELL_LENGTH - len(_TRUNCATION_MARKER))]
            text = prefix.decode("utf-16-le", "ignore") + _TRUNCATION_MARKER
    return sheet.write_string(row, column, text, *style)
