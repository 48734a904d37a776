"""Reads delimited text files, detecting the encoding, the separator and the header."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse, islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy import chardet

from churnviz.data import input_tables
from churnviz.data.settings import FileMapping
from churnviz.data.sources import sheet
from churnviz.data.sources.sheet import Sheet, SheetCells, TextRows, check_limit, get_modal_width
from churnviz.data.spill import collect_batches
from churnviz.errors import InputError

_HEAD_BYTES = 2**25
_SEPARATORS = ",;\t| "
_SAMPLE_LINES = 5_000


def open_text_sheet(file: Path, name: str, mapping: FileMapping, header_keys: set[str]) -> Sheet:
    with pa.input_stream(file) as stream:
        head = stream.read(_HEAD_BYTES)
    if not (encoding := mapping.encoding or _detect_encoding(head)):
        raise InputError(f"{name} is not a text file. Save it as CSV, Parquet or xlsx.")
    text = head[: 2**20].decode(encoding, "replace").lstrip("\ufeff")
    if not text.strip():
        raise InputError(f"{name} is empty.")

    def parse_head(separator: str) -> tuple[TextRows, list[int]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        rows, line_ends = [], [0]
        # After an oversized cell, the earlier rows suffice here, and `read` reports it.
        with suppress(csv.Error):
            for row in islice(reader, sheet.HEAD_ROW_COUNT):
                rows.append(row)
                line_ends.append(reader.line_num)
        return rows, line_ends

    separator = mapping.separator or max(
        _SEPARATORS, key=lambda s: _score_separator(parse_head(s)[0], header_keys)
    )
    rows, line_ends = parse_head(separator)
    if not rows:
        raise InputError(f"{name} has a first line too long for a header.")
    start, headers = sheet.find_header(rows, mapping, header_keys)
    width = max(len(headers), get_modal_width(rows[start:])[0])
    check_limit(name, width, input_tables.MAX_COLUMNS, "columns")
    text_file = _DelimitedFile(file, name, encoding, separator, line_ends[start], width)
    is_certain = mapping.encoding or encoding.lower().startswith("utf")
    assumed_encoding = None if is_certain else encoding
    return Sheet(name, headers, text_file.read, separator, assumed_encoding, encoding=encoding)


def _detect_encoding(head: bytes) -> str | None:
    """Return chardet's best guess, or Windows-1252 if that more common code page fits as well."""
    if not (sample := _sample_text(head)):
        return "utf-8"
    era = chardet.EncodingEra.MODERN_WEB
    guesses = chardet.detect_all(sample, ignore_threshold=True, encoding_era=era)
    close = [g["encoding"] for g in guesses if g["confidence"] >= 0.9 * guesses[0]["confidence"]]
    return "Windows-1252" if close[0] == "Windows-1250" and "Windows-1252" in close else close[0]


def _sample_text(head: bytes) -> bytes:
    """Return the distinct non-ASCII words of `head`.

    chardet's models expect prose: given a table's digits and repeated values, they take "José"
    for Thai. The English prefix favours Windows-1252 where a few accents fit several code pages.
    """
    if b"\0" in head[:1024]:  # UTF-16, UTF-32 and binary data cannot be split into words.
        return head
    if head.isascii():
        return b""
    lines = islice(filterfalse(bytes.isascii, head.splitlines()), _SAMPLE_LINES)
    words = dict.fromkeys(filterfalse(bytes.isascii, re.findall(rb"[@-\xff]+", b" ".join(lines))))
    return b" ".join([b"client_id,time,amount", *words]) if words else b""


