"""Correct `scores.spend_year` of a format 1 run, which summed the positive amounts alone."""

import glob
from functools import lru_cache
from pathlib import Path

import duckdb
import pandas as pd

from churnviz.data.spending import classify_negative_amounts, compute_spending, select_last_year


def net_format_1_refunds(
    database: duckdb.DuckDBPyConnection, scores: duckdb.DuckDBPyRelation, run: Path, as_of: int
) -> duckdb.DuckDBPyRelation:
    """Return `scores` with `spend_year` net of refunds. `run` is the run's directory."""
    spending = _read_net_spending(run, as_of)
    if spending is None:
        return scores
    # A positional join keeps the stored row order, and costs no hash table in each query.
    nodes = scores.select("node").df()["node"]
    database.from_df(spending.reindex(nodes, fill_value=0).to_frame()).create("net_spending")
    scores.create_view("stored_scores")
    return database.sql("""SELECT stored_scores.* REPLACE (net_spending.spend_year AS spend_year)
                           FROM stored_scores POSITIONAL JOIN net_spending""")


@lru_cache(maxsize=8)
def _read_net_spending(run: Path, as_of: int) -> pd.Series | None:
    """Return None if the stored values are correct, because the data has no refunds."""
    with duckdb.connect() as database:
        path = glob.escape(str(run / "data" / "transactions.parquet"))
        last_year = select_last_year(database.read_parquet(path, hive_partitioning=False), as_of)
        if classify_negative_amounts(last_year) == "withdrawals":
            return None
        has_refunds = last_year.filter("amount < 0").limit(1).fetchall()
        return compute_spending(last_year, "refunds") if has_refunds else None
