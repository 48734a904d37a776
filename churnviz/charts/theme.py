"""Colours and layout defaults for all figures, legible on light and dark backgrounds."""

from functools import cache
from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go

ACCENT = "#3b7dd8"
MUTED = "#8492a6"
FAINT = "rgba(132,146,166,0.25)"
GOOD = "#1a9e8f"
BAD = "#d1495b"
WARM = "#e08a1e"

# Cool hues for segments and warm hues for risk, so that the two are not confused.
SEGMENT_COLOURS = {"hub": "#8e4fc7", "core": "#4c9be8", "peripheral": "#1b8a6b"}
ZERO_LINE = {"zeroline": True, "zerolinecolor": MUTED, "zerolinewidth": 1}
SEGMENT_LABELS = {"hub": "Hubs", "core": "Core", "peripheral": "Peripheral"}

# Lightness decreases monotonically, so the order is preserved under colour blindness.
RISK_SCALE = [
    (0.0, "#f6e3a1"),
    (0.1, "#f7bd5c"),
    (0.3, "#ef8737"),
    (0.6, "#d6452f"),
    (1.0, "#a3173f"),
]
RISK_GRADIENT = f"linear-gradient(90deg, {', '.join(f'{c} {stop:.0%}' for stop, c in RISK_SCALE)})"


def get_risk_colour(risk: float) -> str:
    """Return the colour of `risk` on `RISK_SCALE`, or grey if it is None or NaN."""
    if risk is None or np.isnan(risk):
        return MUTED
    return _interpolate_colour(round(risk * 200))


def to_rgba(colour: str, opacity: float = 0.18) -> str:
    return "rgba({},{},{},{})".format(*_parse_rgb(colour), opacity)


def escape_text(text: object) -> str:
    """Escape user text for a label or tooltip, where Plotly interprets HTML and %{templates}."""
    return escape(str(text), quote=False).replace("%", "&#37;").replace("$", "&#36;")


def create_figure(*traces: Any, height: int = 320, **layout: Any) -> go.Figure:
    """Create a figure. `layout` accepts `xaxis_title=` keys; ui/assets/figure.js adds the theme."""
    # Plotly's default template is slow to copy.
    template = {"layout": {"colorway": [ACCENT, WARM, GOOD, "#9a62d0", BAD, MUTED]}}
    return go.Figure(list(traces), layout={"template": template, "height": height, **layout})


@cache
def _interpolate_colour(half_percent: int) -> str:
    stops = [stop * 200 for stop, _ in RISK_SCALE]
    channels = zip(*(_parse_rgb(colour) for _, colour in RISK_SCALE), strict=True)
    return "#" + "".join(
        f"{round(np.interp(half_percent, stops, values)):02x}" for values in channels
    )


def _parse_rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))
