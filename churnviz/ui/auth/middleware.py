"""ASGI middleware that authorizes every HTTP and WebSocket request before Streamlit handles it."""

import asyncio
import re
import sys
import time

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.status import WS_1001_GOING_AWAY
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from churnviz.addresses import is_loopback
from churnviz.errors import InputError
from churnviz.ui.auth.access import VIEWER_MEDIA_TYPE, build_media_type, get_sign_in_settings
from churnviz.ui.auth.browser_tokens import get_token_user, rotate_token
from churnviz.ui.auth.origins import is_cross_origin, set_host_to_origin
from churnviz.ui.auth.settings import SignInSettings

SIGN_IN_REQUIRED_MESSAGE = (
    "churnviz serves other machines only once sign-in is set up: OIDC or a trusted proxy's header, "
    "with a list of who is allowed, in .streamlit/secrets.toml. docs/deployment.md has both. "
    "Until then, open it on this machine at 127.0.0.1."
)
FORWARDING_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
PROTECTED_ROUTES = ("/media/", "/upload_file/", "/agent/", "/metrics")
RESPONSE_HEADERS = {
    # Makes the browser block external requests. Streamlit and Plotly need the other sources.
    "Content-Security-Policy": (
        "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'self'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build_middleware() -> list[Middleware]:
    """Return the middleware.

    Exit on invalid sign-in settings, or a non-loopback bind without any.
    """
    try:
        sign_in = get_sign_in_settings()
        address = st.get_option("server.address")
        if sign_in is None and address is not None and not is_loopback(address):
            raise InputError(SIGN_IN_REQUIRED_MESSAGE)
    except InputError as error:
        sys.stderr.write(f"Error: {error}\n")
        sys.exit(2)
    if address is not None:
        host = f"[{address}]" if ":" in address else address
        url = f"http://{host}:{st.get_option('server.port')}"
        print(f"You can now view the dashboard in your browser. URL: {url}", flush=True)  # noqa: T201
    return [Middleware(AccessMiddleware, sign_in=sign_in)]


class AccessMiddleware:
    def __init__(self, app: ASGIApp, sign_in: SignInSettings | None) -> None:
        self.app = app
        self.sign_in = sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        request, sign_in = HTTPConnection(scope), self.sign_in
        is_download = "/media/" in scope["path"] and not _is_static_file(scope["path"])
        refusal: str | None = None

        async def send_checked(message: Message) -> None:
            nonlocal refusal
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(RESPONSE_HEADERS)
                if is_download:
                    headers["Cache-Control"] = "no-store"
                if is_download and sign_in and message["status"] < 300:
                    refusal = _get_file_refusal(request, sign_in, headers.get("content-type", ""))
                # A redirect that sets cookies is a step of signing in or out.
                if sign_in and not sign_in.header and {"location", "set-cookie"} <= set(headers):
                    headers.append("Set-Cookie", rotate_token(request.cookies))
            if refusal is None:
                await send(message)

        app = self.app
        if reason := get_rejection_reason(request, sign_in):
            app = (
                PlainTextResponse(reason, 403) if scope["type"] == "http" else WebSocketClose(1008)
            )
        else:
            set_host_to_origin(scope)
        if scope["type"] == "websocket" and sign_in and sign_in.header:
            receive = _limit_websocket_age(receive, send, sign_in.max_session_hours * 3_600)
        await app(scope, receive, send_checked)
        if refusal:
            response, refusal = PlainTextResponse(refusal, 403), None
            await response(scope, receive, send_checked)


def get_rejection_reason(request: HTTPConnection, sign_in: SignInSettings | None) -> str | None:
    """Return why `request` is rejected, or None if it is allowed."""
    path = request.scope["path"]
    if is_cross_origin(request.headers, sign_in):
        return "Another site may not call the dashboard."
    if sign_in is None:
        # A non-loopback Host on a loopback connection means a proxy or DNS rebinding.
        is_proxied = any(header in request.headers for header in FORWARDING_HEADERS)
        host = re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]").lower()
        is_local = is_loopback(_get_peer_address(request)) and is_loopback(host)
        return None if is_local and not is_proxied else SIGN_IN_REQUIRED_MESSAGE
    base = st.get_option("server.baseUrlPath").strip("/")
    if path.strip("/") == f"{base}/_stcore/health".strip("/"):
        return None
    if sign_in.header:
        user_names = request.headers.getlist(sign_in.header)
        if not sign_in.is_trusted_proxy(_get_peer_address(request)) or len(user_names) != 1:
            return "Open the dashboard through your organisation's sign-in proxy."
    elif _is_static_file(path) or not any(route in path for route in PROTECTED_ROUTES):
        return None  # The empty page and its socket, which show the sign-in button and no data.
    role = sign_in.get_role(_get_user_name(request, sign_in))
    if role is None:
        return "You are not signed in as someone who may see this dashboard."
    if role != "editor" and "/upload_file/" in path:
        return "Only editors can upload files."
    return None


def _is_static_file(path: str) -> bool:
    """Return whether `path` is one of Streamlit's fonts, which it serves from static/media/."""
    base = st.get_option("server.baseUrlPath").strip("/")
    return path.startswith(f"/{base}/static/media/" if base else "/static/media/")


def _get_file_refusal(
    request: HTTPConnection, sign_in: SignInSettings, media_type: str
) -> str | None:
    """Return why the user may not fetch a file. Only its `media_type` says what it contains."""
    user_name = _get_user_name(request, sign_in) or ""
    if not media_type.startswith(VIEWER_MEDIA_TYPE) and sign_in.get_role(user_name) != "editor":
        return "Only editors can download files that name clients."
    branches = sign_in.get_branches(user_name)
    own_types = [build_media_type(has_client_data, branches) for has_client_data in (True, False)]
    if branches is not None and media_type not in own_types:
        return "This file was not made for your branches."
    return None


def _get_user_name(request: HTTPConnection, sign_in: SignInSettings) -> str | None:
    """Return the user of a `request` whose peer `get_rejection_reason` has accepted."""
    if sign_in.header:
        return request.headers.get(sign_in.header)
    return get_token_user(request.cookies)


def _get_peer_address(request: HTTPConnection) -> str:
    """Return the peer address. On loopback, uvicorn lets a header override `request.client`."""
    server_address = (request.scope.get("server") or [""])[0]
    if is_loopback(server_address):
        return server_address
    return request.client.host if request.client and not is_loopback(request.client.host) else ""


def _limit_websocket_age(receive: Receive, send: Send, max_age_seconds: float) -> Receive:
    """Return a `receive` that closes the WebSocket after `max_age_seconds`.

    A proxy authenticates only the handshake. The browser reconnects, which repeats that check.
    """
    deadline = time.monotonic() + max_age_seconds

    async def receive_before_deadline() -> Message:
        try:
            return await asyncio.wait_for(receive(), deadline - time.monotonic())
        except TimeoutError:
            await send({"type": "websocket.close", "code": WS_1001_GOING_AWAY})
            return {"type": "websocket.disconnect", "code": WS_1001_GOING_AWAY}

    return receive_before_deadline
