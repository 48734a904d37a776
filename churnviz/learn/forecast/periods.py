"""The counts of clients and churners in each past period, by class."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.labels import is_period_finished
from churnviz.learn.forecast import strata
from churnviz.learn.forecast.series import YEAR

_HISTORY_YEARS = 3.2
_MAX_CUTOFF_COUNT = 120


@dataclass(frozen=True, eq=False)
class NodeOutcomes:
    """Arrays over all nodes, for the period that starts at `cutoff`."""

    cutoff: int
    is_finished: bool
    is_at_risk: np.ndarray
    churned: np.ndarray
    weight: np.ndarray
    """Removes the effect of campaigns: see `load_treatments`."""


@dataclass(frozen=True, eq=False)
class CutoffCounts:
    cutoff: int
    label_time: int | None
    """When the outcomes became known. None for an unfinished period, or one in a feed gap."""
    client_count: int
    sample_size: float
    """The effective number of clients under the campaign weights."""
    clients: np.ndarray
    """Weighted counts like `churners`: [contract class, activity class, tenure class]."""
    churners: np.ndarray

    @property
    def rate(self) -> float:
        return self.churners.sum() / self.clients.sum()


def get_period_outcomes(data: Dataset, cutoff: int, treatments: pd.DataFrame) -> NodeOutcomes:
    """`treatments` has `node`, `start`, `stop` and `weight`."""
    stop, nodes = data.rule.calendar.shift(cutoff), np.arange(len(data.nodes))
    is_at_risk, churned = data.tenures.get_outcomes(data.rule.kind, nodes, cutoff, stop)
    is_at_risk &= data.is_client
    is_finished, weight = is_period_finished(data, cutoff), np.ones(len(nodes), np.float32)
    if is_finished and len(treatments):
        treated = treatments.query("node >= 0 and start < @stop and stop > @cutoff")
        np.multiply.at(weight, treated["node"].to_numpy(), treated["weight"].to_numpy())
    return NodeOutcomes(cutoff, is_finished, is_at_risk, churned & is_at_risk, weight)


def count_periods(data: Dataset, treatments: pd.DataFrame) -> list[CutoffCounts]:
    """Return the periods that have clients at risk, oldest first. The last starts at `data.end`."""
    if data.rule.is_undated:
        return []
    periods = (_count_period(data, cutoff, treatments) for cutoff in _list_cutoffs(data))
    return [period for period in periods if period.sample_size]


def _list_cutoffs(data: Dataset) -> list[int]:
    """Return a cutoff for each period, or three for a long period, whose season needs them."""
    calendar = data.rule.calendar
    stride = 2 if calendar.days >= 60 else calendar.steps_per_period
    count = min(
        int(_HISTORY_YEARS * YEAR / (stride * calendar.mean_step_length)), _MAX_CUTOFF_COUNT
    )
    grid = calendar.create_step_grid(data.end, count * stride)
    cutoffs = grid.get_start(grid.find_step(data.end) - stride * np.arange(count, 0, -1))
    return [*cutoffs[cutoffs >= data.start + calendar.mean_step_length].tolist(), data.end]


def _count_period(data: Dataset, cutoff: int, treatments: pd.DataFrame) -> CutoffCounts:
    outcomes = get_period_outcomes(data, cutoff, treatments)
    nodes = np.flatnonzero(outcomes.is_at_risk)
    dates, weight = strata.ClientDates.from_nodes(data, nodes, cutoff), outcomes.weight[nodes]
    shape = strata.CONTRACT_CLASS_COUNT, strata.ACTIVITY_CLASS_COUNT, strata.TENURE_CLASS_COUNT
    classes = (
        dates.classify_contract(cutoff),
        strata.classify_activity(data, nodes, cutoff),
        dates.classify_tenure(cutoff),
    )
    cells = np.ravel_multi_index(classes, shape)
    clients, churners = (
        np.bincount(cells, weights, np.prod(shape)).reshape(shape)
        for weights in (weight, weight * outcomes.churned[nodes])
    )
    label_time = data.rule.get_label_time(cutoff) if outcomes.is_finished else None
    sample_size = clients.sum() ** 2 / max(np.square(weight).sum(dtype=float), 1)
    return CutoffCounts(cutoff, label_time, len(nodes), sample_size, clients, churners)
