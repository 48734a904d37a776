"""Reads a file that is not an input table, such as a campaign list, with the same parsers."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from churnviz.data.ingest.columns import TOTAL_PATTERN, find_total_rows, read_columns, to_row_array
from churnviz.data.ingest.headers import find_column_index
from churnviz.data.ingest.table_reader import parse_column
from churnviz.data.input_tables import ColumnKind, normalize_header
from churnviz.data.settings import FileMapping
from churnviz.data.sources.formats import open_sheets
from churnviz.errors import InputError


def read_standalone_file(
    file: Path | tuple[str, bytes],
    kinds: dict[str, ColumnKind],
    required: Sequence[str] = (),
    mapping: FileMapping | None = None,
) -> pd.DataFrame:
    """Return the columns of `kinds` that `file` has, and `row`, without empty and total rows.

    `file` may be (name, content). `attrs["ignored_columns"]` lists the other headers.
    """
    if isinstance(file, tuple):
        with TemporaryDirectory() as directory:
            temp_file = Path(directory) / (Path(file[0]).name.lstrip(".") or "upload")
            temp_file.write_bytes(file[1])
            return read_standalone_file(temp_file, kinds, required, mapping)
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    mapping = mapping or FileMapping()
    sheet = open_sheets(file, file.name, mapping, set(map(normalize_header, kinds)))[0]
    present = set(map(normalize_header, sheet.headers))
    names = [name for name in kinds if name in required or normalize_header(name) in present]
    columns, rows = read_columns(sheet, [find_column_index(sheet, name) for name in names])
    mask = ~np.all([column.is_in([""]) for column in columns], axis=0)
    is_incomplete = np.any(
        [c.is_in([""]) for n, c in zip(names, columns, strict=True) if n in required], axis=0
    )
    for name, column in zip(names, columns, strict=True):
        mask &= ~(is_incomplete & column.match_rows(lambda v: v.str.fullmatch(TOTAL_PATTERN)))
        if name == "client_id":
            mask &= ~find_total_rows(column)
    # A total without a label: the last row has only numbers.
    labels = [c.is_in([""]) for n, c in zip(names, columns, strict=True) if kinds[n] != "number"]
    if mask.sum() > 2 and len(labels) > 1:
        last = np.flatnonzero(mask)[-1]
        mask[last] = not all(is_blank[last] for is_blank in labels)
    table, fallbacks = {}, (lambda: None, lambda: sheet.default_decimal)
    for name, column in zip(names, columns, strict=True):
        if name in required:
            column.reject_rows(mask & column.is_in([""]), "is empty.")
        values = pd.Series(parse_column(column.filter_rows(mask), kinds[name], mapping, *fallbacks))
        table[name] = values.astype("str") if values.dtype == "category" else values
    frame = pd.DataFrame({**table, "row": to_row_array(rows)[mask]})
    keys = set(map(normalize_header, kinds))
    frame.attrs["ignored_columns"] = [
        h for h in sheet.headers if h and normalize_header(h) not in keys
    ]
    return frame
