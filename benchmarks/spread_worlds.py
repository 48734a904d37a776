"""The frequency of each spread verdict in simulated scenarios with a known answer, by link kind.

python benchmarks/spread_worlds.py [--seeds 20] [--clients 12000] [--world NAME] [--kind KIND]
"""

import argparse
from collections import Counter
from itertools import product
from typing import Literal, get_args

import numpy as np
import pandas as pd

from churnviz.causal.spread import analyse_spread
from churnviz.data.dataset import Dataset
from churnviz.data.metadata import DatasetMetadata
from churnviz.data.rule import ChurnRule
from churnviz.data.schema import LINKS, TRANSACTIONS
from churnviz.data.tenure import create_closures
from churnviz.data.timestamps import ALWAYS, DAY, NEVER, to_seconds
from churnviz.workspace.documents.network import SpreadAnalysis
from churnviz.workspace.spread_settings import SpreadSettings

SpreadScenario = Literal[
    "nothing", "come_and_go", "shared_risk", "local_shocks", "spreading", "referral_spreading"
]
SCENARIOS: tuple[SpreadScenario, ...] = get_args(SpreadScenario)

START = to_seconds("2024-01-01")
DAYS = 365
DAILY_HAZARD = 0.001
EFFECT_DAYS = 45
CLOSURE = ChurnRule("closure", 30)
RULES = {"closure": CLOSURE, "inactivity": ChurnRule("inactivity", 90)}
LINK_KINDS = ["call", "referral"]
HAZARD_RATIOS = {"local_shocks": 8, "spreading": 3, "referral_spreading": 6}


