"""An in-memory index of the scored clients, sorted by risk, so that a filter is one array pass."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from churnviz.graph.segments import SEGMENTS, SegmentThresholds
from churnviz.workspace.queries.client_fields import ClientFields, FieldFilter
from churnviz.workspace.queries.node_lookup import get_client_ids, get_reasons
from churnviz.workspace.queries.value import select_value_measure
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy

# At a low churn rate, nearly all clients would fall in the first of ten equal bins.
_LOW_RISK_EDGES = (0, 1, 2, 5, 10, 20, 30, 50, 70, 100)
_UNIFORM_EDGES = tuple(range(0, 101, 10))


@dataclass(frozen=True)
class ClientSelection:
    """The filters and sort order of a client list."""

    thresholds: SegmentThresholds
    conditions: tuple[FieldFilter, ...] = ()
    segments: tuple[str, ...] = ()
    """Empty for all."""
    risk: tuple[int, int] = (0, 100)
    """In percent. The upper bound is exclusive, unless it is 100."""
    with_probably_gone: bool = True
    by_value: bool = False
    first: int | None = None
    """Truncate the list after this many contactable clients."""

    def __str__(self) -> str:
        clauses = [" or ".join(self.segments) + " clients" if self.segments else "all clients"]
        if self.risk != (0, 100):
            clauses.append("risk from {}% to {}%".format(*self.risk))
        clauses += map(str, self.conditions)
        if not self.with_probably_gone:
            clauses.append("without those probably gone")
        if self.first:
            clauses.append(f"the first {self.first:,} by {'value at ' * self.by_value}risk")
        return "; ".join(clauses)


def get_stored_thresholds(run: Run) -> SegmentThresholds:
    manifest = run.manifest
    return SegmentThresholds(
        manifest.hub_contacts, manifest.peripheral_limit, manifest.peripheral_by
    )


class ClientIndex:
    """The scored clients in descending order of risk, addressed by row index. Thread-safe."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.value = select_value_measure(run)
        self.clients = run.sql(f"""
            SELECT node, risk, contacts, products, probably_gone,
                   risk * {self.value.sql if self.value else "0.0"} AS value_at_risk
            FROM scores ORDER BY risk DESC, node""")
        self._risk = self.clients["risk"].to_numpy(float)
        self.bin_edges = (
            _LOW_RISK_EDGES if self._risk.sum() < 0.15 * len(self._risk) else _UNIFORM_EDGES
        )
        self._risk_bins = np.searchsorted(
            np.array(self.bin_edges[1:-1]) / 100, self._risk, side="right"
        )
        # There are few distinct (contacts, products) pairs, so thresholds are applied to those.
        pairs = self.clients.groupby(["contacts", "products"])
        self._pair_indices, self._pairs = pairs.ngroup().to_numpy(), pairs.size().index.to_frame()
        self.fields = ClientFields(run, self.clients["node"])

    def compute_distribution(
        self, thresholds: SegmentThresholds, conditions: tuple[FieldFilter, ...]
    ) -> pd.DataFrame:
        """Return `clients`, expected `leavers` and `value_at_risk` by segment and risk bin."""
        bin_count = len(self.bin_edges) - 1
        cell_count = len(SEGMENTS) * bin_count
        cell = np.where(
            self.fields.compute_mask(conditions),
            self._assign_segments(thresholds) * bin_count + self._risk_bins,
            cell_count,
        )
        weights = {
            "clients": None,
            "leavers": self._risk,
            "value_at_risk": self.clients["value_at_risk"].to_numpy(),
        }
        sums = {
            name: np.bincount(cell, weight, cell_count + 1)[:-1] for name, weight in weights.items()
        }
        return pd.DataFrame(
            {
                "segment": np.repeat(SEGMENTS, bin_count),
                "low": self.bin_edges[:-1] * len(SEGMENTS),
                "high": self.bin_edges[1:] * len(SEGMENTS),
                **sums,
            }
        )

    def select_rows(self, selection: ClientSelection, policy: SuppressionPolicy) -> np.ndarray:
        """Return the row indices of `selection` in its order, including suppressed clients."""
        low, high = selection.risk
        mask = self.fields.compute_mask(selection.conditions) & (self._risk >= low / 100)
        if high < 100:
            mask &= self._risk < high / 100
        if selection.segments:
            mask &= np.isin(SEGMENTS, selection.segments)[
                self._assign_segments(selection.thresholds)
            ]
        if not selection.with_probably_gone:
            mask &= ~self.clients["probably_gone"].to_numpy()
        rows = (
            self._value_order[mask[self._value_order]]
            if selection.by_value
            else np.flatnonzero(mask)
        )
        if selection.first:
            contactable_counts = np.cumsum(
                self.get_suppression_reasons(rows, policy).isna().to_numpy()
            )
            rows = rows[: np.searchsorted(contactable_counts, selection.first) + 1]
        return rows

    def get_suppression_reasons(self, rows: np.ndarray, policy: SuppressionPolicy) -> pd.Series:
        return policy.get_node_reasons(self.clients["node"].to_numpy()[rows])

    def sum_column(self, column: str, rows: np.ndarray) -> float:
        return float(self.clients[column].to_numpy()[rows].sum(dtype=float))

    def build_table(self, rows: np.ndarray, thresholds: SegmentThresholds) -> pd.DataFrame:
        table = self.clients.iloc[rows]
        nodes = table["node"].to_numpy()
        table = table.assign(
            client_id=get_client_ids(self.run, nodes),
            reasons=get_reasons(self.run, nodes),
            segment=np.array(SEGMENTS)[self._assign_segments(thresholds, rows)],
        )
        value_columns = ["value_at_risk"] if self.value else []
        return table[["node", "client_id", "risk", "segment", *value_columns, "reasons"]]

    @cached_property
    def _value_order(self) -> np.ndarray:
        return np.argsort(-self.clients["value_at_risk"].to_numpy(), kind="stable")

    def _assign_segments(
        self, thresholds: SegmentThresholds, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return each row's index into `SEGMENTS`."""
        names = self.run.sql(
            f"""SELECT {thresholds.sql} AS name
                FROM (SELECT unnest($contacts) AS contacts, unnest($products) AS products)""",
            **self._pairs.to_dict("list"),
        )
        return (
            pd.Index(SEGMENTS).get_indexer(names["name"]).astype(np.int8)[self._pair_indices[rows]]
        )
