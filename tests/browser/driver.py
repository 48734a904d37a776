"""Serve a workspace and drive its dashboard in Chromium. Tests and benchmarks share this."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
STUBBED_IMPORT_PATH = os.pathsep.join(
    filter(None, [str(ROOT / "tests" / "stubs"), os.environ.get("PYTHONPATH")])
)
LAPTOP_VIEWPORT = {"width": 1440, "height": 900}
# Even headless, each new window would start a renderer for its address bar.
DISABLE_TOOLBAR_FLAG = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI"
TIMEOUT_MS = 1000 * int(os.environ.get("CHURNVIZ_TEST_TIMEOUT", 90))

# A fast script finishes before the page shows it running, so finished runs are counted on the
# WebSocket. Such a message ends in field 6 (byte 48) with the status 0 (page) or 3 (fragment).
COUNT_RUNS_SCRIPT = """
window.finishedRuns = 0;
window.WebSocket = class extends WebSocket {
  constructor(...options) {
    super(...options);
    this.addEventListener("message", ({data}) => {
      const [field, status] = new Uint8Array(data).slice(-2);
      if (data.byteLength < 150 && field === 48 && (status === 0 || status === 3))
        setTimeout(() => requestAnimationFrame(() => window.finishedRuns++));
    });
  }
};
"""
IS_IDLE_SCRIPT = """after => window.finishedRuns > after
  && document.querySelector('[data-testid=stApp][data-test-script-state=notRunning]')
  && !document.querySelector('[data-testid=stSkeleton], [data-stale=true]')
  && [...document.querySelectorAll('.stBidiComponent')]
       .every(part => part.querySelector('[data-drawn]'))"""
# Resolves once the layout is the same in three consecutive frames, with every figure redrawn.
WAIT_FOR_LAYOUT_SCRIPT = """async timeout => {
  const deadline = Date.now() + timeout;
  const main = document.querySelector('[data-testid=stMain]');
  for (let previous, stableCount = 0; stableCount < 3; ) {
    if (Date.now() > deadline) throw new Error('The layout did not settle.');
    await new Promise(requestAnimationFrame);
    for (const animation of document.getAnimations())
      if (animation instanceof CSSTransition) animation.finish();
    const size = `${main.clientWidth} ${main.scrollHeight}`;
    const isDrawn = !main.querySelector('.figure:not([data-drawn])');
    stableCount = isDrawn && size === previous ? stableCount + 1 : 0;
    previous = size;
  }
}"""


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serve_dashboard(workspace, *options, script=ROOT / "app.py", port=None, environment=None):
    """Start `streamlit run` on loopback, and yield its URL."""
    port = port or find_free_port()
    command = [sys.executable, "-m", "streamlit", "run", script, f"--server.port={port}", *options]
    settings = {"CHURNVIZ_WORKSPACE": str(workspace), "STREAMLIT_CLIENT_SHOW_ERROR_DETAILS": "full"}
    with run_server(command, port, settings | (environment or {})):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def run_server(command, port, environment=None):
    """Run `command` until the block ends, entering the block once `port` accepts connections.

    Streamlit's IP address lookups are stubbed, and a call to one raises an AssertionError here.
    """
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as directory:
        lookup_log = Path(directory, "lookups")
        stubs = {"PYTHONPATH": STUBBED_IMPORT_PATH, "CHURNVIZ_TEST_LOOKUP_LOG": str(lookup_log)}
        server = subprocess.Popen(
            command, env=os.environ | stubs | (environment or {}), stdout=log, stderr=log
        )
        try:
            deadline = time.monotonic() + TIMEOUT_MS / 1000
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"The server did not start:\n{log.read()}")
                time.sleep(0.1)
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(server.pid).children(recursive=True):
                    child.kill()
            server.kill()
            server.wait()
        assert not lookup_log.exists(), "Streamlit tried to look up its IP address."


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def find_chromium():
    return next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=[DISABLE_TOOLBAR_FLAG]
        )
        yield browser
        browser.close()


class DashboardDriver:
    """One browser tab. `page` is the Playwright page, and `problems` lists the detected errors."""

    def __init__(self, browser, url, **context):
        self.url = url
        self.problems = []
        self.context = browser.new_context(**{"viewport": LAPTOP_VIEWPORT, **context})
        self.context.set_default_timeout(TIMEOUT_MS)
        self.context.add_init_script(COUNT_RUNS_SCRIPT)
        self.context.on("request", self._record_external_request)
        self.page = self.context.new_page()
        self.page.on("console", self._record_blocked_request)
        self.page.on("pageerror", lambda error: self.problems.append(f"Script error: {error}"))

    def open_page(self, path="", **query):
        """Follow a deep link. The Overview is the empty path."""
        self.page.goto(f"{self.url}/{path}" + (f"?{urlencode(query, True)}" if query else ""))
        self.wait_until_idle()
        return self.page

    def wait_until_idle(self, after=0):
        """Wait until the script has finished and every element is rendered."""
        self.page.wait_for_function(IS_IDLE_SCRIPT, arg=after)
        for exception in self.page.get_by_test_id("stException").all_inner_texts():
            self.problems.append(f"Exception on {self.page.url}: {exception}")

    @contextmanager
    def expect_rerun(self):
        """Wrap an interaction, to wait for the rerun that it causes."""
        before = self.page.evaluate("window.finishedRuns")
        yield self.page
        self.wait_until_idle(before)

    def switch_page(self, title):
        with self.expect_rerun():
            self.page.get_by_test_id("stSidebarNavLink").get_by_text(title, exact=True).click()

    def click_element(self, name, role="button"):
        with self.expect_rerun():
            self.page.get_by_role(role, name=name).first.click()

    def confirm_dialog(self, verb):
        """Confirm the open dialog, and wait until it has closed."""
        dialog = self.page.get_by_test_id("stDialog").get_by_role("dialog")
        with self.expect_rerun():
            dialog.get_by_role("button", name=verb, exact=True).click()
            dialog.wait_for(state="detached")

    def select_option(self, label, option):
        """Select `option` in the select box `label`."""
        self.page.get_by_role("combobox", name=label).first.click()
        self.click_element(option, role="option")

    def click_row(self, row=0):
        """Click `row` of the first client table."""
        with self.expect_rerun():
            self.page.locator(".clients tbody tr").nth(row).click()

    def download_file(self, name):
        """Click a download button; returns the file's path."""
        with self.page.expect_download() as started:
            self.page.get_by_role("button", name=name).locator("visible=true").first.click()
        return Path(started.value.path())

    def get_text(self):
        return self.page.get_by_test_id("stMain").inner_text()

    def resize(self, width):
        """Set the viewport's `width`, and wait until the page has adapted to it."""
        self.page.set_viewport_size({**self.page.viewport_size, "width": width})
        self.page.evaluate(WAIT_FOR_LAYOUT_SCRIPT, TIMEOUT_MS)

    def save_screenshot(self, file):
        """Capture the full page, by resizing the viewport to Streamlit's scroll container."""
        window = self.page.viewport_size
        height = self.page.get_by_test_id("stMain").evaluate("main => main.scrollHeight")
        self.page.set_viewport_size({**window, "height": height})
        self.page.wait_for_timeout(500)
        self.page.screenshot(path=file)
        self.page.set_viewport_size(window)

    def close(self):
        self.context.close()

    def _record_external_request(self, request):
        url = urlsplit(request.url)
        loopback_hosts = "127.0.0.1", "localhost", "churn.localhost"
        if url.scheme in ("http", "https") and url.hostname not in loopback_hosts:
            self.problems.append(f"Outside request: {request.url}")

    def _record_blocked_request(self, message):
        if "Content Security Policy" in message.text:
            self.problems.append(f"Blocked request: {message.text}")
