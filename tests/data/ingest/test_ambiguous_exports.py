"""An export is read with the right meaning, or raises a question whose answer gives it."""

import bz2
import gzip
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from churnviz import InputError
from churnviz.data.ingest.file_order import rank_by_name
from churnviz.data.ingest.standalone_file import read_standalone_file
from churnviz.data.load import load_with_report
from churnviz.data.profile import build_profile
from churnviz.data.question import AmbiguousInputError, list_answers
from churnviz.data.settings import DatasetSettings

CLIENT_COUNT, ROW_COUNT, LEAVER_COUNT = 60, 1500, 24
IDS = [f"{number:04}" for number in range(1, CLIENT_COUNT + 1)]
_rng = np.random.default_rng(0)
_times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.linspace(0, 365.9, ROW_COUNT), "D")
_has_left = _times >= "2024-07-01"
EVENTS = pd.DataFrame(
    {
        "client_id": np.take(IDS, _rng.integers(LEAVER_COUNT * _has_left, CLIENT_COUNT)),
        "time": _times.floor("s"),
        "amount": _rng.integers(100, 9999, ROW_COUNT) / 100,
    }
)
CLIENTS = pd.DataFrame(
    {
        "client_id": IDS,
        "joined_at": pd.date_range("2022-01-01", periods=CLIENT_COUNT),
        "closed_at": pd.Series(pd.date_range("2024-07-02", periods=LEAVER_COUNT, freq="3D")),
    },
    index=range(CLIENT_COUNT),
)
TOTAL = EVENTS["amount"].sum()
EARLY, LATE = EVENTS[:1000], EVENTS[800:]


@pytest.fixture
def read(tmp_path):
    """Write `files`, and load them with the answer whose label contains `answer`.

    With an `answer`, the files must raise a question, and without one they must not.
    """

    def read_files(files, answer=None, **settings):
        for name, rows in files.items():
            (file := tmp_path / name).parent.mkdir(exist_ok=True)
            file.write_text(rows.to_csv(index=False))
        settings = DatasetSettings.from_dict(settings)
        if answer:
            with pytest.raises(AmbiguousInputError) as error:
                load_with_report(tmp_path, settings=settings)
            question = error.value.question
            [patch] = [patch for label, patch in question.choices.items() if answer in label]
            settings = DatasetSettings.parse(
                question.apply_patch(settings, patch).to_toml().encode()
            )
        return build_profile(*load_with_report(tmp_path, settings=settings))

    return read_files


def assert_original_rows(profile, total=TOTAL):
    assert (profile.clients, profile.transactions) == (CLIENT_COUNT, ROW_COUNT)
    assert profile.amount_total == pytest.approx(total)


def test_the_message_has_valid_toml_for_each_choice(read):
    with pytest.raises(AmbiguousInputError) as error:
        read({"transactions.csv": EVENTS.assign(**{"Pay status": ["paid", "failed"] * 750})})
    lines = str(error.value).splitlines()[1:]
    patches = [tomllib.loads(line.split(": ", 1)[1].replace("] ", "]\n", 1)) for line in lines]
    assert patches == list(error.value.question.choices.values())


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("{:04}", "{}"),
        ("c-{:04}", "C{}"),
        ("user{}@a.example", "User{}@A.example"),
        ("+4179000{:04}", "079 000 {:04}"),
        ("(415) 555-{:04}", "1415555{:04}"),
    ],
)
def test_two_spellings_of_an_id_are_one_client(read, usual, other):
    def format_ids(rows, pattern):
        return rows.assign(client_id=rows["client_id"].astype(int).map(pattern.format))

    files = {
        "transactions/a.csv": format_ids(EARLY, usual),
        "transactions/b.csv": format_ids(LATE, other),
    }
    assert_original_rows(read(files | {"clients.csv": format_ids(CLIENTS, usual)}, "the same"))


def test_ids_that_the_clients_table_tells_apart_are_different(read):
    ids = dict(zip(IDS, [f"{letter}{n}" for n in range(30) for letter in "aA"], strict=True))
    files = {"transactions.csv": EVENTS, "clients.csv": CLIENTS}
    assert_original_rows(read({name: rows.replace(ids) for name, rows in files.items()}))


