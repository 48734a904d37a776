"""The proxy set-up of docs/deployment.md behind nginx. `run_server` fails on an address lookup."""

import os
import shutil
import ssl
import time
import tomllib
from contextlib import closing
from http.client import HTTPSConnection

import pytest
from playwright.sync_api import expect

from churnviz.workspace.audit_log import read_audit_entries
from churnviz.workspace.runs import approve_run
from tests.browser.driver import find_free_port, serve_dashboard
from tests.browser.nginx import PUBLIC_HOST, find_nginx, read_documented_block, serve_nginx
from tests.browser.oidc_provider import CLIENT_ID, serve_oidc_provider
from tests.browser.test_sign_in import sign_in, write_secrets

EDITOR, VIEWER = "retention-lead@bank.example", "ben@bank.example"
SERVER_BLOCK = read_documented_block("nginx", "auth_request")
SECRETS = tomllib.loads(read_documented_block("toml", "X-Forwarded-Email"))
WEBSOCKET_HEADERS = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def workspace(small_run, tmp_path_factory):
    if find_nginx() is None:
        stop_test = pytest.fail if os.environ.get("CHURNVIZ_REQUIRE_PROGRAMS") else pytest.skip
        stop_test("nginx is not installed: apt-get install nginx")
    copy = shutil.copytree(small_run.workspace, tmp_path_factory.mktemp("proxy") / "workspace")
    approve_run(copy, small_run.id)
    return copy


@pytest.fixture(scope="module")
def dashboard_url(workspace):
    with serve_dashboard(workspace, write_secrets(workspace.parent, **SECRETS)) as url:
        yield url


def replace_host_header(header_name):
    assert "proxy_set_header Host $http_host;" in SERVER_BLOCK
    return SERVER_BLOCK.replace("proxy_set_header Host ", f"proxy_set_header {header_name} ")


def get_status(port, path, user=None, headers=None):
    headers = {"Host": f"{PUBLIC_HOST}:{port}", **(headers or {})}
    headers |= {"Cookie": f"user={user}"} if user else {}
    context = ssl._create_unverified_context()
    with closing(HTTPSConnection("127.0.0.1", port, timeout=30, context=context)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def open_tab_as(open_url, port, user):
    tab = open_url(f"https://{PUBLIC_HOST}:{port}", ignore_https_errors=True)
    tab.context.add_cookies([{"name": "user", "value": user, "url": tab.url}])
    return tab


@pytest.mark.parametrize("header_name", ["Host", "X-Forwarded-Host"])
def test_the_documented_configuration_authorizes_requests(dashboard_url, header_name):
    with serve_nginx(dashboard_url, replace_host_header(header_name)) as port:
        assert get_status(port, "/segments") == 302
        assert get_status(port, "/segments", headers={"X-Forwarded-Email": EDITOR}) == 302
        assert get_status(port, "/segments", "eve@elsewhere.example") == 403
        assert get_status(port, "/segments", VIEWER) == 200
        for origin, expected_status in ((f"{PUBLIC_HOST}:{port}", 101), ("other.localhost", 403)):
            headers = WEBSOCKET_HEADERS | {"Origin": f"https://{origin}"}
            assert get_status(port, "/_stcore/stream", VIEWER, headers) == expected_status


def test_a_download_through_the_proxy_appears_in_the_audit_log(open_url, dashboard_url, workspace):
    with serve_nginx(dashboard_url, replace_host_header("X-Forwarded-Host")) as port:
        tab = open_tab_as(open_url, port, EDITOR)
        tab.open_page("data", data_tab="Audit log")
        assert tab.download_file("CSV").read_text("utf-8-sig").startswith('"sequence",')
    entry = read_audit_entries(workspace).iloc[-1]
    assert (entry["actor"], entry["action"]) == (EDITOR, "downloaded")
    assert entry["detail"].startswith("CSV on the Data page")


@pytest.mark.slow
def test_an_upload_passes_the_proxy_and_a_viewer_has_no_audit_log(
    open_url, dashboard_url, workspace
):
    rows = "".join(f"C{index},2025-01-01,5\n" for index in range(100_000))  # Over nginx's 1 MB.
    file = workspace.parent / "transactions.csv"
    file.write_text(f"client_id,time,amount\n{rows}")
    with serve_nginx(dashboard_url, SERVER_BLOCK) as port:
        tab = open_tab_as(open_url, port, EDITOR)
        tab.open_page("data", data_tab="New data set")
        with tab.page.expect_response("**/upload_file/**") as upload:
            tab.page.locator("input[type=file]").first.set_input_files(file)
        assert upload.value.status == 204
        viewer = open_tab_as(open_url, port, VIEWER)
        viewer.open_page("data", data_tab="Audit log")
        assert "Runs" in viewer.get_text() and "udit log" not in viewer.get_text()


@pytest.mark.slow
def test_named_providers_sign_in_through_the_proxy_until_the_session_expires(
    open_url, workspace, tmp_path
):
    port, session_seconds = find_free_port(), 25
    secrets = tomllib.loads(read_documented_block("toml", "[auth.entra]"))
    secrets["access"] |= {"editors": [EDITOR], "max_session_hours": session_seconds / 3_600}
    secrets["auth"]["redirect_uri"] = f"https://{PUBLIC_HOST}:{port}/oauth2callback"
    secrets["auth"]["cookie_secret"] = "0123456789abcdef" * 3
    lines = replace_host_header("X-Forwarded-Host").splitlines()
    block = "\n".join(
        line
        for line in lines
        if not any(map(line.__contains__, ("auth_request", "error_page", "$email")))
    )
    with serve_oidc_provider() as entra_url, serve_oidc_provider() as partner_url:
        for name, url in (("entra", entra_url), ("partner", partner_url)):
            secrets["auth"][name] |= {"client_id": CLIENT_ID, "server_metadata_url": url}
        with (
            serve_dashboard(workspace, write_secrets(tmp_path, **secrets)) as url,
            serve_nginx(url, block, port),
        ):
            tab = open_url(f"https://{PUBLIC_HOST}:{port}", ignore_https_errors=True)
            tab.open_page()
            sign_in(tab, EDITOR, "Sign in with Partner")
            assert "is not on this dashboard's list" in tab.get_text()
            tab.page.get_by_role("button", name="Sign out").click()
            start_time = time.time()
            sign_in(tab, EDITOR, "Sign in with Entra")
            tab.open_page("data", data_tab="Audit log")
            with tab.page.expect_download() as download:
                tab.page.get_by_role("button", name="CSV").click()
            assert read_audit_entries(workspace).iloc[-1]["actor"] == EDITOR

            expect(tab.page.get_by_text("Your session has expired")).to_be_visible(timeout=90_000)
            assert time.time() - start_time >= session_seconds - 1
            script = "url => fetch(url).then(response => response.status)"
            assert tab.page.evaluate(script, download.value.url) == 403
            sign_in(tab, EDITOR, "Sign in with Entra")
            expect(tab.page.get_by_role("button", name="Sign out")).to_be_visible()
