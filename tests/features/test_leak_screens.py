"""Each leak screen, on a planted leak and on a planted valid signal that resembles it."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.features.leaks.maturity import find_immaturity
from churnviz.features.leaks.panel import SplitCounts
from churnviz.features.spec import choose_feature_spec
from churnviz.learn.leak_search import find_joint_leaks
from tests.matrices import build_test_matrix

CLIENT_COUNT, MONTH_COUNT = 1500, 14
MONTHS = pd.date_range("2024-01-01", periods=MONTH_COUNT + 30, freq="MS")
END = MONTHS[MONTH_COUNT]
SETTINGS = {"churn": {"rule": "closure", "months": 1}}


@pytest.fixture(scope="module")
def population():
    """Monthly contracts have six times the hazard. A client's last snapshot precedes their exit."""
    rng = np.random.default_rng(0)
    is_monthly = rng.random(CLIENT_COUNT) < 0.4
    first_month = rng.integers(-4, MONTH_COUNT - 1, CLIENT_COUNT).clip(0)
    exit_month = first_month + rng.geometric(np.where(is_monthly, 0.12, 0.02))
    exit_month = exit_month.clip(max=len(MONTHS) - 1)
    closed_at = MONTHS[exit_month] + pd.to_timedelta(rng.integers(0, 28, CLIENT_COUNT), unit="D")
    clients = pd.DataFrame({"client_id": [f"c{number}" for number in range(CLIENT_COUNT)]})
    clients = clients.assign(
        joined_at=MONTHS[first_month], closed_at=closed_at.where(closed_at < END)
    )
    month = np.arange(MONTH_COUNT)
    client, month = np.nonzero((month >= first_month[:, None]) & (month < exit_month[:, None]))
    snapshots = pd.DataFrame(
        {
            "client_id": clients["client_id"].to_numpy()[client],
            "time": MONTHS[month].strftime("%Y-%m"),
        }
    )
    return SimpleNamespace(
        clients=clients,
        snapshots=snapshots,
        client=client,
        month=month,
        is_monthly=is_monthly,
        first_month=first_month,
        exit_month=exit_month,
        has_left=exit_month < MONTH_COUNT,
        is_last_row=month + 1 == exit_month[client],
    )


def load_population(population, clients=None, snapshots=None, **settings):
    tables = {
        "clients": population.clients.assign(**clients or {}),
        "snapshots": population.snapshots.assign(noise=1.0, **snapshots or {}),
    }
    return churnviz.load(tables, settings=SETTINGS | settings)


def assert_screened(spec, leaks, signals, prefix=""):
    assert {*spec.left_out} == {prefix + name for name in leaks}, spec.left_out
    assert {prefix + name for name in signals} <= {*spec.used_names}


def test_the_outcome_in_a_dated_row_is_excluded(population):
    rng, is_last = np.random.default_rng(1), population.is_last_row
    draw = rng.random(len(is_last))
    eventual = np.where(population.has_left[population.client], "b", "a").astype(object)
    eventual[0] = None
    leaks = {
        "x1": is_last * 1.0,
        "target_next": (is_last ^ (draw < 0.02)) * 1.0,
        "status": np.where(is_last & (draw < 0.5), "closing", "open"),
        "segment": eventual,
        "later_sales": np.where(population.month < MONTH_COUNT - 1, draw, np.nan),
    }
    signals = {
        "notice_given": is_last * 1.0,
        "stage": np.where(is_last & (draw < 0.7), "gave notice", "normal"),
        "visits": rng.poisson(np.where(is_last, 0.1, 4)) * 1.0,
        "complained": ((is_last & (draw < 0.6)) | (draw > 0.995)) * 1.0,
        "plan": np.where(population.is_monthly[population.client], "flexible", "fixed"),
    }
    spec = choose_feature_spec(load_population(population, snapshots=leaks | signals))
    assert_screened(spec, leaks, signals, "snapshots.")


def test_a_column_is_allowed_by_name(population):
    columns = dict.fromkeys(["x1", "x2", "x3"], population.is_last_row * 1.0)
    data = load_population(population, snapshots=columns, sensitive_features=["x1", "snapshots.x2"])
    assert_screened(choose_feature_spec(data), ["x3"], ["x1", "x2"], "snapshots.")


def test_an_undated_outcome_is_excluded_although_other_ends_count_as_churn(population):
    """Two thirds of those who did not withdraw complete in one of two months."""
    rng = np.random.default_rng(2)
    term_end = MONTHS[rng.choice([7, 13, 40], CLIENT_COUNT)] + pd.Timedelta(days=27)
    is_complete = ~population.has_left & (term_end < END)
    is_complete &= term_end > population.clients["joined_at"]
    columns = {
        "closed_at": population.clients["closed_at"].mask(is_complete, term_end),
        "result": np.where(population.has_left, "withdrawn", "passed"),
        "plan": np.where(population.is_monthly, "flexible", "fixed"),
    }
    assert_screened(choose_feature_spec(load_population(population, columns)), ["result"], ["plan"])


