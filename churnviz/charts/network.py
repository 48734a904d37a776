"""Converts a neighbourhood to a networkx graph, a vis-network drawing and export files."""

import io
import json
import math
import re
from typing import Any

import networkx as nx
import pandas as pd
from pyvis.network import Network

from churnviz.charts.asset_files import load_template, read_asset, read_library
from churnviz.charts.theme import ACCENT, GOOD, MUTED, RISK_GRADIENT, get_risk_colour
from churnviz.data.timestamps import format_date, format_iso_date, to_seconds
from churnviz.formatting import format_count, format_percent, format_quantity, truncate_label
from churnviz.graph.layout import NodePositions
from churnviz.workspace.queries.subgraph import Subgraph
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.suppression import REASON_LABELS

PIXELS_PER_UNIT = 52
MAX_LABELLED_NODES = 60
"""With more nodes than this, ids appear only on zooming in."""
MAX_DATED_EXITS = 14
"""The dates of exits older than this many appear only on zooming in."""
CHURNED_COLOUR = "#5b667a"
PRODUCT_COLOUR = "#7fa6a0"
KIND_COLOURS = (ACCENT, "#9a62d0", GOOD, "#c2699b", "#8a8f2f")

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def to_graph(neighbourhood: Subgraph, kinds: list[str]) -> nx.MultiDiGraph:
    """Build a graph with one edge per direction and link kind, omitting missing attributes.

    Node keys are `c:` or `p:` and an id, so a client and a product never collide.
    """
    graph = nx.MultiDiGraph(date=format_iso_date(neighbourhood.date))
    keys = {}
    for person in neighbourhood.nodes.to_dict("records"):
        key = keys[person["node"]] = f"c:{person['client_id']}"
        churned_at = person["left_at"]
        attrs = {name: person[name] for name in ("name", "hop", "risk", "segment", "value")}
        attrs["suppression_reason"] = person.get("suppression_reason")
        attrs["left_on"] = None if pd.isna(churned_at) else format_iso_date(churned_at)
        graph.add_node(
            key,
            label=person["client_id"],
            type="outsider" if person["outsider"] else "client",
            **{name: value for name, value in attrs.items() if pd.notna(value)},
        )
    former = set(neighbourhood.nodes.loc[neighbourhood.nodes["former"], "node"])
    for node, contact, kind, sent, received, _ in neighbourhood.edges.to_numpy().tolist():
        ended = node in former or contact in former
        for source, target, links in ((node, contact, sent), (contact, node, received)):
            if links:
                name = kinds[kind] if kinds else "link"
                graph.add_edge(keys[source], keys[target], kind=name, strength=links, ended=ended)
    for node, product, transactions in neighbourhood.holdings.itertuples(index=False):
        graph.add_node(f"p:{product}", label=product, type="product")
        graph.add_edge(keys[node], f"p:{product}", kind="product", strength=transactions)
    return graph


def build_drawing(
    graph: nx.MultiDiGraph, positions: NodePositions, kinds: list[str], measure: ValueMeasure | None
) -> dict[str, Any]:
    """Return the data that assets/network.js draws. Every string in it is displayed as text."""
    network = Network(directed=True)
    values = [value for _, value in graph.nodes(data="value") if value]
    median_value = float(pd.Series(values).median()) if values else None
    exits = {key: date for key, date in graph.nodes(data="left_on") if date}
    older_exits = set(sorted(exits, key=exits.__getitem__)[:-MAX_DATED_EXITS])
    for key, attrs in graph.nodes(data=True):
        x, y = (round(PIXELS_PER_UNIT * coordinate) for coordinate in positions[key])
        style = _build_node_style(attrs, median_value, is_crowded=len(graph) > MAX_LABELLED_NODES)
        if key in older_exits:
            style["isLabelHidden"] = attrs["hop"] > 0
        network.add_node(key, x=x, y=y, title=_format_tooltip(attrs, measure), **style)

    colours = dict(zip(kinds, KIND_COLOURS, strict=False))
    pairs: dict[tuple[str, str], list[tuple[str, dict[str, Any]]]] = {}
    for source, target, attrs in graph.edges(data=True):
        pairs.setdefault((min(source, target), max(source, target)), []).append((source, attrs))
    for (first, second), links in pairs.items():
        style = _build_edge_style(graph, first, second, links, colours)
        network.add_edge(first, second, id=json.dumps([first, second]), **style)
    legend = _build_legend(graph, colours, measure.label if measure and values else None)
    return {"nodes": network.nodes, "edges": network.edges, "legend": legend}


