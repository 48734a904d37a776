"""The "Why it changed" tab."""

from typing import Any

import pandas as pd
import streamlit as st

from churnviz.charts import trends as charts
from churnviz.formatting import format_column_label, format_list, format_percent, format_quantity
from churnviz.retention import trend_text
from churnviz.retention.trend_text import format_rate, format_rate_change
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.trends import controls
from churnviz.ui.trends.churn import plot_rates
from churnviz.ui.trends.clients import open_clients, render_clients
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.text_tables import render_text_table
from churnviz.workspace.run import Run
from churnviz.workspace.trends.attribution import ChangeAttribution, explain_change
from churnviz.workspace.trends.history import read_history
from churnviz.workspace.trends.selection import TrendSelection

get_attribution = cache_per_run(explain_change)


def render_change(run: Run) -> None:
    unit, history = controls.get_unit(), read_history(run)
    periods, latest = history.list_rated_periods(unit), history.find_latest_period(unit)
    if latest is None or len(periods) < 2:
        st.info(f"A comparison takes two {unit}s with a churn rate, and the data has fewer.")
        return
    index = max(periods.index(latest), 1)
    with st.container(horizontal=True):
        first = controls.select_period("From", "trend_from", periods, periods[index - 1])
        second = controls.select_period("To", "trend_to", periods, periods[index])
    if first == second:
        st.info(f"Choose two different {unit}s.")
        return
    before, after = sorted((first, second), key=lambda period: period.first_month)
    attribution = get_attribution(run, before, after)
    st.markdown(
        f"**{escape_markdown(trend_text.describe_change(attribution))}**",
        help="A group stands out if its rate moved by another factor than the other clients’ did, "
        "or its share of the clients moved the total, by more than chance gives among "
        f"{format_quantity(attribution.groups['is_tested'].sum(), 'group')}. That shows where "
        "churn changed, not what caused it.",
    )
    if events := trend_text.describe_events(run, before, after):
        st.markdown(escape_markdown(events))
    if len(attribution.groups):
        _render_groups(run, attribution)
    table = controls.get_churn_table(run, unit)

    def open_churners(point: dict[str, Any]) -> None:
        if (row := point.get("customdata")) in table.index:
            month = table.at[row, "period"].first_month
            open_clients("compared", TrendSelection(kind="churned", month=month, unit=unit))

    render_clients(run, "compared")
    with st.card(f"The two {unit}s, with shocks and campaigns"):
        markers = tuple(trend_text.list_trend_events(run))
        figure = plot_rates(run, unit, None, "count", markers, (before, after))
        render_figure(figure, "The churn rate, with the compared periods", on_click=open_churners)


def _render_groups(run: Run, attribution: ChangeAttribution) -> None:
    options = {format_column_label(name): name for name in attribution.ranked_columns}
    caption = "Click a bar to list the group’s clients who left in " + attribution.after.label
    card = st.card("Each group’s part in the change", caption=caption)
    with card:
        # The key has the periods, so that a new comparison opens on its strongest column.
        key = f"split_{attribution.before.first_month}_{attribution.after.first_month}"
        column = controls.select_option(
            "Split by (strongest evidence first)", key, options, next(iter(options))
        )
    all_groups = attribution.groups[attribution.groups["column"] == column]
    groups = charts.select_largest_effects(all_groups)

    def open_group(point: dict[str, Any]) -> None:
        if (index := point.get("customdata")) in groups.index:
            selection = TrendSelection(
                kind="churned",
                month=attribution.after.first_month,
                unit=attribution.after.unit,
                column=column,
                group=groups.at[index, "group"],
                is_rated=True,
            )
            open_clients("compared", selection)

    with card:
        render_figure(charts.plot_change_effects(groups), "Effects by group", on_click=open_group)
        render_text_table(_format_groups(groups), "Each group in the two periods")
        rate_total, mix_total = all_groups[["rate_effect", "mix_effect"]].sum()
        note = (
            f"Over all {len(all_groups):,} groups, their own rates give "
            f"{format_rate_change(rate_total)} and their shares {format_rate_change(mix_total)}."
        )
        if len(groups) < len(all_groups):
            note += f" The {len(groups)} with the largest effects are shown."
        if excluded := [format_column_label(name) for name in controls.get_excluded_columns(run)]:
            note += f" Not compared, as the models may not read them: {format_list(excluded)}."
        st.caption(escape_markdown(note))


def _format_groups(groups: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (
            row["group"],
            f"{format_rate(row['rate_before'])} to {format_rate(row['rate_after'])}",
            f"{format_percent(row['share_before'], 1)} to {format_percent(row['share_after'], 1)}",
            f"{row['churned_before']:,} to {row['churned_after']:,}",
            format_rate_change(row["rate_effect"] + row["mix_effect"]),
        )
        for row in groups.to_dict("records")
    ]
    return pd.DataFrame(rows, columns=["Group", "Churn a month", "Share", "Left", "Effect"])
