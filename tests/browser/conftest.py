import os
import shutil
from contextlib import ExitStack

import pytest

from tests.browser import driver


@pytest.fixture(scope="session")
def browser():
    if driver.find_chromium() is None:
        stop_test = pytest.fail if os.environ.get("CHURNVIZ_REQUIRE_PROGRAMS") else pytest.skip
        stop_test("Chromium is not on the PATH")
    with driver.launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def served_workspace(demo_directory, tmp_path_factory):
    """The copy of the demo that `dashboard` serves. Tests may add anything to it except runs."""
    return shutil.copytree(
        demo_directory / "workspace", tmp_path_factory.mktemp("served") / "workspace"
    )


@pytest.fixture(scope="session")
def demo_url(served_workspace):
    with driver.serve_dashboard(served_workspace) as url:
        yield url


@pytest.fixture
def open_url(browser):
    """A function that opens a tab. A page exception or an external request fails the test."""
    tabs = []

    def open_tab(url, **context):
        tabs.append(driver.DashboardDriver(browser, url, **context))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.close()
    assert [problem for tab in tabs for problem in tab.problems] == []


@pytest.fixture
def dashboard(open_url, demo_url):
    """A tab on the demo."""
    return open_url(demo_url)


@pytest.fixture
def open_dashboard(open_url):
    """A function that serves a workspace for this test and opens a tab on it."""
    with ExitStack() as servers:
        yield lambda *arguments, **options: open_url(
            servers.enter_context(driver.serve_dashboard(*arguments, **options))
        )