def to_graphml(graph: nx.MultiDiGraph, positions: NodePositions) -> bytes:
    """Serialise `graph` for Gephi, Cytoscape or networkx.

    `positions` become `x` and `y` if they cover every node. Otherwise the reader lays it out.
    """
    positioned = graph.copy()
    for key, (x, y) in positions.items() if len(positions) == len(graph) else ():
        positioned.nodes[key].update(x=PIXELS_PER_UNIT * x, y=-PIXELS_PER_UNIT * y)
    # networkx numbers edges within each pair, but GraphML requires ids unique in the file.
    for index, (_, _, attrs) in enumerate(positioned.edges(data=True)):
        attrs["id"] = f"e{index}"
    buffer = io.BytesIO()
    nx.write_graphml_xml(positioned, buffer, named_key_ids=True, edge_id_from_attribute="id")
    return _INVALID_XML_CHARACTERS.sub("\ufffd", buffer.getvalue().decode()).encode()


def render_offline_page(drawing: dict[str, Any], title: str, note: str, nodes: pd.DataFrame) -> str:
    """Return a self-contained HTML page with `drawing` above a table of `nodes`."""
    columns = {
        "Client": nodes["client_id"],
        "Name": nodes["name"],
        "Hops away": nodes["hop"] if nodes["hop"].max() > 1 else None,
        "Risk": nodes["risk"].map(format_percent, na_action="ignore"),
        "Left on": nodes["left_at"].map(format_date, na_action="ignore"),
        "Contact status": nodes["suppression_reason"]
        .map(REASON_LABELS)
        .mask(nodes["outsider"], "Not a client"),
    }
    table = pd.DataFrame(columns).dropna(axis="columns", how="all").astype(object).fillna("")
    script = f"{read_library('pyvis')};\n{read_asset('network.js')}"
    return load_template("network.html").render(
        title=title,
        note=note,
        drawing=drawing,
        table=table,
        style=read_asset("network.css"),
        script=script,
    )


def _build_node_style(
    attrs: dict[str, Any], median_value: float | None, is_crowded: bool
) -> dict[str, Any]:
    size = 12.0
    if median_value and "value" in attrs:
        size = min(max(12 * math.sqrt(attrs["value"] / median_value), 7), 24)
    style = {"label": truncate_label(attrs["label"]), "shape": "dot", "size": round(size, 1)}
    colour, is_prominent = get_risk_colour(attrs.get("risk", math.nan)), False
    if attrs["type"] == "product":
        style["shape"], colour, is_prominent = "square", PRODUCT_COLOUR, True
    elif attrs["type"] == "outsider":
        style |= {"shape": "triangle", "size": 8}
    elif "left_on" in attrs:
        exit_label = f"left {format_date(to_seconds(attrs['left_on']))}"
        style["label"] = (
            exit_label if is_crowded and attrs["hop"] else f"{style['label']}\n{exit_label}"
        )
        style["shape"], style["size"], colour, is_prominent = "diamond", 15, CHURNED_COLOUR, True
    is_centre = attrs.get("hop") == 0
    return style | {
        "color": colour,
        "centre": is_centre,
        "isLabelHidden": is_crowded and not (is_prominent or is_centre),
        "client": None if attrs["type"] == "product" else attrs["label"],
    }