def simulate_spread_scenario(
    scenario: SpreadScenario,
    client_count: int,
    seed: int,
    rule: ChurnRule = CLOSURE,
    group_size: int = 40,
    within_group_fraction: float = 0.85,
    referred_fraction: float = 0.0,
) -> Dataset:
    """Simulate a year of a grouped network, in which contacts call while both are clients.

    `within_group_fraction` of the edges lie within a group. In `come_and_go` there are no groups:
    clients join all year, churn sooner when new, and call random current clients.
    `referred_fraction` of the clients are referred by a contact, if they have an eligible one.
    """
    rng = np.random.default_rng(seed)
    referral_rng = np.random.default_rng([seed, 1])
    is_referred = referral_rng.random(client_count) < referred_fraction
    activity = rng.lognormal(0, 0.6, client_count)
    if scenario == "come_and_go":
        joined = np.sort(rng.uniform(-DAYS / 2, DAYS, client_count))
        exit_day = joined + 150 * rng.weibull(0.7, client_count)
        source, target, day = _generate_random_calls(joined, exit_day, activity, rng)
        calls = np.stack([source, target])
        selected = _sample_referrals(calls, is_referred, referral_rng)
        referrals, referral_day = calls[:, selected], day[selected]
    else:
        joined = np.full(client_count, -float(DAYS))
        group = rng.integers(0, client_count // group_size, client_count)
        edges = _generate_edges(group, activity, within_group_fraction, rng)
        referrals = edges[:, _sample_referrals(edges, is_referred, referral_rng)]
        referral_day = np.zeros(referrals.shape[1])
        spread_edges = {"spreading": edges, "referral_spreading": referrals}.get(scenario)
        exit_day = _simulate_exit_days(scenario, group, spread_edges, rng)
        source, target = edges[:, rng.integers(0, edges.shape[1], 12 * edges.shape[1])]
        day = rng.uniform(0, DAYS, len(source))
    kind = np.repeat([0, 1], [len(day), len(referral_day)])
    source, target = np.concatenate([[source, target], referrals], axis=1)
    day = np.concatenate([day, referral_day])
    links = pd.DataFrame({"source": source, "target": target, "time": _to_timestamps(day)})
    links = links.assign(kind=kind)[(day < exit_day[source]) & (day < exit_day[target])]
    buyer = rng.choice(client_count, 60 * client_count, p=activity / activity.sum())
    day = rng.uniform(0, DAYS, len(buyer))
    is_active = (day >= joined[buyer]) & (day < exit_day[buyer])
    transactions = pd.DataFrame({"node": buyer, "time": _to_timestamps(day)})[is_active]
    closed = np.where(exit_day < DAYS, _to_timestamps(np.minimum(exit_day, DAYS)), NEVER)
    return create_dataset(_to_timestamps(joined), closed, links, transactions, rule)


def create_dataset(
    joined: np.ndarray,
    closed: np.ndarray,
    links: pd.DataFrame,
    transactions: pd.DataFrame,
    rule: ChurnRule,
) -> Dataset:
    """Return a Dataset of numbered clients, sorted by `joined`, that ends a year after START."""
    closed = closed if rule.kind == "closure" else np.full(len(closed), NEVER)
    nodes = pd.DataFrame({"id": np.arange(len(joined)).astype(str), "first_seen": joined})
    nodes = nodes.assign(enrolled_at=joined, off_network_at=NEVER, joined_at=joined)
    nodes = nodes.assign(do_not_contact=False)
    links = links.assign(kind=links.get("kind", 0), weight=np.float32(1))
    links = links.astype({"source": np.int32, "target": np.int32, "kind": np.int16})
    transactions = transactions.astype({"node": np.int32})
    transactions = transactions.assign(
        product=np.int32(-1), amount=0.0, filled=False, automatic=False
    )
    empty = pd.DataFrame({"node": [0], "valid_from": ALWAYS, "time": 0, "first_seen": 0})[:0]
    return Dataset(
        nodes=nodes,
        closures=create_closures(np.arange(len(closed)), closed, closed),
        events={
            TRANSACTIONS: transactions.sort_values("time", ignore_index=True),
            LINKS: links.sort_values("time", ignore_index=True),
        },
        products=empty[["first_seen"]],
        shocks=empty[["time"]],
        attributes=empty[["node", "valid_from"]],
        outside_scores=empty[["node", "time"]],
        end=START + DAYS * DAY,
        rule=rule,
        metadata=DatasetMetadata(simulated=True, has_client_table=True, link_kinds=LINK_KINDS),
    )


def _generate_edges(
    group: np.ndarray, activity: np.ndarray, within_group_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return each edge in both directions, with a mean degree of about six."""
    first = rng.choice(len(group), 3 * len(group), p=activity / activity.sum())
    sizes = np.bincount(group)
    index = (np.cumsum(sizes) - sizes)[group[first]] + rng.integers(0, sizes[group[first]])
    near = np.argsort(group, kind="stable")[index]
    far = rng.integers(0, len(group), len(first))
    pairs = np.stack([first, np.where(rng.random(len(first)) < within_group_fraction, near, far)])
    pairs = pairs[:, pairs[0] != pairs[1]]
    return np.concatenate([pairs, pairs[::-1]], axis=1)


def _sample_referrals(
    edges: np.ndarray, is_referred: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Index a forest of `edges`: one into each referred client, from a lower client index."""
    candidates = rng.permutation(np.flatnonzero((edges[0] < edges[1]) & is_referred[edges[1]]))
    return candidates[np.unique(edges[1, candidates], return_index=True)[1]]


def _simulate_exit_days(
    scenario: SpreadScenario, group: np.ndarray, edges: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """The exit of an edge's source raises its target's hazard. `edges` is None without spread."""
    group_count = group.max() + 1
    hazard = np.full(len(group), DAILY_HAZARD)
    if scenario == "shared_risk":
        hazard *= rng.lognormal(-0.4, 0.9, group_count)[group]
    hazard_ratio = HAZARD_RATIOS.get(scenario, 1)
    exit_day, exposed_until = np.full(len(group), np.inf), np.zeros(len(group))
    for day in range(DAYS):
        probability = np.where(exposed_until > day, hazard_ratio * hazard, hazard)
        exit_mask = (rng.random(len(group)) < probability) & (exit_day > day)
        exit_day[exit_mask] = day + rng.random(exit_mask.sum())
        if scenario == "local_shocks":
            exposed_until[(rng.random(group_count) < 1 / 500)[group]] = day + 1 + EFFECT_DAYS
        if edges is not None:
            exposed_until[edges[1, exit_mask[edges[0]]]] = day + 1 + EFFECT_DAYS
    return exit_day


def _generate_random_calls(
    joined: np.ndarray, exit_day: np.ndarray, activity: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    calls = []
    for day in range(DAYS):
        active_nodes = np.flatnonzero((joined <= day) & (exit_day > day))
        probabilities = activity[active_nodes] / activity[active_nodes].sum()
        calls.append(rng.choice(active_nodes, (2, len(active_nodes) // 20), p=probabilities))
    days = np.repeat(np.arange(DAYS), [pairs.shape[1] for pairs in calls])
    source, target = np.concatenate(calls, axis=1)
    return source, target, days + rng.random(len(days))


def _to_timestamps(days: np.ndarray) -> np.ndarray:
    return START + (days * DAY).astype(np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--clients", type=int, default=12_000)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--group-size", type=int, default=40)
    parser.add_argument("--inside", type=float, default=0.85, help="share of friends in the group")
    parser.add_argument("--referred", type=float, default=0.6, help="fraction of referred clients")
    parser.add_argument("--world", choices=SCENARIOS, action="append")
    parser.add_argument("--rule", choices=RULES, action="append")
    parser.add_argument("--kind", choices=["all", *LINK_KINDS], action="append")
    options = parser.parse_args()
    graph_options = options.group_size, options.inside, options.referred
    print("rule, world, kind: mean lift / rewired / like with like / within communities; verdicts")
    for rule, scenario in product(options.rule or RULES, options.world or SCENARIOS):
        results = {kind: [] for kind in options.kind or ["all", *LINK_KINDS]}
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            data = simulate_spread_scenario(
                scenario, options.clients, seed, RULES[rule], *graph_options
            )
            for kind, analyses in results.items():
                link_kind = None if kind == "all" else kind
                settings = SpreadSettings(kind=link_kind, draws=options.draws, seed=seed)
                analyses.append(analyse_spread(data, settings))
        for kind, analyses in results.items():
            print(f"{rule}, {scenario}, {kind}: {_summarise_analyses(analyses)}", flush=True)


def _summarise_analyses(analyses: list[SpreadAnalysis]) -> str:
    tests = [(a.lagged, a.rewired, a.like_with_like, a.within_communities) for a in analyses]
    lifts = pd.DataFrame([[test and test.lift for test in row] for row in tests], dtype=float)
    verdicts = Counter(analysis.verdict for analysis in analyses)
    return f"{' / '.join(f'{mean:.2f}' for mean in lifts.mean())}; {dict(verdicts)}"


if __name__ == "__main__":
    main()
