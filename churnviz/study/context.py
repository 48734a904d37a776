"""The state that a study's tasks share: feature matrix, split, design and result cache."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from churnviz.data.dataset import Dataset
from churnviz.data.splits import TemporalSplit
from churnviz.errors import InputError
from churnviz.features.matrix import FeatureMatrix
from churnviz.files import open_atomic
from churnviz.learn.training import validate_split
from churnviz.study.cells import CellFeatureBuilder, StudyCell, StudyDesign
from churnviz.study.rfm import find_detail_channels
from churnviz.workspace.run import Run
from churnviz.workspace.study import StudySettings

NamedArrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class StudyContext:
    """Picklable and small, so that it can be sent to a worker."""

    matrix: FeatureMatrix
    split: TemporalSplit
    design: StudyDesign
    cache_directory: Path
    """Named by a hash of everything that results depend on, so that a retry reuses them."""

    @classmethod
    def create(
        cls, matrix: FeatureMatrix, split: TemporalSplit, seed: int, settings: StudySettings
    ) -> Self:
        data, split = matrix.data, validate_split(split, matrix)
        design = StudyDesign(settings, find_detail_channels(data.before(split.validation[0])), seed)
        digest = hashlib.sha256(repr((design, split, data.rule, matrix.features)).encode())
        digest.update(repr((data.metadata.link_kinds, data.metadata.has_client_table)).encode())
        digest.update(matrix.rows["weight"].to_numpy().tobytes())
        for table in data.tables.values():
            hashable = table.astype("str") if table is data.shocks else table
            digest.update(pd.util.hash_pandas_object(hashable, index=False).to_numpy().tobytes())
        directory = matrix.staging_directory.parent.parent / "studies" / digest.hexdigest()[:16]
        return cls(matrix, split, design, directory)

    @property
    def staging_directory(self) -> Path:
        return self.matrix.staging_directory

    @property
    def held_out_cutoffs(self) -> list[int]:
        return self.split.validation + self.split.test

    def create_builder(self, cell: StudyCell) -> CellFeatureBuilder:
        return CellFeatureBuilder(Dataset.open(self.staging_directory / "data"), cell, self.design)

    def submit_cached(
        self, pool: Executor, name: str, task: Callable[..., NamedArrays], *args: Any
    ) -> Future:
        """Return a future of `task(*args)`: from the cache, or computed and cached as `name`."""
        path = self.cache_directory / f"{name}.npz"
        if not path.exists():
            return pool.submit(_run_and_cache, path, task, *args)
        future: Future = Future()
        with np.load(path) as arrays:
            future.set_result(dict(arrays))
        return future


def save_arrays(path: Path, arrays: NamedArrays) -> None:
    with open_atomic(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


@contextmanager
def open_study_directory(run: Run) -> Iterator[Path]:
    """Yield a locked temporary directory under drafts/, where a build removes orphaned ones."""
    directory = run.workspace / "drafts" / f"study-{run.id}"
    directory.parent.mkdir(exist_ok=True)
    lock = FileLock(directory.with_suffix(".lock"))
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise InputError(f"A study of run {run.id} is already under way.") from None
    try:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()


def _run_and_cache(path: Path, task: Callable[..., NamedArrays], *args: Any) -> NamedArrays:
    save_arrays(path, arrays := task(*args))
    return arrays
