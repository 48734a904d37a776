"""Posteriors, the exploration bonus and the choice of the next experiment."""

import numpy as np
import pytest
from scipy.stats import binom, norm

from churnviz.retention.campaigns.holdout import (
    allocate_holdout,
    choose_holdout_fraction,
    draw_holdout,
)
from churnviz.retention.planning.experiments import describe_next_experiment, rank_experiments
from churnviz.retention.planning.planner import plan_portfolio
from churnviz.retention.planning.posterior import (
    REDUCTION_GRID,
    ArmOutcome,
    EffectPosterior,
    EffectTrial,
)
from tests.retention.planning.test_planner import build_evidence, build_portfolio, select_actions

OUTREACH = select_actions("manager_outreach")


def build_poisson_trial(treated_churners, holdout_churners, exposure_ratio=1):
    return EffectTrial(
        ArmOutcome(treated_churners, exposure_ratio, treated_churners),
        ArmOutcome(holdout_churners, 1, holdout_churners),
    )


def build_member_trial(churned, risk, unit):
    """The first half of the members is treated."""
    halves = np.array_split(np.arange(len(risk)), 2)
    return EffectTrial(*(ArmOutcome.from_members(churned[i], risk[i], unit[i]) for i in halves))


def test_posterior_is_the_prior_times_the_conditional_binomial():
    prior = EffectPosterior.from_assumption(0.3)
    odds = 4 * (1 - REDUCTION_GRID)
    expected = prior.probability * binom.pmf(50, 70, odds / (1 + odds))
    posterior = prior.add_trials([build_poisson_trial(30, 5, 4), build_poisson_trial(20, 15, 4)])
    np.testing.assert_allclose(posterior.probability, expected / expected.sum(), atol=1e-12)
    assert prior.bounds[0] < 0 < prior.mean < 0.3 < prior.bounds[1]


def test_an_unlucky_small_trial_keeps_the_action():
    posterior = EffectPosterior.from_assumption(0.3).add_trials([build_poisson_trial(12, 10)])
    assert posterior.mean > 0.05 and posterior.is_prior_dominant


@pytest.mark.parametrize("reduction", [-1.5, 0, 0.7])
def test_a_large_trial_overrules_any_assumption(reduction):
    trial = build_poisson_trial(20_000 * (1 - reduction), 20_000)
    posterior = EffectPosterior.from_assumption(0.06).add_trials([trial])
    assert posterior.mean == pytest.approx(reduction, abs=0.02)
    assert not posterior.is_prior_dominant


def test_frozen_risks_add_information_and_clusters_remove_it():
    rng, unit = np.random.default_rng(0), np.arange(4000)
    risk = rng.choice([0.02, 0.8], 4000)
    churned = rng.random(4000) < risk
    unadjusted = build_member_trial(churned, np.ones(4000), unit).information
    assert build_member_trial(churned, risk, unit).information > 2 * unadjusted
    assert build_member_trial(churned, risk / 2, unit).information > 2 * unadjusted
    copies = (np.repeat(column, 5) for column in (churned, np.ones(4000), unit))
    assert build_member_trial(*copies).information == pytest.approx(unadjusted, rel=0.02)


def test_the_bonus_adds_offers_and_inflates_no_figure():
    risk = np.linspace(0.3, 0.7, 200)
    certain, uncertain = (
        plan_portfolio(build_portfolio(risk), OUTREACH, build_evidence(0.2, deviation))
        for deviation in (0.002, 0.1)
    )
    assert certain.total.contacted_count < uncertain.total.contacted_count
    assert uncertain.net_value < certain.net_value
    selected_risk = risk[uncertain.clients["node"]]
    assert uncertain.saved == pytest.approx(0.2 * selected_risk.sum())
    assert uncertain.net_value == pytest.approx(np.sum(0.2 * 3000 * selected_risk - 300))


def test_default_holdouts_shrink_with_certainty_but_never_to_zero():
    def choose_fraction(deviation, client_count=10_000):
        posterior = build_evidence(0.3, deviation).posteriors["manager_outreach"]
        return choose_holdout_fraction(posterior, client_count)

    assert choose_holdout_fraction(None, 10_000) == choose_fraction(0.3)
    assert choose_fraction(0.3) > choose_fraction(0.06) > choose_fraction(0.002) == 0.05
    assert choose_fraction(0.002, 200) == 0.1


def test_a_tested_action_holds_out_most_where_least_value_is_forgone():
    posterior = build_evidence(0.3, 0.3).posteriors["manager_outreach"]
    probability = allocate_holdout(posterior, np.arange(3000)[::-1])
    assert probability.tolist() == [0.05] * 2000 + [0.5] * 1000
    assert {
        *allocate_holdout(posterior, np.arange(300)),
        *allocate_holdout(None, np.arange(3000)),
    } == {0.2}


def test_each_group_gets_its_own_holdout_fraction():
    group = np.repeat([0, 1], 1000)
    risk = np.random.default_rng(0).random(2000)
    draw = draw_holdout(risk, np.arange(2000), group, np.array([0.05, 0.3]), 0)
    assert np.bincount(group, draw.held_out).tolist() == [50, 300]
    assert draw.probability[[0, -1]].tolist() == [0.05, 0.3]


def test_information_value_and_test_size_match_the_normal_formulas():
    # The posterior is centred on the break-even reduction, 300 / (0.5 * 3000).
    plan = plan_portfolio(build_portfolio([0.5] * 100), OUTREACH, build_evidence(0.2, 0.05))
    [proposal] = rank_experiments(plan)
    assert proposal.information_value == pytest.approx(100 * 1500 * 0.05 * norm.pdf(0), rel=0.01)
    # The value of a sample is then proportional to the square root of its reliability.
    error_variance = 0.05**2 * (1 - 0.64) / 0.64
    arm_size = 0.8**2 * (0.6 / 0.4 + 0.5 / 0.5) / error_variance
    assert proposal.client_count == pytest.approx(2 * arm_size, rel=0.07)
    assert describe_next_experiment(plan).startswith("Test Manager outreach next: it carries 100%")


def test_information_value_matches_replanning_among_competing_actions():
    portfolio = build_portfolio(np.random.default_rng(0).beta(1, 2, 300))
    scenario = select_actions("manager_outreach", "automated_notification")
    plan = plan_portfolio(portfolio, scenario)
    reductions = EffectPosterior.from_assumption(0.33).compute_quantiles(np.arange(0.5, 60) / 60)

    def compute_net_value(cut):
        return plan_portfolio(
            portfolio, scenario.with_action("manager_outreach", cut=cut)
        ).net_value

    expected = np.mean([*map(compute_net_value, reductions)]) - compute_net_value(reductions.mean())
    values = {p.action.key: p.information_value for p in rank_experiments(plan)}
    assert values["manager_outreach"] == pytest.approx(expected, rel=0.05)


def test_a_settled_effect_needs_no_experiment():
    plan = plan_portfolio(build_portfolio([0.9] * 10), OUTREACH, build_evidence(0.5, 0.01))
    assert describe_next_experiment(plan) == "No test of an effect would change this plan."
