"""Three checks of the lagged lift, each stricter than the last."""

import math

import numpy as np
import pandas as pd
from scipy import special

from churnviz.causal.spread.contacts import ContactPairs, find_exposed_nodes
from churnviz.causal.spread.periods import SpreadPeriods, is_in_period
from churnviz.causal.spread.statistics import PeriodOutcomes, compute_mantel_haenszel
from churnviz.data.activity import count_activity
from churnviz.data.dataset import slice_events
from churnviz.data.memory_map import iter_chunks
from churnviz.data.timestamps import DAY
from churnviz.graph.communities import detect_communities
from churnviz.graph.rewire import EdgeRewirer
from churnviz.graph.snapshot import ContactGraph
from churnviz.progress import ProgressCallback
from churnviz.workspace.documents.network import (
    MIN_SPREADING_LIFT,
    SIGNIFICANCE_LEVEL,
    RewiringTest,
    StratifiedTest,
)

MAX_REWIRED_EDGES = 400_000
BURN_IN_ROUNDS = 10
FITTING_ITERATIONS = 6
CLIENTS_PER_RESOLUTION = (3_000, 1_000, 300, 100)
POOLED_PARTITIONS = 10
MIN_RETAINED_FRACTION = 0.4
RESIDUAL_CONFOUNDING = 0.15
"""Communities only approximate the groups that share a risk. Where they leave less than
`MIN_RETAINED_FRACTION` of the log ratio, the null hypothesis is this fraction of what they remove.
"""

TENURE_BANDS = (60, 120, 240, 480, 1_460)
CONTACT_BANDS = (2, 3, 4, 6, 9, 13, 20, 30, 45, 70, 110, 170, 260, 400)
ACTIVITY_WINDOWS = 3
ACTIVITY_BANDS = (2, 4, 8, 16, 32)
"""Event counts over `ACTIVITY_WINDOWS` churn windows. Above the last, inactivity is not random."""


def run_rewiring_check(
    contacts: ContactPairs, replicate_count: int, seed: int, progress: ProgressCallback
) -> RewiringTest:
    """Compare the lift with that on degree-preserving random rewirings of the graph.

    A large graph is reduced to a random sample of clients with all of their contacts.
    """
    periods, edges = contacts.periods, contacts.layered_edges
    fraction = 1 - math.sqrt(1 - min(1, MAX_REWIRED_EDGES / len(edges)))
    sampled = np.random.default_rng(seed).random(len(periods.present)) < fraction
    edges = edges[sampled[edges["source"]] | sampled[edges["target"]]]
    edges = edges.sort_values("layer", kind="stable")
    source, target, layer, mutual, active = (
        edges[name].to_numpy() for name in ("source", "target", "layer", "mutual", "active")
    )
    # Reindex, so that a replicate costs nothing for the clients outside the sample.
    nodes, ends = np.unique(np.concatenate([source, target]), return_inverse=True)
    graph = EdgeRewirer(ends[: len(source)], ends[len(source) :], layer, mutual, seed)
    churned, sampled = periods.churned[nodes], sampled[nodes]
    outcomes = PeriodOutcomes(periods.present, periods.churned, periods.count).select_nodes(
        nodes[sampled]
    )

    def compute_lift() -> float | None:
        exposed = find_exposed_nodes(graph.source, graph.target, active, churned)[sampled] << 1
        return outcomes.compute_lift(exposed).lift

    observed, results = compute_lift(), []
    graph.shuffle_edges(BURN_IN_ROUNDS)
    for replicate in range(replicate_count):
        if replicate % 10 == 0:
            progress(replicate / replicate_count, "Rewiring the network")
        graph.shuffle_edges()
        results.append(compute_lift())
    lifts = np.array([value for value in results if value is not None])
    mean = low = high = p = None
    if observed is not None and len(lifts) > 1:
        low, high = np.quantile(lifts, [0.025, 0.975])
        mean, p = lifts.mean(), _compute_p_value(observed, lifts)
    return RewiringTest(
        lift=mean,
        low=low,
        high=high,
        p=p,
        passed=p is not None and p <= SIGNIFICANCE_LEVEL,
        observed=observed,
        lifts=lifts.round(4).tolist(),
        moved=graph.compute_rewired_fraction(),
        edges=len(edges),
        sample=fraction,
    )


