"""Copies the results of SQL queries to Parquet files, one batch at a time.

PostgreSQL and SQLite are read with ADBC, which builds Arrow columns without a Python object for
each cell. Any other database is read through its SQLAlchemy driver.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
lazy import sqlalchemy as sa
lazy from adbc_driver_manager import dbapi

from churnviz.data.sources import connections
from churnviz.errors import InputError

BATCH_ROW_COUNT = 30_000
BATCH_BYTE_COUNT = 2**23

# The last two keep the row order of unchanged tables stable, and so the file's hash.
_POSTGRESQL_SETTINGS = (
    "TimeZone = 'UTC'",
    "DateStyle = 'ISO'",
    "synchronize_seqscans = off",
    "max_parallel_workers_per_gather = 0",
)
# By type OID. Every other type is text, which keeps all digits of a NUMERIC id.
_POSTGRESQL_EXPRESSIONS = {
    **dict.fromkeys((16, 20, 701), "{0}"),
    **dict.fromkeys((21, 23), "{0}::int8"),
    700: "{0}::text::float8",  # A direct cast would turn 0.1 into 0.10000000149.
    **dict.fromkeys((1082, 1114, 1184), "CASE WHEN isfinite({0}) THEN {0} END"),
}
_SQLITE_LITERALS = {"integer": "0", "real": "0.0", "text": "''"}
# For a column that mixes types. As in a spreadsheet, the id 7.0 is 7.
_SQLITE_TEXT_EXPRESSION = """CASE WHEN {0} >= x'' THEN lower(hex({0}))
    WHEN {0} < '' AND {0} = CAST({0} AS INTEGER) THEN CAST(CAST({0} AS INTEGER) AS TEXT)
    ELSE CAST({0} AS TEXT) END"""


def copy_queries(location: str | Path, queries: Mapping[str, str], directory: Path) -> None:
    """Write each query's result to the file that its key names, in one read-only transaction."""
    statements = {directory / file: query.strip().rstrip(";") for file, query in queries.items()}
    if copy_query := _ADBC_COPIERS.get(connections.parse_url(location).drivername):
        with connections.open_arrow_cursor(location) as cursor:
            for file, query in statements.items():
                copy_query(cursor, query, file)
        return
    with connections.open_transaction(location, is_read_only=True) as connection:
        for file, query in statements.items():
            _write_batches(_read_with_sqlalchemy(connection, query), file)


def _write_batches(batches: Iterator[pa.RecordBatch], file: Path) -> None:
    """Write each batch while the next is read. The first one is empty, and gives the schema."""

    def write_batch(batch: pa.RecordBatch) -> None:
        try:
            batch.validate(full=True)  # SQLite does not check that text is UTF-8.
        except pa.ArrowInvalid as error:
            raise InputError(f"{file.stem} cannot be read: {error}") from None
        writer.write_batch(batch)

    first = next(batches)
    with (
        pq.ParquetWriter(
            file, first.schema, use_dictionary=False, write_statistics=False
        ) as writer,
        ThreadPoolExecutor(1) as pool,
    ):
        pending: Future[None] = pool.submit(write_batch, first)
        for batch in batches:
            pending.result()
            pending = pool.submit(write_batch, batch)
        pending.result()


def _copy_postgresql(cursor: dbapi.Cursor, query: str, file: Path) -> None:
    for setting in _POSTGRESQL_SETTINGS:
        cursor.execute(f"SET LOCAL {setting}")
    names = _list_column_names(cursor, query)
    aliases = [f"c{index}" for index in range(len(names))]
    source = f"({query}\n) AS q ({', '.join(aliases)})"
    type_list = ", ".join(f"pg_typeof({alias})::int8" for alias in aliases)
    cursor.execute(f"SELECT {type_list} FROM (SELECT) AS single LEFT JOIN {source} ON false")
    expressions = [
        _POSTGRESQL_EXPRESSIONS.get(oid, "{0}::text").format(alias)
        for alias, oid in zip(aliases, cursor.fetchall()[0], strict=True)
    ]
    cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": BATCH_BYTE_COUNT})
    reader = cursor.execute(f"SELECT {', '.join(expressions)} FROM {source}").fetch_record_batch()
    _write_batches(_iter_batches(reader, names), file)


