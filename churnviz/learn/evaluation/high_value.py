"""Selects the high-value evaluation rows by what was known at each row's cutoff."""

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset, slice_events
from churnviz.data.timestamps import DAY
from churnviz.formatting import format_money

MIN_ASSETS = 100_000


def select_high_value(data: Dataset, rows: pd.DataFrame) -> np.ndarray:
    """Return a mask over `rows`, which have `node` and `cutoff` and are sorted by `cutoff`.

    Undated assets were exported after the outcome, when a churner's may be gone. The money paid
    in before the cutoff replaces them.
    """
    mask = np.zeros(len(rows), bool)
    if "assets" not in data.attributes:
        return mask
    is_dated = _has_dated_assets(data)
    for cutoff in rows["cutoff"].unique():
        at_cutoff = (rows["cutoff"] == cutoff).to_numpy()
        nodes = rows["node"].to_numpy()[at_cutoff]
        if is_dated:
            assets = data.before(cutoff).get_latest_attributes()["assets"]
            mask[at_cutoff] = assets.to_numpy()[nodes] > MIN_ASSETS
        else:
            recent = slice_events(data.transactions, cutoff - 365 * DAY, cutoff)
            paid = np.bincount(recent["node"], recent["amount"].clip(lower=0), len(data.nodes))
            mask[at_cutoff] = paid[nodes] > np.quantile(paid[nodes], 0.8)
    return mask


def describe_high_value(data: Dataset) -> str:
    if "assets" in data.attributes and not _has_dated_assets(data):
        return (
            "the fifth of clients who had paid in most in the year before, since the assets "
            "have no dates"
        )
    amount = format_money(MIN_ASSETS, data.metadata.display_currency)
    return f"clients with over {amount} in assets at the time"


def _has_dated_assets(data: Dataset) -> bool:
    """A value that is the same in all of each client's rows was joined on, and has no date."""
    return bool(data.attributes.groupby("node")["assets"].nunique().gt(1).any())
