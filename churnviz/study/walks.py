"""First-order weighted random walks, with O(1) steps by alias sampling."""

import numba
import numpy as np
from scipy import sparse


class RandomWalker:
    """Samples walks on a graph in which every node has an edge."""

    def __init__(self, graph: sparse.csr_array) -> None:
        self.starts, self.ends = graph.indptr.astype(np.int64), graph.indices.astype(np.int32)
        if not np.diff(self.starts).all():
            raise ValueError("A walk cannot leave a node that has no edge.")
        self.accept, self.alias = build_alias_tables(self.starts, graph.data.astype(np.float64))

    def sample_walks(self, length: int, rng: np.random.Generator) -> np.ndarray:
        """Return [walk, step]: one walk from each node, in random order."""
        walks = np.empty((len(self.starts) - 1, length), np.int32)
        walks[:, 0] = rng.permutation(len(walks))
        _fill_walks((self.starts, self.ends, self.accept, self.alias), walks, rng)
        return walks


@numba.njit(cache=True)
def build_alias_tables(starts: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Build Vose's alias tables for each slice of `weights` that `starts` delimits.

    To sample, pick an index of the slice uniformly, return it with probability `accept`, and
    otherwise return its `alias`.
    """
    accept, alias = np.ones(len(weights)), np.arange(len(weights))
    stack = np.empty(np.diff(starts).max(), np.int64)
    for first, stop in zip(starts[:-1], starts[1:]):  # noqa: B905, RUF007
        accept[first:stop] = weights[first:stop] * ((stop - first) / weights[first:stop].sum())
        # One array holds two stacks: small entries from the bottom, large from the top.
        small_top, large_top = 0, len(stack)
        for index in range(first, stop):
            if accept[index] < 1:
                stack[small_top] = index
                small_top += 1
            else:
                large_top -= 1
                stack[large_top] = index
        while small_top > 0 and large_top < len(stack):
            small, large = stack[small_top - 1], stack[large_top]
            alias[small] = large
            accept[large] -= 1 - accept[small]
            if accept[large] < 1:
                stack[small_top - 1] = large
                large_top += 1
            else:
                small_top -= 1
    return accept, alias


@numba.njit(cache=True)
def _fill_walks(graph: tuple, walks: np.ndarray, rng: np.random.Generator) -> None:
    starts, ends, accept, alias = graph
    for walk in walks:
        for step in range(1, len(walk)):
            node = walk[step - 1]
            # The integer part of `draw` picks the index, and its fraction decides on the alias.
            draw = rng.random() * (starts[node + 1] - starts[node])
            index = starts[node] + int(draw)
            walk[step] = ends[index if draw - int(draw) < accept[index] else alias[index]]
