"""Client tables, in which a click on a row opens the Client page.

The server sorts and truncates, so a sort covers the whole list and the footer has its true length.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import pandas as pd
import streamlit as st

from churnviz.charts.theme import RISK_GRADIENT
from churnviz.formatting import format_column_label, format_count, format_money, format_percent
from churnviz.ui.shell.url_state import get_url_state, open_client, set_url_state
from churnviz.ui.widgets.components import mount_component, read_ui_asset
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries.sorting import select_first_rows
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import REASON_LABELS, SuppressionPolicy

PAGE_ROW_COUNT = 200
"""The rows that are sent to the browser at first, and added by each "Show more"."""


@dataclass(frozen=True)
class LazyTable:
    """A list that can hold every client, and is read in full only for a sort."""

    row_count: int | None
    """None if counting is as slow as reading."""
    read_rows: Callable[[int | None], pd.DataFrame]
    """Returns that many rows from the start of the list, or all of them for None."""


@dataclass(frozen=True)
class DisplayColumn:
    label: str
    formatter: Callable[..., str] = str
    kind: Literal["text", "number", "money", "risk", "lines"] = "text"
    """The `formatter` of a "money" column also receives the run's currency."""
    help: str | None = None


def build_risk_column(label: str = "Risk") -> DisplayColumn:
    return DisplayColumn(label, format_percent, "risk")


def build_money_column(label: str, help_text: str | None = None) -> DisplayColumn:
    return DisplayColumn(label, format_money, "money", help_text)


_COLUMN_ORDER = {"client_id": -2, "suppression_reason": -1, "reasons": 1}
_DEFAULT_COLUMNS = {
    "client_id": DisplayColumn("Client"),
    "suppression_reason": DisplayColumn(
        "Contact status",
        lambda reason: REASON_LABELS.get(str(reason), str(reason)),
        help="Why the client may not be contacted today. Blank if they may.",
    ),
    "risk": build_risk_column(),
    "segment": DisplayColumn("Segment", str.capitalize),
    "reasons": DisplayColumn("Why", lambda reasons: reasons.replace(" | ", "\n"), "lines"),
}


def render_client_table(
    run: Run,
    clients: pd.DataFrame | LazyTable,
    key: str,
    columns: Mapping[str, DisplayColumn | None] | None = None,
    policy: SuppressionPolicy | None = None,
) -> None:
    """Render the whole list `clients`, which needs `client_id`. Never pass only its first rows.

    Rows without `suppression_reason` are marked by `policy`, or the default policy of `run`. A
    column is hidden if `columns` maps it to None, or if it is boolean and all False. The URL
    parameter `sort_{key}` holds the sort column, prefixed with "-" for descending order.
    """
    sort_key, limit_key = f"sort_{key}", f"row_limit:{key}"
    sort, limit = get_url_state(sort_key), st.session_state.get(limit_key, PAGE_ROW_COUNT)
    policy = policy or SuppressionPolicy.from_run(run)
    table, row_count = read_first_rows(clients, sort, limit, policy)
    column_specs = {**_DEFAULT_COLUMNS, "node": None, **(columns or {})}
    if not has_data(run, "segments"):
        column_specs["segment"] = None
    visible_columns = [
        _serialize_column(table[name], column, run.manifest.currency)
        for name in sorted(table.columns, key=lambda name: _COLUMN_ORDER.get(name, 0))
        if (column := column_specs.get(name, _infer_column(name, table[name])))
    ]
    footer = None
    if row_count is None or row_count > len(table):
        total_text = "" if row_count is None else f" of {row_count:,}"
        footer = f"The first {len(table):,}{total_text} rows. A sort covers all of them."

    def handle_event(event: dict[str, Any]) -> None:
        if "client" in event:
            open_client(str(event["client"]))
        elif "sort" in event:
            set_url_state(sort_key, str(event["sort"]))
            st.session_state.pop(limit_key, None)
        else:
            st.session_state[limit_key] = limit + PAGE_ROW_COUNT

    data = {"columns": visible_columns, "scale": RISK_GRADIENT, "sort": sort, "footer": footer}
    mount_component("clients", data, key, handle_event, style=read_ui_asset("clients.css"))


def read_first_rows(
    clients: pd.DataFrame | LazyTable, sort: str, limit: int, policy: SuppressionPolicy
) -> tuple[pd.DataFrame, int | None]:
    """Return the first `limit` rows by `sort`, marked by `policy`, and the list's row count.

    A `sort` that names no column is ignored.
    """
    row_count: int | None
    if isinstance(clients, LazyTable):
        table = clients.read_rows(None if sort else limit + 1)
        row_count = len(table) if sort or len(table) <= limit else clients.row_count
    else:
        table, row_count = clients, len(clients)

    def mark_clients(rows: pd.DataFrame) -> pd.DataFrame:
        return rows if "suppression_reason" in rows else policy.mark_clients(rows)

    column = sort.removeprefix("-")
    if column == "suppression_reason":
        table = mark_clients(table)
    if column in table:
        table = table.iloc[select_first_rows(table[column], sort != column, limit)]
    return mark_clients(table.head(limit)), row_count


def _infer_column(name: str, values: pd.Series) -> DisplayColumn | None:
    label = format_column_label(name)
    if values.dtype.kind == "b":
        return DisplayColumn(label, lambda flag: "Yes" if flag else "") if values.any() else None
    return (
        DisplayColumn(label, format_count, "number")
        if values.dtype.kind in "iuf"
        else DisplayColumn(label)
    )


def _serialize_column(values: pd.Series, column: DisplayColumn, currency: str) -> dict[str, Any]:
    if column.kind == "money":
        column = replace(
            column, formatter=partial(column.formatter, currency=currency), kind="number"
        )
    cells = values.to_numpy(object, na_value=None).tolist()
    return {
        "name": values.name,
        "title": column.label,
        "help": column.help,
        "kind": column.kind,
        "texts": [None if cell is None else column.formatter(cell) for cell in cells],
        "values": cells if column.kind == "risk" else None,
    }
