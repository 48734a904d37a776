import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import streamlit as st
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response

from churnviz.errors import InputError
from churnviz.ui.auth import browser_tokens
from churnviz.ui.auth.access import VIEWER_MEDIA_TYPE, build_media_type
from churnviz.ui.auth.middleware import AccessMiddleware, get_rejection_reason
from churnviz.ui.auth.settings import SignInSettings, parse_sign_in

ROLE_LISTS = {"editors": ["ana@bank.example"], "viewers": ["*@bank.example"]}
PROXY_SETTINGS = SignInSettings(**ROLE_LISTS, header="X-User", proxies=["192.0.2.0/28"])
ROOT = Path(__file__).parents[3]


def build_request(
    path="/", server="127.0.0.1", client="127.0.0.1", host="127.0.0.1:8501", **headers
):
    """Build an in-memory connection from an ASGI scope. Nothing is sent."""
    pairs = [("host", host), *((name.replace("_", "-"), text) for name, text in headers.items())]
    scope = {"type": "http", "path": path, "server": (server, 8501), "client": (client, 50000)}
    return HTTPConnection(scope | {"headers": [(a.encode(), b.encode()) for a, b in pairs]})


def build_proxy_request(user, path="/", client="192.0.2.5"):
    return build_request(path, "192.0.2.100", client, "churn.bank.example", x_user=user)


@pytest.mark.parametrize("host", ["127.0.0.1:8501", "localhost:8501", "[::1]:8501", "LOCALHOST"])
def test_without_sign_in_loopback_requests_are_accepted(host):
    assert get_rejection_reason(build_request(host=host), None) is None


@pytest.mark.parametrize(
    "overrides",
    [
        {"host": "churn.bank.example"},
        {"host": "127.0.0.1.bank.example:8501"},
        {"host": "odd_name.example"},
        {"x_forwarded_for": "192.0.2.7"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:9999"},
        {"server": "192.0.2.100", "client": "192.0.2.7"},
        {"server": "192.0.2.100", "client": "127.0.0.1"},
        {"path": "/media/list.csv", "host": "churn.bank.example"},
    ],
)
def test_without_sign_in_other_requests_are_rejected(overrides):
    assert get_rejection_reason(build_request(**overrides), None)


def test_a_user_header_requires_a_trusted_proxy_and_a_listed_user():
    assert get_rejection_reason(build_proxy_request("ben@bank.example"), PROXY_SETTINGS) is None
    assert get_rejection_reason(
        build_proxy_request("ben@bank.example", client="192.0.2.77"), PROXY_SETTINGS
    )
    assert get_rejection_reason(build_proxy_request("ben@notbank.example"), PROXY_SETTINGS)
    assert get_rejection_reason(build_proxy_request(""), PROXY_SETTINGS)
    assert get_rejection_reason(build_request(x_user="ana@bank.example"), PROXY_SETTINGS)


def test_only_editors_upload():
    upload = "/_stcore/upload_file/session/file"
    assert (
        get_rejection_reason(build_proxy_request("ana@bank.example", upload), PROXY_SETTINGS)
        is None
    )
    assert "Only editors" in get_rejection_reason(
        build_proxy_request("ben@bank.example", upload), PROXY_SETTINGS
    )


def call_middleware(sign_in, connection, response):
    """Return the status, headers and body that a request gets if Streamlit sends `response`."""
    messages = []

    async def send(message):
        messages.append(message)

    # Playwright keeps an event loop running in the main thread.
    with ThreadPoolExecutor(1) as executor:
        executor.submit(
            asyncio.run, AccessMiddleware(response, sign_in)(connection.scope, None, send)
        ).result()
    start, body = messages
    return start["status"], Headers(raw=start["headers"]), body["body"]


@pytest.mark.parametrize(
    ("user_name", "media_type", "expected_status"),
    [
        ("ana@bank.example", "text/csv", 200),
        ("ben@bank.example", "text/csv", 403),
        ("ben@bank.example", "application/octet-stream", 403),
        ("ben@bank.example", VIEWER_MEDIA_TYPE, 200),
        ("eve@elsewhere.example", VIEWER_MEDIA_TYPE, 403),
    ],
)
def test_a_viewer_gets_only_downloads_marked_for_viewers(user_name, media_type, expected_status):
    response = Response(b"C0001", media_type=media_type)
    status, headers, body = call_middleware(
        PROXY_SETTINGS, build_proxy_request(user_name, "/media/a"), response
    )
    assert (status, headers["cache-control"]) == (expected_status, "no-store")
    assert (b"C0001" in body) == (expected_status == 200)


@pytest.mark.parametrize("has_client_data", [True, False])
@pytest.mark.parametrize(
    ("own_branches", "file_branches", "expected_status"),
    [
        (["North"], ("North",), 200),
        (["North"], ("South",), 403),
        (["North"], None, 403),
        (["*"], ("South",), 200),
    ],
)
def test_a_limited_user_gets_only_downloads_made_for_the_same_branches(
    own_branches, file_branches, has_client_data, expected_status
):
    sign_in = PROXY_SETTINGS.model_copy(update={"branches": {"*": own_branches}})
    response = Response(b"C0001", media_type=build_media_type(has_client_data, file_branches))
    request = build_proxy_request("ana@bank.example", "/media/a")
    status, _, body = call_middleware(sign_in, request, response)
    assert (status, b"C0001" in body) == (expected_status, expected_status == 200)


@pytest.mark.parametrize(
    ("path", "expected_status"), [("/static/media/a.woff2", 200), ("/media/a/static/media/a", 403)]
)
def test_the_icon_font_is_not_a_download(path, expected_status):
    request = build_proxy_request("ben@bank.example", path)
    assert call_middleware(PROXY_SETTINGS, request, Response(b""))[0] == expected_status


def test_an_oidc_token_is_valid_from_registration_until_sign_out_or_expiry(monkeypatch):
    monkeypatch.setattr(st, "secrets", {"auth": {"redirect_uri": "https://bank.example/callback"}})
    sign_in = SignInSettings(**ROLE_LISTS)

    def follow_auth_redirect(cookie):
        redirect = RedirectResponse("/")
        redirect.set_cookie("identity", "changed")
        _, headers, _ = call_middleware(sign_in, build_request("/auth", cookie=cookie), redirect)
        token_header = headers.getlist("set-cookie")[-1]
        assert token_header.startswith("__Host-")
        assert token_header.endswith("HttpOnly; SameSite=Lax; Secure")
        return token_header.partition(";")[0]

    def get_download_status(cookie):
        return call_middleware(
            sign_in, build_request("/media/a.csv", cookie=cookie), Response(b"C0001")
        )[0]

    assert get_rejection_reason(build_request("/segments"), sign_in) is None
    editor_cookie, viewer_cookie = follow_auth_redirect(""), follow_auth_redirect("")
    assert get_download_status("") == get_download_status(editor_cookie) == 403
    expiry_time = time.time() + 3_600
    for cookie, name in ((editor_cookie, "ana@bank.example"), (viewer_cookie, "ben@bank.example")):
        browser_tokens.register_token(build_request(cookie=cookie).cookies, name, expiry_time)
    assert (get_download_status(editor_cookie), get_download_status(viewer_cookie)) == (200, 403)

    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: expiry_time)
        assert get_download_status(editor_cookie) == 403
    signed_out_cookie = follow_auth_redirect(editor_cookie)
    assert get_download_status(editor_cookie) == get_download_status(signed_out_cookie) == 403


