import json
import shutil
import sqlite3
from contextlib import closing

import fsspec
import pandas as pd
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.data.demo import write_demo
from churnviz.data.sources import query_copy
from churnviz.data.sources.connections import open_transaction
from churnviz.errors import InputError
from churnviz.ui.data.connections import import_connection
from churnviz.workspace.database_export import write_scores
from churnviz.workspace.export import build_scores_export
from tests.postgresql import PASSWORD, PASSWORD_VARIABLE

EVENTS = pd.DataFrame(
    {
        "client_id": ["007", "7", "NA", 'a,"b"', "infinity", "1234567890123456789"] * 2,
        "time": pd.date_range("2025-01-01 23:30", periods=12, freq="9D"),
        "amount": [1.125, 2.0, -3.5, 1e6, 0.001, 7.0] * 2,
    }
)


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/bank.sqlite"
    url = request.getfixturevalue("postgresql_url")
    execute_sql(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


def execute_sql(url, statement):
    with open_transaction(url, is_read_only=False) as connection:
        connection.execute(sa.text(statement))


def write_tables(url, **frames):
    with open_transaction(url, is_read_only=False) as connection:
        for name, frame in frames.items():
            frame.to_sql(name, connection, index=False)


def read_table(url, name):
    with open_transaction(url, is_read_only=True) as connection:
        return pd.read_sql_table(name, connection)


def assert_same_dataset(actual, expected, directory):
    assert (actual.start, actual.end, actual.rule) == (expected.start, expected.end, expected.rule)
    actual.save(directory / "actual")
    expected.save(directory / "expected")
    names = [
        sorted(file.name for file in (directory / side).glob("*.parquet"))
        for side in ("actual", "expected")
    ]
    assert names[0] == names[1] and "nodes.parquet" in names[0]
    for name in names[0]:
        frames = (pd.read_parquet(directory / side / name) for side in ("actual", "expected"))
        ignored = ["file_hash", "time"] if name == "consent.parquet" else []
        pd.testing.assert_frame_equal(*(f.drop(columns=ignored) for f in frames), obj=name)


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bank")
    write_demo(directory, kind="bank", clients=200, seed=1)
    return directory


def test_dataset_equals_that_of_the_files(url, bank, tmp_path, monkeypatch):
    monkeypatch.setattr(query_copy, "BATCH_ROW_COUNT", 1_000)
    monkeypatch.setattr(query_copy, "BATCH_BYTE_COUNT", 50_000)
    write_tables(url, **{file.stem: pd.read_parquet(file) for file in bank.glob("*.parquet")})
    data = churnviz.load(url, settings=bank / "churnviz.toml")
    assert_same_dataset(data, churnviz.load(bank), tmp_path)
    assert PASSWORD not in repr(data.metadata)


@pytest.mark.parametrize(
    "mapping",
    [
        {"table": "Raw: 100% rows"},
        {"file": "Raw: 100% rows.csv"},
        {"query": """SELECT * FROM "Raw: 100% rows" WHERE client_id NOT LIKE '%:x%';"""},
    ],
)
def test_mapping_names_a_table_or_a_query(url, mapping, tmp_path):
    write_tables(url, **{"Raw: 100% rows": EVENTS, "unrelated": pd.DataFrame({"a": [1]})})
    data = churnviz.load(url, settings={"transactions": mapping})
    assert_same_dataset(data, churnviz.load({"transactions": EVENTS}), tmp_path)


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM transactions RETURNING *", "SELECT erase_rows()", "SELECT * FROM missing"],
)
def test_query_cannot_write(url, query):
    write_tables(url, transactions=EVENTS)
    if url.startswith("postgresql"):
        body = "DELETE FROM transactions; SELECT 1"
        execute_sql(url, f"CREATE FUNCTION erase_rows() RETURNS int LANGUAGE sql AS '{body}'")
    with pytest.raises(InputError, match=r"^(sqlite|postgresql)://"):
        churnviz.load(url, settings={"transactions": {"query": query}})
    assert len(read_table(url, "transactions")) == len(EVENTS)


