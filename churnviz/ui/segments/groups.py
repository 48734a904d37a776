"""The forecast for each group of a client field, such as a branch, a product or a tenure band."""

from typing import Any

import pandas as pd
import streamlit as st

from churnviz.charts.segments import plot_group_risks
from churnviz.formatting import add_currency, format_count, format_percent, format_quantity
from churnviz.ui.segments.filters import add_condition, get_client_index, get_requested_values
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.shell.url_state import bind_to_url
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries.client_fields import FieldFilter
from churnviz.workspace.queries.client_groups import summarize_groups
from churnviz.workspace.queries.flat_table import rank_client_fields
from churnviz.workspace.run import Run

TAB_KEY = "segments_tab"
MAX_BAR_COUNT = 15
_DEFAULT_FIELDS = ("Branch", "Tenure in years", "Years since first seen")

get_ranked_fields = cache_per_run(rank_client_fields)


def render_group_summary(run: Run, field: str, conditions: tuple[FieldFilter, ...]) -> None:
    """Render the headline and tiles by `field`, for a run without hub or peripheral clients."""
    groups, value = get_groups(run, field, conditions), get_client_index(run).value
    if groups.empty:
        render_headline("No client meets these filters.")
        return
    leading = groups.nlargest(3, "leavers")
    first, label = leading.iloc[0], escape_markdown(field)
    render_headline(
        f"Clients with {label} {escape_markdown(first['group'])} are "
        f"{format_percent(first['clients'] / groups['clients'].sum())} of "
        f"{'those filtered' if conditions else 'all'}, and "
        f"{format_percent(first['leavers'] / groups['leavers'].sum())} of the expected leavers.",
        f"{label} is the column that moves the risks most. **Compare groups** has the others.",
    )
    tiles = []
    for _, row in leading.iterrows():
        note = f"{format_count(row['leavers'])} expected leavers ({format_percent(row['risk'])})"
        if value:
            amount = escape_markdown(value.format(row["value_at_risk"]))
            note += value.qualify(f" · {amount} at risk")
        title = f"{label}: **{escape_markdown(row['group'])}**"
        tiles.append(MetricTile(title, format_quantity(row["clients"], "client"), note))
    render_tiles(*tiles)


def render_groups(run: Run, conditions: tuple[FieldFilter, ...]) -> None:
    index = get_client_index(run)
    sources = index.fields.sources
    defaults = [label for label in _DEFAULT_FIELDS if label in sources][:1]
    defaults = defaults if has_data(run, "history") else get_ranked_fields(run)
    options = list(dict.fromkeys([*defaults, *sources, *get_requested_values("group_by")]))
    field = st.selectbox("Compare by", options, width=300, **bind_to_url("group_by"))
    if field is None:
        st.info("The clients of this run have no column to compare by.")
        return
    if field not in sources:
        st.warning(f"This run has no column “{escape_markdown(field)}”. Choose another.")
        return
    groups = get_groups(run, field, conditions)
    if groups.empty:
        return
    charted = groups[groups.index.isin(groups["clients"].nlargest(MAX_BAR_COUNT).index)]

    def open_list(bar: dict[str, Any]) -> None:
        if condition := groups["condition"].get(bar["customdata"]):
            add_condition(condition)
            st.session_state[TAB_KEY] = "Clients"

    caption = "Forecast. Click a bar to list its clients"
    if len(charted) < len(groups):
        caption += f". The chart has the {len(charted)} largest of {len(groups):,} groups"
    if sources[field][0] == "transactions":
        caption += ". A client counts under each product that they have used"
    with st.card("Mean risk of each group", caption=caption):
        st.markdown(_describe_groups(field, charted))
        render_figure(plot_group_risks(charted), "Each group's mean risk", on_click=open_list)
        columns = {
            "group": st.column_config.TextColumn(field),
            "clients": st.column_config.NumberColumn("Clients", format="%,d"),
            "risk": st.column_config.NumberColumn("Mean risk", format="%.1f%%"),
            "leavers": st.column_config.NumberColumn("Expected leavers", format="%,.1f"),
        }
        if value := index.value:
            columns["value_at_risk"] = st.column_config.NumberColumn(
                value.qualify("Value at risk"),
                help=value.explanation,
                format=add_currency("%,.0f", value.currency),
            )
        table = groups.assign(risk=100 * groups["risk"])[list(columns)]
        st.dataframe(table, column_config=columns, hide_index=True)


def _describe_groups(field: str, groups: pd.DataFrame) -> str:
    highest, lowest = (
        f"**{escape_markdown(row['group'])}** ({format_percent(row['risk'], 1)}, "
        f"{format_quantity(row['clients'], 'client')})"
        for _, row in groups.loc[[groups["risk"].idxmax(), groups["risk"].idxmin()]].iterrows()
    )
    if len(groups) == 1:
        return f"There is one group: {highest}."
    return f"By “{escape_markdown(field)}”, risk is highest for {highest} and lowest for {lowest}."


@cache_per_run
def get_groups(run: Run, field: str, conditions: tuple[FieldFilter, ...]) -> pd.DataFrame:
    return summarize_groups(get_client_index(run), field, conditions)
