import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from churnviz.learn.models import ridge
from churnviz.learn.models.period_loss import PeriodLoss
from churnviz.learn.sampling import TrainingSample


def fit_ridge(features, outcomes):
    row_count = len(features)
    ones = np.ones(row_count, np.float32)
    sample = TrainingSample(np.arange(row_count), ones, -3 * ones)
    loss = PeriodLoss(np.array(outcomes), sample, np.zeros(row_count, int), np.array([True]))
    return ridge.RidgeModel.fit(features.astype(np.float32), loss)


def test_slopes_equal_scikit_learns_and_the_risks_sum_to_the_churners():
    rng = np.random.default_rng(0)
    logit = rng.normal(-4, 1.5, 20_000)
    label = rng.random(20_000) < expit(logit)
    features = (logit[:, None] + rng.normal(size=(20_000, 3)) * [0.5, 2, 9]).astype(np.float32)
    model = fit_ridge(features, [label])
    expected = LogisticRegression(alpha=ridge.L2_PENALTY).fit(
        model.compute_z_scores(features), label
    )
    np.testing.assert_allclose(model.slopes / ridge.SHRINKAGE, expected.coef_[0], atol=0.03)
    risks = expit(model.compute_logits(features) - 3)
    np.testing.assert_allclose(risks.sum(), label.sum(), rtol=0.02)


def test_nested_outcomes_bring_the_slopes_closer_to_the_planted_ones():
    rng = np.random.default_rng(0)
    logs, planted = rng.normal(size=(2_000, 60)), np.repeat([0.4, 0], [10, 50])
    features = np.sign(logs) * np.expm1(np.abs(logs))
    latent = logs @ planted + rng.logistic(size=2_000)
    outcomes = [latent > threshold for threshold in (1.5, 0.3, -0.7, -1.7)]
    errors = [
        1 - np.corrcoef(fit_ridge(features, subset).slopes, planted)[0, 1]
        for subset in (outcomes[:1], outcomes)
    ]
    assert errors[1] < 0.8 * errors[0]


def test_z_scores_treat_missing_values_as_the_mean_and_limit_outliers():
    model = ridge.RidgeModel(*np.array([[1, 1], [2, 0], [1, 1]], np.float32))
    features = np.array([[np.e**2 - 1, 7], [np.nan, np.inf], [-1e30, 0]], np.float32)
    np.testing.assert_allclose(
        model.compute_z_scores(features), [[2, 0], [0, 0], [-5, 0]], atol=1e-6
    )
