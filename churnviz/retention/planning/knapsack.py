"""The optimiser's multiple-choice knapsack problem and its Lagrangian relaxation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

_MAX_PRICING_ROUNDS = 30
_MIN_PRUNED_COUNT = 10_000
"""With fewer options, pruning them costs more than it saves."""
_PRUNED_FRACTION = 0.6


@dataclass(frozen=True, eq=False)
class KnapsackOptions:
    """One entry per eligible (client, action) pair, sorted by action.

    A client gets at most one. Options that share a `group` of 0 or more belong to one action and
    are selected all or none.
    """

    client: np.ndarray
    action: np.ndarray
    gain: np.ndarray
    cost: np.ndarray
    """Integer-valued, so that sums are exact."""
    group: np.ndarray
    capacity: np.ndarray
    """Per action; infinite if unlimited."""

    def __len__(self) -> int:
        return len(self.client)

    def take(self, rows: np.ndarray) -> Self:
        """Return the sorted `rows`, with clients renumbered to keep per-client arrays small."""
        columns = (self.client, self.action, self.gain, self.cost, self.group)
        is_complete = len(rows) == len(self)
        client, action, gain, cost, group = (c if is_complete else c[rows] for c in columns)
        is_present = np.zeros(self.client_count, bool)
        is_present[client] = True
        numbers = np.empty(self.client_count, np.intp)
        numbers[is_present] = np.arange(np.count_nonzero(is_present))
        client = numbers[client]
        return type(self)(client, action, gain, cost, group, self.capacity)

    def sum_by_group(self, amounts: np.ndarray) -> np.ndarray:
        """Return `amounts`, with each grouped option's amount replaced by its group's total."""
        totals, rows = amounts.astype(float), self.grouped_rows
        totals[rows] = np.bincount(self.group[rows], amounts[rows])[self.group[rows]]
        return totals

    def select_above(self, price: float) -> OptionSubset:
        """Return the options that `solve_at_price` can select at `price` or any higher one."""
        rows = np.flatnonzero(self.sum_by_group(self.gain - price * self.cost) > 0)
        return OptionSubset(rows, self.take(rows))

    @cached_property
    def profitable(self) -> OptionSubset:
        return self.select_above(0)

    @cached_property
    def unlimited_solution(self) -> RelaxedSolution:
        return solve_at_price(self, 0)

    @cached_property
    def uniform_cost(self) -> float | None:
        """The cost of every option, if all are of one ungrouped action and cost the same."""
        if not len(self) or self.action[0] != self.action[-1] or len(self.grouped_rows):
            return None
        return None if np.ptp(self.cost) else float(self.cost[0])

    @cached_property
    def pruning_price(self) -> float:
        """A price that rules out about `_PRUNED_FRACTION` of the options."""
        if len(self) < _MIN_PRUNED_COUNT:
            return np.inf
        sample = slice(None, None, len(self) // 1_000)
        ratios = self.gain[sample] / np.maximum(self.cost[sample], 1e-9)
        return float(np.quantile(ratios, _PRUNED_FRACTION, method="higher"))

    @cached_property
    def pruned(self) -> OptionSubset:
        return self.select_above(self.pruning_price)

    @cached_property
    def client_count(self) -> int:
        return int(self.client.max(initial=-1)) + 1

    @cached_property
    def grouped_rows(self) -> np.ndarray:
        return np.flatnonzero(self.group >= 0)

    @cached_property
    def action_slices(self) -> dict[int, slice]:
        """The row range of each action, except the grouped action."""
        starts = np.searchsorted(self.action, np.arange(len(self.capacity) + 1))
        return {
            action: slice(starts[action], starts[action + 1])
            for action in range(len(self.capacity))
            if starts[action] < starts[action + 1] and self.group[starts[action]] < 0
        }


@dataclass(frozen=True, eq=False)
class OptionSubset:
    rows: np.ndarray
    """In the options that it was taken from."""
    options: KnapsackOptions


@dataclass(frozen=True, eq=False)
class RelaxedSolution:
    rows: np.ndarray
    """The selected options. They respect every capacity."""
    cost: float
    price: float
    capacity_prices: np.ndarray
    """Per action, the shadow price of one more unit of capacity."""
    surplus: float

    def get_upper_bound(self, budget: float) -> float:
        """Return the Lagrangian dual bound on the gain of any solution within `budget`."""
        return self.surplus + (self.price * budget if self.price else 0)


def solve_at_price(options: KnapsackOptions, price: float) -> RelaxedSolution:
    """Select for each client the option with the highest `gain - price * cost`."""
    if price >= options.pruning_price and len(options.pruned.rows) < 0.9 * len(options):
        solution = solve_at_price(options.pruned.options, price)
        return replace(solution, rows=options.pruned.rows[solution.rows])
    score = options.gain - price * options.cost
    best, selection = np.zeros(options.client_count), np.full(options.client_count, -1)
    capacity_prices = np.zeros(len(options.capacity))
    oversubscribed = {}
    for action, span in options.action_slices.items():
        rows = span.start + np.flatnonzero(score[span] > 0)
        if len(rows) > options.capacity[action]:
            oversubscribed[action] = rows
            continue
        rows = rows[score[rows] > best[options.client[rows]]]
        clients = options.client[rows]
        best[clients], selection[clients] = score[rows], rows
    if oversubscribed:
        _allocate_capacity(options, score, oversubscribed, best, selection, capacity_prices)
    surplus = best.sum() + _select_groups(options, score, best, selection, capacity_prices)
    surplus += capacity_prices[capacity_prices > 0] @ options.capacity[capacity_prices > 0]
    rows = selection[np.flatnonzero(selection >= 0)]  # Faster than an irregular mask.
    return RelaxedSolution(rows, options.cost[rows].sum(), price, capacity_prices, surplus)


def _allocate_capacity(
    options: KnapsackOptions,
    score: np.ndarray,
    oversubscribed: dict[int, np.ndarray],
    best: np.ndarray,
    selection: np.ndarray,
    capacity_prices: np.ndarray,
) -> None:
    """Raise each oversubscribed action's price until demand fits its capacity, then assign it."""
    actions = list(oversubscribed)
    capacities = options.capacity[actions].astype(int)
    shortlists = []
    for action, rows in oversubscribed.items():
        advantage = score[rows] - best[options.client[rows]]
        # Clients ranked below the total capacity cannot be assigned, so drop them.
        top = select_top_indices(advantage, capacities.sum() + 1)
        shortlists.append(rows[top[advantage[top] > 0]])
        capacity_prices[action] = max(advantage[top].min(), 0) if len(top) > capacities.sum() else 0
    shortlist = np.concatenate(shortlists)
    clients, column = np.unique(options.client[shortlist], return_inverse=True)
    action_index = np.repeat(np.arange(len(actions)), [len(rows) for rows in shortlists])
    advantages, option_rows = np.zeros((2, len(actions), len(clients)))
    advantages[action_index, column], option_rows[action_index, column] = (
        score[shortlist] - best[clients[column]],
        shortlist,
    )

    prices = capacity_prices[actions]
    for _ in range(_MAX_PRICING_ROUNDS):
        previous = prices.copy()
        for index in np.flatnonzero(capacities < len(clients)).tolist():
            alternatives = advantages - prices[:, None]
            alternatives[index] = 0
            lead = advantages[index] - alternatives.max(axis=0)
            prices[index] = max(
                prices[index], -np.partition(-lead, capacities[index])[capacities[index]]
            )
        if len(actions) == 1 or (prices <= previous * 1.001).all():
            break

    capacity_prices[actions] = prices
    net = advantages - prices[:, None]
    winner, gain = net.argmax(axis=0), net.max(axis=0).clip(0)
    best[clients] += gain
    for index in range(len(actions)):
        recipients = np.flatnonzero((winner == index) & (gain > 0))
        recipients = recipients[select_top_indices(gain[recipients], capacities[index])]
        selection[clients[recipients]] = option_rows[index, recipients]


