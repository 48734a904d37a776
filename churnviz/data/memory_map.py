"""Memory-mapped arrays and tables, which all processes of a build share."""

import mmap
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.lib import format as npy

CHUNK_ROW_COUNT = 2**20
"""The number of events that a pass over an event table holds at a time."""

_mappings: weakref.WeakSet[Any] = weakref.WeakSet()


def open_array(file: Path) -> np.ndarray:
    """Map a .npy file. The array must not be modified: see `release_mapped_pages`."""
    # Copy-on-write, since numba would compile everything a second time for read-only arrays.
    array = np.load(file, mmap_mode="c")
    _mappings.add(array.base)
    return np.asarray(array)


def map_stream(stream: IO[bytes], access: int = mmap.ACCESS_READ) -> mmap.mmap:
    """Map the whole of an open file. The mapping outlives `stream`."""
    stream.flush()
    _mappings.add(mapping := mmap.mmap(stream.fileno(), 0, access=access))
    return mapping


def release_mapped_pages() -> None:
    """Remove the mapped files' pages from this process's resident set. The next access rereads
    them from the page cache. Windows has no such call, and trims the resident set by itself."""
    for mapping in list(_mappings) if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)


def iter_slices(row_count: int, chunk_size: int | None = None) -> Iterator[slice]:
    """Yield at least one slice, and release the mapped pages after each if there are several."""
    chunk_size = chunk_size or CHUNK_ROW_COUNT
    for start in range(0, max(row_count, 1), chunk_size):
        yield slice(start, min(start + chunk_size, row_count))
        if row_count > chunk_size:
            release_mapped_pages()


def iter_chunks(table: pd.DataFrame, node_count: int = 0) -> Iterator[pd.DataFrame]:
    """Yield `table` in chunks of at least `node_count` rows, so that per-node work in each chunk
    keeps a pass linear."""
    for rows in iter_slices(len(table), max(CHUNK_ROW_COUNT, node_count)):
        yield table.iloc[rows]


def count_values(indices: np.ndarray, length: int) -> np.ndarray:
    """Return `np.bincount`, which would copy `indices` to int64. Index -1 is skipped."""
    counts = np.zeros(length + 1, np.int64)
    for rows in iter_slices(len(indices)):
        np.add.at(counts, indices[rows], 1)
    return counts[:-1]


def save_mappable_table(table: pd.DataFrame, file: Path) -> None:
    """Write each column as one chunk and keep NaN as NaN, so that reading is zero-copy."""
    columns = {
        # Arrow packs booleans into bits, which every reader would have to unpack.
        name: pa.Bool8Array.from_numpy(np.ascontiguousarray(column))
        if column.dtype == bool
        else pa.array(column, from_pandas=column.dtype.kind != "f")
        for name, column in table.items()
    }
    contiguous = pa.table(columns).combine_chunks()
    with pa.ipc.new_file(file, contiguous.schema) as writer:
        writer.write_table(contiguous)


def map_table(file: Path) -> pd.DataFrame:
    with file.open("rb") as stream:
        buffer = pa.py_buffer(map_stream(stream))
    table = pa.ipc.open_file(buffer).read_all()
    flags = {i: field.name for i, field in enumerate(table.schema) if field.type == pa.bool8()}
    for index, name in flags.items():
        storage = pa.chunked_array([chunk.storage for chunk in table[index].chunks], pa.int8())
        table = table.set_column(index, name, storage)
    frame = table.to_pandas(split_blocks=True)
    for name in flags.values():
        frame[name] = pd.Series(frame[name].to_numpy().view(bool), copy=False)
    return frame


def append_array(path: Path, block: np.ndarray) -> None:
    """Append the rows of `block` to a .npy file, which is created if it does not exist.

    Unlike with a mapped file, a full disk raises OSError.
    """
    with path.open("r+b" if path.exists() else "w+b") as stream:
        row_count = len(block)
        if stream.read(npy.MAGIC_LEN):
            row_count += npy.read_array_header_1_0(stream)[0][0]
        # NumPy pads the header, so that its length does not depend on the row count.
        header = {"descr": block.dtype.str, "fortran_order": False}
        stream.seek(0)
        npy.write_array_header_1_0(stream, header | {"shape": (row_count, *block.shape[1:])})
        stream.seek(0, 2)
        stream.write(np.ascontiguousarray(block).data)


def write_array_blocks(path: Path, blocks: Iterable[np.ndarray]) -> None:
    """Concatenate `blocks` into a .npy file. Memory holds one block at a time."""
    path.unlink(missing_ok=True)
    for block in blocks:
        append_array(path, block)