def run_stratified_checks(
    contacts: ContactPairs,
    all_contacts: ContactPairs,
    after_exit: np.ndarray,
    seed: int,
    progress: ProgressCallback,
) -> tuple[StratifiedTest, list[StratifiedTest]]:
    """Return the risk ratio within matched bands, and within communities at each resolution.

    `contacts` are the links under test, and `all_contacts` the unfiltered links. Communities come
    from `all_contacts`: those of a sparse kind are single referral trees, in which an exit exposes
    nearly everyone. Those of `contacts` count too where they are conclusive, since they may show
    groups that the other links hide.

    A small community rarely has two clients with the same tenure and degree. So there each client
    is weighted by their band's relative risk instead, and nearly all can be compared.
    """
    periods = contacts.periods
    by_period = [_assign_bands(contacts, period) for period in range(1, periods.count)]
    node, band = (np.concatenate(column) for column in zip(*by_period, strict=True))
    period = np.repeat(np.arange(1, periods.count), [len(nodes) for nodes, _ in by_period])
    exposed, churned = (bits[node] >> period & 1 == 1 for bits in (after_exit, periods.churned))
    band = pd.factorize(band)[0]
    matched = compute_mantel_haenszel(band * periods.count + period, exposed, churned)

    def check_communities(graph: ContactGraph, resolution: float, count: int) -> StratifiedTest:
        """Pool the strata of `count` Louvain partitions, each with its own seed."""
        partitions = [
            detect_communities(graph, resolution, seed + index, refine=True)
            for index in range(count)
        ]
        strata = [ids[node].astype(np.int64) * periods.count + period for ids in partitions]
        weights = [_fit_band_risk(band, stratum, exposed, churned) for stratum in strata]
        pooled = np.concatenate([stratum * count + index for index, stratum in enumerate(strata)])
        columns = pooled, np.tile(exposed, count), np.tile(churned, count)
        weight = np.concatenate(weights)
        check = compute_mantel_haenszel(*columns, weight, copy_count=count)
        if check.lift and matched.lift and 1 < check.lift < matched.lift**MIN_RETAINED_FRACTION:
            null_lift = (matched.lift / check.lift) ** RESIDUAL_CONFOUNDING
            weight[columns[1]] *= null_lift
            check = check.copy_with(p=compute_mantel_haenszel(*columns, weight, copy_count=count).p)
        return check.copy_with(
            resolution=resolution,
            communities=partitions[0].max() + 1,
            passed=check.is_significant and (check.lift or 0) > MIN_SPREADING_LIFT,
        )

    within = []
    graph, resolutions = _build_community_graph(all_contacts)
    for index, resolution in enumerate(resolutions):
        progress(index / len(resolutions), "Comparing within communities")
        check = check_communities(graph, resolution, 1)
        if check.outcome == "too little data":
            # In a small sample, the result depends on whom one partition leaves comparable.
            check = check_communities(graph, resolution, POOLED_PARTITIONS)
        within.append(check)
    if contacts is not all_contacts:
        graph, resolutions = _build_community_graph(contacts)
        filtered = (check_communities(graph, resolution, 1) for resolution in resolutions)
        within += [check for check in filtered if check.outcome != "too little data"]
    return matched.copy_with(passed=matched.is_significant), within


def _compute_p_value(observed: float, lifts: np.ndarray) -> float:
    if 1 / (len(lifts) + 1) <= SIGNIFICANCE_LEVEL or not lifts.std():
        return float((1 + (lifts >= observed).sum()) / (len(lifts) + 1))
    # Too few replicates for a rank test to reach significance, so assume a normal distribution.
    t_statistic = (observed - lifts.mean()) / (lifts.std(ddof=1) * math.sqrt(1 + 1 / len(lifts)))
    return float(special.stdtr(len(lifts) - 1, -t_statistic))


def _fit_band_risk(
    band: np.ndarray, stratum: np.ndarray, exposed: np.ndarray, churned: np.ndarray
) -> np.ndarray:
    """Fit each client's band risk, with stratum and exposure, by iterative proportional fitting.

    A marginal fit would be confounded: risky groups lose members, so a low degree would appear
    risky.
    """
    groupings = (stratum, exposed.astype(np.int8), band)
    churner_counts = [np.bincount(groups, churned) for groups in groupings]
    expected, band_risk = np.ones(len(churned)), np.ones(len(churner_counts[-1]))
    for _ in range(FITTING_ITERATIONS):
        for groups, observed in zip(groupings, churner_counts, strict=True):
            # A pseudo-count of one churner shrinks a small band towards the mean.
            prior = 1 if groups is band else 1e-9
            step = (observed + prior) / (np.bincount(groups, expected) + prior)
            expected *= step[groups]
        band_risk *= step
    return band_risk[band]


def _assign_bands(contacts: ContactPairs, period: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the clients with a contact who was at risk in the previous period, and their bands."""
    periods, start = contacts.periods, contacts.periods.starts[period]
    was_present = is_in_period(periods.present, period - 1)
    active = is_in_period(contacts.active, period - 1)
    low, high = contacts.low[active], contacts.high[active]
    ends = np.concatenate([low[was_present[high]], high[was_present[low]]])
    tenures = periods.get_tenures_at(start)
    nodes = tenures["node"].to_numpy()
    contact_count = np.bincount(ends, minlength=len(was_present))[nodes]
    tenure = (start - tenures["since"].to_numpy()) // DAY
    band = (
        _compute_activity_bands(periods, period)[nodes] << 16
        | np.digitize(tenure, TENURE_BANDS) << 8
    )
    band |= np.digitize(contact_count, CONTACT_BANDS)
    return nodes[contact_count > 0], band[contact_count > 0]


def _compute_activity_bands(periods: SpreadPeriods, period: int) -> np.ndarray:
    """Under the inactivity rule, band each node's recent events, excluding links to new churners.

    A client who loses their only contact becomes inactive without being influenced, so they are
    compared with clients who have equally little remaining activity.
    """
    data, stop = periods.data, periods.starts[period]
    if data.rule.kind != "inactivity":
        return np.zeros(len(data.nodes), dtype=np.int64)
    start = data.rule.calendar.shift(stop, -ACTIVITY_WINDOWS)
    event_counts = count_activity(data, start, stop)
    is_churner = is_in_period(periods.churned, period - 1)
    for links in iter_chunks(slice_events(data.links, start, stop)):
        np.subtract.at(event_counts, links["source"].to_numpy()[is_churner[links["target"]]], 1)
    return np.digitize(event_counts, ACTIVITY_BANDS)


def _build_community_graph(contacts: ContactPairs) -> tuple[ContactGraph, list[float]]:
    """Return the graph of all periods' contacts, as one is too sparse, and its resolutions."""
    mask = contacts.active != 0
    pairs = pd.DataFrame({"source": contacts.low[mask], "target": contacts.high[mask]})
    graph = ContactGraph.from_links([pairs], len(contacts.periods.present))
    client_count = int(np.count_nonzero(graph.degree))
    return graph, sorted({max(1.0, client_count / size) for size in CLIENTS_PER_RESOLUTION})