def _select_groups(
    options: KnapsackOptions,
    score: np.ndarray,
    best: np.ndarray,
    selection: np.ndarray,
    capacity_prices: np.ndarray,
) -> float:
    """Select each group that outscores its members' own options; return the added surplus."""
    rows = options.grouped_rows
    if not len(rows):
        return 0
    group, client, action = options.group[rows], options.client[rows], options.action[rows[0]]
    size, advantage = np.bincount(group), np.bincount(group, score[rows] - best[client])
    gaining = np.flatnonzero(advantage > 0)
    gaining = gaining[np.argsort(-advantage[gaining] / size[gaining], kind="stable")]
    fit_count = np.searchsorted(size[gaining].cumsum(), options.capacity[action], side="right")
    if fit_count < len(gaining):
        capacity_prices[action] = advantage[gaining[fit_count]] / size[gaining[fit_count]]
    selected_mask = np.zeros(len(size), dtype=bool)
    selected_mask[gaining[:fit_count]] = True
    selection[client[selected_mask[group]]] = rows[selected_mask[group]]
    return float((advantage - capacity_prices[action] * size)[selected_mask].sum())


def select_top_indices(values: np.ndarray, count: int) -> np.ndarray:
    if count >= len(values):
        return np.arange(len(values))
    return np.argpartition(-values, count)[:count]
