"""Writes a run's scores to a database table."""

from pathlib import Path

import pandas as pd
lazy import sqlalchemy as sa

from churnviz.data.sources import connections
from churnviz.data.sources.remote import EXPORT_MARKER_COLUMN
from churnviz.data.timestamps import format_iso_date
from churnviz.errors import InputError
from churnviz.workspace.audit import record_event
from churnviz.workspace.export_files import describe_tables
from churnviz.workspace.paths import find_storage_entry
from churnviz.workspace.run import Run

BATCH_ROW_COUNT = 10_000
_REQUIRED_COLUMNS = {"client_id", "as_of", "dataset_id", EXPORT_MARKER_COLUMN}


def validate_database_target(location: str, table_name: str | None, workspace: Path) -> str:
    """Return `table_name`. Raise InputError unless both name a place for scores."""
    if not connections.is_database(location):
        raise InputError("With --table, --out must be a database URL or a .sqlite file.")
    if not table_name:
        raise InputError("Name the database's table with --table.")
    url = connections.parse_url(location)
    is_sqlite = url.get_backend_name() == "sqlite"
    if is_sqlite and (entry := find_storage_entry(Path(url.database or ""), workspace)):
        raise InputError(f"Cannot write to {entry}, a workspace's own storage.")
    return table_name


def write_scores(run: Run, scores: pd.DataFrame, location: str, table_name: str) -> None:
    """In one transaction, replace the rows that have the data set and as-of date of `run`."""
    rows = scores.assign(dataset_id=run.dataset_id, run=run.id)
    schema, _, name = table_name.rpartition(".")
    columns = [sa.Column(column, _get_sql_type(rows[column])) for column in rows]
    table = sa.Table(name, sa.MetaData(), *columns, schema=schema or None)
    with connections.open_transaction(location, is_read_only=False) as connection:
        if connection.dialect.name == "postgresql":  # Concurrent writers would both insert.
            connection.execute(
                sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(table_name)))
            )
        table.create(connection, checkfirst=True)
        _add_missing_columns(connection, table)
        as_of = format_iso_date(run.manifest.as_of)
        connection.execute(
            table.delete().where(table.c.dataset_id == run.dataset_id, table.c.as_of == as_of)
        )
        for start in range(0, len(rows), BATCH_ROW_COUNT):
            batch = rows.iloc[start : start + BATCH_ROW_COUNT].astype(object)
            connection.execute(table.insert(), batch.where(batch.notna(), None).to_dict("records"))
        target = f"{table_name} in {connections.describe_database(location)}"
        detail = f"scores to {target}: {describe_tables(rows)}"
        record_event(run.workspace, "exported", f"run {run.id}", detail)  # Before the commit.


def _get_sql_type(values: pd.Series) -> sa.types.TypeEngine:
    if pd.api.types.is_bool_dtype(values):
        return sa.Boolean()
    is_number = pd.api.types.is_numeric_dtype(values)
    return sa.Double() if is_number else sa.Text()


def _add_missing_columns(connection: sa.Connection, table: sa.Table) -> None:
    """Add the columns that an earlier export lacked, such as `risk_12m`."""
    existing = {c["name"] for c in sa.inspect(connection).get_columns(table.name, table.schema)}
    if not existing >= _REQUIRED_COLUMNS:
        raise InputError(
            f"The table {table.fullname} exists, and holds no churnviz scores. Nothing was "
            "written. Pass another --table."
        )
    identifier = connection.dialect.identifier_preparer.format_table(table)
    for column in table.columns:
        if column.name not in existing:
            definition = sa.schema.CreateColumn(column).compile(connection)
            connection.exec_driver_sql(f"ALTER TABLE {identifier} ADD {definition}")
