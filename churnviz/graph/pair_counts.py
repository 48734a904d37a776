"""Aggregates events into sparse matrices, with memory for the distinct pairs and one chunk."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse


def count_pairs(rows: ArrayLike, columns: ArrayLike, shape: tuple[int, int]) -> sparse.csr_array:
    """Return the number of times that each (row, column) occurs, as float32."""
    # Sorting packed keys is several times faster than SciPy's conversion from coordinates.
    column_bits = int(shape[1]).bit_length()
    keys = np.asarray(rows, np.int64) << column_bits | np.asarray(columns)
    keys.sort()
    is_first = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:-1])
    bounds = np.flatnonzero(is_first)
    keys = keys[bounds[:-1]]
    dtype = sparse.get_index_dtype(maxval=max(*shape, len(keys)))
    indptr = np.zeros(shape[0] + 1, dtype)
    np.cumsum(np.bincount(keys >> column_bits, minlength=shape[0]), out=indptr[1:])
    indices = (keys & (1 << column_bits) - 1).astype(dtype)
    return sparse.csr_array((np.diff(bounds).astype(np.float32), indices, indptr), shape)


def sum_matrices(
    matrices: Iterable[sparse.csr_array], shape: tuple[int, int], dtype: DTypeLike = np.float32
) -> sparse.csr_array:
    """Add `matrices`. Only operands of similar size are added, so the time is O(n log n)."""
    stack: list[sparse.csr_array] = []
    for matrix in matrices:
        stack.append(matrix)
        while len(stack) > 1 and stack[-2].nnz <= 2 * stack[-1].nnz:
            stack.append(stack.pop() + stack.pop())
    while len(stack) > 1:
        stack.append(stack.pop() + stack.pop())
    return stack[0] if stack else sparse.csr_array(shape, dtype=dtype)


def list_rows(matrix: sparse.csr_array) -> np.ndarray:
    """Return the row index of each stored value."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def to_binary(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return `matrix` with 1 for each stored value. The index arrays are shared."""
    ones = np.ones(matrix.nnz, np.float32)
    return sparse.csr_array((ones, matrix.indices, matrix.indptr), shape=matrix.shape)
