"""Features of the policy shocks within one churn window before the cutoff."""

import numpy as np

from churnviz.data.dataset import Dataset
from churnviz.data.timestamps import ALWAYS
from churnviz.features import topics
from churnviz.features.block import FeatureBlock
from churnviz.features.timeline import REDEMPTION, Timeline


def build_shock_features(view: Dataset, timeline: Timeline, nodes: np.ndarray) -> FeatureBlock:
    """Return two features that decay linearly from 1 at the shock to 0 one churn window later.

    They are constant afterwards, so that a model cannot use them to memorize dates.
    """
    recencies = 1 - (view.end - view.shocks["time"].to_numpy()) / view.rule.calendar.mean_length
    exposure = np.zeros(len(nodes))
    for recency, ids in zip(recencies, view.shocks["products"], strict=True):
        if recency > 0:
            is_exposed = _has_used_products(view, timeline, nodes, ids) if len(ids) else True
            exposure = np.maximum(exposure, recency * is_exposed)
    block = FeatureBlock()
    add = block.bind_topic(topics.SHOCKS)
    add("shock", "How recent the last shock is", np.full(len(nodes), recencies.max(initial=0)))
    add("shock_exposure", "A recent shock touched their products", exposure)
    return block


def _has_used_products(
    view: Dataset, timeline: Timeline, nodes: np.ndarray, product_ids: list[str]
) -> np.ndarray:
    rows, node_indices = timeline.find_rows(nodes, ALWAYS, view.end)
    is_affected = np.append(view.products["id"].isin(product_ids), False)
    product = np.where(timeline.kind[rows] <= REDEMPTION, timeline.other[rows], -1)
    return np.bincount(node_indices[is_affected[product]], minlength=len(nodes)) > 0
