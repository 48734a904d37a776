"""Select the options with the highest total gain within a budget and each action's capacity.

Bisect for the budget's shadow price (Lagrangian relaxation), then spend the remainder greedily. The
price also gives an upper bound on the gain; if the gap exceeds `MAX_OPTIMALITY_GAP`, as with a
small budget, a MILP refines the marginal options.
"""

import numpy as np

from churnviz.retention.planning.knapsack import (
    KnapsackOptions,
    RelaxedSolution,
    select_top_indices,
    solve_at_price,
)
from churnviz.retention.planning.milp_refinement import refine_with_milp

MAX_OPTIMALITY_GAP = 0.004
_MIN_PRICE_RATIO = 1e-7
_MAX_BISECTION_STEPS = 22
_MAX_GREEDY_ROUNDS = 12
_EXTRA_UPGRADE_COUNT = 2_000


def optimise_selection(all_options: KnapsackOptions, budget: float = np.inf) -> np.ndarray:
    """Return the sorted rows of the selected options."""
    viable_rows, options = all_options.profitable.rows, all_options.profitable.options
    if (cost := options.uniform_cost) is not None:
        count = min(
            len(options), options.capacity[options.action[0]], budget / cost if cost else np.inf
        )
        return viable_rows[np.sort(select_top_indices(options.gain, int(count)))]
    is_viable = options.sum_by_group(options.cost) <= budget
    if np.isfinite(options.capacity).any():
        is_viable &= options.sum_by_group(np.ones(len(options))) <= options.capacity[options.action]
    if not is_viable.all():
        viable_rows, options = viable_rows[is_viable], options.take(np.flatnonzero(is_viable))
    solution, upper_bound = _find_shadow_price(options, budget)
    rows = solution.rows
    if options.gain[rows].sum() < upper_bound * (1 - 1e-9):
        rows = _allocate_remainder(options, rows, budget)
    if options.gain[rows].sum() < upper_bound * (1 - MAX_OPTIMALITY_GAP):
        rows = refine_with_milp(options, rows, solution, budget)
    return np.sort(viable_rows[rows])


def compute_max_price(options: KnapsackOptions) -> float:
    """Return a shadow price at which only options with zero cost are selected."""
    return float((options.gain / np.maximum(options.cost, 1)).max(initial=0)) * 1.001


def _find_shadow_price(options: KnapsackOptions, budget: float) -> tuple[RelaxedSolution, float]:
    """Return the best priced solution within `budget`, and an upper bound on any
    solution's gain."""
    solution = options.unlimited_solution
    upper_bound = solution.get_upper_bound(budget)
    if solution.cost <= budget:
        return solution, upper_bound
    high = compute_max_price(options)
    low, feasible = high * _MIN_PRICE_RATIO, None
    for _ in range(_MAX_BISECTION_STEPS):
        solution = solve_at_price(options, np.sqrt(low * high))
        upper_bound = min(upper_bound, solution.get_upper_bound(budget))
        if solution.cost > budget:
            low = solution.price
            continue
        high, feasible = solution.price, solution
        if solution.cost >= budget * 0.998:
            break
    return feasible or solve_at_price(options, high), upper_bound


def _allocate_remainder(options: KnapsackOptions, rows: np.ndarray, budget: float) -> np.ndarray:
    """Spend the rest of `budget` greedily on single-client upgrades."""
    selection = np.full(options.client_count, -1)
    selection[options.client[rows]] = rows
    gain, cost = np.append(options.gain, 0), np.append(options.cost, 0)  # Row -1 is no action.
    grouped_mask = np.append(options.group >= 0, False)
    open_rows = np.flatnonzero(~grouped_mask[:-1] & ~grouped_mask[selection[options.client]])
    for _ in range(_MAX_GREEDY_ROUNDS):
        rows = selection[selection >= 0]
        remainder = budget - cost[rows].sum()
        spare_capacity = options.capacity - np.bincount(
            options.action[rows], minlength=len(options.capacity)
        )
        current = selection[options.client[open_rows]]
        extra_gain, extra_cost = gain[open_rows] - gain[current], cost[open_rows] - cost[current]
        fit_mask = (extra_gain > 0) & (extra_cost <= remainder)
        open_rows, extra_gain, extra_cost = (
            open_rows[fit_mask],
            extra_gain[fit_mask],
            extra_cost[fit_mask],
        )
        order = np.flatnonzero(spare_capacity[options.action[open_rows]] > 0)
        if not len(order):
            break
        ratio = extra_gain / np.maximum(extra_cost, 0.5)
        # Sorting dominates the time, and `remainder` buys at most `max_count` upgrades.
        max_count = min(remainder / extra_cost[extra_cost > 0].min(initial=1e18), len(order))
        order = order[select_top_indices(ratio[order], int(max_count) + _EXTRA_UPGRADE_COUNT)]
        order = order[np.argsort(-ratio[order], kind="stable")]
        order = order[np.sort(np.unique(options.client[open_rows[order]], return_index=True)[1])]
        for action in np.flatnonzero(np.isfinite(spare_capacity)):
            action_mask = options.action[open_rows[order]] == action
            order = order[~action_mask | (action_mask.cumsum() <= spare_capacity[action])]
        upgrades = open_rows[order[extra_cost[order].clip(0).cumsum() <= remainder]]
        selection[options.client[upgrades]] = upgrades
    return selection[selection >= 0]
