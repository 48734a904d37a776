"""Plans on small portfolios, against hand-computed values."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.stats import binom

from churnviz.errors import InputError
from churnviz.retention.planning import plan_text
from churnviz.retention.planning.comparisons import (
    compute_baselines,
    get_budget_curve,
    get_curve_peak,
)
from churnviz.retention.planning.evidence import CampaignEvidence
from churnviz.retention.planning.planner import plan_portfolio
from churnviz.retention.planning.portfolio import ClientPortfolio
from churnviz.retention.planning.posterior import REDUCTION_GRID, EffectPosterior
from churnviz.retention.planning.scenario import Action, LifetimeValueSettings
from churnviz.retention.planning.sensitivity import (
    compute_break_even_reduction,
    compute_sensitivities,
)
from churnviz.retention.planning.survival import BAND_RISKS, SurvivalModel
from churnviz.retention.planning.tables import build_plan_sheets
from churnviz.retention.presets import BEST, PAPER, PRESETS, build_single_action_scenario

# With zero hazard and no discounting, a save's lifetime value is three years' margin.
UNDISCOUNTED = BEST.copy_with(worth=LifetimeValueSettings(discount=0))


def build_portfolio(risk, hazard=0.0, fields=None, **columns):
    survival_model = SurvivalModel(np.full((len(BAND_RISKS), 1), hazard), window_days=30)
    table = pd.DataFrame({"risk": risk, "annual_value": 1_000.0} | columns)
    return ClientPortfolio.from_scores(table, survival_model, **fields or {})


def build_evidence(mean, deviation, key="manager_outreach", **uplift):
    """Build evidence with a normal posterior that comes from the data alone."""
    log_density = -(((REDUCTION_GRID - mean) / deviation) ** 2) / 2
    return CampaignEvidence({key: EffectPosterior(log_density, deviation**-2)}, uplift)


def select_actions(*keys, scenario=UNDISCOUNTED):
    return scenario.copy_with(actions=[scenario.get_action(key) for key in keys])


def build_star_portfolio(verdict, risk=(0.5, 0.1, 0.1, 0.1), **columns):
    """Build a hub with three referrals. A contact's exit doubles the later hazard of 10%."""
    referrals = csr_array(([1.0] * 3, ([0] * 3, [1, 2, 3])), shape=(4, 4))
    fields = {
        "edges": referrals + referrals.T,
        "referrals": referrals,
        "verdict": verdict,
        "adjusted_lift": 2.0,
    }
    return build_portfolio(list(risk), 0.1, fields, hub=[True, False, False, False], **columns)


def generate_portfolio(seed, client_count=300):
    """Generate a portfolio with spread, communities, a shock and suppressed clients."""
    rng = np.random.default_rng(seed)
    risk, impact = rng.beta(0.5, 2, client_count), rng.random(client_count)
    referrals = csr_array(np.triu(rng.random((client_count, client_count)) < 0.03, 1).astype(float))
    fields = {
        "edges": referrals + referrals.T,
        "referrals": referrals,
        "inside_share": rng.uniform(0.6, 1, 12),
        "verdict": "spreading",
        "adjusted_lift": 6.0,
        "shock_now": True,
    }
    return build_portfolio(
        risk,
        0.04,
        fields,
        annual_value=rng.lognormal(6, 1, client_count),
        assets=rng.lognormal(11, 1, client_count),
        hub=rng.random(client_count) < 0.1,
        community=rng.integers(-1, 12, client_count),
        policy_impact=impact,
        risk_shock=risk,
        risk_calm=risk * (1 - impact),
        suppression_reason=np.where(
            (rng.random(client_count) < 0.2) | (rng.random(client_count) < 0.05), "opted_out", None
        ),
    )


@pytest.mark.parametrize(("risk", "expected_cost"), [(0.7, 1_190), (0.1, 8_333)])
def test_cost_per_saved_includes_offers_to_non_churners(risk, expected_cost):
    plan = plan_portfolio(
        build_portfolio([risk] * 10),
        build_single_action_scenario("personalised_offer", UNDISCOUNTED),
    )
    assert (plan.cost, plan.saved) == (1_500, pytest.approx(10 * risk * 0.18))
    assert round(plan.cost_per_saved) == expected_cost
    assert plan.net_value == pytest.approx(plan.saved * 3_000 - 1_500)


