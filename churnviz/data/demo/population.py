"""The simulated clients and their contact graph, sampled before any churn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.data.demo.settings import BusinessSpec, create_rng

FUTURE_JOIN_DAYS = 90
"""New clients keep joining for this many days after the written data."""
HUB_SHARE = 0.03
DISTRICT_SIZE = 700
"""The approximate client count of a district: adjacent circles that one branch serves."""


@dataclass(frozen=True, eq=False)
class Population:
    """Per-client arrays, and the edge and referral tables."""

    join_day: np.ndarray
    """Negative for clients who joined before day 0."""
    circle: np.ndarray
    district: np.ndarray
    is_cohesive: np.ndarray
    """Whether the client's circle has few external edges."""
    is_hub: np.ndarray
    edges: pd.DataFrame
    """`one`, `other`, and `strength`, to which the rate of transfers or calls is proportional."""
    referrals: pd.DataFrame
    """`source` refers `target` on `day`, if both are present on that day."""

    def __len__(self) -> int:
        return len(self.join_day)

    def get_endpoints(self, edge_index: np.ndarray) -> list[np.ndarray]:
        return [self.edges[end].to_numpy()[edge_index] for end in ("one", "other")]


def sample_population(
    spec: BusinessSpec, client_count: int, churn_rate: float, seed: int
) -> Population:
    rng = create_rng(seed, "population")
    join_day = _sample_join_days(spec.day_count, client_count, churn_rate, rng)
    total_count = len(join_day)
    sizes = rng.integers(14, 46, total_count // 14 + 1)
    circle = np.repeat(np.arange(len(sizes)), sizes)[:total_count]
    district = np.searchsorted(circle, circle) * max(4, total_count // DISTRICT_SIZE) // total_count
    is_cohesive = (rng.random(len(sizes)) < 0.14)[circle]
    is_hub = ~is_cohesive & (rng.random(total_count) < HUB_SHARE / 0.86)
    edges = _sample_edges(circle, district, is_cohesive, is_hub, rng)
    referrals = _sample_referrals(edges, join_day, is_hub, spec.day_count, rng)
    return Population(join_day, circle, district, is_cohesive, is_hub, edges, referrals)


def _sample_join_days(
    day_count: int, client_count: int, churn_rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample join days so that joiners offset churn and the data has `client_count` clients."""
    initial_count = round(client_count / (1 + churn_rate * day_count / 30))
    new_count = client_count - initial_count
    join_days = [
        -1 - rng.gamma(1.5, 1_400, initial_count).clip(max=9_000),
        rng.integers(0, day_count, new_count),
        day_count + rng.integers(0, FUTURE_JOIN_DAYS, new_count * FUTURE_JOIN_DAYS // day_count),
    ]
    return rng.permutation(np.concatenate(join_days).astype(np.int32))


def _sample_edges(
    circle: np.ndarray,
    district: np.ndarray,
    is_cohesive: np.ndarray,
    is_hub: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    client_count = len(circle)
    edge_counts = rng.poisson(np.where(is_cohesive, 4.0, rng.gamma(2.0, 0.9, client_count)))
    edge_counts[is_hub] = rng.lognormal(np.log(150), 0.3, is_hub.sum())
    first = np.repeat(np.arange(client_count), edge_counts)

    def sample_within(group: np.ndarray) -> np.ndarray:
        sizes = np.bincount(group)
        offsets = np.cumsum(sizes) - sizes
        return offsets[group[first]] + rng.integers(0, sizes[group[first]])

    uniforms = rng.random(len(first))
    is_local = uniforms < np.where(is_cohesive, 0.98, np.where(is_hub, 0.1, 0.7))[first]
    in_district, anywhere = sample_within(district), rng.integers(0, client_count, len(first))
    second = np.select([is_local, uniforms < 0.88], [sample_within(circle), in_district], anywhere)
    keep_mask = (first != second) & (is_local | ~is_cohesive[second])
    pairs = np.sort(
        (np.minimum(first, second) * client_count + np.maximum(first, second))[keep_mask]
    )
    first, second = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], client_count)
    strength = rng.lognormal(0, 0.5, len(first)) * np.where(circle[first] == circle[second], 1.5, 1)
    edges = pd.DataFrame({"one": first, "other": second}, dtype=np.int32)
    return edges.assign(strength=strength.astype(np.float32))


def _sample_referrals(
    edges: pd.DataFrame,
    join_day: np.ndarray,
    is_hub: np.ndarray,
    day_count: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Sample at most one referrer per client, favouring hubs. Joiners are referred on joining."""
    source = np.concatenate([edges["one"], edges["other"]])
    target = np.concatenate([edges["other"], edges["one"]])
    day = np.where(join_day < 0, rng.integers(0, day_count, len(join_day)), join_day)
    is_referred = rng.random(len(join_day)) < np.where(join_day < 0, 0.3, 0.68)
    is_valid = is_referred[target] & (join_day[source] < np.minimum(join_day, day)[target])
    source, target = source[is_valid], target[is_valid]
    order = np.argsort(rng.exponential(np.where(is_hub[source], 0.4, 1.0)))
    target, first = np.unique(target[order], return_index=True)
    return pd.DataFrame({"source": source[order][first], "target": target, "day": day[target]})
