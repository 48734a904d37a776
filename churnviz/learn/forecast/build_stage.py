"""Builds a run's `forecast` document and its `horizons` table."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.data.calendar import MONTH_DAYS, Calendar
from churnviz.data.dataset import Dataset
from churnviz.data.splits import MAX_STORED_CUTOFFS
from churnviz.data.timestamps import DAY
from churnviz.learn.forecast.base_rate import BaseRateModel
from churnviz.learn.forecast.entrants import forecast_entrants
from churnviz.learn.forecast.horizons import ScoredCohort, fit_hazard_model
from churnviz.learn.forecast.periods import get_period_outcomes
from churnviz.learn.forecast.series import YEAR
from churnviz.workspace.documents.forecast import (
    QUARTER_MONTHS,
    ChurnForecast,
    EntrantTotals,
    PeriodForecast,
)
from churnviz.workspace.horizons import HORIZON_COLUMNS

_MAX_CLIENT_COUNT = 60_000
"""The hazards are fitted on a sample of about this many clients."""


@dataclass(frozen=True, eq=False)
class ForecastResult:
    document: ChurnForecast
    horizons: pd.DataFrame
    """One row for each client at the latest cutoff, in the order of their risks' rows."""
    risks: pd.DataFrame
    """`HORIZON_COLUMNS` of the same rows: only those that the history can check."""


def build_forecast(
    data: Dataset, model: BaseRateModel, forecasts: list[PeriodForecast], history: pd.DataFrame
) -> ForecastResult | None:
    """`history` has `cutoff`, `node` and `risk`. Return None if there are no `forecasts`."""
    if not forecasts:
        return None
    period_counts = np.array([_convert_to_periods(data, months) for months in QUARTER_MONTHS])
    latest = history[history["cutoff"] == data.end]
    churn, other = _predict_exits(data, model, history, period_counts)
    is_recent = np.zeros(len(data.nodes), bool)
    first_start = max(data.end - YEAR, data.rule.calendar.shift(data.start))
    is_recent[data.tenures.node[data.tenures.start >= first_start]] = True
    nodes, risk = latest["node"].to_numpy(), latest["risk"].to_numpy()
    horizons = pd.DataFrame({"node": nodes, "is_recent": is_recent[nodes]})

    known = model.list_known_periods(data.end)
    span = data.rule.calendar.shift(known[-1].cutoff) - known[0].cutoff
    checked_months = min(int(span / (MONTH_DAYS * DAY) + 0.25), QUARTER_MONTHS[-1])
    risks = pd.DataFrame(index=horizons.index)
    for index, months in enumerate(QUARTER_MONTHS):
        horizons[f"churn_{months}m"] = churn[index]
        horizons[f"exit_{months}m"] = np.minimum(churn[index] + other[index], 1)
        if months in HORIZON_COLUMNS and months <= checked_months and period_counts[index] >= 1:
            # The maximum undoes rounding, and one period is exactly `risk`.
            is_longer = period_counts[index] > 1
            risks[HORIZON_COLUMNS[months]] = np.maximum(churn[index] * is_longer, risk)

    entrants = forecast_entrants(data, math.ceil(period_counts[-1]), forecasts[-1].rate)
    totals = [np.interp(period_counts, np.arange(len(row)), row) for row in entrants]
    document = ChurnForecast(
        upcoming=forecasts[-1],
        backtests=[forecast for forecast in forecasts if forecast.observed_rate is not None],
        checked_months=checked_months,
        entrants=[
            EntrantTotals(arrived=arrived, churned=churned, ended=ended)
            for arrived, churned, ended in zip(*totals, strict=True)
        ],
    )
    return ForecastResult(document, horizons, risks)


def _convert_to_periods(data: Dataset, months: int) -> float:
    """Return `months` in periods. It is whole where that is close: 90 days count as 3 months."""
    calendar = data.rule.calendar
    if calendar.months:
        return months / calendar.months
    count = (Calendar.from_months(months).shift(data.end) - data.end) / calendar.mean_length
    return round(count) if abs(count - round(count)) < 0.025 * count else count


def _predict_exits(
    data: Dataset, model: BaseRateModel, history: pd.DataFrame, period_counts: np.ndarray
) -> np.ndarray:
    """Return [churn or other exit, horizon, client]: the probabilities within `period_counts`."""
    calendar, is_latest = data.rule.calendar, history["cutoff"] == data.end
    stride = is_latest.sum() // _MAX_CLIENT_COUNT + 1
    past = history[~is_latest & (history["node"] % stride == 0)]
    cohorts = [ScoredCohort.from_rows(data, rows) for _, rows in past.groupby("cutoff")]
    past_cutoffs = calendar.list_cutoffs(history["cutoff"].min(), data.end, MAX_STORED_CUTOFFS)[:-1]
    periods = [get_period_outcomes(data, cutoff, model.treatments) for cutoff in past_cutoffs]
    cutoffs = [calendar.shift(data.end, step) for step in range(math.ceil(period_counts[-1]))]
    levels = model.forecast_levels(cutoffs)
    churners = [period.churned for period in periods]
    other_exits = [_get_other_exits(data, cutoff) for cutoff in past_cutoffs]
    churn_model = fit_hazard_model(cohorts, periods, churners, levels, first_step=1)
    other_model = fit_hazard_model(cohorts, periods, other_exits, dict.fromkeys(levels, 0), 0)

    current = ScoredCohort.from_rows(data, history[is_latest])
    risk = history.loc[is_latest, "risk"].to_numpy()
    log_survival = np.zeros((2, len(period_counts), len(risk)), np.float32)
    for step, cutoff in enumerate(cutoffs):
        hazards = np.zeros((2, len(risk)), np.float32)
        if step and churn_model:
            hazards[0] = churn_model.predict_hazard(current, step - 1, cutoff, levels[cutoff])
        else:  # Without a model, no client has been followed for two periods.
            hazards[0] = risk.mean() if step else risk
        if other_model:
            hazards[1] = other_model.predict_hazard(current, step, cutoff, 0)
        shares = np.clip(period_counts - step, 0, 1).astype(np.float32)
        log_survival += shares[:, None] * np.log1p(-hazards.clip(max=1 - 1e-6))[:, None]
    return -np.expm1(log_survival)


def _get_other_exits(data: Dataset, cutoff: int) -> np.ndarray:
    """Return whether each node leaves for a non-churn reason in the period from `cutoff`."""
    tenures, stop = data.tenures, data.rule.calendar.shift(cutoff)
    is_exit = (tenures.known_at >= cutoff) & (tenures.known_at < stop) & ~tenures.is_churn
    return np.bincount(tenures.node[is_exit], minlength=len(data.nodes)) > 0
