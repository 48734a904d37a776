"""One column of a sheet, and its parsers for ids, text and flags."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churnviz.data.ingest.report import quote_value
from churnviz.data.input_tables import MAX_ID_LENGTH
from churnviz.data.memory_map import iter_slices
from churnviz.data.sources.sheet import Sheet
from churnviz.data.spill import collect_batches, map_chunks
from churnviz.errors import InputError

NULL_TOKENS: tuple[str, ...] = ("", "na", "n/a", "n.a.", "#n/a", "nan", "nat", "null", "(null)")
"""The spellings of null in numbers, times and flags. In ids, only "" is null."""
NULL_TOKENS += ("none", "<na>", "\\n", "-", "--", "–", "—", "?", ".")

_FOREIGN_TRUE_TOKENS = ("ja", "j", "wahr", "oui", "vrai", "si", "sí")
_TRUE_TOKENS = ("1", "1.0", "-1", "true", "t", "yes", "y", "x", *_FOREIGN_TRUE_TOKENS)
FALSE_TOKENS = ("0", "0.0", "false", "f", "no", "n", "nein", "falsch", "non", "faux", *NULL_TOKENS)
_TOTAL_WORDS = r"(grand |sub-? ?|zwischen|gesamt)?(totals?|totale|totaal|sum|summe|gesamt)"
TOTAL_PATTERN = rf"(?i)\W*{_TOTAL_WORDS}([ :].*)?|.+ (sub)?total:?"


class CellError(InputError):
    """Cells that cannot be parsed. A stream rejects their `rows` and reads the others."""

    def __init__(self, message: str, rows: Sequence[int] | np.ndarray = ()) -> None:
        super().__init__(message)
        self.rows = rows


RowNumbers = Sequence[int] | np.ndarray


@dataclass(frozen=True)
class SheetColumn:
    file: str
    header: str
    cells: pa.ChunkedArray
    rows: RowNumbers

    @property
    def is_text(self) -> bool:
        return self.cells.type in (pa.string(), pa.large_string())

    @property
    def is_number(self) -> bool:
        predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        return any(predicate(self.cells.type) for predicate in predicates)

    @cached_property
    def distinct(self) -> tuple[pd.Series, np.ndarray]:
        """The distinct values as stripped text, and each row's index into them.

        Ids, dates and codes repeat, so parsing only the distinct values is faster.
        """
        cells = self.cells
        if pa.types.is_nested(cells.type) and len(cells):
            cells = self._join_list_cells()
        elif cells.null_count == len(cells):
            cells = pa.chunked_array([pa.nulls(len(cells), pa.string())])
        elif pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        encoded = cells.dictionary_encode(null_encoding="encode")
        encoded = encoded if encoded.num_chunks else pa.chunked_array([encoded.combine_chunks()])
        values, indices = (
            encoded.chunks[-1].dictionary,
            pa.chunked_array(c.indices for c in encoded.chunks),
        )
        codes = map_chunks(
            lambda chunk: chunk.to_numpy().astype(_get_code_dtype(len(values))), indices
        )
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values)
            is_exact = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
            digits = pc.if_else(is_exact, values, None).cast(pa.int64(), safe=False)
            values = pc.coalesce(digits.cast(pa.string()), values.cast(pa.string()))
        text = pd.Series(values.cast(pa.large_string()).fill_null(""), dtype="str")
        if (is_non_ascii := ~text.str.isascii()).any():
            # Normalize combining accents and no-break spaces, which look like the plain forms.
            text[is_non_ascii] = text[is_non_ascii].str.normalize("NFC").str.replace("\xa0", " ")
        return text.str.strip(" \t\r\n\0\u200b\u202f\ufeff"), codes

    def _join_list_cells(self) -> pa.ChunkedArray:
        try:
            return pc.binary_join(self.cells.cast(pa.list_(pa.string())), ";")
        except pa.ArrowException:
            return pa.chunked_array([[str(cell or "") for cell in self.cells.to_pylist()]])

    def filter_rows(self, mask: np.ndarray) -> Self:
        if mask.all():
            return self
        table = pa.table({"cells": self.cells})
        batches = (
            b
            for rows in iter_slices(len(mask))
            for b in table[rows].filter(mask[rows]).to_batches()
        )
        cells = collect_batches(batches, table.schema)["cells"]
        return replace(self, cells=cells, rows=filter_row_numbers(self.rows, mask))

    def match_rows(self, predicate: Callable[[pd.Series], pd.Series]) -> np.ndarray:
        """Return a row mask: `predicate` applied to each row's text."""
        values, codes = self.distinct
        return expand_mask(predicate(values).to_numpy(bool), codes)

    def is_in(self, texts: Sequence[str]) -> np.ndarray:
        """Return a mask of the rows whose text is in `texts`, ignoring case."""
        lowered = [text.strip().lower() for text in texts]
        return self.match_rows(lambda values: values.str.lower().isin(lowered))

    def reject_rows(self, mask: np.ndarray, message: str) -> None:
        """Raise a `CellError` that names the first row in `mask`, if there is one."""
        if mask.any():
            index, other_count = int(mask.argmax()), int(mask.sum()) - 1
            raise CellError(
                f"{self.file}, column {quote_value(self.header)}, row {self.rows[index]}"
                + (f" (and {other_count:,} more)" if other_count else "")
                + f": {quote_value(self.cells[index].as_py())} {message}",
                to_row_array(self.rows)[mask],
            )

    def reject_values(self, mask: pd.Series | np.ndarray, message: str) -> None:
        """Call `reject_rows` for a `mask` over the distinct values."""
        if mask.any():
            self.reject_rows(np.asarray(mask, bool)[self.distinct[1]], message)