@pytest.mark.parametrize("has_column", [False, True])
def test_two_shops_that_number_their_own_clients(read, has_column):
    west = CLIENTS.assign(joined_at="2023-03-01", closed_at=None)
    tables = {
        "clients": (CLIENTS, west),
        "transactions": (EVENTS, EVENTS[::2].assign(time=EVENTS["time"].dt.floor("h"), amount=5)),
    }
    files = {}
    for table, pair in tables.items():
        shops = dict(zip(("east", "west"), pair, strict=True))
        if has_column:
            files[f"{table}.csv"] = pd.concat(rows.assign(shop=s) for s, rows in shops.items())
        else:
            files |= {f"{table}/{shop}.csv": rows for shop, rows in shops.items()}
    profile = read(files, "own clients" if has_column else "different clients")
    assert (profile.clients, profile.transactions, profile.closures) == (120, 2250, LEAVER_COUNT)


@pytest.mark.parametrize(("guest", "answer"), [("0", None), ("Guest", None), ("POS1", "guest id")])
def test_a_guest_id_is_no_client(read, guest, answer):
    profile = read(
        {"transactions.csv": pd.concat([EVENTS, EVENTS[::3].assign(client_id=guest)])}, answer
    )
    assert_original_rows(profile)
    assert any(repr(guest) in note for note in profile.notes)


@pytest.mark.parametrize(
    ("header", "valid", "void", "answer"),
    [
        ("status", "paid", "failed", "Skip"),
        ("Ergebnis", "ok", "Abgelehnt", "Skip"),
        ("response_code", "00", "51", "only"),
        ("is_test", "0", "1", "Skip"),
        ("success", "true", "false", "Skip"),
        ("cancelled_at", "", "2024-12-01", "Skip"),
    ],
)
def test_failed_payments_do_not_count(read, header, valid, void, answer):
    rows = pd.concat([EVENTS.assign(**{header: valid}), EVENTS[::9].assign(**{header: void})])
    assert_original_rows(read({"transactions.csv": rows}, answer))


def test_harmless_columns_raise_no_question(read):
    columns = {
        "status": ["paid", "Shipped"] * 750,
        "currency": ["eur", "€"] * 750,
        "state": ["CA", "NY"] * 750,
        "subscription_status": ["active", "cancelled"] * 750,
    }
    assert_original_rows(read({"transactions.csv": EVENTS.assign(**columns)}))


@pytest.mark.parametrize("is_split", [False, True])
def test_currencies_are_converted_and_never_added(read, is_split):
    euros = EVENTS[:900].assign(ccy="EUR")
    yen = EVENTS[900:].assign(ccy="JPY", amount=EVENTS["amount"] * 200)
    files = {"transactions/all.csv": pd.concat([euros, yen])}
    if is_split:
        files = {"transactions/a.csv": euros, "transactions/b.csv": yen}
    with pytest.raises(AmbiguousInputError, match=r"rates = \{ EUR = 1, JPY = \.\.\. \}"):
        read(files)
    assert_original_rows(read({}, transactions={"rates": {"EUR": 1, "JPY": 0.005}}))


@pytest.mark.parametrize("second_amount", [None, EVENTS["amount"]], ids=["first", "every"])
def test_an_order_total_counts_once(read, second_amount):
    lines = [
        EVENTS.assign(product_id="A"),
        EVENTS.assign(product_id="B", amount=second_amount)[::2],
    ]
    profile = read({"transactions.csv": pd.concat(lines)}, "is the total")
    assert (profile.amount_total, profile.amounts_filled) == (pytest.approx(TOTAL), 0)


def test_subtotals_and_hidden_sheets_are_not_read(read, tmp_path):
    subtotal = pd.DataFrame(
        [["Subtotal March", pd.Timestamp("2024-03-31"), 1e4]], columns=EVENTS.columns
    )
    with pd.ExcelWriter(tmp_path / "transactions.xlsx", engine="xlsxwriter") as writer:
        pd.concat([EVENTS[:300], subtotal, EVENTS[300:]]).to_excel(
            writer, sheet_name="new", index=False
        )
        EVENTS[:50].assign(amount=1).to_excel(writer, sheet_name="old", index=False)
        writer.sheets["old"].hide()
    profile = read({})
    assert_original_rows(profile)
    assert [(f.file, f.reason) for f in profile.skipped_files] == [
        ("transactions.xlsx [old]", "a hidden sheet")
    ]


def test_a_total_under_a_campaign_is_not_a_client():
    for footer in ("Total,,,9", ",,,9", ",Sum:,,9"):
        content = (
            f"client_id,time,action,cost\nA1,2025-01-01,call,9\nA2,2025-01-01,control,0\n{footer}"
        )
        kinds = {"client_id": "id", "time": "time", "action": "text", "cost": "number"}
        rows = read_standalone_file(("a.csv", content.encode()), kinds, list(kinds)[:3])
        assert rows["client_id"].tolist() == ["A1", "A2"]


