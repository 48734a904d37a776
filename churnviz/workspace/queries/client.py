"""Queries for one client or non-client node: status, attributes and events."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from churnviz.data.dataset import build_is_client_expression
from churnviz.data.schema import TableSchema
from churnviz.data.timestamps import DAY, NEVER, WEEK
from churnviz.formatting import format_column_label
from churnviz.workspace.export import list_attribute_columns
from churnviz.workspace.outcomes import read_tenures
from churnviz.workspace.queries.node_lookup import find_node
from churnviz.workspace.risk_sources import SERVED
from churnviz.workspace.run import Run

ClientStatus = Literal["scored", "unscored", "left", "dormant", "outsider"]


@dataclass(frozen=True)
class ClientProfile:
    node: int
    id: str
    status: ClientStatus
    score: dict[str, Any]
    """The row of `scores`; empty unless the client is scored."""
    churned_at: int | None


def find_client(run: Run, client_id: str) -> ClientProfile | None:
    if (node := find_node(run, client_id)) is None:
        return None
    if score := run.sql("FROM scores WHERE node = $node", node=node).to_dict("records"):
        return ClientProfile(node, client_id, "scored", score[0], None)
    is_client_sql = build_is_client_expression(run.manifest.about.has_client_table)
    is_client = run.sql(f"SELECT {is_client_sql} FROM nodes WHERE node = $node", node=node).iloc[
        0, 0
    ]
    ends = read_tenures(run, np.array([node])).end
    exits = ends[ends < NEVER]
    status: ClientStatus = "outsider" if not is_client else "left" if len(exits) else "dormant"
    if run.risk_source != SERVED:
        served = find_client(run.with_risk(SERVED), client_id)
        status = "unscored" if served and served.score else status
    churned_at = int(exits[-1]) if status == "left" else None
    return ClientProfile(node, client_id, status, {}, churned_at)


def find_default_client_id(run: Run) -> str:
    """Return the riskiest client's id, preferring one with 5+ contacts and not probably gone."""
    order = "probably_gone, contacts < 5, risk DESC, node"
    ids = run.sql(f"SELECT client_id FROM scores ORDER BY {order} LIMIT 1")
    return next(iter(ids["client_id"]), "")


def query_risk_history(run: Run, node: int) -> pd.DataFrame:
    return run.sql(
        "SELECT cutoff, risk, in_sample FROM history WHERE node = $node ORDER BY cutoff", node=node
    )


def query_activity(run: Run, node: int) -> pd.DataFrame:
    """Aggregate events by day, week or 4 weeks: `start`, `kind`, `events`, `amount`, `days`."""
    as_of = run.manifest.as_of
    events = run.sql(" UNION ALL ".join(map(_build_activity_query, run.event_schemas)), node=node)
    span = as_of - events["time"].min() if len(events) else 0
    step = DAY if span <= 120 * DAY else WEEK if span <= 800 * DAY else 4 * WEEK
    start = as_of - (as_of - 1 - events["time"]) // step * step - step
    periods = events.groupby([start.rename("start"), "kind"])["amount"]
    return periods.agg(events="size", amount="sum").reset_index().assign(days=step // DAY)


def _build_activity_query(schema: TableSchema) -> str:
    """Return SQL for the `time`, `amount` and `kind` of the events of `$node` in one table."""
    label = format_column_label(schema.name)
    kind = f"'{label}'"
    if schema.counterpart == "client":
        kind = f"if({schema.key} = $node, '{label} made', '{label} received')"
    if amount := schema.amount:
        kind = f"if({amount} < 0, 'Money out', if({amount} > 0, 'Money in', {kind}))"
    if schema.automatic:
        kind = f"if({schema.automatic}, 'Automatic postings', {kind})"
    condition = " OR ".join(f"{column} = $node" for column in schema.node_columns)
    columns = f"time, {amount or 0} AS amount, {kind} AS kind"
    return f"SELECT {columns} FROM {schema.view_name} WHERE {condition}"


def query_products(run: Run, node: int) -> pd.DataFrame:
    return run.sql(
        """SELECT id AS product, count(*) AS transactions,
                  sum(greatest(amount, 0)) AS money_in, sum(greatest(-amount, 0)) AS money_out,
                  make_timestamp(max(time) * 1000000) AS last_used
           FROM transactions JOIN products USING (product) WHERE node = $node
           GROUP BY id ORDER BY transactions DESC, money_in DESC, id""",
        node=node,
    )


def query_attributes(run: Run, node: int) -> dict[str, Any]:
    """Return the latest non-null value of each column of the clients table."""
    if not (columns := list_attribute_columns(run)):
        return {}
    rows = run.sql("FROM client_attributes WHERE node = $node", node=node)
    return rows[columns].iloc[0].dropna().to_dict() if len(rows) else {}