def test_a_proxied_websocket_is_closed_at_the_maximum_session_age():
    sign_in = PROXY_SETTINGS.model_copy(update={"max_session_hours": 0.05 / 3_600})
    scope = build_proxy_request("ben@bank.example").scope | {"type": "websocket"}
    messages = []

    async def send(message):
        messages.append(message["type"])

    async def app(scope, receive, _send):
        while messages[-1:] != ["websocket.disconnect"]:
            await send(await receive())

    async def receive():
        return await asyncio.sleep(0.01, {"type": "websocket.receive"})

    call = asyncio.wait_for(AccessMiddleware(app, sign_in)(scope, receive, send), 10)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(asyncio.run, call).result()
    assert messages[-2:] == ["websocket.close", "websocket.disconnect"]


def test_an_unverified_email_is_not_authenticated():
    identity = {"is_logged_in": True, "email": "ana@bank.example"}
    identity |= {"iat": time.time(), "exp": time.time() + 3_600}
    assert SignInSettings(**ROLE_LISTS).get_user_name(identity) == "ana@bank.example"
    assert SignInSettings(**ROLE_LISTS).get_user_name(identity | {"email_verified": False}) is None


@pytest.mark.parametrize(
    ("secrets", "expected_message"),
    [
        ({"auth": {"client_id": "x"}}, "who is allowed"),
        ({"access": ROLE_LISTS}, "redirect_uri"),
        ({"access": {"editor": ["ana@bank.example"]}}, "access.editor"),
        ({"access": ROLE_LISTS | {"header": "X-User", "proxies": ["gateway"]}}, "access.proxies"),
    ],
)
def test_an_incomplete_configuration_error_names_the_setting(secrets, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_sign_in(secrets)


@pytest.mark.parametrize(
    "command",
    [
        ["churnviz", "app", "--address", "0.0.0.0"],
        ["streamlit", "run", str(ROOT / "app.py"), "--server.address=0.0.0.0"],
    ],
)
def test_the_server_does_not_start_on_another_address(command, tmp_path):
    process = subprocess.run(
        [sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 2
    assert "sign-in is set up" in process.stderr
    assert "Traceback" not in process.stderr
    assert "You can now view" not in process.stdout
