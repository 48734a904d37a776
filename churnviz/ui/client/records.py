"""One client's events, products and attributes."""

from typing import Any

import pandas as pd
import streamlit as st

from churnviz.charts.client import plot_client_activity
from churnviz.formatting import add_currency, format_column_label
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import check_data
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries.client import (
    query_activity,
    query_attributes,
    query_products,
)
from churnviz.workspace.queries.client_timeline import MAX_ROWS_PER_TABLE, query_timeline
from churnviz.workspace.run import Run

_get_activity = cache_per_run(query_activity)
_get_timeline = cache_per_run(query_timeline)
_get_products = cache_per_run(query_products)
_get_attributes = cache_per_run(query_attributes)


def render_activity(run: Run, node: int) -> None:
    if not check_data(run, "history", "see what this client did, and when"):
        return
    events = _get_activity(run, node)
    if events.empty:
        st.info("The data holds no event of this client's.")
    elif has_data(run, "activity"):
        render_figure(
            plot_client_activity(events, run.manifest.as_of, run.manifest.currency),
            "The client's events over time",
        )
    _render_timeline(run, node)


def _render_timeline(run: Run, node: int) -> None:
    timeline = _get_timeline(run, node)
    if timeline.rows.empty:
        return
    counts = [
        f"{escape_markdown(table)}: {count:,}"
        + f" (the latest {MAX_ROWS_PER_TABLE:,} are listed)" * (count > MAX_ROWS_PER_TABLE)
        for table, count in timeline.row_counts.items()
    ]
    st.markdown(f"**Timeline**, newest first. {' · '.join(counts)}")
    columns: dict[str, Any] = {
        "time": st.column_config.DatetimeColumn(
            "Time (UTC)", format="D MMM YYYY, HH:mm", width=150
        ),
        "table": st.column_config.TextColumn("Table", width=120),
        "details": st.column_config.TextColumn("Details", width=720),
    }
    st.dataframe(timeline.rows, column_config=columns, hide_index=True, alt="The client's timeline")


def render_products(run: Run, node: int) -> None:
    if not check_data(run, "transactions", "see which products this client uses"):
        return
    product_rows = _get_products(run, node)
    if product_rows.empty:
        st.info(
            "No transaction of this client's names a product. That takes a `product_id` column."
        )
        return
    money_format = add_currency("%,.0f", run.manifest.currency)
    number_column = st.column_config.NumberColumn
    columns: dict[str, Any] = {
        "product": "Product",
        "transactions": number_column("Transactions", format="%,d"),
        "money_in": number_column("Money in", format=money_format, help="Purchases and deposits"),
        "money_out": number_column(
            "Money out", format=money_format, help="Redemptions and withdrawals"
        ),
        "last_used": st.column_config.DateColumn("Last used", format="D MMM YYYY"),
    }
    st.dataframe(product_rows, column_config=columns, hide_index=True, alt="The client's products")


def render_details(run: Run, node: int) -> None:
    if not check_data(run, "clients", "see names, owners, value and any other details here"):
        return
    details = [
        (format_column_label(name), f"{value:,.15g}" if isinstance(value, float) else str(value))
        for name, value in _get_attributes(run, node).items()
    ]
    if details:
        table = pd.DataFrame(details, columns=["Field", "Value"])
        st.dataframe(table, hide_index=True, width=600, alt="The client's details")
    else:
        st.info("The clients file says nothing more about this one.")
