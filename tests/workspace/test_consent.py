import shutil
import sqlite3

import pandas as pd
import pytest

import churnviz
from churnviz.data.timestamps import to_seconds
from churnviz.federation.partitions import write_partition
from churnviz.workspace.consent import record_opt_outs
from churnviz.workspace.opt_outs import get_consent_revision, get_opted_out_ids
from churnviz.workspace.runs import remove_run
from churnviz.workspace.store import write_store


@pytest.fixture
def store_export(tmp_path, store_run, make_events):
    """Returns a function that stores a run of the export made on the first of `month`, in which
    client 7 has `do_not_contact` set to `cell`."""
    events = make_events(client_count=20)

    def store_month(month, cell, as_of=None, edit=lambda clients: clients):
        directory = tmp_path / f"export-{month}"
        directory.mkdir(exist_ok=True)
        last_event = pd.Timestamp(2025, month, 1) - pd.Timedelta("1h")
        rows = events[events["time"] < last_event]
        rows = pd.concat([rows, rows.tail(1).assign(time=last_event)])
        rows.to_csv(directory / "transactions.csv", index=False)
        clients = pd.DataFrame({"client_id": ["7", "8"], "do_not_contact": [cell, "no"]})
        edit(clients.assign(age=month)).to_csv(directory / "clients.csv", index=False)
        return store_run(directory, as_of)

    return store_month


def is_opted_out(run):
    opted_out_ids = get_opted_out_ids(run).tolist()
    assert opted_out_ids in ([], ["7"])
    return bool(opted_out_ids)


def record_opt_out(run, date):
    with write_store(run.workspace) as store:
        record_opt_outs(store, run.dataset_id, ["7"], effective_at=to_seconds(date), source="call")


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (0, 2, 1)])
@pytest.mark.parametrize(
    ("cells", "expected"), [(("yes", "no", ""), False), (("yes", "no", "yes"), True)]
)
def test_the_latest_statement_applies_in_any_order_of_commands(
    store_export, order, cells, expected
):
    runs = [store_export(6 + index, cells[index]) for index in order]
    assert [is_opted_out(run) for run in runs] == [expected] * 3


@pytest.mark.parametrize(
    "edit",
    [
        lambda clients: clients.assign(do_not_contact=["", "no"]),
        lambda clients: clients.drop(columns="do_not_contact"),
        lambda clients: clients.tail(1),
        lambda clients: clients.assign(valid_from="2025-01-01"),
    ],
    ids=["blank cell", "no column", "no row", "an old row"],
)
def test_a_later_export_without_a_later_no_keeps_the_opt_out(store_export, edit):
    store_export(6, "yes")
    assert is_opted_out(store_export(7, "no", edit=edit))


def test_an_opt_out_outlives_the_run_that_read_it(workspace, store_export):
    earlier, later = store_export(6, "no"), store_export(7, "yes")
    shutil.copytree(earlier.directory, earlier.directory.with_name("zzz"))
    assert is_opted_out(earlier)
    for path in filter(lambda path: path.is_file(), later.directory.rglob("*")):
        path.write_text("damaged")
    assert is_opted_out(earlier)
    remove_run(workspace, later.id)
    assert is_opted_out(earlier)
    assert is_opted_out(store_export(6, "no"))


def test_a_past_as_of_date_records_consent_at_the_export_date(store_export):
    def join_late(clients):
        return clients.assign(joined_at=["2025-08-15", ""])

    assert is_opted_out(store_export(9, "yes", as_of="2025-06-01", edit=join_late))
    assert is_opted_out(store_export(8, "no"))
    assert not is_opted_out(store_export(10, "no", as_of="2025-05-01"))


def test_an_opt_out_from_a_call_survives_every_stale_no(workspace, store_export):
    run = store_export(6, "no")
    revision = get_consent_revision(workspace)
    assert not is_opted_out(run)
    record_opt_out(run, "2025-05-20")
    assert get_consent_revision(workspace) != revision
    assert is_opted_out(store_export(6, "no"))
    assert is_opted_out(store_export(6, "no", edit=lambda rows: rows.assign(age=0)))
    # New transactions beside the clients file of the month before.
    assert is_opted_out(store_export(7, "no", edit=lambda rows: rows.assign(age=0)))
    assert not is_opted_out(store_export(8, "no"))


def test_a_no_dated_in_the_future_does_not_outrank_later_opt_outs(store_export):
    store_export(6, "yes")
    run = store_export(7, "no", edit=lambda clients: clients.assign(valid_from=["2030-01-01", ""]))
    assert not is_opted_out(run)
    record_opt_out(run, "2025-07-10")
    assert is_opted_out(run)


