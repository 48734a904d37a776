"""Intermediate results that exceed `MAX_MEMORY_BYTES` go to memory-mapped temporary files.

The files have no name, so the system deletes them with their last array, even after a crash.
"""

import math
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike

from churnviz.data.memory_map import iter_slices, map_stream

MAX_MEMORY_BYTES = 2**25

_spill_directory: ContextVar[Path | None] = ContextVar("spill_directory", default=None)


@contextmanager
def spill_to(directory: Path) -> Iterator[None]:
    """Spill to `directory`, in place of the system's temporary directory."""
    with _spill_directory.set(directory):
        yield


def get_spill_directory() -> Path | None:
    return _spill_directory.get()


def allocate_zeros(shape: tuple[int, ...], dtype: DTypeLike, directory: Path) -> np.ndarray:
    """Return a writable array, which is backed by a file in `directory` if it is large."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= 4 * MAX_MEMORY_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(dir=directory) as stream:
        # A full disk raises OSError here. In a sparse file, it would kill the process later.
        for block in iter_slices(size, 2**22):
            stream.write(bytes(block.stop - block.start))
        return np.ndarray(shape, dtype, map_stream(stream, mmap.ACCESS_WRITE))


def concatenate_columns(
    chunks: Iterable[Mapping[str, np.ndarray]], max_row_count: int
) -> dict[str, np.ndarray]:
    """Concatenate the arrays of each name. There must be a chunk, which sets their dtypes."""
    chunks = iter(chunks)
    first = next(chunks)
    layouts = {name: (array.dtype, array.shape[1:]) for name, array in first.items()}
    row_sizes = {
        name: dtype.itemsize * math.prod(shape) for name, (dtype, shape) in layouts.items()
    }
    if max_row_count * sum(row_sizes.values()) <= MAX_MEMORY_BYTES:
        if not (others := list(chunks)):
            return dict(first)
        return {name: np.concatenate([c[name] for c in (first, *others)]) for name in layouts}

    page_counts = [-(-max_row_count * size // mmap.PAGESIZE) for size in row_sizes.values()]
    offsets = dict(zip(layouts, np.cumsum([0, *page_counts]) * mmap.PAGESIZE, strict=False))
    chunks, row_count = chain(iter([first]), chunks), 0
    del first
    with tempfile.TemporaryFile(dir=get_spill_directory()) as stream:
        stream.truncate(sum(page_counts) * mmap.PAGESIZE)
        for chunk in chunks:
            for name, (dtype, _) in layouts.items():
                stream.seek(offsets[name] + row_count * row_sizes[name])
                stream.write(
                    np.ascontiguousarray(chunk[name], dtype).reshape(-1).view(np.uint8).data
                )
            row_count += len(chunk[name])
            del chunk
        mapping = map_stream(stream, mmap.ACCESS_WRITE)
    return {
        name: np.ndarray((row_count, *shape), dtype, mapping, offsets[name])
        for name, (dtype, shape) in layouts.items()
    }


def concatenate_blocks(blocks: Iterable[np.ndarray], max_row_count: int) -> np.ndarray:
    return concatenate_columns(({"": block} for block in blocks), max_row_count)[""]


def map_chunks(
    function: Callable[..., np.ndarray], *columns: np.ndarray | pa.ChunkedArray | Sequence[int]
) -> np.ndarray:
    """Return `function(*columns)` for a row-wise `function`, with temporaries for one chunk."""
    row_count = len(columns[0])
    blocks = (function(*(column[rows] for column in columns)) for rows in iter_slices(row_count))
    return concatenate_blocks(blocks, row_count)


def filter_table(table: pd.DataFrame, mask: np.ndarray | pd.Series) -> pd.DataFrame:
    """Return `table[mask]` with a new index. The columns are NumPy arrays or categorical."""
    mask = np.asarray(mask)
    if mask.all():
        return table

    def filter_column(column: pd.Series) -> np.ndarray | pd.Categorical:
        if isinstance(values := column.array, pd.Categorical):
            codes = map_chunks(np.compress, mask, values.codes)
            return pd.Categorical.from_codes(codes, dtype=values.dtype, validate=False)
        return map_chunks(np.compress, mask, column.to_numpy())

    return pd.DataFrame({name: filter_column(table[name]) for name in table}, copy=False)


def collect_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    """Return `batches` as a table. It spills later than an array, since it has several columns."""
    batches, collected, size = iter(batches), [], 0
    for batch in batches:
        collected.append(batch)
        if (size := size + batch.nbytes) > 4 * MAX_MEMORY_BYTES:
            break
    else:
        return pa.Table.from_batches(collected, schema)
    with tempfile.TemporaryFile(dir=get_spill_directory()) as stream:
        with pa.ipc.new_stream(stream, schema) as writer:
            while collected:
                writer.write_batch(collected.pop(0))
            for batch in batches:
                writer.write_batch(batch)
        return pa.ipc.open_stream(pa.py_buffer(map_stream(stream))).read_all()
