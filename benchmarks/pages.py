"""Time every page, tab and slider in Chromium, beside a switch to an empty Streamlit page.

    python -m benchmarks.pages WORKSPACE [--repeats 7] [--people 10] [--only REGEX] [--cold]

The tabs and sliders are read from the pages. "First" is the first time after the server has warmed
its caches, or with `--cold`, without waiting for that. "Later" is the median of the rest. Each
repeat of a slider or a client takes a new value, so no cache answers it; a hub's reach has only
two. The machine's speed wanders, so an empty switch is timed after every action.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path

import psutil

import churnviz
from churnviz.ui.shell.dashboard import SECTIONS
from tests.browser.concurrent_sessions import run_concurrent_sessions
from tests.browser.driver import DashboardDriver, launch_chromium, serve_dashboard

PAUSE_SECONDS = 0.1
"""Delay between actions, so that one tab's rendering is not timed as the other's."""
EXPANDERS = {"Simulator": ["Edit the actions", "Value"]}
"""Those that hold sliders."""
IS_AT_MINIMUM_SCRIPT = """thumb => Number(thumb.value ?? thumb.ariaValueNow)
  <= Number(thumb.min ?? thumb.ariaValueMin)"""
EMPTY_APP = """
import streamlit as st

def one(): st.title("One")
def two(): st.title("Two")

st.navigation([st.Page(one, title="One"), st.Page(two, title="Two")]).run()
"""


def time_call(action, *arguments):
    """Return the duration of `action` in seconds. `DashboardDriver` methods wait for the page."""
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


@contextmanager
def serve_empty_app(browser):
    """Yield a function that times one page switch."""
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "empty.py")
        script.write_text(EMPTY_APP)
        options = ["--server.address=127.0.0.1", "--server.headless=true"]
        with serve_dashboard(
            directory, *options, "--browser.gatherUsageStats=false", script=script
        ) as url:
            tab, titles = DashboardDriver(browser, url), cycle(["Two", "One"])
            tab.open_page()
            yield lambda: time_call(tab.switch_page, next(titles))
            tab.close()


def time_search(tab, text):
    """Return the seconds from pressing Enter until the page has rerun."""
    field = tab.page.get_by_role("textbox", name="Find a client")
    field.fill(text)
    return time_call(press_key, tab, field, "Enter")


def press_key(tab, element, key):
    with tab.expect_rerun():
        element.press(key)


def wait_until_cpu_idle():
    """Wait until the servers and the browser together use under a fifth of a core."""

    def sum_cpu_seconds():
        return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(True))

    previous = -1
    while (current := sum_cpu_seconds()) - previous > 0.1:
        previous = current
        time.sleep(0.5)


def list_sliders(tab):
    """Return the first thumb of each visible slider, by its label."""
    thumbs = tab.page.get_by_test_id("stMain").get_by_test_id("stSlider").locator("visible=true")
    labels = thumbs.get_by_test_id("stWidgetLabel").all_inner_texts()
    return {
        label.strip(): thumbs.nth(index).get_by_role("slider").first
        for index, label in enumerate(labels)
    }


def select_tab(tab, name):
    with tab.expect_rerun():
        tab.page.get_by_role("tab", name=name, exact=True).click()


def time_sliders(tab, title, repeats, timed_labels):
    for label, thumb in list_sliders(tab).items():
        if label not in timed_labels:
            timed_labels.add(label)
            # Decrease it if possible, since a budget above the initial one changes no plan.
            key = "ArrowRight" if thumb.evaluate(IS_AT_MINIMUM_SCRIPT) else "ArrowLeft"
            for _ in range(repeats):
                name = f"{title}: slider {' '.join(label.split())}"
                yield name, time_call(press_key, tab, thumb, key)


def time_controls(tab, title, repeats):
    """Time the open page's tabs, and then its sliders, which change what the tabs show."""
    names = tab.page.get_by_test_id("stMain").get_by_role("tab").all_inner_texts()
    names, slider_tabs, seen_labels = names[1:] + names[:1], [], set(list_sliders(tab))
    for name in names * repeats if len(names) > 1 else []:
        yield f"{title}: tab {name}", time_call(select_tab, tab, name)
        if new_labels := list_sliders(tab).keys() - seen_labels:
            slider_tabs.append(name)
            seen_labels |= new_labels
    timed_labels = set()
    yield from time_sliders(tab, title, repeats, timed_labels)
    for name in EXPANDERS.get(title, []):
        with tab.expect_rerun():
            tab.page.locator("summary").get_by_text(name, exact=True).click()
        yield from time_sliders(tab, title, repeats, timed_labels)
    for name in slider_tabs:
        select_tab(tab, name)
        yield from time_sliders(tab, title, repeats, timed_labels)


