"""Pruning and reuse must give the results of the plain computation."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import random_array

from churnviz.retention.planning import knapsack
from churnviz.retention.planning.evidence import NO_EVIDENCE
from churnviz.retention.planning.forecast import ScenarioForecast
from churnviz.retention.planning.optimiser import optimise_selection
from churnviz.retention.planning.portfolio import ClientPortfolio
from churnviz.retention.planning.pricing import OfferPricer
from churnviz.retention.planning.survival import BAND_RISKS, SurvivalModel
from churnviz.retention.presets import BEST

CLIENT_COUNT = 6_000


def create_options(seed, capacity):
    random, client = np.random.default_rng(seed), np.tile(np.arange(CLIENT_COUNT), 3)
    action = np.repeat(np.arange(3), CLIENT_COUNT)
    cost = np.array([200.0, 2_000, 500])[action]
    gain = cost * (random.lognormal(0, 1, len(client)) - 0.7)
    group = np.where(action == 2, client // 4, -1)
    return knapsack.KnapsackOptions(client, action, gain, cost, group, np.array(capacity))


@pytest.mark.parametrize("capacity", [[np.inf] * 3, [300, 50, 100]])
def test_pruned_options_give_the_same_solution(capacity, monkeypatch):
    prices = [-0.3, 0, 0.4, 1, 2.5, 6, 100]
    monkeypatch.setattr(knapsack, "_MIN_PRUNED_COUNT", 1_000)
    options = create_options(0, capacity)
    solutions = [knapsack.solve_at_price(options, price) for price in prices]
    assert len(options.pruned.options.pruned.rows) < len(options) / 3
    monkeypatch.setattr(knapsack, "_MIN_PRUNED_COUNT", np.inf)
    for price, solution in zip(prices, solutions, strict=True):
        expected = knapsack.solve_at_price(create_options(0, capacity), price)
        assert solution.rows.tolist() == expected.rows.tolist()
        assert solution.surplus == pytest.approx(expected.surplus)


@pytest.mark.parametrize(("budget", "capacity", "count"), [(2_100, np.inf, 10), (np.inf, 7, 7)])
def test_one_action_with_one_cost_selects_the_highest_gains(budget, capacity, count):
    options = create_options(1, [capacity] * 3).take(np.arange(CLIENT_COUNT))
    expected = sorted(np.argsort(-options.gain)[:count])
    assert optimise_selection(options, budget).tolist() == expected


@pytest.fixture(scope="module")
def forecast():
    random = np.random.default_rng(0)
    edges = random_array((CLIENT_COUNT, CLIENT_COUNT), density=1e-3, rng=random)
    scores = {
        "risk": random.beta(1, 9, CLIENT_COUNT),
        "annual_value": random.normal(400, 500, CLIENT_COUNT),
    }
    portfolio = ClientPortfolio.from_scores(
        pd.DataFrame(scores),
        SurvivalModel(BAND_RISKS[:, None] / 2, 30),
        edges=(edges + edges.T > 0).astype(float).tocsr(),
        verdict="spreading",
        adjusted_lift=2.0,
    )
    return ScenarioForecast(portfolio, BEST.copy_with(actions=()))


@pytest.mark.parametrize("cut", [0.2, -0.2])
def test_shortlists_keep_every_offer_that_can_be_selected(forecast, cut):
    action = BEST.get_action("automated_notification").copy_with(cut=cut)
    pricer = OfferPricer.from_actions(forecast, (action,), NO_EVIDENCE)
    values = pricer.evaluate_offers(action, np.arange(CLIENT_COUNT)).value
    for shortlist, expected in (
        (pricer.select_promising_clients(action, 10), np.flatnonzero(values > 10)),
        (pricer.select_best_candidates(action, 50), np.argsort(-values)[:50]),
    ):
        assert set(expected) <= set(shortlist) and len(shortlist) < 0.7 * CLIENT_COUNT


def test_a_pricer_is_reused_only_while_the_largest_saves_are_unchanged(forecast):
    def create_pricer(scenario):
        return OfferPricer.from_actions(forecast, scenario.actions, NO_EVIDENCE)

    pricer = create_pricer(BEST)
    assert create_pricer(BEST.with_action("generic_email", min_risk=0.1)).spread is pricer.spread
    assert create_pricer(BEST.with_action("manager_outreach", min_risk=0.1)) != pricer
