"""No text overlaps or is clipped, on any page or tab, at phone, tablet and laptop widths."""

import re
from pathlib import Path

import pytest

from churnviz.ui.shell.dashboard import SECTIONS
from tests.demo_campaign import add_demo_campaign

WIDTHS = (390, 1024, 1440)
FIND_FAULTS_SCRIPT = Path(__file__).with_name("layout_faults.js").read_text()


def find_faults(dashboard, test_id="stMain", widths=WIDTHS):
    """Resize the open view to each of `widths`, and return the layout faults within `test_id`."""
    faults = []
    for width in widths:
        dashboard.resize(width)
        descriptions = dashboard.page.get_by_test_id(test_id).evaluate(FIND_FAULTS_SCRIPT)
        faults += [f"{dashboard.page.url} at {width}: {text}" for text in descriptions]
    return faults


def iter_views(dashboard):
    """Open each tab of each page in turn, and yield its title."""
    page = dashboard.open_page("segments", segments_tab="Communities", community=1)
    yield "Segments: one community"
    for _, title, _ in (entry for entries in SECTIONS.values() for entry in entries):
        dashboard.switch_page(title)
        assert page.get_by_role("heading", level=1).inner_text() == title
        if title == "Data":
            page.get_by_text("Rows read").first.wait_for()  # The check is a background job.
            dashboard.wait_until_idle()
        else:
            assert re.search("closes within 30 days.*Simulated data", dashboard.get_text(), re.S)
        yield title
        for tab in page.get_by_role("tablist").first.get_by_role("tab").all()[1:]:
            with dashboard.expect_rerun():
                tab.click()
            assert page.locator("[role=tabpanel] .stElementContainer:visible").count()
            yield f"{title}: {tab.inner_text()}"


@pytest.mark.slow
def test_no_text_overlaps_or_is_clipped_on_any_page_or_tab(
    open_dashboard, demo_workspace, demo_directory
):
    data_directory = demo_directory / "data"
    add_demo_campaign(demo_workspace, data_directory)
    dashboard = open_dashboard(demo_workspace, environment={"CHURNVIZ_DATA": str(data_directory)})
    faults = [fault for _ in iter_views(dashboard) for fault in find_faults(dashboard)]
    assert not faults, "\n".join(faults)


@pytest.mark.slow
def test_no_text_overlaps_or_is_clipped_in_the_sidebar_or_a_popover(dashboard):
    faults, popover_count = [], 0
    for path in ("segments", "simulator", "client"):
        page = dashboard.open_page(path)
        faults += find_faults(dashboard, "stSidebarContent", WIDTHS[1:])
        for button in (
            page.get_by_test_id("stMain").locator("[data-testid=stPopoverButton]:visible").all()
        ):
            button.click()
            page.get_by_test_id("stPopoverBody").locator(".stElementContainer").first.wait_for()
            dashboard.wait_until_idle()
            faults += find_faults(dashboard, "stPopoverBody")
            page.keyboard.press("Escape")
            page.get_by_test_id("stPopoverBody").wait_for(state="hidden")
            popover_count += 1
    assert popover_count > 3
    assert not faults, "\n".join(faults)


def test_a_network_is_refitted_to_a_phone_screen(dashboard, demo_run):
    hub_id = demo_run.scores().nlargest(1, "contacts")["client_id"].item()
    page = dashboard.open_page("client", client=hub_id)
    dashboard.resize(390)
    page.wait_for_function("""() => {
      const { canvas, network } = document.querySelector('.network').view;
      const points = Object.values(network.getPositions()).map(xy => network.canvasToDOM(xy));
      const ys = points.map(({ y }) => y);
      return Math.max(...ys) - Math.min(...ys) > 0.7 * canvas.clientHeight && points.every(
        ({ x, y }) => x > 0 && x < canvas.clientWidth && y > 0 && y < canvas.clientHeight);
    }""")


def test_the_check_reports_planted_faults_and_nothing_else(open_url):
    page = open_url("about:blank").page
    svg = "<svg width=200 height=100>{}</svg>".format
    tilted = "<text transform='translate({},10) rotate(45)'>{}</text>".format
    narrow = "<div style='width: 30px; white-space: nowrap; {}'>Long label</div>".format
    clip_path = "<clipPath id=clip><rect width=30 height=100 /></clipPath>"
    overlapping, clipped = ['"Second" overlaps "First"'], ['"Long label" is clipped']
    cases = {
        "<div>First</div><div style='margin-top: -12px'>Second</div>": overlapping,
        "<div style='line-height: 1'>First<br>Second</div>": [],
        narrow("overflow: hidden; text-overflow: ellipsis"): clipped,
        narrow("border: 1px solid"): clipped,
        narrow("margin-left: 280px"): clipped,
        narrow("overflow: auto"): [],
        "<div style='height: 8px; overflow: hidden'>Long label</div>": clipped,
        svg("<text y=20>First</text><text x=20 y=24>Second</text>"): overlapping,
        svg(tilted(20, "First") + tilted(26, "Second")): overlapping,
        svg(tilted(20, "Long label") + tilted(45, "Long label")): [],
        svg("<text x=170 y=20>Long label</text>"): clipped,
        svg(f"{clip_path}<g clip-path='url(#clip)'><text y=20>Long label</text></g>"): clipped,
    }
    for html, expected in cases.items():
        page.set_content(f"<main style='width: 300px; overflow: auto'>{html}</main>")
        assert page.locator("main").evaluate(FIND_FAULTS_SCRIPT) == expected, html