def test_a_client_in_every_tier_gets_one_action():
    portfolio = build_portfolio(
        [0.8], assets=2e5, policy_impact=0.9, risk_shock=0.8, fields={"shock_now": True}
    )
    plan = plan_portfolio(portfolio, PAPER)
    assert plan.clients["action"].tolist() == ["manager_outreach"]
    assert plan.saved == pytest.approx(0.8 * 0.33)


def test_paper_thresholds_select_the_action():
    portfolio = build_portfolio([0.9, 0.9, 0.6, 0.3], assets=[2e5, 5e4, 2e5, 2e5])
    actions = plan_portfolio(portfolio, PAPER).clients.set_index("node")["action"].to_dict()
    assert actions == {0: "manager_outreach", 1: "personalised_offer", 2: "automated_notification"}


@pytest.mark.parametrize(
    ("portfolio", "scenario", "expected_text"),
    [
        (build_portfolio([0.7]), UNDISCOUNTED.copy_with(budget=0), "budget"),
        (
            build_portfolio([0.7]),
            UNDISCOUNTED.copy_with(actions=[a.copy_with(cut=0) for a in BEST.actions]),
            "pay for itself",
        ),
        (build_portfolio([0.7]), select_actions("referral_bonus"), "meets the rules"),
        (build_portfolio([0.1]), PAPER, "meets the rules"),
        (build_portfolio([0.7]), UNDISCOUNTED.copy_with(tiers_off=(0, 1, 2, 3)), "switched off"),
        (build_portfolio([0.7], suppression_reason="opted_out"), UNDISCOUNTED, "meets the rules"),
        (build_portfolio([0.0]), UNDISCOUNTED, "pay for itself"),
        (build_portfolio([]), UNDISCOUNTED, "meets the rules"),
    ],
)
def test_empty_plan_has_zero_totals_and_a_reason(portfolio, scenario, expected_text):
    with np.errstate(all="raise"):
        plan = plan_portfolio(portfolio, scenario)
        sheets = build_plan_sheets(plan)
    assert (plan.cost, plan.saved, plan.cost_per_saved, plan.net_value) == (0, 0, None, 0)
    assert expected_text in plan_text.format_headline(plan)
    assert plan.clients.empty and plan.payback_month is None
    assert sheets["Results"]["Contacted"].sum() == 0
    json.dumps(plan.to_summary(), allow_nan=False)


@pytest.mark.parametrize("verdict", ["none", "clustered", "too_little_data"])
def test_no_contact_saves_without_spreading_verdict(verdict):
    plan = plan_portfolio(
        build_star_portfolio(verdict),
        select_actions("referral_bonus", "loyalty_reward").copy_with(goal="saves"),
    )
    assert plan.clients["action"].tolist() == ["referral_bonus"]
    assert plan.saved == pytest.approx(0.5 * 0.27)


def test_saving_a_hub_prevents_induced_exits():
    plan = plan_portfolio(build_star_portfolio("spreading"), select_actions("referral_bonus"))
    # Each of 3 contacts survives with probability 0.9 and avoids 0.1 of excess hazard.
    assert plan.total.saved_contacts == pytest.approx(0.5 * 0.27 * 3 * 0.9 * 0.1)
    assert plan.saved == pytest.approx(0.5 * 0.27 * 1.27)


def test_prevented_spread_is_not_double_counted():
    reward_only = plan_portfolio(
        build_star_portfolio("spreading"), select_actions("loyalty_reward")
    )
    assert reward_only.saved == pytest.approx(0.62 * 3 * 0.5 * 0.09)
    both = plan_portfolio(
        build_star_portfolio("spreading"), select_actions("loyalty_reward", "referral_bonus")
    )
    spread_risk = 3 * 0.5 * 0.09
    assert both.saved_by_client[1:].sum() == pytest.approx(
        spread_risk * (1 - (1 - 0.27) * (1 - 0.62))
    )


def test_a_do_not_contact_referral_gets_no_reward():
    portfolio = build_star_portfolio(
        "spreading", suppression_reason=[None, "opted_out", None, None]
    )
    assert sorted(plan_portfolio(portfolio, select_actions("loyalty_reward")).clients["node"]) == [
        2,
        3,
    ]


