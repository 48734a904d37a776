"""Realized value tab: what finished campaigns cost and retained, beside their plans."""

from functools import partial

import streamlit as st

from churnviz.charts.realized_value import plot_cumulative_net_value
from churnviz.data.timestamps import format_iso_date
from churnviz.formatting import format_range
from churnviz.retention.campaigns import value_text
from churnviz.retention.campaigns.realized_value import (
    RealizedValue,
    ValueTotal,
    measure_realized_value,
)
from churnviz.retention.campaigns.value_workbook import build_value_workbook
from churnviz.retention.currency import MoneyFormatter
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.shell.url_state import get_url_state, set_url_state
from churnviz.ui.widgets.binding import bind_value
from churnviz.ui.widgets.downloads import render_download
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.text_tables import render_text_table
from churnviz.workspace.run import Run

_MAX_MONTH_ROW_COUNT = 12


def render_realized_value(run: Run) -> None:
    value = measure_realized_value(run)
    render_headline(escape_markdown(value_text.describe_realized_value(value)))
    if notes := value_text.list_value_notes(value):
        st.markdown(escape_markdown(" ".join(notes)))
    if value.total is None:
        return
    costed = value.total.select(lambda entry: entry.cost is not None)
    _render_tiles(value, costed or value.total)
    if costed and len({entry.month for entry in costed.entries}) > 1:
        with st.card("Net value so far", caption="By the month in which each campaign began."):
            figure = plot_cumulative_net_value(costed, value.currency)
            render_figure(figure, "Cumulative realized and promised net value")
    with st.card("By action", caption=value_text.METHOD_NOTE):
        render_text_table(value_text.build_action_table(value), "Realized value by action")
    caption = (
        "Measured when the churn window ends, and again at 3, 6 and 12 months. A fall beyond the "
        "ranges means that saved clients left sooner than projected."
    )
    with st.card("By month", caption=caption):
        _render_month_table(value)
    if run.is_quarantined:
        return
    render_download(
        "Workbook with formulas",
        lambda: build_value_workbook(run, value),
        f"realized-value-{format_iso_date(run.manifest.as_of)}.xlsx",
        has_client_data=False,
    )


def _render_month_table(value: RealizedValue) -> None:
    """Render a long table for one action at a time, by default the one with the highest cost."""
    table, totals = value_text.build_month_table(value), value.by_action
    if len(table) > _MAX_MONTH_ROW_COUNT and len(totals) > 1:
        names = {key: total.entries[0].action_name for key, total in totals.items()}
        key = get_url_state("value_action")
        key = key if key in names else max(totals, key=lambda key: totals[key].cost or 0)
        binding = bind_value("value:action", key, partial(set_url_state, "value_action"))
        st.selectbox("Action", names, format_func=names.__getitem__, width=300, **binding)
        table = table[table["Action"] == names[key]].drop(columns="Action")
    render_text_table(table, "Realized value by month")


def _render_tiles(value: RealizedValue, total: ValueTotal) -> None:
    money, net = MoneyFormatter(value.currency), total.net_value
    treated_count = sum(entry.treated_count for entry in total.entries)
    tiles = [
        ("Cost", money.format_short(total.cost), f"{treated_count:,} treated"),
        (
            "Margin retained" + " (assumed margin)" * value.is_margin_assumed,
            money.format_short(total.retained_margin.value),
            f"{money.format_short(total.earned_margin)} earned, the rest projected",
        ),
        (
            "Net value",
            money.format_short(net.value if net else None),
            format_range(net.bounds, money.format_short) if net else "no costs given",
        ),
    ]
    if total.planned_net_value is not None:
        tiles.append(("Plans promised", money.format_short(total.planned_net_value), "forecast"))
    render_tiles(*(MetricTile(label, *map(escape_markdown, texts)) for label, *texts in tiles))
