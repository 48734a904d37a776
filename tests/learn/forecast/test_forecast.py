"""The base rate, horizons and entrants, against planted truths and direct computations."""

from dataclasses import replace

import numpy as np
import pytest

from churnviz.data.calendar import Calendar
from churnviz.data.feed.gaps import FeedGap
from churnviz.data.labels import build_examples
from churnviz.data.rule import ChurnRule
from churnviz.data.timestamps import DAY, to_seconds
from churnviz.learn.forecast.base_rate import BaseRateModel
from churnviz.learn.forecast.series import forecast_series
from tests.learn.forecast.simulation import (
    MONTH_STARTS,
    NO_TREATMENTS,
    Mechanisms,
    simulate_business,
)

MONTH = 30
MONTH_LENGTH = Calendar.from_months(1).mean_length
TIMES = np.array([to_seconds(date) for date in MONTH_STARTS])


@pytest.fixture(scope="module")
def business():
    return simulate_business(Mechanisms(0.5, 0.15, 1.5, 3, 0.005), MONTH + 13, 4_000)


@pytest.fixture(scope="module")
def data(business):
    return business.load(MONTH)


@pytest.fixture(scope="module")
def model(data):
    return BaseRateModel.from_dataset(data, NO_TREATMENTS)


@pytest.mark.parametrize(
    "signal",
    [np.cos(np.arange(37) * np.pi / 6) / 2, np.arange(37) / 40, np.eye(12)[0][np.arange(37) % 12]],
    ids=["season", "trend", "january"],
)
def test_a_planted_signal_is_continued(signal):
    values = signal[:36] + np.random.default_rng(0).normal(0, 0.02, 36)
    forecast = forecast_series(TIMES[:37], values, np.full(37, 0.02**2), MONTH_LENGTH)
    assert forecast.mean[0] == pytest.approx(signal[36], abs=0.04 + 0.1 * abs(signal[36]))


def test_the_interval_covers_four_in_five_values_of_a_noisy_random_walk():
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        values = rng.normal(0, 0.05, 15).cumsum() + rng.normal(0, 0.1, 15)
        forecast = forecast_series(TIMES[:15], values[:-1], np.full(15, 1e-4), MONTH_LENGTH)
        covered.append(forecast.compute_quantile(0.1) < values[-1] < forecast.compute_quantile(0.9))
    assert 0.72 <= np.mean(covered) <= 0.9


@pytest.mark.parametrize(
    "rule", [None, ChurnRule("inactivity", 90), ChurnRule("inactivity", 91, months=3)]
)
def test_periods_have_the_clients_and_labels_of_the_examples(data, rule):
    data = replace(data, rule=rule or data.rule)
    periods = BaseRateModel.from_dataset(data, NO_TREATMENTS).list_known_periods(data.end)
    assert periods[-1].cutoff == data.rule.calendar.shift(data.end, -1)
    for period in periods[::9]:
        labels = build_examples(data, period.cutoff)["label"]
        assert (period.client_count, period.churners.sum()) == (len(labels), labels.sum())


def test_a_backtest_equals_the_forecast_from_the_data_of_its_date(business, model):
    earlier = BaseRateModel.from_dataset(business.load(20), NO_TREATMENTS)
    backtest, forecast = (item.forecast_period(TIMES[20]) for item in (model, earlier))
    assert backtest.observed_rate * backtest.client_count == pytest.approx(
        business.count_churners(20)
    )
    assert dict(backtest) | {"observed_rate": None} == pytest.approx(dict(forecast))


def test_the_forecast_halves_the_naive_error_under_contract_ends_and_a_season(business, model):
    forecasts = model.forecast_periods(TIMES[MONTH - 12 : MONTH].tolist())
    actual = np.array([business.count_churners(month) for month in range(MONTH - 12, MONTH)])
    error = np.abs([item.expected_count for item in forecasts] - actual).sum()
    naive_error = np.abs([item.previous_rate * item.client_count for item in forecasts] - actual)
    assert error < naive_error.sum() / 2


def test_a_shock_raises_the_forecast_if_earlier_ones_raised_churn(model):
    known = model.list_known_periods(TIMES[MONTH])
    shock_times = TIMES[[8, 15, 22]]
    periods = [replace(p, churners=p.churners * (1 + (p.cutoff in shock_times))) for p in known]
    without, with_shock = (
        replace(model, periods=[*periods, model.periods[-1]], shock_times=times)
        .forecast_period(TIMES[MONTH])
        .expected_count
        for times in (shock_times, np.append(shock_times, TIMES[MONTH] - DAY))
    )
    assert with_shock / without == pytest.approx(2, rel=0.2)


def test_periods_in_a_feed_gap_are_left_out(data):
    gap = FeedGap("accounts", int(TIMES[MONTH - 1]) + 5 * DAY, int(TIMES[MONTH - 1]) + 20 * DAY)
    data = replace(data, metadata=replace(data.metadata, gaps=[gap]))
    known = BaseRateModel.from_dataset(data, NO_TREATMENTS).list_known_periods(data.end)
    assert known[-1].cutoff == TIMES[MONTH - 2]


def test_a_holdout_stands_in_for_treated_clients(data):
    examples = build_examples(data, int(TIMES[MONTH - 1]))
    treatments = examples.assign(
        start=TIMES[MONTH - 1], stop=TIMES[MONTH], weight=np.where(examples["node"] % 4, 0.0, 4.0)
    )
    forecast = BaseRateModel.from_dataset(data, treatments).forecast_period(data.end)
    assert forecast.previous_rate == pytest.approx(examples.query("node % 4 == 0")["label"].mean())


def test_there_is_no_forecast_before_a_period_has_finished(business):
    data = business.load(1)
    assert BaseRateModel.from_dataset(data, NO_TREATMENTS).forecast_period(data.end) is None


def test_an_export_without_its_churners_gives_no_forecast(data):
    data = replace(data, closures=data.closures[:0])
    assert BaseRateModel.from_dataset(data, NO_TREATMENTS).forecast_period(data.end) is None


def test_horizons_and_entrants_match_the_next_year(business):
    result, risk = business.forecast(MONTH)
    assert (np.diff(np.column_stack([risk, result.risks]), axis=1) >= 0).all()
    expected = [business.count_churners(MONTH, months) for months in (3, 6, 12)]
    assert result.risks.sum().tolist() == pytest.approx(expected, rel=0.15)
    other_exits = (
        business.select_clients(MONTH) & (business.exit_month < MONTH + 12) & ~business.is_churn
    )
    assert result.horizons.eval("exit_12m - churn_12m").sum() == pytest.approx(
        other_exits.sum(), rel=0.25
    )
    entrants = result.document.entrants[-1]
    staying = business.select_clients(MONTH + 12) & (business.join_month >= MONTH)
    assert entrants.arrived - entrants.churned - entrants.ended == pytest.approx(
        staying.sum(), rel=0.1
    )


@pytest.mark.parametrize(
    ("month", "columns"), [(3, []), (5, ["risk_3m"]), (8, ["risk_3m", "risk_6m"])]
)
def test_only_horizons_within_the_history_are_offered(business, month, columns):
    result, _ = business.forecast(month)
    assert list(result.risks) == columns
    assert result.document.checked_months == month - 1
    assert result.horizons["churn_12m"].between(0, 1).all()
