"""Each tier alone, the yearly figure and the lead time, against hand-computed values."""

import io
import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import churnviz
from churnviz.charts.report import render_board_pack
from churnviz.cli import app
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning import plan_text, tier_text
from churnviz.retention.planning.comparisons import get_budget_curve, get_curve_peak
from churnviz.retention.planning.lead_time import fit_lead_time
from churnviz.retention.planning.planner import plan_portfolio
from churnviz.retention.planning.tiers import compare_tiers
from tests.retention.planning.test_planner import (
    UNDISCOUNTED,
    build_evidence,
    build_portfolio,
    generate_portfolio,
    select_actions,
)
from tests.ui.rendering import render_page


def test_a_tier_spends_the_budget_although_only_three_offers_pay():
    portfolio = build_portfolio([0.9] * 3 + [0.01] * 200)
    plan = plan_portfolio(
        portfolio, select_actions("automated_notification").copy_with(budget=2000)
    )
    result = compare_tiers(plan, {}).tiers[0]
    saved = 0.09 * (3 * 0.9 + 97 * 0.01)
    assert (plan.cost, result.total.cost) == (60, 2000)
    assert result.total.cost_per_saved == pytest.approx(2000 / saved)
    assert result.break_even_reduction == pytest.approx(0.09 * 2000 / (saved * 3000))
    assert tier_text.describe_spending(result) == "It does best at 60, for 3 clients: 669 net."
    curve = result.get_curve(4000)
    assert curve.iloc[0].tolist() == pytest.approx([60, 0.243, 60 / 0.243])
    assert curve["cost_per_saved"].is_monotonic_increasing


@pytest.mark.parametrize(
    ("risk", "expected_title"),
    [(0.9, "with the same 60"), (0.01, "if it had to spend 2,000")],
)
def test_without_a_budget_the_tiers_get_the_plans_cost_unless_it_is_zero(risk, expected_title):
    portfolio = build_portfolio([risk] * 3 + [0.01] * 200)
    comparison = compare_tiers(
        plan_portfolio(portfolio, select_actions("automated_notification")), {}
    )
    assert tier_text.format_title(comparison) == f"Each tier alone, {expected_title}"
    assert comparison.get_tier(1).total.cost == comparison.budget


def plan_with_uncertain_outreach(risks, budget=None):
    """A save is worth 3,000. Outreach costs 300 and cuts 20%, or 25% with its exploration bonus."""
    scenario = select_actions("manager_outreach", "generic_email").copy_with(budget=budget)
    scenario = scenario.with_action("manager_outreach", min_assets=0)
    return plan_portfolio(build_portfolio(risks), scenario, build_evidence(0.2, 0.1))


def test_the_exploration_cost_includes_displaced_offers_and_matches_the_curve():
    # At a risk of 0.9, outreach nets 240 and e-mail 160. At 0.6, they net 60 and 106.
    plan = plan_with_uncertain_outreach([0.9, 0.6])
    assert plan.clients["action"].tolist() == ["manager_outreach"] * 2
    assert plan.exploration_cost == pytest.approx(106 - 60, abs=0.5)
    peak = get_curve_peak(get_budget_curve(plan.candidates))
    assert peak["net_value"] == pytest.approx(plan.net_value + plan.exploration_cost)
    assert "gives up 46 of net value" in plan_text.describe_exploration(plan)
    assert plan_text.describe_exploration(plan_with_uncertain_outreach([0.9, 0.6], 302)) == ""


@pytest.mark.parametrize(
    ("risk", "expected_reason"),
    [(0.45, "it costs more than it keeps"), (0.51, "alone it could net 6")],
)
def test_the_reason_for_an_unused_tier_ignores_the_exploration_bonus(risk, expected_reason):
    comparison = compare_tiers(plan_with_uncertain_outreach([risk], 300), {})
    assert expected_reason in tier_text.list_unused_tiers(comparison)[0]


@pytest.mark.parametrize("budget", [19, 190, 640])
def test_a_tier_alone_matches_brute_force(budget):
    rng = np.random.default_rng(budget)
    risk, margin = rng.random(6), rng.uniform(10, 1000, 6)
    plan = plan_portfolio(
        build_portfolio(risk, annual_value=margin), UNDISCOUNTED.copy_with(budget=budget)
    )
    choices = np.array(list(product([(0, 0), (20, 0.09), (150, 0.18), (300, 0.33)], repeat=6)))
    values = (choices[..., 1] @ (3 * risk * margin))[choices[..., 0].sum(axis=1) <= budget]
    assert compare_tiers(plan, {}).tiers[0].total.value == pytest.approx(values.max(), rel=0.005)


