"""Sorts an event table by all of its columns, so that the order of a file's rows has no effect."""

from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.data import memory_map, spill
from churnviz.data.sql import connect_duckdb

MAX_MEMORY_ROW_COUNT = 4_000_000
MAX_LEXSORT_ROW_COUNT = 30_000
"""Below this, connecting to DuckDB takes longer than NumPy's sort."""
_DUCKDB_SETTINGS: dict[str, str | int] = {"memory_limit": "1GB", "threads": 2}

type _Columns = dict[str, np.ndarray]


def sort_rows(**columns: np.ndarray) -> pd.DataFrame:
    """Return `columns` as a table sorted by all of them in order.

    The first must be the time, and the second a node.
    """
    time, node, *_ = columns.values()
    if len(time) > MAX_MEMORY_ROW_COUNT:
        return pd.DataFrame(_sort_externally(columns), copy=False)
    keys = (time - time[:1]) * (int(node.max(initial=0)) + 1) + node
    order, keys = _sort_keys(keys)
    ordered = {name: column.take(order) for name, column in columns.items()}
    # Only rows that share their time and node with another can still be out of order.
    is_tied = np.diff(keys) == 0
    if is_tied.any():
        rows = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
        tied = {name: column[rows] for name, column in ordered.items()}
        for name, column in _sort_tied_rows(tied).items():
            ordered[name][rows] = column
    return pd.DataFrame(ordered, copy=False)


def _sort_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of `keys`, and the sorted keys."""
    index_bits = len(keys).bit_length()
    if int(np.abs(keys).max(initial=0)).bit_length() + index_bits > 63:
        return (order := np.argsort(keys)), keys[order]
    # With the index in its lowest bits, `sort` does the work of the slower `argsort`.
    packed = np.sort(keys << index_bits | np.arange(len(keys)))
    return packed & (1 << index_bits) - 1, packed >> index_bits


def _sort_tied_rows(columns: _Columns) -> _Columns:
    arrays = list(columns.values())
    if len(arrays[0]) > MAX_LEXSORT_ROW_COUNT:
        return _sort_externally(columns)
    order = np.lexsort(arrays[::-1])
    return {name: column[order] for name, column in columns.items()}


def _sort_externally(columns: _Columns) -> _Columns:
    """Sort with DuckDB, which spills to the spill directory beyond its memory limit."""
    table = pa.table(columns)
    with (
        TemporaryDirectory(prefix="churnviz-sort-", dir=spill.get_spill_directory()) as directory,
        connect_duckdb(temp_directory=directory, **_DUCKDB_SETTINGS) as database,
    ):
        rows = database.from_arrow(table).order(", ".join(f"#{i + 1}" for i in range(len(columns))))
        chunks = (
            {
                n: c.to_numpy(zero_copy_only=False)
                for n, c in zip(columns, batch.columns, strict=True)
            }
            for batch in rows.to_arrow_reader(memory_map.CHUNK_ROW_COUNT)
        )
        return spill.concatenate_columns(chunks, len(table))
