"""Dashboard entry point. Start it with `churnviz app`, or `streamlit run app.py` in a checkout."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import streamlit as st

from churnviz.ui.auth.middleware import build_middleware
from churnviz.ui.shell.dashboard import render_dashboard
from churnviz.ui.shell.run_errors import handle_script_error
from churnviz.ui.shell.run_picker import get_current_run
from churnviz.ui.shell.url_state import get_unscoped_workspace
from churnviz.ui.warmup import start_default_warmup, start_warmup
from churnviz.ui.widgets.components import build_library_routes


def main() -> None:
    render_dashboard(Path(__file__).parent / "pages")
    if run := get_current_run():
        start_warmup(run)


@asynccontextmanager
async def warm_caches(_app: st.App) -> AsyncIterator[None]:
    start_default_warmup(get_unscoped_workspace())
    yield


app = st.App(
    main,
    lifespan=warm_caches,
    routes=build_library_routes(),
    middleware=build_middleware(),
    on_script_error=handle_script_error,
)
