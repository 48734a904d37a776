"""Degree-preserving random rewiring."""

import numba
import numpy as np


class EdgeRewirer:
    """Swaps endpoints between edges of the same layer.

    Edges must be sorted by `layer` and join distinct pairs. Each node keeps its in-degree and
    out-degree per layer, or only their sum where `is_undirected`. No swap creates a self-loop or a
    duplicate pair, in either direction or in any layer.
    """

    def __init__(
        self,
        source: np.ndarray,
        target: np.ndarray,
        layer: np.ndarray,
        is_undirected: np.ndarray,
        seed: int,
    ) -> None:
        self.source, self.target = source.astype(np.int32), target.astype(np.int32)
        self._original_keys = _encode_pairs(self.source, self.target)
        self._is_undirected = is_undirected.astype(np.bool_)
        self._remaining_counts = np.searchsorted(layer, layer, side="right") - np.arange(len(layer))
        self._rng = np.random.default_rng(seed)
        # Degrees never change, so each node keeps one range of slots for its neighbours.
        ends = np.column_stack([self.source, self.target])
        order = np.argsort(ends.ravel(), kind="stable")
        self._slots = np.argsort(order).astype(np.int32).reshape(-1, 2)
        self._neighbours = ends[:, ::-1].ravel()[order]
        self._starts = np.append(0, np.bincount(ends.ravel()).cumsum())

    def shuffle_edges(self, rounds: int = 1) -> None:
        """Attempt one swap per edge, `rounds` times. A graph with no valid swap is unchanged.

        A round is a Fisher-Yates shuffle of each layer's targets that skips invalid swaps, so it
        moves nearly every edge of a sparse graph, and no reachable graph is favoured.
        """
        for _ in range(rounds):
            uniforms = self._rng.random(len(self.source))
            flip_mask = self._is_undirected & self._rng.integers(0, 2, len(uniforms), dtype=bool)
            edges = self.source, self.target, self._slots, self._remaining_counts
            _swap_endpoints(edges, self._starts, self._neighbours, uniforms, flip_mask)

    def compute_rewired_fraction(self) -> float:
        """Return the fraction of edges whose node pair is not in the original graph."""
        keys = _encode_pairs(self.source, self.target)
        is_original = np.isin(keys, self._original_keys, assume_unique=True)
        return float(1 - is_original.mean()) if len(is_original) else 0.0


def _encode_pairs(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.minimum(source, target).astype(np.int64) << 32 | np.maximum(source, target)


@numba.njit(cache=True)
def _swap_endpoints(
    edges: tuple,
    starts: np.ndarray,
    neighbours: np.ndarray,
    uniforms: np.ndarray,
    flip_mask: np.ndarray,
) -> None:
    """`slots[edge]` holds the edge's index in `neighbours` at its source, and at its target."""
    source, target, slots, remaining_counts = edges
    for edge in range(len(source)):
        if flip_mask[edge]:
            source[edge], target[edge] = target[edge], source[edge]
            slots[edge, 0], slots[edge, 1] = slots[edge, 1], slots[edge, 0]
    for edge in range(len(source)):
        other = edge + int(uniforms[edge] * remaining_counts[edge])
        a, b, c, d = source[edge], target[edge], source[other], target[other]
        if a == d or c == b:
            continue
        if _has_edge(starts, neighbours, a, d) or _has_edge(starts, neighbours, c, b):
            continue
        target[edge], target[other] = d, b
        slots[edge, 1], slots[other, 1] = slots[other, 1], slots[edge, 1]
        neighbours[slots[edge, 0]], neighbours[slots[edge, 1]] = d, a
        neighbours[slots[other, 0]], neighbours[slots[other, 1]] = b, c


@numba.njit(cache=True, inline="always")
def _has_edge(starts: np.ndarray, neighbours: np.ndarray, a: int, b: int) -> bool:
    """Scan the shorter neighbour list. It has fewer cache misses than a hash table of pairs."""
    node, other = (a, b) if starts[a + 1] - starts[a] <= starts[b + 1] - starts[b] else (b, a)
    is_found = False
    for slot in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
        is_found |= neighbours[slot] == other
    return is_found
