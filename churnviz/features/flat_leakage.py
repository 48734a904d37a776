"""Screens each column of a flat table for target leakage.

Without dates, only a column's name and its relation to the outcome can show a leak. A strong
honest signal passes: some clients who gave notice are still there, so it is never pure.
"""

import numpy as np
import pandas as pd
from scipy.special import logit

from churnviz.data.churn_names import is_outcome_name
from churnviz.data.folds import assign_folds
from churnviz.data.roc_auc import compute_roc_auc

MAX_COLUMN_AUC = 0.97
MIN_PURITY, MIN_COVERAGE = 0.995, 0.2
"""A value leaks if this share of its holders left, and they are this share of all who left."""
MIN_HOLDER_COUNT = 20
_BIN_COUNT, _FOLD_COUNT, _PRIOR_COUNT = 32, 5, 5


def find_flat_leaks(columns: pd.DataFrame, label: np.ndarray) -> dict[str, str]:
    """Map each leaking column to its exclusion reason. The columns are numbers or text."""
    reasons = {str(name): _find_leak(str(name), values, label) for name, values in columns.items()}
    return {name: reason for name, reason in reasons.items() if reason}


def predict_from_column(values: pd.Series, label: np.ndarray) -> np.ndarray:
    """Return out-of-fold logits: the churn rate of each row's value, or of its quantile bin."""
    if pd.api.types.is_float_dtype(values) and values.nunique() > _BIN_COUNT:
        values = (values.rank(method="min", pct=True) * _BIN_COUNT).floordiv(1)
    code = pd.factorize(values, use_na_sentinel=False)[0]
    cell = code * _FOLD_COUNT + assign_folds(label, np.arange(len(label)), _FOLD_COUNT, 0)
    churners, clients = (
        np.bincount(code, weight)[code] - np.bincount(cell, weight)[cell]
        for weight in (label, np.ones(len(label)))
    )
    return logit((churners + _PRIOR_COUNT * label.mean()) / (clients + _PRIOR_COUNT))


def _find_leak(name: str, values: pd.Series, label: np.ndarray) -> str | None:
    if is_outcome_name(name):
        return "its name says that it describes or predicts the outcome"
    if _is_row_number(values):
        return "it is a row number or an id"
    if compute_roc_auc(predict_from_column(values, label), label) >= MAX_COLUMN_AUC:
        return "on its own it gives away who left"
    if _has_churner_only_values(values, label):
        return "many who left have a value in it that no stayer has, as if it were written later"
    return None


def _is_row_number(values: pd.Series) -> bool:
    if not pd.api.types.is_float_dtype(values) or not values.is_unique:
        return False
    return bool((values % 1 == 0).all() and values.sort_values().diff().median() <= 2)


def _has_churner_only_values(values: pd.Series, label: np.ndarray) -> bool:
    """Test each value, and all values but the stayers' usual one together, as for a reason."""
    code = pd.factorize(values, use_na_sentinel=False)[0]
    churners, clients = np.bincount(code, label), np.bincount(code)
    usual = (clients - churners).argmax()
    churners = np.append(churners, churners.sum() - churners[usual])
    clients = np.append(clients, clients.sum() - clients[usual])
    is_large = churners >= max(MIN_COVERAGE * label.sum(), MIN_HOLDER_COUNT)
    return bool((is_large & (churners >= MIN_PURITY * clients)).any())
