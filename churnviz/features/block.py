"""Named feature columns, each with a display label and a topic."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from churnviz.data.spill import concatenate_columns


@dataclass(frozen=True)
class Feature:
    key: str
    title: str
    topic: str


class FeatureBlock:
    """Feature columns for the same clients."""

    def __init__(self) -> None:
        self.features: list[Feature] = []
        self.columns: dict[str, np.ndarray] = {}

    def __getitem__(self, key: str) -> np.ndarray:
        return self.columns[key]

    def add_feature(self, key: str, label: str, topic: str, values: np.ndarray) -> None:
        self.features.append(Feature(key, label, topic))
        self.columns[key] = np.asarray(values, dtype=np.float32)

    def bind_topic(self, topic: str) -> Callable[[str, str, np.ndarray], None]:
        """Return a function of (key, label, values) that adds a feature of `topic`."""
        return lambda key, label, values: self.add_feature(key, label, topic, values)

    def set_topic(self, topic: str) -> None:
        self.features = [replace(feature, topic=topic) for feature in self.features]

    def add_block(self, other: FeatureBlock) -> FeatureBlock:
        self.features += other.features
        self.columns |= other.columns
        return self

    def select_columns(self, columns: dict[str, np.ndarray]) -> FeatureBlock:
        """Return the same features, with their values from `columns`."""
        block = FeatureBlock()
        block.features, block.columns = (
            [*self.features],
            {key: columns[key] for key in self.columns},
        )
        return block

    def spill(self) -> FeatureBlock:
        """Return the block, in a temporary file if it is large."""
        row_count = max(map(len, self.columns.values()), default=0)
        return self.select_columns(concatenate_columns([self.columns], row_count))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns)


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def apply_signed_log1p(values: np.ndarray) -> np.ndarray:
    """Compress the range of counts and amounts, preserving the sign."""
    # numpy vectorizes `log` on more processors than `log1p`, and values near 0 need no precision.
    return np.copysign(np.log(np.abs(values) + 1), values)
