"""Nearest-neighbour imputation of missing transaction amounts."""

from itertools import pairwise

import numpy as np
import pandas as pd
lazy from scipy.spatial import KDTree

from churnviz.data.timestamps import WEEK

NEIGHBOUR_COUNT = 5
_MAX_DONORS = 20_000
"""Bounds the cost of each week's search, and suffices for close neighbours in three dimensions."""


def impute_amounts(transactions: pd.DataFrame) -> np.ndarray:
    """Return `amount`, imputed where `filled` is set. `transactions` is sorted by time.

    An estimate uses only observed amounts of earlier weeks, so later rows never change it. Its
    magnitude is the mean log magnitude of the `NEIGHBOUR_COUNT` nearest clients (by transaction
    count, magnitude and withdrawal fraction), adjusted for the product. Its sign is their majority
    sign. A client without history gets the mean of all clients. The first week's estimate is 0.
    """
    amount = transactions["amount"].to_numpy(np.float64, copy=True)
    is_missing = transactions["filled"].to_numpy()
    if not is_missing.any():
        return amount
    node, time = transactions["node"].to_numpy(), transactions["time"].to_numpy()
    product = transactions["product"].to_numpy() + 1
    node_stats = np.zeros((3, node.max() + 1))  # Row count, sum of log sizes, withdrawal count.
    product_stats = np.zeros((2, product.max() + 1))  # Row count, sum of residuals.

    edges = np.searchsorted(time, np.arange(time[0] // WEEK, time[-1] // WEEK + 2) * WEEK)
    for start, stop in pairwise(edges):
        missing = start + np.flatnonzero(is_missing[start:stop])
        observed = start + np.flatnonzero(~is_missing[start:stop])
        if len(missing):
            log_size, withdrawal_rate = _average_neighbours(node_stats, node[missing])
            row_count, excess = product_stats[:, product[missing]]
            log_size = np.maximum(log_size + excess / (row_count + NEIGHBOUR_COUNT), 0)
            sign = np.where(withdrawal_rate > 0.5, -1, 1)
            amount[missing] = np.round(np.expm1(log_size), 2) * sign + 0.0
        log_sizes, row_nodes = np.log1p(np.abs(amount[observed])), node[observed]
        is_withdrawal = (amount[observed] < 0).astype(float)
        for total, values in zip(node_stats, (1.0, log_sizes, is_withdrawal), strict=True):
            np.add.at(total, row_nodes, values)
        residuals = log_sizes - node_stats[1, row_nodes] / node_stats[0, row_nodes]
        for total, values in zip(product_stats, (1.0, residuals), strict=True):
            np.add.at(total, product[observed], values)
    return amount


def _average_neighbours(node_stats: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the mean log size and withdrawal fraction of each node's nearest other clients."""

    def compute_features(indices: np.ndarray) -> np.ndarray:
        counts, log_sizes, withdrawals = node_stats[:, indices]
        return np.column_stack([np.log(counts), log_sizes / counts, withdrawals / counts])

    estimates = np.zeros((len(nodes), 2))
    donors = np.flatnonzero(node_stats[0])
    if len(donors) == 0:
        return estimates.T
    donors = donors[:: -(-len(donors) // _MAX_DONORS)]
    donor_features = compute_features(donors)
    estimates[:] = donor_features[:, 1:].mean(axis=0)
    has_history = node_stats[0, nodes] > 0
    if len(donors) > NEIGHBOUR_COUNT and has_history.any():
        scale = np.maximum(donor_features.std(axis=0), 1e-6)
        tree = KDTree(donor_features / scale, balanced_tree=False, compact_nodes=False)
        nearest = tree.query(compute_features(nodes[has_history]) / scale, NEIGHBOUR_COUNT + 1)[1]
        order = np.argsort(donors[nearest] == nodes[has_history, None], axis=1, kind="stable")
        nearest = np.take_along_axis(nearest, order[:, :NEIGHBOUR_COUNT], axis=1)
        estimates[has_history] = donor_features[nearest, 1:].mean(axis=1)
    return estimates.T
