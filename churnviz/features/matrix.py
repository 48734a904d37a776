"""The feature matrix: the examples of all cutoffs, in files that every task can memory-map."""

import shutil
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import TypeAdapter

from churnviz.data.calendar import Calendar
from churnviz.data.dataset import Dataset
from churnviz.data.labels import get_exits
from churnviz.data.memory_map import (
    append_array,
    iter_slices,
    map_table,
    open_array,
    save_mappable_table,
    write_array_blocks,
)
from churnviz.data.spill import spill_to
from churnviz.data.splits import TemporalSplit, get_first_step_start, list_feature_cutoffs
from churnviz.features.block import Feature
from churnviz.features.sampled_graph import (
    NEIGHBOUR_COUNT,
    find_top_neighbours,
    iter_graph_features,
)
from churnviz.features.snapshot import build_feature_snapshot
from churnviz.features.spec import FeatureSpec
from churnviz.features.temporal_graph import TemporalGraph
from churnviz.features.timeline import Timeline
from churnviz.features.timeline_writer import write_timeline
from churnviz.progress import ProgressCallback, ignore_progress
from churnviz.workers import gather_results
from churnviz.workspace.run import write_table
from churnviz.workspace.treatments import compute_label_weights

_COPY_ROW_COUNT = 16_384
_GROUPS_ADAPTER = TypeAdapter(dict[str, list[Feature]])
_NO_TREATMENTS = pd.DataFrame(columns=["node", "start", "stop", "weight"])


class FeatureMatrix:
    """Read-only. A model receives the matrix and the indices of the rows to use.

    Its files are in `scratch/` of a staging directory, beside their sources `data/` and `exits`.
    """

    def __init__(self, staging_directory: Path, version: int = 0) -> None:
        """`version` counts the feature groups that were added after `build_matrix`."""
        self.staging_directory, self.version = staging_directory, version
        self.scratch_directory = staging_directory / "scratch"
        self.values_path = self.scratch_directory / f"values.{version}.npy"
        self.features_path = self.scratch_directory / f"features.{version}.json"

    def __reduce__(self) -> tuple[type[Self], tuple[Path, int]]:
        """Pickle the location only: a worker maps the files itself."""
        return type(self), (self.staging_directory, self.version)

    @property
    def data(self) -> Dataset:
        return Dataset.open(self.scratch_directory / "data", mapped=True)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Sorted by cutoff and node. `weight` corrects for campaign treatments."""
        return map_table(self.scratch_directory / "rows.arrow")

    @cached_property
    def values(self) -> np.ndarray:
        return open_array(self.values_path)

    @cached_property
    def graph_features(self) -> np.ndarray:
        return open_array(self.scratch_directory / "graph_features.npy")

    @cached_property
    def graph_neighbours(self) -> np.ndarray:
        return open_array(self.scratch_directory / "graph_neighbours.npy")

    @cached_property
    def temporal_graph(self) -> TemporalGraph:
        return TemporalGraph.open(self.scratch_directory / "temporal", self.calendar)

    @cached_property
    def calendar(self) -> Calendar:
        return self.data.rule.calendar

    @cached_property
    def groups(self) -> dict[str, list[Feature]]:
        return _GROUPS_ADAPTER.validate_json(self.features_path.read_bytes())

    def save_groups(self, groups: dict[str, list[Feature]]) -> None:
        self.features_path.write_bytes(_GROUPS_ADAPTER.dump_json(groups))

    @cached_property
    def features(self) -> list[Feature]:
        """The columns of `values`."""
        return [feature for features in self.groups.values() for feature in features]

    def remove_derived_files(self) -> None:
        """Delete all but the staged data set, so that the matrix can be built again."""
        directory = self.scratch_directory
        vars(self).clear()  # Windows cannot delete a file that is mapped.
        for path in set(directory.iterdir()) - {directory / "data"}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def get_columns(self, groups: tuple[str, ...]) -> np.ndarray:
        is_selected = [group in groups for group, features in self.groups.items() for _ in features]
        return np.flatnonzero(is_selected)

    def get_values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.values.take(rows, axis=0).take(columns, axis=1)

    def get_rows(self, cutoffs: list[int]) -> np.ndarray:
        """Return the indices of the rows at `cutoffs`."""
        return np.flatnonzero(self.rows["cutoff"].isin(cutoffs))

    def get_examples(self, cutoffs: list[int]) -> pd.DataFrame:
        """Return the part of `rows` at `cutoffs`."""
        return self.rows.iloc[self.get_rows(cutoffs)]


@dataclass(frozen=True, eq=False)
class StagedDataset:
    """A data set that is stored in a staging directory, where the workers' tasks read it."""

    directory: Path
    data: Dataset
    """Memory-mapped, so that all processes share one copy. Its gaps are imputed."""


@dataclass(frozen=True)
class FeatureMatrixSpec:
    """The parameters that, with a data set, determine a feature matrix."""

    feature_spec: FeatureSpec
    origin: int
    """The start of the temporal graph's first step."""
    cutoffs: list[int]
    seed: int

    @classmethod
    def from_split(cls, data: Dataset, spec: FeatureSpec, split: TemporalSplit, seed: int) -> Self:
        return cls(spec, get_first_step_start(data), list_feature_cutoffs(data, split), seed)


