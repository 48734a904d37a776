"""Plotly figure widget."""

from collections.abc import Callable
from typing import Any

import plotly.graph_objects as go

from churnviz.ui.widgets.components import get_library_url, mount_component

_STYLE = ".figure.clickable .nsewdrag { cursor: pointer; }"


def render_figure(
    figure: go.Figure,
    alt: str,
    *,
    key: str | None = None,
    on_click: Callable[[dict[str, Any]], None] | None = None,
) -> None:
    """Render `figure`. `alt` is its screen reader text and the default `key`.

    `on_click` is called before the rerun with the clicked point's `x`, `y` and `customdata`.
    """
    data = {
        "figure": figure.to_json(validate=False),
        "alt": alt,
        "clickable": on_click is not None,
        "library": get_library_url("plotly"),
    }
    mount_component("figure", data, key or alt, on_click, style=_STYLE)
