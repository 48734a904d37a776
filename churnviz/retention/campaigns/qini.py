"""The Qini curve of a ranking, and the difference between two rankings."""

import numpy as np
import pandas as pd

from churnviz.retention.campaigns.intervals import ArmAssignment, IntervalEstimate, estimate_means


def compute_qini_curve(
    retained: np.ndarray, treated: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the clients reached by descending `score`, and the saves among the treated of those.

    Radcliffe's curve: retained treated clients minus retained holdout clients, scaled to the
    treated count. It starts at (0, 0), and tied scores form one step. `weight` corrects for unequal
    holdout fractions.
    """
    order = np.argsort(-score, kind="stable")
    retained, treated = retained[order].astype(bool), treated[order].astype(bool)
    ends = np.flatnonzero(np.append(np.diff(score[order]) != 0, True))
    weights = 1.0 if weight is None else weight[order]
    treated_n, treated_retained, holdout_n, holdout_retained = (
        np.cumsum(mask * weights)[ends]
        for mask in (treated, treated & retained, ~treated, ~treated & retained)
    )
    saves = treated_retained - holdout_retained * treated_n / np.where(holdout_n > 0, holdout_n, 1)
    return np.append(0, ends + 1), np.append(0.0, saves)


def estimate_qini_gain(
    arms: ArmAssignment, residual: np.ndarray, score: np.ndarray, baseline: np.ndarray
) -> IntervalEstimate:
    """Return the extra saves per client from ranking by `score`, averaged over all budgets.

    This is the area between the Qini curves of `score` and `baseline`. `residual` is the churn
    label minus any out-of-fold forecast, which only reduces variance. A client's percentile rank is
    the fraction of budgets that reach them, so the area is the effect on `residual` weighted by the
    rank difference.
    """
    rank_gain = (pd.Series(score).rank(pct=True) - pd.Series(baseline).rank(pct=True)).to_numpy()
    control, treated = estimate_means(arms, residual * rank_gain)
    return control.subtract(treated)
