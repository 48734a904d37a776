"""Fragments that check the user's role. A fragment's rerun skips the shell's check."""

import time
from collections.abc import Callable
from functools import wraps

import streamlit as st

from churnviz.ui.auth.access import get_role, get_session_expiry

EXPIRY_POLL_SECONDS = 60


def authorized_fragment[**P](
    run_every: float | None = None,
) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """Return a decorator like `st.fragment`. Without a role, it reruns the whole app instead."""

    def decorate_function(render: Callable[P, None]) -> Callable[P, None]:
        @wraps(render)
        def render_if_authorized(*arguments: P.args, **options: P.kwargs) -> None:
            if get_role() is None:
                st.rerun()
            render(*arguments, **options)

        return st.fragment(render_if_authorized, run_every=run_every)

    return decorate_function


def start_expiry_timer() -> None:
    """Replace an idle page with the sign-in screen once its OIDC session has expired."""
    if (expires_at := get_session_expiry()) is not None:
        interval = min(max(expires_at - time.time(), 0) + 1, EXPIRY_POLL_SECONDS)
        authorized_fragment(interval)(lambda: None)()
