"""Partitions: consecutive ranges of nodes, whose events a build holds one range at a time."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from churnviz.data.memory_map import release_mapped_pages

DEFAULT_PARTITION_COST = 2_000_000
NODE_COST = 30
"""A node's features take as much working memory as this many events."""


def split_nodes(event_counts: np.ndarray, partition_count: int | None = None) -> np.ndarray:
    """Return the bounds of at most `partition_count` ranges of indices, with similar costs.

    By default a range costs about `DEFAULT_PARTITION_COST` events.
    """
    if not len(event_counts):
        return np.array([0, 0])
    costs = np.cumsum(event_counts + NODE_COST)
    partition_count = min(partition_count or -(-costs[-1] // DEFAULT_PARTITION_COST), len(costs))
    limits = np.arange(1, partition_count) * (costs[-1] / partition_count)
    return np.unique([0, *costs.searchsorted(limits), len(costs)])


def iter_partitions(bounds: np.ndarray) -> Iterator[slice]:
    """Yield each range of `bounds`, and if there are several, release the mapped pages between."""
    for start, stop in pairwise(bounds.tolist()):
        yield slice(start, stop)
        if len(bounds) > 2:
            release_mapped_pages()
