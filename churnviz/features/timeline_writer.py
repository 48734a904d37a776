"""Writes a `Timeline` with memory for one chunk of events, and then for one partition."""

from pathlib import Path

import numpy as np

from churnviz.data.dataset import Dataset
from churnviz.data.memory_map import append_array, iter_chunks
from churnviz.data.partitions import iter_partitions, split_nodes
from churnviz.features.spec import FeatureSpec
from churnviz.features.timeline import COLUMN_DTYPES, TABLE_DTYPES, Timeline, iter_event_tables

_ROW_DTYPE = np.dtype(list(TABLE_DTYPES.items()))


def write_timeline(
    view: Dataset, spec: FeatureSpec, directory: Path, partition_count: int | None = None
) -> None:
    """Write the files of `Timeline.from_dataset(view, spec).save(directory)`."""
    bounds = split_nodes(_count_events(view), partition_count)
    if len(bounds) == 2:
        Timeline.from_dataset(view, spec).save(directory)
        return
    directory.mkdir(parents=True)
    paths = [directory / f"partition-{index}" for index in range(len(bounds) - 1)]
    partition_by_node = np.arange(len(paths), dtype=np.min_scalar_type(len(paths)))
    partition_by_node = partition_by_node.repeat(np.diff(bounds))
    for table, encodings in iter_event_tables(view, spec):
        append_array(directory / "encodings.npy", encodings)
        rows = np.rec.fromarrays([table[name] for name in TABLE_DTYPES], _ROW_DTYPE)
        _append_to_partitions(np.asarray(rows), partition_by_node[table["node"]], paths)

    starts = [np.zeros(1, np.int64)]
    for path, nodes in zip(paths, iter_partitions(bounds), strict=True):
        records = np.fromfile(path, _ROW_DTYPE)
        path.unlink()
        records["node"] -= nodes.start
        timeline = Timeline.from_tables([records], nodes.stop - nodes.start, view.end)
        starts.append(starts[-1][-1] + timeline.starts[1:])
        for name in COLUMN_DTYPES:
            append_array(directory / f"{name}.npy", getattr(timeline, name))
    np.save(directory / "starts.npy", np.concatenate(starts))
    np.save(directory / "end.npy", view.end)


def _count_events(view: Dataset) -> np.ndarray:
    counts = np.zeros(len(view.nodes), np.int64)
    for schema, rows in view.events.items():
        for chunk in iter_chunks(rows, len(counts)):
            for column in schema.node_columns:
                counts += np.bincount(chunk[column], minlength=len(counts))
    return counts


def _append_to_partitions(rows: np.ndarray, partitions: np.ndarray, paths: list[Path]) -> None:
    """Append each of `rows` to the file of its partition, in their order."""
    rows = rows.take(np.argsort(partitions, kind="stable"))
    stops = np.bincount(partitions, minlength=len(paths)).cumsum()
    for path, block in zip(paths, np.split(rows, stops[:-1]), strict=True):
        with path.open("ab") as stream:
            stream.write(block.view(np.uint8).data)
