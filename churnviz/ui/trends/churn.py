"""The Trends page's headline, churn rates and waterfall."""

from functools import partial
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from churnviz.charts import trends as charts
from churnviz.data.timestamps import format_iso_date
from churnviz.formatting import add_currency, format_column_label, format_count, format_percent
from churnviz.retention import trend_text
from churnviz.retention.trend_text import TrendEvent, format_rate
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.trends import controls
from churnviz.ui.trends.clients import open_clients, render_clients
from churnviz.ui.widgets.downloads import render_table_downloads
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.run import Run
from churnviz.workspace.trends.columns import read_group_column, read_margins
from churnviz.workspace.trends.flows import build_churn_export
from churnviz.workspace.trends.history import STATUS_LABELS, read_history
from churnviz.workspace.trends.periods import Period, PeriodUnit
from churnviz.workspace.trends.selection import TrendSelection

MAX_PERIOD_COUNT = 60
_MEASURES = {"Clients": "count", "Value": "value"}


def render_summary(run: Run, unit: PeriodUnit) -> None:
    period = read_history(run).find_latest_period(unit)
    if period is None:
        render_headline(trend_text.NO_RATE_TEXT)
        return
    table, value = controls.get_churn_table(run, unit), read_margins(run)[0]
    row = table.set_index("period").loc[period]
    render_headline(
        trend_text.format_headline(table, period),
        f"Counted, not forecast. {trend_text.RATE_DEFINITION} "
        f"{trend_text.describe_exit_dates(run)}",
    )
    net_change = row["closing_count"] - row["opening_count"]
    render_tiles(
        MetricTile(
            "Clients who left",
            format_count(row["churned_count"]),
            f"counted in {period.label}",
            "Clients at the start of a month who left in that month.",
        ),
        MetricTile(
            "Client churn a month",
            format_rate(row["monthly_churn_rate"]),
            f"{format_percent(row['annual_churn_rate'])} a year",
            trend_text.RATE_DEFINITION,
        ),
        MetricTile(
            value.qualify("Value churn a month"),
            format_rate(row["monthly_value_churn_rate"]),
            escape_markdown(
                f"{format_percent(row['annual_value_churn_rate'])} a year; "
                f"{value.format(row['churned_value'])} lost"
            ),
            escape_markdown(f"The same rate, weighted by each client’s {value.note}."),
        )
        if value.basis != "flat"
        else None,
        MetricTile(
            "Clients at the end",
            format_count(row["closing_count"]),
            f"{'+' * int(net_change > 0)}{format_count(net_change)} in {period.label}",
        ),
    )


def render_rates(run: Run) -> None:
    unit, value = controls.get_unit(), read_margins(run)[0]
    with st.container(horizontal=True):
        column = controls.select_column(run)
        measure = "count"
        if value.basis != "flat":
            measure = controls.select_option("Churn of", "trend_measure", _MEASURES, "Clients")
    controls.render_column_caveat(run, column)
    table = controls.get_churn_table(run, unit, column)
    if table.empty:
        return

    def open_churners(point: dict[str, Any]) -> None:
        if (index := point.get("customdata")) in table.index:
            month, group = table.at[index, "period"].first_month, table.at[index, "group"]
            selection = TrendSelection(
                kind="churned", month=month, unit=unit, column=column, group=group
            )
            open_clients("churned", selection)

    caption = f"Click a {'point' if column else 'bar'} to list the clients who left. "
    if (group_count := table["group"].nunique()) > charts.MAX_SERIES_COUNT:
        caption += f"The chart has the {charts.MAX_SERIES_COUNT} largest of {group_count} groups. "
    if table["period"].nunique() > MAX_PERIOD_COUNT:
        caption += f"It shows the last {MAX_PERIOD_COUNT} {unit}s. "
    title = "Client churn" if measure == "count" else value.qualify("Value churn")
    with st.card(
        f"{title} by {unit}", caption=caption + trend_text.describe_incomplete_months(run)
    ):
        events = tuple(trend_text.list_trend_events(run))
        figure = plot_rates(run, unit, column, measure, events)
        render_figure(figure, "The churn rate in each period", on_click=open_churners)
    render_clients(run, "churned")
    _render_table(run, table, unit, column)


