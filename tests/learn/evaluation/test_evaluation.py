import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics

from churnviz.learn.evaluation.calibration import CalibratedEnsemble, find_logit_shift
from churnviz.learn.evaluation.metrics import BootstrapEvaluator, to_interval
from churnviz.learn.evaluation.selection import find_contenders, select_served_model
from churnviz.learn.sampling import draw_sample


def generate_outcomes(row_count, seed=0, mean_logit=-2):
    rng = np.random.default_rng(seed)
    logit = rng.normal(mean_logit, 1.5, row_count)
    label = (rng.random(row_count) < expit(logit)).astype(float)
    return logit, pd.DataFrame({"node": np.arange(row_count), "label": label, "weight": 1.0})


@given(st.integers(0, 1000), st.integers(1, 6))
def test_metrics_equal_scikit_learns_with_ties_and_weights(seed, digits):
    logit, rows = generate_outcomes(400, seed)
    rows["weight"] = np.arange(400) % 3
    risk, label, weight = (
        expit(logit).round(digits),
        rows["label"],
        {"sample_weight": rows["weight"]},
    )
    actual = {
        key: replicates[0]
        for key, replicates in BootstrapEvaluator(rows, replicate_count=2)
        .compute_metrics(risk, 0.3)
        .items()
    }
    expected = {
        "roc_auc": metrics.roc_auc_score(label, risk, **weight),
        "pr_auc": metrics.average_precision_score(label, risk, **weight),
        "precision": metrics.precision_score(label, risk >= 0.3, **weight),
        "recall": metrics.recall_score(label, risk >= 0.3, **weight),
        "f1": metrics.f1_score(label, risk >= 0.3, **weight),
        "brier": metrics.brier_score_loss(label, risk, **weight),
    }
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=1e-5)


def test_lift_false_positives_and_threshold_equal_known_values():
    label = np.zeros(20)
    label[[0, 3, 4, 15]] = 1
    evaluator, risk = (
        BootstrapEvaluator(pd.DataFrame({"node": range(20), "label": label, "weight": 1})),
        np.linspace(1, 0.05, 20),
    )
    actual = evaluator.compute_metrics(risk)
    assert actual["lift_10"][0] == pytest.approx(0.5 / 0.2)
    assert actual["false_positives"][0] == pytest.approx(2)
    assert evaluator.find_best_threshold(risk) == risk[4]


def test_intervals_have_about_95_percent_coverage():
    logit, rows = generate_outcomes(400_000)
    true_auc = metrics.roc_auc_score(rows["label"], logit)
    samples = (generate_outcomes(600, seed) for seed in range(1, 101))
    intervals = [
        to_interval(BootstrapEvaluator(rows).compute_metrics(expit(logit))["roc_auc"])
        for logit, rows in samples
    ]
    assert 88 <= sum(bounds.low <= true_auc <= bounds.high for bounds in intervals) <= 99


def test_calibration_inverts_an_affine_transform():
    logit, rows = generate_outcomes(50_000)
    miscalibrated = {"model": 2 * logit + 1}
    ensemble = CalibratedEnsemble.from_members("model").fit_platt_scaling(
        miscalibrated, rows["label"].to_numpy(), rows["weight"].to_numpy()
    )
    assert ensemble.weights["model"] == pytest.approx(0.5, abs=0.02)
    assert ensemble.compute_risk(miscalibrated).sum() == pytest.approx(
        rows["label"].sum(), rel=1e-3
    )
    shifted = {"model": miscalibrated["model"] + 3}
    recalibrated = ensemble.shift_intercept(
        find_logit_shift(ensemble.compute_logit(shifted), rows["label"].mean())
    )
    np.testing.assert_allclose(
        recalibrated.compute_risk(shifted), ensemble.compute_risk(miscalibrated), rtol=1e-3
    )


