"""Seeded holdout randomisation, stratified by risk, and the default size of a holdout."""

from dataclasses import dataclass

import numpy as np

from churnviz.errors import InputError
from churnviz.retention.planning.posterior import EffectPosterior

MIN_UNIT_COUNT = 4
"""Two per arm, the minimum for a variance estimate."""
MIN_HOLDOUT_FRACTION, MAX_HOLDOUT_FRACTION = 0.05, 0.2
"""The range of the default. An untested action gets the maximum."""
HOLDOUT_PER_RELATIVE_ERROR = 0.4
_MIN_HOLDOUT_COUNT = 20
_MARGINAL_FRACTION = 0.5
_MAX_BAND_COUNT = 10
_MIN_ARM_UNITS_PER_BAND = 4
_LARGE_UNIT_SHARE = 0.05
"""Of the smaller arm. A cluster above it would visibly change that arm's size."""


@dataclass(frozen=True)
class HoldoutAssignment:
    held_out: np.ndarray
    stratum: np.ndarray
    probability: np.ndarray
    """Of being held out. It differs from the requested fraction only on a very short list."""


def choose_holdout_fraction(posterior: EffectPosterior | None, client_count: int) -> float:
    """Return the default for an action's list, in proportion to its effect's relative error."""
    if posterior is None:
        return MAX_HOLDOUT_FRACTION
    relative_error = posterior.deviation / max(posterior.mean, 1e-9)
    fraction = max(HOLDOUT_PER_RELATIVE_ERROR * relative_error, _MIN_HOLDOUT_COUNT / client_count)
    return round(min(max(fraction, MIN_HOLDOUT_FRACTION), MAX_HOLDOUT_FRACTION), 2)


def allocate_holdout(posterior: EffectPosterior | None, forgone_value: np.ndarray) -> np.ndarray:
    """Return the default holdout probability of each client on one action's list.

    The mean is `choose_holdout_fraction`. Information grows with risk, so a tested action takes the
    part above the minimum from the clients with the least `forgone_value`: net value per unit of
    risk. An untested action, and a list too short for two strata, get one probability.
    """
    client_count = len(forgone_value)
    fraction = choose_holdout_fraction(posterior, client_count)
    marginal_share = (fraction - MIN_HOLDOUT_FRACTION) / (_MARGINAL_FRACTION - MIN_HOLDOUT_FRACTION)
    marginal_count = round(client_count * marginal_share)
    holdout_counts = (
        marginal_count * _MARGINAL_FRACTION,
        (client_count - marginal_count) * MIN_HOLDOUT_FRACTION,
    )
    if posterior is None or min(holdout_counts) < _MIN_HOLDOUT_COUNT:
        return np.full(client_count, fraction)
    probability = np.full(client_count, MIN_HOLDOUT_FRACTION)
    probability[np.argsort(forgone_value, kind="stable")[:marginal_count]] = _MARGINAL_FRACTION
    return probability


