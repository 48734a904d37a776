"""The new and returning clients of the coming periods, and how many of them stay."""

import numpy as np

from churnviz.data.dataset import Dataset
from churnviz.data.feed.gaps import is_period_affected
from churnviz.learn.forecast.series import YEAR, forecast_series

_HISTORY_YEARS = 3.2
_PRIOR_CLIENT_COUNT = 20
"""The hazard at an age with few entrants is shrunk towards that of the preceding age."""


def forecast_entrants(data: Dataset, period_count: int, base_rate: float) -> np.ndarray:
    """Return [arrived, churned, other exits] x [0 to `period_count` periods], as running totals.

    An entrant is a client whose tenure interval began in a period and lasted until its end.
    """
    calendar, tenures = data.rule.calendar, data.tenures
    limit = min(int(_HISTORY_YEARS * YEAR / calendar.mean_length), 120)
    # In the data's first period, every client's first event looks like an arrival.
    cutoffs = np.array(calendar.list_cutoffs(calendar.shift(data.start), data.end, limit))
    entry, departure = (
        cutoffs.searchsorted(t, "right") for t in (tenures.start, tenures.reported_at)
    )
    is_entrant = data.is_client[tenures.node] & (entry > 0) & (departure > entry)
    entry, departure, is_churn = (x[is_entrant] for x in (entry, departure, tenures.is_churn))
    is_usable = np.array([
        not is_period_affected(data.metadata.gaps, data.rule, start, stop)
        for start, stop in zip(cutoffs[:-1].tolist(), cutoffs[1:].tolist(), strict=True)
    ], bool)  # fmt: skip
    counts = np.bincount(entry, minlength=len(cutoffs))[1:][is_usable]
    if not counts.any():
        return np.zeros((3, period_count + 1))
    arrivals = _forecast_arrivals(data, cutoffs[:-1][is_usable], counts, period_count)

    has_left = departure < len(cutoffs)
    last_age = np.minimum(departure, len(cutoffs) - 1) - entry
    exits, survival, hazards = np.zeros((2, period_count)), 1.0, np.array([base_rate, 0])
    for age in range(1, period_count):
        is_exit = has_left & (last_age == age)
        exit_counts = np.array([(is_exit & is_churn).sum(), (is_exit & ~is_churn).sum()])
        client_count = (last_age >= age).sum() + _PRIOR_CLIENT_COUNT
        hazards = (exit_counts + _PRIOR_CLIENT_COUNT * hazards) / client_count
        exits[:, age] = survival * hazards
        survival *= 1 - hazards.sum()
    flows = [arrivals, *(np.convolve(arrivals, shares)[:period_count] for shares in exits)]
    return np.pad(np.cumsum(flows, axis=1), ((0, 0), (1, 0)))


def _forecast_arrivals(
    data: Dataset, cutoffs: np.ndarray, counts: np.ndarray, period_count: int
) -> np.ndarray:
    calendar = data.rule.calendar
    times = np.append(cutoffs, [calendar.shift(data.end, step) for step in range(period_count)])
    # Adding the mean count bounds the logarithm of a period in which nobody joined.
    padding = counts.mean()
    padded = np.append(counts, np.full(period_count, padding)) + padding
    variances = (padded - padding + 1) / padded**2
    values = np.log(padded[: len(counts)])
    forecast = forecast_series(times, values, variances, calendar.mean_length)
    return np.maximum(np.exp(forecast.mean) - padding, 0)
