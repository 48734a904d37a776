"""The workspace's append-only consent table, keyed by data set and client id. It outlives runs.

A client's statement with the latest `effective_at` applies, and an opt-out wins a tie.
`effective_at` is a timestamp from the data, so the result is independent of the order of commands.
"""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from churnviz.formatting import format_quantity
from churnviz.workspace.audit_chain import append_event
from churnviz.workspace.client_ids import is_member


def record_opt_outs(
    store: sqlite3.Connection,
    dataset_id: str,
    client_ids: Iterable[str],
    *,
    effective_at: int,
    source: str,
) -> None:
    """Record opt-outs from outside the clients table, in a transaction of `write_store`.

    `effective_at` is the latest time at which they can have been made. It is raised to the date
    of the data set's latest export, so that no export which is already known lifts them.
    """
    query = "SELECT max(record ->> 'exported_at') FROM runs WHERE dataset_id = ?"
    exported_at = store.execute(query, (dataset_id,)).fetchone()[0]
    statements = pd.DataFrame({"client_id": pd.Series(list(client_ids), dtype="str")}).assign(
        is_opted_out=True, time=max(effective_at, exported_at or effective_at)
    )
    append_consent(store, dataset_id, statements, source)


def append_consent(
    store: sqlite3.Connection, dataset_id: str, statements: pd.DataFrame, source: str
) -> None:
    """Append rows of `client_id`, `is_opted_out` and `time`. Repeating a call adds nothing.

    A "no" is stored only for a client who is opted out, which keeps the table small.
    """
    is_relevant = statements["is_opted_out"]
    if not is_relevant.all():
        opted_out_ids = [
            query_opted_out_ids(store, dataset_id),
            statements["client_id"][is_relevant],
        ]
        is_relevant = is_member(statements["client_id"], pd.concat(opted_out_ids))
    rows = statements.loc[is_relevant, ["client_id", "time", "is_opted_out"]]
    inserted_rows = store.execute(
        """INSERT OR IGNORE INTO consent
           SELECT ?, value ->> 0, value ->> 1, value ->> 2, ?, ? FROM json_each(?)
           RETURNING is_opted_out""",
        (dataset_id, source, time.time_ns(), rows.to_json(orient="values")),
    )
    if counts := Counter(row[0] for row in inserted_rows):
        detail = f"{format_quantity(counts[1], 'opt-out')}, {format_quantity(counts[0], 'opt-in')}"
        append_event(store, "changed", f"consent of data set {dataset_id}", detail)


def copy_consent(store: sqlite3.Connection, source_dataset_id: str, target_dataset_id: str) -> None:
    store.execute(
        """INSERT OR IGNORE INTO consent
           SELECT ?, client_id, effective_at, is_opted_out, source, ? FROM consent
           WHERE dataset_id = ?""",
        (target_dataset_id, time.time_ns(), source_dataset_id),
    )


def query_opted_out_ids(store: sqlite3.Connection, dataset_id: str) -> pd.Series:
    # The lowest bit of the sort key is the flag, so an opt-out wins a tie.
    query = """SELECT json_group_array(client_id) FROM (
        SELECT client_id FROM consent WHERE dataset_id = ?
        GROUP BY client_id HAVING max(effective_at * 2 + is_opted_out) & 1)"""
    return pd.Series(json.loads(store.execute(query, (dataset_id,)).fetchone()[0]), dtype="str")
