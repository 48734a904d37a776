"""GraphSAGE's inputs at one cutoff: each node's and its neighbours' features, and its top edges."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from churnviz.data.partitions import iter_partitions, split_nodes
from churnviz.data.spill import concatenate_blocks
from churnviz.features.block import apply_signed_log1p
from churnviz.graph.pair_counts import list_rows

NEIGHBOUR_COUNT = 6
_BATCH_SIZE = 2_048
"""The rows of a batch fit in the processor's cache."""


def iter_graph_features(
    adjacency: sparse.csr_array, values: np.ndarray, partition_count: int | None = None
) -> Iterator[np.ndarray]:
    """Yield blocks of [clients then products, 2 * feature]: the node's signed-log `values`, then
    its neighbours' mean. A product's own values are 0."""
    node_count, width = adjacency.shape[0], values.shape[1]
    bounds = split_nodes(np.diff(adjacency.indptr), partition_count)

    def iter_batches() -> Iterator[slice]:
        for nodes in iter_partitions(bounds):
            for start in range(nodes.start, max(nodes.stop, 1), _BATCH_SIZE):
                yield slice(start, min(start + _BATCH_SIZE, nodes.stop))

    def compute_logs(rows: slice) -> np.ndarray:
        logs = np.zeros((rows.stop - rows.start, width), np.float32)
        logs[: len(values[rows])] = apply_signed_log1p(values[rows])
        logs[~np.isfinite(logs)] = 0
        return logs

    log_values = concatenate_blocks(map(compute_logs, iter_batches()), node_count)
    strength = np.maximum(adjacency.sum(axis=1), 1e-9)[:, None]
    for rows in iter_batches():
        means = adjacency[rows] @ log_values / strength[rows]
        yield round_to_float16(np.hstack([log_values[rows], means], dtype=np.float32))


def round_to_float16(values: np.ndarray) -> np.ndarray:
    """Round finite float32 `values` within float16's range. `astype` takes four times as long."""
    # The factor converts the exponent's bias from 127 to 15. 13 bits of the mantissa are dropped.
    bits = (values * np.float32(2**-112)).view(np.uint32)
    return ((bits + 0x1000) >> 13 | bits >> 16 & 0x8000).astype(np.uint16).view(np.float16)


def find_top_neighbours(adjacency: sparse.csr_array, client_count: int) -> np.ndarray:
    """Return [client, NEIGHBOUR_COUNT]: the strongest neighbours' indices, padded with -1."""
    top_neighbours = np.full((client_count, NEIGHBOUR_COUNT), -1, np.int32)
    for rows in iter_partitions(split_nodes(np.diff(adjacency.indptr[: client_count + 1]))):
        edges = adjacency[rows]
        source = list_rows(edges)
        # The bits of positive floats sort like their values.
        keys = (source.astype(np.int64) << 32) - edges.data.view(np.int32)
        rank = np.arange(len(source)) - edges.indptr[source]
        is_selected = rank < NEIGHBOUR_COUNT
        selected = np.argsort(keys, kind="stable")[is_selected]
        top_neighbours[rows][source[is_selected], rank[is_selected]] = edges.indices[selected]
    return top_neighbours
