"""The graphs that are embedded. Nodes are ordered: the data's nodes, products, then quantiles.

Quantile nodes exist only in these matrices, never in a run's tables.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from churnviz.data.dataset import Dataset, slice_events
from churnviz.graph.snapshot import (
    build_contact_graph,
    compute_holdings,
    iter_contact_links,
    iter_current_links,
)

QUANTILE_COUNT = 5


@dataclass(frozen=True)
class NodeLayout:
    """Node index ranges, which are the same for every view of a data set."""

    node_count: int
    product_count: int
    measure_count: int = 0

    @classmethod
    def from_dataset(cls, data: Dataset, measure_count: int = 0) -> Self:
        return cls(len(data.nodes), len(data.products), measure_count)

    @property
    def first_quantile(self) -> int:
        return self.node_count + self.product_count

    @property
    def size(self) -> int:
        return self.first_quantile + QUANTILE_COUNT * self.measure_count

    def list_names(self, data: Dataset) -> pd.Index:
        quantiles = pd.Series(range(QUANTILE_COUNT * self.measure_count)).astype("str")
        names = ["n" + data.nodes["id"], "p" + data.products["id"].astype("str"), "q" + quantiles]
        return pd.Index(pd.concat(names), name="name")

    def build_adjacency(self, a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> sparse.csr_array:
        directed = sparse.csr_array((weight.astype(np.float32), (a, b)), (self.size, self.size))
        return directed + directed.T


def assign_quantiles(values: np.ndarray) -> np.ndarray:
    """Return each value's quintile (0 to 4) within its column. Tied values take the lowest."""
    bounds = np.quantile(values, np.arange(1, QUANTILE_COUNT) / QUANTILE_COUNT, axis=0)
    return (values > bounds[:, None]).sum(axis=0)


def build_interaction_graph(
    view: Dataset, start: int, stop: int, layout: NodeLayout
) -> sparse.csr_array:
    """Build the contact and product graph. An edge's weight is log2(1 + its event count)."""
    links = pd.concat(iter_contact_links(view, start, stop))
    transactions = slice_events(view.transactions, start, stop)
    transactions = transactions[(transactions["product"] >= 0) & ~transactions["automatic"]]
    a = np.concatenate([links["source"], transactions["node"]])
    b = np.concatenate([links["target"], transactions["product"] + layout.node_count])
    graph = layout.build_adjacency(a, b, np.ones(len(a)))
    graph.data = np.log2(1 + graph.data)
    return graph


def add_quantile_edges(
    graph: sparse.csr_array, clients: np.ndarray, measures: np.ndarray, layout: NodeLayout
) -> sparse.csr_array:
    """Join each client to its quantile node for each measure, with the mean edge weight."""
    if not len(clients):
        return graph
    quantiles = assign_quantiles(measures[clients])
    quantiles += QUANTILE_COUNT * np.arange(layout.measure_count)
    weight = np.full(quantiles.size, graph.data.mean() if graph.nnz else 1)
    ends = np.repeat(clients, layout.measure_count), layout.first_quantile + quantiles.ravel()
    return graph + layout.build_adjacency(*ends, weight)


def build_weighted_snapshot(view: Dataset, layout: NodeLayout) -> sparse.csr_array:
    """Build Sun's snapshot: product holdings and current contacts, weighted by one formula."""
    product_edges, contacts = compute_holdings(view).tocoo(), build_contact_graph(view)
    links = pd.concat(iter_current_links(view))
    ends = links["source"].to_numpy(), links["target"].to_numpy()
    # One complex sum gives the count and the total together.
    values = 1 + 1j * links["weight"].abs().to_numpy()
    sums = sparse.csr_array((values, ends), contacts.adjacency.shape)
    edges = sparse.triu(sums + sums.T, format="coo")
    count, total, degree = edges.data.real, edges.data.imag, contacts.degree.astype(np.float64)
    size = np.where(total > 0, np.log1p(total / count), 1)
    weight = count * size / np.sqrt(degree[edges.row] * degree[edges.col])
    return layout.build_adjacency(
        np.concatenate([product_edges.row, edges.row]),
        np.concatenate([product_edges.col + layout.node_count, edges.col]),
        np.concatenate([product_edges.data, weight]),
    )
