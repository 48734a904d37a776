"""Recency, frequency and monetary value over a time range, in Mitrović's four grains."""

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset, slice_events
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.timestamps import DAY

SUMMARY_CHANNEL, CHURN_CHANNEL = "all", "with leavers"
DETAIL_CHANNELS = ("purchases", "redemptions", "out on network", "out off network", "incoming")


def find_detail_channels(view: Dataset) -> tuple[str, ...]:
    """Return the channels with events in the last two windows, which form the detailed grain."""
    start, churners = view.rule.calendar.shift(view.end, -2), np.zeros(len(view.nodes), dtype=bool)
    events = _split_by_channel(view, start, view.end, churners)
    return tuple(name for name in DETAIL_CHANNELS if len(events[name])) or (SUMMARY_CHANNEL,)


def get_channels(grain: str, details: tuple[str, ...]) -> tuple[str, ...]:
    """Return the event channels for which `grain` computes R, F and M."""
    base = details if grain.startswith("detailed") else (SUMMARY_CHANNEL,)
    return (*base, CHURN_CHANNEL) if grain.endswith("churn") else base


def find_known_churners(view: Dataset, exits: pd.DataFrame) -> np.ndarray:
    """Return a mask of nodes known at `view.end` to have churned and not been reactivated."""
    mask = np.zeros(len(view.nodes), dtype=bool)
    mask[exits.loc[exits["known"] < view.end, "node"]] = True
    mask[get_at_risk_nodes(view)] = False
    return mask


def compute_rfm(
    view: Dataset, start: int, stop: int, names: tuple[str, ...], churners: np.ndarray
) -> np.ndarray:
    """Return [node, R F M of each channel] for [start, stop).

    R is the days from `start` to the last event, so that all three are 0 without events.
    """
    events, size = _split_by_channel(view, start, stop, churners), len(view.nodes)
    columns = []
    for name in names:
        channels = DETAIL_CHANNELS if name == SUMMARY_CHANNEL else (name,)
        table = pd.concat([events[channel] for channel in channels])
        node, latest = table["node"].to_numpy(), np.zeros(size)
        np.maximum.at(latest, node, (table["time"].to_numpy() - start + 1) / DAY)
        value = np.bincount(node, table["size"].abs(), size)
        columns += [latest, np.bincount(node, minlength=size), value]
    return np.column_stack(columns).astype(np.float32)


def _split_by_channel(
    view: Dataset, start: int, stop: int, churners: np.ndarray
) -> dict[str, pd.DataFrame]:
    """Return `node`, `time` and `size` for each channel except the summary."""
    transactions, links = (slice_events(t, start, stop) for t in (view.transactions, view.links))
    transactions = transactions.loc[~transactions["automatic"], ["node", "time", "amount"]]
    transactions = transactions.rename(columns={"amount": "size"})
    source, target = links["source"].to_numpy(), links["target"].to_numpy()
    sent, received = (
        pd.DataFrame({"node": node, "time": links["time"], "size": links["weight"]})
        for node in (source, target)
    )
    to_client, not_self = view.is_client[target], source != target
    return {
        "purchases": transactions[transactions["size"] >= 0],
        "redemptions": transactions[transactions["size"] < 0],
        "out on network": sent[to_client],
        "out off network": sent[~to_client],
        "incoming": received[not_self],
        CHURN_CHANNEL: pd.concat(
            [sent[churners[target] & not_self], received[churners[source] & not_self]]
        ),
    }
