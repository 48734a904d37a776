import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.data.feed.checks import check_feed
from churnviz.data.labels import build_examples, get_exits
from churnviz.data.splits import build_training_split
from churnviz.data.timestamps import DAY, format_iso_date, to_seconds

SETTINGS = {"churn": {"rule": "inactivity", "days": 30}}


def simulate_purchases(start="2025-01-01", stop="2026-01-01", row_count=15_000):
    """300 clients who never leave. Weekends have half the rows."""
    rng, days = np.random.default_rng(0), pd.date_range(start, stop, inclusive="left")
    weights = np.where(days.day_of_week < 5, 2, 1)
    return pd.DataFrame(
        {
            "client_id": [f"c{index:03}" for index in rng.integers(300, size=row_count)],
            "time": rng.choice(days, row_count, p=weights / weights.sum()),
            "amount": rng.gamma(2, 20, row_count),
            "product_id": rng.choice(["card", "loan", "fund"], row_count, p=[0.8, 0.1, 0.1]),
        }
    )


ROWS = simulate_purchases()
IS_DECEMBER = ROWS["time"] >= "2025-12-01"
CLIENTS = pd.DataFrame(
    {"client_id": sorted(set(ROWS["client_id"])), "branch": [*"ABCDEFGHIJ"] * 30}
)


def load(rows=ROWS, as_of=None, **tables):
    return churnviz.load({"transactions": rows, **tables}, as_of, settings=SETTINGS)


def change_december(column, values):
    return ROWS.assign(**{column: ROWS[column].mask(IS_DECEMBER, values)})


def list_breaks(*arguments):
    return {(item.table, item.kind) for item in check_feed(*arguments).findings if item.is_break}


BREAKS = {
    "scale": change_december("amount", ROWS["amount"] * 100),
    "sign": change_december("amount", -ROWS["amount"]),
    "blanks": change_december("amount", np.nan),
    "new_values": change_december("product_id", ROWS["product_id"].str.upper()),
    "missing_values": ROWS[~IS_DECEMBER | (ROWS["product_id"] != "loan")],
    "new_ids": change_december("client_id", "x" + ROWS["client_id"]),
    "missing_ids": ROWS[~IS_DECEMBER | (ROWS["client_id"] < "c200")],
    "duplicates": pd.concat([ROWS, ROWS[IS_DECEMBER]]),
    "row_count": ROWS[(ROWS["time"] < "2025-12-27") | (ROWS.index % 5 == 0)],
}


@pytest.mark.parametrize("kind", BREAKS)
def test_a_break_at_the_end_is_found(kind):
    assert ("transactions", kind) in list_breaks(load(BREAKS[kind]))


def test_sound_data_has_no_finding_on_any_day_of_the_week():
    data = load(clients=CLIENTS)
    for day in range(7):
        view = data.truncate_as_of(data.end - day * DAY)
        assert check_feed(view, data.before(data.end - 30 * DAY)).alerts == []


def test_a_partial_last_day_is_no_break():
    assert not list_breaks(load(ROWS[(ROWS["time"] < "2025-12-31") | (ROWS.index % 20 == 0)]))


def test_a_small_missing_branch_is_found_by_name():
    branch_ids = CLIENTS.query("branch == 'C'")["client_id"]
    rows = ROWS[~(IS_DECEMBER & ROWS["client_id"].isin(branch_ids))]
    [alert] = check_feed(load(rows, clients=CLIENTS)).alerts
    assert "'branch'" in alert and "2025-12-01" in alert


def test_an_export_sorted_by_client_and_cut_off_is_found():
    truncated, sampled = (
        ROWS[mask] for mask in (ROWS["client_id"] < "c200", ROWS["client_id"].str[-1] < "7")
    )
    assert list_breaks(load(truncated, clients=CLIENTS)) == {("transactions", "truncated")}
    assert not list_breaks(load(sampled, clients=CLIENTS))


