import re

import pandas as pd
import pytest

import churnviz
from churnviz.charts.report import render_report
from churnviz.retention.planning.plan_text import format_headline
from churnviz.retention.presets import BEST


def fill_field(dashboard, label, text):
    with dashboard.expect_rerun() as page:
        field = page.get_by_role("spinbutton", name=label).or_(
            page.get_by_role("textbox", name=label)
        )
        field.fill(text)
        field.press("Enter")


def click_text(dashboard, text):
    with dashboard.expect_rerun() as page:
        page.get_by_text(text, exact=True).first.click()


def has_plan_headline(dashboard, workspace, scenario):
    expected = format_headline(churnviz.plan(workspace, scenario=scenario))
    return expected.replace("\u2060", "") in dashboard.get_text().replace("\u2060", "")


@pytest.mark.slow
def test_editing_and_sharing_a_plan(dashboard, open_url, demo_url, served_workspace):
    dashboard.open_page("simulator")
    assert has_plan_headline(dashboard, served_workspace, BEST)

    fill_field(dashboard, "Exact budget", "500")
    with dashboard.expect_rerun() as page:
        page.get_by_role("slider", name="Budget").press("ArrowRight")
    budget = float(page.get_by_role("spinbutton", name="Exact budget").input_value())
    assert budget > 500
    click_text(dashboard, "Baseline")
    click_text(dashboard, "Edit the actions")
    dashboard.select_option("Action", "Personalised offer")
    fill_field(dashboard, "Cost of each offer", "10")
    scenario = BEST.copy_with(budget=budget, tiers_off=(0,)).with_action(
        "personalised_offer", cost=10
    )
    assert has_plan_headline(dashboard, served_workspace, scenario)

    colleague = open_url(demo_url)
    colleague.page.goto(page.url)
    colleague.wait_until_idle()
    assert has_plan_headline(colleague, served_workspace, scenario)

    dashboard.click_element("Save scenario")
    page.get_by_role("textbox", name="Name of the scenario").fill("Lean *spring*")
    dashboard.click_element("Save with this run")
    dashboard.click_element("Save scenario")
    dashboard.click_element("Save with this run")
    page.get_by_test_id("stPopoverBody").wait_for(state="hidden")
    dashboard.confirm_dialog("Replace")
    dashboard.click_element("Compare scenarios", role="tab")
    assert "Lean *spring*" in page.get_by_test_id("stTabs").get_by_test_id("stTable").inner_text()
    colleague.page.goto(page.get_by_test_id("stCode").inner_text())
    colleague.wait_until_idle()
    assert has_plan_headline(colleague, served_workspace, scenario)

    dashboard.switch_page("Overview")
    dashboard.switch_page("Simulator")
    assert has_plan_headline(dashboard, served_workspace, scenario)
    page.get_by_role("button", name="Download list").click()
    exported = pd.read_csv(dashboard.download_file("CSV"))
    assert exported["cost"].sum() == churnviz.plan(served_workspace, scenario=scenario).cost


@pytest.mark.slow
def test_a_custom_action_and_a_shock_render_on_every_tab(dashboard):
    page = dashboard.open_page("simulator", shock="1", edits='{"currency":"$"}')
    assert "What-if: a shock" in dashboard.get_text().replace("\u2060", "")
    click_text(dashboard, "Edit the actions")
    page.get_by_text("Add your own").click()
    page.get_by_role("textbox", name="Name of the action").fill("[Gift](x) <b>card")
    page.get_by_role("spinbutton", name="Its cost for each offer").fill("1")
    with dashboard.expect_rerun():  # A mouse click can miss while the expanders are still opening.
        page.get_by_role("button", name="Add the action").press("Enter")
    for tab in ("Payback", "The list", "The paper", "Sensitivity", "By action"):
        dashboard.click_element(tab, role="tab")
    assert "[Gift](x) <b>card" in dashboard.get_text()
    assert not page.locator(".katex").count()
    assert "[Gift](x) &lt;b&gt;card" in dashboard.download_file("Report").read_text("utf-8")
    assert dashboard.download_file("Workbook").read_bytes()[:2] == b"PK"
    dashboard.click_element("Undo my changes")
    assert "Gift" not in dashboard.get_text() and "shock=1" not in page.url


def test_a_broken_link_still_opens(dashboard):
    dashboard.open_page("simulator", scenario="gone")
    assert "no saved scenario" in dashboard.get_text()
    dashboard.open_page("simulator", edits='{"budg')
    assert "damaged" in dashboard.get_text() and "Spending" in dashboard.get_text()


@pytest.mark.slow
def test_the_report_prints_on_two_or_three_pages(browser, demo_run):
    page = browser.new_page()
    page.set_content(render_report(demo_run, churnviz.plan(demo_run, scenario="paper")))
    pdf = page.pdf(prefer_css_page_size=True)
    page.close()
    assert len(re.findall(rb"/Type /Page\b", pdf)) in (2, 3)


@pytest.mark.slow
def test_wrapped_cards_do_not_overlap_on_a_narrow_screen(open_url, demo_url):
    page = open_url(demo_url, viewport={"width": 390, "height": 900}).open_page("simulator")
    first_tile = page.get_by_test_id("stMetric").nth(-4).bounding_box()
    cards = [card.bounding_box() for card in page.locator(".st-key-card_row-tiers > *").all()]
    assert cards[0]["y"] + cards[0]["height"] <= cards[-1]["y"]
    assert cards[-1]["y"] + cards[-1]["height"] < first_tile["y"]
