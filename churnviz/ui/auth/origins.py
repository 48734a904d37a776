"""The same-origin check, also behind a proxy that replaces the `Host` header."""

from urllib.parse import urlsplit

import streamlit as st
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import Scope

from churnviz.ui.auth.settings import SignInSettings

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def is_cross_origin(headers: Headers, sign_in: SignInSettings | None) -> bool:
    """Return whether the `Origin` header names a host other than the dashboard's."""
    if "origin" not in headers:
        return False
    scheme, _, origin_host = headers["origin"].lower().partition("://")
    # In a chain of proxies, the first value is the browser's.
    forwarded_host, forwarded_port = (
        headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip()
        for name in ("host", "port")
    )
    hosts = [headers.get("host", ""), forwarded_host, f"{forwarded_host}:{forwarded_port}"]
    if sign_in is not None and not sign_in.header:
        hosts.append(urlsplit(st.secrets["auth"]["redirect_uri"]).netloc)
    default_port = _DEFAULT_PORTS.get(scheme, "")
    allowed_hosts = {host.lower().removesuffix(default_port) for host in hosts} - {"", ":"}
    return origin_host not in allowed_hosts


def set_host_to_origin(scope: Scope) -> None:
    """Set `Host` to the host of `Origin`, in a `scope` that `is_cross_origin` has accepted.

    Streamlit compares only these two headers. If they differ, it requests this machine's public
    IP address from an external service, and then refuses the WebSocket.
    """
    headers = MutableHeaders(scope=scope)
    if "origin" in headers:
        headers["host"] = urlsplit(headers["origin"]).netloc
