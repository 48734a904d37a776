"""Rewrites an uploaded file with some rows removed and some cells replaced, in its own format."""

import csv
import io
import json
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xlsxwriter
from fsspec.compression import compr
from python_calamine import SheetVisibleEnum

from churnviz.data.id_redaction import IdRedactor, decode_dictionary, encode_like
from churnviz.data.sources import archives
from churnviz.data.sources.discovery import WORKBOOK_SUFFIXES
from churnviz.data.sources.formats import open_workbook
from churnviz.workspace.erasure.databases import has_client, has_id_token
from churnviz.workspace.erasure.documents import redact_document, redact_file
from churnviz.workspace.erasure.names import redact_sheet_title
from churnviz.workspace.erasure.parquet_tables import redact_metadata, rewrite_parquet
from churnviz.workspace.erasure.upload_sheets import SheetKey, is_packed, iter_unpacked_files

_MESSAGE_SUFFIXES = (".jsonl", ".ndjson")
_TIME_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss"}


@dataclass
class SheetEdits:
    """Row numbers are 1-based, as in `Sheet.read`."""

    encoding: str | None
    separator: str | None
    """Like `encoding`, None unless the file is delimited text."""
    first_row: int | None
    """The first row after the header, or None if there is none."""
    removed_rows: set[int] = field(default_factory=set)
    cells: dict[int, dict[int, object]] = field(default_factory=dict)
    """The new value by row number and column position. None clears a cell."""


