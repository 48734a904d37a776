"""Excess churn after shocks over baseline periods, with intervals clustered by period."""

import numpy as np
import pandas as pd
from scipy import stats

from churnviz.causal.doubly_robust import CrossFit
from churnviz.causal.shocks.contrasts import compute_mean_difference, permute_periods
from churnviz.workspace.documents.policy import ExcessChurn, PlaceboTest


def compute_period_rates(fit: CrossFit, rows: pd.DataFrame, scores: np.ndarray) -> pd.DataFrame:
    """Return each period's churn `rate`, its `excess` over the rate predicted without a shock, a
    95% interval (`low`, `high`), and the fraction of churn `caused` by the shock."""
    weight, period = rows["weight"], rows["period"]

    def average(values: np.ndarray) -> pd.Series:
        return (weight * values).groupby(period).sum() / weight.groupby(period).sum()

    treated, residual = average(fit.treated) > 0.5, fit.outcome - fit.untreated
    table = pd.DataFrame(
        {"treated": treated, "rate": average(fit.outcome), "excess": average(residual)}
    )
    baseline = table.loc[~treated, "excess"]
    sampling = average(weight * residual**2) / weight.groupby(period).sum()
    period_variance = max(baseline.var() - sampling[~treated].mean(), 0)
    error = np.sqrt(
        sampling + period_variance + (period_variance + sampling[~treated].mean()) / len(baseline)
    )
    table["excess"] -= baseline.mean()
    margin = stats.t.ppf(0.975, len(baseline) - 1) * error
    caused = average(fit.outcome * fit.treated * scores) / table["rate"].clip(lower=1e-12)
    return table.assign(low=table["excess"] - margin, high=table["excess"] + margin, caused=caused)


def estimate_overall_excess(fit: CrossFit, rows: pd.DataFrame) -> ExcessChurn:
    effect = fit.average_effect(clusters=rows["period"])
    # With few periods the clustered error can be too small, so the row-level error is its floor.
    error = max(effect.error, fit.average_effect().error)
    margin = float(stats.t.ppf(0.975, rows["period"].nunique() - 2)) * error
    return ExcessChurn(value=effect.value, low=effect.value - margin, high=effect.value + margin)


def run_placebo_test(rates: pd.DataFrame, seed: int) -> PlaceboTest:
    """Compare the excess on the real shock periods with that on permuted period labels."""
    excess, treated = rates["excess"].to_numpy(), rates["treated"].to_numpy()
    placebos = compute_mean_difference(permute_periods(treated, seed), excess)
    real = float(excess[treated].mean() - excess[~treated].mean())
    as_large_count = int((placebos >= real).sum())
    return PlaceboTest(
        real=real,
        excesses=placebos.round(6).tolist(),
        as_large=as_large_count,
        p_value=(as_large_count + 1) / (len(placebos) + 1),
    )
