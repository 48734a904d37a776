"""Each client's sensitivity to shocks, identified only by differences within a period.

Seasonality can shift every client's risk on a shock's date. So the DR-learner only ranks clients,
and the effect size is measured against a reference group in held-out periods.
"""

from dataclasses import dataclass
from typing import Literal

import lightgbm
import numpy as np
import pandas as pd
from sklearn.isotonic import isotonic_regression

from churnviz.causal.doubly_robust import CrossFit, predict_booster
from churnviz.causal.shocks.contrasts import compute_gap_p_value, is_seasonal, measure_gaps

SIGNIFICANCE_LEVEL = 0.02
REFERENCE_FRACTION = 0.4
_MIN_UNTOUCHED_FRACTION = 0.1
_BAND_EDGES = (0.25, 0.5, 0.75)
_PRIOR_CHURNERS = 5.0
"""The pseudo-count that shrinks a band's baseline risk towards the outcome model's."""


@dataclass(frozen=True, eq=False)
class ShockSensitivity:
    reference: Literal["untouched", "least_affected"]
    p_value: float | None
    seasonal: bool
    """A group differed significantly, but no more than groups do after placebo dates."""
    model: lightgbm.Booster
    curve: tuple[np.ndarray, np.ndarray]
    """Maps a lead (the relative effect minus the reference group's) to a score."""
    row_scores: np.ndarray

    @property
    def has_effect(self) -> bool:
        return bool(self.curve[1].any())

    def predict_leads(self, features: np.ndarray, baseline_risk: np.ndarray) -> np.ndarray:
        return _predict_leads(self.model, features, baseline_risk)

    def compute_scores(
        self, leads: np.ndarray, touched: np.ndarray, risk: np.ndarray
    ) -> np.ndarray:
        """Return 1 - p0 / p1. The arguments must cover all clients of one cutoff."""
        lead, candidate = _subtract_reference(leads, touched, risk, self.reference)
        return np.interp(lead, *self.curve) * candidate


def fit_sensitivity(fit: CrossFit, rows: pd.DataFrame) -> ShockSensitivity:
    """Fit the sensitivity. `rows` are the `ShockPanel` rows of `fit`, whose folds group periods."""
    weight = rows["weight"]
    rows = rows.assign(
        risk=fit.untreated, seen=weight * rows["left"], expected=weight * fit.untreated
    )
    touched = np.average(rows["touched"], weights=rows["expected"])
    by_product = 0 < touched < 1 - _MIN_UNTOUCHED_FRACTION
    reference: Literal["untouched", "least_affected"] = (
        "untouched" if by_product else "least_affected"
    )
    leads, candidate = np.empty(len(rows)), np.empty(len(rows), dtype=bool)
    for fold in np.unique(fit.fold):
        held_out = fit.fold == fold
        leads[held_out] = _predict_leads(
            fit.relative_effect_model(~held_out), fit.features[held_out], fit.untreated[held_out]
        )
    for index in rows.groupby("period").indices.values():
        touches, risk = rows["touched"].to_numpy()[index], rows["expected"].to_numpy()[index]
        leads[index], candidate[index] = _subtract_reference(leads[index], touches, risk, reference)
    rows = rows.assign(lead=leads, suspect=candidate)

    # Weighting candidates by their lead gives the most powerful test if the learner is right.
    emphasis = candidate * (leads.clip(min=0) + 0.05)
    p_value = compute_gap_p_value(measure_gaps(rows, emphasis[:, None], ~candidate[:, None]))
    is_significant = p_value is not None and p_value < SIGNIFICANCE_LEVEL
    seasonal = is_significant and is_seasonal(rows, fit.features, fit.seed)
    curve = (np.zeros(1), np.zeros(1))
    if is_significant and not seasonal:
        curve = _fit_score_curve(rows, from_zero=not by_product)
    scores = np.interp(leads, *curve) * candidate
    return ShockSensitivity(
        reference, p_value, seasonal, fit.relative_effect_model(), curve, scores
    )


def _predict_leads(
    model: lightgbm.Booster, features: np.ndarray, baseline_risk: np.ndarray
) -> np.ndarray:
    return predict_booster(model, np.column_stack([features, baseline_risk]))


def _subtract_reference(
    leads: np.ndarray, touched: np.ndarray, risk: np.ndarray, reference: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return one cutoff's leads over the reference group, and a mask of the clients outside it."""
    if reference == "untouched":
        candidate = touched
    else:
        candidate = leads > np.quantile(
            leads, REFERENCE_FRACTION, weights=risk, method="inverted_cdf"
        )
    if candidate.all():
        return np.zeros(len(leads)), ~candidate
    return leads - np.average(leads[~candidate], weights=risk[~candidate]), candidate


def _fit_score_curve(rows: pd.DataFrame, from_zero: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each band's mean lead and its score: isotonic, and 0 below the first
    significant one."""
    reference = rows[~rows["suspect"]].groupby("period")[["seen", "expected"]].sum()
    season = (reference["seen"] + 0.5) / (reference["expected"] + 0.5)
    candidates = rows[rows["suspect"]]
    candidates = candidates.assign(
        expected=candidates["expected"] * candidates["period"].map(season)
    )
    lead, weight = candidates["lead"], candidates["expected"]
    # Equal-width bands, so that a few clients with extreme leads get their own band.
    low, high = np.quantile(lead, [0.02, 0.99], weights=weight, method="inverted_cdf")
    band = np.searchsorted(low + (high - low) * np.array(_BAND_EDGES), lead)
    counts = candidates.groupby([band, "treated"])[["seen", "expected"]].sum().unstack(fill_value=0)
    after, baseline = (counts.xs(side, axis=1, level=1) for side in (True, False))
    after, baseline = after + 0.5, baseline + _PRIOR_CHURNERS
    log_ratio = np.log(after["seen"] / after["expected"] * baseline["expected"] / baseline["seen"])
    precision = 1 / (1 / after["seen"] + 1 / baseline["seen"]).to_numpy()
    log_ratio = isotonic_regression(log_ratio, sample_weight=precision)

    pooled = pd.Series(precision).groupby(log_ratio).transform("sum").to_numpy()
    reference_variance = (1 / (rows[~rows["suspect"]].groupby("treated")["seen"].sum() + 1)).sum()
    significant = np.maximum.accumulate(log_ratio > 2 * np.sqrt(1 / pooled + reference_variance))
    midpoints = ((lead * weight).groupby(band).sum() / weight.groupby(band).sum()).to_numpy()
    scores = np.where(significant, 1 - np.exp(-log_ratio), 0.0)
    if from_zero and midpoints[0] > 0:
        return np.append(0, midpoints), np.append(0, scores)
    return midpoints, scores
