"""Builds the snapshots and the other event tables, whose columns are the user's own."""

from dataclasses import replace

import numpy as np
import pandas as pd

from churnviz.data.date_columns import hide_future_dates, is_date_column, to_dates
from churnviz.data.ingest.churn_flags import drop_undated_flag
from churnviz.data.ingest.column_types import TableFormat, parse_inferred_columns
from churnviz.data.ingest.id_index import get_codes
from churnviz.data.ingest.report import IngestReport
from churnviz.data.ingest.snapshot_rows import merge_period_rows
from churnviz.data.ingest.sorting import sort_rows
from churnviz.data.schema import OUTCOME_COLUMNS, TableSchema
from churnviz.data.spill import map_chunks


def build_declared_table(
    schema: TableSchema,
    rows: pd.DataFrame,
    table_format: TableFormat,
    end: int,
    advance_dates: list[str],
    report: IngestReport,
) -> tuple[TableSchema, pd.DataFrame]:
    """Type and sort `rows`, which have `node`. Return `schema` with the role of each column."""
    outcomes = rows.filter(OUTCOME_COLUMNS if schema.is_snapshot else [])
    listed = rows[[*schema.measures, *schema.categories]]
    listed = listed.assign(**{name: to_dates(rows[name]) for name in schema.dates})
    others = rows.drop(columns=["client_id", "node", "time", *outcomes, *listed])
    others = parse_inferred_columns(schema.name, others, table_format, report)
    others = hide_future_dates(others, end, advance_dates).dropna(axis="columns", how="all")
    values = pd.concat([hide_future_dates(listed, end, advance_dates), others], axis="columns")
    schema = replace(
        schema,
        measures=tuple(sorted(values.select_dtypes("float"))),
        categories=tuple(sorted(values.select_dtypes("category"))),
        dates=tuple(sorted(name for name in values if is_date_column(values[name]))),
    )
    values = values[[*schema.measures, *schema.categories, *schema.dates]]
    table = _sort_table(pd.concat([rows[["time", "node"]], values, outcomes], axis="columns"))
    if schema.is_snapshot:
        table = drop_undated_flag(merge_period_rows(table, report), report)
    return schema, table


def _sort_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by every column, and convert categorical columns to text."""
    columns, levels = {}, {}
    for name, values in rows.items():
        if values.dtype == "category":
            levels[name] = values.cat.categories.astype("str").sort_values()
            codes = np.append(levels[name].get_indexer(values.cat.categories), -1)
            columns[str(name)] = map_chunks(codes.astype(np.int32).take, get_codes(values))
        else:  # DuckDB would return NaT as a masked value.
            array = values.to_numpy()
            columns[str(name)] = array.view(np.int64) if is_date_column(values) else array
    table = sort_rows(**columns)
    for name, values in rows.items():
        if name in levels:
            table[name] = levels[name].array.take(table[name].to_numpy(), allow_fill=True)
        elif is_date_column(values):
            table[name] = table[name].to_numpy().view(values.to_numpy().dtype)
    return table