def select_clustered_clients(
    community: np.ndarray, network_mask: np.ndarray, fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the clients in communities with a network action, and of those drawn whole.

    A community of over a third of the smaller arm would leave that arm far from its size, or with
    too few units for a test, so its clients are drawn individually.
    """
    exposed_mask = np.isin(community, community[network_mask & (community >= 0)])
    max_size = max(min(fraction, 1 - fraction) * exposed_mask.sum() / 3 + 1e-9, 1)
    return exposed_mask, exposed_mask & (np.bincount(community + 1)[community + 1] <= max_size)


def draw_holdout(
    risk: np.ndarray, unit: np.ndarray, group: np.ndarray, fraction: float | np.ndarray, seed: int
) -> HoldoutAssignment:
    """Hold out `fraction` of the clients, stratified by `group` and risk band.

    A unit is a client or a community, numbered from 0, and lies in one group (such as an action).
    `fraction` is a scalar, or has one value for each group.
    """
    fractions = np.full(group.max(initial=0) + 1, fraction) if np.isscalar(fraction) else fraction
    fractions = np.asarray(fractions, float)
    if len(invalid := fractions[~((fractions > 0) & (fractions < 1))]):
        raise InputError(f"The hold-out must be a share between 0 and 1, not {invalid[0]:g}.")
    unit_sizes = np.bincount(unit)
    if len(unit_sizes) < MIN_UNIT_COUNT:
        raise InputError(
            f"A hold-out needs a list of at least {MIN_UNIT_COUNT} clients, and this one has "
            f"{len(unit_sizes)}. Raise the budget or widen the list."
        )
    probability = fractions.clip(2 / len(unit_sizes), 1 - 2 / len(unit_sizes))
    unit_group = np.zeros(len(unit_sizes), dtype=np.int64)
    unit_group[unit] = group
    # A unit's influence on its arm's churn rate; for single clients it orders by risk.
    influence = np.bincount(unit, risk - risk.mean())
    rng = np.random.default_rng(seed)
    tie_breaker = rng.permutation(len(unit_sizes))
    min_fraction = np.minimum(probability, 1 - probability)[unit_group]
    arm_size = min_fraction * np.bincount(group)[unit_group]
    large_mask = unit_sizes > np.maximum(_LARGE_UNIT_SHARE * arm_size, 1)
    # Large units are drawn first, without risk bands, and form one stratum per group.
    block = np.where(large_mask, unit_group + unit_group.max() + 1, unit_group)
    stratum = _assign_strata(influence, block, tie_breaker, min_fraction)
    stratum[large_mask] = block[large_mask] * _MAX_BAND_COUNT
    conditional = probability[unit_group]
    for index in np.unique(unit_group[large_mask]):
        units = tie_breaker[unit_group[tie_breaker] == index]
        units = units[np.argsort(-unit_sizes[units], kind="stable")]
        conditional[units] = _draw_large_units(
            unit_sizes[units], int(large_mask[units].sum()), probability[index], rng
        )
    # Systematic sampling from a random start, so that rounding favours no stratum or size.
    start = rng.random()
    order = np.lexsort((rng.permutation(len(unit_sizes)), unit_sizes, stratum))
    held_out = np.zeros(len(unit_sizes), dtype=bool)
    held_out[order] = np.diff(np.floor(conditional[order].cumsum() + start), prepend=0) > 0
    return HoldoutAssignment(held_out[unit], stratum[unit], probability[group])


def _draw_large_units(
    sizes: np.ndarray, large_count: int, probability: float, rng: np.random.Generator
) -> np.ndarray:
    """Return 0 or 1 for the first `large_count` units, then the others' conditional probability.

    After each draw, the probability of all later units moves to offset the surplus or shortfall of
    clients. Each move has mean zero, so every unit's unconditional probability is `probability`.
    """
    result, remaining = np.empty(len(sizes)), int(sizes.sum())
    for index, size in enumerate(sizes[:large_count]):
        remaining -= size
        result[index] = rng.random() < probability
        if 0 < probability < 1:
            # The largest step that keeps `probability` in [0, 1] after either outcome.
            odds = probability / (1 - probability)
            step = min(size / max(remaining, 1), odds, 1 / odds)
            probability -= step * (result[index] - probability)
    result[large_count:] = probability
    return result


def _assign_strata(
    influence: np.ndarray, group: np.ndarray, tie_breaker: np.ndarray, min_fraction: np.ndarray
) -> np.ndarray:
    order = np.lexsort((tie_breaker, influence, group))
    sizes = np.bincount(group)
    rank = np.empty(len(influence), dtype=np.int64)
    rank[order] = np.arange(len(influence)) - (np.cumsum(sizes) - sizes)[group[order]]
    band_counts = np.clip(
        (sizes[group] * min_fraction // _MIN_ARM_UNITS_PER_BAND).astype(np.int64),
        1,
        _MAX_BAND_COUNT,
    )
    return group * _MAX_BAND_COUNT + rank * band_counts // sizes[group]
