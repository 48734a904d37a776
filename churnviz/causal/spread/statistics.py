"""The statistics of the spread tests. Intervals are 95%, and undefined values are None."""

import copy
import math

import numpy as np

from churnviz.causal.spread.periods import count_by_period
from churnviz.intervals import Z, compute_wilson_interval
from churnviz.workspace.documents.network import ChurnLift, ChurnRate, StratifiedTest


def estimate_rate(churner_count: int, client_count: int) -> ChurnRate:
    """Return the churn rate with its Wilson interval."""
    if not client_count:
        return ChurnRate(clients=0, left=churner_count)
    low, high = compute_wilson_interval(churner_count / client_count, client_count)
    return ChurnRate(
        clients=client_count,
        left=churner_count,
        rate=churner_count / client_count,
        low=low,
        high=high,
    )


class PeriodOutcomes:
    """Bitmasks of who was present and who churned, and each period's base rate."""

    def __init__(self, present: np.ndarray, churned: np.ndarray, period_count: int) -> None:
        self.present, self.churned, self.period_count = present, churned & present, period_count
        client_counts = count_by_period(present, period_count)
        self.base_rates = count_by_period(self.churned, period_count) / np.maximum(client_counts, 1)

    def select_nodes(self, nodes: np.ndarray) -> PeriodOutcomes:
        """Restrict the bitmasks to `nodes`, keeping the base rates."""
        subset = copy.copy(self)
        subset.present, subset.churned = self.present[nodes], self.churned[nodes]
        return subset

    def compute_lift(self, exposed: np.ndarray) -> ChurnLift:
        """Return exits among `exposed`, divided by those expected at each period's base rate."""
        client_counts = count_by_period(exposed & self.present, self.period_count)
        observed = estimate_rate(
            int(np.bitwise_count(exposed & self.churned).sum()), int(client_counts.sum())
        )
        expected = float(client_counts @ self.base_rates)
        base = expected / observed.clients if expected else None
        lift, low, high = (
            value / base if base and value is not None else None
            for value in (observed.rate, observed.low, observed.high)
        )
        counts = observed.model_dump(exclude={"low", "high"})
        return ChurnLift(**counts, expected=expected, base_rate=base, lift=lift, low=low, high=high)


def compute_mantel_haenszel(
    stratum: np.ndarray,
    exposed: np.ndarray,
    churned: np.ndarray,
    relative_risk: np.ndarray | None = None,
    copy_count: int = 1,
) -> StratifiedTest:
    """Return the stratified risk ratio, its Greenland-Robins interval and a one-sided p-value.

    If given, `relative_risk` weights each client within their stratum. If the rows are
    `copy_count` copies of one sample, stratified differently, the variance is that of one copy,
    which is an upper bound on the variance of their mean.
    """
    cell, cell_count = stratum * 2 + exposed, 2 * (int(stratum.max(initial=0)) + 1)
    clients, churners, weight = (
        np.bincount(cell, weights, cell_count).reshape(-1, 2)
        for weights in (None, churned, relative_risk)
    )
    informative = weight.all(axis=1)
    clients, churners, weight = clients[informative], churners[informative], weight[informative]
    n, x = clients.sum(axis=1).astype(float), churners.sum(axis=1)
    (n0, n1), (x0, x1) = weight.T * n / weight.sum(axis=1), churners.T
    numerator, denominator = (x1 * n0 / n).sum(), (x0 * n1 / n).sum()
    variance = copy_count * (n0 * n1 * x * (n - x) / (n**2 * (n - 1))).sum()
    p = math.erfc((numerator - denominator) / math.sqrt(2 * variance)) / 2 if variance else None
    lift, low, high = numerator / denominator if denominator else None, None, None
    if lift and (dispersion := ((n0 * n1 * x - x0 * x1 * n) / n**2).sum()) > 0:
        error = math.sqrt(copy_count * dispersion / (numerator * denominator))
        low, high = lift * math.exp(-Z * error), lift * math.exp(Z * error)
    client_count, churner_count = (round(v.sum() / copy_count) for v in (clients[:, 1], x1))
    return StratifiedTest(
        clients=client_count, left=churner_count, lift=lift, low=low, high=high, p=p
    )


def compute_expected_homophily(churn_rate: float) -> float:
    """Return the fraction of edges whose ends have equal outcomes, under independent outcomes."""
    return churn_rate**2 + (1 - churn_rate) ** 2


def compute_homophily(
    edge_count: int, mixed_count: int, churner_end_count: int
) -> tuple[float | None, float | None]:
    """Return edge homophily and Platonov et al.'s adjusted homophily (0 if random, at most 1).

    `mixed_count` edges join a churner to a non-churner, and `churner_end_count` of the `2 *
    edge_count` ends are churners.
    """
    if not edge_count:
        return None, None
    edge, expected = (
        1 - mixed_count / edge_count,
        compute_expected_homophily(churner_end_count / (2 * edge_count)),
    )
    return edge, (edge - expected) / (1 - expected) if expected < 1 else None
