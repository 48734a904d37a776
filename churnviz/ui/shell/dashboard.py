"""The shell around every page: sign-in check, navigation and run selection."""

from contextlib import suppress
from pathlib import Path

import streamlit as st

from churnviz.errors import AccessDeniedError, InputError
from churnviz.ui.auth.access import (
    get_branches,
    get_role,
    get_signed_in_actor,
    register_browser,
    render_sign_in,
    render_user,
)
from churnviz.ui.auth.fragments import start_expiry_timer
from churnviz.ui.shell.cache import expire_page_caches
from churnviz.ui.shell.run_errors import render_error
from churnviz.ui.shell.run_picker import render_run_picker
from churnviz.ui.shell.url_state import get_workspace, sync_url_state
from churnviz.ui.widgets.components import read_ui_asset
from churnviz.workspace.actor import set_actor_provider

SECTIONS = {
    "Act": [
        ("overview", "Overview", "space_dashboard"),
        ("trends", "Trends", "trending_up"),
        ("segments", "Segments", "groups"),
        ("simulator", "Simulator", "tune"),
        ("campaigns", "Campaigns", "campaign"),
    ],
    "Explore": [
        ("client", "Client", "person_search"),
        ("network_effects", "Network effects", "hub"),
        ("policy_shocks", "Policy shocks", "bolt"),
        ("live", "Live", "sensors"),
    ],
    "Trust": [("models", "Models", "verified"), ("data", "Data", "database")],
}
SCOPED_PAGES = {
    "overview", "trends", "segments", "simulator", "campaigns", "client", "policy_shocks", "live",
}  # fmt: skip
"""The pages that a user who is limited to some branches may open."""

_LOGO, _ICON, _FRAME_HTML = map(read_ui_asset, ("logo.svg", "mark.svg", "frame.html"))


def render_dashboard(pages_directory: Path) -> None:
    st.set_page_config(page_icon=_ICON, layout="wide", initial_sidebar_state=250)
    denied_titles = {
        title
        for entries in SECTIONS.values()
        for name, title, _ in entries
        if name not in SCOPED_PAGES and get_branches() is not None
    }
    menu = {
        section: [
            st.Page(
                pages_directory / f"{name}.py",
                title=title,
                icon=f":material/{icon}:",
                visibility="hidden" if title in denied_titles else "visible",
            )
            for name, title, icon in entries
        ]
        for section, entries in SECTIONS.items()
    }
    set_actor_provider(get_signed_in_actor)
    is_allowed = get_role() is not None
    page = st.navigation(menu, position="sidebar" if is_allowed else "hidden", expanded=True)
    st.set_page_config(page_title=f"{page.title} · churnviz")
    if not is_allowed:
        render_sign_in()
        return
    register_browser()
    st.session_state["page_title"] = page.title
    sync_url_state(page.url_path)
    st.logo(_LOGO, size="large", icon_image=_ICON)
    try:
        with suppress(AccessDeniedError):  # The run picker reports it, with the sidebar in place.
            expire_page_caches(get_workspace())
        with st.sidebar:
            render_run_picker()
            render_user()
            start_expiry_timer()
            st.html(_FRAME_HTML, unsafe_allow_javascript=True)
        if page.title in denied_titles:
            st.title(page.title, anchor=False)
            raise AccessDeniedError(
                "This page covers all clients, so it takes access to all branches."
            )
        page.run()
    except InputError as error:
        render_error(error)
