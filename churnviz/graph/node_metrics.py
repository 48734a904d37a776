"""Structural node metrics: degree, reciprocity, PageRank, clustering and community size."""

import numba
import numpy as np
import pandas as pd

from churnviz.graph.communities import summarize_communities
from churnviz.graph.snapshot import ContactGraph

DAMPING = 0.85


def compute_node_metrics(graph: ContactGraph, communities: np.ndarray) -> pd.DataFrame:
    """Return one row per node. An isolated node has zeros and the lowest PageRank."""
    summary = summarize_communities(graph, communities)
    sent, node_count = graph.event_counts, graph.node_count
    mutual_counts = np.diff(sent.indptr) + np.bincount(sent.indices, minlength=node_count)
    mutual_counts -= graph.degree
    columns = {
        "degree": graph.degree,
        "weighted_degree": graph.weighted_degree,
        "reciprocity": mutual_counts / np.maximum(graph.degree, 1),
        "pagerank": compute_pagerank(graph),
        "clustering": compute_clustering(graph),
        # Community -1 indexes the appended zero.
        "community_size": np.append(summary["size"], 0)[communities],
        "community_density": np.append(summary["density"], 0)[communities],
    }
    return pd.DataFrame(columns, dtype=np.float32)


def compute_pagerank(graph: ContactGraph) -> np.ndarray:
    """Compute PageRank along the direction of link events, scaled to a mean of 1."""
    rank = np.ones(graph.node_count, dtype=np.float32)
    if not graph.event_counts.nnz:
        return rank
    out_weight = DAMPING / np.maximum(graph.event_counts.sum(axis=1), 1)
    incoming = graph.event_counts.T
    for _ in range(100):
        inflow = incoming @ (rank * out_weight)
        previous, rank = rank, inflow + (1 - inflow.mean())
        if np.abs(rank - previous).mean() < 1e-5:
            break
    return rank


def compute_clustering(graph: ContactGraph) -> np.ndarray:
    """Compute each node's local clustering coefficient."""
    degree, adjacency = graph.degree, graph.adjacency
    # Directing each edge towards the higher degree bounds the work at hubs.
    rank = np.argsort(np.argsort(degree, kind="stable")).astype(np.int32)
    is_upward = np.repeat(rank, degree) < rank[adjacency.indices]
    indptr = np.flatnonzero(is_upward).searchsorted(adjacency.indptr)
    triangle_counts = _count_triangles(indptr, adjacency.indices[is_upward])
    return 2 * triangle_counts / np.maximum(degree * (degree - 1.0), 1)


@numba.njit(cache=True, nogil=True)
def _count_triangles(indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return each node's triangle count in an acyclic directed graph."""
    counts, marks = np.zeros(len(indptr) - 1, np.int64), np.zeros(len(indptr) - 1, np.int32)
    for node in range(len(counts)):
        for edge in range(indptr[node], indptr[node + 1]):
            marks[indices[edge]] = node + 1
        for edge in range(indptr[node], indptr[node + 1]):
            second = indices[edge]
            for next_edge in range(indptr[second], indptr[second + 1]):
                if marks[indices[next_edge]] == node + 1:
                    counts[node] += 1
                    counts[second] += 1
                    counts[indices[next_edge]] += 1
    return counts
