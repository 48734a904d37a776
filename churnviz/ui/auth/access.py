"""The current user's identity and role, for page scripts."""

import time
from functools import cache

import streamlit as st
from streamlit.errors import StreamlitSecretNotFoundError

from churnviz.errors import InputError
from churnviz.ui.auth.browser_tokens import register_token
from churnviz.ui.auth.oidc import DEFAULT_PROVIDER, get_providers
from churnviz.ui.auth.settings import Role, SignInSettings, parse_sign_in
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.actor import get_os_user
from churnviz.workspace.scopes.definition import hash_branches

VIEWER_MEDIA_TYPE = "application/octet-stream; audience=viewer"
"""Marks a download without client data. The middleware serves all others to editors only."""


def build_media_type(has_client_data: bool, branches: tuple[str, ...] | None) -> str | None:
    """Return the media type that tells the middleware who may fetch a download. None infers it."""
    media_type = None if has_client_data else VIEWER_MEDIA_TYPE
    if branches is None:
        return media_type
    return f"{media_type or 'application/octet-stream'}; branches={hash_branches(branches)}"


@cache
def get_sign_in_settings() -> SignInSettings | None:
    """Read the settings once, so that a running server never falls back to no sign-in."""
    try:
        return parse_sign_in(st.secrets.to_dict())
    except StreamlitSecretNotFoundError as error:
        if error.error_id == "no-secrets-found":
            return None
        raise InputError(str(error)) from None


def get_user_name() -> str:
    """Return the signed-in user's name, or the OS user's if sign-in is not configured."""
    sign_in = get_sign_in_settings()
    if sign_in is None:
        return get_os_user()
    if sign_in.header:
        return st.context.headers.get(sign_in.header) or ""
    return sign_in.get_user_name(st.user.to_dict()) or ""


def get_signed_in_actor() -> str | None:
    """Return the user for `get_actor`, or None if sign-in is not configured.

    Raise InputError if the user has no role. Callbacks run before the shell checks that, and every
    change asks for its actor, so this refuses them all once a session has expired.
    """
    if get_sign_in_settings() is None:
        return None
    if get_role() is None:
        raise InputError("Your session has expired, so nothing was changed. Sign in again.")
    return get_user_name()


def get_role() -> Role | None:
    """Return the user's role: "editor" without sign-in, where only loopback is served."""
    sign_in = get_sign_in_settings()
    return "editor" if sign_in is None else sign_in.get_role(get_user_name())


def get_branches() -> tuple[str, ...] | None:
    """Return the branches that the user is limited to, or None for all."""
    sign_in = get_sign_in_settings()
    if sign_in is None or sign_in.branches is None:
        return None
    return sign_in.get_branches(name) if (name := get_user_name()) else ()


def get_session_expiry() -> float | None:
    """Return the Unix time at which the user's OIDC session ends, or None without one."""
    sign_in, identity = get_sign_in_settings(), st.user.to_dict()
    if sign_in is None or sign_in.header or not identity.get("is_logged_in"):
        return None
    return sign_in.compute_expiry(identity)


def register_browser() -> None:
    """Register the OIDC user's token, so that the middleware authorizes their file transfers."""
    expires_at = get_session_expiry()
    if expires_at and not register_token(st.context.cookies, get_user_name(), expires_at):
        st.logout()  # The browser has no token, and gets one by signing in again.


def is_editor() -> bool:
    """Return whether the user may upload, build, export client lists and change stored state."""
    return get_role() == "editor"


def check_editor(action: str) -> bool:
    """Return `is_editor()`. If False, render the caption "Only editors can `action`." """
    if not is_editor():
        st.caption(f":material/lock: Only editors can {action}.")
    return is_editor()


def render_sign_in() -> None:
    """Render the only screen that a user without a role sees."""
    st.space("large")
    with st.columns([1, 2, 1])[1].container(border=True):
        st.title("churnviz", anchor=False)
        expires_at = get_session_expiry()
        if expires_at is not None and time.time() < expires_at:
            name = escape_markdown(get_user_name() or "This unverified account")
            st.markdown(f"{name} is not on this dashboard's list. Ask whoever runs it to add you.")
            st.button("Sign out", on_click=st.logout)
            return
        is_expired = expires_at is not None
        reason = "Your session has expired." if is_expired else "This dashboard holds client data."
        st.markdown(f"{reason} Sign in to continue.")
        providers = get_providers(st.secrets.get("auth", {}))
        for provider in providers:
            label = "Sign in"
            if len(providers) > 1 and provider != DEFAULT_PROVIDER:
                label += f" with {escape_markdown(provider[:1].upper() + provider[1:])}"
            st.button(
                label, f"sign_in:{provider}", type="primary", on_click=st.login, args=[provider]
            )


def render_user() -> None:
    if get_sign_in_settings() is None:
        return
    st.caption(f":material/account_circle: {escape_markdown(get_user_name())} · {get_role()}")
    if st.user.get("is_logged_in"):
        st.button("Sign out", on_click=st.logout, type="tertiary", icon=":material/logout:")
