"""The stored columns that describe a client: those of clients, snapshots and accounts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.accounts import create_empty_accounts, truncate_accounts
from churnviz.data.client_value import fill_client_columns
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.integrity import read_run_table
from churnviz.workspace.run import Run

_NON_GROUP_COLUMNS = ("node", "valid_from", "opened_at", "closed_at", "reason")


@dataclass(frozen=True)
class ColumnSource:
    table: str
    time_column: str
    column: str
    qualified_name: str
    """The name under which the model comparison lists the column."""

    def read_rows(self, run: Run) -> tuple[np.ndarray, np.ndarray, pd.Series]:
        """Return the node, the ascending time and the value (a float or a category) of each row."""
        table = read_run_table(
            run.directory,
            f"data/{self.table}",
            columns=["node", self.time_column, self.column],
            read_dictionary=[self.column],
        )
        node, time, values = table.columns
        return node.to_numpy(), time.to_numpy(), values.to_pandas()


def list_sources(run: Run) -> dict[str, ColumnSource]:
    """Return each column by its name, or by `table.column` if an earlier table has that name.

    A client's value is that of their latest row. Dates are omitted: most are written after a
    period's start, such as a last login.
    """
    return _list_sources(run.directory)


def iter_client_values(
    run: Run, column: str, cutoffs: list[int], node_count: int
) -> Iterator[np.ndarray]:
    """Yield each node's `annual_value` or `assets` before each of `cutoffs`, as in the scores."""
    names = {column, "monthly_value"} if column == "annual_value" else {column}
    sources = [source for source in list_sources(run).values() if source.column in names]

    def read_table(table: str, *keys: str) -> pd.DataFrame:
        columns = [*keys, *(source.column for source in sources if source.table == table)]
        return read_run_table(run.directory, f"data/{table}", columns=columns).to_pandas()

    tables = {source.table for source in sources}
    attributes = read_table("attributes", "node", "valid_from")
    snapshots = next(
        (read_table(t, "node", "time") for t in tables - {"attributes", "accounts"}), None
    )
    accounts = create_empty_accounts()
    if "accounts" in tables and column == "annual_value":
        keys = ["node", "opened_at", "closed_at", "reason", "monthly_value"]
        accounts = read_run_table(run.directory, "data/accounts", columns=keys).to_pandas()
    previous_counts = None
    for cutoff in cutoffs:
        known = attributes[attributes["valid_from"] < cutoff]
        past_snapshots = None if snapshots is None else snapshots[snapshots["time"] < cutoff]
        row_counts = len(known), 0 if past_snapshots is None else len(past_snapshots)
        if row_counts != previous_counts or len(accounts):
            latest = known.drop_duplicates("node", keep="last").set_index("node")
            filled = fill_client_columns(
                latest.reindex(pd.RangeIndex(node_count)),
                past_snapshots,
                truncate_accounts(accounts, cutoff, delay=0),
            )
            values = filled.reindex(columns=[column])[column].to_numpy(float)
        previous_counts = row_counts
        yield values


@shared_cache(8)
def _list_sources(run_directory: Path) -> dict[str, ColumnSource]:
    run = Run(run_directory)
    sources = [
        ColumnSource("attributes", "valid_from", n, n) for n in _list_columns(run, "attributes")
    ]
    for schema in run.event_schemas:
        if schema.is_snapshot:
            sources += [
                ColumnSource(schema.view_name, "time", name, f"{schema.name}.{name}")
                for name in (*schema.categories, *schema.measures)
            ]
    if (run_directory / "data" / "accounts.parquet").exists():
        sources += [
            ColumnSource("accounts", "opened_at", name, f"accounts.{name}")
            for name in _list_columns(run, "accounts")
        ]
    by_name: dict[str, ColumnSource] = {}
    for source in sources:
        by_name[source.qualified_name if source.column in by_name else source.column] = source
    return by_name


def _list_columns(run: Run, table: str) -> list[str]:
    """Return the columns of `table` that have a value and are not dates."""
    dtypes = run.sql(f"FROM {table} LIMIT 0").dtypes
    counts = run.sql(f"SELECT count(COLUMNS(*)) FROM {table}").iloc[0]
    return [
        str(name)
        for (name, dtype), count in zip(dtypes.items(), counts, strict=True)
        if count and dtype.kind != "M" and name not in _NON_GROUP_COLUMNS
    ]
