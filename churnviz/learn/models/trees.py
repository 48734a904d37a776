"""LightGBM on selected feature groups, boosted from a ridge model's logits."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save
lazy import shap

from churnviz.features.matrix import FeatureMatrix
from churnviz.learn.explanations.tree_shap import compute_tree_shap
from churnviz.learn.models.base import BASE_VALUE_COLUMN, Model, sum_by_topic
from churnviz.learn.models.period_loss import PeriodLoss
from churnviz.learn.models.ridge import RidgeModel
from churnviz.learn.models.tree_splits import parse_splits
from churnviz.learn.sampling import TrainingSample

_PARAMETERS = {
    "metric": "None",
    "learning_rate": 0.06,
    "num_leaves": 16,
    "max_depth": 5,
    "min_data_in_leaf": 40,
    "lambda_l2": 20,
    "max_delta_step": 2,
    "feature_fraction": 0.3,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
    "max_bin": 63,
    "bin_construct_sample_cnt": 10_000,
    "enable_bundle": False,  # Few features are sparse, so bundling costs more than it saves.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_MIN_TREE_COUNT, _MAX_TREE_COUNT = 30, 300
_EARLY_STOPPING_ROUNDS = 25
_BATCH_SIZE = 20_000


class LightGbmModel(Model):
    ridge: RidgeModel
    booster: lightgbm.Booster

    def __init__(
        self, groups: tuple[str, ...], seed: int, overrides: dict[str, Any] | None = None
    ) -> None:
        """`overrides` replaces some of LightGBM's parameters."""
        self.groups, self.parameters = groups, _PARAMETERS | (overrides or {}) | {"seed": seed}

    def fit(
        self, matrix: FeatureMatrix, train: TrainingSample, validation: TrainingSample | None
    ) -> None:
        features = self._get_features(matrix, train)
        self.ridge = RidgeModel.fit(
            features, PeriodLoss.from_sample(matrix, train, is_ordinal=True)
        )
        # The trees learn churn alone, and so correct what the other outcomes do not share with it.
        loss = PeriodLoss.from_sample(matrix, train)
        parameters = self.parameters | {"objective": loss.compute_gradients}
        train_set = self._build_dataset(features)
        if validation is None:
            # The refit has more rows, which support more trees.
            tree_count = max(round(self.booster.num_trees() * 1.2), _MIN_TREE_COUNT)
            self._set_booster(lightgbm.train(parameters, train_set, tree_count))
            return
        validation_set = self._build_dataset(self._get_features(matrix, validation))
        booster = lightgbm.train(
            parameters,
            train_set,
            _MAX_TREE_COUNT,
            [validation_set.set_reference(train_set)],
            feval=PeriodLoss.from_sample(matrix, validation).compute_metric,
            callbacks=[lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)],
        )
        self._set_booster(booster)

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        tree_logits = self._splits.predict(features).astype(np.float32)
        return self.ridge.compute_logits(features) + tree_logits

    def predict(self, matrix: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([*map(self.compute_logits, self._iter_batches(matrix, rows))])

    def compute_shap_values(self, matrix: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        features = matrix.get_values(rows, matrix.get_columns(self.groups))
        tree_values = shap.TreeExplainer(self.booster)(features).values
        return tree_values + self.ridge.compute_contributions(features)

    def explain(self, matrix: FeatureMatrix, rows: np.ndarray) -> pd.DataFrame:
        topics = [matrix.features[k].topic for k in matrix.get_columns(self.groups)]
        batches = map(self._compute_contributions, self._iter_batches(matrix, rows))
        frames = [sum_by_topic(batch, [*topics, BASE_VALUE_COLUMN]) for batch in batches]
        return pd.concat(frames, ignore_index=True)

    def save(self, stem: Path) -> None:
        stem.with_suffix(".txt").write_text(self.booster.model_to_string(), "utf-8")
        stem.with_suffix(".safetensors").write_bytes(save(asdict(self.ridge)))

    def load(self, matrix: FeatureMatrix, stem: Path) -> None:
        self._set_booster(lightgbm.Booster(model_str=stem.with_suffix(".txt").read_text("utf-8")))
        self.ridge = RidgeModel(**load_file(stem.with_suffix(".safetensors")))

    def _set_booster(self, booster: lightgbm.Booster) -> None:
        self.booster, self._splits = booster, parse_splits(booster.model_to_string())

    def _compute_contributions(self, features: np.ndarray) -> np.ndarray:
        contributions = compute_tree_shap(self.booster, features)
        contributions[:, :-1] += self.ridge.compute_contributions(features)
        contributions[:, -1] += self.ridge.intercept
        return contributions

    def _iter_batches(self, matrix: FeatureMatrix, rows: np.ndarray) -> Iterator[np.ndarray]:
        for batch in np.array_split(rows, len(rows) // _BATCH_SIZE + 1):
            yield matrix.get_values(batch, matrix.get_columns(self.groups))

    def _get_features(self, matrix: FeatureMatrix, sample: TrainingSample) -> np.ndarray:
        return matrix.get_values(sample.rows, matrix.get_columns(self.groups))

    def _build_dataset(self, features: np.ndarray) -> lightgbm.Dataset:
        """The labels, weights and offsets are in the `PeriodLoss`."""
        return lightgbm.Dataset(features, init_score=self.ridge.compute_logits(features))
