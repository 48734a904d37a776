"""Sets the level of a model's risks at each cutoff, and keeps their ranking."""

import numpy as np
import pandas as pd

from churnviz.learn.evaluation.calibration import find_logit_shift
from churnviz.workspace.documents.forecast import PeriodForecast


def compute_logit_shifts(
    logits: np.ndarray, rows: pd.DataFrame, forecasts: list[PeriodForecast], trained_until: int
) -> pd.Series:
    """Return, by cutoff, the shift of `logits` that gives the risks of `rows` the right mean.

    That is the observed rate in a period that the model was trained on, and else the forecast.
    Where there is neither, the shift is 0.
    """
    rates, shifts = {forecast.start: forecast.rate for forecast in forecasts}, {}
    cutoffs = rows["cutoff"].to_numpy()
    for cutoff in np.unique(cutoffs).tolist():
        is_selected, rate = cutoffs == cutoff, rates.get(cutoff)
        label, weight = (rows[name].to_numpy()[is_selected] for name in ("label", "weight"))
        if cutoff < trained_until and not np.isnan(label).any():
            rate = ((weight * label).sum(dtype=float) + 0.5) / (weight.sum(dtype=float) + 1)
        shifts[cutoff] = 0.0 if rate is None else find_logit_shift(logits[is_selected], rate)
    return pd.Series(shifts)
