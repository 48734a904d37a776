"""Covariate balance between the arms before a campaign."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.retention.campaigns.intervals import ArmAssignment, estimate_means

_MAX_STANDARDISED_GAP = 0.1
"""In standard deviations: the customary limit."""
_MAX_HALF_WIDTHS = 1.8
"""Of the 95% interval. A random assignment passes on six covariates 99.7% of the time."""


@dataclass(frozen=True)
class BalanceCheck:
    measure: str
    control: float
    treated: float
    gap: float
    """Treated minus holdout, in standard deviations."""
    alike: bool


def check_balance(arms: ArmAssignment, covariates: pd.DataFrame) -> list[BalanceCheck]:
    """Return one check per non-constant column of `covariates`, ignoring missing values."""
    checks = []
    for measure, column in covariates.items():
        values = column.to_numpy(dtype=float, na_value=np.nan)
        finite_mask = np.isfinite(values)
        subset, values = arms.take(finite_mask), values[finite_mask]
        if not subset.is_comparable or values.min() == values.max():
            continue
        control, treated = estimate_means(subset, values)
        difference = treated.subtract(control)
        gap = difference.value / values.std()
        is_noise = abs(difference.value) <= _MAX_HALF_WIDTHS * (difference.high - difference.value)
        alike = bool(is_noise or abs(gap) <= _MAX_STANDARDISED_GAP)
        checks.append(BalanceCheck(str(measure), control.value, treated.value, float(gap), alike))
    return checks
