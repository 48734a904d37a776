"""The schema of an event table. Code that applies to any event table loops over these."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

SNAPSHOTS = "snapshots"
OUTCOME_COLUMNS = ("churned", "reason")
"""The optional columns of snapshots that state the outcome. No schema lists them as inputs."""


@dataclass(frozen=True)
class TableSchema:
    """The role of each column of an event table.

    Every event table has the column `time` (int64 seconds) and is sorted by it. A table without
    a counterpart is "declared", and has the user's own columns: its measures are float64, its
    categories are text and its dates are `DATE_DTYPE`, all missing where blank.
    """

    name: str
    key: str = "node"
    """The int32 column of the node that caused the event."""
    counterpart: Literal["product", "client"] | None = None
    """The other party of an event: a product in column `product`, or a node in column `target`."""
    amount: str | None = None
    """The column of signed money."""
    measures: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    is_activity: bool = False
    """Whether an event shows that the client is active."""
    automatic: str | None = None
    """The boolean column of rows that are not activity, although the table is."""
    dates: tuple[str, ...] = ()
    """`Dataset.before` blanks those that have not passed, unless they are known in advance."""
    is_snapshot: bool = False
    """Each row describes one client over one period, and `time` is that period's last second."""

    @property
    def is_declared(self) -> bool:
        return self.counterpart is None

    @property
    def enrols_clients(self) -> bool:
        """Whether an id in this table is a client, even if it is in no other."""
        return self.is_activity or self.is_snapshot

    def defines_span(self, has_built_in_events: bool) -> bool:
        """Return whether this table's times set the start of the data and its as-of date."""
        return self.is_activity or (self.is_snapshot and not has_built_in_events)

    @property
    def view_name(self) -> str:
        """The stem of the table's file and its name in SQL. The prefix prevents collisions."""
        return f"events_{self.name}" if self.is_declared else self.name

    @property
    def node_columns(self) -> tuple[str, ...]:
        return (self.key, "target") if self.counterpart == "client" else (self.key,)

    def select_activity(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the node and the time of each of `rows` that is activity."""
        rows = rows if self.is_activity else rows.iloc[:0]
        selection = ~rows[self.automatic].to_numpy() if self.automatic else slice(None)
        return rows[self.key].to_numpy()[selection], rows["time"].to_numpy()[selection]

    @property
    def activity_query(self) -> str:
        """The SQL equivalent of `select_activity`."""
        condition = f"{self.is_activity} AND NOT {self.automatic or False}"
        return f"SELECT {self.key} AS node, time FROM {self.view_name} WHERE {condition}"


TRANSACTIONS = TableSchema(
    "transactions", counterpart="product", amount="amount", is_activity=True, automatic="automatic"
)
LINKS = TableSchema(
    "links",
    key="source",
    counterpart="client",
    measures=("weight",),
    categories=("kind",),
    is_activity=True,
)
BUILT_IN_SCHEMAS = (TRANSACTIONS, LINKS)
