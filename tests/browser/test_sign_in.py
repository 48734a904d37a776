import pytest
import tomli_w
from playwright.sync_api import expect

from tests.browser.driver import find_free_port, serve_dashboard
from tests.browser.oidc_provider import CLIENT_ID, serve_oidc_provider

ACCESS = {"editors": ["ana@bank.example"], "viewers": ["*@bank.example"]}


def write_secrets(directory, **tables):
    """Write secrets.toml, and return the Streamlit option that loads it."""
    (directory / "secrets.toml").write_text(tomli_w.dumps(tables))
    return f"--secrets.files={directory / 'secrets.toml'}"


@pytest.fixture(scope="module")
def oidc_url(served_workspace, tmp_path_factory):
    pytest.importorskip("authlib")
    port = find_free_port()
    with serve_oidc_provider() as metadata:
        auth = {
            "redirect_uri": f"http://127.0.0.1:{port}/oauth2callback",
            "cookie_secret": "0123456789abcdef" * 3,
            "client_id": CLIENT_ID,
            "client_secret": "shared",
            "server_metadata_url": metadata,
        }
        option = write_secrets(tmp_path_factory.mktemp("oidc"), auth=auth, access=ACCESS)
        with serve_dashboard(served_workspace, option, port=port) as url:
            yield url


def sign_in(tab, email, label="Sign in"):
    tab.page.get_by_role("button", name=label).click()
    tab.page.get_by_label("E-mail").fill(email)
    tab.page.get_by_role("button", name="Continue").click()
    tab.page.wait_for_url(f"{tab.url}/**")
    tab.wait_until_idle()


def test_deep_links_require_sign_in_and_list_downloads_require_an_editor(open_url, oidc_url):
    viewer = open_url(oidc_url)
    viewer.open_page()
    sign_in(viewer, "ben@bank.example")
    tab = open_url(oidc_url)
    tab.open_page("segments")
    assert "Sign in to continue" in tab.get_text()
    assert "demo" not in tab.page.locator("body").inner_text()

    sign_in(tab, "Ana@bank.example")
    tab.switch_page("Segments")
    tab.page.get_by_role("button", name="Download list").click()
    with tab.page.expect_download() as download:
        tab.page.get_by_role("button", name="CSV").click()
    assert "client_id" in download.value.path().read_text()
    assert open_url(oidc_url).context.request.get(download.value.url).status == 403

    response = viewer.context.request.get(download.value.url)
    assert (response.status, response.text().startswith("Only editors")) == (403, True)
    assert tab.context.request.get(download.value.url).status == 200
    viewer.switch_page("Simulator")
    assert "<html" in viewer.download_file("Report").read_text()

    tab.page.keyboard.press("Escape")
    tab.page.get_by_role("button", name="Sign out").click()
    expect(tab.page.get_by_text("Sign in to continue")).to_be_visible(timeout=60_000)
    assert tab.context.request.get(download.value.url).status == 403


def test_an_unlisted_user_sees_no_data(open_url, oidc_url):
    tab = open_url(oidc_url)
    tab.open_page()
    sign_in(tab, "eve@elsewhere.example")
    assert "is not on this dashboard's list" in tab.get_text()
    assert "expected" not in tab.get_text()


def test_behind_a_proxy_a_viewer_reads_but_cannot_export(open_url, served_workspace, tmp_path):
    option = write_secrets(tmp_path, access=ACCESS | {"header": "X-Forwarded-Email"})
    with serve_dashboard(served_workspace, option) as url:
        assert open_url(url).context.request.get(f"{url}/segments").status == 403
        tab = open_url(url, extra_http_headers={"X-Forwarded-Email": "ben@bank.example"})
        tab.open_page("segments")
        assert "Ranked list" in tab.get_text()
        tab.page.get_by_role("button", name="Download list").click()
        expect(tab.page.get_by_text("Only editors can export client lists")).to_be_visible()
        assert tab.page.get_by_role("button", name="CSV").count() == 0