def time_clients(tab, run, repeats):
    for name, order in {"any client": "hash(node)", "the largest hubs": "contacts DESC"}.items():
        query = f"SELECT client_id FROM scores ORDER BY {order}, node LIMIT $repeats"
        clients = run.sql(query, repeats=repeats)["client_id"]
        for client in clients:
            yield f"Client: open {name}", time_search(tab, client)
    for hops in islice(cycle(["2 hops", "1 hop"]), repeats):
        yield "Client: change a hub's reach", time_call(tab.click_element, hops, "radio")
    for client in clients:
        yield "Client: search for part of an id", time_search(tab, client[1:-1])


def time_actions(tab, run, repeats, pattern):
    """Perform each action on the pages that match `pattern`, and yield its name and seconds."""
    titles = [t for pages in SECTIONS.values() for _, t, _ in pages if re.search(pattern, t)]
    for title in titles * repeats:
        if tab.page.title().startswith(title):
            tab.switch_page("Live" if title != "Live" else "Data")
        yield f"Switch to {title}", time_call(tab.switch_page, title)
    for title in titles:
        tab.switch_page(title)
        yield from time_controls(tab, title, repeats)
        if title == "Client":
            yield from time_clients(tab, run, repeats)


def print_timings(name, timings):
    (first, _), *rest = timings
    later, empty = map(statistics.median, zip(*rest, strict=True))
    print(f"{name:50}{first:8.2f}s{later:8.2f}s{empty:8.3f}s{later / empty:7.1f}x", flush=True)


def time_pages(workspace, repeats=7, people=10, only="", cold=False):
    """Print the timings, and return the errors."""
    run = churnviz.open_run(workspace)
    with (
        launch_chromium() as browser,
        serve_empty_app(browser) as empty_switch,
        ExitStack() as servers,
    ):
        started_at = time.perf_counter()
        url = servers.enter_context(serve_dashboard(workspace))
        tab, times = DashboardDriver(browser, url), defaultdict(list)
        tab.open_page()
        print(f"From starting the server to the Overview: {time.perf_counter() - started_at:.1f} s")
        if not cold:
            wait_until_cpu_idle()
            print(f"And until its caches are warm: {time.perf_counter() - started_at:.1f} s")
        print(f"{run.sql('SELECT count(*) FROM scores').iloc[0, 0]:,} clients")
        print(f"{'':50}{'first':>9}{'later':>9}{'empty':>9}{'ratio':>8}")
        for name, duration in time_actions(tab, run, repeats, only):
            time.sleep(PAUSE_SECONDS)
            times[name].append((duration, empty_switch()))
            time.sleep(PAUSE_SECONDS)
            if len(times[name]) == repeats:
                print_timings(name, times[name])
        tab.close()
        peak = max(child.memory_info().rss for child in psutil.Process().children())
        print(f"The server holds {peak / 1e9:.1f} GB")
        problems = tab.problems
        if people:
            problems += run_concurrent_sessions(url, run, people)
            print(f"{people} people browsed at once, each with their own filter.")
    print("\n".join(problems) or "No errors.")
    return problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--repeats", type=int, default=7, help="at least 2")
    parser.add_argument("--people", type=int, default=10, help="browsing at once; 0 to skip")
    parser.add_argument("--only", default="", help="a regular expression for the pages' titles")
    parser.add_argument("--cold", action="store_true", help="do not wait for warm caches")
    sys.exit(bool(time_pages(**vars(parser.parse_args()))))
