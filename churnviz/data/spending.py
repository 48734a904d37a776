"""Each client's spending in the last year, net of refunds.

A negative amount is a refund in a shop's data and a withdrawal in a bank's. Only a refund reverses
revenue, so the meaning is determined once for the whole data set.
"""

from typing import Literal

import duckdb
import pandas as pd

from churnviz.data.timestamps import DAY

NegativeAmounts = Literal["refunds", "withdrawals"]

RARE_FRACTION = 0.15
"""The maximum fraction of negative amounts at which they need not match purchases exactly."""
_SAMPLE_CLIENT_COUNT = 5_000


def select_last_year(transactions: duckdb.DuckDBPyRelation, end: int) -> duckdb.DuckDBPyRelation:
    return transactions.filter(f"time >= {end - 365 * DAY:d} AND amount <> 0")


def classify_negative_amounts(transactions: duckdb.DuckDBPyRelation) -> NegativeAmounts:
    """Return "refunds" if most negative amounts reverse an earlier purchase of the same client.

    A reversal has the purchase's product and exact amount. Where negative amounts are rare, any
    purchase that is at least as large suffices, which allows for partial refunds.
    """
    [(max_node,)] = transactions.max("node").fetchall()
    step = (max_node or 0) // _SAMPLE_CLIENT_COUNT + 1
    rows = transactions.filter(f"node % {step} = 0").select("node, product, amount").df()
    amount, is_negative = rows["amount"], rows["amount"] < 0
    if is_negative.mean() <= RARE_FRACTION:
        is_reversal = amount.groupby(rows["node"]).cummax() >= -amount
    else:
        keys = [rows["node"], rows["product"], amount.abs()]
        is_reversal = (~is_negative).groupby(keys).cummax()
    return "withdrawals" if is_reversal[is_negative].mean() < 0.5 else "refunds"


def get_spending_sql(negative_amounts: NegativeAmounts) -> str:
    """Return a transaction's spending as a decimal, whose sum is independent of the row order."""
    amount = "amount" if negative_amounts == "refunds" else "greatest(amount, 0)"
    return f"{amount}::DECIMAL(38, 6)"


def compute_spending(
    transactions: duckdb.DuckDBPyRelation, negative_amounts: NegativeAmounts | None = None
) -> pd.Series:
    """Return `spend_year`, at least 0, by `node`. `negative_amounts` is inferred if None."""
    amount = get_spending_sql(negative_amounts or classify_negative_amounts(transactions))
    total = f"greatest(sum({amount}), 0)::DOUBLE AS spend_year"
    return transactions.aggregate(f"node, {total}").df().set_index("node")["spend_year"]
