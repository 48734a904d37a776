"""`Sheet`, the raw table that every source yields, with header detection and read errors."""

import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError

from churnviz.data import input_tables
from churnviz.data.settings import SETTINGS_FILE, FileMapping
from churnviz.errors import InputError

HEAD_ROW_COUNT = 200

TextRows = list[list[str]]
SheetCells = tuple[list[pa.ChunkedArray], Sequence[int]]
"""Columns, and each row's 1-based number as a spreadsheet shows it."""


@dataclass(frozen=True)
class Sheet:
    name: str
    headers: list[str]
    read: Callable[[list[int], int | None], SheetCells]
    """Takes column positions and an optional, approximate row limit."""
    separator: str | None = None
    assumed_encoding: str | None = None
    """Set if the encoding was detected and is not a UTF, and so may be wrong."""
    title: str | None = None
    """The sheet's name, if its workbook has several."""
    encoding: str | None = None
    """Like `separator`, set for delimited text."""

    @property
    def default_decimal(self) -> str | None:
        """The mark for ambiguous numbers. Semicolons suggest commas, but do not prove them."""
        return None if self.separator == ";" else "."


def get_modal_width(rows: TextRows) -> tuple[int, int]:
    """Return the most frequent width of the non-empty `rows`, and its row count."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def count_known_headers(row: list[str], header_keys: set[str]) -> int:
    cells = row[: input_tables.MAX_COLUMNS + 1]
    return len(header_keys.intersection(map(input_tables.normalize_header, cells)))


def find_header(
    rows: TextRows, mapping: FileMapping, header_keys: set[str]
) -> tuple[int, list[str]]:
    """Return the number of rows before the data, and the headers."""
    cell_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    median_count = np.median([count for count in cell_counts if count] or [0])
    first_full = next(i for i, count in enumerate(cell_counts) if count >= median_count)
    if not mapping.header:
        comment_count = next((i for i, row in enumerate(rows) if row and row[0][:1] != "#"), 0)
        return comment_count, [str(i + 1) for i in range(get_modal_width(rows)[0])]
    ranks = [(count_known_headers(row, header_keys), i == first_full) for i, row in enumerate(rows)]
    index = ranks.index(max(ranks))
    return index + 1, [cell.strip() for cell in rows[index]]


def check_limit(name: str, value: int, limit: int, unit: str) -> None:
    if value > limit:
        raise InputError(f"{name} has {value:,} {unit}, and the limit is {limit:,}.")


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, CalamineError, zipfile.BadZipFile, UnicodeError, OSError) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{name} is not in the encoding that it seemed to have. Name it in "
                f'{SETTINGS_FILE}, such as encoding = "cp1252", or save the file as UTF-8.'
            ) from None
        if "straddl" in str(error):
            message = f"{name} has an oversized row. Check for an unclosed quotation mark."
            raise InputError(message) from None
        raise InputError(f"{name} cannot be read: {str(error)[:200]}") from None
