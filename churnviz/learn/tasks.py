"""Worker tasks, each for one model and one seed."""

from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.features.matrix import FeatureMatrix
from churnviz.learn.bundle import get_model_stem
from churnviz.learn.models.base import Model
from churnviz.learn.models.registry import ModelSpec
from churnviz.learn.sampling import TrainingSample
from churnviz.workers import WorkerPools
from churnviz.workspace.run import write_table


@dataclass(frozen=True)
class ModelJob:
    matrix: FeatureMatrix
    spec: ModelSpec
    seed: int
    device: str

    def submit(self, workers: WorkerPools, task: Any, *arguments: Any) -> Future:
        return select_pool(workers, self.spec).submit(task, self, *arguments)

    def get_stem(self, directory: Path) -> Path:
        return get_model_stem(directory, self.spec.name, self.seed)

    def load_model(self, directory: Path) -> Model:
        model = self.spec.create_model(self.seed, self.device)
        model.load(self.matrix, self.get_stem(directory))
        return model

    def save_model(self, model: Model, directory: Path) -> None:
        stem = self.get_stem(directory)
        stem.parent.mkdir(exist_ok=True)
        model.save(stem)


@dataclass(frozen=True, eq=False)
class ScoringRows:
    """The indices of the matrix rows for each output of a run."""

    scored: np.ndarray
    explained: np.ndarray
    """The rows at the latest cutoff."""
    shap_sample: np.ndarray
    """A sample of `explained`, for which each feature's SHAP value is stored."""
    embedded: np.ndarray


@dataclass(frozen=True, eq=False)
class ModelOutput:
    logits: np.ndarray
    contributions: pd.DataFrame


def select_pool(workers: WorkerPools, spec: ModelSpec) -> Executor:
    return workers.neural if spec.uses_torch else workers.tabular


def preload_models(specs: list[ModelSpec], device: str) -> None:
    """Import the models' libraries, and fail if `device` is unavailable."""
    for spec in specs:
        spec.create_model(0, device)


def fit_candidate(
    job: ModelJob, train: TrainingSample, validation: TrainingSample, holdout_rows: np.ndarray
) -> np.ndarray:
    """Fit on `train`, save the model to the scratch directory, and predict `holdout_rows`."""
    matrix, model = job.matrix, job.spec.create_model(job.seed, job.device)
    model.fit(matrix, train, validation)
    job.save_model(model, matrix.scratch_directory)
    logits = model.predict(matrix, holdout_rows)
    model.save_cache(job.get_stem(matrix.scratch_directory))
    return logits


def score_rows(job: ModelJob, row_sets: ScoringRows, sample: TrainingSample | None) -> ModelOutput:
    """Score with the run's stored model. Given `sample`, first refit the candidate into it."""
    matrix = job.matrix
    model = job.load_model(matrix.scratch_directory if sample else matrix.staging_directory)
    if sample:
        model.fit(matrix, sample, None)
        job.save_model(model, matrix.staging_directory)
    logits = model.predict(matrix, row_sets.scored)
    contributions = model.explain(matrix, row_sets.explained)
    model.save_memory(job.get_stem(matrix.staging_directory))
    if job.spec.provides_embeddings and len(row_sets.embedded):
        _write_embeddings(matrix, row_sets.embedded, model.embed(matrix, row_sets.embedded))
    return ModelOutput(logits, contributions)


def compute_shap_values(jobs: list[ModelJob], rows: np.ndarray) -> np.ndarray:
    """Return [row, feature], averaged over the stored models of `jobs`."""
    matrix = jobs[0].matrix
    models = (job.load_model(matrix.staging_directory) for job in jobs)
    values = [model.compute_shap_values(matrix, rows) for model in models]
    return np.mean(values, axis=0, dtype=np.float32)


def _write_embeddings(matrix: FeatureMatrix, rows: np.ndarray, vectors: np.ndarray) -> None:
    table = matrix.rows.iloc[rows][["cutoff", "node"]]
    lists = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    columns = {name: table[name].to_numpy() for name in table}
    write_table(matrix.staging_directory, "embeddings", pa.table({**columns, "vector": lists}))
