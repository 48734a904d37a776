"""Graph features: a client's structural position, neighbour aggregates and nearby exits.

Contacts come from links. Clients are never joined through shared products, which is quadratic: each
product is aggregated once, and the client's own contribution is subtracted.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from churnviz.features import topics
from churnviz.features.block import FeatureBlock, apply_signed_log1p, divide_or_nan
from churnviz.graph.node_metrics import compute_node_metrics
from churnviz.graph.pair_counts import to_binary
from churnviz.graph.snapshot import ContactGraph

_STRUCTURE_LABELS = {
    "degree": "Contacts",
    "weighted_degree": "Total weight of ties",
    "reciprocity": "Share of ties that go both ways",
    "pagerank": "Centrality (PageRank)",
    "clustering": "How well contacts know each other",
    "community_size": "Size of the community",
    "community_density": "Density of the community",
}
_AGGREGATED_FEATURES = {
    "days_silent": "days of silence",
    "active_days_window": "recent active days",
    "trend_window": "trend in activity",
    "days_seen": "days since the first activity",
    "taken_share_window": "share of money going out",
    "paid_window": "recent money in",
}
"""The history features that are aggregated over neighbours, with their labels."""


@dataclass(frozen=True, eq=False)
class GraphFeatureBuilder:
    """The graphs and node states at one cutoff. Arrays have one row per node."""

    contacts: ContactGraph | None
    communities: np.ndarray
    holdings: sparse.csr_array | None
    """Weighted [node, product] matrix."""
    history_features: FeatureBlock
    is_client: np.ndarray
    is_at_risk: np.ndarray
    is_recent_churner: np.ndarray
    """The exit became known within the last churn window."""
    is_churned: np.ndarray

    def build_structure_features(self) -> FeatureBlock:
        block = FeatureBlock()
        if self.contacts:
            for key, values in compute_node_metrics(self.contacts, self.communities).items():
                block.add_feature(str(key), _STRUCTURE_LABELS[str(key)], topics.POSITION, values)
        if self.holdings is not None:
            add, incidence = block.bind_topic(topics.PRODUCTS), to_binary(self.holdings)
            add("holding_weight", "Total weight of products held", self.holdings.sum(axis=1))
            user_counts = incidence.sum(axis=0)
            popularity = np.maximum(user_counts, 1) / max(user_counts.max(initial=0), 1)
            mean_log = divide_or_nan(incidence @ np.log(popularity), incidence.sum(axis=1))
            add("holding_reach", "How common the products are", np.exp(mean_log))
        return block

    def build_neighbour_features(self) -> FeatureBlock:
        block = FeatureBlock()
        keys = [key for key in _AGGREGATED_FEATURES if key in self.history_features.columns]
        values = apply_signed_log1p(np.column_stack([self.history_features[key] for key in keys]))
        values[~self.is_client] = np.nan
        if self.contacts:
            add, edges = block.bind_topic(topics.CONTACTS), to_binary(self.contacts.adjacency)
            one_hop, two_hop = _compute_hop_means(edges, values)
            maxima = _compute_neighbour_max(edges, values)
            for k, key in enumerate(keys):
                for name, label, aggregate in (
                    ("mean", "Contacts' typical", one_hop),
                    ("most", "Contacts' highest", maxima),
                    ("far", "Contacts' contacts' typical", two_hop),
                ):
                    unscaled = np.expm1(aggregate[:, k])
                    add(f"{name}_{key}", f"{label} {_AGGREGATED_FEATURES[key]}", unscaled)
            fraction = divide_or_nan(edges @ ~self.is_client, self.contacts.degree)
            add("outside_contacts", "Share of contacts who are outsiders", fraction)
        if self.holdings is not None:
            # Relative to the global mean, or these features would mostly encode the date.
            peer_means = _compute_peer_means(to_binary(self.holdings), values)
            peer_ratios = np.exp(peer_means - pd.DataFrame(values).mean().to_numpy())
            for k, key in enumerate(keys):
                label = f"Same products' users' {_AGGREGATED_FEATURES[key]}, against all clients'"
                block.add_feature(f"peer_{key}", label, topics.PEERS, peer_ratios[:, k])
        return block

    def build_nearby_exit_features(self) -> FeatureBlock:
        block = FeatureBlock()
        is_churner = np.column_stack([self.is_recent_churner, self.is_churned])
        is_labelled = is_churner | self.is_at_risk[:, None]
        churn_flags = np.where(is_labelled, is_churner, np.nan).astype(np.float32)
        if self.contacts:
            one_hop, two_hop = _compute_hop_means(to_binary(self.contacts.adjacency), churn_flags)
            weighted_mean, _ = _compute_hop_means(self.contacts.adjacency, churn_flags)
            add = block.bind_topic(topics.CONTACT_EXITS)
            add("near_left", "Share of current contacts who just left", one_hop[:, 0])
            add("close_left", "The same, weighted by tie strength", weighted_mean[:, 0])
            add = block.bind_topic(topics.NEARBY_EXITS)
            add("far_left", "Share of contacts' contacts who just left", two_hop[:, 0])
            add("far_gone", "Share of contacts' contacts who are gone", two_hop[:, 1])
            members = np.flatnonzero(self.communities >= 0)
            membership = sparse.csr_array(
                (np.ones(len(members), np.float32), (members, self.communities[members])),
                shape=(len(churn_flags), self.communities.max(initial=0) + 1),
            )
            community_mean = _compute_peer_means(membership, churn_flags)
            add("group_left", "Share of the community who just left", community_mean[:, 0])
            add("group_gone", "Share of the community who are gone", community_mean[:, 1])
        if self.holdings is not None:
            # Relative to the global churn rate, which varies over time.
            peer_means = _compute_peer_means(to_binary(self.holdings), churn_flags)
            peer_ratios = divide_or_nan(peer_means, pd.DataFrame(churn_flags).mean().to_numpy())
            label = "Exits among the same products' users against all clients"
            block.add_feature("peer_left", f"{label}, lately", topics.PEERS, peer_ratios[:, 0])
            block.add_feature("peer_gone", f"{label}, ever", topics.PEERS, peer_ratios[:, 1])
        return block


def _append_counts(values: np.ndarray) -> np.ndarray:
    """Stack zero-filled `values` with presence indicators, so that a row sum yields a mean."""
    return np.hstack([np.nan_to_num(values), ~np.isnan(values)], dtype=np.float32)


def _divide_by_counts(sums: np.ndarray) -> np.ndarray:
    total, count = np.hsplit(sums, 2)
    return total / np.where(count > 0.5, count, np.nan)


def _compute_hop_means(
    edges: sparse.csr_array, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the means over contacts, and over non-backtracking paths of length 2."""
    values_and_counts = _append_counts(values)
    one_hop = edges @ values_and_counts
    two_hop = edges @ one_hop - edges.power(2).sum(axis=1)[:, None] * values_and_counts
    return _divide_by_counts(one_hop), _divide_by_counts(two_hop)


def _compute_peer_means(incidence: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Return each node's mean, over its groups, of the group's leave-one-out mean.

    Each group mean is shrunk towards the global mean with `prior_count` pseudo-members.
    """
    prior_count = 5
    is_present = ~np.isnan(values)
    filled = np.nan_to_num(values).astype(np.float64)
    global_mean = filled.sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)
    total = incidence.T @ filled + prior_count * global_mean
    count = incidence.T @ is_present.astype(np.float64) + prior_count
    leave_one_out = incidence @ (total / (count - 1)) - filled * (incidence @ (1 / (count - 1)))
    sums = np.where(is_present, leave_one_out, incidence @ (total / count))
    return divide_or_nan(sums, incidence.sum(axis=1)[:, None])


def _compute_neighbour_max(edges: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    maxima = np.full(values.shape, np.nan, np.float32)
    nodes = np.flatnonzero(np.diff(edges.indptr))
    if len(nodes):
        for k in range(values.shape[1]):
            maxima[nodes, k] = np.fmax.reduceat(values[:, k][edges.indices], edges.indptr[nodes])
    return maxima