def stage_dataset(directory: Path, data: Dataset) -> StagedDataset:
    """Write the run's `data/` and `exits`, and the memory-mapped copy for the workers."""
    data.save(directory / "data")
    data.impute_gaps().save(FeatureMatrix(directory).scratch_directory / "data", mapped=True)
    data = FeatureMatrix(directory).data
    write_table(directory, "exits", get_exits(data))
    return StagedDataset(directory, data)


def build_matrix(
    staged: StagedDataset,
    spec: FeatureMatrixSpec,
    executor: Executor,
    progress: ProgressCallback = ignore_progress,
    treatments: pd.DataFrame = _NO_TREATMENTS,
    partition_count: int | None = None,
) -> FeatureMatrix:
    """Compute one task per cutoff. `treatments` has `node`, `start`, `stop` and `weight`.

    `partition_count` bounds the tasks' memory, and has no effect on the result.
    """
    data, matrix = staged.data, FeatureMatrix(staged.directory)
    pa.default_memory_pool().release_unused()  # Its allocator keeps what reading has freed.
    directory = matrix.scratch_directory / "temporal"
    write_timeline(data, spec.feature_spec, directory, partition_count)
    TemporalGraph.from_dataset(data, Timeline.open(directory), spec.origin).save_states(directory)
    # Submit the latest cutoffs, which are the slowest, first to balance the workers' load.
    cutoffs = reversed(spec.cutoffs)
    gather_results(
        [
            executor.submit(_write_snapshot, staged.directory, c, spec, partition_count)
            for c in cutoffs
        ],
        progress,
    )
    _join_snapshots(matrix, spec.cutoffs, treatments)
    return matrix


def _write_snapshot(
    staging_directory: Path, cutoff: int, spec: FeatureMatrixSpec, partition_count: int | None
) -> None:
    """Worker task: write the matrix rows of one cutoff."""
    matrix = FeatureMatrix(staging_directory)
    data, directory = matrix.data, matrix.scratch_directory
    timeline = Timeline.open(directory / "temporal")
    exits = pd.read_parquet(staging_directory / "exits.parquet")
    with spill_to(directory):
        snapshot = build_feature_snapshot(
            data, timeline, exits, cutoff, spec.feature_spec, spec.seed, partition_count
        )
        values, adjacency = snapshot.values, snapshot.adjacency
        blocks = {
            "values": (values[rows] for rows in iter_slices(len(values), _COPY_ROW_COUNT)),
            "graph_features": [np.zeros((0, 0), np.float16)],
            "graph_neighbours": [np.zeros((0, NEIGHBOUR_COUNT), np.int32)],
        }
        if adjacency is not None:
            blocks["graph_features"] = iter_graph_features(adjacency, values, partition_count)
            blocks["graph_neighbours"] = [find_top_neighbours(adjacency, len(values))]
        for name, array_blocks in blocks.items():
            write_array_blocks(directory / f"{name}-{cutoff}.npy", array_blocks)
    save_mappable_table(snapshot.rows, directory / f"rows-{cutoff}.arrow")
    if cutoff == data.end:
        matrix.save_groups(snapshot.features)


def _join_snapshots(matrix: FeatureMatrix, cutoffs: list[int], treatments: pd.DataFrame) -> None:
    directory, calendar = matrix.scratch_directory, matrix.calendar
    partitions = [map_table(directory / f"rows-{cutoff}.arrow") for cutoff in cutoffs]
    for cutoff, partition in zip(cutoffs, partitions, strict=True):
        stop = calendar.shift(cutoff)
        partition["weight"] = compute_label_weights(treatments, partition["node"], cutoff, stop)
    save_mappable_table(pd.concat(partitions, ignore_index=True), directory / "rows.arrow")
    del partitions, partition
    for cutoff in cutoffs:
        (directory / f"rows-{cutoff}.arrow").unlink()

    node_count = 0
    for cutoff in cutoffs:
        # Column 0 is the row's own index in `graph_features`; its neighbours' indices follow.
        indices = np.load(directory / f"graph_neighbours-{cutoff}.npy")
        indices = np.column_stack([np.arange(len(indices), dtype=np.int32), indices])
        indices[indices >= 0] += node_count
        append_array(directory / "graph_neighbours.npy", indices)
        _move_rows(directory / f"values-{cutoff}.npy", matrix.values_path)
        node_count += _move_rows(
            directory / f"graph_features-{cutoff}.npy", directory / "graph_features.npy"
        )


def _move_rows(source: Path, target: Path) -> int:
    """Append the array in `source` to that in `target`, delete `source`, and return its length."""
    array = open_array(source)
    for rows in iter_slices(row_count := len(array), _COPY_ROW_COUNT):
        append_array(target, array[rows])
    del array  # Windows cannot delete a file that is mapped.
    source.unlink()
    return row_count
