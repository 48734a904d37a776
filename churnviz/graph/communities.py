"""Louvain community detection and community statistics."""

import numpy as np
import pandas as pd

from churnviz.graph.louvain import run_louvain
from churnviz.graph.pair_counts import to_binary
from churnviz.graph.snapshot import ContactGraph


def detect_communities(
    graph: ContactGraph, resolution: float = 1.0, seed: int = 0, *, refine: bool = False
) -> np.ndarray:
    """Return each node's Louvain community, numbered from the largest; -1 if isolated.

    `refine` adds a node-moving phase at each level, which is slower and more accurate.
    """
    communities = np.full(graph.node_count, -1, dtype=np.int32)
    if not graph.degree.any():
        return communities
    nodes = np.flatnonzero(graph.degree)
    labels, _ = pd.factorize(
        run_louvain(to_binary(graph.adjacency), resolution, seed, refine)[nodes]
    )
    by_size = np.argsort(-np.bincount(labels), kind="stable")
    communities[nodes] = np.argsort(by_size)[labels]
    return communities


def summarize_communities(graph: ContactGraph, communities: np.ndarray) -> pd.DataFrame:
    """Return one row per community: `size`, and `inside` and `outside` edge counts."""
    community_count = int(communities.max(initial=-1)) + 1
    first, second = (communities[endpoints] for endpoints in graph.edges)
    is_internal = first == second
    size = np.bincount(communities[communities >= 0], minlength=community_count)
    internal_count = np.bincount(first[is_internal], minlength=community_count)
    external_ends = np.concatenate([first[~is_internal], second[~is_internal]])
    external_count = np.bincount(external_ends, minlength=community_count)
    return pd.DataFrame(
        {
            "community": np.arange(community_count, dtype=np.int32),
            "size": size,
            "inside": internal_count,
            "outside": external_count,
            "internal_share": internal_count / np.maximum(internal_count + external_count, 1),
            "density": internal_count / np.maximum(size * (size - 1) / 2, 1),
        }
    )


def count_community_edges(graph: ContactGraph, communities: np.ndarray) -> pd.DataFrame:
    """Count the edges (`ties`) between each connected pair of communities `low` < `high`."""
    first, second = (communities[endpoints] for endpoints in graph.edges)
    pairs = pd.DataFrame({"low": np.minimum(first, second), "high": np.maximum(first, second)})
    return pairs[first != second].groupby(["low", "high"]).size().reset_index(name="ties")