@pytest.mark.parametrize(
    ("changes", "step", "answer"),
    [
        ({"amount": 1.0}, 3, None),
        ({"amount": np.nan}, 1, None),
        ({"time": EVENTS["time"] + pd.Timedelta("1h")}, 9, None),
        ({"amount": EVENTS["amount"] * 2}, 1, "same events"),
        ({"time": EVENTS["time"] + pd.Timedelta("1h")}, 1, "same events"),
    ],
)
def test_a_corrected_row_counts_once_with_the_newer_value(read, changes, step, answer):
    old = EARLY.copy()
    old.iloc[802:-2:step] = EARLY.assign(**changes).iloc[802:-2:step]
    old = old if step > 1 else pd.concat([EARLY[:800], EARLY.assign(**changes)[800:]])
    assert_original_rows(read({"transactions/z.csv": old, "transactions/a.csv": LATE}, answer))


def test_two_exports_of_one_span_need_an_order(read):
    draft = EVENTS.assign(amount=EVENTS["amount"].mask(EVENTS.index % 50 == 7, 0))
    files = {"transactions/a.csv": EVENTS, "transactions/b.csv": draft}
    assert_original_rows(read(files, "a.csv is the newest"))


@pytest.mark.parametrize(
    "name",
    ["transactions-2.csv", "Copy of Transactions.CSV", "2025/transactions.csv", "export (1).csv"],
)
def test_a_sibling_file_is_read_or_ignored_on_request(read, name):
    assert_original_rows(read({"transactions.csv": EARLY, name: LATE}, "Read as"))
    profile = read({}, "Do not read")
    assert profile.transactions == len(EARLY)
    assert [(f.file, f.reason) for f in profile.skipped_files] == [(name, "listed under ignore")]


@pytest.mark.parametrize(
    ("suffix", "compress"), [("CSV.GZ", gzip.compress), ("csv.bz2", bz2.compress)]
)
def test_compressed_files_are_read(read, tmp_path, suffix, compress):
    (tmp_path / f"Transactions.{suffix}").write_bytes(compress(EVENTS.to_csv(index=False).encode()))
    assert_original_rows(read({}))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_holds_several_tables(read, tmp_path, tmp_path_factory, kind):
    source = tmp_path_factory.mktemp("source")
    (source / "transactions").mkdir()
    files = {
        "transactions/a.csv": EARLY,
        "transactions/b.csv": LATE,
        "clients.csv": CLIENTS,
        "notes.pdf": LATE,
    }
    for name, rows in files.items():
        rows.to_csv(source / name, index=False)
    archive = shutil.make_archive(tmp_path / "export[1]", kind, source)
    profile = read({})
    assert_original_rows(profile)
    assert profile.closures == LEAVER_COUNT
    assert [file.file[-10:] for file in profile.skipped_files] == ["notes.pdf]"]
    with Path(archive).open("r+b") as file:
        file.truncate(2000)
    with pytest.raises(InputError, match="cannot be"):
        read({})


def test_consent_in_orders_and_as_a_status(read):
    orders = EVENTS.assign(**{"Accepts Marketing": ~EVENTS["client_id"].isin(IDS[:5])})
    clients = CLIENTS.assign(email_status=["subscribed"] * 57 + ["unsubscribed"] * 3)
    assert read({"transactions.csv": orders, "clients.csv": clients}).do_not_contact == 8


@pytest.mark.parametrize(
    ("names", "is_ordered"),
    [
        ("crm_jan crm_feb", True),
        ("Nov Dez Jan", True),
        ("CrmDecember2024 CrmApril2025", True),
        ("31.12.2024 28.02.2025", True),
        ("12-2024 01-2025", True),
        ("Q4_2024 Q1_2025", True),
        ("2024-9 2024-10", True),
        ("dec24 jan25", True),
        ("20241231_2359 20250101_0000", True),
        ("01-03-2025 02-01-2025", False),
        ("jan jul", False),
        ("east west", False),
        ("market decline", False),
    ],
)
def test_file_names_are_ordered_by_their_dates(names, is_ordered):
    names = [f"clients/{name}.csv" for name in names.split()]
    assert rank_by_name(names) == (list(range(len(names))) if is_ordered else None)


