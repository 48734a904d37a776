"""`Dataset.accounts`: accounts or subscriptions, their past views and their value."""

import numpy as np
import pandas as pd

from churnviz.data.date_columns import DATE_DTYPE
from churnviz.data.timestamps import NEVER

ACCOUNT_DTYPES = {
    "node": "int32",
    "opened_at": "int64",
    "closed_at": "int64",
    "reason": "str",
    "product": "str",
    "ends_at": DATE_DTYPE,
    "monthly_value": "float64",
}
"""The columns that every accounts table has. The user's other columns follow them."""


def create_empty_accounts() -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in ACCOUNT_DTYPES.items()})


def truncate_accounts(accounts: pd.DataFrame, cutoff: int, delay: int) -> pd.DataFrame:
    """Return the accounts opened before `cutoff`. A closure is known `delay` seconds later."""
    rows = accounts.iloc[: int(np.searchsorted(accounts["opened_at"].to_numpy(), cutoff))]
    is_open = rows["closed_at"] + delay >= cutoff
    return rows.assign(
        closed_at=rows["closed_at"].mask(is_open, NEVER), reason=rows["reason"].mask(is_open)
    )


def select_current_accounts(accounts: pd.DataFrame) -> pd.DataFrame:
    """Return each node's open accounts, or if it has none, those that closed last."""
    last_closure = accounts.groupby("node")["closed_at"].transform("max")
    return accounts[accounts["closed_at"] == last_closure]
