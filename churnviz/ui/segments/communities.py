"""Communities tab: the community map, community details and hubs."""

from functools import partial
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from churnviz.charts.communities import plot_community_map
from churnviz.formatting import format_count, format_percent, format_quantity
from churnviz.graph.segments import SegmentThresholds
from churnviz.ui.segments.paper_rates import render_paper_rates
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, render_missing_file, render_tiles
from churnviz.ui.shell.url_state import bind_to_url, get_url_state, open_client, set_url_state
from churnviz.ui.widgets.downloads import render_list_download
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.network import describe_omissions, get_cached_value_measure, render_network
from churnviz.ui.widgets.tables import DisplayColumn, build_money_column, render_client_table
from churnviz.workspace.documents.network import SpreadAnalysis
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries import communities as queries
from churnviz.workspace.queries.subgraph import SubgraphOptions, build_community_network
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import ContactCounts, SuppressionPolicy

MAX_COMMUNITY_COUNT = 200
SIZE_LABELS = {
    "clients": "Clients",
    "leavers": "Expected leavers",
    "value_at_risk": "Value at risk",
}

get_communities = cache_per_run(queries.summarize_communities)
_get_members = cache_per_run(queries.query_community_members, max_entries=8)
get_hubs = cache_per_run(queries.rank_hubs, max_entries=8)
_get_network = cache_per_run(build_community_network)


def render_communities(run: Run, thresholds: SegmentThresholds) -> None:
    """Render the tab. `thresholds` defines the hubs."""
    communities = get_communities(run, get_cached_value_measure(run))
    if not has_data(run, "links"):
        render_missing_file(run, "links", "see communities and hubs")
    elif communities.empty:
        st.info("No client has a contact today.", icon=":material/info:")
    elif (selected := _get_selected_community(communities)) is not None:
        _render_community(run, selected)
        return
    else:
        _render_map(run, communities)
        _render_hubs(run, thresholds)
    if not run.is_scoped and (paper_rates := SpreadAnalysis.read(run).paper_rates):
        render_paper_rates(paper_rates)


def _get_selected_community(communities: pd.DataFrame) -> dict[str, Any] | None:
    """Return the row for the URL parameter `community`. Warn if the run has no such number."""
    number = get_url_state("community")
    if not number:
        return None
    rows = communities[communities["number"].astype(str) == number]
    if rows.empty:
        st.warning(f"This run has no community “{escape_markdown(number)}”. Showing all of them.")
    return next(iter(rows.to_dict("records")), None)


def _select_community(number: int | str | None) -> None:
    set_url_state("community", str(number or "").strip())


def _render_map(run: Run, communities: pd.DataFrame) -> None:
    caption = (
        f"{format_quantity(communities['clients'].sum(), 'client')} in "
        f"{format_quantity(len(communities), 'community', 'communities')}. Click one to open it."
    )
    if len(communities) > MAX_COMMUNITY_COUNT:
        caption += f" The map shows the largest {MAX_COMMUNITY_COUNT}: type any other's number."
    with st.card("Map of communities", caption=caption):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            size_column = st.segmented_control(
                "Size by",
                [name for name in SIZE_LABELS if communities[name].notna().any()],
                default="clients",
                required=True,
                format_func=SIZE_LABELS.__getitem__,
                **bind_to_url("community_size"),
            )
            st.space("stretch")
            labels = _build_labels(communities.nlargest(MAX_COMMUNITY_COUNT, size_column))
            st.selectbox(
                "Open a community",
                labels,
                None,
                format_func=lambda number: labels.get(number, number),
                accept_new_options=len(labels) < len(communities),
                key="open_community",
                on_change=lambda: _select_community(st.session_state["open_community"]),
                width=360,
            )
        render_figure(
            _plot_map(run, size_column),
            "One disc for each community, coloured by mean risk",
            on_click=lambda point: _select_community(int(point["customdata"][0])),
        )


def _build_labels(communities: pd.DataFrame) -> dict[int, str]:
    return {
        row.number: f"{row.number}: {format_quantity(row.clients, 'client')}, "
        f"mean risk {format_percent(row.risk)}"
        for row in communities.itertuples()
    }


@cache_per_run
def _plot_map(run: Run, size_column: str) -> go.Figure:
    value = get_cached_value_measure(run)
    communities = get_communities(run, value).nlargest(MAX_COMMUNITY_COUNT, size_column)
    edges = queries.query_community_edges(run, communities)
    return plot_community_map(communities, edges, size_column, value)


def _render_community(run: Run, summary: dict[str, Any]) -> None:
    community, value = int(summary["community"]), get_cached_value_measure(run)
    name, file_stem = f"Community {summary['number']}", f"community-{summary['number']}"
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            "All communities",
            icon=":material/arrow_back:",
            on_click=_select_community,
            args=(None,),
        )
        st.subheader(name, anchor=False)
    render_tiles(
        MetricTile("Clients", format_count(summary["clients"])),
        MetricTile("Mean risk", format_percent(summary["risk"])),
        MetricTile(
            value.qualify("Value at risk"),
            escape_markdown(value.format(summary["value_at_risk"])),
            help=escape_markdown(value.explanation),
        )
        if value
        else None,
        MetricTile("Ties that stay inside", format_percent(summary["internal_share"])),
    )

    options = SubgraphOptions(run.manifest.as_of, value)
    subgraph = _get_network(run, community, options)
    members = _get_members(run, community, value)
    with st.container(border=True):
        heading = st.container(horizontal=True, vertical_alignment="center")
        omissions = describe_omissions(subgraph, "best connected")
        heading.markdown(
            f"**{format_quantity(len(members), 'member')}.** Click one to open the client."
            + f"  \n:gray[{omissions}]" * bool(omissions),
            width="stretch",
        )
        render_downloads = render_network(
            run,
            partial(build_community_network, run, community),
            options,
            subgraph,
            layout_key=name,
            title=name,
            file_stem=file_stem,
            key="community_graph",
            on_select=open_client,
        )
        with heading:
            render_downloads()
    with st.card("Members", caption="Click a row to open the client"):
        columns = {
            "value_at_risk": build_money_column(value.qualify("Value at risk")) if value else None
        }
        _render_list(run, members, "members", file_stem, columns)


def _render_hubs(run: Run, thresholds: SegmentThresholds) -> None:
    value = get_cached_value_measure(run)
    hubs = get_hubs(run, thresholds, value)
    if hubs.empty:
        return
    metric_label = "value at risk" if value else "expected leavers"
    caption = f"{format_quantity(len(hubs), 'hub')}, by the {metric_label} among their contacts"
    with st.card("Hubs with most at stake around them", caption=caption):
        columns = {
            "leavers_around": DisplayColumn("Contacts expected to leave", format_count, "number"),
            "value_around": build_money_column(
                value.qualify("Value at risk around"), value.explanation
            )
            if value
            else None,
        }
        _render_list(run, hubs, "hubs", "hubs", columns)


def _render_list(
    run: Run, clients: pd.DataFrame, key: str, file_stem: str, columns: dict[str, Any]
) -> None:
    render_client_table(run, clients, key, columns)
    hidden_columns = [column for column, spec in columns.items() if spec is None]
    counts = ContactCounts.from_reasons(
        SuppressionPolicy.from_run(run).get_node_reasons(clients["node"])
    )
    render_list_download(run, lambda: clients.drop(columns=hidden_columns), file_stem, counts)
