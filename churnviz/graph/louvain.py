"""The Louvain method on a sparse adjacency matrix, single-threaded and reproducible for a seed."""

import numba
import numpy as np
from scipy import sparse


def run_louvain(
    adjacency: sparse.csr_array, resolution: float, seed: int, refine: bool
) -> np.ndarray:
    """Return a community label for each node of the symmetric, weighted `adjacency`.

    With `refine`, the nodes of each level move again after the coarser levels have been merged.
    """
    rng = np.random.default_rng(seed)

    def move_nodes(graph: sparse.csr_array, labels: np.ndarray) -> None:
        volumes = graph.sum(axis=1).astype(np.float64)
        _move_nodes(
            (graph.indptr.astype(np.int64), graph.indices.astype(np.int32, copy=False), graph.data),
            volumes,
            np.bincount(labels, volumes, len(labels)),
            resolution / volumes.sum(),
            rng.permutation(np.flatnonzero(volumes)),
            labels,
        )

    def find_labels(graph: sparse.csr_array) -> np.ndarray:
        labels = np.arange(graph.shape[0], dtype=np.int32)
        move_nodes(graph, labels)
        is_used = np.bincount(labels, minlength=len(labels)) > 0
        if is_used.all():
            return labels
        labels = (is_used.cumsum(dtype=np.int32) - 1)[labels]
        labels = find_labels(_merge_nodes(graph, labels))[labels]
        if refine:
            move_nodes(graph, labels)
        return labels

    return find_labels(adjacency)


def _merge_nodes(graph: sparse.csr_array, labels: np.ndarray) -> sparse.csr_array:
    """Return the graph of communities. The diagonal holds each one's internal weight."""
    shape = len(labels), labels.max() + 1
    by_label = sparse.csr_array((graph.data, labels[graph.indices], graph.indptr), shape)
    offsets = np.arange(len(labels) + 1, dtype=np.int32)
    membership = sparse.csr_array((np.ones(len(labels), np.float32), labels, offsets), shape)
    return membership.T.tocsr() @ by_label


@numba.njit(cache=True, nogil=True)
def _move_nodes(
    graph: tuple,
    volumes: np.ndarray,
    community_volumes: np.ndarray,
    penalty: float,
    queue: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Move each queued node to the community with the highest modularity gain.

    A move queues only the node's neighbours again, as in Traag, Waltman and van Eck (2019).
    """
    indptr, indices, weights = graph
    is_idle = np.zeros(len(labels), np.bool_)
    shared_weights, candidates = np.zeros(len(labels), np.float32), np.zeros(len(labels), np.int32)
    head, pending_count = 0, len(queue)
    while pending_count:
        node = queue[head]
        head, pending_count, is_idle[node] = (head + 1) % len(queue), pending_count - 1, True
        candidate_count = 0
        for edge in range(indptr[node], indptr[node + 1]):
            if indices[edge] != node:
                label = labels[indices[edge]]
                if shared_weights[label] == 0:
                    candidates[candidate_count] = label
                    candidate_count += 1
                shared_weights[label] += weights[edge]
        current = best = labels[node]
        community_volumes[current] -= volumes[node]
        cost = penalty * volumes[node]
        # The margin keeps rounding errors from moving a node back and forth.
        best_gain = shared_weights[current] - cost * community_volumes[current] + 1e-7
        for index in range(candidate_count):
            label = candidates[index]
            gain = shared_weights[label] - cost * community_volumes[label]
            if gain > best_gain:
                best, best_gain = label, gain
            shared_weights[label] = 0
        community_volumes[best] += volumes[node]
        if best != current:
            labels[node] = best
            for edge in range(indptr[node], indptr[node + 1]):
                neighbour = indices[edge]
                if is_idle[neighbour] and labels[neighbour] != best:
                    queue[(head + pending_count) % len(queue)] = neighbour
                    pending_count, is_idle[neighbour] = pending_count + 1, False
