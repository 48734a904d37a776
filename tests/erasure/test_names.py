"""Erasure of ids from the names of uploads, files, archive members and worksheets."""

import gzip
import io
import shutil
import zipfile
from pathlib import Path

import pytest

import churnviz
from churnviz.data.id_redaction import IdRedactor
from churnviz.workspace.audit_log import verify_audit_log
from churnviz.workspace.datasets import list_datasets, upload_dataset
from churnviz.workspace.erasure.later_reads import drop_erased_clients
from churnviz.workspace.erasure.verification import AmbiguousMention
from tests.erasure.search import find_traces
from tests.erasure.test_uploads import assert_lacks_client, create_tables, serialize_table

IDS = ["C0001", "C0002", "C0003", "C0020", "C0005", "C0006"]


def upload_named_files(workspace):
    """Upload the tables in files whose names, members and worksheets have the id C0020."""
    tables, archive, workbook = create_tables(IDS), io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zip_file:
        zip_file.writestr("C0020/accounts.csv", serialize_table(tables["accounts"], ".csv"))
    tables["links"].to_excel(workbook, sheet_name="calls_C0020", index=False, engine="xlsxwriter")
    settings = """
        leave_out = ["C0020"]
        ignore = ["c0020.csv.gz"]
        clients = {file = "C0020 and others.csv"}
        transactions = {file = "payments_C0020.csv"}
        accounts = {file = "export.zip", sheet = "C0020/accounts.csv"}
        links = {file = "links.xlsx", sheet = "calls_C0020"}"""
    with gzip.GzipFile("c0020.csv", "wb", fileobj=(packed := io.BytesIO())) as file:
        file.write(b"topic,count\nfees,1\n")
    files = {
        "C0020 and others.csv": serialize_table(tables["clients"], ".csv"),
        "payments_C0020.csv": serialize_table(tables["transactions"], ".csv"),
        "export.zip": archive.getvalue(),
        "links.xlsx": workbook.getvalue(),
        "c0020.csv.gz": packed.getvalue(),
        "churnviz.toml": settings.encode(),
    }
    uploads = [(name, io.BytesIO(content)) for name, content in files.items()]
    return upload_dataset(workspace, "Request C0020", uploads)


@pytest.mark.parametrize("kill_step", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_an_upload_loses_the_id_from_every_name_and_stays_readable(
    tmp_path, monkeypatch, kill_step
):
    upload_named_files(tmp_path)
    if kill_step:
        renames = iter([Path.rename] * (kill_step - 1))
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(Path, "rename", lambda *arguments: next(renames)(*arguments))
            churnviz.erase("C0020", tmp_path)

    assert churnviz.erase("C0020", tmp_path).ambiguous_mentions == []

    assert find_traces(tmp_path, "C0020", "c0020", "Geheim") == []
    [upload] = list_datasets(tmp_path)
    assert upload.name == "Request [erased]"
    assert_lacks_client(churnviz.load(upload.directory), IDS)
    assert verify_audit_log(tmp_path).faults == ()
    # The record of the erasure follows the directory, and so applies to a later upload.
    content = serialize_table(create_tables(IDS)["transactions"].assign(amount=1), ".csv")
    upload.add_files([("transactions_2.csv", io.BytesIO(content))])
    drop_erased_clients(tmp_path, churnviz.load(upload.directory))
    assert find_traces(tmp_path, "ACC-0003") == []


def test_a_later_upload_of_the_same_name_replaces_no_renamed_file(tmp_path):
    def create_file(month):
        rows = (f"{i},2025-{month}-0{day},5\n" for i in ("C0020", "C0001") for day in (1, 2, 3))
        content = "".join(["client_id,time,amount\n", *rows]).encode()
        return [("transactions_C0020.csv", io.BytesIO(content))]

    upload = upload_dataset(tmp_path, "Shop", create_file("01"))
    churnviz.erase("C0020", tmp_path)
    upload.add_files(create_file("02"))

    data = drop_erased_clients(tmp_path, churnviz.load(upload.directory))

    assert "C0020" not in str(data.metadata)
    assert find_traces(upload.directory, "C0020") == []
    assert len(churnviz.load(upload.directory).tables["transactions"]) == 6


def test_a_run_follows_its_renamed_upload(bank_factory, monkeypatch):
    bank = bank_factory(20)
    files = {"clients.csv": bank.clients, "transactions_00007.csv": bank.transactions}
    uploads = [(name, io.BytesIO(serialize_table(rows, ".csv"))) for name, rows in files.items()]
    data = churnviz.load(upload_dataset(bank.workspace, "For 00007", uploads).directory)
    monkeypatch.setattr(churnviz, "load", lambda *_, **__: data)
    run = bank.create_run()

    churnviz.erase("00007", bank.workspace, run_id=run.id)

    assert find_traces(bank.workspace, "For 00007", "-00007", "_00007") == []
    [upload], run = list_datasets(bank.workspace), churnviz.open_run(bank.workspace)
    run.verify()
    assert run.source_directory == upload.directory
    assert sorted(run.manifest.about.input_hashes) == sorted(upload.list_files())


def test_a_file_that_may_be_named_after_a_month_is_reported(tmp_path):
    (directory := tmp_path / "datasets" / "shop").mkdir(parents=True)
    for name in ("sales_12.csv", "sales_2025-12.csv", "client_12.csv"):
        (directory / name).write_text("client_id,time,amount\n12,2025-01-01,5\n3,2025-01-01,12\n")

    result = churnviz.erase("12", tmp_path)

    assert result.ambiguous_mentions == [
        AmbiguousMention("datasets/shop/sales_12.csv", "sales_12.csv")
    ]
    assert not (directory / "client_12.csv").exists()
    churnviz.erase("12", tmp_path, redact_ambiguous=True)
    assert [path.name for path in directory.glob("*12*")] == ["sales_2025-12.csv"]
    assert len(list(directory.iterdir())) == 3


def test_a_name_that_cannot_be_changed_is_reported(tmp_path):
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox" / "clients_C0020.csv").write_text("client_id\nC0020\n")
    (tmp_path / "mappings").mkdir()
    (tmp_path / "mappings" / "c0020-abcdef.toml").write_text("")
    (tmp_path / "mappings" / "bank-abcdef.toml").write_text('links = {file = "to_C0020.csv"}')
    with pytest.raises(churnviz.InputError) as error:
        churnviz.erase("C0020", tmp_path)
    assert "mappings/c0020-abcdef.toml has the client in its name" in str(error.value)
    assert "mappings/bank-abcdef.toml still has the client" in str(error.value)
    shutil.rmtree(tmp_path / "mappings")
    assert find_traces(tmp_path, "C0020") == []


@pytest.mark.parametrize(
    ("client_id", "name", "is_renamed"),
    [
        ("ann@example.com", "ann-example-com", True),
        ("ann@example.com", "ann_example.com.csv", True),
        ("48213", "48213_2025-01.csv", True),
        ("202501", "sales_202501.csv", False),
        ("2025", "customer_2025.csv", False),
        ("links", "links.csv", False),
        ("north:7", "north_7.csv", False),
    ],
)
def test_a_file_keeps_the_dates_and_words_that_the_reader_needs(client_id, name, is_renamed):
    redactor = IdRedactor([client_id], b"key")
    new_name = redactor.redact_file_name(name)
    assert (new_name != name) == is_renamed
    assert redactor.redact_file_name(new_name) == new_name
    assert (IdRedactor([client_id], b"other").redact_file_name(name) != new_name) == is_renamed
