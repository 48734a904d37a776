"""L2 logistic regression, with its penalty tuned by 10-fold cross-validation."""

import numpy as np
lazy from sklearn.linear_model import LogisticRegressionCV
lazy from sklearn.pipeline import Pipeline, make_pipeline
lazy from sklearn.preprocessing import StandardScaler

from churnviz.data.folds import assign_folds

FOLD_COUNT = 10
PENALTIES = (1e4, 1e3, 1e2, 10, 1, 0.1)
"""scikit-learn's `alphas` (1 / C) on standardised features. Each fit starts from the previous."""


def fit_logistic_regression(
    features: np.ndarray, label: np.ndarray, weight: np.ndarray, client: np.ndarray, seed: int
) -> Pipeline:
    """Return a fitted scaler and classifier. `decision_function` gives the logits."""
    fold = assign_folds(label, client, FOLD_COUNT, seed)
    splits = [
        (np.flatnonzero(fold != index), np.flatnonzero(fold == index))
        for index in np.unique(fold)
        # A fold that holds every row of one class cannot be held out.
        if np.ptp(label[fold != index])
    ]
    classifier = LogisticRegressionCV(
        # Without a usable split, the strongest penalty is the only candidate.
        alphas=PENALTIES if splits else PENALTIES[:1],
        cv=splits or [(np.arange(len(label)),) * 2],
        scoring="neg_log_loss",
        max_iter=500,
    )
    return make_pipeline(StandardScaler(), classifier).fit(
        features, label, logisticregressioncv__sample_weight=weight / weight.mean()
    )
