"""Each client's annual value, assets and branch, from whichever table states them."""

import pandas as pd

from churnviz.data.accounts import select_current_accounts
from churnviz.data.dataset import Dataset

_IS_NUMBER = {"annual_value": True, "assets": True, "branch": False}


def get_client_columns(view: Dataset) -> pd.DataFrame:
    """Return `view.get_latest_attributes()`, with blank value columns filled from other tables."""
    return fill_client_columns(view.get_latest_attributes(), view.snapshots, view.accounts)


def fill_client_columns(
    attributes: pd.DataFrame, snapshots: pd.DataFrame | None, accounts: pd.DataFrame
) -> pd.DataFrame:
    """Fill the blank value columns of `attributes`, which is indexed by node.

    The order of preference is clients, the latest snapshot, and the sum over the open accounts.
    In each, `annual_value` precedes 12 times `monthly_value`.
    """
    sources = [attributes]
    if snapshots is not None:
        columns = snapshots.filter(["node", "monthly_value", *_IS_NUMBER])
        sources.append(columns.groupby("node").last())
    accounts = select_current_accounts(accounts)
    sources.append(accounts.groupby("node")[["monthly_value"]].sum(min_count=1))
    for source in sources:
        numbers = source.select_dtypes("float")
        candidates = [
            (name, source[name])
            for name, is_number in _IS_NUMBER.items()
            if name in source and (name in numbers) == is_number
        ]
        if "monthly_value" in numbers:
            candidates.append(("annual_value", 12 * numbers["monthly_value"]))
        for name, values in candidates:
            if values.notna().any():
                values = values.reindex(attributes.index)
                attributes = attributes.assign(
                    **{name: attributes.get(name, values).fillna(values)}
                )
    return attributes