def test_any_event_table_and_monthly_snapshots_are_checked():
    tickets = ROWS[~IS_DECEMBER][["client_id", "time"]]
    months = pd.DataFrame({"time": [f"2025-{month:02}" for month in range(1, 13)]})
    snapshots = CLIENTS[["client_id"]].merge(months, "cross").assign(balance=ROWS["amount"])
    snapshots.loc[snapshots["time"] == "2025-12", "balance"] *= 100
    tables = {"transactions": ROWS, "tickets": tickets, "snapshots": snapshots}
    data = churnviz.load(tables, settings=SETTINGS | {"events": {"tickets": {}}})
    assert list_breaks(data) == {("tickets", "stopped"), ("snapshots", "scale")}
    assert not list_breaks(data.truncate_as_of(to_seconds("2025-11-15")))


def test_a_table_of_a_few_batches_has_not_stopped():
    offers = CLIENTS[["client_id"]].merge(
        pd.DataFrame({"time": ["2025-05-01", "2025-09-01"]}), "cross"
    )
    tables = {"transactions": ROWS, "offers": offers}
    assert not list_breaks(churnviz.load(tables, settings={"events": {"offers": {}}}))


def test_the_demo_has_no_finding(small_bank):
    assert check_feed(churnviz.load(small_bank)).alerts == []


def test_a_shop_that_closes_at_weekends_may_close_for_christmas():
    rows = simulate_purchases("2025-03-01", "2026-03-01")
    is_open = ~rows["time"].between("2025-12-24", "2026-01-02")
    data = load(rows[is_open & (rows["time"].dt.day_of_week < 5)])
    assert (
        check_feed(data).alerts
        == check_feed(data.truncate_as_of(to_seconds("2026-01-01"))).alerts
        == []
    )
    assert load(rows[is_open]).metadata.gaps


@pytest.mark.parametrize(("first_year", "is_break"), [(2024, False), (2025, True)])
def test_a_drop_in_the_same_season_last_year_is_expected(first_year, is_break):
    rows = simulate_purchases("2024-01-01", "2025-09-01")
    is_quiet = (rows["time"].dt.month == 8) & (rows["time"].dt.year >= first_year)
    assert bool(list_breaks(load(rows[~is_quiet | (rows.index % 3 == 0)]))) == is_break


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (ROWS.assign(amount=ROWS["amount"] * 100), ("transactions", "scale")),
        (ROWS[ROWS.index % 2 == 0], ("transactions", "restated")),
        (ROWS.assign(client_id="x" + ROWS["client_id"]), ("clients", "missing_ids")),
    ],
)
def test_a_changed_history_shows_only_against_the_previous_run(rows, expected):
    data = load(rows)
    assert not list_breaks(data)
    assert list_breaks(data, load(as_of="2025-12-01")) == {expected}


def test_a_gap_gives_no_labels_no_exits_and_no_inactivity():
    data = load(ROWS[~ROWS["time"].between("2025-07-01", "2025-08-04")])
    [gap] = data.metadata.gaps
    assert (format_iso_date(gap.start), format_iso_date(gap.stop)) == ("2025-07-01", "2025-08-05")
    assert not check_feed(data).has_break
    assert build_examples(data, gap.start)["label"].isna().all()
    finished = np.array(build_training_split(data).finished)
    assert not ((finished > gap.start - 27 * DAY) & (finished < gap.stop + 20 * DAY)).any()
    assert len(get_exits(data)) == pytest.approx(len(get_exits(load())), rel=0.25)
    imputed = data.impute_gaps().transactions
    copies = imputed[imputed["time"].between(gap.start, gap.stop - 1)]
    sources = ROWS[ROWS["time"].between("2025-05-27", "2025-06-30")]
    assert sorted(copies["amount"]) == pytest.approx(sorted(sources["amount"]))


def test_a_missing_month_of_month_end_bills_is_a_gap():
    dates = pd.date_range("2025-01-01", "2025-12-31", freq="ME").delete(1)
    bills = CLIENTS[["client_id"]].merge(pd.DataFrame({"time": dates}), "cross")
    data = churnviz.load({"transactions": bills}, churn={"rule": "inactivity", "months": 1})
    assert [gap.describe() for gap in data.metadata.gaps] == [
        "transactions has almost no rows from 2025-02-01 to 2025-02-28"
    ]
    assert len(data.impute_gaps().transactions) == 12 * 300
