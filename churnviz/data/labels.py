"""Clients at risk at a cutoff, their churn labels, and their exits."""

import numpy as np
import pandas as pd

from churnviz.data.activity import count_activity
from churnviz.data.dataset import Dataset
from churnviz.data.feed.gaps import is_period_affected
from churnviz.data.timestamps import NEVER


def get_at_risk_nodes(view: Dataset) -> np.ndarray:
    """Return the sorted clients who can churn in the period that starts at `view.end`."""
    is_present = np.zeros(len(view.nodes), bool)
    is_present[view.tenures.node[view.tenures.reported_at == NEVER]] = True
    if "flagged_at" in view.nodes:
        is_present &= view.nodes["flagged_at"].to_numpy() >= view.end
    return np.flatnonzero(is_present & view.is_client).astype(np.int32)


def is_period_finished(data: Dataset, cutoff: int) -> bool:
    """Whether the data shows the outcome of every client at risk at `cutoff`."""
    rule, gaps = data.rule, data.metadata.gaps
    is_affected = is_period_affected(gaps, rule, cutoff, rule.calendar.shift(cutoff))
    return rule.get_label_time(cutoff) <= data.end and not is_affected


def has_missing_exits(data: Dataset, start: int, stop: int) -> bool:
    """Whether a feed gap makes the exits dated in [start, stop) unknown.

    Under inactivity an exit is dated at the last activity, so the next period decides it.
    """
    rule = data.rule
    last = rule.calendar.shift(stop) if rule.kind == "inactivity" else stop
    return is_period_affected(data.metadata.gaps, rule, start, last)


def get_known_until(data: Dataset) -> int:
    """Return the time before which every exit is known."""
    if data.rule.kind == "closure":
        return data.end - data.rule.label_delay
    return data.rule.calendar.shift(data.end, -1)


def get_churn_flags(data: Dataset, nodes: np.ndarray, cutoff: int, stop: int) -> np.ndarray:
    """Return whether each of `nodes`, which are at risk at `cutoff`, churns before `stop`."""
    if data.rule.kind == "inactivity" and stop < data.rule.calendar.shift(cutoff):
        # Inactivity shorter than one period ends no tenure interval.
        return count_activity(data, cutoff, stop)[nodes] == 0
    return data.tenures.get_outcomes(data.rule.kind, nodes, cutoff, stop)[1]


def build_examples(data: Dataset, cutoff: int) -> pd.DataFrame:
    """Return `node`, `cutoff` and `label` (NaN in an unfinished period) of the clients at risk."""
    stop = data.rule.calendar.shift(cutoff)
    churned = get_churn_flags(data, np.arange(len(data.nodes)), cutoff, stop)
    nodes = get_at_risk_nodes(data.before(cutoff))
    nodes = nodes[data.is_client[nodes]]
    label = churned[nodes] if is_period_finished(data, cutoff) else np.full(len(nodes), np.nan)
    return pd.DataFrame({"node": nodes, "cutoff": np.int64(cutoff), "label": np.float32(label)})


def get_exits(view: Dataset) -> pd.DataFrame:
    """Return the churn exits known in `view` as `node`, `time` and `known`, sorted by `known`."""
    tenures = view.tenures
    table = pd.DataFrame({"node": tenures.node, "time": tenures.end, "known": tenures.known_at})
    table = table[tenures.is_churn & view.is_client[tenures.node]]
    return table.sort_values(["known", "node"], ignore_index=True)