def test_shock_caused_churn_counts_only_with_a_shock():
    columns = {"risk_calm": 0.1, "risk_shock": 0.4, "policy_impact": 0.75}
    tier = select_actions("rate_lock")
    baseline = plan_portfolio(build_portfolio([0.1], **columns), tier)
    assert (
        baseline.saved == 0
        and plan_text.explain_empty_tier(baseline, 3) == "No shock falls in this period."
    )
    supposed = plan_portfolio(build_portfolio([0.1], **columns), tier.copy_with(shock=True))
    assert supposed.saved == pytest.approx(0.29 * 0.3) and plan_text.describe_supposed_shock(
        supposed
    )
    real = plan_portfolio(build_portfolio([0.4], fields={"shock_now": True}, **columns), tier)
    assert real.saved == pytest.approx(0.29 * 0.3) and not plan_text.describe_supposed_shock(real)


def test_supposed_shock_without_estimate_is_labelled_assumed():
    plan = plan_portfolio(build_portfolio([0.4]), select_actions("rate_lock").copy_with(shock=True))
    assert plan.saved == pytest.approx(0.29 * 0.1)
    assert "assumed" in plan_text.describe_supposed_shock(plan)


def test_community_bonus_is_all_or_none_and_requires_quorum():
    fields = {"referrals": csr_array((105, 105)), "inside_share": np.array([0.9, 0.9, 0.5])}
    community = np.repeat([0, 1, 2], [50, 5, 50])
    portfolio = build_portfolio([0.2] * 105, fields=fields, community=community)
    scenario = select_actions("community_bonus")
    plan = plan_portfolio(portfolio, scenario)
    assert sorted(plan.clients["node"]) == list(range(50))
    assert plan.cost == pytest.approx(50 * (1 + 15 * binom.sf(39, 50, 0.82)), rel=0.03)
    assert plan.total.max_cost == 50 * 16
    assert plan_portfolio(portfolio, scenario.copy_with(budget=plan.cost - 1)).cost == 0
    assert plan_portfolio(portfolio, scenario.with_action("community_bonus", capacity=49)).cost == 0


@pytest.mark.parametrize(
    ("columns", "margin", "source"),
    [
        ({"annual_value": [100, np.nan, 500], "assets": 1e6}, [100, 300, 500], "measured"),
        ({"annual_value": np.nan, "assets": [1e4, -5, 3e4]}, [100, 0, 300], "assumed"),
        ({"annual_value": np.nan, "spend_year": [0, 50, 900]}, [0, 5, 90], "assumed"),
        ({"annual_value": np.nan}, [300] * 3, "assumed"),
    ],
)
def test_margins_fall_back_on_a_stated_assumption(columns, margin, source):
    plan = plan_portfolio(build_portfolio([0.5] * 3, **columns), UNDISCOUNTED)
    assert plan.candidates.forecast.lifetime_value == pytest.approx(3 * np.array(margin))
    assert build_plan_sheets(plan)["Assumptions"].iloc[0]["Source"] == source


def test_a_fraction_of_a_cent_is_not_free():
    scenario = (
        select_actions("generic_email")
        .with_action("generic_email", cost=0.004)
        .copy_with(budget=0.1)
    )
    plan = plan_portfolio(build_portfolio([0.5] * 100), scenario)
    assert (plan.total.contacted_count, plan.cost) == (25, 0.1)


def test_payback_and_the_first_year():
    # 0.09 saves bring 7.50 a month against 150, and a payout of 30 falls due in month 2.
    scenario = select_actions("personalised_offer").with_action(
        "personalised_offer", payout=60, payout_chance=0.5, cost=151
    )
    plan = plan_portfolio(build_portfolio([0.5]), scenario)
    assert plan.cumulative_net[:3] == pytest.approx([-151, -143.5, -166])
    assert (plan.first_year_net, plan.payback_month) == (pytest.approx(90 - 181), 25)


def test_an_unmeasured_effect_ranges_from_zero_and_a_measured_one_by_its_error():
    portfolio, scenario = (
        build_portfolio([0.5] * 100, fields={"risk_error": 0.0}),
        select_actions("manager_outreach"),
    )
    quoted = plan_portfolio(portfolio, scenario)
    assert (
        quoted.total.get_saved_range()[0] == 0 and quoted.total.get_net_range()[0] == -quoted.cost
    )
    assert quoted.total.get_cost_per_saved_range()[1] is None
    assert plan_text.format_caveat(quoted).startswith("All of the value rests on effects")

    measured = plan_portfolio(portfolio, scenario, build_evidence(0.4, 0.05))
    assert measured.scenario.get_action("manager_outreach").get_source("cut") == "measured"
    assert measured.total.get_saved_range() == pytest.approx((50 * 0.302, 50 * 0.498), rel=1e-3)
    assert measured.total.unmeasured_share == 0