@pytest.mark.parametrize(
    ("noise", "baseline", "served"),
    [
        ({"own_history": 1, "contact_churn": 1, "tgn": 1}, "own_history", "own_history"),
        ({"own_history": 1, "contact_churn": 0.3, "tgn": 1}, "contact_churn", "contact_churn"),
        ({"own_history": 1, "contact_churn": 1, "tgn": 0.1}, "own_history", "tgn"),
        ({"own_history": 1, "contact_churn": 1, "tgn": -1}, "own_history", "blend"),
    ],
)
def test_a_tie_goes_to_the_simpler_model(noise, baseline, served):
    logit, rows = generate_outcomes(5000)
    rng = np.random.default_rng(1)
    error, seed_noise = rng.normal(size=5000), rng.normal(0, 0.1, (3, 5000))
    selection = select_served_model(
        {name: logit + scale * error + seed_noise for name, scale in noise.items()}, rows
    )
    assert (selection.baseline, selection.served) == (baseline, served)


@pytest.mark.parametrize(
    ("noise", "expected"),
    [
        ((1, 1.5, 1.5, 1.5), {"own_history"}),
        ((1, 0.3, 1, 1), {"contact_churn"}),
        ((1, 1, 0.1, 0.6), {"own_history", "graphsage"}),
        # Alone the TGN is worse than GraphSAGE, but its error cancels LightGBM's in the blend.
        ((1, 1, 0.6, -1), {"own_history", "tgn"}),
    ],
)
def test_only_candidates_that_can_win_get_further_seeds(noise, expected):
    logit, rows = generate_outcomes(5000)
    error = np.random.default_rng(1).normal(size=(1, 5000))
    names = ["own_history", "contact_churn", "graphsage", "tgn"]
    logits = {name: logit + scale * error for name, scale in zip(names, noise, strict=True)}
    assert find_contenders(logits, rows) == expected


def test_a_stopped_candidate_is_scored_but_never_served():
    logit, rows = generate_outcomes(5000)
    noisy = logit + np.random.default_rng(1).normal(size=(3, 5000))
    selection = select_served_model(
        {"own_history": noisy, "contact_churn": logit[None], "graphsage": logit[None]}, rows
    )
    assert selection.scores["graphsage"].mean > selection.scores["own_history"].mean
    assert (selection.baseline, selection.served) == ("own_history", "own_history")


def test_a_gain_within_the_seed_std_is_not_served():
    logit, rows = generate_outcomes(5000)
    error = np.random.default_rng(1).normal(size=5000)
    constant_scale, varying_scale = np.array([[1.0], [1.0], [1.0]]), np.array([[0.1], [0.8], [1.6]])
    selection = select_served_model(
        {"own_history": logit + constant_scale * error, "tgn": logit + varying_scale * error}, rows
    )
    assert selection.scores["tgn"].mean > selection.scores["own_history"].mean
    assert selection.served == "own_history"


def test_the_sample_is_small_and_its_weights_restore_the_totals():
    _, rows = generate_outcomes(600_000, mean_logit=-5)
    rows = rows.assign(node=rows["node"] // 6, cutoff=rows["node"] % 6, shock=0.0)
    sample = draw_sample(rows, np.arange(len(rows)), seed=0)
    assert len(sample.rows) < 100_000
    assert sample.weight.sum() == pytest.approx(len(rows), rel=0.03)
    weighted_churners = sample.weight @ rows["label"].to_numpy()[sample.rows]
    assert weighted_churners == pytest.approx(rows["label"].sum(), rel=0.03)


def test_offsets_equal_period_base_rates_without_the_shock_effect():
    label = np.concatenate(
        [np.arange(100_000) < churner_count for churner_count in (10_000, 30_000, 50_000)]
    )
    cutoff = np.repeat([0, 1, 2], 100_000)
    rows = pd.DataFrame(
        {
            "node": 0,
            "label": label * 1.0,
            "weight": 1.0,
            "cutoff": cutoff,
            "shock": (cutoff == 2) * 1.0,
        }
    )
    sample = draw_sample(rows, np.arange(len(rows)), seed=0)
    np.testing.assert_allclose(
        expit(sample.offset),
        np.array([0.1, 0.3, expit(logit([0.1, 0.3]).mean())])[cutoff[sample.rows]],
        atol=1e-3,
    )
