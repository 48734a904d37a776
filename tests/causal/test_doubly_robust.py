import numpy as np
import pandas as pd
import pytest

from churnviz.causal.doubly_robust import OverlapError, cross_fit


def simulate_confounded(row_count=6_000, seed=0):
    """Where the first feature is positive, the effect is 3 instead of 1 and treatment
    is likelier."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 3))
    treated = rng.random(row_count) < np.where(x[:, 0] > 0, 0.75, 0.25)
    effect = np.where(x[:, 0] > 0, 3.0, 1.0)
    return x, treated, 2 * x[:, 0] + effect * treated + rng.normal(size=row_count), effect


def test_ate_and_att_are_recovered_under_confounding():
    x, treated, y, _ = simulate_confounded()
    fit = cross_fit(x, treated, y)
    assert y[treated].mean() - y[~treated].mean() > 3.5
    assert fit.average_effect().value == pytest.approx(2.0, abs=0.12)
    assert fit.effect_on_treated().value == pytest.approx(2.5, abs=0.12)
    assert fit.average_effect(where=x[:, 0] < 0).value == pytest.approx(1.0, abs=0.15)


def test_known_propensities_suffice_with_uninformative_features():
    x, treated, y, _ = simulate_confounded(20_000)
    fit = cross_fit(x[:, 1:], treated, y, propensity=np.where(x[:, 0] > 0, 0.75, 0.25))
    effect = fit.average_effect()
    assert effect.low < 2 < effect.high < 2.3


def test_interval_coverage_is_about_95_percent():
    covered = []
    for seed in range(40):
        x, treated, y, _ = simulate_confounded(500, seed)
        propensity = np.where(x[:, 0] > 0, 0.75, 0.25)
        effect = cross_fit(x, treated, y, propensity=propensity, fold_count=2).average_effect()
        covered.append(effect.low < 2 < effect.high and effect.error < 0.25)
    assert sum(covered) >= 35


def test_weights_correct_for_unequal_sampling():
    x, treated, y, _ = simulate_confounded(12_000)
    mask = (x[:, 0] > 0) | (np.arange(len(y)) % 4 == 0)
    fit = cross_fit(x[mask], treated[mask], y[mask], weights=np.where(x[mask, 0] > 0, 1, 4))
    assert fit.average_effect().value == pytest.approx(2.0, abs=0.15)


def test_correlated_clusters_widen_the_interval():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(40), 50)
    y = rng.normal(size=40)[cluster] + rng.normal(size=2_000)
    fit = cross_fit(rng.normal(size=(2_000, 1)), cluster % 2, y, propensity=0.5, groups=cluster)
    assert pd.Series(fit.fold).groupby(cluster).nunique().max() == 1
    means = y.reshape(40, 50).mean(axis=1)
    assert fit.average_effect(cluster).error == pytest.approx(means.std() / 10**0.5, rel=0.15)
    assert fit.average_effect().error < 0.1


def test_arms_without_overlap_are_rejected():
    x, treated, y, _ = simulate_confounded()
    separated = cross_fit(x, x[:, 0] > 0, y)
    for effect in (separated.average_effect, separated.effect_on_treated):
        with pytest.raises(OverlapError, match="no comparable client"):
            effect()
    with pytest.raises(OverlapError, match="two treated"):
        cross_fit(x, np.zeros(len(y)), y)
    with pytest.raises(OverlapError, match="strictly between"):
        cross_fit(x, treated, y, propensity=1.0)


def test_an_outcome_that_never_happens_has_no_effect():
    x, treated, y, _ = simulate_confounded(200)
    fit = cross_fit(x, treated, 0 * y, propensity=0.5)
    assert fit.average_effect().value == pytest.approx(0, abs=1e-9)


def test_lalondes_confounded_sample_gives_the_experiments_effect(real_data):
    trial, survey = (pd.read_stata(real_data / f"lalonde/{n}_mixtape.dta") for n in ("nsw", "cps"))
    rows = pd.concat([trial[trial["treat"] == 1], survey])
    fit = cross_fit(rows.drop(columns=["data_id", "treat", "re78"]), rows["treat"], rows["re78"])
    effect = fit.effect_on_treated()
    assert effect.low < 1_794 < effect.high < effect.value + 2_500
    with pytest.raises(OverlapError):
        fit.average_effect()


def test_hillstrom_gives_the_randomised_difference(real_data):
    rows = pd.read_csv(real_data / "hillstrom/hillstrom.csv.gz").query("segment != 'Womens E-Mail'")
    before = pd.get_dummies(rows.drop(columns=["segment", "visit", "conversion", "spend"]))
    effect = cross_fit(before, rows["segment"] != "No E-Mail", rows["visit"]).average_effect()
    assert effect.value == pytest.approx(0.1828 - 0.1062, abs=0.002)
