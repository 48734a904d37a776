"""Searches a model that is nearly perfect on validation for the columns that make it so."""

import re

import numpy as np
lazy import lightgbm

from churnviz.data.input_tables import to_snake_case
from churnviz.data.roc_auc import compute_roc_auc
from churnviz.data.splits import TemporalSplit
from churnviz.features.joint_leakage import find_decisive_columns
from churnviz.features.leaks import names
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.spec import FeatureSpec
from churnviz.learn.flat.column_screen import JOINT_LEAK_REASON, SEARCH_PARAMETERS
from churnviz.learn.sampling import draw_samples
from churnviz.workers import WorkerPools
from churnviz.workspace.documents.model_comparison import ModelComparison

NEARLY_PERFECT_AUC = 0.99
"""Lower than for a flat table: a forecast of one period is rarely this good."""
SUSPICIOUS_AUC = 0.97
_TREE_COUNT = 100
_KEY_PATTERN = re.compile(r"(?:is|step|drift|level|measure|category|state|date):([^:=]+)")


def search_leaks(
    comparison: ModelComparison,
    matrix: FeatureMatrix,
    split: TemporalSplit,
    spec: FeatureSpec,
    workers: WorkerPools,
) -> dict[str, str]:
    """Return `find_joint_leaks` if the served model is suspiciously good, else nothing."""
    if comparison.period == "folds" or comparison.roc_auc < SUSPICIOUS_AUC:
        return {}
    return workers.tabular.submit(find_joint_leaks, matrix, split, spec).result()


def find_joint_leaks(
    matrix: FeatureMatrix, split: TemporalSplit, spec: FeatureSpec
) -> dict[str, str]:
    """Worker task: map the columns to exclude to their reason, as in `FeatureSpec.left_out`."""
    columns = matrix.get_columns(("own",))
    candidates = _list_candidates(spec, matrix.data.metadata.allowed_features)
    matches = (_KEY_PATTERN.match(matrix.features[index].key) for index in columns)
    sources = np.array([m[1] if m and m[1] in candidates else "" for m in matches])
    if not (sources != "").any():
        return {}
    (train, train_label), (validation, label) = (
        (matrix.get_values(sample.rows, columns), matrix.rows["label"].to_numpy()[sample.rows])
        for sample in draw_samples(matrix, 0, split.train, split.validation)
    )

    def evaluate(kept: list[str]) -> tuple[float, list[str]]:
        mask = np.isin(sources, kept)
        rows = lightgbm.Dataset(train[:, mask], train_label)
        booster = lightgbm.train(SEARCH_PARAMETERS, rows, _TREE_COUNT)
        risk = np.asarray(booster.predict(validation[:, mask], num_threads=1))
        gains = booster.feature_importance("gain")
        ranking = sorted(filter(None, kept), key=lambda name: -gains[sources[mask] == name].sum())
        return compute_roc_auc(risk, label), ranking

    # "" stands for the features that are never excluded.
    kept = list(dict.fromkeys(sources.tolist()))
    decisive = find_decisive_columns(evaluate, kept, NEARLY_PERFECT_AUC)
    return dict.fromkeys(decisive, JOINT_LEAK_REASON)


def _list_candidates(spec: FeatureSpec, allowed: list[str]) -> set[str]:
    """Return the columns in use, except notices, contract terms and those allowed by name."""
    tables = {table.name: table for table in spec.events} | {"accounts": spec.accounts}
    levels, dates = dict(spec.levels), dict(spec.dates)
    columns = [*spec.numbers, *levels, *dates]
    for prefix, table in ((f"{name}.", table) for name, table in tables.items() if table):
        columns += [prefix + name for name in table.column_names]
        levels |= {prefix + name: values for name, values in table.levels.items()}
        dates |= {prefix + name: is_scheduled for name, is_scheduled in table.dates.items()}
    return {
        name
        for name in columns
        if not dates.get(name)
        and {to_snake_case(name), name.rpartition(".")[2]}.isdisjoint(allowed)
        and not names.CONTRACT.search(name)
        and not any(map(names.NOTICE.search, [name, *levels.get(name, [])]))
    }
