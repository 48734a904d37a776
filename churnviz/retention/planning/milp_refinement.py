"""Improve a heuristic solution by solving its marginal options exactly with a MILP."""

import numpy as np
from scipy.sparse import csr_array, vstack

from churnviz.retention.planning.knapsack import KnapsackOptions, RelaxedSolution

# Up to this many options, the MILP covers all of them; above it, only the marginal ones.
_MAX_EXACT_OPTION_COUNT = 1_500
_MARGINAL_OPTION_COUNT = 150
# A node limit instead of a time limit keeps the result independent of machine load.
_SOLVER_OPTIONS = {"mip_rel_gap": 0.003, "node_limit": 500, "presolve": False}


def refine_with_milp(
    options: KnapsackOptions, rows: np.ndarray, solution: RelaxedSolution, budget: float
) -> np.ndarray:
    """Return option rows that gain at least as much as `rows`, within the same constraints."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # Slow to import, and seldom needed.

    selected_mask = np.zeros(len(options), dtype=bool)
    selected_mask[rows] = True
    free_mask = _select_free_options(options, selected_mask, solution)
    fixed_rows, free_rows = np.flatnonzero(selected_mask & ~free_mask), np.flatnonzero(free_mask)
    if not len(free_rows):
        return rows

    # One variable per ungrouped option and one per group.
    label = np.where(options.group[free_rows] >= 0, -1 - options.group[free_rows], free_rows)
    variable = np.unique(label, return_inverse=True)[1]

    def build_constraints(
        constraint_index: np.ndarray, coefficients: np.ndarray, constraint_count: int
    ) -> csr_array:
        return csr_array(
            (coefficients, (constraint_index, variable)),
            shape=(constraint_count, variable.max() + 1),
        )

    clients, client = np.unique(options.client[free_rows], return_inverse=True)
    ones, action_count = np.ones(len(free_rows)), len(options.capacity)
    constraint_matrix = vstack(
        [
            build_constraints(client, ones, len(clients)),
            build_constraints(options.action[free_rows], ones, action_count),
            build_constraints(np.zeros_like(free_rows), options.cost[free_rows], 1),
        ]
    )
    spare_capacity = options.capacity - np.bincount(
        options.action[fixed_rows], minlength=action_count
    )
    limits = np.concatenate(
        [np.ones(len(clients)), spare_capacity, [budget - options.cost[fixed_rows].sum()]]
    )
    gain = np.bincount(variable, options.gain[free_rows])
    result = milp(
        -gain / np.abs(gain).max() * 1_000,
        constraints=LinearConstraint(constraint_matrix, ub=limits),
        integrality=1,
        bounds=Bounds(0, 1),
        options=dict(_SOLVER_OPTIONS),
    )
    if result.x is None:
        return rows
    variable_mask = result.x > 0.5
    refined_rows = np.concatenate([fixed_rows, free_rows[variable_mask[variable]]])
    # The solver has a feasibility tolerance, so check the limits exactly.
    is_feasible = (constraint_matrix @ variable_mask.astype(float) <= limits).all()
    return (
        refined_rows
        if is_feasible and options.gain[refined_rows].sum() > options.gain[rows].sum()
        else rows
    )


def _select_free_options(
    options: KnapsackOptions, selected_mask: np.ndarray, solution: RelaxedSolution
) -> np.ndarray:
    """Return a mask of the options that become MILP variables."""
    if len(options) <= _MAX_EXACT_OPTION_COUNT:
        return np.ones(len(options), dtype=bool)
    score = options.gain - solution.price * options.cost - solution.capacity_prices[options.action]
    ungrouped_mask = options.group < 0
    best_ungrouped = np.zeros(options.client_count)
    np.maximum.at(best_ungrouped, options.client[ungrouped_mask], score[ungrouped_mask])
    current_score = np.zeros(options.client_count)
    current_score[options.client[selected_mask]] = score[selected_mask]
    alternative = np.where(
        selected_mask,
        np.where(ungrouped_mask, 0, best_ungrouped[options.client]),
        current_score[options.client],
    )
    regret = np.abs(options.sum_by_group(score - alternative))

    # Take the lowest regrets per action, so that one cheap action cannot fill the quota.
    seed_mask = np.zeros(len(options), dtype=bool)
    small_group_mask = options.sum_by_group(np.ones(len(options))) <= _MARGINAL_OPTION_COUNT
    actions = np.flatnonzero(np.bincount(options.action))
    for action in actions:
        for side_mask in (selected_mask, ~selected_mask):
            rows = np.flatnonzero(side_mask & small_group_mask & (options.action == action))
            seed_mask[
                rows[
                    np.argsort(regret[rows], kind="stable")[
                        : _MARGINAL_OPTION_COUNT // len(actions)
                    ]
                ]
            ] = True
    free_client_mask = np.zeros(options.client_count, dtype=bool)
    free_client_mask[options.client[options.sum_by_group(seed_mask) > 0]] = True
    # A partly free group stays fixed, and so do its members if it is selected.
    partial_mask = ~ungrouped_mask & (options.sum_by_group(~free_client_mask[options.client]) > 0)
    free_client_mask[options.client[partial_mask & selected_mask]] = False
    return free_client_mask[options.client] & ~partial_mask
