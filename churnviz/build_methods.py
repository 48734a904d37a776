"""The stages that differ between dated data and a flat table."""

from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from churnviz.data.dataset import Dataset
from churnviz.data.rule import ChurnRule
from churnviz.data.splits import TemporalSplit
from churnviz.features.flat_matrix import build_flat_matrix
from churnviz.features.matrix import FeatureMatrix, FeatureMatrixSpec, StagedDataset, build_matrix
from churnviz.features.spec import FeatureSpec, choose_feature_spec
from churnviz.learn.flat.column_screen import choose_flat_spec
from churnviz.learn.flat.training import train_on_folds
from churnviz.learn.models.registry import MODELS
from churnviz.learn.tasks import preload_models
from churnviz.learn.training import TrainingResult, train_and_select
from churnviz.progress import ProgressCallback
from churnviz.workers import WorkerPools
from churnviz.workspace.treatments import load_treatments
lazy from churnviz.causal.shocks.analysis import analyse_shocks


@dataclass(frozen=True)
class DatedMethod:
    description: ClassVar[str] = "dated data"

    workers: WorkerPools
    device: str

    def choose_spec(self, data: Dataset) -> FeatureSpec:
        return choose_feature_spec(data)

    def build_matrix(
        self, staged: StagedDataset, spec: FeatureMatrixSpec, report: ProgressCallback
    ) -> FeatureMatrix:
        """Take the row weights from the workspace's campaigns."""
        # Loads torch in a worker meanwhile, and fails if the device is unavailable.
        torch_specs = [model for model in MODELS.values() if model.uses_torch]
        device_check = self.workers.neural.submit(preload_models, torch_specs, self.device)
        treatments = load_treatments(staged.directory.parent.parent, staged.data)
        matrix = build_matrix(
            staged, spec, self.workers.tabular, report, treatments, self.workers.partition_count
        )
        device_check.result()
        return matrix

    def train_models(
        self,
        matrix: FeatureMatrix,
        split: TemporalSplit,
        spec: FeatureSpec,
        seed: int,
        report: ProgressCallback,
        pretrained: dict[str, np.ndarray] | None,
    ) -> TrainingResult:
        arguments = self.device, self.workers, report, pretrained
        return train_and_select(matrix, split, spec, seed, *arguments)

    def submit_shock_analysis(self, directory: Path, spec: FeatureSpec, seed: int) -> list[Future]:
        return [self.workers.tabular.submit(analyse_shocks, directory, seed, spec)]


@dataclass(frozen=True)
class FlatMethod:
    description: ClassVar[str] = "a flat table"

    workers: WorkerPools
    device: str

    def choose_spec(self, data: Dataset) -> FeatureSpec:
        return choose_flat_spec(data, self.workers.tabular)

    def build_matrix(
        self, staged: StagedDataset, spec: FeatureMatrixSpec, report: ProgressCallback
    ) -> FeatureMatrix:
        return build_flat_matrix(staged, spec.feature_spec)

    def train_models(
        self,
        matrix: FeatureMatrix,
        split: TemporalSplit,
        spec: FeatureSpec,
        seed: int,
        report: ProgressCallback,
        pretrained: dict[str, np.ndarray] | None,
    ) -> TrainingResult:
        return train_on_folds(matrix, split, spec, seed, self.workers, report)

    def submit_shock_analysis(self, directory: Path, spec: FeatureSpec, seed: int) -> list[Future]:
        return []


def get_method_class(rule: ChurnRule) -> type[DatedMethod | FlatMethod]:
    return FlatMethod if rule.is_undated else DatedMethod
