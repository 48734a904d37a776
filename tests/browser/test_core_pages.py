import shutil
import sys

import pandas as pd
import pytest
from playwright.sync_api import expect

from churnviz.data.timestamps import format_date
from tests.browser.concurrent_sessions import run_concurrent_sessions
from tests.browser.driver import find_free_port, run_server

MARKUP = (
    "![i](/i.png) http://a.example <b>b</b> **c** www.a.example a@b.example :red[d] :smile: $e$"
)


def test_a_bar_filters_the_list_which_downloads_and_opens_a_client(dashboard, demo_run):
    expected = demo_run.scores().query("segment == 'core' and 0.05 <= risk < 0.1")
    contactable = expected.query("not do_not_contact")
    page = dashboard.open_page("segments")
    with dashboard.expect_rerun():
        # Each segment has a visible trace and a click target. Core's target is the fourth trace.
        page.locator(".figure .trace").nth(3).locator(".point").nth(3).click(force=True)
    assert f"{len(contactable)} clients to contact" in dashboard.get_text()

    page.get_by_role("button", name="Download list").click()
    clients = pd.read_csv(dashboard.download_file("CSV"), dtype=str)
    assert clients["client_id"].tolist() == contactable["client_id"].tolist()
    page.keyboard.press("Escape")

    url = page.url
    dashboard.click_row(1)
    expect(page.get_by_text(f"Client {expected['client_id'].iloc[1]}:")).to_be_visible(
        timeout=60_000
    )
    with dashboard.expect_rerun():
        page.go_back()
    assert page.url == url
    assert f"{len(contactable)} clients to contact" in dashboard.get_text()


@pytest.mark.slow
def test_a_sort_covers_the_whole_list_which_grows_on_request(dashboard, demo_run):
    client_ids = demo_run.scores().sort_values("risk", kind="stable")["client_id"].tolist()
    page = dashboard.open_page("segments")
    assert f"The first 200 of {len(client_ids):,} rows" in dashboard.get_text()
    table, ids = page.locator(".clients"), page.locator(".clients tbody a")
    for _ in ("descending", "ascending"):
        with dashboard.expect_rerun():
            table.get_by_role("button", name="Risk").first.click()
    assert "sort_ranked=risk" in page.url
    dashboard.click_element("Show more")
    assert f"The first 400 of {len(client_ids):,} rows" in dashboard.get_text()
    while (row_count := ids.count()) < 400:
        table.evaluate("list => list.scrollTo(0, list.scrollHeight)")
        ids.nth(row_count).wait_for(state="attached")
    assert ids.all_inner_texts() == client_ids[:400]
    assert f"run={demo_run.id}&client={client_ids[0]}" in ids.first.get_attribute("href")

    dashboard.click_row(399)
    expect(page.get_by_text(f"Client {client_ids[399]}:")).to_be_visible()


@pytest.mark.slow
def test_the_risk_switch_and_the_client_survive_a_page_switch(dashboard, demo_run):
    scores = demo_run.scores()
    dashboard.open_page("client", client=scores["client_id"][7])
    dashboard.select_option("Risk from", "TGN")
    dashboard.switch_page("Overview")
    assert (
        f"About {scores['risk_tgn'].sum():,.0f} of {len(scores):,} clients" in dashboard.get_text()
    )
    dashboard.switch_page("Client")
    assert all(
        text in dashboard.page.url for text in ("risk=tgn", scores["client_id"][7], demo_run.id)
    )


@pytest.mark.slow
def test_a_churner_has_a_page_and_is_found_by_search(dashboard, demo_run):
    query = "SELECT id, time FROM exits JOIN nodes USING (node) ORDER BY time DESC"
    churner_id, left_at = demo_run.sql(query).iloc[0]
    page = dashboard.open_page("client", client=churner_id.lower())
    assert "No client has the id" in dashboard.get_text()
    dashboard.click_row()
    expect(
        page.get_by_text(f"Client {churner_id} closed on {format_date(left_at)}")
    ).to_be_visible()
    assert "Risk over time" in dashboard.get_text()


def test_markup_in_a_url_parameter_is_escaped(dashboard):
    page = dashboard.open_page("client", client=MARKUP, risk="other")
    notice = page.get_by_test_id("stAlert")
    assert MARKUP in notice.inner_text().replace("\u2060", "")
    assert notice.locator("a, img, b, strong, .katex").count() == 0
    dashboard.open_page("client", run="../elsewhere")
    assert "That run is not in this workspace" in dashboard.get_text()


@pytest.mark.slow
def test_ten_concurrent_sessions_keep_separate_filters(demo_url, demo_run):
    assert run_concurrent_sessions(demo_url, demo_run, session_count=10) == []


@pytest.mark.slow
def test_an_empty_workspace_offers_the_demo_and_then_shows_new_runs(open_url, demo_run, tmp_path):
    port = find_free_port()
    command = [sys.executable, "-m", "churnviz", "app", f"--port={port}", f"--workspace={tmp_path}"]
    with run_server(command, port):
        tab = open_url(f"http://127.0.0.1:{port}")
        tab.open_page()
        tab.click_element("Build the demo")
        expect(tab.page.get_by_role("progressbar")).to_be_visible(timeout=60_000)
        tab.open_page("segments")
        tab.page.get_by_role("button", name="Cancel").click()
        expect(tab.page.get_by_text("was cancelled")).to_be_visible(timeout=60_000)

        shutil.copytree(demo_run.directory, tmp_path / "runs" / demo_run.id)
        future = tmp_path / "runs" / "99990101-000000-0"
        future.mkdir()
        (future / "manifest.json").write_text('{"format": 99}')
        tab.switch_page("Overview")
        assert "Expected leavers" in tab.get_text()
        assert "1 run cannot be read" in tab.page.get_by_test_id("stSidebar").inner_text()
        tab.open_page(run=future.name)
        assert "is in format 99" in tab.get_text()
