"""Pairs of clients, and the periods at whose start they were in contact."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import pandas as pd

from churnviz.causal.spread.periods import SpreadPeriods, build_bitmask
from churnviz.data.memory_map import iter_slices
from churnviz.data.spill import concatenate_columns
from churnviz.data.timestamps import ALWAYS, DAY
from churnviz.graph.pair_counts import count_pairs, list_rows, sum_matrices
from churnviz.graph.snapshot import CONTACT_DAYS, find_referral_kinds, iter_contact_links

type _Columns = dict[str, np.ndarray]


class ContactPairs:
    """Pair i joins `low[i]` and `high[i]`, and `active[i]` is its period bitmask.

    A link counts only from the next period on. One made in the period of a contact's exit would
    leak information about that exit and about the client's activity just before their own.
    """

    def __init__(
        self,
        periods: SpreadPeriods,
        kind: int | None = None,
        min_strength: int = 1,
        lasting: bool = False,
    ) -> None:
        """If `lasting`, no link expires, as is always true of referrals."""
        data, starts, is_present = periods.data, periods.starts, periods.present != 0
        since = ALWAYS if lasting else periods.bounds[0] - CONTACT_DAYS * DAY
        referral_kinds = find_referral_kinds(data.metadata.link_kinds)

        def iter_links() -> Iterator[tuple[np.ndarray, ...]]:
            for links in iter_contact_links(data, since, starts.max(initial=periods.bounds[0])):
                source, target, time, kinds = (
                    links[name].to_numpy() for name in ("source", "target", "time", "kind")
                )
                mask = is_present[source] & is_present[target] & (kind is None or kinds == kind)
                source, target = source[mask], target[mask]
                ends = np.minimum(source, target), np.maximum(source, target)
                yield *ends, source < target, time[mask], kinds[mask]

        shape = len(is_present), len(is_present)
        pairs = sum_matrices(
            (count_pairs(low, high, shape) for low, high, *_ in iter_links()), shape
        )
        self.low, self.high = list_rows(pairs), pairs.indices.astype(np.int32, copy=False)
        keys = self.low.astype(np.int64) << 32 | self.high

        def encode_links(links: tuple[np.ndarray, ...]) -> _Columns:
            low, high, upward, time, kinds = links
            expiry = np.searchsorted(starts, time + CONTACT_DAYS * DAY, side="right")
            expiry[lasting | np.isin(kinds, referral_kinds, kind="sort")] = periods.count
            columns = {
                "bits": build_bitmask(np.searchsorted(starts, time, side="right"), expiry),
                "period": periods.find_period(time).astype(np.int32),
                "kind": kinds,
                "upward": upward,
            }
            # In the order of the pairs, every later pass accesses them sequentially.
            order = np.argsort(link_keys := low.astype(np.int64) << 32 | high)
            columns = {name: column[order] for name, column in columns.items()}
            return columns | {"pair": keys.searchsorted(link_keys[order])}

        self._events = concatenate_columns(map(encode_links, iter_links()), len(data.links))
        self.periods = periods
        self.active = self.mask_by_strength(min_strength)

    def mask_by_strength(self, min_strength: int) -> np.ndarray:
        """Return each pair's bitmask of periods with at least `min_strength` unexpired links."""
        if min_strength <= 1:
            return self._merge_by_pair(lambda events: events["bits"])
        bits = np.zeros(len(self.low), dtype=np.int64)
        for period in range(self.periods.count):
            strength = np.zeros(len(self.low), np.int64)
            for events in self._iter_events():
                np.add.at(strength, events["pair"], events["bits"] >> period & 1)
            bits |= (strength >= min_strength) << period
        return bits

    def mask_by_kind(self, kinds: list[int]) -> np.ndarray:
        """Return each pair's bitmask of periods in which it was in contact by one of `kinds`."""
        return self.active & self._merge_by_pair(lambda e: e["bits"] * np.isin(e["kind"], kinds))

    def list_top_kinds(self, count: int) -> list[int]:
        totals = np.zeros(len(self.periods.data.metadata.link_kinds), np.int64)
        for events in self._iter_events():
            totals += np.bincount(events["kind"], minlength=len(totals))
        return [int(kind) for kind in np.argsort(-totals, kind="stable")[:count] if totals[kind]]

    def find_exposed(self, marked: np.ndarray, active: np.ndarray | None = None) -> np.ndarray:
        """Return each node's bitmask of periods in which one of its contacts was `marked`."""
        return find_exposed_nodes(
            self.low, self.high, self.active if active is None else active, marked
        )

    @cached_property
    def layered_edges(self) -> pd.DataFrame:
        """The pairs as edges to rewire: `source`, `target`, `active`, `mutual`, `layer`.

        Edges share a layer if they began in the same period, with the same kinds of link in the
        same directions.
        """
        first_period = np.full(len(self.low), np.iinfo(np.int32).max, dtype=np.int32)
        for events in self._iter_events():
            np.minimum.at(first_period, events["pair"], events["period"])

        def get_kind_bits(events: _Columns, is_upward: bool) -> np.ndarray:
            is_first = events["period"] == first_period[events["pair"]]
            return (is_first & (events["upward"] == is_upward)) << events["kind"].astype(int) % 63

        up, down = (self._merge_by_pair(partial(get_kind_bits, is_upward=x)) for x in (True, False))
        edges = pd.DataFrame(
            {
                "source": np.where(up >= down, self.low, self.high),
                "target": np.where(up >= down, self.high, self.low),
                "active": self.active,
                "mutual": up == down,
            }
        )
        layers = edges.groupby([first_period, np.maximum(up, down), np.minimum(up, down)]).ngroup()
        return edges.assign(layer=layers)[self.active != 0]

    def _iter_events(self) -> Iterator[_Columns]:
        for rows in iter_slices(len(self._events["pair"])):
            yield {name: column[rows] for name, column in self._events.items()}

    def _merge_by_pair(self, get_bits: Callable[[_Columns], np.ndarray]) -> np.ndarray:
        merged = np.zeros(len(self.low), dtype=np.int64)
        for events in self._iter_events():
            np.bitwise_or.at(merged, events["pair"], get_bits(events))
        return merged


def find_exposed_nodes(
    source: np.ndarray, target: np.ndarray, active: np.ndarray, marked: np.ndarray
) -> np.ndarray:
    """Return each node's bitmask of periods in which an active edge joined it to a
    `marked` node."""
    bits = np.zeros(len(marked), dtype=np.int64)
    for node, neighbour in ((source, target), (target, source)):
        np.bitwise_or.at(bits, node, marked.take(neighbour) & active)
    return bits
