"""Erasure from uploaded files of each format, and from later reads. No run is needed."""

import gzip
import io
import json
import tarfile
import zipfile

import pandas as pd
import pytest

import churnviz
from churnviz.data.id_redaction import IdRedactor
from churnviz.workspace.erasure.later_reads import drop_erased_clients
from tests.erasure.search import find_traces
from tests.flat_tables import simulate_flat_table

ERASED_ID, ERASED_ACCOUNT = "K-17", "ACC-0003"
CLIENT_IDS = ["K-1", "K-170", "K-17-2", ERASED_ID, "XK-17", "K-2"]


def create_tables(ids=CLIENT_IDS):
    """Client 3 is to be erased. Client 0 names that client as a referrer, and links to them."""
    accounts = [f"ACC-{index:04}" for index in range(len(ids))]
    times = pd.date_range("2025-01-01 10:00", periods=120, freq="D")
    return {
        "clients": pd.DataFrame(
            {
                "client_id": ids,
                "name": ["Zoë", "Ann; B", "José", "Jürgen Geheim", 'Al "X"', "Eve"],
                "age": [7, 30, 40, 50, 60, 70],
                "referred_by": [ids[3], *[ids[0]] * 5],
            }
        ),
        "accounts": pd.DataFrame({"account_id": accounts, "client_id": ids}),
        "transactions": pd.DataFrame({"account_id": accounts * 20, "time": times, "amount": 7.5}),
        "links": pd.DataFrame(
            {"source": [ids[0], ids[3], ids[1]], "target": [ids[3], ids[1], ids[2]]}
        ).assign(time=times[:3]),
    }


def serialize_table(table, suffix):
    buffer = io.BytesIO()
    if suffix == ".parquet":
        texts = table.select_dtypes("str").columns
        table.astype(dict.fromkeys(texts, "category")).to_parquet(buffer, row_group_size=4)
    elif suffix == ".xlsx":
        table.to_excel(buffer, index=False, engine="xlsxwriter")
    else:
        table.to_csv(buffer, index=False)
    return buffer.getvalue()


def write_upload(workspace, tables, file_format):
    directory = workspace / "datasets" / "bank"
    directory.mkdir(parents=True, exist_ok=True)
    if file_format == "workbook":
        with pd.ExcelWriter(directory / "bank.xlsx", engine="xlsxwriter") as writer:
            for name, table in (tables | {"old": tables["clients"]}).items():
                table.to_excel(writer, sheet_name=name, index=False)
            writer.sheets["old"].hide()
            writer.sheets["clients"].write_comment("A1", f"Ask {ERASED_ID}")
        sections = (f'[{name}]\nfile = "bank.xlsx"\nsheet = "{name}"\n' for name in tables)
        (directory / "churnviz.toml").write_text("".join(sections))
    elif file_format == "zip":
        with zipfile.ZipFile(directory / "bank.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for (name, table), suffix in zip(
                tables.items(), (".xlsx", ".csv", ".parquet", ".csv"), strict=True
            ):
                archive.writestr(name + suffix, serialize_table(table, suffix))
            archive.writestr("notes.md", f"{ERASED_ID} complained.")
    elif file_format.startswith("tar"):
        mode = "w:" + file_format[4:]
        with tarfile.open(directory / f"bank.{file_format}", mode) as archive:
            for name, table in tables.items():
                member = tarfile.TarInfo(f"export/{name}.csv")
                member.size = len(content := serialize_table(table, ".csv"))
                archive.addfile(member, io.BytesIO(content))
    for name, table in tables.items():
        if file_format in ("utf-16", "cp1252"):
            text = table.to_csv(index=False, sep=";", lineterminator="\r\n")
            title = f"Exported for {ERASED_ID}\r\n\r\n"
            (directory / f"{name}.csv").write_bytes((title + text).encode(file_format))
        elif file_format == "csv.gz":
            content = gzip.compress(serialize_table(table, ".csv"))
            (directory / f"{name}.csv.gz").write_bytes(content)
        elif file_format in ("csv", "parquet"):
            content = serialize_table(table, f".{file_format}")
            (directory / f"{name}.{file_format}").write_bytes(content)
    return directory


def assert_lacks_client(data, ids=CLIENT_IDS):
    """Compare with the tables of `create_tables`, edited by hand."""
    tables = create_tables(ids)
    tables["clients"].loc[0, "referred_by"] = None
    tables["links"].loc[0, "target"] = ids[0]
    tables["links"] = tables["links"].drop(1)
    for name in ("clients", "accounts", "transactions"):
        tables[name] = tables[name][tables[name].index % 6 != 3]
    expected = churnviz.load(tables, settings={"match_ids": "exact"})
    assert data.tables.keys() == expected.tables.keys()
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(data.tables[name], table, obj=name)


@pytest.mark.parametrize(
    "file_format",
    [
        "zip",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("utf-16", "cp1252", "csv.gz", "workbook", "parquet", "tar", "tar.xz")
        ),
    ],
)
def test_an_upload_keeps_every_other_row(tmp_path, file_format):
    directory = write_upload(tmp_path, create_tables(), file_format)
    assert find_traces(tmp_path, "Geheim")
    churnviz.erase(ERASED_ID, tmp_path)
    assert not find_traces(tmp_path, "Geheim") + find_traces(tmp_path, ERASED_ACCOUNT)
    assert_lacks_client(churnviz.load(directory))
    churnviz.erase(["K-170", "K-17-2", "XK-17"], tmp_path)  # They contain the first id.
    assert not find_traces(tmp_path, ERASED_ID)


