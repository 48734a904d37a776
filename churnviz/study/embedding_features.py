"""Adds graph embeddings to the feature matrix, so that the registered models can use them."""

import shutil
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from churnviz.data.dataset import Dataset
from churnviz.data.memory_map import write_array_blocks
from churnviz.features import topics
from churnviz.features.block import Feature
from churnviz.features.matrix import FeatureMatrix
from churnviz.learn.models.registry import EMBEDDING_GROUP
from churnviz.progress import ProgressCallback, scale_progress
from churnviz.study.cells import CellFeatureBuilder, StudyCell, StudyDesign
from churnviz.study.context import NamedArrays, StudyContext, save_arrays
from churnviz.study.embedding_space import EmbeddingSpace
from churnviz.study.grid import run_grid, select_best_embedding
from churnviz.workers import WorkerPools
from churnviz.workspace.study import estimate_grid_seconds, format_approximate_duration

_SPACE_FILE, _CONFIG_FILE = "embedding.parquet", "embedding.json"


@dataclass(frozen=True)
class EmbeddingConfig:
    """With the stored `EmbeddingSpace`, everything needed to embed later data."""

    cell: StudyCell
    design: StudyDesign


_CONFIG_ADAPTER = TypeAdapter(EmbeddingConfig)


def add_best_embedding(
    context: StudyContext, workers: WorkerPools, progress: ProgressCallback
) -> FeatureMatrix:
    """Run the 16 cells, and add the best embedding to the matrix for a build to train on."""
    matrix, settings = context.matrix, context.design.settings
    cutoff_count, held_out_count = matrix.rows["cutoff"].nunique(), len(context.held_out_cutoffs)
    client_count = len(matrix.rows) / cutoff_count
    seconds = estimate_grid_seconds(settings, client_count, cutoff_count, held_out_count)
    duration = format_approximate_duration(seconds / workers.worker_count)
    message = f"Embedding the graphs, which takes {duration}"
    results = run_grid(context, workers, scale_progress(progress, 0, 0.8), message)
    cell = select_best_embedding(context, results)
    progress(0.8, "Embedding every cut-off with the best of the 16 cells")
    submit_embedding(context, workers, cell).result()
    models = context.staging_directory / "models"
    models.mkdir(exist_ok=True)
    shutil.copy(context.cache_directory / cell.name / _SPACE_FILE, models)
    config = EmbeddingConfig(cell, context.design)
    (models / _CONFIG_FILE).write_bytes(_CONFIG_ADAPTER.dump_json(config))
    return add_embedding(context, cell, EMBEDDING_GROUP)


def read_embedding_config(run_directory: Path) -> EmbeddingConfig:
    return _CONFIG_ADAPTER.validate_json((run_directory / "models" / _CONFIG_FILE).read_bytes())


def submit_embedding(context: StudyContext, workers: WorkerPools, cell: StudyCell) -> Future:
    name = f"all-{cell.name}"
    return context.submit_cached(workers.tabular, name, embed_all_cutoffs, context, cell)


def embed_all_cutoffs(context: StudyContext, cell: StudyCell) -> NamedArrays:
    """Write `cell`'s vectors for each cutoff of the matrix to the cache directory."""
    builder, directory = context.create_builder(cell), context.cache_directory / cell.name
    directory.mkdir(parents=True, exist_ok=True)
    for cutoff, nodes in _group_nodes_by_cutoff(context.matrix).items():
        if cutoff == builder.data.end:
            # Save before the last cutoff, so that scoring the same data gives the same vectors.
            builder.space.save(directory / _SPACE_FILE, builder.layout.list_names(builder.data))
        save_arrays(directory / f"{cutoff}.npz", {"vectors": builder.build_features(cutoff, nodes)})
    return {}


def add_embedding(context: StudyContext, cell: StudyCell, group: str) -> FeatureMatrix:
    """Add the vectors that `embed_all_cutoffs` cached as the feature group `group`."""
    return _add_group(context.matrix, group, context.cache_directory / cell.name)


def add_stored_embedding(matrix: FeatureMatrix, workers: WorkerPools) -> FeatureMatrix:
    """Embed new data in the space that the run's models were trained in."""
    directory = matrix.scratch_directory / "embedded"
    futures = [
        workers.tabular.submit(_embed_cutoff, matrix.staging_directory, directory, cutoff, nodes)
        for cutoff, nodes in _group_nodes_by_cutoff(matrix).items()
    ]
    for future in futures:
        future.result()
    return _add_group(matrix, EMBEDDING_GROUP, directory)


def _embed_cutoff(staging_directory: Path, directory: Path, cutoff: int, nodes: np.ndarray) -> None:
    config = read_embedding_config(staging_directory)
    builder = CellFeatureBuilder(
        Dataset.open(staging_directory / "data"), config.cell, config.design
    )
    names = builder.layout.list_names(builder.data)
    builder.space = EmbeddingSpace.open(staging_directory / "models" / _SPACE_FILE, names)
    save_arrays(directory / f"{cutoff}.npz", {"vectors": builder.build_features(cutoff, nodes)})


def _group_nodes_by_cutoff(matrix: FeatureMatrix) -> dict[int, np.ndarray]:
    cutoff, node = (matrix.rows[name].to_numpy() for name in ("cutoff", "node"))
    cutoffs, starts = np.unique(cutoff, return_index=True)
    return dict(zip(cutoffs.tolist(), np.split(node, starts[1:]), strict=True))


def _add_group(matrix: FeatureMatrix, group: str, directory: Path) -> FeatureMatrix:
    """Return a new matrix with the vectors in `directory` added, one cutoff in memory at a time."""

    def iter_blocks() -> Iterable[np.ndarray]:
        for cutoff in _group_nodes_by_cutoff(matrix):
            with np.load(directory / f"{cutoff}.npz") as arrays:
                values = matrix.values[matrix.get_rows([cutoff])]
                yield np.hstack([values, arrays["vectors"]], dtype=np.float32)

    extended = FeatureMatrix(matrix.staging_directory, matrix.version + 1)
    write_array_blocks(extended.values_path, iter_blocks())
    added = [
        Feature(f"{group}_{k}", f"Graph embedding, dimension {k + 1}", topics.EMBEDDING)
        for k in range(extended.values.shape[1] - len(matrix.features))
    ]
    extended.save_groups(matrix.groups | {group: added})
    return extended
