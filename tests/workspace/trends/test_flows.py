"""Monthly counts and values, against counts from the input rows."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from benchmarks.trends import store_dataset
from churnviz import load
from churnviz.cli import app
from churnviz.data.feed.gaps import FeedGap
from churnviz.data.timestamps import to_datetime, to_seconds
from churnviz.errors import InputError
from churnviz.workspace.trends.flows import STEPS, build_churn_export, summarize_churn
from churnviz.workspace.trends.history import FLOW_SIGNS, read_history
from churnviz.workspace.trends.periods import to_month
from churnviz.workspace.trends.selection import TrendSelection, describe_clients, select_clients

ORIGIN, MONTH = pd.Timestamp("2025-01-01"), pd.DateOffset(months=1)
DAY_COUNT = 200
NEVER_STARTED_DAYS = 2


def to_date(days):
    return ORIGIN + pd.to_timedelta(days, "D")


def create_events(*events, day_count=DAY_COUNT):
    """Return `events`, each a (client, day, amount), and daily ones of the client "regular"."""
    rows = [*events, *(("regular", day, 0) for day in range(day_count))]
    table = pd.DataFrame(rows, columns=["client_id", "time", "amount"])
    return table.assign(time=to_date(table["time"]))


def read_months(run, by=None):
    table = build_churn_export(summarize_churn(run, "month", by))
    return table.assign(start=pd.to_datetime(table["start"]))


def assert_matches_raw_rows(months, clients, by=None):
    """`clients` has `joined_at`, `closed_at`, `is_churn` and optionally `annual_value`."""
    assert len(months) >= 12
    for row in months.itertuples():
        rows = clients if by is None else clients[clients[by].astype(str) == row.group]
        is_opening = (rows["joined_at"] < row.start) & ~(rows["closed_at"] < row.start)
        has_churned = is_opening & rows["is_churn"] & (rows["closed_at"] < row.start + MONTH)
        assert (row.client_count, row.churned_count) == (is_opening.sum(), has_churned.sum()), row
        if "annual_value" in rows:
            assert row.churned_value == pytest.approx(rows["annual_value"][has_churned].sum())


@pytest.mark.parametrize("by", [None, "branch"])
def test_the_command_matches_the_demos_raw_files(demo_directory, by):
    arguments = ["show", "churn", "--json", "--workspace", str(demo_directory / "workspace")]
    output = CliRunner().invoke(app, arguments + ["--by", "branch"] * bool(by)).stdout
    months = pd.DataFrame(json.loads(output)["periods"]).astype({"start": "M8[s]"})
    clients = pd.read_parquet(demo_directory / "data" / "clients.parquet")
    assert months["group"].isna().all() == (by is None)
    assert_matches_raw_rows(months, clients.assign(is_churn=True), by)


@pytest.mark.parametrize(("name", "by"), [("oulad", "age_band"), ("ola-drivers", "education")])
def test_counts_match_the_raw_files_of_real_data(real_data, store_tables, name, by):
    directory = real_data / name
    if name == "oulad":
        clients = pd.read_csv(directory / "accounts.csv.gz", parse_dates=["opened_at", "closed_at"])
        clients = clients.merge(pd.read_csv(directory / "clients.csv.gz"), on="client_id")
        clients["joined_at"] = clients["opened_at"].fillna(pd.Timestamp("1900-01-01"))
        # A few students submit before they register, and are clients from then on.
        submissions = pd.read_csv(directory / "submissions.csv.gz", parse_dates=["time"])
        first_times = clients["client_id"].map(submissions.groupby("client_id")["time"].min())
        clients["joined_at"] = clients["joined_at"].mask(
            first_times < clients["joined_at"], first_times
        )
        clients["is_churn"] = clients["reason"] != "completed"
    else:
        clients = pd.read_csv(directory / "clients.csv", parse_dates=["joined_at", "closed_at"])
        clients["is_churn"] = True
    churn = {"rule": "closure", "non_churn_reasons": ["completed"]}
    run = store_tables(directory, churn=churn, late_events="keep")
    clients = clients[
        ~(clients["closed_at"] - clients["joined_at"] <= pd.Timedelta(days=NEVER_STARTED_DAYS))
    ]
    clients["closed_at"] = clients["closed_at"].where(lambda t: t < to_datetime(run.manifest.as_of))
    for column in (None, by):
        assert_matches_raw_rows(read_months(run, column), clients, column)


intervals = st.lists(
    st.tuples(st.integers(31, 70), st.integers(3, 70), st.sampled_from(["price", "deceased"])),
    min_size=1,
    max_size=3,
)
statements = st.dictionaries(
    st.integers(0, DAY_COUNT - 1), st.tuples(st.sampled_from("AB"), st.integers(1, 900)), max_size=3
)


@settings(max_examples=6)
@given(st.lists(st.tuples(st.integers(-120, 100), intervals, statements), min_size=4, max_size=9))
def test_the_waterfall_balances_and_matches_brute_force(store_tables, portfolio):
    """Clients leave, return and die, and their plans and values change on arbitrary days."""
    accounts, attributes = [("regular", -400, None, None)], [("regular", -400, "A", 5)]
    for index, (day, client_intervals, client_statements) in enumerate(portfolio):
        attributes.append((f"c{index}", -400, "A", 100 + index))
        attributes += [(f"c{index}", time, *row) for time, row in client_statements.items()]
        for gap, length, reason in client_intervals:
            opened, day = day + gap, day + gap + length
            if opened < DAY_COUNT:
                ending = (day, reason) if day < DAY_COUNT else (None, None)
                accounts.append((f"c{index}", opened, *ending))
    accounts = pd.DataFrame(accounts, columns=["client_id", "opened_at", "closed_at", "reason"])
    accounts = accounts.assign(
        account_id=accounts.index.astype(str),
        **{name: to_date(accounts[name].astype(float)) for name in ("opened_at", "closed_at")},
    )
    clients = pd.DataFrame(attributes, columns=["client_id", "valid_from", "plan", "annual_value"])
    clients = clients.assign(valid_from=to_date(clients["valid_from"])).sort_values("valid_from")
    clients = clients[clients["client_id"].isin(accounts["client_id"])]
    joined_at = clients["client_id"].map(accounts.groupby("client_id")["opened_at"].min())
    tables = {"accounts": accounts, "clients": clients.assign(joined_at=joined_at)}
    run = store_tables(tables | {"transactions": create_events()}, churn={"rule": "closure"})

    holders, dated_rows = accounts["client_id"].to_numpy(), list(clients.itertuples())

    def sum_accounts(mask, time, plan):
        known = {row.client_id: row for row in dated_rows if row.valid_from < time}
        values = [known[id].annual_value for id in holders[mask] if plan in (None, known[id].plan)]
        return np.array([len(values), sum(values)])

    opened, closed = accounts["opened_at"].to_numpy(), accounts["closed_at"].to_numpy()
    is_churn, is_return = np.array(
        [accounts["reason"] == "price", accounts.duplicated("client_id")]
    )
    for row in [*read_months(run).to_dict("records"), *read_months(run, "plan").to_dict("records")]:
        start, stop, plan = row["start"], row["start"] + MONTH, row["group"]
        was_open, has_ended = (opened < start) & ~(closed < start), closed < stop
        has_begun = (opened >= start) & (opened < stop)
        expected = {
            "client": sum_accounts(was_open, start, plan),
            "new": sum_accounts(has_begun & ~is_return, stop, plan),
            "reactivated": sum_accounts(has_begun & is_return, stop, plan),
            "churned": sum_accounts(was_open & has_ended & is_churn, start, plan),
            "early_churned": sum_accounts(has_begun & has_ended & is_churn, stop, plan),
            "other_end": sum_accounts(was_open & has_ended & ~is_churn, start, plan)
            + sum_accounts(has_begun & has_ended & ~is_churn, stop, plan),
            "changed": sum_accounts(was_open & ~has_ended, stop, plan)
            - sum_accounts(was_open & ~has_ended, start, plan),
            "closing": sum_accounts((opened < stop) & ~has_ended, stop, plan),
        }
        for step, totals in expected.items():
            assert [row[f"{step}_count"], row[f"{step}_value"]] == totals.tolist(), (step, row)
    for unit in ("month", "quarter", "year"):
        table = summarize_churn(run, unit)
        assert not table["changed_count"].any()
        for measure in ("count", "value"):
            net_flow = sum(sign * table[f"{flow}_{measure}"] for flow, sign in FLOW_SIGNS.items())
            closing = table[f"opening_{measure}"] + net_flow + table[f"changed_{measure}"]
            assert closing.tolist() == table[f"closing_{measure}"].tolist()
            assert closing[:-1].tolist() == table[f"opening_{measure}"][1:].tolist()

    # Each step's list has that step's count and value.
    for by in (None, "plan"):
        row = summarize_churn(run, "year", by).iloc[-1]
        for step in STEPS if by is None else ("opening", *FLOW_SIGNS, "closing"):
            period = {"month": row["period"].first_month, "unit": "year"}
            listed = select_clients(
                run, TrendSelection(kind=step, column=by, group=row["group"], **period)
            )
            assert listed["annual_margin"].sum() == row[f"{step}_value"]
            assert step == "changed" or len(listed) == row[f"{step}_count"]


def test_inactivity_is_dated_when_the_silence_reaches_one_period(store_tables):
    events = [("once", 45, 100), ("back", 35, 50), ("back", 50, -20), ("back", 130, 70)]
    churn = {"rule": "inactivity", "days": 30}
    run = store_tables(
        {"transactions": create_events(*events)}, churn=churn, negative_amounts="refunds"
    )
    months = read_months(run)
    assert months["status"].tolist() == ["partial", *["complete"] * 5, "partial"]
    assert months["client_count"].tolist() == [0, 1, 3, 1, 1, 2, 1]
    assert months["churned_count"].tolist() == [0, 0, 2, 0, 0, 1, 0]
    assert months["reactivated_count"].tolist() == [0, 0, 0, 0, 1, 0, 0]
    assert months["monthly_churn_rate"][[0, 6]].isna().all()
    # The margin is 10% of the payments, which the refund reduces.
    assert read_months(run)["churned_value"].tolist() == [0, 0, 13, 0, 0, 10, 0]

    selection = TrendSelection(kind="churned", month=to_month(to_seconds("2025-03-01")))
    listed = describe_clients(run, selection, select_clients(run, selection))
    assert listed[["client_id", "started_on", "ended_on", "outcome"]].to_numpy().tolist() == [
        ["once", "2025-02-15", "2025-03-17", "churned"],
        ["back", "2025-02-05", "2025-03-22", "churned"],
    ]


def test_spending_leaves_the_margin_after_a_year(store_tables):
    events = create_events(("regular", 10, 100), ("regular", 200, 30), day_count=430)
    months = read_months(store_tables({"transactions": events}))
    assert months["client_value"].tolist() == [0, *[10] * 6, *[13] * 6, 3, 3]


@pytest.mark.parametrize("rule", ["absence", "flag"])
def test_snapshots_give_the_exits_and_the_groups_of_the_previous_month(store_tables, rule):
    plans = {"stays": "AAAAAA", "upgrades": "AABB", "returns": "AA--AA", "joins": "--BBB"}
    rows = [
        (client, f"2025-0{month}", plan.replace("-", "A"), plan == "-")
        for client, text in plans.items()
        for month, plan in enumerate(text.ljust(6, "-"), 1)
        if plan != "-" or (rule == "flag" and month > 1 and text[month - 2 : month - 1].isalpha())
    ]
    snapshots = pd.DataFrame(rows, columns=["client_id", "time", "plan", "churned"])
    snapshots = snapshots if rule == "flag" else snapshots.drop(columns="churned")
    run = store_tables({"snapshots": snapshots}, churn={"rule": rule})
    months = read_months(run)
    assert months["status"].tolist() == ["partial", *["complete"] * 5]
    assert months["client_count"].tolist() == [0, 3, 3, 3, 3, 3]
    assert months["churned_count"].tolist() == [0, 0, 1, 0, 1, 1]
    assert months["reactivated_count"].tolist() == [0, 0, 0, 0, 1, 0]
    churned = read_months(run, "plan").query("churned_count > 0")
    assert churned["group"].tolist() == ["A", "B", "B"]


def test_subscriptions_alone_are_grouped_by_the_latest_account(store_tables):
    accounts = [
        ("a", "2024-06-01", "2025-01-10", "basic"),
        ("b", "2024-06-01", "2025-02-10", "basic"),
        ("b", "2025-02-10", "2025-04-05", "plus"),
        ("c", "2024-06-01", "2025-05-20", "basic"),
        ("d", "2025-05-25", None, "basic"),  # The last joining date sets the as-of date.
    ]
    table = pd.DataFrame(accounts, columns=["client_id", "opened_at", "closed_at", "plan"])
    run = store_tables({"accounts": table.assign(account_id=list("12345"))})
    churned = read_months(run, "plan").query("churned_count > 0")
    assert churned[["group", "client_count", "status"]].to_numpy().tolist() == [
        ["basic", 3, "partial"],
        ["plus", 1, "complete"],
        ["basic", 1, "partial"],
    ]


@pytest.fixture
def closures():
    """One of ten clients closes on the 11th of each month from January to June."""
    closed_at = [ORIGIN + index * MONTH + pd.Timedelta(days=10) for index in range(6)] + [None] * 4
    ids = ["regular" if index == 9 else f"c{index}" for index in range(10)]
    clients = pd.DataFrame({"client_id": ids, "joined_at": "2020-01-01", "closed_at": closed_at})
    return {"clients": clients, "transactions": create_events(day_count=181)}


def test_a_rate_omits_months_with_late_reports_or_a_feed_gap(closures, tmp_path):
    data = load(closures, churn={"rule": "closure", "delay_days": 10})
    gap = FeedGap("transactions", to_seconds("2025-02-05"), to_seconds("2025-02-25"))
    run = store_dataset(replace(data, metadata=replace(data.metadata, gaps=[gap])), tmp_path)
    statuses = read_months(run)["status"].tolist()
    assert statuses == ["complete", "feed_gap", *["complete"] * 3, "provisional"]
    quarters = summarize_churn(run, "quarter")
    assert quarters["churned_count"].tolist() == [3, 3]
    assert quarters["monthly_churn_rate"].tolist() == pytest.approx([2 / 18, 2 / 13])
    assert quarters["annual_churn_rate"][0] == pytest.approx(1 - (8 / 9) ** 12)
    assert read_history(run).find_latest_period("month").label == "May 2025"


def test_closures_before_the_first_event_extend_the_months_unless_stray(closures, store_tables):
    closures["clients"].loc[6:8, "closed_at"] = pd.to_datetime(
        ["2024-12-20", "2024-11-03", "2021-05-01"]
    )
    months = read_months(store_tables(closures))
    assert months["start"][0] == pd.Timestamp("2024-11-01")
    assert months["status"][:3].tolist() == ["partial", "complete", "complete"]


def test_an_unknown_column_is_refused_with_the_choices(demo_run):
    with pytest.raises(InputError, match=r"no client column 'city'.*branch.*tenure, segment"):
        summarize_churn(demo_run, "month", "city")
