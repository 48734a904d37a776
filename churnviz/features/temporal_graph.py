"""The networks' temporal graph: events in time steps, product states and shocks."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numba
import numpy as np

from churnviz.data.calendar import Calendar, StepGrid
from churnviz.data.dataset import Dataset
from churnviz.data.memory_map import iter_chunks, open_array
from churnviz.data.timestamps import DAY, WEEK
from churnviz.features.block import apply_signed_log1p
from churnviz.features.event_encoding import ENCODING_WIDTH
from churnviz.features.spec import LINK_SLOT_COUNT, PRODUCT_SLOT_COUNT
from churnviz.features.timeline import (
    AUTOMATIC,
    CONTACT_EXIT,
    DECLARED_ACTIVITY,
    LINK_IN,
    LINK_OUT,
    REDEMPTION,
    Timeline,
)

POPULARITY_DAYS = 90
PRODUCT_WIDTH = 8
LATEST_CONTACT_COUNT = 6
LATEST_PRODUCT_COUNT = 3

# Column offsets in an event vector. An event of a declared table sets no kind column, and stores
# its encoding from _LINK_OFFSET to _AMOUNT_OFFSET.
_LINK_OFFSET = AUTOMATIC + 1
_PRODUCT_SLOT_OFFSET = _LINK_OFFSET + LINK_SLOT_COUNT
_PRODUCT_STATE_OFFSET = _PRODUCT_SLOT_OFFSET + PRODUCT_SLOT_COUNT
_AMOUNT_OFFSET = _PRODUCT_STATE_OFFSET + PRODUCT_WIDTH
_PHASE_OFFSET = _AMOUNT_OFFSET + 6
EVENT_WIDTH = _PHASE_OFFSET + 6

_MONTH_SECONDS = 2_629_746
_ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)
_SIN_COS_TABLE = np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class TemporalGraph:
    timeline: Timeline
    grid: StepGrid
    products: np.ndarray
    """[step, product, PRODUCT_WIDTH]: each product's state at the start of the step."""
    shocks: np.ndarray
    """[shock, (time, size)]"""

    @classmethod
    def from_dataset(cls, view: Dataset, timeline: Timeline, origin: int) -> Self:
        shocks = view.shocks[["time", "size"]].fillna(0).to_numpy(np.float64)
        grid = StepGrid(view.rule.calendar, origin)
        return cls(timeline, grid, compute_product_states(view, grid), shocks)

    def find_step(self, timestamp: np.ndarray) -> np.ndarray:
        return np.maximum(self.grid.find_step(timestamp), 0)

    def find_latest_neighbours(self, nodes: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """Return the last event's row for each of the latest contacts and products; -1 pads."""
        timeline, width = self.timeline, LATEST_CONTACT_COUNT + LATEST_PRODUCT_COUNT
        neighbour_rows = np.full((len(nodes), width), -1, np.int64)
        row_bounds = timeline.starts[nodes], timeline.find_first_rows(nodes, cutoffs)
        _fill_latest_neighbours(row_bounds, timeline.kind, timeline.other, neighbour_rows)
        return neighbour_rows

    def get_contacts(self, rows: np.ndarray) -> np.ndarray:
        """Return the other node of each event, or -1."""
        kind = self.timeline.kind[rows]
        return np.where((kind >= LINK_OUT) & (kind <= CONTACT_EXIT), self.timeline.other[rows], -1)

    def build_event_vectors(
        self, rows: np.ndarray, nodes: np.ndarray, observed_at: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """Return [event, EVENT_WIDTH], with ages at `observed_at` and product states at `steps`."""
        timeline, step_length = self.timeline, self.grid.calendar.mean_step_length
        vectors = np.zeros((len(rows), EVENT_WIDTH), np.float32)
        events = rows, timeline.starts[nodes], observed_at, steps
        lookups = timeline.encodings, self.products, _SIN_COS_TABLE
        _fill_event_vectors(events, timeline.columns, lookups, step_length, vectors)
        return vectors

    def aggregate_shocks(self, boundaries: np.ndarray) -> np.ndarray:
        """Return [step, ..., 2]: the shocks' count and size between consecutive `boundaries`."""
        counts = self.shocks[:, 0].searchsorted(boundaries)
        sizes = np.append(0, np.tanh(self.shocks[:, 1]).cumsum())[counts]
        return np.diff(np.stack([counts, sizes], axis=-1), axis=0).astype(np.float32)

    def save(self, directory: Path) -> None:
        self.timeline.save(directory)
        self.save_states(directory)

    def save_states(self, directory: Path) -> None:
        """Write all but the timeline."""
        np.save(directory / "origin.npy", self.grid.origin)
        for name in ("products", "shocks"):
            np.save(directory / f"{name}.npy", getattr(self, name))

    @classmethod
    def open(cls, directory: Path, calendar: Calendar) -> Self:
        grid = StepGrid(calendar, int(np.load(directory / "origin.npy")))
        products, shocks = open_array(directory / "products.npy"), np.load(directory / "shocks.npy")
        return cls(Timeline.open(directory), grid, products, shocks)


def compute_product_states(view: Dataset, grid: StepGrid) -> np.ndarray:
    """Return each product's terms, popularity and shock exposure at the start of each step."""
    step_count, product_count = grid.find_step(view.end) + 1, len(view.products)
    lookback = math.ceil(POPULARITY_DAYS * DAY / grid.calendar.mean_step_length)
    counts, amounts = np.zeros((2, step_count + lookback, product_count))
    for rows in iter_chunks(view.transactions):
        event_step = grid.find_step(rows["time"].to_numpy()) + lookback + 1
        product, amount = rows["product"].to_numpy(), rows["amount"].to_numpy()
        is_included = (product >= 0) & (event_step >= 1) & (event_step < step_count + lookback)
        cell = event_step[is_included] * product_count + product[is_included]
        np.add.at(counts.ravel(), cell, 1.0)
        np.add.at(amounts.ravel(), cell, np.abs(amount[is_included]))

    def sum_recent(sums: np.ndarray, window: int) -> np.ndarray:
        """Return [step, product]: the total of `sums` over the `window` steps before each."""
        totals = sums.cumsum(axis=0)
        return totals[lookback:] - totals[lookback - window : -window]

    def scale_to_max(recent: np.ndarray) -> np.ndarray:
        return np.sqrt(recent / np.maximum(recent.max(axis=1, keepdims=True, initial=0), 1e-9))

    recent_uses, last_uses = sum_recent(counts, lookback), sum_recent(counts, 1)
    recent_value = sum_recent(amounts, lookback)
    states = np.zeros((step_count, product_count, PRODUCT_WIDTH), np.float32)
    terms = view.products[["apr", "risk_level", "liquidity"]].fillna(0).to_numpy()
    states[..., :3] = apply_signed_log1p(terms)
    states[..., 3] = scale_to_max(recent_value)
    states[..., 4] = scale_to_max(recent_uses)
    states[..., 5] = np.log((last_uses + 1) / (recent_uses / lookback + 1)) / 2
    states[..., 6] = np.log1p(recent_value / np.maximum(recent_uses, 1)) / 5
    for time, product_ids in zip(view.shocks["time"], view.shocks["products"], strict=True):
        next_step, is_affected = grid.find_step(time) + 1, view.products["id"].isin(product_ids)
        states[max(next_step, 0) : max(next_step + 2, 0), is_affected, 7] = 1
    return states


@numba.njit(cache=True)
def _fill_latest_neighbours(
    row_bounds: tuple, kind: np.ndarray, other: np.ndarray, neighbour_rows: np.ndarray
) -> None:
    starts, stops = row_bounds
    for i in range(len(starts)):
        next_contact, next_product = 0, LATEST_CONTACT_COUNT
        for row in range(stops[i] - 1, starts[i] - 1, -1):
            is_contact = LINK_OUT <= kind[row] <= CONTACT_EXIT
            is_product = kind[row] <= REDEMPTION and other[row] >= 0
            if is_contact and next_contact < LATEST_CONTACT_COUNT:
                first_index, next_index = 0, next_contact
            elif is_product and next_product < neighbour_rows.shape[1]:
                first_index, next_index = LATEST_CONTACT_COUNT, next_product
            else:
                continue
            is_new = True
            for index in range(first_index, next_index):
                is_new &= other[neighbour_rows[i, index]] != other[row]
            if is_new:
                neighbour_rows[i, next_index] = row
                next_contact += is_contact
                next_product += not is_contact


@numba.njit(cache=True, fastmath=True)
def _fill_event_vectors(
    events: tuple, columns: tuple, lookups: tuple, step_length: int, vectors: np.ndarray
) -> None:
    rows, starts, observed_at, steps = events
    time, kind, other, slot, amount, flag = columns
    encodings, products, sin_cos_table = lookups
    for i in range(len(rows)):
        row, vector = rows[i], vectors[i]
        if kind[row] < DECLARED_ACTIVITY:
            vector[kind[row]] = 1
        else:
            for k in range(ENCODING_WIDTH):
                vector[_LINK_OFFSET + k] = encodings[other[row], k]
        if kind[row] <= REDEMPTION or kind[row] == AUTOMATIC:
            if slot[row] >= 0:
                vector[_PRODUCT_SLOT_OFFSET + slot[row]] = 1
            if other[row] >= 0:
                for k in range(PRODUCT_WIDTH):
                    vector[_PRODUCT_STATE_OFFSET + k] = products[steps[i], other[row], k]
        elif kind[row] <= LINK_IN and slot[row] >= 0:
            vector[_LINK_OFFSET + slot[row]] = 1
        vector[_AMOUNT_OFFSET + int(amount[row] < 0)] = np.log(1 + abs(amount[row])) / 3
        vector[_AMOUNT_OFFSET + 2] = flag[row]
        gap = time[row] - time[row - 1] if row > starts[i] else 30 * step_length
        vector[_AMOUNT_OFFSET + 3] = np.log(np.float32(1 + gap / 3600)) / 4
        age = np.float32((observed_at[i] - time[row]) / step_length)
        vector[_AMOUNT_OFFSET + 4] = np.log(1 + age)
        vector[_AMOUNT_OFFSET + 5] = 1 / (1 + age)
        for k, period in enumerate((DAY, WEEK, _MONTH_SECONDS)):
            phase = int(time[row] / period * 256) & 255
            vector[_PHASE_OFFSET + 2 * k] = sin_cos_table[phase, 0] / 2
            vector[_PHASE_OFFSET + 2 * k + 1] = sin_cos_table[phase, 1] / 2
