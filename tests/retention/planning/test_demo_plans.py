"""Plans on the demo run."""

import io

import pandas as pd
import pytest

import churnviz
from churnviz.charts.report import render_report
from churnviz.retention.campaigns.campaign_text import build_pooled_table
from churnviz.retention.campaigns.draft import CampaignRequest, create_campaign
from churnviz.retention.campaigns.pooling import get_pooled_effects
from churnviz.retention.planning.exports import build_plan_workbook
from churnviz.retention.planning.plan_text import describe_suppressed
from churnviz.retention.planning.portfolio_reader import read_portfolio
from churnviz.retention.planning.scenario import TIERS
from churnviz.retention.presets import BEST, PRESETS, build_single_action_scenario
from churnviz.workspace.table_files import serialize_tables
from tests.demo_campaign import add_demo_campaign


@pytest.mark.parametrize("preset", ["best", "paper"])
@pytest.mark.parametrize("tier", [1, 2, 3])
def test_each_tier_alone_produces_offers(demo_run, preset, tier):
    scenario = PRESETS[preset].copy_with(tiers_off=[other for other in TIERS if other != tier])
    assert churnviz.plan(demo_run, scenario=scenario).by_tier[tier].cost_per_saved > 0


def test_referrals_match_the_links_table(demo_run):
    kinds = demo_run.manifest.about.link_kinds
    expected = demo_run.sql(
        """SELECT DISTINCT source, target FROM links WHERE kind = $kind AND source != target
           AND source IN (SELECT node FROM scores) AND target IN (SELECT node FROM scores)""",
        kind=kinds.index("referral"),
    )
    portfolio = read_portfolio(demo_run)
    actual = zip(
        *(portfolio.node[indices] for indices in portfolio.referrals.nonzero()), strict=True
    )
    assert set(actual) == set(expected.itertuples(index=False, name=None))


def test_first_hazard_matches_next_window_churn_rate(demo_run):
    observed = demo_run.sql(
        """SELECT avg(next.label::DOUBLE) AS rate FROM history AS now JOIN history AS next
           ON next.node = now.node AND next.cutoff = now.cutoff + $window
           WHERE now.label = 0 AND now.risk >= 0.01 AND now.risk < 0.02""",
        window=demo_run.manifest.rule.calendar.mean_length,
    )
    assert read_portfolio(demo_run).survival_model.hazard[2, 0] == pytest.approx(
        observed["rate"][0], rel=0.02
    )


def test_budget_of_excluded_clients_is_reallocated(demo_run):
    first = churnviz.plan(demo_run, 300)
    second = churnviz.plan(demo_run, 300, exclude=first.clients["client_id"])
    assert second.cost > 250
    assert not set(second.clients["client_id"]) & set(first.clients["client_id"])


def test_single_action_on_a_filtered_list(demo_run):
    selected = demo_run.scores()[:200]
    plan = churnviz.plan(
        demo_run, scenario=build_single_action_scenario("fee_waiver"), only=selected["client_id"]
    )
    assert plan.saved == pytest.approx(
        0.19 * selected.loc[~selected["do_not_contact"], "risk"].sum() + plan.total.saved_contacts
    )


def test_supposed_shock_uses_risk_shock_column(demo_run):
    clients = churnviz.plan(demo_run, scenario=BEST.copy_with(shock=True)).clients
    scores = demo_run.scores().set_index("node").loc[clients["node"]]
    assert clients["risk"].tolist() == pytest.approx(scores["risk_shock"].tolist())


def test_workbook_contains_results_and_assumption_sources(demo_run):
    plan = churnviz.plan(demo_run)
    content = io.BytesIO(serialize_tables(build_plan_workbook(demo_run, plan), "xlsx"))
    sheets = pd.read_excel(content, sheet_name=None, engine="calamine")
    levels = sheets["Results"].groupby("Level")["Net value"].sum()
    assert levels.tolist() == pytest.approx([plan.net_value] * 3)
    assert set(sheets["Assumptions"]["Source"]) == {"measured", "assumed", "quoted"}
    assert "simulated" in sheets["Summary"]["Value"].tolist()


def test_plan_excludes_live_campaign_members(demo_workspace):
    run = churnviz.open_run(demo_workspace)
    before = set(churnviz.plan(run).clients["client_id"])
    members = create_campaign(run, "Spring", CampaignRequest())[1].members
    held_out = set(members.loc[~members["treated"], "client_id"])
    after = churnviz.plan(run)
    assert held_out & before and not members["client_id"].isin(after.clients["client_id"]).any()
    assert f"in a live hold-out: {len(held_out)};" in describe_suppressed(after)


def test_finished_campaign_gives_pages_and_plans_one_interval(demo_directory, demo_workspace):
    run = churnviz.open_run(demo_workspace)
    add_demo_campaign(demo_workspace, demo_directory / "data")
    effect = get_pooled_effects(run)["manager_outreach"].risk_reduction
    action = churnviz.plan(run).scenario.get_action("manager_outreach")
    assert action.cut == effect.value != 0.33
    campaign_text = build_pooled_table(get_pooled_effects(run))["Cut in churn"][0]
    assert action.cut_range == (effect.low, effect.high)
    assert campaign_text in render_report(run, churnviz.plan(run))