def _copy_sqlite(cursor: dbapi.Cursor, query: str, file: Path) -> None:
    """Keep the type that a column has in the first batch. If it changes later, start again as text.

    SQLite has no type for a column, only for each cell.
    """
    names = _list_column_names(cursor, query)
    aliases = [f"c{index}" for index in range(len(names))]
    source = f"churnviz_query ({', '.join(aliases)}) AS ({query}\n)"
    cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": BATCH_ROW_COUNT})

    def copy_rows(types: Sequence[str | None]) -> None:
        literals = [_SQLITE_LITERALS.get(name or "", "''") for name in types]
        expressions = [
            alias if name in _SQLITE_LITERALS else _SQLITE_TEXT_EXPRESSION.format(alias)
            for alias, name in zip(aliases, types, strict=True)
        ]
        # The driver infers types from its first batch, where it rounds the numbers of a mixed
        # column. So that batch holds only literals, and is skipped.
        cursor.execute(
            f"""WITH {source}, churnviz_literals (n) AS (SELECT 1 UNION ALL
                    SELECT n + 1 FROM churnviz_literals WHERE n < {BATCH_ROW_COUNT})
                SELECT {", ".join(literals)} FROM churnviz_literals
                UNION ALL SELECT {", ".join(expressions)} FROM churnviz_query"""
        )
        _write_batches(_iter_batches(cursor.fetch_record_batch(), names, skip_count=1), file)

    type_lists = ", ".join(f"group_concat(DISTINCT nullif(typeof({a}), 'null'))" for a in aliases)
    sample = f"SELECT * FROM churnviz_query LIMIT {BATCH_ROW_COUNT}"
    types = cursor.execute(f"WITH {source} SELECT {type_lists} FROM ({sample})").fetchall()[0]
    try:
        copy_rows(types)
    except connections.QueryError, InputError:
        copy_rows([None] * len(names))


def _list_column_names(cursor: dbapi.Cursor, query: str) -> list[str]:
    return (
        cursor.execute(f"SELECT * FROM ({query}\n) AS q LIMIT 0").fetch_arrow_table().column_names
    )


def _iter_batches(
    reader: pa.RecordBatchReader, names: list[str], skip_count: int = 0
) -> Iterator[pa.RecordBatch]:
    """Yield an empty batch and then those of `reader`, whose errors are the database's."""
    yield pa.RecordBatch.from_pylist([], reader.schema).rename_columns(names)
    try:
        for batch in islice(reader, skip_count, None):
            yield batch.rename_columns(names)
    except (OSError, pa.ArrowException) as error:
        raise connections.QueryError(str(error)) from None


def _read_with_sqlalchemy(connection: sa.Connection, query: str) -> Iterator[pa.RecordBatch]:
    """Cells are text, since a driver's types are unknown until its rows arrive."""
    options = {"stream_results": True, "no_parameters": True}
    with connection.exec_driver_sql(query, execution_options=options) as result:
        schema = pa.schema((name, pa.string()) for name in result.keys())  # noqa: SIM118
        yield pa.RecordBatch.from_pylist([], schema)
        for rows in result.partitions(BATCH_ROW_COUNT):
            yield pa.record_batch(list(map(_format_cells, zip(*rows, strict=True))), schema=schema)


def _format_cells(cells: tuple[object, ...]) -> pa.Array:
    return pa.array(map(_format_cell, cells), pa.string(), size=len(cells))


def _format_cell(cell: object) -> str | None:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bytes | memoryview):  # psycopg2 returns `bytea` as a memoryview.
        return cell.hex()
    return None if cell is None else str(cell)


_ADBC_COPIERS = {
    "postgresql+psycopg": _copy_postgresql,
    "sqlite": _copy_sqlite,
    "sqlite+pysqlite": _copy_sqlite,
}
