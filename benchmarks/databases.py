"""Reading a table of PostgreSQL and of SQLite, against `pandas.read_sql`."""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import sqlalchemy as sa

from churnviz.data.settings import DatasetSettings
from churnviz.data.sources.connections import open_transaction
from churnviz.data.sources.remote import copy_database
from tests.postgresql import start_postgresql

COLUMNS = """'C' || (i * 7919 % 200000) AS client_id, {time} AS time,
    CAST(i * 31 % 99991 / 100.0 AS double precision) AS amount, 'P' || (i % 12) AS product_id"""
POSTGRESQL_ROWS = COLUMNS.format(time="timestamp '2024-01-01' + i * interval '5 s'")
SQLITE_ROWS = COLUMNS.format(time="datetime(1704067200 + 5 * i, 'unixepoch')")
QUERIES = {
    "postgresql": f"SELECT {POSTGRESQL_ROWS} FROM generate_series(1::bigint, {{}}) AS i",
    "sqlite": f"""WITH RECURSIVE numbers (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers
        WHERE i < {{}}) SELECT {SQLITE_ROWS} FROM numbers""",
}


def read_with_churnviz(url):
    with tempfile.TemporaryDirectory() as directory:
        copy_database(url, DatasetSettings(), Path(directory))
        return pd.read_parquet(Path(directory, "transactions.parquet"))


def read_with_pandas(url):
    with open_transaction(url, is_read_only=True) as connection:
        return pd.read_sql("SELECT * FROM transactions", connection)


@contextmanager
def create_sqlite():
    with tempfile.TemporaryDirectory() as directory:
        yield f"sqlite:///{directory}/bank.sqlite"


def compare_readers(url, query, row_count):
    with open_transaction(url, is_read_only=False) as connection:
        connection.execute(sa.text(f"CREATE TABLE transactions AS {query.format(row_count)}"))
    with open_transaction(url, is_read_only=True) as connection:  # Warms the cache for both.
        total = connection.scalar(sa.text("SELECT sum(amount) FROM transactions"))
    for read in (read_with_churnviz, read_with_pandas):
        wall, cpu = time.perf_counter(), time.process_time()
        frame = read(url)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        assert len(frame) == row_count and abs(frame["amount"].sum() / total - 1) < 1e-9
        print(f"  {read.__name__}: {wall:.1f} s, {cpu:.1f} s of the client's CPU", flush=True)
        del frame


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--database", choices=QUERIES, help="Default: both.")
    arguments = parser.parse_args()
    for name, open_database in (("postgresql", start_postgresql), ("sqlite", create_sqlite)):
        if arguments.database in (None, name):
            print(name)
            with open_database() as url:
                compare_readers(url, QUERIES[name], arguments.rows)


if __name__ == "__main__":
    main()