def test_7_and_007_are_different_clients(tmp_path):
    ids = ["x", "007", "77", "7", "17", "70"]
    directory = write_upload(tmp_path, create_tables(ids), "csv")
    with pytest.raises(churnviz.InputError, match=r"has the client '07'\. Nothing was erased"):
        churnviz.erase(["7", "07"], tmp_path)
    assert find_traces(tmp_path, "Geheim")
    churnviz.erase("7", tmp_path)
    assert_lacks_client(churnviz.load(directory), ids)


@pytest.mark.slow
def test_a_loose_match_erases_every_spelling(tmp_path):
    tables = create_tables()
    tables["links"].loc[1, "source"] = "k-017"
    directory = write_upload(tmp_path, tables, "csv")
    (directory / "churnviz.toml").write_text('match_ids = "loose"')
    churnviz.erase(ERASED_ID, tmp_path)
    assert not find_traces(tmp_path, "k-017")


def test_a_later_upload_is_erased_when_it_is_read(tmp_path):
    directory = write_upload(tmp_path, create_tables(), "csv")
    churnviz.erase(ERASED_ID, tmp_path)
    write_upload(tmp_path, create_tables(), "csv")
    assert_lacks_client(drop_erased_clients(tmp_path, churnviz.load(directory)))
    assert not find_traces(tmp_path, "Geheim")
    # Without the accounts table, only the stored hash connects the account with the client.
    write_upload(tmp_path, {"transactions": create_tables()["transactions"]}, "csv")
    data = churnviz.load(directory)
    assert ERASED_ACCOUNT in str(data.metadata.notes)
    assert ERASED_ACCOUNT not in str(drop_erased_clients(tmp_path, data).metadata.notes)
    assert not find_traces(tmp_path, ERASED_ACCOUNT)


@pytest.mark.slow
def test_row_numbers_do_not_shift_in_a_flat_table_without_ids(tmp_path):
    table = simulate_flat_table(200)[0].drop(columns="CustomerID")
    table.loc[6, "MonthlyCharges"] = 12345.67
    directory = write_upload(tmp_path, {"telco": table}, "csv")
    churnviz.erase("7", tmp_path)
    assert not find_traces(tmp_path, "12345.67")
    data = churnviz.load(directory)
    charges = data.get_latest_attributes().set_axis(data.nodes["id"].astype(int) - 1)
    expected = table["MonthlyCharges"].drop(6).to_dict()
    assert charges["monthly_charges"].dropna().to_dict() == expected


def test_the_inbox_loses_the_clients_messages(tmp_path):
    messages = [
        {"type": "transaction", "client_id": 7},
        {"type": "link", "source": "8", "target": "7"},
        {"type": "transaction", "client_id": "007", "amount": 7},
    ]
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox" / "a.jsonl").write_text("".join(f"{json.dumps(m)}\n" for m in messages))
    (tmp_path / "inbox" / "transactions-1.csv").write_text("client_id,amount\n7,1\n8,7\n")
    churnviz.erase("7", tmp_path)
    assert json.loads((tmp_path / "inbox" / "a.jsonl").read_text()) == messages[2]
    assert (tmp_path / "inbox" / "transactions-1.csv").read_text() == "client_id,amount\n8,7\n"


def test_an_unreadable_upload_is_reported(tmp_path):
    directory = write_upload(tmp_path, create_tables(), "csv")
    (directory / "old.parquet").write_bytes(b"truncated")
    with pytest.raises(churnviz.InputError, match=r"incomplete(.|\n)*old.parquet cannot be"):
        churnviz.erase(ERASED_ID, tmp_path)
    assert not find_traces(tmp_path, "Geheim")


def test_the_export_has_the_uploaded_rows_and_no_other_id(tmp_path):
    write_upload(tmp_path, create_tables(), "csv")
    tables = churnviz.export_client(ERASED_ID, tmp_path).tables
    assert [row["name"] for row in tables["datasets/bank/clients.csv"]] == ["Jürgen Geheim"]
    assert len(tables["datasets/bank/transactions.csv"]) == 20
    links = [(row["source"], row["target"]) for row in tables["datasets/bank/links.csv"]]
    assert links == [(None, ERASED_ID), (ERASED_ID, None)]


@pytest.mark.parametrize(
    ("client_id", "text", "expected"),
    [
        ("C0020", "Call C0020, not C00200 or C0020-1.", "Call [erased], not C00200 or C0020-1."),
        ("a@b.co", "x.a@b.co, a@b.co.uk, a@b.co.", "x.a@b.co, a@b.co.uk, [erased]."),
        ("7", "Set aside 7 rows (such as '7').", "Set aside 7 rows (such as '[erased]')."),
        ("7", "'007' and '7', for example", "'007' and '[erased]', for example"),
        ("+41 (0)79 1234567", "at +41 (0)79 1234567!", "at [erased]!"),
    ],
)
def test_only_whole_ids_are_redacted(client_id, text, expected):
    assert IdRedactor([client_id]).redact_text(text) == expected
