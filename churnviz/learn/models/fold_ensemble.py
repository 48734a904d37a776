"""One LightGBM model for each fold. Every client is scored by the one that did not train on it."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from churnviz.data.folds import FOLD_COUNT, assign_folds
from churnviz.features.matrix import FeatureMatrix
from churnviz.learn.explanations.tree_shap import compute_tree_shap
from churnviz.learn.models.base import Model
from churnviz.learn.models.trees import LightGbmModel
from churnviz.learn.sampling import TrainingSample


class FoldEnsemble(Model):
    """The folds are stored, so that a later file's clients are scored out of fold too."""

    def __init__(self, groups: tuple[str, ...], seed: int, parameters: dict[str, Any]) -> None:
        self.seed = seed
        self.template = LightGbmModel(groups, seed, parameters)
        self.models: list[LightGbmModel] = []
        self.fold_by_key = pd.Series(dtype=np.int8)

    def fit(
        self, matrix: FeatureMatrix, train: TrainingSample, validation: TrainingSample | None
    ) -> None:
        """Ignore `validation`. Early stopping uses two folds once, to set every tree count."""
        keys, label = (matrix.rows[name].to_numpy()[train.rows] for name in ("fold_key", "label"))
        folds = assign_folds(label, keys, FOLD_COUNT, self.seed).astype(np.int8)
        self.fold_by_key = pd.Series(folds, keys).groupby(level=0).first()

        def select_rows(mask: np.ndarray) -> TrainingSample:
            return TrainingSample(train.rows[mask], train.weight[mask], train.offset[mask])

        inner_folds = assign_folds(label, keys, FOLD_COUNT, self.seed + 1_000)
        self.template.fit(matrix, select_rows(inner_folds > 0), select_rows(inner_folds == 0))
        self.models = [copy(self.template) for _ in range(FOLD_COUNT)]
        for fold, model in enumerate(self.models):
            model.fit(matrix, select_rows(folds != fold), None)

    def predict(self, matrix: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        return self._apply_by_fold(LightGbmModel.predict, matrix, rows)[0].to_numpy()

    def explain(self, matrix: FeatureMatrix, rows: np.ndarray) -> pd.DataFrame:
        return self._apply_by_fold(LightGbmModel.explain, matrix, rows)

    def compute_shap_values(self, matrix: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        def compute_values(model: LightGbmModel, _: FeatureMatrix, batch: np.ndarray) -> np.ndarray:
            features = matrix.get_values(batch, matrix.get_columns(model.groups))
            values = compute_tree_shap(model.booster, features)
            return values[:, :-1] + model.ridge.compute_contributions(features)

        return self._apply_by_fold(compute_values, matrix, rows).to_numpy()

    def save(self, stem: Path) -> None:
        arrays = {"key": self.fold_by_key.index.to_numpy(), "fold": self.fold_by_key.to_numpy()}
        stem.with_suffix(".safetensors").write_bytes(save(arrays))
        for fold, model in enumerate(self.models):
            model.save(stem.with_name(f"{stem.name}-{fold}"))

    def load(self, matrix: FeatureMatrix, stem: Path) -> None:
        arrays = load_file(stem.with_suffix(".safetensors"))
        self.fold_by_key = pd.Series(arrays["fold"], arrays["key"])
        self.models = [copy(self.template) for _ in range(FOLD_COUNT)]
        for fold, model in enumerate(self.models):
            model.load(matrix, stem.with_name(f"{stem.name}-{fold}"))

    def _apply_by_fold(
        self,
        method: Callable[[LightGbmModel, FeatureMatrix, np.ndarray], Any],
        matrix: FeatureMatrix,
        rows: np.ndarray,
    ) -> pd.DataFrame:
        """Return a row of results for each of `rows`. An unseen key takes an arbitrary fold."""
        keys = pd.Series(matrix.rows["fold_key"].to_numpy()[rows])
        folds = keys.map(self.fold_by_key).fillna((keys + self.seed) % FOLD_COUNT).astype(int)
        parts = [
            pd.DataFrame(method(self.models[fold], matrix, rows[group.index])).set_axis(group.index)
            for fold, group in folds.groupby(folds)
        ]
        return pd.concat(parts).sort_index()
