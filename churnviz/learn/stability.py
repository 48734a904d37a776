"""Measures each feature's population stability, from the training periods to the run's date."""

import numpy as np
import pandas as pd

from churnviz.data.splits import list_stored_cutoffs
from churnviz.features.matrix import FeatureMatrix
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.models.registry import get_model_spec
from churnviz.workspace.documents.stability import FeatureShift, FeatureStability
from churnviz.workspace.queries import monitoring
from churnviz.workspace.run import Run

SAMPLE_SIZE = 10_000


def measure_feature_stability(
    matrix: FeatureMatrix, bundle: ModelBundle, parent: Run | None = None
) -> FeatureStability | None:
    """Take the reference distributions from `parent` if it has them, and else from `matrix`.

    Return None for a flat table, and if no stored cutoff precedes the end of training.
    """
    if matrix.data.rule.is_undated:
        return None
    columns = matrix.get_columns(get_model_spec(bundle.features).feature_groups)
    reference = _read_reference(parent) or _measure_reference(matrix, bundle, columns)
    if reference is None:
        return None
    features, now = [], _sample_values(matrix, matrix.get_rows([matrix.data.end]), columns)
    for feature, (_, values) in zip(reference.features, now.items(), strict=True):
        shares = monitoring.compute_bin_shares(values, feature.edges)
        stability = monitoring.compare_bin_shares(feature.shares, shares)
        features.append(feature.copy_with(stability=stability, now=_compute_mean(values)))
    return reference.copy_with(features=features)


def _read_reference(parent: Run | None) -> FeatureStability | None:
    if parent is None or not parent.has(FeatureStability.document_name):
        return None
    document = FeatureStability.read(parent)
    return document if all(feature.shares for feature in document.features) else None


def _measure_reference(
    matrix: FeatureMatrix, bundle: ModelBundle, columns: np.ndarray
) -> FeatureStability | None:
    cutoffs = [c for c in list_stored_cutoffs(matrix.data) if c < bundle.trained_until]
    if not len(rows := matrix.get_rows(cutoffs)):
        return None
    features = [
        FeatureShift(
            name=matrix.features[column].title,
            stability=0,
            before=_compute_mean(values),
            now=None,
            edges=(edges := monitoring.compute_decile_edges(values)),
            shares=monitoring.compute_bin_shares(values, edges),
        )
        for column, values in _sample_values(matrix, rows, columns).items()
    ]
    return FeatureStability(reference_cutoffs=cutoffs, features=features)


def _sample_values(matrix: FeatureMatrix, rows: np.ndarray, columns: np.ndarray) -> pd.DataFrame:
    sample = np.random.default_rng(0).choice(rows, min(len(rows), SAMPLE_SIZE), replace=False)
    return pd.DataFrame(matrix.get_values(np.sort(sample), columns), columns=columns, dtype=float)


def _compute_mean(values: pd.Series) -> float | None:
    return mean if np.isfinite(mean := float(values.mean())) else None