def _format_tooltip(attrs: dict[str, Any], measure: ValueMeasure | None) -> str:
    lines = [attrs["label"], attrs.get("name")]
    if attrs["type"] != "client":
        lines.append("A product" if attrs["type"] == "product" else "Not a client")
    elif "risk" in attrs:
        lines.append(f"Risk {format_percent(attrs['risk'])} · {attrs['segment']}")
    elif "left_on" in attrs:
        lines.append(f"Left on {format_date(to_seconds(attrs['left_on']))}")
    else:
        lines.append("Not scored at this date")
    if attrs["type"] == "client" and "suppression_reason" in attrs:
        lines.append(f"Today: {REASON_LABELS[attrs['suppression_reason']].lower()}")
    if measure and "value" in attrs:
        lines.append(f"{measure.label}: {measure.format(attrs['value'])}")
    return "\n".join(filter(None, lines))


def _build_edge_style(
    graph: nx.MultiDiGraph,
    first: str,
    second: str,
    links: list[tuple[str, dict[str, Any]]],
    colours: dict[str, str],
) -> dict[str, Any]:
    """Style one line per pair, coloured by its rarest link kind so that this stays visible."""
    first_node, second_node = graph.nodes[first], graph.nodes[second]
    strength = sum(attrs["strength"] for _, attrs in links)
    if second_node["type"] == "product":
        tooltip = (
            f"{first_node['label']}: {format_quantity(strength, 'transaction')} in "
            f"{second_node['label']}"
        )
        colour = {"color": PRODUCT_COLOUR, "opacity": 0.8 if first_node["hop"] == 0 else 0.2}
        return {"title": tooltip, "arrows": "", "width": 1, "color": colour}
    names = {
        first: f"{first_node['label']} → {second_node['label']}",
        second: f"{second_node['label']} → {first_node['label']}",
    }
    senders = {source for source, _ in links}
    kind = min((attrs for _, attrs in links), key=lambda attrs: attrs["strength"])["kind"]
    opacity = (
        0.55
        if first_node["hop"] != second_node["hop"] or len(graph) <= MAX_LABELLED_NODES
        else 0.25
    )
    return {
        "title": "\n".join(
            f"{names[source]}: {attrs['kind']} × {format_count(attrs['strength'])}"
            for source, attrs in links
        ),
        "arrows": {"to": first in senders, "from": second in senders},
        "width": round(min(0.8 + 0.7 * math.log2(strength), 5), 1),
        "dashes": links[0][1]["ended"],
        "color": {"color": colours.get(kind, MUTED), "opacity": opacity},
    }


def _build_legend(
    graph: nx.MultiDiGraph, colours: dict[str, str], value_label: str | None
) -> list[dict[str, str]]:
    entries = [("scale", RISK_GRADIENT, "Risk, 0 to 100%")]
    if value_label:
        entries.append(("size", MUTED, f"Size: {value_label.lower()}"))
    entries.append(("diamond", CHURNED_COLOUR, "Has left"))
    types = {kind for _, kind in graph.nodes(data="type")}
    if "outsider" in types:
        entries.append(("triangle", MUTED, "Not a client"))
    if "product" in types:
        entries.append(("square", PRODUCT_COLOUR, "Product"))
    links = [attrs for *_, attrs in graph.edges(data=True) if "ended" in attrs]
    kinds = {attrs["kind"] for attrs in links}
    entries += [("line", colour, kind) for kind, colour in colours.items() if kind in kinds]
    if kinds - set(colours):
        entries.append(("line", MUTED, "Other links" if colours else "Link"))
    if any(attrs["ended"] for attrs in links):
        entries.append(("dashes", MUTED, "Ended with an exit"))
    if links:
        entries.append(("none", "", "Thicker: more links"))
    return [dict(zip(("symbol", "colour", "text"), entry, strict=True)) for entry in entries]
