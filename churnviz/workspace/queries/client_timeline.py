"""One client's rows of every dated table, in one list."""

from dataclasses import dataclass

import pandas as pd

from churnviz.data.schema import TableSchema
from churnviz.data.timestamps import ALWAYS, NEVER
from churnviz.formatting import format_column_label, format_exact_money
from churnviz.workspace.export import quote_identifier
from churnviz.workspace.run import Run

MAX_ROWS_PER_TABLE = 1_000

_TRANSACTIONS_QUERY = """
    SELECT time, amount, id AS product, automatic, filled
    FROM transactions LEFT JOIN products USING (product) WHERE node = $node"""
_LINKS_QUERY = """
    SELECT time, kind, source = $node AS is_outgoing, id AS contact
    FROM (FROM links WHERE source = $node OR target = $node)
    JOIN nodes ON node = if(source = $node, target, source)"""


@dataclass(frozen=True, eq=False)
class ClientTimeline:
    rows: pd.DataFrame
    """`time`, `table` and `details`, newest first: up to `MAX_ROWS_PER_TABLE` of each table."""
    row_counts: dict[str, int]
    """The client's number of rows in each table that has any."""


def query_timeline(run: Run, node: int) -> ClientTimeline:
    entries, row_counts = [], {}
    for schema in run.event_schemas:
        rows = run.sql(
            f"""SELECT *, count(*) OVER () AS "row count" FROM ({_build_query(schema)})
                ORDER BY ALL DESC LIMIT {MAX_ROWS_PER_TABLE}""",
            node=node,
        )
        table = format_column_label(schema.name)
        for row in rows.to_dict("records"):
            time, row_counts[table] = row.pop("time"), row.pop("row count")
            entries.append((time, table, _describe_row(run, schema, row)))
    if account_entries := _list_account_entries(run, node):
        entries += account_entries
        row_counts["Accounts"] = len(account_entries)
    timeline = pd.DataFrame(entries, columns=["time", "table", "details"])
    timeline = timeline.sort_values("time", ascending=False, kind="stable", ignore_index=True)
    timeline["time"] = pd.to_datetime(timeline["time"], unit="s")
    return ClientTimeline(timeline, row_counts)


def _build_query(schema: TableSchema) -> str:
    if not schema.is_declared:
        return _TRANSACTIONS_QUERY if schema.counterpart == "product" else _LINKS_QUERY
    columns = map(quote_identifier, ("time", *schema.categories, *schema.measures, *schema.dates))
    return f"SELECT {', '.join(columns)} FROM {schema.view_name} WHERE node = $node"


def _describe_row(run: Run, schema: TableSchema, row: dict) -> str:
    if schema.is_declared:
        return _format_fields(row)
    if schema.counterpart == "client":
        kind = format_column_label(run.manifest.about.link_kinds[row["kind"]])
        return f"{kind} {'to' if row['is_outgoing'] else 'from'} {row['contact']}"
    money = format_exact_money(round(abs(row["amount"]), 2), run.manifest.currency)
    parts = [
        f"{money} {'in' if row['amount'] > 0 else 'out'}" if row["amount"] else "",
        row["product"] if pd.notna(row["product"]) else "",
        "estimated amount" if row["filled"] else "",
        "automatic" if row["automatic"] else "",
    ]
    return ", ".join(filter(None, parts))


def _list_account_entries(run: Run, node: int) -> list[tuple[int, str, str]]:
    if not (run.directory / "data" / "accounts.parquet").exists():
        return []
    entries = []
    query = "SELECT * EXCLUDE (node) FROM accounts WHERE node = $node"
    for row in run.sql(query, node=node).to_dict("records"):
        opened_at, closed_at, reason = (row.pop(n) for n in ("opened_at", "closed_at", "reason"))
        closure = {"product": row["product"], "reason": reason}
        for time, verb, fields in ((opened_at, "Opened", row), (closed_at, "Closed", closure)):
            if ALWAYS < time < NEVER:
                entries.append((time, "Accounts", f"{verb}. {_format_fields(fields)}".strip(". ")))
    return entries


def _format_fields(row: dict) -> str:
    def format_value(value: object) -> str:
        if isinstance(value, pd.Timestamp):
            return f"{value.day} {value:%b %Y}"
        return f"{value:,.15g}" if isinstance(value, float) else str(value)

    fields = ((name, value) for name, value in row.items() if pd.notna(value))
    return "; ".join(f"{format_column_label(n)}: {format_value(value)}" for n, value in fields)
