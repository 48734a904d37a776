"""Back, Forward and a reload restore what the page showed."""

import json
import re
import shutil

import pytest


def read_view(dashboard):
    """Return the URL, the page's text, and the state of the tabs and inputs."""
    controls = dashboard.page.locator("[role=tab], input").evaluate_all(
        "controls => controls.map(one => one.ariaSelected ?? [one.value, one.checked])"
    )
    return dashboard.page.url, controls, dashboard.get_text()


def assert_history_restores(dashboard, *actions):
    """Perform `actions`, then expect each Back and each Forward to move by exactly one of them."""
    views = [read_view(dashboard)]
    for action in actions:
        action()
        views.append(read_view(dashboard))
        assert views[-1][0] != views[-2][0]
    page = dashboard.page
    for navigate, expected_views in ((page.go_back, views[-2::-1]), (page.go_forward, views[1:])):
        for expected_view in expected_views:
            with dashboard.expect_rerun():
                navigate()
            assert read_view(dashboard) == expected_view


@pytest.mark.slow
def test_back_and_forward_step_through_source_filter_tab_community_and_client(dashboard):
    dashboard.open_page("segments")
    assert_history_restores(
        dashboard,
        lambda: dashboard.select_option("Risk from", "TGN"),
        lambda: dashboard.click_element(re.compile("^Hubs$")),
        lambda: dashboard.click_element("Communities", role="tab"),
        lambda: dashboard.select_option("Open a community", "mean risk"),
        dashboard.click_row,
    )


@pytest.mark.slow
def test_back_and_forward_step_through_run_and_client(open_dashboard, demo_workspace, demo_run):
    copy = shutil.copytree(demo_run.directory, demo_workspace / "runs" / "20000101-000000-0")
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["id"], manifest["about"]["name"] = copy.name, "Other bank"
    (copy / "manifest.json").write_text(json.dumps(manifest))
    dashboard = open_dashboard(demo_workspace)
    dashboard.open_page("client", run=demo_run.id, client_tab="Similar clients")
    assert_history_restores(
        dashboard, lambda: dashboard.select_option("Run", "Other bank"), dashboard.click_row
    )


@pytest.mark.slow
def test_a_reload_keeps_the_tab(dashboard):
    page = dashboard.open_page("policy_shocks")
    dashboard.click_element("Placebo check", role="tab")
    view = read_view(dashboard)
    page.reload()
    dashboard.wait_until_idle()
    assert read_view(dashboard) == view
