"""Churn is random in these data sets, so a high AUC indicates target leakage."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.features.spec import choose_feature_spec
from tests.matrices import build_test_matrix, compute_holdout_auc, to_timestamp

CLIENT_COUNT, DAY_COUNT = 3000, 240
IDS = np.array([f"c{number}" for number in range(CLIENT_COUNT)])


def generate_tables(build_columns=lambda exit_days, rng: {}, has_households=False):
    """Link the clients in pairs. With `has_households`, both churn on the same day."""
    rng = np.random.default_rng(0)
    exit_days = rng.exponential(400, CLIENT_COUNT).round() + 1
    if has_households:
        exit_days[1::2] = exit_days[::2]
    exit_days[exit_days >= DAY_COUNT] = np.nan
    clients = {"client_id": IDS, "joined_at": to_timestamp(-rng.integers(1, 9000, CLIENT_COUNT))}
    clients = pd.DataFrame(
        {**clients, "closed_at": to_timestamp(exit_days), **build_columns(exit_days, rng)}
    )
    links = pd.DataFrame(
        {"source": IDS[::2], "target": IDS[1::2], "time": to_timestamp(0), "kind": "referral"}
    )
    transactions = pd.DataFrame(
        {"client_id": IDS[np.isnan(exit_days)][0], "time": to_timestamp(np.arange(DAY_COUNT))}
    )
    return {"clients": clients, "links": links, "transactions": transactions}


def is_churned(exit_days):
    return ~np.isnan(exit_days)


LEAKING_COLUMNS = {
    "status": lambda exit_days, rng: np.where(is_churned(exit_days), "closed", "open"),
    "balance": lambda exit_days, rng: (
        rng.gamma(2, 500, CLIENT_COUNT) * ~is_churned(exit_days) * (rng.random(CLIENT_COUNT) > 0.1)
    ),
    "why": lambda exit_days, rng: np.where(
        is_churned(exit_days) & (rng.random(CLIENT_COUNT) < 0.6),
        rng.choice(["price", "moved"], CLIENT_COUNT),
        None,
    ),
    "manager": lambda exit_days, rng: np.where(
        is_churned(exit_days), None, rng.choice(["north", "south"], CLIENT_COUNT)
    ),
}


@pytest.mark.parametrize("name", LEAKING_COLUMNS)
def test_a_column_that_leaks_the_label_is_excluded(name, tmp_path):
    tables = generate_tables(lambda exit_days, rng: {name: LEAKING_COLUMNS[name](exit_days, rng)})
    data = churnviz.load(tables)
    assert "gives away" in choose_feature_spec(data).left_out[name]
    assert compute_holdout_auc("own_history", *build_test_matrix(tmp_path / "default", data)) < 0.56

    forced = replace(data, metadata=replace(data.metadata, allowed_features=[name]))
    assert compute_holdout_auc("own_history", *build_test_matrix(tmp_path / "forced", forced)) > 0.7


@pytest.mark.parametrize("name", LEAKING_COLUMNS)
def test_a_leaking_column_is_excluded_at_an_earlier_as_of_date(name):
    tables = generate_tables(lambda exit_days, rng: {name: LEAKING_COLUMNS[name](exit_days, rng)})
    assert (
        name
        in choose_feature_spec(churnviz.load(tables, as_of=to_timestamp(DAY_COUNT - 45))).left_out
    )


def test_tenure_computed_at_the_export_date_is_excluded():
    tables = generate_tables()
    clients = tables["clients"]
    clients["tenure"] = (
        clients["closed_at"].fillna(to_timestamp(DAY_COUNT)) - clients["joined_at"]
    ).dt.days
    assert "time since joining" in choose_feature_spec(churnviz.load(tables)).left_out["tenure"]


def test_valid_columns_are_used_and_personal_columns_are_excluded():
    def build_columns(exit_days, rng):
        return {
            "contract": np.where(
                rng.random(CLIENT_COUNT) < 0.3 + 0.3 * is_churned(exit_days), "monthly", "yearly"
            ),
            "age": rng.normal(50 - 6 * is_churned(exit_days), 12).round(),
            "plan_name": rng.choice(["small", "large"], CLIENT_COUNT),
            "Full Name": [f"Client {number}" for number in range(CLIENT_COUNT)],
            "phone_number": rng.integers(10**8, 10**9, CLIENT_COUNT),
            "Gender": rng.choice(["f", "m"], CLIENT_COUNT),
            "assets": rng.gamma(2, 500, CLIENT_COUNT),
            "referred_by": np.where(
                rng.random(CLIENT_COUNT) < 0.2, IDS[0], rng.choice(IDS, CLIENT_COUNT)
            ),
            "do_not_contact": rng.random(CLIENT_COUNT) < 0.1,
        }

    feature_spec = choose_feature_spec(churnviz.load(generate_tables(build_columns)))
    assert {*feature_spec.numbers, *feature_spec.levels} == {"contract", "age", "plan_name"}


def test_household_exits_do_not_leak_through_a_reporting_delay(tmp_path):
    tables = generate_tables(has_households=True)
    tables["clients"]["closure_known_at"] = tables["clients"]["closed_at"] + pd.Timedelta(days=20)
    data = churnviz.load(tables)
    matrix, cutoff_split = build_test_matrix(tmp_path / "default", data)
    assert compute_holdout_auc("contact_churn", matrix, cutoff_split) < 0.56

    # Inject the leak: count the contacts' exits before they became known.
    closed_at = data.closures.set_index("node")["closed_at"].reindex(data.nodes.index).to_numpy()
    partner = np.zeros(len(closed_at), int)
    partner[data.links["source"]], partner[data.links["target"]] = (
        data.links["target"],
        data.links["source"],
    )
    column = [feature.key for feature in matrix.features].index("exits_all")
    assert not matrix.values[:, column].any()
    matrix.values[:, column] = closed_at[partner[matrix.rows["node"]]] < matrix.rows["cutoff"]
    assert compute_holdout_auc("contact_churn", matrix, cutoff_split) > 0.65


def test_contacts_exits_count_only_once_known(tmp_path):
    data = churnviz.load(generate_tables(has_households=True))
    matrix, cutoff_split = build_test_matrix(tmp_path, data)
    assert compute_holdout_auc("contact_churn", matrix, cutoff_split) < 0.56

    # Inject the leak: each contact's final label, which in a household equals the client's.
    column = [feature.key for feature in matrix.features].index("exits_all")
    matrix.values[:, column] = matrix.rows["node"].isin(data.closures["node"])
    assert compute_holdout_auc("contact_churn", matrix, cutoff_split) > 0.9
