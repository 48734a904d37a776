"""Variants of an export load as the same rows, or raise an error that names the cause."""

import calendar
import re
from datetime import datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from churnviz import InputError, load
from churnviz.data import input_tables
from churnviz.data.ingest.standalone_file import read_standalone_file
from churnviz.data.load import load_with_report
from churnviz.data.sources import delimited
from churnviz.data.timestamps import to_seconds

CLEAN_CSV = "client_id,time,amount\nZoë,2024-01-15,1250.5\n007,2024-02-03,-20\n"
EXPECTED_ROWS = [("Zoë", to_seconds("2024-01-15"), 1250.5), ("007", to_seconds("2024-02-03"), -20)]


def get_rows(data):
    table = data.transactions
    return list(zip(data.nodes["id"][table["node"]], table["time"], table["amount"], strict=True))


@pytest.fixture
def load_files(tmp_path):
    def load_files(content, toml=None, **other_files):
        for name, text in {"transactions": content, **other_files}.items():
            (tmp_path / f"{name}.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        if toml:
            (tmp_path / "churnviz.toml").write_text(toml, "utf-8")
        return load(tmp_path)

    return load_files


def read_column(name, values, **mapping):
    table = pd.DataFrame({"client_id": range(100, 100 + len(values)), "time": "2024-01-01"})
    data = load(
        {"transactions": table.assign(**{name: values})}, settings={"transactions": mapping}
    )
    return [row[1 if name == "time" else 2] for row in sorted(get_rows(data))]


EQUIVALENT_FILES = {
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "windows": CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "utf-16 with tabs": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "separate accents": CLEAN_CSV.replace("ë", "e\u0308"),
    "semicolons": "client_id;time;amount\nZoë;15.01.2024;1.250,50 €\n007;03.02.2024;-20,00 €\n",
    "accounting": 'client_id,time,amount\nZoë,1/15/2024,"$1,250.50"\n007,2/3/2024,($20.00)\n',
    "titles": f"sep=,\nExport, January\n\n{CLEAN_CSV}\n,,\nTotal,,1230.5\nPrinted by the CRM\n",
    "headers": CLEAN_CSV.replace("client_id,time,amount", " Client ID ,TIME,Amount"),
    "trailing commas": "client_id,time,amount\nZoë,20240115,1250.5,\n007,20240203,-20,\n",
    "two exports joined": CLEAN_CSV.replace("007", "client_id,time,amount\n007"),
    "debit and credit": "client_id,time,debit,credit\nZoë,2024-01-15,,1250.5\n007,2024-02-03,20\n",
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_files_load_as_the_same_rows(load_files, content):
    assert get_rows(load_files(content)) == EXPECTED_ROWS


def test_a_headerless_file_is_mapped_by_position(load_files):
    toml = """[transactions]
    header = false
    columns = { client_id = 2, time = 1, quantity = 3, price = 4, direction = 5 }
    debits = ["V"]
    automatic = { 6 = "fee" }
    skip = { 2 = "NULL" }"""
    data = load_files(
        "1705276800 Zoë 2 625.25 P x\n1706918400 007 1 20 V fee\n1706918400 NULL 1 1 P x\n", toml
    )
    assert get_rows(data) == EXPECTED_ROWS
    assert list(data.transactions["automatic"]) == [False, True]


TIME_PATTERNS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.000Z",
    "%Y/%m/%d %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d.%m.%y %H:%M:%S",
    "%d%b%Y:%H:%M:%S",
    "%d-%b-%y %H.%M.%S",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%B %d, %Y %H:%M:%S",
    "%Y%m%d%H%M%S",
    "%Y%m%dT%H%M%S",
    "%Y%m%d %H:%M:%S",
]


@pytest.mark.parametrize("pattern", TIME_PATTERNS)
def test_times_equal_the_standard_library(pattern):
    timestamps = [datetime(2024, 1, 1, 0, 5, 9) + timedelta(hours=29 * step) for step in range(60)]
    expected = [calendar.timegm(timestamp.timetuple()) for timestamp in timestamps]
    assert (
        read_column("time", [timestamp.strftime(pattern) for timestamp in timestamps]) == expected
    )


@pytest.mark.parametrize(
    ("value", "mapping"),
    [
        (1721044800, {}),
        ("1721044800000", {}),
        (1721044800.25, {}),
        (45488.5, {}),
        ("2024-07-15T14:00:00+02:00", {}),
        ("15/07/2024 06:30 -0530", {}),
        ("2024-07-15 14:00 CEST", {}),
        ("2024-07-15 14:00", {"timezone": "Europe/Prague"}),
        (pd.Timestamp("2024-07-15 08:00", tz="America/New_York"), {}),
        ("12h 197/2024", {"time_format": "%Hh %j/%Y"}),
        (43200, {"time_origin": "2024-07-15"}),
    ],
)
def test_every_notation_parses_to_the_same_timestamp(value, mapping):
    assert read_column("time", [value], **mapping) == [to_seconds("2024-07-15T12:00")]


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (".", ","), (" ", ","), ("\u202f", ","), ("'", "."), ("", ",")]),
    st.sampled_from(["-{}", "({})", "{}-", "−{}"]),
    st.sampled_from(["{}", "€{}", "{} Kč", "USD {}"]),
)
def test_formatted_amounts_equal_their_values(cents, marks, minus, currency):
    def format_amount(value):
        digits = currency.format(
            f"{abs(value) / 100:,.2f}".translate(str.maketrans(dict(zip(",.", marks, strict=True))))
        )
        return minus.format(digits) if value < 0 else digits

    assert read_column("amount", list(map(format_amount, cents))) == [
        value / 100 for value in cents
    ]


