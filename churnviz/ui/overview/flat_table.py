"""The Overview of a flat table, which has no trend and no earlier risks."""

import streamlit as st

from churnviz.charts.overview import plot_backtest
from churnviz.charts.segments import plot_group_risks
from churnviz.formatting import format_percent, format_quantity
from churnviz.ui.segments.groups import MAX_BAR_COUNT, get_ranked_fields
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import bind_to_url, navigate_to
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.tables import LazyTable, render_client_table
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.queries import flat_table, overview
from churnviz.workspace.run import Run

_get_outcomes = cache_per_run(flat_table.summarize_outcomes)
_get_riskiest = cache_per_run(flat_table.query_riskiest_clients, max_entries=8)
_get_backtest = cache_per_run(overview.compute_backtest)


def render_outcomes(run: Run) -> None:
    """Render the observed churn rate by a column, by default the most influential."""
    card = st.card("Who left", caption="Fact: the share of each group in the table that had left")
    if not (fields := get_ranked_fields(run)):
        return
    field = card.selectbox("By", fields, width=300, **bind_to_url("left_by"))
    groups = _get_outcomes(run, field)
    if groups.empty:
        card.info("This file does not say who left.")
        return
    charted = groups[groups.index.isin(groups["clients"].nlargest(MAX_BAR_COUNT).index)]
    with card:
        render_figure(plot_group_risks(charted.assign(risk=charted["rate"])), "Who left, by group")
        rate = (groups["rate"] @ groups["clients"]) / groups["clients"].sum()
        total = format_quantity(groups["clients"].sum(), "client")
        truncation = f" The chart has the {len(charted)} largest of {len(groups):,} groups."
        st.caption(
            f"In all, {format_percent(rate, 1)} of {total} left."
            + truncation * (len(charted) < len(groups))
        )


def render_cross_validation(run: Run) -> None:
    if (backtest := _get_backtest(run)) is None:
        return
    caption = (
        "Who had left, in three lists of a tenth of the clients. Optimistic: measured on held-out "
        "clients of the training table, not on a later period"
    )
    with st.card("Test of the ranking", caption=caption):
        figure = plot_backtest(backtest, ModelComparison.read(run.open_unscoped()).reference.title)
        render_figure(figure, "The share who left, by how the clients were picked")


def render_riskiest(run: Run) -> None:
    card = st.card("The riskiest clients", caption="Click a row to open the client")
    if card.header_extras.button("Filter and export", icon=":material/filter_list:"):
        navigate_to("segments")
    client_count = int(run.sql("SELECT count(*) FROM scores").iloc[0, 0])
    with card:
        clients = LazyTable(client_count, lambda limit: _get_riskiest(run, limit))
        render_client_table(run, clients, "riskiest")