@dataclass(frozen=True)
class _DelimitedFile:
    file: Path
    name: str
    encoding: str
    separator: str
    skip_row_count: int
    column_count: int

    def read(self, positions: list[int], row_limit: int | None) -> SheetCells:
        ragged_rows: dict[int, list[str]] = {}

        def add_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            ragged_rows[row.number] = next(csv.reader([row.text], delimiter=self.separator))
            return "skip"

        schema, row_count = pa.schema((str(index), pa.string()) for index in positions), 0

        def iter_batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
            nonlocal row_count
            for batch in reader:
                self._reject_unclosed_quote(batch, row_count)
                yield batch.select(positions).cast(schema)
                row_count += len(batch)
                check_limit(self.name, row_count, input_tables.MAX_ROWS, "rows")
                if row_limit and row_count >= row_limit:
                    ragged_rows.clear()
                    break

        with sheet.translate_read_errors(self.name), self._open_reader(add_ragged_row) as reader:
            columns = collect_batches(iter_batches(reader), schema).columns
        first_row = self.skip_row_count + 1
        row_numbers = range(first_row, first_row + row_count + len(ragged_rows))
        if ragged_rows:
            columns = self._merge_ragged_rows(
                dict(zip(positions, columns, strict=True)), row_numbers, ragged_rows
            )
        return columns, row_numbers

    def _open_reader(self, on_ragged_row: Callable) -> pa.RecordBatchReader:
        names = [str(index) for index in range(self.column_count)]
        try:
            return pyarrow.csv.open_csv(
                self.file,
                # Arrow reports the row number of a ragged row only when single-threaded.
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=2**22,
                    skip_rows=self.skip_row_count,
                    column_names=names,
                    encoding=self.encoding.lower().removesuffix("-sig"),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged_row,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
            )
        except pa.ArrowInvalid as error:
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise
            return pa.RecordBatchReader.from_batches(pa.schema([]), [])

    def _reject_unclosed_quote(self, batch: pa.RecordBatch, row_offset: int) -> None:
        """Raise if a cell contains a complete row, which indicates an unclosed quotation mark."""
        separator = f"\\x{ord(self.separator):02x}"
        row_pattern = rf"[\r\n]([^\r\n]*{separator}){{{min(self.column_count - 1, 50)}}}"
        for column in batch.columns:
            content = column.buffers()[2]
            if content and b"\n" in content.to_pybytes():
                index = pc.index(pc.match_substring_regex(column, row_pattern), True).as_py()
                if index >= 0:
                    raise self._create_quote_error(self.skip_row_count + row_offset + index + 1)

    def _create_quote_error(self, row: int) -> InputError:
        return InputError(
            f"{self.name}, row {row}: a quotation mark is not closed, so the rows after it would "
            "be read as one cell."
        )

    def _merge_ragged_rows(
        self, columns: dict[int, pa.ChunkedArray], rows: range, ragged_rows: dict[int, list[str]]
    ) -> list[pa.ChunkedArray]:
        for row_number, cells in ragged_rows.items():
            if cells and "\n" in cells[-1]:
                raise self._create_quote_error(row_number)
            if any(cell.strip() for cell in cells[self.column_count :]):
                raise InputError(
                    f"{self.name}, row {row_number} has {len(cells)} cells where the others have "
                    f"{self.column_count}. Put values that hold '{self.separator}' in quotation "
                    "marks."
                )
        padded = list(zip_longest(*ragged_rows.values(), range(self.column_count), fillvalue=""))
        regular_rows = np.setdiff1d(np.arange(rows.start, rows.stop), list(ragged_rows))
        order = np.argsort(np.concatenate([regular_rows, list(ragged_rows)]))
        chunks = ([*c.chunks, pa.array(padded[i][:-1], pa.string())] for i, c in columns.items())
        return [pa.chunked_array(column).take(order) for column in chunks]


def _score_separator(rows: TextRows, header_keys: set[str]) -> tuple[int, int, int]:
    """Return a sort key: the count of recognized headers, then of rows with the modal width."""
    width, row_count = get_modal_width(rows)
    counts = (sheet.count_known_headers(row, header_keys) for row in rows[:50])
    is_regular = width > 1 and 2 * row_count >= sum(map(any, rows))
    return max(counts, default=0), row_count if is_regular else 0, -(width < 2)