def test_the_newer_clients_file_is_known_from_its_dates_or_asked_for(read):
    older = CLIENTS.assign(closed_at=CLIENTS["closed_at"][:12])
    files = {"transactions.csv": EVENTS, "clients/a.csv": CLIENTS, "clients/b.csv": older}
    assert read(files).closures == LEAVER_COUNT
    files["clients/b.csv"] = CLIENTS.assign(closed_at=CLIENTS["closed_at"][2:])
    assert read(files, "a.csv is the newest").closures == LEAVER_COUNT


@pytest.mark.parametrize(
    ("date", "answer"),
    [("1969-12-31 19:00", None), ("2000-01-01", "not closed"), ("2024-12-31", "not closed")],
)
def test_a_placeholder_date_is_no_closure(read, date, answer):
    clients = CLIENTS.fillna({"closed_at": pd.Timestamp(date)})
    assert (
        read({"transactions.csv": EVENTS, "clients.csv": clients}, answer).closures == LEAVER_COUNT
    )


def test_an_import_day_is_no_joining_date(read):
    profile = read(
        {"transactions.csv": EVENTS, "clients.csv": CLIENTS.assign(joined_at="2024-11-01")}
    )
    assert (profile.closures, profile.churn.delay_days) == (LEAVER_COUNT, 0)


def test_clocks_that_run_ahead_do_not_move_the_as_of_date(read):
    ahead = EVENTS[-6:].assign(time=pd.date_range("2025-01-06", periods=6, freq="7D"))
    assert read({"transactions.csv": pd.concat([EVENTS, ahead])}, "Skip").as_of == "2025-01-01"


def test_a_few_payments_between_monthly_bills_are_no_clock_fault(read):
    bills = EVENTS.assign(time=EVENTS["time"].dt.to_period("M").dt.start_time)
    assert read({"transactions.csv": pd.concat([bills, EVENTS[50::60]])}).as_of > "2024-12-15"


def test_an_old_gap_does_not_excuse_a_late_as_of_date():
    events = EVENTS[~EVENTS["time"].between("2024-02-01", "2024-09-01")]
    with pytest.raises(InputError, match="long after the last event"):
        load_with_report({"transactions": events}, "2025-06-30")


def test_deleted_leavers_are_not_scored_but_new_clients_are(read):
    assert read({"transactions.csv": EVENTS, "clients.csv": CLIENTS[:-12]}).clients == CLIENT_COUNT
    assert read({"clients.csv": CLIENTS[12:]}, "Leave them out").clients == CLIENT_COUNT - 12


def test_an_answer_keeps_the_inferred_roles_and_can_be_removed(read):
    orders = pd.concat(
        [EVENTS.assign(status="paid"), EVENTS[::9].assign(status="Declined (expired)")]
    )
    orders = orders.rename(columns={"client_id": "Customer ID", "time": "Order date"})
    profile = read({"orders.csv": orders, "customers.csv": CLIENTS}, "Skip")
    assert_original_rows(profile)
    assert profile.closures == LEAVER_COUNT
    settings = DatasetSettings.from_dict({"guest_ids": [], "links": {"skip": {"a": "b"}}})
    assert {text: others.to_toml() for text, others in list_answers(settings).items()} == {
        "guest_ids = []": DatasetSettings.from_dict({"links": {"skip": {"a": "b"}}}).to_toml(),
        '[links] skip = { a = ["b"] }': "guest_ids = []\n\n[links]\n",
    }


def test_the_checks_apply_to_snapshots_and_other_event_tables(read):
    months = EVENTS.assign(time=EVENTS["time"].dt.strftime("%Y-%m")).drop_duplicates(
        ["client_id", "time"]
    )
    old = months[months["time"] < "2024-10"].assign(amount=0)
    new = months[months["time"] >= "2024-07"]
    new = new.assign(client_id=new["client_id"].astype(int))
    files = {"snapshots/z.csv": old, "snapshots/a.csv": new}
    assert read(files, "the same").snapshots == len(months)
    bills = pd.concat([EVENTS.assign(result="ok"), EVENTS[::9].assign(result="failed")])
    assert read({"bills.csv": bills}, "Skip", match_ids="loose").event_counts["bills"] == ROW_COUNT


def test_an_error_cell_does_not_turn_a_measure_into_text():
    waits = ["#DIV/0!", "\uff11\uff12", *map(str, range(2, ROW_COUNT))]
    data, _ = load_with_report({"tickets": EVENTS[["client_id", "time"]].assign(wait=waits)})
    np.testing.assert_array_equal(data.tables["events_tickets"]["wait"][:3], [np.nan, 12, 2])
