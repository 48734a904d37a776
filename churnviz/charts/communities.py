"""A map of the whole network, with one disc per community."""

from html import escape

import networkx as nx
import numpy as np
import pandas as pd
import plotly.graph_objects as go

from churnviz.charts.theme import FAINT, MUTED, RISK_SCALE, create_figure
from churnviz.formatting import format_percent, format_quantity
from churnviz.graph.layout import pack_circles
from churnviz.workspace.queries.value import ValueMeasure

WIDTH, HEIGHT = 860, 430
MAX_DIAMETER = 110
LINKS_PER_COMMUNITY = 2


def plot_community_map(
    communities: pd.DataFrame, links: pd.DataFrame, size_column: str, value: ValueMeasure | None
) -> go.Figure:
    """Plot area by `size_column` and colour by mean risk, with lines for the strongest links."""
    links = links.head(LINKS_PER_COMMUNITY * links["high"].nunique())
    graph = nx.Graph()
    graph.add_nodes_from(communities["community"])
    graph.add_edges_from(zip(links["low"], links["high"], strict=True))
    amounts = communities[size_column].to_numpy(float)
    radii = np.maximum(np.sqrt(amounts / max(amounts.max(), 1e-9)), 0.08)
    positions = pack_circles(graph, dict(zip(graph, 1.25 * radii + 0.04, strict=True)))
    x, y = np.array(list(positions.values())).T
    spans = [((axis - radii).min() - 0.1, (axis + radii).max() + 0.1) for axis in (x, y)]
    pixels = min(WIDTH / np.ptp(spans[0]), HEIGHT / np.ptp(spans[1]), MAX_DIAMETER / 2)
    ends = np.array(
        [(positions[a], positions[b], (np.nan, np.nan)) for a, b in graph.edges]
    ).reshape(-1, 2)
    # Without the cap, one tiny community of high risk would give all others the same colour.
    mean_risk = np.average(communities["risk"], weights=communities["clients"])
    max_risk = max(min(float(communities["risk"].max()), 3 * float(mean_risk)), 0.01)
    hidden = {"visible": False}
    return create_figure(
        go.Scatter(x=ends[:, 0], y=ends[:, 1], mode="lines", line_color=FAINT, hoverinfo="skip"),
        go.Scatter(
            x=x,
            y=y,
            mode="markers+text",
            text=np.where(radii * pixels >= 12, communities["number"], ""),
            textfont={"color": "#17233a", "size": 11},
            customdata=communities[["number"]].to_numpy().tolist(),
            hovertext=[_format_tooltip(row, value) for row in communities.to_dict("records")],
            hoverinfo="text",
            marker={
                "size": np.maximum(2 * radii * pixels, 5),
                "color": communities["risk"],
                "colorscale": [colour for _, colour in RISK_SCALE[:-1]],
                "cmin": 0,
                "cmax": max_risk,
                "opacity": 1,
                "line": {"color": MUTED, "width": 0.5},
                "colorbar": {"title": "Mean risk", "tickformat": ".1~%", "thickness": 10},
            },
        ),
        height=HEIGHT + 16,
        meta={"map_size": [pixels * np.ptp(span) for span in spans]},  # Read by figure.js.
        showlegend=False,
        xaxis={**hidden, "range": spans[0]},
        yaxis={**hidden, "range": spans[1]},
    )


def _format_tooltip(row: dict[str, float], value: ValueMeasure | None) -> str:
    lines = [
        f"<b>Community {row['number']}</b>",
        f"{format_quantity(row['clients'], 'client')}, mean risk {format_percent(row['risk'])}",
        f"{format_percent(row['internal_share'])} of its ties stay inside",
    ]
    if value:
        lines.append(
            f"{value.qualify('Value at risk')}: {escape(value.format(row['value_at_risk']))}"
        )
    return "<br>".join(lines)
