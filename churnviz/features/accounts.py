"""Features of accounts or subscriptions: their number, contract ends, value and categories."""

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.date_columns import to_float_seconds
from churnviz.data.timestamps import ALWAYS, DAY, NEVER
from churnviz.features.block import FeatureBlock
from churnviz.features.event_encoding import get_level_codes
from churnviz.features.row_aggregates import count_codes
from churnviz.features.table_block import TableBlock
from churnviz.features.table_spec import ACCOUNTS, TableColumns

MIN_PEER_COUNT = 10


def build_account_features(view: Dataset, nodes: np.ndarray, spec: TableColumns) -> FeatureBlock:
    """Describe the accounts that are open at the end of `view`."""
    block, accounts, node_count = TableBlock(view, nodes, ACCOUNTS), view.accounts, len(view.nodes)
    is_open = accounts["closed_at"] == NEVER
    rows, closed = accounts[is_open], accounts[~is_open]
    node = rows["node"].to_numpy()

    def aggregate(values: pd.Series | np.ndarray, function: str, table: pd.DataFrame) -> np.ndarray:
        """Apply `function` to each node's `values`, which are aligned with `table`, less NaN."""
        values = pd.Series(np.asarray(values, float), table["node"]).dropna()
        return values.groupby(level=0).agg(function).reindex(view.nodes.index).to_numpy()

    add = block.add_statistic
    add("accounts", "", "open", "open", np.bincount(node, minlength=node_count))
    add("accounts", "", "closed", "closed", np.bincount(closed["node"], minlength=node_count))
    opened_at = aggregate(rows["opened_at"].where(rows["opened_at"] > ALWAYS), "max", rows)
    add("accounts", "", "opened_days", "days since one opened", (view.end - opened_at) / DAY)
    closed_at = aggregate(closed["closed_at"], "max", closed)
    add("accounts", "", "closed_days", "days since one closed", (view.end - closed_at) / DAY)

    for column in spec.measures:
        value = aggregate(rows[column], "sum" if column == "monthly_value" else "mean", rows)
        add("state", column, "last", "now", value)
        if len(closed):
            earlier = aggregate(closed[column], "last", closed)
            change = aggregate(rows[column], "last", rows) - earlier
        else:
            change = np.full(node_count, np.nan)
        add("state", column, "step", "against the last closed account", change)
    for column, levels in spec.levels.items():
        counts = count_codes(
            node, get_level_codes(rows[column], levels), len(levels), 0, node_count
        )
        for code, level in enumerate(levels):
            add("level", column, f"is={level}", f"“{level}”", counts[:, code] > 0)
    for column, is_scheduled in spec.dates.items():
        seconds = to_float_seconds(rows[column])
        upcoming = aggregate(np.where(seconds >= view.end, seconds, np.nan), "min", rows)
        nearest = np.where(np.isnan(upcoming), aggregate(seconds, "max", rows), upcoming)
        block.add_date(column, nearest, is_scheduled)
    return block


def find_peer_groups(view: Dataset, spec: TableColumns) -> np.ndarray | None:
    """Return a code for each node's product and month of contract end, or -1 without an account.

    Clients on the same terms are at the same stage, so what is usual for one is for the others.
    The result is None if the models read neither column.
    """
    rows = view.accounts[view.accounts["closed_at"] == NEVER].drop_duplicates("node", keep="last")
    keys = [rows["product"]] if "product" in spec.levels else []
    keys += [rows["ends_at"].dt.to_period("M")] if "ends_at" in spec.dates else []
    if not keys:
        return None
    groups = np.full(len(view.nodes), -1)
    groups[rows["node"]] = rows.groupby(keys, dropna=False).ngroup()
    return groups


def compare_with_peers(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each value's mid-rank in its group, from -1 to 1; NaN in a group that is too small."""
    by_group = pd.Series(values).groupby(np.where(groups >= 0, groups, np.nan))
    size = by_group.transform("count")
    return ((2 * by_group.rank() - 1) / size - 1).where(size >= MIN_PEER_COUNT).to_numpy()
