"""The interface that every model implements. `registry` lists the models."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.features.matrix import FeatureMatrix
from churnviz.learn.sampling import TrainingSample

BASE_VALUE_COLUMN = "base"


class Model(ABC):
    @abstractmethod
    def fit(
        self, matrix: FeatureMatrix, train: TrainingSample, validation: TrainingSample | None
    ) -> None:
        """Fit on `train`; `validation` may stop training early.

        If it is None, refit on more rows.
        """

    @abstractmethod
    def predict(self, matrix: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        """Return logits without the period's base rate. `CalibratedEnsemble` makes them risks."""

    @abstractmethod
    def explain(self, matrix: FeatureMatrix, rows: np.ndarray) -> pd.DataFrame:
        """Return a column per topic, and `BASE_VALUE_COLUMN`. Each row sums to its logit."""

    @abstractmethod
    def save(self, stem: Path) -> None: ...

    @abstractmethod
    def load(self, matrix: FeatureMatrix, stem: Path) -> None: ...

    def save_cache(self, stem: Path) -> None:  # noqa: B027
        """After `predict`, store what `load` can reuse on the same matrix. No run keeps it."""

    def save_memory(self, stem: Path) -> None:  # noqa: B027
        """Store the state that scoring produced, if a stream continues from it."""

    def embed(self, matrix: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        """Return [row, dimension]. Required if the model's spec sets `provides_embeddings`."""
        raise NotImplementedError

    def compute_shap_values(self, matrix: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        """Return [row, feature]. Required if the model's spec sets `is_baseline`."""
        raise NotImplementedError


def sum_by_topic(contributions: np.ndarray, topics: list[str]) -> pd.DataFrame:
    codes, names = pd.factorize(np.array(topics))
    return pd.DataFrame(contributions @ np.eye(len(names), dtype=np.float32)[codes], columns=names)
