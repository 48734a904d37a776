"""Which clients were present, and which churned, in each period.

Each node or pair has a 64-bit period bitmask, with bit p for period p. One pass over the pairs then
covers every period, which makes hundreds of rewired graphs cheap.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from churnviz.data.activity import get_activity_span
from churnviz.data.calendar import Calendar, StepGrid
from churnviz.data.dataset import Dataset, slice_events
from churnviz.data.labels import get_known_until, has_missing_exits
from churnviz.data.memory_map import iter_chunks
from churnviz.data.timestamps import ALWAYS, DAY, NEVER
from churnviz.graph.pair_counts import count_pairs
from churnviz.graph.segments import SEGMENTS, assign_segments, compute_thresholds
from churnviz.graph.snapshot import build_contact_graph

DEFAULT_PERIOD_DAYS = 30
MAX_PERIODS = 60
MAX_DAYS = 1_100
"""Older periods are excluded, since their communities differ from the current ones."""

_BITS_OF_BYTE = np.arange(256)[:, None] >> np.arange(8) & 1


def build_bitmask(first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Set the bits in [first, stop)."""
    return (np.int64(1) << np.maximum(first, stop)) - (np.int64(1) << first)


def is_in_period(bits: np.ndarray, period: int) -> np.ndarray:
    return bits & 1 << period != 0


def count_by_period(bits: np.ndarray, period_count: int) -> np.ndarray:
    """Count the bitmasks in `bits` that have each period's bit set."""
    counts = [
        np.bincount(bits >> shift & 255, minlength=256) @ _BITS_OF_BYTE
        for shift in range(0, period_count + 1, 8)
    ]
    return np.concatenate(counts)[:period_count]


def choose_default_calendar(data: Dataset) -> Calendar:
    quarter_of_history = (get_known_until(data) - data.start) // DAY // 4
    if data.rule.months:
        return Calendar.from_months(1)
    return Calendar(max(1, min(DEFAULT_PERIOD_DAYS, data.rule.days, quarter_of_history)))


@dataclass(frozen=True, eq=False)
class SpreadPeriods:
    """Periods counted back from the time up to which every exit is known."""

    data: Dataset
    calendar: Calendar

    @cached_property
    def bounds(self) -> np.ndarray:
        """Period p is [bounds[p], bounds[p + 1])."""
        count = min(MAX_PERIODS, max(4, MAX_DAYS // self.calendar.days))
        last = get_known_until(self.data)
        return np.array(self.calendar.list_cutoffs(self.data.start + 1, last, count + 1) or [last])

    @property
    def starts(self) -> np.ndarray:
        return self.bounds[:-1]

    @property
    def count(self) -> int:
        return len(self.starts)

    @cached_property
    def gap_bits(self) -> int:
        """The bitmask of periods that touch a feed gap. No node is present or churns in them."""
        spans = enumerate(pairwise(self.bounds.tolist()))
        return sum(1 << period for period, span in spans if has_missing_exits(self.data, *span))

    @cached_property
    def tenures(self) -> pd.DataFrame:
        """The clients' tenure intervals: `node`, `entered`, `left` (the end, for any reason),
        `is_churn`, and `since` for tenure. Only an end before `settled_until` is final."""
        data, tenures = self.data, self.data.tenures
        table = pd.DataFrame(
            {
                "node": tenures.node,
                "entered": tenures.start,
                "left": tenures.end,
                "is_churn": tenures.is_churn,
                "since": tenures.start,
            }
        )
        if data.rule.kind == "closure":
            is_first = ~table["node"].duplicated()
            table["since"] = table["since"].mask(is_first, _estimate_join_times(data)[tenures.node])
        return table[data.is_client[tenures.node] & (table["left"] >= self.bounds[0])]

    def find_period(self, time: np.ndarray) -> np.ndarray:
        """Return the period of each `time`, which is negative before the first."""
        step = StepGrid(self.calendar, int(self.bounds[-1])).find_step(time)
        return step // self.calendar.steps_per_period + self.count

    def get_tenures_at(self, timestamp: int) -> pd.DataFrame:
        return self.tenures[
            (self.tenures["entered"] < timestamp) & (self.tenures["left"] >= timestamp)
        ]

    @cached_property
    def present(self) -> np.ndarray:
        """Each node's bitmask of periods at whose start it was a client."""
        return self._merge_by_node(self._tenure_bits)

    @cached_property
    def churned(self) -> np.ndarray:
        """Each node's bitmask of periods in which it churned, having been present at
        their start."""
        last_bit = self._tenure_bits & ~(self._tenure_bits >> 1)
        churned = self.tenures["is_churn"] & (self.tenures["left"] < self.bounds[-1])
        return self._merge_by_node(np.where(churned, last_bit, 0))

    @cached_property
    def segments(self) -> dict[str, np.ndarray]:
        """For each segment, each node's bitmask of periods at whose start it was a member."""
        masks = {name: np.zeros(len(self.data.nodes), dtype=np.int64) for name in SEGMENTS}
        shape = len(self.data.nodes), len(self.data.products)
        holdings = sparse.csr_array(shape, dtype=np.float32)
        for period, (previous, start) in enumerate(pairwise([ALWAYS, *self.starts])):
            for rows in iter_chunks(
                slice_events(self.data.transactions, previous, start), shape[0]
            ):
                rows = rows.loc[rows["product"] >= 0, ["node", "product"]]
                holdings += count_pairs(rows["node"], rows["product"], shape)
            nodes = np.flatnonzero(is_in_period(self.present, period))
            if not len(nodes):
                continue
            contacts = build_contact_graph(self.data.before(start)).degree[nodes]
            products = np.diff(holdings.indptr)[nodes]
            thresholds = compute_thresholds(contacts, products, holdings.nnz > 0)
            labels = assign_segments(contacts, products, thresholds)
            for name, bits in masks.items():
                bits[nodes[labels == name]] |= 1 << period
        return masks

    @cached_property
    def _tenure_bits(self) -> np.ndarray:
        return build_bitmask(
            np.searchsorted(self.starts, self.tenures["entered"], side="right"),
            np.searchsorted(self.starts, self.tenures["left"], side="right"),
        )

    def _merge_by_node(self, bits: np.ndarray) -> np.ndarray:
        masks = np.zeros(len(self.data.nodes), dtype=np.int64)
        np.bitwise_or.at(masks, self.tenures["node"].to_numpy(), bits)
        return masks & ~self.gap_bits


def _estimate_join_times(data: Dataset) -> np.ndarray:
    """Return each node's `joined_at`, or else its first activity, or else the data's start."""
    first_active, _ = get_activity_span(data)
    first_active[first_active == NEVER] = data.start
    return np.where(data.nodes["joined_at"] > ALWAYS, data.nodes["joined_at"], first_active)
