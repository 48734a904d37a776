"""State stored in URL query parameters, and navigation between pages."""

import os
from pathlib import Path
from typing import Any

import streamlit as st

from churnviz import DEFAULT_WORKSPACE
from churnviz.ui.auth.access import get_branches
from churnviz.workspace.scopes.creation import open_scoped_workspace


def get_unscoped_workspace() -> Path:
    """Return the whole workspace. Pages must use `get_workspace`."""
    return Path(os.environ.get("CHURNVIZ_WORKSPACE", DEFAULT_WORKSPACE)).resolve()


def get_workspace() -> Path:
    """Return the workspace, scoped to the user's branches. Pages reach all data through it."""
    workspace, branches = get_unscoped_workspace(), get_branches()
    return workspace if branches is None else open_scoped_workspace(workspace, branches)


def bind_to_url(key: str) -> dict[str, Any]:
    """Return widget arguments that persist the value in URL parameter `key` and across pages."""
    return {"key": key, "bind": "query-params", "persist_state": "session"}


def sync_url_state(page: str) -> None:
    """Reconcile the URL and the session for `page`. Call it before any `get_url_state`.

    The URL of a rendered page always has `run`, and is complete: a parameter that Back or Forward
    removed is cleared. A page switch yields a URL without `run`, which the session completes.
    """
    names = st.session_state.setdefault(f"url_parameters:{page}", {"run", "risk"})
    st.session_state["url_parameters"] = names
    is_complete = "run" in st.query_params
    for name in sorted(names):
        set_url_state(name, st.query_params.get(name, "") if is_complete else get_url_state(name))


def get_url_state(name: str, default: str = "") -> str:
    """Return `name` from the URL, else the session, else `default`, and write it to both."""
    value = st.query_params.get(name) or st.session_state.get(f"recalled:{name}") or default
    set_url_state(name, value)
    return value


def set_url_state(name: str, value: str) -> None:
    st.session_state[f"recalled:{name}"] = value
    st.session_state.get("url_parameters", set()).add(name)
    if not value:
        st.query_params.pop(name, None)
    elif st.query_params.get(name) != value:
        st.query_params[name] = value


def navigate_to(page: str, **url_state: str) -> None:
    """Switch to pages/`page`.py with `url_state` as query parameters. Also works in a callback."""
    for name, value in url_state.items():
        st.session_state[f"recalled:{name}"] = value
    url_state.pop("run", None)  # `sync_url_state` then completes the URL from the session.
    st.switch_page(f"pages/{page}.py", query_params=url_state)


def open_client(client_id: str) -> None:
    navigate_to("client", client=client_id)


def select_run(run_id: str) -> None:
    """Select `run_id` from the next rerun on."""
    set_url_state("run", run_id)