def test_harmful_action_is_dropped_and_uplift_selects_responders():
    portfolio, scenario = (
        build_portfolio([0.9, 0.5]),
        select_actions("manager_outreach").copy_with(budget=300),
    )
    assert plan_portfolio(portfolio, scenario, build_evidence(-0.1, 0.02)).cost == 0
    evidence = build_evidence(0.2, 0.02, manager_outreach=np.array([0, 0.6]))
    targeted = plan_portfolio(portfolio, scenario, evidence)
    assert (targeted.clients["node"].tolist(), targeted.saved) == ([1], pytest.approx(0.3))
    ignored = plan_portfolio(portfolio, scenario.copy_with(use_measured=False), evidence)
    assert ignored.clients["node"].tolist() == [0]


def test_edited_field_is_no_longer_quoted():
    offer = BEST.get_action("personalised_offer")
    assert (offer.get_source("cut"), offer.copy_with(cut=0.2).get_source("cut")) == (
        "quoted",
        "assumed",
    )
    assert BEST.get_action("rate_lock").get_source("cost") == "assumed"


@pytest.mark.parametrize("budget", [-1, float("nan"), float("inf")])
def test_invalid_budget_is_rejected(budget):
    with pytest.raises(InputError, match="budget"):
        BEST.copy_with(budget=budget)


def test_net_value_is_zero_at_break_even_reduction():
    portfolio, scenario = (
        build_portfolio([0.2, 0.6]),
        build_single_action_scenario("personalised_offer", UNDISCOUNTED),
    )
    plan = plan_portfolio(portfolio, scenario)
    reduction = compute_break_even_reduction(plan, plan.candidates.actions[0])
    assert reduction == pytest.approx(300 / (0.8 * 3_000))
    break_even_plan = plan_portfolio(
        portfolio, scenario.with_action("personalised_offer", cut=reduction)
    )
    assert break_even_plan.net_value == pytest.approx(0)


def test_sensitivity_matches_replanning_for_the_same_clients():
    portfolio, scenario = (
        build_portfolio([0.2, 0.6], 0.03),
        build_single_action_scenario("personalised_offer"),
    )
    ranges = {
        item.assumption: item for item in compute_sensitivities(plan_portfolio(portfolio, scenario))
    }
    shorter = plan_portfolio(portfolio, scenario.copy_with(worth=LifetimeValueSettings(months=12)))
    stronger = plan_portfolio(portfolio, scenario.with_action("personalised_offer", cut=0.27))
    assert ranges["Months counted"].low == pytest.approx(shorter.net_value)
    assert ranges["Effect: Personalised offer"].high == pytest.approx(stronger.net_value)
    assert next(iter(ranges)) == "Effect: Personalised offer"


def test_baselines_match_hand_computed_values():
    portfolio = build_portfolio(
        [0.9, 0.6, 0.2, 0.1], suppression_reason=["opted_out", None, None, None]
    )
    plan = plan_portfolio(portfolio, select_actions("manager_outreach", "generic_email"))
    riskiest, at_random, email = compute_baselines(plan, budget=300)
    assert riskiest.saved == pytest.approx(0.6 * 0.33)
    assert at_random.saved == pytest.approx(0.3 * 0.33)
    assert (email.cost, email.saved) == (6, pytest.approx(0.9 * 0.06))


