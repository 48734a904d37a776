"""Custom JavaScript components: figures, client tables and networks.

Streamlit's built-in chart is rebuilt, and drawn several times, whenever its data changes. Its data
grid joins a client's reasons into one paragraph.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import streamlit as st
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from churnviz.charts.asset_files import LIBRARY_PATHS, read_asset, read_library

read_ui_asset = partial(read_asset, package="churnviz.ui")


def mount_component(
    name: str,
    data: dict[str, Any],
    key: str,
    on_select: Callable[[Any], None] | None = None,
    *,
    script: str = "",
    style: str = "",
) -> None:
    """Run assets/`name`.js on `data`. `on_select` receives the clicked value before the rerun."""
    # Register on each use: the server's registry may be created after this module is imported.
    component = st.components.v2.component(
        f"churnviz_{name}",
        html=f'<div class="{name}"></div>',
        css=style or None,
        js="\n".join([read_ui_asset("library.js"), script, read_ui_asset(f"{name}.js")]),
        isolate_styles=False,  # Plotly keeps its styles in the document.
    )
    key = f"{name}:{key}".replace("_", "%5F")  # Streamlit refuses two underscores in a row.

    def handle_selection() -> None:
        if on_select is not None and (selection := st.session_state[key]["selection"]) is not None:
            on_select(selection)

    component(data=data, key=key, on_selection_change=handle_selection)


@cache
def get_library_url(package: str) -> str:
    """Return a page-relative URL, versioned so that browsers can cache the file."""
    return f"libraries/{package}-{version(package)}.js"


def build_library_routes() -> list[Route]:
    """Build routes that serve the installed packages' JavaScript libraries, which hold no data."""
    base = f"/{st.get_option('server.baseUrlPath').strip('/')}".rstrip("/")

    def build_route(package: str) -> Route:
        def serve_library(_: Request) -> Response:
            headers = {"Cache-Control": "public, max-age=31536000, immutable"}
            return Response(read_library(package), headers=headers, media_type="text/javascript")

        return Route(f"{base}/{get_library_url(package)}", serve_library)

    return [build_route(package) for package in LIBRARY_PATHS]