def read_columns(
    sheet: Sheet, positions: list[int], row_limit: int | None = None
) -> tuple[list[SheetColumn], RowNumbers]:
    cells, rows = sheet.read(positions, row_limit)
    pairs = zip(positions, cells, strict=True)
    return [SheetColumn(sheet.name, sheet.headers[i], column, rows) for i, column in pairs], rows


def find_total_rows(ids: SheetColumn) -> np.ndarray:
    """Return a mask of the rows whose id is a label such as `Subtotal`, unless ids are names."""
    values, codes = ids.distinct
    if values[:1000].str.contains(r"[\d@]").mean() < 0.5:
        return np.zeros(len(codes), bool)
    return expand_mask(values.str.fullmatch(TOTAL_PATTERN).to_numpy(), codes)


def split_product_list(text: str) -> list[str]:
    tokens = re.split(r"[;,|]", text.strip().strip("[]"))
    return [name for token in tokens if (name := token.strip(" '\""))]


def to_row_array(rows: RowNumbers) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else np.asarray(rows)


def filter_row_numbers(rows: RowNumbers, mask: np.ndarray) -> np.ndarray:
    return map_chunks(lambda numbers, is_kept: to_row_array(numbers)[is_kept], rows, mask)


def expand_mask(mask: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `mask[codes]`. Most masks of a column's distinct values are empty."""
    return map_chunks(mask.take, codes) if mask.any() else np.zeros(len(codes), bool)


def parse_text(column: SheetColumn) -> pd.Categorical:
    return _build_categorical(*column.distinct)


def parse_ids(column: SheetColumn) -> pd.Categorical:
    values, codes = column.distinct
    is_too_long = values.str.len() > MAX_ID_LENGTH
    column.reject_values(is_too_long, f"is too long for an id: the limit is {MAX_ID_LENGTH}.")
    is_rounded = values.str.fullmatch(r"\d([.,]\d+)?[eE]\+[1-9]\d")
    if pa.types.is_float32(column.cells.type):
        is_rounded |= pd.to_numeric(values, errors="coerce").abs() > 2**24
    message = "is an id that was rounded by being stored as a number. Export this column as text."
    column.reject_values(is_rounded, message)
    values = values.str.replace(r'^="(.*)"$', r"\1", regex=True)
    if values.str.fullmatch(r"([1-9]\d{0,2}([, '\x{202f}]\d{3})*|0)?").all():
        values = values.str.replace(r"\D", "", regex=True)  # Formatted as numbers: 12,345.
    # Spreadsheets and pandas may write every value of an integer column with ".0".
    if values[values.str.fullmatch(r"-?[\d.,]+")].str.fullmatch(r"-?\d+[.,]0+").all():
        values = values.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    return _build_categorical(values, codes)


def parse_flags(column: SheetColumn) -> np.ndarray:
    """Return booleans. A blank is False."""
    is_true = column.is_in(_TRUE_TOKENS)
    is_invalid = ~is_true & ~column.is_in(FALSE_TOKENS)
    column.reject_rows(is_invalid, "is neither yes nor no. Use true or false, or 1 or 0.")
    return is_true


def _build_categorical(values: pd.Series, row_codes: np.ndarray) -> pd.Categorical:
    codes, names = pd.factorize(values.mask(values == ""))
    codes = map_chunks(codes.astype(_get_code_dtype(len(names))).take, row_codes)
    # The public constructor would copy every name to a Python string, to check that it is unique.
    dtype = pd.CategoricalDtype._from_fastpath(pd.Index(names), False)
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def _get_code_dtype(value_count: int) -> np.dtype:
    """Return the smallest signed type, as pandas does for the codes of a categorical."""
    return np.min_scalar_type(-value_count - 2)
