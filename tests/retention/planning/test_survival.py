"""Hazard estimation and discounted margins."""

import numpy as np
import pytest

from churnviz.retention.planning.survival import (
    BAND_RISKS,
    MONTH_DAYS,
    SurvivalModel,
    fit_survival_model,
    get_risk_band,
)


def simulate_history(risk, hazards, seed=0):
    """Simulate clients who are scored only in the first window and then churn at `hazards`."""
    rng = np.random.default_rng(seed)
    churned = (rng.random((len(risk), len(hazards) + 1)) < np.column_stack([risk, *hazards])) * 1.0
    churned[churned.cumsum(axis=1) - churned > 0] = np.nan
    scored = np.full_like(churned, np.nan)
    scored[:, 0] = risk
    return scored, churned


def test_decaying_hazard_is_recovered_for_each_band():
    risk = np.repeat([0.03, 0.6], 40_000)
    hazards = [np.where(risk > 0.5, high, 0.02) for high in (0.3, 0.15, 0.08, 0.08)]
    model = fit_survival_model(*simulate_history(risk, hazards), window_days=30, base_rate=0.3)
    low, high = get_risk_band(np.array([0.03, 0.6]))
    assert model.observed_window_count == 4
    assert model.hazard[high, :5] == pytest.approx([0.3, 0.15, 0.08, 0.08, 0.08], abs=0.012)
    assert model.hazard[low, :5] == pytest.approx([0.02] * 5, abs=0.003)


def test_unfinished_window_is_censored():
    risk = np.full(20_000, 0.2)
    scored, churned = simulate_history(risk, [risk, risk])
    churned[::2, 1:] = np.nan
    model = fit_survival_model(scored, churned, 30, 0.2)
    assert model.hazard[get_risk_band(risk[0])] == pytest.approx(0.2, abs=0.015)


def test_hazard_decays_to_base_rate_without_history():
    model = fit_survival_model(np.empty((0, 1)), np.empty((0, 1)), 30, base_rate=0.03)
    band = get_risk_band(0.7)
    after_a_year = model.compute_survival(np.array([390]))[band, 0]
    assert 0.3**12 * 100 < after_a_year < 0.97**12 * 0.8
    assert model.hazard[band, -1] == pytest.approx(0.03, abs=0.01)


def test_discounted_margin_is_a_geometric_series():
    model = SurvivalModel(np.full((len(BAND_RISKS), 1), 0.1), window_days=90)
    assert model.compute_survival(np.array([0, 90, 180, 360]))[0] == pytest.approx(
        [1, 1, 0.9, 0.729]
    )
    month = 20.5
    expected = 0.9 ** (month * MONTH_DAYS / 90 - 0.5) / 1.1 ** (month / 12) / 12
    assert model.compute_discounted_margin(36, 0.1)[0, 20] == pytest.approx(expected)