def test_a_value_taken_on_the_last_day_is_excluded(population):
    rng, clients = np.random.default_rng(3), population.clients
    recent_days = pd.Series(END - pd.to_timedelta(rng.integers(1, 9, CLIENT_COUNT), "D"))
    last_day = clients["closed_at"].fillna(recent_days)
    index = np.sin(np.arange(MONTH_COUNT + 1) * 1.3)
    last_month = population.exit_month.clip(max=MONTH_COUNT)
    renewal = pd.to_timedelta(rng.integers(1, 365, CLIENT_COUNT), "D")
    leaks = {
        "price_index": index[last_month] + rng.normal(0, 0.3, CLIENT_COUNT),
        "last_seen": last_day,
        "next_bill": clients["closed_at"].fillna(END + pd.Timedelta(days=40)),
    }
    signals = {
        "index_at_joining": index[population.first_month],
        "verified_at": clients["joined_at"] + pd.Timedelta(days=3),
        "contract_end": clients["closed_at"].where(rng.random(CLIENT_COUNT) < 0.8),
        "notice_date": clients["closed_at"] - pd.Timedelta(days=30),
    }
    signals["contract_end"] = signals["contract_end"].fillna(clients["joined_at"] + renewal)
    spec = choose_feature_spec(load_population(population, leaks | signals))
    assert_screened(spec, leaks, signals)


def test_an_undated_running_total_is_excluded(population):
    rng, clients = np.random.default_rng(4), population.clients
    rate = rng.lognormal(0, 1, CLIENT_COUNT)
    visits = population.snapshots.assign(time=MONTHS[population.month])
    visits = visits.loc[visits.index.repeat(rng.poisson(rate[population.client]))]
    month_count = np.bincount(population.client, minlength=CLIENT_COUNT)
    noise = rng.lognormal(0, 1.2, CLIENT_COUNT)
    clients = clients.assign(
        points=(rate * month_count * noise).round(), staff=(rate * noise).round()
    )
    data = churnviz.load(
        {"clients": clients, "visits": visits}, settings=SETTINGS | {"events": {"visits": {}}}
    )
    assert_screened(choose_feature_spec(data), ["points"], ["staff"])


def test_a_column_that_matures_is_excluded():
    rng, size = np.random.default_rng(5), 5_000
    age = np.linspace(500, 0, size)
    is_open = age < rng.exponential(8, size)
    leaks = {
        "status": np.where(is_open, "open", rng.choice(["solved", "refused"], size)),
        "rating": np.where(is_open, np.nan, rng.integers(1, 6, size)),
        "views": rng.poisson(rng.lognormal(0, 1.2, size) * (age + 20)) * 1.0,
        "final_grade": rng.random(size),
    }
    signals = {
        "topic": np.where((age % 100 < 5) | (rng.random(size) < 0.05), "outage", "billing"),
        "channel": np.where(rng.random(size) < 0.7 - age / 800, "chat", "phone"),
        "minutes": leaks["views"],
        "attachments": rng.poisson(rng.lognormal(0, 1.2, size)) * 1.0,
    }
    excluded = {
        n for n, values in (leaks | signals).items() if find_immaturity(n, pd.Series(values))
    }
    assert excluded == {*leaks}


@pytest.mark.parametrize(("name", "expected_count"), [("closing_balance", 1), ("notice", 0)])
def test_a_nearly_perfect_model_is_searched(population, tmp_path, name, expected_count):
    """Two coin flips differ in exactly the last row, so neither says anything alone."""
    coin = np.random.default_rng(6).random(len(population.client)) < 0.5
    columns = {f"{name}_a": coin * 1.0, f"{name}_b": (coin ^ population.is_last_row) * 1.0}
    data = load_population(population, snapshots=columns)
    spec = choose_feature_spec(data)
    assert not spec.left_out
    leaks = find_joint_leaks(*build_test_matrix(tmp_path, data, spec), spec)
    assert len(leaks) == expected_count
    assert choose_feature_spec(data, leaks).left_out == leaks


def test_odds_ratios_equal_statsmodels():
    from statsmodels.stats.contingency_tables import StratifiedTable

    rng = np.random.default_rng(7)
    strata, is_inside = rng.integers(3, size=3_000), rng.random(3_000) < 0.3
    churned = rng.random(3_000) < 0.05 * (1 + strata) * (1 + 2 * is_inside)
    counts = SplitCounts.from_values(pd.Series(np.where(is_inside, "a", "b")), churned, strata)
    tables = [pd.crosstab(is_inside[strata == k], churned[strata == k]) + 0.5 / 3 for k in range(3)]
    reference = StratifiedTable([table.to_numpy() for table in tables])
    expected = np.exp(reference.logodds_pooled - 1.5 * reference.logodds_pooled_se)
    assert counts.compute_odds_ratios().max() == pytest.approx(expected)


def test_a_column_named_as_a_churn_flag_is_no_feature_and_does_not_replace_closures(population):
    is_noise = np.random.default_rng(1).random(len(population.is_last_row)) < 0.02
    flags = {"attrition_next": (population.is_last_row ^ is_noise) * 1.0}
    data, plain_data = load_population(population, snapshots=flags), load_population(population)
    assert choose_feature_spec(data).used_names == choose_feature_spec(plain_data).used_names
    assert data.tenures.to_frame().equals(plain_data.tenures.to_frame())
