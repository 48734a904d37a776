"""Holdout randomisation, power, intervals, balance and Qini curves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.campaign_coverage import CampaignScenario, measure_coverage
from churnviz.errors import InputError
from churnviz.retention.campaigns.balance import check_balance
from churnviz.retention.campaigns.holdout import draw_holdout, select_clustered_clients
from churnviz.retention.campaigns.intervals import (
    ArmAssignment,
    estimate_means,
    estimate_rates,
    estimate_risk_reduction,
    pool_arms,
)
from churnviz.retention.campaigns.power import PowerAnalysis
from churnviz.retention.campaigns.qini import compute_qini_curve, estimate_qini_gain
from tests.retention.campaigns.reference import compute_reference_qini


def build_trial(control_churners, control_count, treated_churners, treated_count):
    churned = np.r_[
        np.arange(control_count) < control_churners, np.arange(treated_count) < treated_churners
    ]
    return ArmAssignment.from_treated(
        np.arange(control_count + treated_count) >= control_count
    ), churned


def draw_single_group(risk, unit=None, fraction=0.2, seed=0):
    unit = np.arange(len(risk)) if unit is None else unit
    return draw_holdout(risk, unit, np.zeros_like(unit), fraction, seed)


def test_holdout_is_stratified_by_action_and_risk_band():
    risk, action = np.random.default_rng(0).random(3000), np.arange(3000) % 3
    holdout_mask = draw_holdout(risk, np.arange(3000), action, 0.2, 0).held_out
    table = pd.DataFrame({"risk": risk, "action": action, "held": holdout_mask})
    table["band"] = (table.groupby("action")["risk"].rank() - 1) // 100
    assert (table.groupby(["action", "band"])["held"].sum() == 20).all()


def test_seed_determines_the_holdout():
    risk = np.linspace(0, 1, 200)
    assert (draw_single_group(risk).held_out == draw_single_group(risk).held_out).all()
    assert (draw_single_group(risk).held_out != draw_single_group(risk, seed=1).held_out).any()


def draw_communities(community, risk, seed):
    _, whole_mask = select_clustered_clients(community, community >= 0, 0.2)
    unit_key = np.where(whole_mask, -1 - community, np.arange(len(community)))
    unit = np.unique(unit_key, return_inverse=True)[1]
    holdout = draw_holdout(risk, unit, whole_mask.astype(int), 0.2, seed)
    return ArmAssignment.from_treated(~holdout.held_out, unit, holdout.stratum)


def test_unequal_communities_give_the_requested_share_with_equal_probability():
    sizes = [150, 70, 30, 29, 28, 27, 25, 20, 17, 14, 10, 9, 8, 7, 4, 3, 2, 1]
    community = np.repeat(np.arange(len(sizes)), sizes)
    risk = np.linspace(0.01, 0.9, len(community))
    held_out = ~np.array([draw_communities(community, risk, seed).treated for seed in range(1000)])
    same_unit_mask = (np.diff(community) == 0) & (community[1:] >= 2)
    assert (held_out[:, 1:] == held_out[:, :-1])[:, same_unit_mask].all()
    assert held_out.mean(axis=0) == pytest.approx(0.2, abs=0.05)  # Four standard errors.
    assert held_out.mean(axis=1) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("seed", [0, 1])
def test_stated_power_matches_simulated_outcomes_of_the_same_draw(seed):
    rng, community = np.random.default_rng(0), np.repeat(np.arange(24), np.arange(24) * 2 + 5)
    risk = np.full(len(community), 0.3)
    arms = draw_communities(community, risk, seed)
    churned = rng.random((500, len(risk))) < risk * np.where(arms.treated, 0.5, 1)
    rates = (estimate_rates(arms, outcome) for outcome in churned)
    simulated = np.mean([control.subtract(treated).low > 0 for control, treated in rates])
    assert PowerAnalysis.from_draw(risk, arms).compute_power(0.5) == pytest.approx(
        simulated, abs=0.1
    )


@given(st.integers(4, 60), st.floats(0.001, 0.999), st.integers(0, 100))
def test_even_a_short_list_has_two_in_each_arm(clients, share, seed):
    assert (
        2
        <= draw_single_group(np.full(clients, 0.1), None, share, seed).held_out.sum()
        <= clients - 2
    )


@pytest.mark.parametrize(
    ("client_count", "fraction"), [(3, 0.5), (100, 0), (100, 1), (100, np.nan)]
)
def test_short_list_or_invalid_fraction_is_rejected(client_count, fraction):
    with pytest.raises(InputError, match="hold-out"):
        draw_single_group(np.full(client_count, 0.1), None, fraction)


def analyse_power(unit, correlation=0.0):
    """At a risk of 10%, with every second unit held out."""
    arms = ArmAssignment.from_treated(unit % 2 == 0, unit)
    return PowerAnalysis.from_draw(np.full(len(unit), 0.1), arms, correlation)


def test_18_percent_reduction_at_10_percent_risk_needs_4000_per_arm():
    # By hand: 7.849 * (0.1 * 0.9 + 0.082 * 0.918) / 0.018 ** 2 = 4,004.
    power = analyse_power(np.arange(8008))
    assert power.compute_sample_size(0.18) == pytest.approx(8008, abs=2)
    assert power.compute_power(0.18) == pytest.approx(0.8, abs=0.001)
    assert power.detectable_reduction == pytest.approx(0.18, abs=0.0011)
    assert power.compute_sample_size(0) is None


def test_clustering_and_short_lists_reduce_power():
    unit = np.arange(1100)
    assert analyse_power(unit // 11, 0.1).compute_sample_size(0.2) == pytest.approx(
        2 * analyse_power(unit, 0.1).compute_sample_size(0.2), abs=2
    )
    assert analyse_power(unit[:20]).detectable_reduction is None
    assert analyse_power(unit // 550).compute_power(1) == 0


def test_the_interval_is_newcombes():
    control, treated = estimate_rates(*build_trial(560, 700, 480, 800))
    for estimate, counts in ((control, (560, 700)), (treated, (480, 800))):
        wilson = stats.binomtest(*counts).proportion_ci(method="wilson")
        assert (estimate.low, estimate.high) == pytest.approx(wilson, abs=2e-4)
    effect = control.subtract(treated)
    assert (effect.value, effect.low, effect.high) == pytest.approx((0.2, 0.154, 0.244), abs=1e-3)


def test_a_mean_has_students_interval():
    amount = np.random.default_rng(0).exponential(size=30)
    _, treated = estimate_means(ArmAssignment.from_treated(np.arange(30) >= 10), amount)
    expected = stats.ttest_1samp(amount[10:], 0).confidence_interval()
    assert (treated.low, treated.high) == pytest.approx(expected)


@given(st.integers(0, 12), st.integers(0, 30))
def test_relative_and_absolute_effects_agree_on_significance(control_left, treated_left):
    control, treated = estimate_rates(*build_trial(control_left, 12, treated_left, 30))
    effect, reduction = control.subtract(treated), estimate_risk_reduction(control, treated)
    assert -1 <= effect.low < effect.high <= 1
    if control_left == 0:
        assert reduction is None
    else:
        assert reduction.low <= reduction.value <= reduction.high <= 1
        assert (reduction.low > 0, reduction.high < 0) == (effect.low > 0, effect.high < 0)


def test_pooling_is_not_confounded_by_holdout_fraction():
    (high_risk, high_churned), (low_risk, low_churned) = (
        build_trial(250, 500, 250, 500),
        build_trial(5, 100, 95, 1900),
    )
    control, treated = estimate_rates(
        pool_arms([high_risk, low_risk]), np.r_[high_churned, low_churned]
    )
    assert control.value == pytest.approx(treated.value)


@pytest.mark.parametrize("communities", [0, 60])
def test_interval_covers_the_true_effect(communities):
    effect_coverage, reduction_coverage, _, _ = measure_coverage(
        [CampaignScenario(800, 0.15, 0.3, 0.25, communities)], 2000
    )
    assert 0.93 <= effect_coverage <= 0.97
    assert 0.93 <= reduction_coverage <= 0.97


def test_balance_flags_only_a_non_random_holdout():
    rng = np.random.default_rng(0)
    covariates = pd.DataFrame({"silence": rng.normal(size=4000), "same": 1.0, "blank": np.nan})
    (balanced,) = check_balance(ArmAssignment.from_treated(rng.random(4000) < 0.8), covariates)
    (biased,) = check_balance(
        ArmAssignment.from_treated(covariates["silence"] + rng.normal(size=4000) > -1), covariates
    )
    assert balanced.alike
    assert not biased.alike
    assert biased.gap > 0.5


def test_qini_curve_matches_brute_force():
    rng = np.random.default_rng(0)
    treated, score = rng.random(3000) < 0.7, rng.normal(size=3000).round(1)
    retained = rng.random(3000) < 0.6 + 0.2 * treated * (score > 0)
    expected = compute_reference_qini(retained, treated, score)
    np.testing.assert_allclose(compute_qini_curve(retained, treated, score), expected, atol=1e-9)


def test_qini_gain_is_the_area_between_two_curves():
    rng = np.random.default_rng(0)
    treated, responds, other = rng.random(200_000) < 0.5, *rng.random((2, 200_000))
    churned = rng.random(200_000) < 0.5 - 0.3 * treated * responds
    gain = estimate_qini_gain(ArmAssignment.from_treated(treated), churned - 0.4, responds, other)
    assert gain.low < 0.3 / 12 < gain.high  # The effect's covariance with a uniform rank.
    assert gain.high - gain.low < 0.005
