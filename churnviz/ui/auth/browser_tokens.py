"""Cookie tokens that identify the OIDC user of an HTTP request.

Streamlit exposes the identity only to page scripts (`st.user`). So the middleware sets a random
token at each sign-in and sign-out, the script registers its user under that token, and the
middleware looks the token up on file downloads and uploads.
"""

import secrets
import time
from collections.abc import Mapping

import streamlit as st

from churnviz.ui.auth.settings import COOKIE_LIFETIME_HOURS

TOKEN_LIFETIME_SECONDS = COOKIE_LIFETIME_HOURS * 3_600

_users_by_token: dict[str, tuple[str, float]] = {}
"""The user name and the expiry time of each registered token."""


def rotate_token(cookies: Mapping[str, str]) -> str:
    """Revoke the token in `cookies`, and return a Set-Cookie header value with a new one."""
    cookie_name = _get_cookie_name()
    _users_by_token.pop(cookies.get(cookie_name, ""), None)
    return (
        f"{cookie_name}={secrets.token_urlsafe(32)}; Max-Age={TOKEN_LIFETIME_SECONDS}; Path=/; "
        f"HttpOnly; SameSite=Lax{'; Secure' if cookie_name.startswith('__Host-') else ''}"
    )


def register_token(cookies: Mapping[str, str], user_name: str, expires_at: float) -> bool:
    """Assign the token in `cookies` to `user_name` until `expires_at`. Return False if absent."""
    token = cookies.get(_get_cookie_name())
    if token:
        _users_by_token.setdefault(token, (user_name, expires_at))
    return bool(token)


def get_token_user(cookies: Mapping[str, str]) -> str | None:
    user_name, expires_at = _users_by_token.get(cookies.get(_get_cookie_name(), ""), (None, 0.0))
    return user_name if time.time() < expires_at else None


def _get_cookie_name() -> str:
    # With the `__Host-` prefix, which needs HTTPS, a sibling subdomain cannot set the cookie.
    is_https = st.secrets["auth"]["redirect_uri"].startswith("https:")
    return "__Host-churnviz_token" if is_https else "churnviz_token"