def test_a_backdated_opt_out_in_the_latest_export_applies(store_export):
    store_export(6, "yes")
    store_export(7, "no")
    assert is_opted_out(
        store_export(8, "yes", edit=lambda rows: rows.assign(valid_from="2025-01-01"))
    )


def test_another_bank_does_not_share_opt_outs(store_export, store_run, make_events):
    assert is_opted_out(store_export(12, "yes"))
    assert not is_opted_out(store_run(make_events(seed=1, client_count=20)))


@pytest.mark.parametrize("query", ["DELETE FROM consent", "UPDATE consent SET is_opted_out = 0"])
def test_the_table_is_append_only(workspace, store_export, query):
    store_export(6, "yes")
    with (
        pytest.raises(sqlite3.IntegrityError, match="append-only"),
        write_store(workspace) as store,
    ):
        store.execute(query)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"customers-Nov": "no", "customers-Dec": "yes"}, True),
        ({"customers-Nov": "yes", "customers-Dec": "no"}, False),
        ({"2025-01": "yes", "2025-02": ""}, True),
        ({"2025-01": "yes", "2025-02": "no"}, False),
        ({"b_20250131": "no", "a_20250228": "yes"}, True),
        ({"b_20250131": "yes", "a_20250228": "no"}, False),
        ({"a_2025-01": "yes", "b_2025-01": "no"}, True),
        ({"2025-01": "yes", "new": "no"}, True),
    ],
)
def test_undated_files_are_ordered_only_by_dates_in_file_names(
    tmp_path, make_events, cells, expected
):
    make_events().to_csv(tmp_path / "transactions.csv", index=False)
    (tmp_path / "clients").mkdir()
    for name, cell in cells.items():
        (tmp_path / "clients" / f"{name}.csv").write_text(f"client_id,do_not_contact\n7,{cell}\n")
    nodes = churnviz.load(tmp_path).nodes
    assert nodes["id"][nodes["do_not_contact"]].tolist() == ["7"] * expected


def test_the_latest_dated_row_applies_even_after_the_as_of_date(make_events):
    rows = [("1", "", "yes"), ("1", "2025-09-01", "no"), ("2", "2025-09-01", "yes")]
    rows += [("2", "2025-02-01", "no"), ("2", "2025-10-01", "")]
    clients = pd.DataFrame(rows, columns=["client_id", "valid_from", "do_not_contact"])
    nodes = churnviz.load({"transactions": make_events(), "clients": clients}, "2025-06-01").nodes
    assert nodes["id"][nodes["do_not_contact"]].tolist() == ["2"]


def load_opted_out_ids(events, header, cells, **mapping):
    clients = pd.DataFrame({"client_id": ["1", "2", "3"], header: cells})
    tables = {"transactions": events, "clients": clients}
    nodes = churnviz.load(tables, settings={"clients": mapping}).nodes
    return nodes["id"][nodes["do_not_contact"]].tolist()


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("Unsubscribed", ["yes", "no", ""], ["1"]),
        ("HasOptedOutOfEmail", [True, False, False], ["1"]),
        ("DNC flag", [1, 0, None], ["1"]),
        ("unsubscribed_at", ["2025-02-01", "", "n/a"], ["1"]),
        ("Marketing consent", ["yes", "no", ""], ["2"]),
        ("Accepts Email Marketing", ["yes", "no", ""], ["2"]),
        ("subscription", ["yes", "no", ""], []),
    ],
)
def test_consent_is_read_under_other_headers(make_events, header, cells, expected):
    assert load_opted_out_ids(make_events(), header, cells) == expected


def test_an_unclear_consent_column_is_refused_until_it_is_ignored(make_events):
    arguments = make_events(), "Opt-out", ["no", "by post only", "yes"]
    with pytest.raises(churnviz.InputError, match=r"(?s)'by post only'.*ignore_columns"):
        load_opted_out_ids(*arguments)
    assert load_opted_out_ids(*arguments, columns={"opt_out": ""}) == []


@pytest.mark.parametrize("case", ["blank-lifts-opt-out", "months-out-of-order", "opt-out-header"])
def test_misread_exports_keep_their_25_opt_outs(real_data, case):
    assert churnviz.load(real_data.parent / "cases" / case).nodes["do_not_contact"].sum() == 25


def test_a_branch_export_keeps_a_blank_cell_blank(tmp_path, make_events):
    clients = pd.DataFrame({"client_id": ["1", "2", "3"], "do_not_contact": ["yes", "no", ""]})
    data = churnviz.load({"transactions": make_events(client_count=3), "clients": clients})
    write_partition(data, "North", data.nodes.index.to_numpy(), tmp_path)
    consent = churnviz.load(tmp_path).consent
    assert consent.set_index("client_id")["is_opted_out"].to_dict() == {"1": True, "2": False}
