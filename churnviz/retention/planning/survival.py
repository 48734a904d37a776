"""Survival of a saved client, estimated from retained clients of the same risk band."""

from dataclasses import dataclass

import numpy as np

from churnviz.data.calendar import MONTH_DAYS

BAND_EDGES = np.array([0.005, 0.01, 0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.3, 0.4, 0.5, 0.65, 0.8])
BAND_RISKS = (np.append(0, BAND_EDGES) + np.append(BAND_EDGES, 1)) / 2

# The prior weighs as much as this many observed clients.
_PRIOR_WEIGHT = 20
# A step with fewer clients at risk is pooled with the preceding steps.
_MIN_AT_RISK_COUNT = 200


def get_risk_band(risk: np.ndarray) -> np.ndarray:
    return np.searchsorted(BAND_EDGES, risk, side="right")


@dataclass(frozen=True, eq=False)
class SurvivalModel:
    hazard: np.ndarray
    """[band, k]: the hazard in window k + 1 after the survived one. The last column applies to all
    later windows."""
    window_days: int
    observed_window_count: int = 0
    """The longest follow-up in the history. Later windows are extrapolated."""
    is_window_assumed: bool = False
    """The data is a flat table, which does not say what period its churn covers."""

    def compute_survival(self, days: np.ndarray) -> np.ndarray:
        """Return [band, i]: the fraction surviving to `days[i]`. All survive the first window."""
        windows = np.maximum(days / self.window_days - 1, 0)
        index = windows.astype(int)
        steps = np.minimum(np.arange(index.max(initial=0) + 1), self.hazard.shape[1] - 1)
        rate = -np.log1p(-np.minimum(self.hazard[:, steps], 1 - 1e-9))
        cumulative = rate.cumsum(axis=1) - rate
        return np.exp(-(cumulative[:, index] + rate[:, index] * (windows - index)))

    def compute_discounted_margin(self, months: int, discount: float) -> np.ndarray:
        """Return [band, month]: that month's present value of a yearly margin of 1."""
        midpoints = np.arange(months) + 0.5
        # Shift by half a window: a client who closes would have paid for half of it, and one who
        # becomes inactive pays for none of it.
        survival = self.compute_survival(midpoints * MONTH_DAYS + self.window_days / 2)
        return survival / (1 + discount) ** (midpoints / 12) / 12


def fit_survival_model(
    risk: np.ndarray, churned: np.ndarray, window_days: int, base_rate: float
) -> SurvivalModel:
    """Estimate hazards by following each client who survived a window until exit or censoring.

    `risk` and `churned` are [client, window], NaN where the client was not at risk or the window is
    unfinished. `base_rate` is the churn rate to use if there is no history.
    """
    band_count, window_count = len(BAND_RISKS), churned.shape[1]
    at_risk_counts, exit_counts = np.zeros((2, band_count, max(window_count - 1, 0)))
    for start in range(window_count - 1):
        rows = np.flatnonzero((churned[:, start] == 0) & np.isfinite(risk[:, start]))
        row_bands = get_risk_band(risk[rows, start])
        for step in range(window_count - 1 - start):
            outcome = churned[rows, start + 1 + step]
            at_risk_counts[:, step] += np.bincount(row_bands[outcome >= 0], minlength=band_count)
            exit_counts[:, step] += np.bincount(row_bands[outcome == 1], minlength=band_count)
            rows, row_bands = rows[outcome == 0], row_bands[outcome == 0]

    observed_count = int((at_risk_counts.sum(axis=0) > 0).sum())
    mean_hazard = exit_counts.sum() / at_risk_counts.sum() if observed_count else base_rate
    hazard = np.empty((band_count, observed_count + 1))
    for band in range(band_count):
        # Prior: the excess over `mean_hazard` halves with each window.
        prior = mean_hazard + max(BAND_RISKS[band] - mean_hazard, 0) * 0.5 ** np.arange(
            1, observed_count + 2
        )
        if band:
            prior = np.maximum(prior, hazard[band - 1])
        hazard[band] = _smooth_hazard(
            exit_counts[band, :observed_count], at_risk_counts[band, :observed_count], prior
        )
    # Beyond the history, the gap to `mean_hazard` has a half-life of the history's length.
    half_life = max(observed_count, 1)
    decay = 0.5 ** (np.arange(8 * half_life) / half_life)
    extrapolated = mean_hazard + (hazard[:, -1:] - mean_hazard) * decay
    return SurvivalModel(np.hstack([hazard[:, :-1], extrapolated]), window_days, observed_count)


def _smooth_hazard(
    exit_counts: np.ndarray, at_risk_counts: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Return each observed step's hazard, then the pooled hazard of the later half of the steps."""
    step_count = len(exit_counts)
    hazard = np.empty(step_count + 1)
    for step in range(step_count + 1):
        first = step if step < step_count else step_count // 2
        while first > step // 2 and at_risk_counts[first : step + 1].sum() < _MIN_AT_RISK_COUNT:
            first -= 1
        exits, at_risk = exit_counts[first : step + 1].sum(), at_risk_counts[first : step + 1].sum()
        hazard[step] = (exits + _PRIOR_WEIGHT * prior[step]) / (at_risk + _PRIOR_WEIGHT)
    return hazard
