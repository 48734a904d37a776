"""Tests of whether the churn gap between two client groups widens after shocks.

The sampling unit is the period. `rows` are a `ShockPanel`'s, plus `risk`: the out-of-fold churn
probability in a baseline period.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

PERMUTATION_COUNT = 2_000
_MIN_EXPECTED_CHURNERS = 3


@dataclass(frozen=True, eq=False)
class GroupGaps:
    """[period, contrast]: the difference between two groups' log observed-to-expected churn."""

    gap: np.ndarray
    variance: np.ndarray
    """The sampling variance of `gap`."""
    usable: np.ndarray
    treated: np.ndarray


def measure_gaps(rows: pd.DataFrame, inside: np.ndarray, outside: np.ndarray) -> GroupGaps:
    """Compute the gaps. `inside` and `outside` are [row, contrast] weights in the two groups."""
    weight, churned, risk = (rows[name].to_numpy() for name in ("weight", "left", "risk"))
    periods = list(rows.groupby("period").indices.values())

    def measure(membership: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        def sum_rows(values: np.ndarray, power: int = 1) -> np.ndarray:
            return np.array(
                [values[index] @ membership[index].astype(float) ** power for index in periods]
            )

        observed, expected = sum_rows(weight * churned), sum_rows(weight * risk)
        # Adding half a churner to both counts keeps the ratio finite in small groups.
        prior = 0.5 * (sum_rows(weight * risk, 2) + 1e-9) / (expected + 1e-9)
        noise = sum_rows((weight * (churned - risk)) ** 2, 2) + 2 * prior**2
        variance = noise / ((observed + prior) * (np.maximum(observed, expected) + prior))
        return np.log((observed + prior) / (expected + prior)), variance, expected / (2 * prior)

    (first, first_variance, first_size), (second, second_variance, second_size) = (
        measure(inside),
        measure(outside),
    )
    usable = np.minimum(first_size, second_size) >= _MIN_EXPECTED_CHURNERS
    treated = rows["treated"].to_numpy()[[index[0] for index in periods]]
    return GroupGaps(first - second, first_variance + second_variance, usable, treated)


def compute_gap_p_value(gaps: GroupGaps) -> float | None:
    """Return the one-sided p-value that the first contrast's gap is larger after shocks."""
    gap, variance = gaps.gap[:, 0], gaps.variance[:, 0]
    shocked, baseline = gaps.usable[:, 0] & gaps.treated, gaps.usable[:, 0] & ~gaps.treated
    if min(shocked.sum(), baseline.sum()) < 2:
        return None
    dof = baseline.sum() - 1
    # Overdispersion is treated as variance between periods, which more clients do not reduce.
    overdispersion = max(_compute_chi_squared(gap[baseline], variance[baseline]) / dof - 1, 0)
    precision = 1 / (variance + overdispersion / np.mean(1 / variance[baseline]))
    after, before = (np.average(gap[mask], weights=precision[mask]) for mask in (shocked, baseline))
    error = np.sqrt(1 / precision[shocked].sum() + 1 / precision[baseline].sum())
    return float(stats.t.sf((after - before) / error, dof))


def is_seasonal(rows: pd.DataFrame, features: np.ndarray, seed: int) -> bool:
    """Return whether group-specific seasonality fits placebo dates as well as the real ones.

    With seasonal clients, some group differs after almost any dates, even in held-out periods,
    since adjacent months are correlated. So the maximum statistic over all quartile splits is
    compared between the real and the permuted dates.
    """
    quartiles = np.sort(features[:: len(features) // 2_000 + 1], axis=0)
    value_counts = np.count_nonzero(~np.isnan(quartiles), axis=0)
    thresholds = np.take_along_axis(quartiles, np.outer([1, 2, 3], value_counts) // 4, axis=0)
    above = np.hstack(
        [features[:, [k]] > np.unique(thresholds[:, k]) for k in range(thresholds.shape[1])]
    )
    gaps = measure_gaps(rows, above, ~above)
    splits, baseline = gaps.usable.all(axis=0), ~gaps.treated
    if not splits.any():
        return False
    gap, variance = gaps.gap[:, splits], gaps.variance[:, splits]
    max_chi_squared = _compute_chi_squared(gap[baseline], variance[baseline]).max()
    if max_chi_squared < stats.chi2.isf(0.01 / splits.sum(), baseline.sum() - 1):
        return False
    dates = np.vstack([gaps.treated, permute_periods(gaps.treated, seed)])
    max_z = np.abs(compute_mean_difference(dates, gap) / np.sqrt(variance.mean(axis=0))).max(axis=1)
    return bool(np.mean(max_z[1:] > max_z[0] + 1e-9) > 0.02)


def permute_periods(treated: np.ndarray, seed: int) -> np.ndarray:
    """Return distinct permutations of `treated`, one per row, excluding `treated` itself."""
    masks = np.random.default_rng(seed).permuted(np.tile(treated, (PERMUTATION_COUNT, 1)), axis=1)
    return np.unique(masks[(masks != treated).any(axis=1)], axis=0)


def compute_mean_difference(masks: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row of `masks`, return the mean of the masked `values` minus that of the rest."""
    return masks @ values / masks[0].sum() - ~masks @ values / (~masks[0]).sum()


def _compute_chi_squared(gap: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return ((gap - np.average(gap, axis=0, weights=1 / variance)) ** 2 / variance).sum(axis=0)
