"""The list of the clients behind a clicked bar or cell. The URL holds the selection."""

import pandas as pd
import streamlit as st
from pydantic import ValidationError

from churnviz.data.timestamps import format_iso_date
from churnviz.errors import InputError
from churnviz.formatting import format_column_label, format_quantity
from churnviz.retention.trend_text import STEP_LABELS
from churnviz.ui.auth.access import check_editor
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import get_url_state, set_url_state
from churnviz.ui.widgets.downloads import render_table_downloads
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.tables import LazyTable, build_money_column, render_client_table
from churnviz.workspace.export import add_export_metadata
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy
from churnviz.workspace.trends.columns import read_margins
from churnviz.workspace.trends.selection import TrendSelection, describe_clients, select_clients

_get_clients = cache_per_run(
    lambda run, text: select_clients(run, TrendSelection.model_validate_json(text)), max_entries=4
)


def open_clients(key: str, selection: TrendSelection) -> None:
    set_url_state(key, selection.to_url_value())


def render_clients(run: Run, key: str) -> None:
    """Render the list that `open_clients` stored in the URL parameter `key`, if any."""
    if not (text := get_url_state(key)):
        return
    try:
        selection, clients = TrendSelection.model_validate_json(text), _get_clients(run, text)
    except ValidationError, InputError:
        st.warning("This run has no such list of clients. Click the chart to open one.")
        return
    measure = read_margins(run)[0]

    def read_rows(limit: int | None) -> pd.DataFrame:
        return describe_clients(run, selection, clients[:limit])

    def build_export() -> pd.DataFrame:
        table = SuppressionPolicy.from_run(run).mark_clients(read_rows(None)).drop(columns="node")
        table = table.assign(is_margin_assumed=measure.is_assumed)
        return add_export_metadata(run, table).drop(columns="risk_means")

    card = st.card(
        escape_markdown(_describe_selection(selection)),
        caption=f"{format_quantity(len(clients), 'client')}. Click a row to open the client",
    )
    with card.header_extras:
        with st.popover("Download list", icon=":material/download:"):
            if check_editor("export client lists"):
                st.markdown(
                    f"**{format_quantity(len(clients), 'client')}.** This is a record, not a "
                    "contact list: `suppression_reason` marks who may not be contacted."
                )
                name = f"clients-{selection.kind}-{format_iso_date(run.manifest.as_of)}"
                render_table_downloads(build_export, name, row_count=len(clients))
        st.button(
            "Close", f"close:{key}", on_click=set_url_state, args=(key, ""), icon=":material/close:"
        )
    if len(clients):
        columns = {
            "annual_margin": build_money_column(measure.label),
            "margin_change": build_money_column("Change in margin"),
        }
        with card:
            render_client_table(run, LazyTable(len(clients), read_rows), key, columns)


def _describe_selection(selection: TrendSelection) -> str:
    period = selection.period
    label = period.label if period else "all months"
    if selection.kind == "reason":
        return f"Ended with the reason “{selection.group}”: {label}"
    if selection.kind == "cohort":
        title = f"Joined in {label}"
        title += f", at the end of {period.shift(selection.age).label}" if period else ""
    elif selection.kind == "at_risk":
        title = f"Observed on day {selection.age:,} of their tenure"
    else:
        title = f"{STEP_LABELS[selection.kind]}: {label}"
    if selection.column is None:
        return title
    return f"{title}, {format_column_label(selection.column)} “{selection.group}”"
