"""Forecasts a short series on a log scale from its level, trend, season and regressors.

Each candidate is a Gaussian process with one combination of the standard deviations below. The
Cholesky factor of its covariance gives its error for each value from the earlier values alone, so
one factorization is a whole back-test. Candidates are weighted by the likelihood of those errors.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, softmax

from churnviz.data.timestamps import DAY

YEAR = 365.25 * DAY

_NOISE_SCALES = (0.02, 0.06, 0.15, 0.35, 0.8)
"""Of a period's own deviation, beyond its sampling error."""
_DRIFT_SCALES = (0.03, 0.1, 0.3)
"""Of the level's random walk over one year."""
_SEASONS = ((0.0, 0.08, 6), (0.1, 0.08, 6), (0.3, 0.08, 6), (0.3, 0.12, 60), (0.3, 0.02, 60))
"""The scale of the annual cycle, then in years the width of its peaks and its memory."""
_TREND_SCALES = (0.03, 0.2)
"""Of the linear change in one year."""
_LEVEL_SCALE = 2.0
_ANNUAL_ERROR_DECAY = 0.6
"""The weight of a back-test error that is one year old."""
_DEGREES_OF_FREEDOM = 4
"""Errors are scored by Student's t, so that one outlier does not choose the candidate."""


@dataclass(frozen=True, eq=False)
class SeriesForecast:
    """A mixture of normal distributions for each future value."""

    weights: np.ndarray
    means: np.ndarray
    """[candidate, future value], like `deviations`."""
    deviations: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.weights @ self.means

    def compute_quantile(self, probability: float) -> float:
        """Return a quantile of the first future value."""
        means, deviations = self.means[:, 0], self.deviations[:, 0]
        return brentq(
            lambda x: self.weights @ ndtr((x - means) / deviations) - probability, -99, 99
        )


def forecast_series(
    times: np.ndarray,
    values: np.ndarray,
    variances: np.ndarray,
    period_length: int,
    regressors: np.ndarray | None = None,
) -> SeriesForecast:
    """Forecast the values at `times[len(values):]`. Periods may overlap, and may be missing.

    `times` are the periods' sorted starts, and `variances` their sampling variances. `regressors`
    is [time, regressor], scaled so that each coefficient has a standard normal prior.
    """
    count, centre = len(values), values.mean()
    years = (times - times[count]) / YEAR
    lag, period_years = np.abs(years[:, None] - years), period_length / YEAR
    # With the factor, two adjacent periods do not overlap even if the first is February.
    overlap = np.maximum(1 - lag / (0.9 * period_years), 0)
    shared = _LEVEL_SCALE**2 + overlap * np.sqrt(np.outer(variances, variances))
    shared += 1e-5 * np.eye(len(times)) + (0 if regressors is None else regressors @ regressors.T)
    walk = (np.abs(years[:, None]) + np.abs(years) - lag) / 2
    phase = np.sin(np.pi * lag) / np.pi
    seasons = [
        scale**2 * np.exp(-0.5 * (phase / max(width, period_years / 3)) ** 2 - lag / memory)
        for scale, width, memory in _SEASONS
    ]
    grid = product(_NOISE_SCALES, _DRIFT_SCALES, _TREND_SCALES, seasons)
    factors = np.linalg.cholesky([
        shared + noise**2 * overlap + drift**2 * walk + trend**2 * np.outer(years, years) + season
        for noise, drift, trend, season in grid
    ])  # fmt: skip
    errors = np.linalg.solve(factors[:, :count, :count], values - centre)
    scores = -(_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(errors**2 / (_DEGREES_OF_FREEDOM - 1))
    scores -= np.log(np.diagonal(factors, axis1=1, axis2=2)[:, :count])
    return SeriesForecast(
        softmax(scores[:, 1:] @ _ANNUAL_ERROR_DECAY ** -years[1:count]),
        centre + np.einsum("cfn,cn->cf", factors[:, count:, :count], errors),
        np.linalg.norm(factors[:, count:, count:], axis=2),
    )
