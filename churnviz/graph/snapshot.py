"""The contact graph and product holdings at the end of a data set view."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from churnviz.data.dataset import Dataset, slice_events
from churnviz.data.memory_map import iter_chunks
from churnviz.data.timestamps import ALWAYS, DAY
from churnviz.graph.pair_counts import count_pairs, list_rows, sum_matrices

CONTACT_DAYS = 90
"""Days for which a link other than a referral counts as a contact."""
REFERRAL_PATTERN = r"(?<!p)referr|referr(al|er)"
"""Matches the link kinds `referral`, `Referred by` and `groupReferral`, but not `preferred`."""


@dataclass(frozen=True, eq=False)
class ContactGraph:
    """Contacts as (node_count, node_count) sparse matrices, including outsiders."""

    event_counts: sparse.csr_array
    """The number of link events from source to target."""
    weighted_degree: np.ndarray
    """The summed weight of each node's link events, in either direction."""

    @classmethod
    def from_links(cls, chunks: Iterable[pd.DataFrame], node_count: int) -> Self:
        """Aggregate tables of `source`, `target` and, optionally, `weight`."""
        shape, weighted_degree = (node_count, node_count), np.zeros(node_count)

        def aggregate_links(links: pd.DataFrame) -> sparse.csr_array:
            for side in ("source", "target") if "weight" in links else ():
                weighted_degree[:] += np.bincount(links[side], links["weight"], node_count)
            return count_pairs(links["source"], links["target"], shape)

        return cls(sum_matrices(map(aggregate_links, chunks), shape), weighted_degree)

    @property
    def node_count(self) -> int:
        return self.event_counts.shape[0]

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """Symmetric: the number of link events between two nodes, in either direction."""
        return self.event_counts + self.event_counts.T

    @cached_property
    def degree(self) -> np.ndarray:
        return np.diff(self.adjacency.indptr).astype(np.int32)

    @cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The endpoints of each undirected edge, lower index first."""
        rows = list_rows(self.adjacency)
        upper_mask = rows < self.adjacency.indices
        return rows[upper_mask], self.adjacency.indices[upper_mask]


def find_referral_kinds(link_kinds: list[str], pattern: str = REFERRAL_PATTERN) -> list[int]:
    """Return the indices of the `link_kinds` that name a referral."""
    return [index for index, name in enumerate(link_kinds) if re.search(pattern, name.casefold())]


def iter_contact_links(
    data: Dataset, start: int, stop: int, referral_pattern: str = REFERRAL_PATTERN
) -> Iterator[pd.DataFrame]:
    """Yield chunks of the links in [start, stop) and all earlier referrals, without self-loops."""
    referral_codes = find_referral_kinds(data.metadata.link_kinds, referral_pattern)
    links = slice_events(data.links, ALWAYS if referral_codes else start, stop)
    for chunk in iter_chunks(links, len(data.nodes)):
        mask = chunk["source"].to_numpy() != chunk["target"].to_numpy()
        expired = slice(chunk["time"].to_numpy().searchsorted(start))
        mask[expired] &= np.isin(chunk["kind"].to_numpy()[expired], referral_codes, kind="sort")
        yield chunk if mask.all() else chunk[mask]


def iter_current_links(
    view: Dataset, referral_pattern: str = REFERRAL_PATTERN
) -> Iterator[pd.DataFrame]:
    """Yield chunks of all referrals and the last CONTACT_DAYS of links before `view.end`."""
    return iter_contact_links(view, view.end - CONTACT_DAYS * DAY, view.end, referral_pattern)


def build_contact_graph(view: Dataset, referral_pattern: str = REFERRAL_PATTERN) -> ContactGraph:
    return ContactGraph.from_links(iter_current_links(view, referral_pattern), len(view.nodes))


def compute_holdings(view: Dataset) -> sparse.csr_array:
    """Compute node-by-product weights: `n * log(1 + mean amount) / sqrt(d_client * d_product)`.

    n is the client's transaction count in the product, and amounts are absolute values. The log
    factor is 1 where all amounts are zero, as in data without amounts.
    """
    shape = len(view.nodes), len(view.products)

    def aggregate_transactions(rows: pd.DataFrame) -> sparse.csr_array:
        node, product, amount = (rows[name].to_numpy() for name in ("node", "product", "amount"))
        node, product, amount = (column[product >= 0] for column in (node, product, amount))
        # One complex sum gives the count and the total in the same order, for one sort.
        return sparse.csr_array((1 + 1j * np.abs(amount), (node, product)), shape=shape)

    sums = sum_matrices(
        map(aggregate_transactions, iter_chunks(view.transactions, shape[0])), shape
    )
    count, total = sums.data.real, sums.data.imag
    product_counts = np.diff(sums.indptr)
    holder_counts = np.bincount(sums.indices, minlength=shape[1])
    magnitude = np.where(total > 0, np.log1p(total / count), 1.0)
    degree_products = np.repeat(product_counts, product_counts) * holder_counts[sums.indices]
    weight = count * magnitude / np.sqrt(degree_products)
    return sparse.csr_array((weight.astype(np.float32), sums.indices, sums.indptr), shape=shape)
