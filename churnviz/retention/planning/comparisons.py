"""Compare a plan with other budgets and with baseline targeting strategies."""

from dataclasses import dataclass
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from churnviz.retention.planning.candidates import MIN_RETURN_ON_COST, OfferCandidates
from churnviz.retention.planning.knapsack import solve_at_price
from churnviz.retention.planning.optimiser import compute_max_price
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import Action
from churnviz.retention.presets import BEST
from churnviz.workspace.caching import shared_cache

_CURVE_POINT_COUNT = 16
_MAX_SAMPLE_SIZE = 50_000
# Weak keys, so that a cached curve does not keep its large `OfferCandidates` alive.
_curve_cache: WeakKeyDictionary[OfferCandidates, pd.DataFrame] = WeakKeyDictionary()


def get_budget_curve(candidates: OfferCandidates) -> pd.DataFrame:
    """Return `cost`, `net_value` and `saved` of the optimal plans, by ascending cost.

    They have no exploration bonus. Rows marked `forced` continue past the last profitable offer.
    """
    if candidates not in _curve_cache:
        _curve_cache[candidates] = _compute_curve(candidates)
    return _curve_cache[candidates]


def _compute_curve(candidates: OfferCandidates) -> pd.DataFrame:
    options, offers = candidates.options_without_exploration, candidates.offers
    saved = offers.saved

    def compute_point(rows: np.ndarray, forced: bool = False) -> tuple[float, float, float, bool]:
        cost = offers.cost[rows].sum()
        return cost, offers.value[rows].sum() - cost, saved[rows].sum(), forced

    gain_rows, gain_options = options.profitable.rows, options.profitable.options
    max_price = compute_max_price(options)
    by_price = {max_price: compute_point(gain_rows[solve_at_price(gain_options, max_price).rows])}
    peak = compute_point(candidates.select_rows_without_exploration(None))
    by_price[max_price * 1e-7] = peak
    for _ in range(_CURVE_POINT_COUNT if max_price > 0 else 0):
        # Split the widest step, by cost or by result.
        prices = sorted(by_price)
        outcomes = np.array([by_price[price][:3] for price in prices])
        steps = np.abs(np.diff(outcomes, axis=0)) / np.maximum(np.ptp(outcomes, axis=0), 1e-9)
        widest = steps.sum(axis=1).argmax()
        price = float(np.sqrt(prices[widest] * prices[widest + 1]))
        by_price[price] = compute_point(gain_rows[solve_at_price(gain_options, price).rows])

    points = [*by_price.values()]
    if candidates.forecast.scenario.goal == "value":
        forced_solutions = (
            solve_at_price(options, (MIN_RETURN_ON_COST - 1) * fraction)
            for fraction in (0.3, 0.6, 1)
        )
        forced = [compute_point(solution.rows, True) for solution in forced_solutions]
        points += [point for point in forced if point[0] > peak[0]]
    curve = pd.DataFrame(points, columns=["cost", "net_value", "saved", "forced"])
    return curve.sort_values(["cost", "net_value"]).drop_duplicates("cost", keep="last")


def split_curve(curve: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the optimal points, and the `forced` points starting from the last optimal one."""
    optimal = curve[~curve["forced"]]
    return optimal, curve[curve["cost"] >= optimal["cost"].max()]


def get_curve_peak(curve: pd.DataFrame) -> pd.Series:
    """Return the point with the highest `net_value`."""
    return curve.loc[curve["net_value"].idxmax()]


@dataclass(frozen=True, eq=False)
class TargetingBaseline:
    name: str
    allocation: dict[Action, int]
    """The number of clients who get each action, in the order of the list."""
    cost: float
    saved: float
    net_value: float

    @property
    def contacted_count(self) -> int:
        return sum(self.allocation.values())


@shared_cache(1)
def compute_baselines(plan: Plan, budget: float | None = None) -> list[TargetingBaseline]:
    """Spend `budget` (default: `plan.cost`) on the highest risks, at random, and on e-mail.

    The highest risks start with the action that does best on them, e-mail included, and the random
    list with the best of the high-risk tier. Money that a capacity or the price of an offer leaves
    goes to the next clients, with the other actions in order of return.
    """
    budget = plan.cost if budget is None else budget
    candidates, ranked_clients = plan.candidates, plan.candidates.forecast.ranked_clients

    def get_tier_actions(tier: int) -> list[Action]:
        actions = [a for a in plan.scenario.actions if a.tier == tier and a.enabled]
        actions = actions or [a for a in BEST.actions if a.tier == tier]
        return [action.drop_eligibility_rules() for action in actions]

    @cache
    def compute_mean_offer(action: Action) -> np.ndarray:
        """Return the expected saves and value of one offer to a random client."""
        sample = ranked_clients[:: len(ranked_clients) // _MAX_SAMPLE_SIZE + 1]
        offers = candidates.pricer.evaluate_offers(action, sample)
        return np.array([offers.saved.sum(), offers.value.sum()]) / max(len(sample), 1)

    personal, generic = get_tier_actions(1), get_tier_actions(0)
    by_return = sorted(
        personal + generic, key=lambda a: -compute_mean_offer(a)[1] / max(a.expected_cost, 1e-9)
    )

    def simulate(name: str, first: Action, at_random: bool) -> TargetingBaseline:
        allocation: dict[Action, int] = {}
        cost, totals = 0.0, np.zeros(2)
        for action in dict.fromkeys([first, *by_return]):
            start, price = sum(allocation.values()), action.expected_cost
            affordable = (budget - cost + 1e-6) // price if price else np.inf
            capacity = np.inf if action.capacity is None else action.capacity
            count = int(min(affordable, capacity, len(ranked_clients) - start))
            if count <= 0 or (action != first and action.cut <= 0):
                continue
            allocation[action], cost = count, cost + count * price
            if at_random:
                totals += count * compute_mean_offer(action)
            else:
                offers = candidates.pricer.evaluate_offers(
                    action, ranked_clients[start : start + count]
                )
                totals += offers.saved.sum(), offers.value.sum()
        return TargetingBaseline(name, allocation, cost, float(totals[0]), float(totals[1] - cost))

    riskiest = {action: simulate("Highest risks first", action, False) for action in by_return}

    def select_best(actions: list[Action]) -> Action:
        return max(actions, key=lambda a: (a in riskiest[a].allocation, riskiest[a].net_value))

    return [
        riskiest[select_best(by_return)],
        simulate("At random", select_best(personal), at_random=True),
        simulate("Generic e-mail", select_best(generic), at_random=True),
    ]
