"""Snapshots, subscriptions and event tables that have no settings."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from churnviz import InputError, load
from churnviz.data.client_value import get_client_columns
from churnviz.data.dataset import Dataset
from churnviz.data.demo import simulate
from churnviz.data.labels import build_examples, get_at_risk_nodes
from churnviz.data.timestamps import format_iso_date, to_seconds
from churnviz.features.snapshot import build_timeline_features
from churnviz.features.spec import choose_feature_spec
from churnviz.features.timeline import Timeline
from tests.data.panels import MONTHS, create_tables, cut_tables, to_dates


def compute_features(data):
    spec = choose_feature_spec(data)
    timeline = Timeline.from_dataset(data, spec)
    return build_timeline_features(data, timeline, get_at_risk_nodes(data), spec)[0].to_frame()


def get_labels(data, cutoff):
    examples = build_examples(data, to_seconds(cutoff))
    return dict(zip(data.nodes["id"][examples["node"]], examples["label"], strict=True))


def create_snapshots(histories):
    """A history has a character for each month from 2024-01: 0 or 1 as the flag, or a space."""
    rows = [
        (client_id, str(month), flag, 5.0)
        for client_id, history in histories.items()
        for month, flag in zip(MONTHS, history, strict=False)
        if flag != " "
    ]
    return pd.DataFrame(rows, columns=["client_id", "time", "churned", "balance"])


@pytest.mark.parametrize(
    ("names", "rule"),
    [
        (["transactions", "tickets", "snapshots", "subscriptions", "clients"], None),
        (["snapshots"], None),
        (["snapshots", "tickets"], "absence"),
        (["subscriptions"], None),
        (["tickets"], None),
    ],
)
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6), day=st.integers(150, 270))
def test_as_of_equals_an_export_on_that_date(names, rule, seed, day):
    cutoff = to_dates([day])[0]
    tables = {name: rows for name, rows in create_tables(seed).items() if name in names}
    actual, expected = (
        load(source, cutoff.date(), churn={"rule": rule})
        for source in (tables, cut_tables(tables, cutoff))
    )
    assert (actual.rule, actual.start) == (expected.rule, expected.start)
    assert list(actual.events) == list(expected.events)
    for name, rows in expected.tables.items():
        pd.testing.assert_frame_equal(
            actual.tables[name].reset_index(drop=True), rows.reset_index(drop=True)
        )
    pd.testing.assert_frame_equal(actual.accounts, expected.accounts)
    pd.testing.assert_frame_equal(actual.tenures.to_frame(), expected.tenures.to_frame())
    pd.testing.assert_frame_equal(compute_features(actual), compute_features(expected))


@pytest.mark.parametrize("rule", ["absence", "flag"])
def test_snapshot_labels_equal_set_differences(rule):
    rows = create_tables(0)["snapshots"]
    data = load({"snapshots": rows}, churn={"rule": rule})
    assert (data.rule.name, data.rule.months, format_iso_date(data.end)) == (rule, 1, "2024-11-01")
    for month in MONTHS[1:]:
        previous, current = (rows[rows["time"] == str(m)] for m in (month - 1, month))
        if rule == "absence":
            at_risk = set(previous["client_id"])
            churned = at_risk - set(current["client_id"])
        else:
            at_risk = set(previous["client_id"][~previous["churned"]])
            churned = set(current["client_id"][current["churned"]])
        expected = {client_id: client_id in churned for client_id in at_risk}
        assert get_labels(data, month.start_time.date()) == expected


@pytest.mark.parametrize("pattern", ["%Y-%m", "%Y%m", "%b-%y", "%m/%Y", "%B %Y", "%Y-%m-01", None])
def test_a_monthly_row_is_known_when_its_month_ends(pattern):
    months = MONTHS[:3]
    times = months.strftime(pattern) if pattern else months.end_time.strftime("%Y-%m-%d")
    data = load({"snapshots": pd.DataFrame({"client_id": "a", "time": times, "balance": 1})})
    stops = [format_iso_date(time + 1) for time in data.snapshots["time"]]
    assert stops == ["2024-02-01", "2024-03-01", "2024-04-01"]
    assert len(data.before(to_seconds("2024-02-29")).snapshots) == 1


@pytest.mark.parametrize(
    ("times", "stops", "period"),
    [
        ("01-01 04-01 07-01", "04-01 07-01 10-01", "3 months"),
        ("01-15 02-15 03-15", "01-16 02-16 03-16", "1 month"),
        ("01-07 01-14 01-21", "01-08 01-15 01-22", "28 days"),
    ],
)
def test_other_snapshot_frequencies(times, stops, period):
    dates = [f"2024-{day}" for day in times.split()]
    data = load({"snapshots": pd.DataFrame({"client_id": "a", "time": dates})})
    assert [format_iso_date(time + 1)[5:] for time in data.snapshots["time"]] == stops.split()
    assert data.rule.calendar.describe() == period


@pytest.mark.parametrize(
    ("header", "stayed", "left"), [("Churn flag", "N", "Y"), ("status", "active", "cancelled")]
)
def test_a_churn_flag_defines_the_rule_and_is_no_input(header, stayed, left):
    rows = create_snapshots({"a": "0000", "b": "0011", "c": "00  "})
    rows[header] = rows.pop("churned").map({"0": stayed, "1": left})
    data = load({"snapshots": rows})
    [schema] = (schema for schema in data.events if schema.is_snapshot)
    assert (data.rule.name, schema.measures, schema.categories) == ("flag", ("balance",), ())
    assert get_labels(data, "2024-03-01") == {"a": 0, "b": 1, "c": 0}
    assert get_labels(data, "2024-04-01") == {"a": 0}


def test_a_flag_in_all_of_a_churners_rows_is_not_used():
    data = load({"snapshots": create_snapshots({"a": "0000", "b": "111"})})
    assert (data.rule.name, "churned" in data.snapshots) == ("absence", False)
    assert get_labels(data, "2024-04-01") == {"a": 0, "b": 1}


def test_a_flag_in_dated_client_rows_is_a_closure():
    rows = create_snapshots({"a": "0000", "b": "001"}).rename(columns={"churned": "churn_flag"})
    clients = rows.rename(columns={"time": "valid_from"})
    data = load({"clients": clients, "transactions": rows[["client_id", "time"]]})
    assert list(data.attributes) == ["node", "valid_from", "balance"]
    assert list(map(format_iso_date, data.churn_closures["closed_at"])) == ["2024-03-01"]


def test_a_death_in_the_clients_table_is_no_absence():
    clients = pd.DataFrame({"client_id": ["a", "b", "c"], "reason": [None, "Deceased", "price"]})
    rows = create_snapshots({"a": "000", "b": "00", "c": "00"}).drop(columns="churned")
    data = load({"snapshots": rows, "clients": clients})
    assert get_labels(data, "2024-03-01") == {"a": 0, "b": 0, "c": 1}


def test_snapshots_that_stop_before_the_events_are_refused():
    tables = create_tables(0)
    rows = tables["snapshots"].query("time < '2024-08'")
    with pytest.raises(InputError, match=r"snapshots end on 2024-07-31.* as-of date 2024-08-01"):
        load({"snapshots": rows, "transactions": tables["transactions"]})


@pytest.mark.parametrize("as_of", [None, "2024-05-01"])
def test_a_client_without_a_joining_date_is_at_risk_from_the_first_account(as_of):
    tables = create_tables(0, client_count=400)
    accounts = tables["subscriptions"]
    accounts = accounts[accounts["opened_at"] < (as_of or "2030")]
    source = {"clients": tables["clients"][["client_id"]], "subscriptions": accounts}
    is_open = (accounts["opened_at"] < "2024-03-01") & ~(accounts["closed_at"] < "2024-03-01")
    data = load(source, as_of)
    assert get_labels(data, "2024-03-01").keys() == set(accounts["client_id"][is_open])


def test_subscriptions_alone_give_exits_and_values():
    rows = [
        ("a", "2024-01-05", None, None, 10),
        ("a", "2024-06-20", None, None, 5),
        ("a", "2024-01-05", "2024-02-01", "price", 99),
        ("b", "2024-01-09", "2024-03-10", "price", 20),
        ("c", "2024-01-09", "2024-03-11", "Completed", 20),
        ("d", "2024-01-09", "2024-03-12", "contract completed", 20),
    ]
    columns = ["client_id", "opened_at", "closed_at", "reason", "monthly_value"]
    table = pd.DataFrame(rows, columns=columns).assign(product_id=list("xyzxxx"))
    data = load({"subscriptions": table}, churn={"months": 1, "lead_days": 7})
    assert (format_iso_date(data.end), data.overrides.lead_days) == ("2024-06-21", 7)
    assert get_labels(data, "2024-03-01") == {"a": 0, "b": 1, "c": 0, "d": 1}
    assert get_client_columns(data)["annual_value"].tolist() == [180, 240, 240, 240]


@pytest.mark.parametrize("mapped", [False, True])
def test_only_dates_known_in_advance_are_visible_early(tmp_path, mapped):
    source = load(create_tables(1), settings={"known_in_advance": ["Upgraded on"]})
    source.save(tmp_path / "data", mapped=mapped)
    view = Dataset.open(tmp_path / "data", mapped=mapped).before(to_seconds("2024-05-01"))
    tables = [view.attributes, view.accounts, *view.events.values()]
    latest = pd.concat(rows.select_dtypes("datetime").max() for rows in tables).astype("M8[s]")
    assert (latest >= "2024-05-01").to_dict() == {
        "moved_on": False,
        "ends_at": True,
        "upgraded_on": True,
        "solved_on": False,
        "contract_end": True,
    }


def test_the_telcos_contract_ends_cause_exits():
    tables = simulate("telco", 1_500, service_tables=True).tables
    assert {"tickets", "logins", "subscriptions"} <= tables.keys()
    contracts = tables["subscriptions"].dropna()
    days_left = (contracts["ends_at"] - contracts["closed_at"]).dt.days
    assert days_left.between(1, 14).sum() > 2 * days_left.between(15, 28).sum() > 0
    last_closures = tables["subscriptions"].groupby("client_id")["closed_at"].last(skipna=False)
    exits = tables["clients"].groupby("client_id")["closed_at"].last()
    np.testing.assert_array_equal(last_closures, exits)