def test_baselines_spend_what_a_capacity_leaves_on_the_next_clients():
    scenario = select_actions("automated_notification", "generic_email").copy_with(budget=1_500)
    scenario = scenario.with_action("automated_notification", capacity=36)
    risk = np.linspace(0.9, 0.1, 1_000)
    plan = plan_portfolio(build_portfolio(risk), scenario)
    riskiest, at_random, email = compute_baselines(plan)
    assert [plan.cost, riskiest.cost, at_random.cost, email.cost] == [1_500] * 4
    assert list(at_random.allocation.values()) == [36, 390]
    assert at_random.saved == pytest.approx(0.5 * (36 * 0.09 + 390 * 0.06))
    capped = plan_portfolio(
        build_portfolio(risk), scenario.with_action("generic_email", capacity=400)
    )
    assert compute_baselines(capped)[0].saved == pytest.approx(
        0.09 * risk[:36].sum() + 0.06 * risk[36:426].sum()
    )
    small = plan_portfolio(build_portfolio(risk[:30]), scenario)
    assert "for 30, which reaches every client and so" in plan_text.describe_baselines(small)


def test_single_action_cuts_only_its_cause_and_reaches_everyone():
    rate_lock = build_single_action_scenario("rate_lock")
    for shock_now, expected in ((True, 0.29 * 0.4 * 0.5), (False, 0)):
        portfolio = build_portfolio(
            [0.4, 0.2, 0.3], 0, {"shock_now": shock_now}, policy_impact=[0.5, 0, 0]
        )
        plan = plan_portfolio(portfolio, rate_lock)
        assert (len(plan.clients), plan.saved) == (3, pytest.approx(expected))
        limited = plan_portfolio(portfolio, rate_lock.copy_with(budget=70))
        assert sorted(limited.clients["node"]) == [0, 2]
    loyalty_reward = build_single_action_scenario("loyalty_reward")
    plan = plan_portfolio(build_star_portfolio("spreading"), loyalty_reward)
    # A referral stays (0.9), loses the hub (0.5), and then has 0.1 more hazard.
    assert (len(plan.clients), plan.saved) == (4, pytest.approx(0.62 * 3 * 0.9 * 0.5 * 0.1))
    assert plan_portfolio(build_star_portfolio("clustered"), loyalty_reward).saved == 0


def test_stored_standard_error_becomes_an_interval():
    stored = {"key": "call", "name": "Call", "cost": 1, "cut": 0.3}
    assert Action.model_validate(stored | {"cut_error": None}).cut_range is None
    action = Action.model_validate(stored | {"cut_error": 0.1})
    assert action.cut_range == pytest.approx((0.104, 0.496), abs=1e-3)


def test_the_curve_peaks_at_the_unlimited_plan_and_agrees_with_each_budget():
    portfolio = generate_portfolio(1)
    plan = plan_portfolio(portfolio, BEST)
    curve = get_budget_curve(plan.candidates)
    assert get_curve_peak(curve)["net_value"] == pytest.approx(plan.net_value)
    assert (
        curve["forced"].any() and (curve.loc[curve["forced"], "net_value"] < plan.net_value).all()
    )
    for point in curve[~curve["forced"]].iloc[::4].itertuples():
        replanned = plan_portfolio(portfolio, BEST.copy_with(budget=point.cost))
        assert replanned.net_value == pytest.approx(point.net_value, rel=0.01)


@given(
    seed=st.integers(0, 99),
    preset=st.sampled_from(list(PRESETS)),
    budget=st.none() | st.floats(0, 20_000),
    strength=st.floats(0.5, 6),
    capacity=st.none() | st.integers(0, 40),
)
def test_plan_invariants(seed, preset, budget, strength, capacity):
    portfolio, scenario = generate_portfolio(seed), PRESETS[preset]
    actions = [
        a.copy_with(cut=min(a.cut * strength, 1), capacity=capacity) for a in scenario.actions
    ]
    plan = plan_portfolio(portfolio, scenario.copy_with(actions=actions, budget=budget))
    clients = plan.clients
    assert clients["node"].is_unique
    assert portfolio.suppression_reason[clients["node"]].isna().all()
    assert budget is None or plan.cost <= budget
    assert capacity is None or (clients["action"].value_counts() <= capacity).all()
    assert (clients["saved"] <= clients["risk"] + 1e-12).all()
    assert (plan.saved_by_client <= portfolio.risk + 1e-12).all()
    assert clients["cost"].sum() == pytest.approx(plan.cost)
    assert clients["saved"].sum() == pytest.approx(plan.saved) == plan.saved_by_client.sum()
    assert plan.cumulative_net[-1] == pytest.approx(plan.net_value)
    if scenario.goal == "value" and capacity is None:
        assert all(
            baseline.net_value <= plan.net_value * 1.01 + 1e-6
            for baseline in compute_baselines(plan)
        )
