"""The ROC AUC of one score, without the cost of importing scikit-learn."""

import numpy as np
import pandas as pd


def compute_roc_auc(score: np.ndarray, label: np.ndarray) -> float:
    """Count ties as half. `label` must have both 0 and 1."""
    ranks, churner_count = pd.Series(score).rank().to_numpy(), label.sum(dtype=np.float64)
    wins = ranks[label == 1].sum() - churner_count * (churner_count + 1) / 2
    return float(wins / (churner_count * (len(label) - churner_count)))
