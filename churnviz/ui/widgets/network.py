"""Interactive network view, in which a click selects a client."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import networkx as nx
import streamlit as st

from churnviz.charts.asset_files import read_asset
from churnviz.charts.network import build_drawing, render_offline_page, to_graph, to_graphml
from churnviz.data.timestamps import format_date, format_iso_date
from churnviz.formatting import format_list, format_quantity
from churnviz.graph.layout import NodePositions, compute_layout
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.widgets.components import get_library_url, mount_component
from churnviz.ui.widgets.downloads import render_download
from churnviz.workspace.queries.subgraph import Subgraph, SubgraphOptions
from churnviz.workspace.queries.value import select_value_measure
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy

MAX_CACHED_LAYOUTS = 20
MAX_EXPORTED_NODES = 50_000
"""networkx holds an export in memory, so a larger network is offered only as a client list."""

get_cached_value_measure = cache_per_run(select_value_measure)


def render_network(
    run: Run,
    build_subgraph: Callable[[SubgraphOptions], Subgraph],
    options: SubgraphOptions,
    subgraph: Subgraph,
    *,
    layout_key: str,
    title: str,
    file_stem: str,
    key: str,
    on_select: Callable[[str], None],
) -> Callable[[], None]:
    """Render `subgraph`, and return a function that renders its download buttons.

    `subgraph` is the cached result of `build_subgraph(options)`. Downloads call that function
    without a limit. Node positions are stable for the same `layout_key`.
    """
    kinds = run.manifest.about.link_kinds

    def build_graph(subgraph: Subgraph) -> nx.MultiDiGraph:
        """Build the graph with the current contact status. Each download calls it again."""
        nodes = SuppressionPolicy.from_run(run).mark_clients(subgraph.nodes)
        return to_graph(replace(subgraph, nodes=nodes), kinds)

    def build_component_data(graph: nx.MultiDiGraph) -> dict[str, Any]:
        drawing_data = build_drawing(graph, positions, kinds, options.value)
        return drawing_data | {"subject": layout_key, "description": title}

    graph = build_graph(subgraph)
    positions = _update_layout(graph, f"{run.id}:{layout_key}")
    data = build_component_data(graph) | {"library": get_library_url("pyvis")}
    mount_component(
        "network",
        data,
        key,
        on_select,
        script=read_asset("network.js"),
        style=read_asset("network.css"),
    )

    def build_graphml() -> bytes:
        graph = build_graph(build_subgraph(replace(options, limit=None)))
        graph.graph["note"] = _describe_export(run, options)
        return to_graphml(graph, positions)

    def build_html() -> str:
        graph = build_graph(subgraph)
        note = (
            f"{_describe_export(run, options)} The picture shows {subgraph.drawn_count:,} of "
            f"{len(subgraph.all_nodes):,}, and the table lists all of them."
        )
        nodes = SuppressionPolicy.from_run(run).mark_clients(subgraph.all_nodes)
        return render_offline_page(build_component_data(graph), title, note, nodes)

    def render_downloads() -> None:
        if len(subgraph.all_nodes) > MAX_EXPORTED_NODES:
            st.caption("Too large for a network file: download the list below.")
            return
        name = f"network-{file_stem}-{format_iso_date(subgraph.date)}"
        render_download("GraphML", build_graphml, f"{name}.graphml")
        render_download("HTML", build_html, f"{name}.html")

    return render_downloads


def describe_omissions(subgraph: Subgraph, order_label: str) -> str:
    """Return what the drawing of `subgraph` leaves out, or "" if it is complete."""
    drawn_count, all_count = subgraph.drawn_count, len(subgraph.all_nodes)
    sentences = []
    if drawn_count < all_count:
        text = f"Drawing {drawn_count:,} of {all_count:,}: {order_label} first"
        has_paths = bool(subgraph.nodes["hop"].max() > 1)
        sentences.append(text + ", with the contacts that lead to them" * has_paths + ".")
    counts = {"weaker tie": subgraph.hidden_edge_count, "product": subgraph.hidden_product_count}
    if hidden := [format_quantity(count, noun) for noun, count in counts.items() if count]:
        sentences.append(f"Not drawn: {format_list(hidden)}.")
    return " ".join(sentences)


def _describe_export(run: Run, options: SubgraphOptions) -> str:
    manifest = run.manifest
    kinds = [manifest.about.link_kinds[kind] for kind in options.kinds]
    return (
        f"{manifest.about.name}, as of {format_date(options.date)}."
        + f" Link kinds: {', '.join(kinds)}." * bool(kinds)
        + f" Minimum strength: {options.min_strength:,}." * (options.min_strength > 1)
        + f" Risk is the chance that a client {manifest.rule.description}."
        + " The data is simulated." * manifest.about.simulated
    )


def _update_layout(graph: nx.MultiDiGraph, layout_key: str) -> NodePositions:
    layouts: dict[str, NodePositions] = st.session_state.setdefault("network_places", {})
    cached_positions = layouts.pop(layout_key, {})
    centre = next((key for key, hop in graph.nodes(data="hop") if hop == 0), None)
    positions = compute_layout(nx.Graph(graph), cached_positions, centre)
    layouts[layout_key] = cached_positions | positions
    for stale_key in list(layouts)[:-MAX_CACHED_LAYOUTS]:
        del layouts[stale_key]
    return positions
