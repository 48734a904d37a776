"""The churn flag of snapshots and of clients, which is an outcome and never an input."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from churnviz.data.churn_names import CHURNED, FLAG_NAME
from churnviz.data.flat.churn_column import find_churn_column, select_churned_values
from churnviz.data.ingest.columns import SheetColumn
from churnviz.data.ingest.report import IngestReport
from churnviz.data.question import AmbiguousInputError
from churnviz.data.timestamps import NEVER
from churnviz.formatting import format_quantity

_STATUS_NAME = re.compile(r"^((account|client|customer|member|subscription)_?)?(status|state)$")


def find_flag_name(table: str, columns: Mapping[str, SheetColumn]) -> str | None:
    """Return which of `columns` is the churn flag. In snapshots, a status column may be."""
    names = [
        name
        for name in columns
        if FLAG_NAME.search(name) or (table == "snapshots" and _STATUS_NAME.search(name))
    ]
    with _redirect_question(table):
        index = find_churn_column([columns[name] for name in names])
    return None if index is None else names[index]


def parse_churn_flags(table: str, column: SheetColumn, churned_values: Sequence[str]) -> np.ndarray:
    with _redirect_question(table):
        return column.is_in(select_churned_values(column, churned_values))


def is_set_afterwards(flags: pd.Series, clients: pd.Series) -> bool:
    """Return whether most churners with several rows have the flag in all of them."""
    counts = flags.groupby(clients).agg(["sum", "size"]).query("sum > 0 and size > 1")
    return bool((counts["sum"] == counts["size"]).sum() > len(counts) / 2)


def drop_undated_flag(snapshots: pd.DataFrame, report: IngestReport) -> pd.DataFrame:
    """Drop `churned` if it does not say when a client left."""
    if CHURNED not in snapshots or not is_set_afterwards(snapshots[CHURNED], snapshots["node"]):
        return snapshots
    report.add_warning(
        "The churn flag of snapshots is set in every row of a client who left, so it does not say "
        "when they left. It is not used."
    )
    return snapshots.drop(columns=CHURNED)


def convert_flags_to_closures(clients: pd.DataFrame) -> pd.DataFrame:
    """Replace the flag of dated client rows with `closed_at`, for clients who have none."""
    if not {CHURNED, "valid_from"} <= set(clients) or clients[CHURNED].dtype != bool:
        return clients
    clients = clients.assign(closed_at=clients.get("closed_at", NEVER))
    flags, ids, valid_from = clients[CHURNED], clients["client_id"], clients["valid_from"]
    if is_set_afterwards(flags, ids):
        flags = flags & (valid_from == valid_from.groupby(ids).transform("max"))
    is_closure = flags & (clients["closed_at"].groupby(ids).transform("min") == NEVER)
    closed_at = clients["closed_at"].mask(is_closure, valid_from)
    return clients.assign(closed_at=closed_at).drop(columns=CHURNED)


def find_flagged_clients(
    clients: pd.DataFrame, is_current: bool, report: IngestReport
) -> pd.Series:
    """Return the ids that an undated flag marks as churned, and that have no `closed_at`.

    The flag describes the time of the export, so none are returned unless `is_current`.
    """
    is_flagged = clients[CHURNED].eq(True) & (clients["closed_at"] == NEVER)
    ids = clients["client_id"][is_flagged].drop_duplicates()
    if len(ids):
        effect = "They are not scored" if is_current else "At an earlier as-of date it is ignored"
        report.add_warning(
            f"The churn flag of clients marks {format_quantity(len(ids), 'client')} without a "
            f"closing date, so it is no input and does not define churn. {effect}. To learn from "
            "those exits, add a closed_at column to clients. If the flag does not say who left, "
            'set columns = { churned = "" } under [clients] in churnviz.toml.'
        )
    return ids if is_current else ids[:0]


@contextmanager
def _redirect_question(table: str) -> Iterator[None]:
    """Make the answers to a question about the clients section set the section of `table`."""
    try:
        yield
    except AmbiguousInputError as error:
        choices = {label: {table: p["clients"]} for label, p in error.question.choices.items()}
        choices["No column says who left"] = {table: {"columns": {CHURNED: ""}}}
        cause = error.question.cause.replace("one row for each client", "a churn flag")
        raise AmbiguousInputError(cause, choices) from None
