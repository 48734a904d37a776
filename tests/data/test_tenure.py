"""Tenure intervals against a day-by-day reference, and cases worked by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import churnviz
from churnviz.data.dataset import Dataset
from churnviz.data.labels import build_examples, get_at_risk_nodes, get_exits
from churnviz.data.load import load_with_report
from churnviz.data.profile import build_profile
from churnviz.data.splits import build_training_split
from churnviz.data.tenure import is_churn_reason
from churnviz.data.timestamps import DAY, NEVER, to_seconds
from churnviz.federation.partitions import write_partition
from tests.matrices import START, to_timestamp

ORIGIN = to_seconds(START)
DAYS = 200


def create_tables(accounts, events=(), **tables):
    """`accounts` rows are (client, day opened, day closed, reason); `events` (client, day)."""
    rows = pd.DataFrame(accounts, columns=["client_id", "opened_at", "closed_at", "reason"])
    dates = {name: to_timestamp(rows[name].astype(float)) for name in ("opened_at", "closed_at")}
    clients, days = zip(
        *events, *(("regular", day_index) for day_index in range(DAYS)), strict=True
    )
    return {
        "accounts": rows.assign(account_id=rows.index.astype(str), **dates),
        "transactions": pd.DataFrame({"client_id": clients, "time": to_timestamp(np.array(days))}),
        **tables,
    }


def create_random_accounts(seed):
    random, accounts = np.random.default_rng(seed), []
    for client in range(12):
        for _ in range(random.integers(1, 5)):
            opened = int(random.integers(-20, DAYS))
            closed = opened + int(random.integers(3, 60)) if random.random() < 0.9 else None
            reason = "deceased" if client % 6 == 0 else random.choice(["price", None])
            accounts.append((f"c{client}", opened, closed, reason))
    return accounts


def list_intervals(data):
    rows = data.tenures.to_frame()
    rows = rows.assign(node=data.nodes["id"].to_numpy()[rows["node"]]).query("node != 'regular'")
    return sorted(
        (
            row.node,
            (row.start - ORIGIN) // DAY,
            None if row.end == NEVER else (row.end - ORIGIN) // DAY,
            row.is_churn,
        )
        for row in rows.itertuples()
    )


def list_exits(data):
    rows = get_exits(data)
    return sorted(zip(data.nodes["id"][rows["node"]], (rows["time"] - ORIGIN) // DAY, strict=True))


def get_labels(data, cutoff_day):
    rows = build_examples(data, ORIGIN + cutoff_day * DAY)
    labels = dict(zip(data.nodes["id"][rows["node"]], rows["label"], strict=True))
    return {client: label for client, label in labels.items() if client != "regular"}


def has_account(accounts, client, day_index):
    return any(
        owner == client and opened <= day_index and (closed is None or day_index < closed)
        for owner, opened, closed, _ in accounts
    )


def compute_reference_intervals(accounts, grace_days):
    """Compute the intervals by iterating over every day of every client."""
    intervals, longest_gap = [], 0
    for client in sorted({account[0] for account in accounts}):
        is_deceased = any(row[0] == client and row[3] == "deceased" for row in accounts)
        client_intervals = []
        for day_index in range(-20, DAYS):
            was_open, is_open = (
                has_account(accounts, client, n) for n in (day_index - 1, day_index)
            )
            if (
                is_open
                and not was_open
                and client_intervals
                and day_index - client_intervals[-1][2] < grace_days
            ):
                longest_gap = max(
                    longest_gap, 0 if is_deceased else day_index - client_intervals[-1][2]
                )
                client_intervals[-1][2] = None
            elif is_open and not was_open:
                client_intervals.append([client, day_index, None, not is_deceased])
            elif was_open and not is_open:
                client_intervals[-1][2] = day_index
        intervals += client_intervals
    return [
        (client, start, end, can_churn and end is not None and end + longest_gap < DAYS)
        for client, start, end, can_churn in intervals
    ]


@given(st.integers(0, 10**6), st.sampled_from([0, 10, 30]), st.integers(5, 135))
def test_closure_intervals_and_labels_equal_the_reference(seed, grace_days, cutoff_day):
    accounts = create_random_accounts(seed)
    churn = {"rule": "closure", "days": 30, "grace_days": grace_days}
    data = churnviz.load(create_tables(accounts), churn=churn)
    expected = compute_reference_intervals(accounts, grace_days)
    assert list_intervals(data) == expected
    assert get_labels(data, cutoff_day) == {
        client: any(
            owner == client and is_churn and cutoff_day <= end < cutoff_day + 30
            for owner, _, end, is_churn in expected
        )
        for client, *_ in expected
        if has_account(accounts, client, cutoff_day - 1)
    }


@given(st.integers(0, 10**6), st.sampled_from(["closure", "inactivity"]), st.integers(20, DAYS))
def test_a_view_equals_an_export_at_its_cutoff(seed, kind, cutoff_day):
    accounts, random = create_random_accounts(seed), np.random.default_rng(seed)
    events = [(f"c{random.integers(12)}", random.integers(DAYS)) for _ in range(120)]
    tables, churn = create_tables(accounts, events), {"rule": kind, "days": 20}
    data, cutoff = churnviz.load(tables, churn=churn), ORIGIN + cutoff_day * DAY
    all_exits, view = get_exits(data), data.before(cutoff)
    pd.testing.assert_frame_equal(get_exits(view), all_exits[all_exits["known"] < cutoff])
    export = churnviz.load(tables, to_timestamp(cutoff_day).date(), churn=churn)
    assert get_at_risk_nodes(view).tolist() == get_at_risk_nodes(export).tolist()
    if kind == "inactivity":
        assert list_intervals(view) == list_intervals(export)


def test_reactivation_keeps_the_exit_and_an_account_change_is_no_exit():
    accounts = [
        ("gone", 0, 50, None),
        *(("returned", 0, 50, None), ("returned", 80, None, None)),
        *(("changed", 0, 50, None), ("changed", 52, None, None)),
    ]
    data, report = load_with_report(create_tables(accounts))
    assert list_exits(data) == [("gone", 50), ("returned", 50)]
    assert build_profile(data, report).closures == 2
    assert get_labels(data, 40) == {"gone": 1, "returned": 1, "changed": 0}
    assert get_labels(data, 60) == {"changed": 0}
    assert get_labels(data, 90) == {"returned": 0, "changed": 0}
    assert data.rule.label_delay == 2 * DAY
    assert churnviz.load(create_tables(accounts[:3])).rule.label_delay == 0


def test_a_later_joining_date_in_the_clients_table_is_a_reactivation():
    dates = {"valid_from": [0, 55, 120], "joined_at": [0, 0, 120], "closed_at": [None, 50, None]}
    clients = pd.DataFrame(
        {name: to_timestamp(np.array(days, float)) for name, days in dates.items()}
    )
    tables = create_tables([("other", 0, None, None)], clients=clients.assign(client_id="a"))
    assert list_intervals(churnviz.load(tables))[:2] == [
        ("a", 0, 50, True),
        ("a", 120, None, False),
    ]


def test_an_account_that_never_started_is_no_interval():
    accounts = [
        ("unused", 40, 41, None),
        ("used", 40, 41, None),
        *(("retried", 40, 40, None), ("retried", 100, None, None)),
        *(("former", 0, 30, None), ("former", 40, 42, None)),
    ]
    data = churnviz.load(create_tables(accounts, [("used", 41.5)]))
    assert list_intervals(data) == [
        ("former", 0, 30, True),
        ("retried", 100, None, False),
        ("used", 40, 41, True),
    ]


@pytest.mark.parametrize("kind", ["closure", "inactivity"])
def test_a_non_churn_reason_ends_the_interval_without_churn(kind):
    accounts = [("died", 0, 50, None), ("moved", 0, 50, "Moved_Abroad"), ("left", 0, 50, "price")]
    events = [(client, day_index) for client, *_ in accounts for day_index in range(0, 50, 7)]
    clients = pd.DataFrame({"client_id": ["died"], "reason": ["Customer deceased"]})
    tables = create_tables(accounts, [*events, ("died", 70)], clients=clients)
    data, report = load_with_report(
        tables, churn={"rule": kind, "days": 30, "non_churn_reasons": "moved abroad"}
    )
    assert [client for client, _ in list_exits(data)] == ["left"]
    assert get_labels(data, 50) == {"died": 0, "moved": 0, "left": 1}
    assert not {"died", "moved"} & {*get_labels(data, 51), *get_labels(data, 75)}
    reasons = build_profile(data, report).model_dump()["closure_reasons"]
    assert {row["reason"]: (row["count"], row["is_churn"]) for row in reasons} == {
        "Customer deceased": (1, False),
        "Moved_Abroad": (1, False),
        "price": (1, True),
    }


def test_mass_closure_error_names_the_reasons():
    accounts = [(f"c{n}", 0, 100, "migrated" if n % 10 else "price") for n in range(100)]
    tables = create_tables(accounts)
    with pytest.raises(churnviz.InputError, match=r"100 of 101 .* 'migrated' \(90\), 'price'"):
        build_training_split(churnviz.load(tables))
    assert build_training_split(
        churnviz.load(tables, churn={"non_churn_reasons": ["migrated"]})
    ).train


def test_only_a_plain_statement_of_death_is_no_churn_by_default():
    deaths = ["DECEASED", "death", "Death of account holder", "client_died", "Verstorben"]
    others = ["phone died", "dead zone", "missed deadline", "death in the family", ""]
    assert not is_churn_reason(pd.Series(deaths), []).any()
    assert is_churn_reason(pd.Series(others), []).all()


def test_a_federation_part_keeps_the_intervals(tmp_path):
    data = churnviz.load(create_tables(create_random_accounts(1)), churn={"grace_days": 10})
    write_partition(data, "all", np.arange(len(data.nodes)), tmp_path)
    assert len(data.closures) > data.closures["node"].nunique()
    assert list_intervals(churnviz.load(tmp_path)) == list_intervals(data)


@pytest.mark.parametrize("mapped", [False, True])
def test_intervals_round_trip_through_save_and_open(tmp_path, mapped):
    data = churnviz.load(create_tables(create_random_accounts(0)))
    data.save(tmp_path / "data", mapped=mapped)
    stored = Dataset.open(tmp_path / "data", mapped=mapped)
    assert list_intervals(stored) == list_intervals(data) == list_intervals(stored.before(data.end))
    assert (stored.rule, stored.overrides) == (data.rule, data.overrides)