@pytest.mark.parametrize("budget", [0, 300, 5000, 1e9])
def test_no_tier_exceeds_the_budget_or_beats_the_mix(budget):
    plan = plan_portfolio(generate_portfolio(1), UNDISCOUNTED.copy_with(budget=budget))
    comparison = compare_tiers(plan, {})
    for result in comparison.tiers:
        assert result.total.cost <= budget and tier_text.list_notes(result)
        assert result.total.net_value <= plan.net_value + 1e-6
        assert {a.tier for a in result.plan.by_action} == {result.tier}
    json.dumps(comparison.to_summary(), allow_nan=False)


def test_the_policy_tier_has_a_what_if_and_counts_once_in_a_year():
    columns = {"risk_calm": 0.1, "risk_shock": 0.4, "policy_impact": 0.75}
    scenario = select_actions("rate_lock", "generic_email").copy_with(budget=34)
    plan = plan_portfolio(build_portfolio([0.1], **columns), scenario)
    policy = (comparison := compare_tiers(plan, {})).get_tier(3)
    assert policy.total.cost == 0 and policy.shock_plan.saved == pytest.approx(0.29 * 0.3)
    assert "The Policy tier is unused: no shock falls in this period." in (
        tier_text.list_unused_tiers(comparison)
    )
    assert plan.yearly_total == pytest.approx((24, 12 * 0.006, 12 * 16))
    after_shock = build_portfolio([0.4], fields={"shock_now": True}, **columns)
    assert plan_portfolio(after_shock, scenario).yearly_total.cost == 34
    assert plan_portfolio(after_shock, scenario.copy_with(shock=True)).yearly_total is None


def test_exits_within_the_lead_time_are_no_saves():
    # Within 7 days, 80% of the high risks and 10% of the low risks have left.
    exit_days = np.repeat([1, 20, 1, 20], [4000, 1000, 500, 4500])
    lead_time = fit_lead_time(np.repeat([0.9, 0.3], 5000), exit_days, 7, 30)
    portfolio = build_portfolio([0.9, 0.3], fields={"lead_time": lead_time})
    plan = plan_portfolio(portfolio, select_actions("automated_notification").copy_with(budget=20))
    assert plan.clients["client_id"].tolist() == ["1"]
    assert plan.saved == pytest.approx(0.09 * 0.3 * 0.9, rel=0.005)
    assert compare_tiers(plan, {}).tiers[0].risk_reduction == pytest.approx(0.09)

    no_exits = np.empty(0)
    assert fit_lead_time(no_exits, no_exits, 6, 30).savable_share == pytest.approx(0.8)
    portfolio = build_portfolio(
        [0.9], fields={"lead_time": fit_lead_time(no_exits, no_exits, 30, 30)}
    )
    assert "lead time covers" in plan_text.format_headline(plan_portfolio(portfolio, UNDISCOUNTED))


def test_every_output_shows_the_same_comparison(small_run):
    arguments = ["plan", "--budget", "3000", "--workspace", str(small_run.workspace)]
    summary = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert [tier["tier"] for tier in summary["tiers"]] == [1, 2, 3, 0]
    assert sum(t["in_plan"]["cost"] for t in summary["tiers"]) == pytest.approx(summary["cost"])
    high_risk = summary["tiers"][0]
    assert high_risk["cost"] == pytest.approx(3000, abs=20)

    page = render_page(small_run, "simulator", present="1", edits='{"budget":3000}')
    assert not [name for name in page.downloads if name.endswith(".csv")]
    outputs = (
        str(page.tiles),
        page.download_file("report.*"),
        render_board_pack(small_run, churnviz.plan(small_run, 3000)),
        CliRunner().invoke(app, arguments).stdout,
    )
    expected = MoneyFormatter(summary["currency"]).format_full(high_risk["cost_per_saved"])
    assert all(expected in output for output in outputs)
    workbook = io.BytesIO(page.download_file("plan-workbook.*"))
    sheet = pd.read_excel(workbook, "Tiers alone", engine="openpyxl")
    assert sheet["Cost per saved client"][0] == pytest.approx(high_risk["cost_per_saved"])