@dataclass(frozen=True)
class UploadWriter:
    edits: dict[SheetKey, SheetEdits]
    redactor: IdRedactor

    def is_affected(self, file: Path, key: SheetKey) -> bool:
        """Return whether `write_file` would change the content of `file`."""
        edits = (item for name, item in self.edits.items() if name[: len(key)] == key)
        return any(item.removed_rows or item.cells for item in edits) or any(
            self._has_other_text(leaf, leaf_key)
            # An archive stores its members' names, and a gzip header the file's own.
            or (leaf != file and any(self.redactor.redact_file_name(n) != n for n in leaf_key))
            for leaf, leaf_key in iter_unpacked_files(file, key)
        )

    def write_file(self, source: Path, target: Path, key: SheetKey) -> None:
        suffix = source.suffix.lower()
        if is_packed(source):
            self._write_packed_file(source, target, key)
        elif suffix in WORKBOOK_SUFFIXES:
            self._write_workbook(source, target, key)
        elif suffix == ".parquet":
            self._write_parquet(source, target, self.edits[key])
        elif key in self.edits:
            self._write_text_table(source, target, self.edits[key])
        elif suffix in _MESSAGE_SUFFIXES:
            target.write_bytes(b"".join(self._iter_messages(source)))
        else:
            redact_file(source, target, self.redactor)

    def _has_other_text(self, file: Path, key: SheetKey) -> bool:
        """Return whether the unpacked `file` has an id outside the rows of its tables."""
        suffix, texts = file.suffix.lower(), []
        if suffix in _MESSAGE_SUFFIXES:
            return b"".join(self._iter_messages(file)) != file.read_bytes()
        if suffix in WORKBOOK_SUFFIXES:  # Titles, comments, pivot caches and unused strings.
            with open_workbook(file) as workbook:
                if any(redact_sheet_title(t, self.redactor) != t for t in workbook.sheet_names):
                    return True
            with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
                names = (name for name in archive.namelist() if "worksheets/" not in name)
                texts = [archive.read(name).decode(errors="replace") for name in names]
            texts = [text for part in texts for text in re.findall(r">([^<]*[^\W\d][^<]*)<", part)]
        elif key in self.edits and suffix == ".parquet":
            return redact_metadata(schema := pq.read_schema(file), self.redactor) is not schema
        elif key in self.edits:
            edits = self.edits[key]
            with _open_text(file, "r", edits.encoding) as lines:
                texts = list(islice(lines, edits.first_row and edits.first_row - 1))
        else:
            return redact_file(file, None, self.redactor)
        return any(self.redactor.redact_text(text) != text for text in texts)

    def _iter_messages(self, file: Path) -> Iterator[bytes]:
        for line in file.read_bytes().splitlines(keepends=True):
            text = line.decode(errors="surrogateescape")
            try:
                is_removed = has_client(dict(json.loads(line)), self.redactor)
            except ValueError, TypeError:
                is_removed = has_id_token(text, self.redactor.ids)
            if not is_removed:
                new_text = redact_document(text, self.redactor)
                yield (
                    line if new_text == text else new_text.rstrip().encode(errors="replace") + b"\n"
                )

    def _write_text_table(self, source: Path, target: Path, edits: SheetEdits) -> None:
        """Copy every unaffected record verbatim, with its quoting and line ending."""
        encoding, separator = edits.encoding, edits.separator or ","
        with (
            _open_text(source, "r", encoding) as lines,
            _open_text(target, "w", encoding) as output,
        ):
            header_lines = islice(lines, edits.first_row and edits.first_row - 1)
            output.writelines(map(self.redactor.redact_text, header_lines))
            record_lines: list[str] = []

            def iter_lines() -> Iterator[str]:
                for line in lines:
                    record_lines.append(line)
                    yield line

            records = csv.reader(iter_lines(), delimiter=separator)
            for number, record in enumerate(records, edits.first_row or 1):
                if number in edits.removed_rows:
                    pass
                elif cells := edits.cells.get(number):
                    ending = record_lines[-1][len(record_lines[-1].rstrip("\r\n")) :]
                    values = [cells.get(index, text) for index, text in enumerate(record)]
                    buffer = io.StringIO()
                    csv.writer(buffer, delimiter=separator).writerow(values)
                    output.write(buffer.getvalue().removesuffix("\r\n") + ending)
                else:
                    output.writelines(record_lines)
                record_lines.clear()

    def _write_parquet(self, source: Path, target: Path, edits: SheetEdits) -> None:
        first_row = 1

        def edit_rows(table: pa.Table) -> pa.Table:
            nonlocal first_row
            numbers = np.arange(first_row, first_row := first_row + len(table))
            edited_numbers = numbers[np.isin(numbers, list(edits.cells))].tolist()
            for index, (name, column) in enumerate(zip(table.schema, table.columns, strict=True)):
                if rows := [number for number in edited_numbers if index in edits.cells[number]]:
                    values = decode_dictionary(column)
                    new = pa.array([edits.cells[row][index] for row in rows]).cast(values.type)
                    values = pc.replace_with_mask(values, pa.array(np.isin(numbers, rows)), new)
                    table = table.set_column(index, name, encode_like(values, column.type))
            return table.filter(~np.isin(numbers, list(edits.removed_rows)))

        rewrite_parquet(source, target, edit_rows, self.redactor)

    def _write_workbook(self, source: Path, target: Path, key: SheetKey) -> None:
        """Write the values of every sheet as xlsx, without formulas, styles or comments."""
        options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
        with open_workbook(source) as original, xlsxwriter.Workbook(target, options) as workbook:
            formats = {t: workbook.add_format({"num_format": f}) for t, f in _TIME_FORMATS.items()}
            for metadata in original.sheets_metadata:
                sheet = workbook.add_worksheet(redact_sheet_title(metadata.name, self.redactor))
                if metadata.visible == SheetVisibleEnum.Visible:
                    sheet.activate()
                else:
                    sheet.hide()
                if not (edits := self.edits.get((*key, metadata.name))):
                    continue
                cells = original.get_sheet_by_name(metadata.name, load_merged_cells=False)
                rows = cells.to_python(skip_empty_area=False)
                kept = (pair for pair in enumerate(rows, 1) if pair[0] not in edits.removed_rows)
                for row_index, (number, row) in enumerate(kept):
                    for index, cell in enumerate(row):
                        value = edits.cells.get(number, {}).get(index, cell)
                        if isinstance(value, str) and value:
                            is_header = number < (edits.first_row or len(rows) + 1)
                            text = self.redactor.redact_text(value) if is_header else value
                            sheet.write_string(row_index, index, text)
                        else:
                            sheet.write(row_index, index, value, formats.get(type(value)))

    def _write_packed_file(self, source: Path, target: Path, key: SheetKey) -> None:
        redact_name = self.redactor.redact_file_name
        with TemporaryDirectory(prefix="churnviz-") as directory:

            def unpack_member(member: str | None) -> Path:
                copy = Path(directory, Path(member or source.stem).name)
                archives.unpack_file(source, member, copy)
                member_key = (*key, member) if member else key
                if self.is_affected(copy, member_key):
                    edited = copy.with_name(f"{copy.name}.tmp")
                    self.write_file(copy, edited, member_key)
                    edited.replace(copy)
                return copy

            if source.suffix.lower() == ".zip":
                with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as zip_file:
                    for member in archives.list_members(source, include_hidden=True):
                        zip_file.write(unpack_member(member), redact_name(member))
                return
            if archives.is_archive(source):
                content = Path(directory, ".tar")
                with tarfile.open(content, "w") as tar_file:
                    for member in archives.list_members(source, include_hidden=True):
                        tar_file.add(unpack_member(member), redact_name(member))
            else:
                content = unpack_member(None)
            compress = compr[archives.get_compression(source)]
            with (
                content.open("rb") as plain,
                target.open("wb") as raw,
                compress(raw, mode="wb") as output,
            ):
                shutil.copyfileobj(plain, output)


def _open_text(file: Path, mode: str, encoding: str | None) -> IO[str]:
    return file.open(mode, encoding=encoding, errors="surrogateescape", newline="")
