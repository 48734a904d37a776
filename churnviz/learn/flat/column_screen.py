"""Chooses the columns of a flat table that the models read."""

from concurrent.futures import Executor

import numpy as np
import pandas as pd
lazy import lightgbm

from churnviz.data.dataset import Dataset
from churnviz.data.date_columns import is_date_column, to_float_seconds
from churnviz.data.flat.outcomes import get_labels
from churnviz.data.folds import assign_folds
from churnviz.data.roc_auc import compute_roc_auc
from churnviz.errors import InputError
from churnviz.features.flat_leakage import find_flat_leaks
from churnviz.features.joint_leakage import find_decisive_columns
from churnviz.features.spec import FeatureSpec, choose_feature_spec

JOINT_LEAK_REASON = "together with other columns it gives away who left"
_MAX_ROWS_PER_CLASS = 20_000
SEARCH_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.2,
    "min_data_in_leaf": 5,
    "lambda_l2": 1,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_TREE_COUNT = 60


def choose_flat_spec(data: Dataset, executor: Executor) -> FeatureSpec:
    """Screen each column, and then the remaining ones together."""
    labels = get_labels(data)
    columns, label = get_screened_columns(data).loc[labels.index], labels.to_numpy()
    reasons = find_flat_leaks(columns, label)
    spec = choose_feature_spec(data, reasons)
    if not spec.used_names:
        excluded = (
            f"The column '{name}' is left out: {why}." for name, why in spec.left_out.items()
        )
        raise InputError(" ".join(["The table has no column to learn from.", *excluded]))
    names = [name for name in spec.used_names if name not in data.metadata.allowed_features]
    shuffled = labels.sample(frac=1, random_state=0)
    sample = shuffled.groupby(shuffled).head(_MAX_ROWS_PER_CLASS)
    task = executor.submit(find_joint_leaks, columns.loc[sample.index, names], sample.to_numpy())
    if decisive := task.result():
        return choose_feature_spec(data, reasons | dict.fromkeys(decisive, JOINT_LEAK_REASON))
    return spec


def get_screened_columns(data: Dataset) -> pd.DataFrame:
    """Return the attributes by node, with dates as seconds."""
    columns = data.get_latest_attributes()
    dates = {str(n): to_float_seconds(v) for n, v in columns.items() if is_date_column(v)}
    return columns.assign(**dates)


def find_joint_leaks(columns: pd.DataFrame, label: np.ndarray) -> list[str]:
    """Worker task: search a quick model for the columns that make it nearly perfect."""
    if len(columns.columns) < 2:
        return []
    is_holdout = assign_folds(label, np.arange(len(label)), 3, 0) == 0
    is_text = {name: not pd.api.types.is_float_dtype(values) for name, values in columns.items()}
    numbers = columns.apply(lambda v: v.factorize()[0] if is_text[v.name] else v)

    def evaluate(names: list[str]) -> tuple[float, list[str]]:
        values = numbers[names].to_numpy(np.float64)
        categories = [index for index, name in enumerate(names) if is_text[name]]
        rows = lightgbm.Dataset(
            values[~is_holdout], label[~is_holdout], categorical_feature=categories
        )
        booster = lightgbm.train(SEARCH_PARAMETERS, rows, _TREE_COUNT)
        risk = np.asarray(booster.predict(values[is_holdout], num_threads=1))
        order = np.argsort(-booster.feature_importance("gain"), kind="stable")
        return compute_roc_auc(risk, label[is_holdout]), [names[index] for index in order]

    return find_decisive_columns(evaluate, list(columns))
