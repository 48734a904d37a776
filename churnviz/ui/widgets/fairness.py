"""The fairness of a plan or a campaign's list, by group of each sensitive column."""

from collections.abc import Iterable

import pandas as pd
import streamlit as st

from churnviz.charts.fairness import plot_selection_rates
from churnviz.formatting import format_column_label
from churnviz.ui.shell.url_state import bind_to_url
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.text_tables import render_markdown_table
from churnviz.workspace.fairness import text
from churnviz.workspace.fairness.selection import GroupSelection, SelectionFairness


def render_fairness_flag(fairness: SelectionFairness, subject: str = "The plan") -> None:
    """Render a warning if a group is under four fifths, or else an empty placeholder."""
    placeholder = st.empty()
    if fairness.is_flagged:
        verdict = escape_markdown(text.describe_selection(fairness, subject))
        placeholder.warning(f"**Fairness.** {verdict}", icon=":material/balance:")


def render_selection_fairness(
    fairness: SelectionFairness, currency: str, subject: str = "The plan"
) -> None:
    """Render the details. The verdict is omitted if `render_fairness_flag` shows it."""
    if not fairness.is_flagged:
        st.markdown(escape_markdown(text.describe_selection(fairness, subject)))
    if not fairness.columns or not fairness.action_names:
        return
    columns = {column.column: column for column in fairness.columns}
    column = columns[select_sensitive_column(columns)]
    render_selection_rates(column.column, column.groups, "Who is selected", currency)
    with st.card("Each action", caption="Spend per client is over the whole group"):
        table = text.build_action_table(column, fairness.action_names, currency)
        render_group_table(table, "Each action's share selected and spend, by group")
    st.caption(f"{text.FLAG_NOTE} Shares are of all clients at risk, contactable or not.")


def select_sensitive_column(names: Iterable[str]) -> str:
    """Return the column to show, which the user selects if there are several."""
    if len(options := list(names)) == 1:
        return options[0]
    return st.selectbox(
        "Compare by", options, format_func=format_column_label, width=260, **bind_to_url("trait")
    )


def render_selection_rates(
    name: str, groups: list[GroupSelection], title: str, currency: str | None = None
) -> None:
    with st.card(title, caption="The dotted line is at four fifths of the highest share"):
        render_figure(plot_selection_rates(groups), "The share selected in each group")
        render_group_table(text.build_selection_table(name, groups, currency), title)


def render_group_table(table: pd.DataFrame, alt: str) -> None:
    """Render a table of `workspace.fairness.text`, with each interval below its estimate."""

    def format_cell(cell: str) -> str:
        value, _, interval = cell.partition(" (")
        if "\u00a0to\u00a0" not in interval:
            return escape_markdown(cell)
        return f"{escape_markdown(value)}  \n:gray[:small[{escape_markdown(f'({interval}')}]]"

    labels = [escape_markdown(label) for label in table.columns]
    render_markdown_table(table.map(format_cell).to_numpy().tolist(), labels, alt)