def render_waterfall(run: Run) -> None:
    unit, history, value = controls.get_unit(), read_history(run), read_margins(run)[0]
    periods = history.list_periods(unit)
    default = history.find_latest_period(unit) or periods[-1]
    period = controls.select_period(unit.capitalize(), "trend_period", periods, default)
    row = controls.get_churn_table(run, unit).set_index("period").loc[period]
    caption = "Click a step to list its clients. The axis does not start at zero"
    if row["status"] != "complete":
        caption = f"{STATUS_LABELS[row['status']]}. {caption}"

    def open_step(point: dict[str, Any]) -> None:
        if step := point.get("customdata"):
            open_clients("step", TrendSelection(kind=step, month=period.first_month, unit=unit))

    cards = {"count": ("Clients", format_count), "value": (value.label, value.format)}
    if value.basis == "flat":
        del cards["value"]
    for container, (measure, (title, format_amount)) in zip(
        st.columns(len(cards)), cards.items(), strict=True
    ):
        with container, st.card(f"{title} in {period.label}", caption=caption):
            steps = charts.list_waterfall_steps(row, measure)
            figure = charts.plot_flow_waterfall(steps, format_amount)
            render_figure(figure, f"Waterfall: {title}", on_click=open_step)
    render_clients(run, "step")


@partial(cache_per_run, max_entries=32)
def plot_rates(
    run: Run,
    unit: PeriodUnit,
    column: str | None,
    measure: str,
    events: tuple[TrendEvent, ...],
    highlighted: tuple[Period, ...] = (),
) -> go.Figure:
    table = controls.get_churn_table(run, unit, column)
    table = table[table["period"].isin(table["period"].unique()[-MAX_PERIOD_COUNT:])]
    if column:
        sizes = table.groupby("group")["opening_count"].sum()
        table = table[table["group"].isin(sizes.nlargest(charts.MAX_SERIES_COUNT).index)]
        order = {label: i for i, label in enumerate(read_group_column(run, column).labels)}
        table = table.sort_values("group", key=lambda groups: groups.map(order), kind="stable")
    return charts.plot_churn_rates(table, measure, events, highlighted)


def _render_table(run: Run, table: pd.DataFrame, unit: PeriodUnit, column: str | None) -> None:
    value, number = read_margins(run)[0], st.column_config.NumberColumn
    columns = {
        "period": st.column_config.TextColumn(unit.capitalize()),
        **({"group": st.column_config.TextColumn(format_column_label(column))} if column else {}),
        "opening_count": number("Clients at the start", format="%,d"),
        "churned_count": number("Left", format="%,d"),
        "monthly_churn_rate": number("A month", format="%.2f%%"),
        "annual_churn_rate": number("A year", format="%.1f%%"),
    }
    if value.basis != "flat":
        money_format = add_currency("%,.0f", value.currency)
        columns |= {
            "churned_value": number(value.qualify("Value lost"), format=money_format),
            "monthly_value_churn_rate": number("Value, a month", format="%.2f%%"),
            "annual_value_churn_rate": number("Value, a year", format="%.1f%%"),
        }
    columns["status"] = st.column_config.TextColumn("Status")
    rows = table.assign(
        month=[period.first_month for period in table["period"]],
        period=[period.label for period in table["period"]],
        status=table["status"].map(STATUS_LABELS),
        **{name: 100 * table[name] for name in columns if name.endswith("_rate")},
    ).sort_values("month", ascending=False, kind="stable")
    st.dataframe(rows[list(columns)], column_config=columns, hide_index=True, placeholder="–")
    name = f"churn-by-{unit}-{format_iso_date(run.manifest.as_of)}"
    # A column such as a name or a phone number has one client in each group.
    render_table_downloads(lambda: build_churn_export(table), name, has_client_data=bool(column))
