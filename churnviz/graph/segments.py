"""Hub, core and peripheral clients. One SQL expression serves the build and the pages."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import duckdb
import numpy as np
import pandas as pd

SEGMENTS = ("hub", "core", "peripheral")
PAPER_HUB_CONTACTS = 50
HUB_SHARE_RANGE = (0.01, 0.05)
PERIPHERAL_SHARE = 0.3


@dataclass(frozen=True)
class SegmentThresholds:
    hub_contacts: int | None
    """A hub's minimum contact count. None if there are no links."""
    peripheral_limit: int | None
    """A peripheral client's maximum `peripheral_by` count. None if all counts are equal."""
    peripheral_by: Literal["products", "contacts"]

    @property
    def sql(self) -> str:
        """The SQL expression for the segment, over the columns `contacts` and `products`."""
        hub, limit = (
            "NULL" if value is None else int(value)
            for value in (self.hub_contacts, self.peripheral_limit)
        )
        column = "products" if self.peripheral_by == "products" else "contacts"
        return (
            f"CASE WHEN contacts >= {hub} THEN 'hub' "
            f"WHEN {column} <= {limit} THEN 'peripheral' ELSE 'core' END"
        )


def compute_thresholds(
    contacts: np.ndarray, products: np.ndarray, has_products: bool
) -> SegmentThresholds:
    """Compute thresholds for the at-risk clients. `products` is used only if it varies."""
    contacts, products = np.asarray(contacts, np.int64), np.asarray(products, np.int64)
    hub = _compute_hub_threshold(contacts)
    if has_products and (limit := _compute_peripheral_limit(products)) is not None:
        return SegmentThresholds(hub, limit, "products")
    return SegmentThresholds(hub, _compute_peripheral_limit(contacts), "contacts")


def assign_segments(
    contacts: np.ndarray, products: np.ndarray, thresholds: SegmentThresholds
) -> np.ndarray:
    """Return `hub`, `core` or `peripheral` for each client."""
    counts = pd.DataFrame({"contacts": contacts, "products": products})
    with _get_connection().cursor() as cursor:
        expression = f"list_position({list(SEGMENTS)}, {thresholds.sql}) - 1 AS number"
        codes = cursor.from_df(counts).select(expression).fetchnumpy()["number"]
    return np.array(SEGMENTS, dtype=object)[np.asarray(codes)]


@cache
def _get_connection() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1})


def _compute_hub_threshold(contacts: np.ndarray) -> int | None:
    """Return the threshold that best fits HUB_SHARE_RANGE, then the nearest to the paper's."""
    if not contacts.any():
        return None
    tail_counts = np.cumsum(np.bincount(contacts, minlength=contacts.max() + 2)[::-1])[::-1]
    fraction = tail_counts[1:] / len(contacts)
    candidates = np.arange(1, len(tail_counts))
    deviation = np.abs(fraction - np.clip(fraction, *HUB_SHARE_RANGE))
    return int(candidates[np.lexsort((np.abs(candidates - PAPER_HUB_CONTACTS), deviation))[0]])


def _compute_peripheral_limit(counts: np.ndarray) -> int | None:
    """Return the limit that selects nearest to PERIPHERAL_SHARE, but neither none nor all."""
    values, frequencies = np.unique(counts, return_counts=True)
    if len(values) < 2:
        return None
    fraction = np.cumsum(frequencies)[:-1] / len(counts)
    return int(values[np.argmin(np.abs(fraction - PERIPHERAL_SHARE))])