def test_an_ambiguous_column_follows_its_setting_or_its_file(load_files):
    assert read_column("time", ["01/02/2024"], day_first=False) == [to_seconds("2024-01-02")]
    assert read_column("amount", ["1.250"], decimal=",") == [1250]
    data = load_files(
        CLEAN_CSV, clients="client_id,joined_at,closed_at\n007,25/12/2020,01/02/2024\n"
    )
    assert data.closures["closed_at"].min() == to_seconds("2024-02-01")


HEADER, AMOUNT_PREFIX = "client_id,time\n", "client_id,time,amount\na,2024-01-01,"
INVALID_FILES = {
    HEADER + "a,01/02/2024\nb,03/04/2024": "row 2 (and 1 more): '01/02/2024' may be day first",
    HEADER + "a,13/02/2024\nb,14/02/2024\nc,02/15/2024": "row 4: '02/15/2024' is not a date",
    f"Title\n\n{HEADER}a,2024-01-01\n\nb,2024-02-30": "row 6: '2024-02-30' is not a date",
    HEADER + "a,184": "time_origin",
    HEADER + "1.23457E+18,2024-01-01": "rounded",
    AMOUNT_PREFIX
    + "5\nb,2024-01-01,five": "transactions.csv, column 'amount', row 3: 'five' is not a",
    AMOUNT_PREFIX + "€5\nb,2024-01-01,$5": "another currency",
    AMOUNT_PREFIX + "inf": "too large",
    AMOUNT_PREFIX + "1\nb,2024-01-01,2\nc,2024-01-01,1,250": "row 4 has 4 cells",
    'client_id,time,note\na,2024-01-01,"5 in\nb,2024-01-02,x\nc,2024-01-02,y"': "row 2: a quot",
    "client_id;time;amount\na;2024-01-01;1.250": 'Set decimal = ","',
    "who,time\na,2024-01-01": "no column 'client_id'. Its columns are 'who', 'time'",
    "client_id,time,time\na,2024-01-01,2024-01-02": "'time' twice",
    "client_id,tenure,Churn\na,3,Yes": "no column 'time'",
    "": "transactions.csv is empty",
    HEADER.strip(): "no usable transaction",
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.items())
def test_invalid_file_error_names_the_cause(load_files, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_files(content)


@pytest.mark.parametrize(
    ("other_files", "message"),
    [
        ({"toml": "[churn]\nday = 3"}, "'churn.day' is not a setting"),
        ({"toml": "[churn]\ndays = 0"}, "churn.days"),
        ({"toml": "[churn]\nrule = 'closure'"}, "needs a closed_at column"),
        ({"toml": "[transactions]\ncolumns = { who = 'x' }"}, "no column 'who'"),
        ({"toml": "[transactions]\ncolumns = { amount = 'a * b' }"}, "no column 'a * b'"),
        ({"toml": "[links]\nfile = 'calls.csv'"}, "no such file"),
        ({"toml": "[churn"}, "not valid TOML"),
        ({"clients": "client_id,assets\n007,1\nb,2\n007,3\n"}, "rows 2 and 4: client_id '007'"),
        ({"clients": "client_id,do_not_contact\n007,maybe\n"}, "neither yes nor no"),
        ({"scores": "client_id,time,risk\n007,2024-01-20,35\n"}, "not a probability"),
    ],
)
def test_invalid_settings_and_other_tables_are_rejected(load_files, other_files, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_files(CLEAN_CSV, **other_files)


def test_reformatted_ids_are_normalized_or_rejected(load_files):
    events = "client_id,time\n" + "".join(f"{id},2024-01-01\n" for id in (11, 12, 1300))
    for ids in ("11.0\n12.0\n1300.0", '11\n12\n"1,300"'):
        assert list(load_files(events, clients=f"client_id\n{ids}\n").nodes["id"]) == [
            "11",
            "12",
            "1300",
        ]
    with pytest.raises(InputError, match="'01300' and '1300'"):
        load_files(events, clients="client_id\n0011\n0012\n01300\n")


def test_every_row_is_used_or_counted(tmp_path):
    extra = "\n,2024-01-20,3\nb,,4\nc,1900-01-01,5\nclient_id,time,amount\nTotal,,9\n"
    (tmp_path / "transactions.csv").write_text(CLEAN_CSV + extra, "utf-8")
    data, report = load_with_report(tmp_path)
    assert get_rows(data) == EXPECTED_ROWS
    assert report.rows_read.total() == 8
    assert list(report.rejected_rows.values()) == [1] * 6


def test_a_score_with_neither_time_nor_risk_is_counted_under_time(tmp_path):
    (tmp_path / "transactions.csv").write_text(CLEAN_CSV, "utf-8")
    (tmp_path / "scores.csv").write_text("client_id,time,risk\n007,,\n007,2024-01-20,\n")
    rejected_rows = load_with_report(tmp_path)[1].rejected_rows
    assert list(rejected_rows.items()) == [(("scores", "no time"), 1), (("scores", "no risk"), 1)]


def test_overlapping_exports_count_once_and_shards_lose_nothing(tmp_path):
    rows = [(f"c{n % 23}", f"2024-01-{n // 20 + 1:02}", n % 3) for n in range(600)]
    table = pd.DataFrame(rows, columns=["client_id", "time", "amount"])
    table = pd.concat([table, table[::10]]).sort_values("time")  # True duplicates.
    (tmp_path / "transactions").mkdir()
    for shards in ((table[:405], table[200:]), (table[::2], table[1::2])):
        shards[0].to_csv(tmp_path / "transactions/a.csv", index=False)
        shards[1].to_parquet(tmp_path / "transactions/b.parquet")
        assert get_rows(load(tmp_path)) == get_rows(load({"transactions": table}))


def test_a_workbook_is_read_from_every_matching_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "transactions.xlsx", engine="xlsxwriter") as writer:
        pd.DataFrame({"About": ["An export"]}).to_excel(writer, sheet_name="Notes")
        for client, time, amount in EXPECTED_ROWS:
            row = {"client_id": [client], "time": pd.Timestamp(time, unit="s"), "amount": amount}
            pd.DataFrame(row).to_excel(
                writer, sheet_name=client, index=False, startrow=2, startcol=1
            )
    assert get_rows(load(tmp_path)) == EXPECTED_ROWS


@pytest.mark.parametrize(
    "name", ["transactions.xlsx", "transactions.parquet", "transactions.csv.gz"]
)
def test_corrupt_file_error_names_the_file(tmp_path, name):
    (tmp_path / name).write_text(CLEAN_CSV, "utf-8")
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        load(tmp_path)


def test_decoding_of_characters_beyond_or_split_by_the_sample(load_files, monkeypatch):
    content = (CLEAN_CSV + "Zoë,2024-02-04,1\n").encode()
    for sample_size in (22, content.rindex("ë".encode()) + 1):
        monkeypatch.setattr(delimited, "_HEAD_BYTES", sample_size)
        assert list(load_files(content).nodes["id"]) == ["Zoë", "007"]
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 22)
    with pytest.raises(InputError, match='encoding = "cp1252"'):
        load_files(CLEAN_CSV.encode("cp1252"))


def test_column_and_size_limits_are_enforced(load_files, monkeypatch):
    with pytest.raises(InputError, match="2,502 columns, and the limit is 2,000"):
        load_files("client_id,time" + ",x" * 2500 + "\n")
    monkeypatch.setattr(input_tables, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="bytes, and the limit is 10"):
        load_files(CLEAN_CSV)


def test_standalone_file_is_parsed_by_column_kind():
    kinds = {"client_id": "id", "cost": "number", "reached": "flag"}
    table = read_standalone_file(
        ("list.csv", b"Client ID;Cost\n007;12,5\n\n8;\n"), kinds, ["client_id"]
    )
    assert table.fillna(0).to_dict("list") == {
        "client_id": ["007", "8"],
        "cost": [12.5, 0],
        "row": [2, 4],
    }
    with pytest.raises(InputError, match="row 2: '' is empty"):
        read_standalone_file(("list.csv", b"client_id,cost\n,1\n"), kinds, ["client_id"])
