"""Passes over all activity events that hold one chunk or one partition of them at a time."""

from collections.abc import Iterator

import numpy as np

from churnviz.data import partitions
from churnviz.data.dataset import Dataset, get_activity, iter_activity
from churnviz.data.timestamps import ALWAYS, NEVER

_MAX_SCAN_COUNT = 32
"""Each partition scans every event, so this limit keeps the time linear."""


def iter_activity_by_partition(data: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the node and the time of all activity events, for one range of nodes at a time."""
    row_count = sum(len(rows) for schema, rows in data.events.items() if schema.is_activity)
    partition_count = min(row_count // (2 * partitions.DEFAULT_PARTITION_COST) + 1, _MAX_SCAN_COUNT)
    if partition_count == 1:
        yield get_activity(data, data.start, data.end)
        return
    bounds = partitions.split_nodes(count_activity(data, data.start, data.end), partition_count)
    for nodes in partitions.iter_partitions(bounds):
        selections = [
            (node[mask := (node >= nodes.start) & (node < nodes.stop)], time[mask])
            for node, time in iter_activity(data, data.start, data.end)
        ]
        yield np.concatenate([s[0] for s in selections]), np.concatenate([s[1] for s in selections])


def count_activity(data: Dataset, start: int, stop: int) -> np.ndarray:
    """Return each node's number of activity events in [start, stop)."""
    counts = np.zeros(len(data.nodes), np.int64)
    for node, _ in iter_activity(data, start, stop):
        np.add.at(counts, node, 1)
    return counts


def get_activity_span(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's first and last activity, or `NEVER` and `ALWAYS`."""
    first, last = np.full(len(data.nodes), NEVER), np.full(len(data.nodes), ALWAYS)
    for node, time in iter_activity(data, data.start, data.end):
        np.minimum.at(first, node, time)
        np.maximum.at(last, node, time)
    return first, last
