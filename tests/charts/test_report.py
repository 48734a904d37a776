import re
from dataclasses import replace

import pytest

import churnviz
from churnviz.charts.report import render_report
from churnviz.formatting import format_count
from churnviz.retention.planning.scenario_diff import add_custom_action
from churnviz.retention.presets import BEST, PAPER


@pytest.mark.parametrize(
    "scenario",
    [BEST, PAPER, BEST.copy_with(budget=0), BEST.copy_with(actions=()), BEST.copy_with(shock=True)],
)
def test_the_report_is_self_contained_and_identifies_no_client(demo_run, scenario):
    page = render_report(demo_run, churnviz.plan(demo_run, scenario=scenario))
    scores = demo_run.scores()
    assert f"About <b>{format_count(scores['risk'].sum())}</b>" in page
    assert demo_run.document("network")["sentence"][:20] in page
    assert f"ROC AUC {demo_run.document('ladder')['roc_auc']:.3f}" in page
    assert "Simulated data" in page and ("What-if" in page) == scenario.shock
    assert not re.search(r"https?:|<script|src=|href=|\bnan\b|\bNone\b", page)
    assert not set(scores["client_id"]) & set(re.findall(r"\w+", page))


def test_settings_are_not_rounded(demo_run):
    scenario = BEST.with_action("manager_outreach", cost=12.5, payout=100.25, cut=0.125)
    scenario = scenario.copy_with(budget=12_345, worth=BEST.worth.copy_with(discount=0.135))
    page = render_report(demo_run, churnviz.plan(demo_run, scenario=scenario))
    for text in ("12.50 ", "100.25 ", "12.5% ", "12,345<", "13.5% a year"):
        assert text in page


def test_user_text_is_escaped(demo_run):
    scenario = add_custom_action(BEST, "<i>Gift</i>", cut=0.5, cost=1)
    plan = churnviz.plan(demo_run, scenario=scenario.copy_with(name="<u>Mine</u>"))
    page = render_report(demo_run, replace(plan, scenario=plan.scenario.copy_with(currency="<s>")))
    assert "&lt;i&gt;Gift" in page
    assert not re.search("<[ius]>", page)
