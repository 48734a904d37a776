"""The optimiser against MILP and brute-force references."""

import itertools

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array, vstack

from churnviz.retention.planning.knapsack import KnapsackOptions, solve_at_price
from churnviz.retention.planning.optimiser import optimise_selection


def generate_problem(seed, client_count, action_count=4):
    """Generate skewed values, some capacities, ties for every third seed, and one
    grouped action."""
    rng = np.random.default_rng(seed)
    value = rng.lognormal(5.5, 1.3, client_count)
    if seed % 3 == 0:
        value = np.ceil(value / 200) * 200
    community = rng.integers(0, max(client_count // 8, 2), client_count)
    columns = []
    for action in range(action_count):
        is_grouped = action == action_count - 1
        clients = np.flatnonzero(
            community % 2 == 0 if is_grouped else rng.random(client_count) < 0.8
        )
        cost = rng.choice([2, 5, 12]) if is_grouped else rng.choice([0, 2, 20, 50, 150, 300])
        gain = value[clients] * rng.uniform(0.03, 0.4) - cost
        group = community[clients] if is_grouped else np.full(len(clients), -1)
        columns.append(
            (
                clients,
                np.full(len(clients), action),
                gain,
                np.full(len(clients), float(cost)),
                group,
            )
        )
    capacity = np.where(
        rng.random(action_count) < 0.5, rng.integers(0, client_count // 2, action_count), np.inf
    )
    options = KnapsackOptions(*map(np.concatenate, zip(*columns, strict=True)), capacity)
    return options, float(np.floor(client_count * rng.choice([0.3, 2, 6, 20, 1000]) * rng.random()))


def is_feasible(options, rows, budget):
    groups = options.group[rows][options.group[rows] >= 0]
    return (
        options.cost[rows].sum() <= budget
        and len(set(options.client[rows])) == len(rows)
        and (np.bincount(options.action[rows], minlength=4) <= options.capacity).all()
        and np.isin(options.group, groups).sum() == len(groups)
    )


def solve_reference_milp(options, budget):
    """Return the optimal gain, with one variable per option and equality constraints per group."""
    option_count = len(options)
    indices, ones = np.arange(option_count), np.ones(option_count)
    limits = vstack(
        [
            csr_array((ones, (options.client, indices))),
            csr_array((ones, (options.action, indices)), shape=(4, option_count)),
            csr_array(options.cost[None]),
        ]
    )
    upper = np.concatenate([np.ones(options.client.max() + 1), options.capacity, [budget]])
    constraints = [LinearConstraint(limits, ub=upper)]
    members = np.flatnonzero(options.group >= 0)
    if len(members):
        first = [np.flatnonzero(options.group == options.group[row])[0] for row in members]
        identity = csr_array(np.eye(option_count))
        constraints.append(LinearConstraint(identity[members] - identity[first], lb=0, ub=0))
    return -milp(-options.gain, constraints=constraints, integrality=1, bounds=Bounds(0, 1)).fun


@pytest.mark.parametrize(("client_count", "case_count"), [(12, 40), (60, 30), (700, 6)])
def test_solution_is_feasible_and_within_one_percent_of_milp(client_count, case_count):
    for seed in range(case_count):
        options, budget = generate_problem(seed, client_count)
        rows = optimise_selection(options, budget)
        assert is_feasible(options, rows, budget), seed
        assert options.gain[rows].sum() >= 0.99 * solve_reference_milp(options, budget) - 1e-9, seed


def test_solution_matches_brute_force():
    for seed in range(10):
        options, budget = generate_problem(seed, 5)
        choices = [[None, *np.flatnonzero(options.client == client)] for client in range(5)]
        plans = (
            np.array([row for row in selection if row is not None], dtype=int)
            for selection in itertools.product(*choices)
        )
        best = max(options.gain[rows].sum() for rows in plans if is_feasible(options, rows, budget))
        assert options.gain[optimise_selection(options, budget)].sum() >= 0.99 * best, seed


def test_upper_bound_holds_at_any_price():
    for seed in range(10):
        options, budget = generate_problem(seed, 40)
        best = solve_reference_milp(options, budget)
        for price in (0, 0.3, 4):
            assert solve_at_price(options, price).get_upper_bound(budget) >= best - 1e-6


def test_large_solutions_are_feasible_and_print_nothing(capfd):
    for seed in range(12):
        options, budget = generate_problem(seed, 10_000)
        assert is_feasible(options, optimise_selection(options, budget), budget), seed
    assert capfd.readouterr().out == ""


def test_options_without_gain_are_not_selected():
    options = KnapsackOptions(
        client=np.arange(3),
        action=np.zeros(3, dtype=int),
        gain=np.array([5.0, -1.0, 0.0]),
        cost=np.full(3, 10.0),
        group=np.full(3, -1),
        capacity=np.array([np.inf]),
    )
    assert optimise_selection(options, 1_000).tolist() == [0]
    assert optimise_selection(options, 0).tolist() == []
