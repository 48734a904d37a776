"""The churn rate of the coming period, forecast apart from the ranking of clients."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from churnviz.data.dataset import Dataset
from churnviz.learn.forecast.periods import CutoffCounts, count_periods
from churnviz.learn.forecast.series import forecast_series
from churnviz.workspace.documents.forecast import INTERVAL_LEVEL, PeriodForecast

# The normal priors of the regressors' coefficients, for the contract, activity and tenure mix.
# A client's class predicts well, but part of a change in the mix is seasonal or mere ageing.
_MIX_PRIOR_MEANS = np.array([1.0, 0.5, 0.3])
_MIX_PRIOR_SCALES = np.array([0.25, 0.5, 0.5])
_SHOCK_PRIOR_SCALE = 0.5
_MIN_CHURNER_COUNT = 5
_CLASS_PRIOR_CHURNERS = 3.0
"""Shrinks the relative risk of a class with few churners towards 1."""


@dataclass(frozen=True, eq=False)
class BaseRateModel:
    """Needs no trained model, so `build`, `score` and a stream get the same rate from one Dataset.

    Rates are those without campaigns, like the risks.
    """

    periods: list[CutoffCounts]
    period_length: int
    shock_times: np.ndarray
    treatments: pd.DataFrame

    @classmethod
    def from_dataset(cls, data: Dataset, treatments: pd.DataFrame) -> Self:
        periods, length = count_periods(data, treatments), data.rule.calendar.mean_length
        return cls(periods, length, data.shocks["time"].to_numpy(), treatments)

    def find_period(self, cutoff: int) -> CutoffCounts | None:
        return next((period for period in self.periods if period.cutoff == cutoff), None)

    def list_known_periods(self, cutoff: int) -> list[CutoffCounts]:
        return [p for p in self.periods if p.label_time is not None and p.label_time <= cutoff]

    def forecast_period(self, cutoff: int) -> PeriodForecast | None:
        """Use only what was known at `cutoff`. Return None if the finished periods have almost no
        churners, as in an export of the current clients alone."""
        target, known = self.find_period(cutoff), self.list_known_periods(cutoff)
        if target is None or sum(period.churners.sum() for period in known) < _MIN_CHURNER_COUNT:
            return None
        contract, activity, tenure = (
            _compute_mix_effect(known, target, summed_axes) for summed_axes in ((1, 2), (2,), (1,))
        )
        mix = np.column_stack([contract, activity - contract, tenure - contract])
        times = np.array([period.cutoff for period in (*known, target)])
        values, variances = _compute_logits(known, [target.client_count])
        shocks, unknown_variance = self._compute_shock_shares(times, len(known))
        variances[-1] += _SHOCK_PRIOR_SCALE**2 * unknown_variance
        offsets = mix @ _MIX_PRIOR_MEANS
        regressors = np.column_stack([mix * _MIX_PRIOR_SCALES, shocks * _SHOCK_PRIOR_SCALE])
        forecast = forecast_series(
            times, values - offsets[:-1], variances, self.period_length, regressors
        )
        tail = (1 - INTERVAL_LEVEL) / 2
        logits = forecast.mean[0], *map(forecast.compute_quantile, (tail, 1 - tail))
        expected, low, high = target.client_count * expit(np.array(logits) + offsets[-1])
        return PeriodForecast(
            start=cutoff,
            client_count=target.client_count,
            expected_count=expected,
            low=low,
            high=high,
            previous_rate=known[-1].rate,
            observed_rate=None if target.label_time is None else target.rate,
        )

    def forecast_periods(self, cutoffs: list[int]) -> list[PeriodForecast]:
        return [forecast for cutoff in cutoffs if (forecast := self.forecast_period(cutoff))]

    def forecast_levels(self, cutoffs: list[int]) -> dict[int, float]:
        """Return the logit of the churn rate, net of contract ends, by cutoff: as observed for the
        finished periods, and as forecast for `cutoffs`, which start at the last period's."""
        known = self.list_known_periods(cutoffs[0])
        times = np.array([*(period.cutoff for period in known), *cutoffs])
        values, variances = _compute_logits(known, [known[-1].client_count] * len(cutoffs))
        values -= _compute_mix_effect(known, known[-1], (1, 2))[:-1]
        shocks = self._compute_shock_shares(times, len(known))[0][:, None] * _SHOCK_PRIOR_SCALE
        forecast = forecast_series(times, values, variances, self.period_length, shocks)
        return dict(zip(times.tolist(), [*values, *forecast.mean], strict=True))

    def _compute_shock_shares(self, times: np.ndarray, count: int) -> tuple[np.ndarray, float]:
        """Return the share of each period that is within one period after a shock.

        The periods from index `count` on also get the mean share of shocks that are yet unknown.
        The second result is the variance of that share in the first of them.
        """
        lags = times[:, None] - self.shock_times[self.shock_times < times[count]]
        shares = np.maximum(1 - np.abs(lags) / self.period_length, 0)
        totals, unknown = shares.sum(axis=1), (shares * (lags <= 0)).sum(axis=1)[:count]
        totals[count] += unknown.mean()
        totals[count + 1 :] = totals[:count].mean()
        return totals, unknown.var()


def _compute_logits(
    known: list[CutoffCounts], future_sizes: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits of the known rates, and the sampling variances of known and future ones."""
    sizes = np.array([period.sample_size for period in known])
    rates = (sizes * [period.rate for period in known] + 0.5) / (sizes + 1)
    all_rates = np.append(rates, [np.average(rates, weights=sizes)] * len(future_sizes))
    return logit(rates), 1 / ((np.append(sizes, future_sizes) + 1) * all_rates * (1 - all_rates))


def _compute_mix_effect(
    known: list[CutoffCounts], target: CutoffCounts, summed_axes: tuple[int, ...]
) -> np.ndarray:
    """Return the change in the rate's logit that the classes alone imply, for `known` and `target`.

    A known period's relative risks come from the other periods, so that its own outcome does not
    enter its back-test.
    """
    clients = np.array([period.clients.sum(summed_axes).ravel() for period in (*known, target)])
    churners = np.array([period.churners.sum(summed_axes).ravel() for period in known])
    churners = np.vstack([churners, np.zeros(clients.shape[1])])
    rate = (churners.sum() + 0.5) / (clients[:-1].sum() + 1)
    expected = clients * rate
    expected[-1] = 0
    prior = _CLASS_PRIOR_CHURNERS
    # Proportional fitting separates the classes' relative risks from the periods' levels.
    for _ in range(2):
        relative_risk = (churners.sum(axis=0) + prior) / (expected.sum(axis=0) + prior)
        expected *= ((churners.sum(axis=1) + 1) / (expected @ relative_risk + 1))[:, None]
    relative_risk = (churners.sum(axis=0) - churners + prior) / (
        expected.sum(axis=0) - expected + prior
    )
    mix_rate = rate * (clients * relative_risk).sum(axis=1) / clients.sum(axis=1)
    effect = logit(mix_rate.clip(1e-6, 0.99))
    return effect - effect[:-1].mean()
