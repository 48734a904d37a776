import shutil

import numpy as np
import pandas as pd
import pytest

from churnviz.workspace.consent import record_opt_outs
from churnviz.workspace.opt_outs import get_opted_out_ids
from churnviz.workspace.runs import list_run_ids, open_default_run, open_run, remove_run
from churnviz.workspace.store import write_store


def write_export(directory, events):
    directory.mkdir(parents=True, exist_ok=True)
    events.to_csv(directory / "transactions.csv", index=False)
    return directory


LATER_EXPORTS = {
    "longer history": lambda events: events,
    "rolling window": lambda events: events.query("time >= '2025-04-01'"),
    "no shared day": lambda events: events.query("time >= '2025-08-01'"),
    "another time zone": lambda events: events.assign(time=events["time"] + pd.Timedelta("9h")),
    "dates without times": lambda events: events.assign(time=events["time"].dt.floor("D")),
    "amounts in cents": lambda events: events.assign(amount=events["amount"] * 100),
    "no amounts": lambda events: events.drop(columns="amount"),
    "half of the rows": lambda events: events.sample(frac=0.5, random_state=0),
    "a tenth of the clients": lambda events: events[events["client_id"].str.endswith("7")],
}


@pytest.mark.parametrize("change", LATER_EXPORTS)
def test_a_later_export_is_recognised_after_the_run_is_removed(
    workspace, store_run, make_events, change
):
    events = make_events()
    first = store_run(events.query("time < '2025-07-01'"), name="June")
    dataset_id = first.dataset_id
    remove_run(workspace, first.id)
    assert store_run(LATER_EXPORTS[change](events), name="December").dataset_id == dataset_id


@pytest.mark.parametrize(
    ("client_count", "events_per_client", "columns"),
    [(100, 40, None), (20, 8, None), (30, 1500, ["client_id", "time"])],
)
def test_another_bank_with_the_same_ids_and_path_is_another_data_set(
    tmp_path, store_run, make_events, client_count, events_per_client, columns
):
    def store_bank(seed):
        events = make_events(seed, client_count, events_per_client)
        return store_run(write_export(tmp_path / "export", events[columns or events.columns]))

    bank, other_bank, same_bank = map(store_bank, (0, 1, 0))
    assert bank.dataset_id == same_bank.dataset_id != other_bank.dataset_id


def test_monthly_bills_on_one_day_are_distinguished_by_amount(store_run):
    def store_bills(seed, month_count):
        prices = np.random.default_rng(seed).choice([9.9, 19.9, 29.9], 100)
        clients = pd.DataFrame({"client_id": np.arange(100).astype(str), "amount": prices})
        months = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=month_count, freq="MS")})
        return store_run(clients.merge(months, how="cross")).dataset_id

    assert store_bills(0, 10) == store_bills(0, 11) != store_bills(1, 11)


def test_joining_dates_decide_where_the_events_do_not(store_run, make_events):
    def store_bank(seed, event_seed, period):
        days = pd.to_timedelta(np.random.default_rng(seed).integers(0, 2000, 100), unit="D")
        clients = pd.DataFrame(
            {"client_id": np.arange(1, 101), "joined_at": pd.Timestamp("2018-01-01") + days}
        )
        events = make_events(event_seed).query(period)
        return store_run({"clients": clients, "transactions": events}).dataset_id

    dataset_id = store_bank(0, 0, "time < '2025-06-01'")
    assert store_bank(1, 1, "time >= '2025-07-01'") != dataset_id
    assert store_bank(0, 2, "time < '2025-06-01'") == dataset_id


def test_non_sequential_ids_alone_identify_clients(store_run, make_events):
    def store_feed(seed):
        events = make_events(seed)
        ids = (events["client_id"].astype(int) ** 3).astype(str) + "@example.com"
        return store_run(events.assign(client_id=ids)).dataset_id

    assert store_feed(0) == store_feed(1)


def test_a_subset_that_misses_the_sample_is_recognised(store_run, make_events):
    events = make_events(client_count=20_000, events_per_client=10)
    full_run = store_run(events)
    assert store_run(events[events["client_id"].str.len() == 1]).dataset_id == full_run.dataset_id


def test_an_export_of_both_branches_merges_their_data_sets(workspace, store_run, make_events):
    events = make_events()
    is_north = events["client_id"].astype(int) <= 50
    north, south = store_run(events[is_north]), store_run(events[~is_north])
    assert north.dataset_id != south.dataset_id
    with write_store(workspace) as store:
        for run, client_id in ((north, "1"), (south, "100")):
            record_opt_outs(store, run.dataset_id, [client_id], effective_at=0, source="test")
    full_run = store_run(events)
    assert full_run.dataset_id == north.dataset_id == south.dataset_id
    assert set(get_opted_out_ids(full_run)) == {"1", "100"}


def test_the_default_run_has_the_latest_date_then_the_latest_creation(
    workspace, store_run, make_events
):
    events = make_events()
    first, second, past_run = store_run(events), store_run(events), store_run(events, "2025-09-01")
    assert list_run_ids(workspace) == [second.id, first.id, past_run.id]
    assert open_default_run(workspace, past_run.dataset_id).id == second.id
    for name in ("zz copy", "00 copy"):
        shutil.copytree(past_run.directory, past_run.directory.with_name(name))
        shutil.copytree(second.directory, second.directory.with_name(f"{name} 2"))
    first.directory.rename(first.directory.with_name("zzz renamed"))
    assert list_run_ids(workspace) == [second.id, first.id, past_run.id]
    assert open_run(workspace).directory == second.directory


def test_the_default_data_set_is_the_real_one_that_was_last_extended(
    workspace, store_run, make_events
):
    store_run(make_events(0), simulated=True)
    bank = store_run(make_events(1), "2025-08-01")
    store_run(make_events(0), simulated=True)
    assert open_run(workspace).id == bank.id
    other_bank = store_run(make_events(2), "2025-07-01")
    store_run(make_events(1), "2025-06-01")
    assert open_run(workspace).id == other_bank.id


def test_a_source_inside_the_workspace_moves_with_it(tmp_path, workspace, store_run, make_events):
    inside = store_run(write_export(workspace / "datasets" / "bank", make_events()))
    outside = store_run(write_export(tmp_path / "export", make_events()))
    moved = workspace.rename(tmp_path / "moved")
    for _ in ("registered before the move", "registered after it, as format 1 is"):
        assert open_run(moved, inside.id).source_directory == moved / "datasets" / "bank"
        assert open_run(moved, outside.id).source_directory == tmp_path / "export"
        for name in ("decisions.sqlite", "workspace.marker"):
            (moved / name).unlink()