def copy_rows(url, query, directory):
    query_copy.copy_queries(url, {"rows.parquet": query}, directory)
    return pq.read_table(directory / "rows.parquet").to_pydict()


@pytest.mark.parametrize("reader", ["ADBC", "SQLAlchemy"])
@pytest.mark.parametrize("column_type", ["", "REAL", "TEXT"])
def test_sqlite_cells_keep_their_value(reader, column_type, tmp_path, monkeypatch):
    monkeypatch.setattr(query_copy, "BATCH_ROW_COUNT", 2)
    if reader == "SQLAlchemy":
        monkeypatch.setattr(query_copy, "_ADBC_COPIERS", {})
    cells = [None, None, 7, 7.0, "7.0", "007", 0.1 + 0.2, 2**53 + 2, 1e11, "", "é", b"\xff"]
    with closing(sqlite3.connect(file := tmp_path / "a b.db")) as connection, connection:
        connection.execute(f"CREATE TABLE cells (value {column_type})")
        connection.executemany("INSERT INTO cells VALUES (?)", zip(cells))
        stored = [cell for (cell,) in connection.execute("SELECT value FROM cells")]
    expected = [
        cell.hex() if isinstance(cell, bytes)
        else cell if cell is None or isinstance(cell, str)
        else str(int(cell) if cell == int(cell) else cell)
        for cell in stored
    ]  # fmt: skip
    url = f"sqlite:///{file}"
    assert copy_rows(url, "SELECT * FROM cells", tmp_path) == {"value": expected}
    assert copy_rows(url, "SELECT * FROM cells WHERE false", tmp_path) == {"value": []}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([2**62, None, 3], [2**62, None, 3]),
        ([0.5, 0.1 + 0.2, 3], [0.5, 0.1 + 0.2, 3.0]),
        ([2**62, 2, 0.5], [str(2**62), "2", "0.5"]),
        ([0.5, 7.0, "n/a"], ["0.5", "7", "n/a"]),
        (["a", "007", 0.1 + 0.2, b"\xff"], ["a", "007", repr(0.1 + 0.2), "ff"]),
    ],
)
def test_sqlite_column_may_change_its_type_after_a_batch(cells, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(query_copy, "BATCH_ROW_COUNT", 2)
    with closing(sqlite3.connect(file := tmp_path / "cells.db")) as connection, connection:
        connection.execute("CREATE TABLE cells (value)")
        connection.executemany("INSERT INTO cells VALUES (?)", zip(cells))
    assert copy_rows(file, "SELECT * FROM cells", tmp_path) == {"value": expected}


def test_postgresql_values_keep_their_precision(postgresql_url, tmp_path):
    values = {
        "12345678901234567890123::numeric": "12345678901234567890123",
        "0.1::float4": 0.1,
        "7::int2": 7,
        "'infinity'::timestamp": None,
        "'-infinity'::date": None,
        "'2025-01-01 09:00+09'::timestamptz": pd.Timestamp("2025-01-01", tz="UTC"),
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "ARRAY[1, 2]": "{1,2}",
        "'10.0.0.0/8'::cidr": "10.0.0.0/8",
        "true": True,
        "'é'": "é",
    }
    query = "SELECT " + ", ".join(f'{sql} AS "é {index}"' for index, sql in enumerate(values))
    rows = copy_rows(postgresql_url, f"{query} -- A comment.", tmp_path)
    assert rows == {f"é {index}": [value] for index, value in enumerate(values.values())}


def test_sqlalchemy_reader_formats_postgresql_values(postgresql_url, tmp_path, monkeypatch):
    monkeypatch.setattr(query_copy, "_ADBC_COPIERS", {})
    query = "SELECT '007' AS id, 1.250::numeric AS amount, '2025-01-02'::date AS day, null AS blank"
    expected = {"id": ["007"], "amount": ["1.250"], "day": ["2025-01-02"], "blank": [None]}
    assert copy_rows(postgresql_url, query, tmp_path) == expected
    assert query_copy._format_cell(memoryview(b"\xff")) == "ff"


def test_error_after_the_first_batch_is_reported(url, tmp_path, monkeypatch):
    monkeypatch.setattr(query_copy, "BATCH_ROW_COUNT", 100)
    monkeypatch.setattr(query_copy, "BATCH_BYTE_COUNT", 1_000)
    write_tables(url, numbers=pd.DataFrame({"n": range(5_000)}))
    query = "SELECT abs(-9223372036854770809 - n) AS value FROM numbers"
    with pytest.raises(InputError, match=r"overflow|out of range"):
        copy_rows(url, query, tmp_path)


def test_errors_omit_the_password(postgresql_url, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "wrong-secret")
    placeholder = f"${{{PASSWORD_VARIABLE}}}"
    for password in (placeholder, "wrong-secret", "a@wrong-secret"):
        with pytest.raises(InputError, match=r"authentication failed|URL is invalid") as error:
            churnviz.load(postgresql_url.replace(placeholder, password))
        assert "wrong-secret" not in str(error.value)


def test_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(InputError, match="no SQLite file"):
        churnviz.load(tmp_path / "absent.db")
    assert not list(tmp_path.iterdir())


def test_object_store_prefix_is_a_directory(tmp_path):
    with fsspec.open(f"memory://{tmp_path.name}/transactions.csv", "w") as stream:
        EVENTS.to_csv(stream, index=False)
    fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/churnviz.toml", b'name = "Shop"')
    data = churnviz.load(f"memory://{tmp_path.name}")
    assert data.metadata.name == "Shop"
    assert_same_dataset(data, churnviz.load({"transactions": EVENTS}), tmp_path)


def test_page_imports_only_configured_connections(url, tmp_path, monkeypatch):
    write_tables(url, transactions=EVENTS)
    monkeypatch.setenv("CHURNVIZ_CONNECTION_WAREHOUSE", url)
    data = import_connection(tmp_path / "workspace", "warehouse")
    expected = churnviz.load({"transactions": EVENTS})
    assert_same_dataset(churnviz.load(data.directory), expected, tmp_path)
    with pytest.raises(InputError, match="no such connection"):
        import_connection(tmp_path / "workspace", url)


def test_write_back_replaces_only_its_own_rows(url, small_run, tmp_path):
    workspace = shutil.copytree(small_run.workspace, tmp_path / "workspace")
    write_tables(url, transactions=EVENTS)
    command = ["export", "scores", f"--workspace={workspace}", f"--out={url}", "--json"]
    expected = build_scores_export(small_run)
    output = CliRunner().invoke(app, [*command, "--table=scores"], catch_exceptions=False).stdout
    assert json.loads(output)["rows"] == len(expected)
    execute_sql(url, "INSERT INTO scores (client_id, as_of) VALUES ('own', '2020-01-01')")
    CliRunner().invoke(app, [*command, "--table=scores"], catch_exceptions=False)
    stored = read_table(url, "scores").set_index("client_id")
    assert len(stored) == len(expected) + 1
    assert list(stored["risk"][expected["client_id"]]) == list(expected["risk"])

    with pytest.raises(InputError):  # A row that cannot be stored rolls the deletion back.
        write_scores(small_run, expected.assign(extra=object()), url, "scores")
    pd.testing.assert_frame_equal(read_table(url, "scores").set_index("client_id"), stored)
    with pytest.raises(InputError, match="holds no churnviz scores"):
        write_scores(small_run, expected, url, "transactions")
    pd.testing.assert_frame_equal(read_table(url, "transactions"), EVENTS, check_dtype=False)
    assert list(churnviz.load(url).metadata.input_hashes) == ["transactions.parquet"]
