"""The tuned regression, and the verdicts on the papers' claims."""

from types import SimpleNamespace

import numpy as np
import pytest

from churnviz.data.folds import assign_folds
from churnviz.errors import InputError
from churnviz.study.cells import CELLS
from churnviz.study.logistic import fit_logistic_regression
from churnviz.study.questions import NO_DIFFERENCE, compute_answers
from churnviz.workspace.documents.base import ConfidenceInterval
from churnviz.workspace.paper_claims import evaluate_sun_claims
from churnviz.workspace.study import StudySettings


def simulate_answers(effect):
    """Answer from replicates whose noise is mostly shared, as that of paired replicates is."""
    rng = np.random.default_rng(0)
    shared = rng.normal(0, 0.03, 201)
    cell_noise = {cell: np.r_[0, rng.normal(0, 0.005, 200)] for cell in CELLS}
    questions = compute_answers(
        {cell: 0.7 + effect(cell) + shared + cell_noise[cell] for cell in CELLS}
    )
    return [(question.answer, question.held) for question in questions]


def test_equal_cells_give_no_clear_difference():
    assert simulate_answers(lambda cell: 0.001 * cell.dynamic) == [(NO_DIFFERENCE, None)] * 3


def test_planted_differences_are_detected_in_both_directions():
    def get_effect(cell):
        return 0.02 * (cell.dynamic - cell.augmented + (cell.grain == "summary_churn"))

    assert simulate_answers(get_effect) == [
        ("dynamic", True),
        ("plain", False),
        ("summary + churn", True),
    ]


def test_indistinguishable_grains_share_the_answer():
    answer, held = simulate_answers(lambda cell: 0.02 * cell.grain.startswith("detailed"))[2]
    assert (answer, held) == ("detailed or detailed + churn", False)


@pytest.mark.parametrize(
    ("leads", "change", "expected"),
    [
        ((0.05, 0.05, 0.05), -0.25, (True, True)),
        ((0.05, 0.0, 0.05), -0.1, (None, None)),
        ((0.05, -0.05, 0.05), 0.0, (False, False)),
    ],
)
def test_suns_claims_follow_the_intervals(leads, change, expected):
    def make_interval(value, margin):
        return ConfidenceInterval(value=value, low=value - margin, high=value + margin)

    models = [
        SimpleNamespace(title=str(k), tgn_lead=make_interval(lead, 0.01))
        for k, lead in enumerate(leads)
    ]
    models.append(SimpleNamespace(false_positive_change=make_interval(change, 0.2)))
    verdicts = evaluate_sun_claims(SimpleNamespace(models=models))
    assert tuple(verdict.held for verdict in verdicts) == expected


def test_tuning_penalises_noise_more_than_signal():
    rng = np.random.default_rng(0)
    features = rng.normal(5, 2, (3_000, 8))
    truth = features[:, 0] - features[:, 1] - 1
    rest = np.ones(3_000), np.arange(3_000), 0
    signal = fit_logistic_regression(features, (rng.logistic(size=3_000) < truth) * 1.0, *rest)
    noise = fit_logistic_regression(features, (rng.random(3_000) < 0.3) * 1.0, *rest)
    assert np.abs(signal.decision_function(features) - truth).mean() < 0.3
    assert noise[-1].alpha_ >= 1e3 > signal[-1].alpha_


@pytest.mark.parametrize("label", [[1] + [0] * 39, [1, 1] + [0] * 38, [1, 0]])
def test_logistic_regression_fits_when_a_class_has_one_or_two_clients(label):
    label = np.array(label, float)
    features = np.column_stack([label, np.ones(len(label))])
    model = fit_logistic_regression(features, label, np.ones(len(label)), np.arange(len(label)), 0)
    logits = model.decision_function(features)
    assert logits[0] > logits[-1]


def test_folds_are_grouped_by_client_and_stratified_by_label():
    client = np.repeat(np.arange(200), 2)
    label = (client < 20) * 1.0
    fold = assign_folds(label, client, 10, seed=0)
    assert np.array_equal(fold[::2], fold[1::2])
    assert np.bincount(fold, label).tolist() == [4] * 10


def test_a_setting_out_of_range_is_named():
    with pytest.raises(InputError, match="--slice-days must be from 1 to 365, not 0"):
        StudySettings(slice_days=0)
