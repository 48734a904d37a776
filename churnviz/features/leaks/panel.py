"""A sample of labelled examples, and how well the splits of one column separate their labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.labels import is_period_finished

MAX_PERIOD_COUNT = 24
MAX_CLIENT_COUNT = 30_000
MIN_SPLIT_SIZE = 10
_MAX_LEVEL_COUNT = 30
_QUANTILES = np.linspace(0, 1, 13)
_STANDARD_ERROR_COUNT = 1.5


@dataclass(frozen=True, eq=False)
class OutcomePanel:
    """One row for each sampled client and finished period in which the client was at risk."""

    cutoffs: np.ndarray
    period: np.ndarray
    """The index into `cutoffs`, ascending."""
    node: np.ndarray
    churned: np.ndarray

    @classmethod
    def from_dataset(cls, view: Dataset, nodes: np.ndarray) -> Self:
        rule = view.rule
        cutoffs = rule.calendar.list_cutoffs(view.start, view.end, MAX_PERIOD_COUNT + 1)
        cutoffs = [cutoff for cutoff in cutoffs if is_period_finished(view, cutoff)]
        outcomes = np.zeros((2, len(cutoffs), len(nodes)), bool)
        for index, cutoff in enumerate(cutoffs):
            stop = rule.calendar.shift(cutoff)
            outcomes[:, index] = view.tenures.get_outcomes(rule.kind, nodes, cutoff, stop)
        is_at_risk, churned = outcomes
        period, position = np.nonzero(is_at_risk)
        return cls(np.array(cutoffs, np.int64), period, nodes[position], churned[is_at_risk])

    def select_rows(self, mask: np.ndarray) -> Self:
        return type(self)(self.cutoffs, self.period[mask], self.node[mask], self.churned[mask])

    def find_latest_rows(self, node: np.ndarray, time: np.ndarray, node_count: int) -> np.ndarray:
        """Return each example's last row before its cutoff in a table sorted by `time`, or -1."""
        latest, rows = np.full(node_count, -1), np.empty(len(self.node), np.int64)
        bounds = np.append(0, time.searchsorted(self.cutoffs))
        for index in range(len(self.cutoffs)):
            start, stop = bounds[index : index + 2]
            np.maximum.at(latest, node[start:stop], np.arange(start, stop))
            rows[self.period == index] = latest[self.node[self.period == index]]
        return rows

    def count_splits(self, values: pd.Series) -> SplitCounts:
        """Tabulate the splits of `values`, which has one value for each example."""
        return SplitCounts.from_values(values, self.churned, self.period)


@dataclass(frozen=True, eq=False)
class SplitCounts:
    """The 2 x 2 table of each way to divide rows by one column, in each stratum."""

    cells: np.ndarray
    """[split, stratum, is inside the split, churned]. Each split's complement is a split too."""

    @classmethod
    def from_values(cls, values: pd.Series, churned: np.ndarray, strata: np.ndarray) -> Self:
        """Split at each common value, at blanks, at quantiles of a number, and at rare texts."""
        is_number = pd.api.types.is_float_dtype(values)
        codes = _bin_numbers(values.to_numpy(), churned) if is_number else _bin_texts(values)
        shape = codes.max(initial=0) + 1, strata.max(initial=0) + 1, 2
        indices = np.ravel_multi_index((codes, strata, churned), shape)
        by_code = np.bincount(indices, minlength=np.prod(shape)).reshape(shape)
        inside, total = by_code, by_code.sum(axis=0)
        if is_number:
            lower, upper = by_code[1:].cumsum(axis=0), by_code[:0:-1].cumsum(axis=0)
            inside = np.concatenate([by_code, lower, upper])
        cells = np.stack([total - inside, inside], axis=2)
        cells = cells[cells.sum(axis=(1, 3)).min(axis=1) >= MIN_SPLIT_SIZE]
        return cls(np.concatenate([cells, cells[:, :, ::-1]]))

    def compute_odds_ratios(self, strata: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a lower confidence bound on each split's Mantel-Haenszel odds ratio of churn."""
        cells = self.cells[:, strata]
        cells = cells[:, cells.any(axis=(0, 2, 3))]
        if not cells.size:
            return np.zeros(len(cells))
        (d, c), (b, a) = np.moveaxis(cells + 0.5 / cells.shape[1], (2, 3), (0, 1))
        size = a + b + c + d
        concordant, discordant, share = a * d / size, b * c / size, (a + d) / size
        r, s = concordant.sum(axis=1), discordant.sum(axis=1)
        # The variance of the logarithm, by Robins, Breslow and Greenland.
        variance = (
            (share * concordant).sum(axis=1) / r**2
            + (share * discordant + (1 - share) * concordant).sum(axis=1) / (r * s)
            + ((1 - share) * discordant).sum(axis=1) / s**2
        ) / 2
        return r / s / np.exp(_STANDARD_ERROR_COUNT * np.sqrt(variance))

    @property
    def precision(self) -> np.ndarray:
        """The share of the rows inside each split that churned."""
        inside = self.cells[:, :, 1].sum(axis=1)
        return inside[:, 1] / inside.sum(axis=1)

    @property
    def recall(self) -> np.ndarray:
        """The share of the churned rows that are inside each split."""
        churned = self.cells[..., 1].sum(axis=1)
        return churned[:, 1] / np.maximum(churned.sum(axis=1), 1)


def sample_clients(view: Dataset) -> np.ndarray:
    nodes = np.flatnonzero(view.is_client)
    return nodes[:: len(nodes) // MAX_CLIENT_COUNT + 1]


def _bin_numbers(values: np.ndarray, churned: np.ndarray) -> np.ndarray:
    """Return 0 for NaN, else ascending codes: one for each edge and one for each gap between two.

    The edges are quantiles of each class, so a threshold that separates the classes is among them.
    """
    is_present = ~np.isnan(values)
    classes = (values[is_present & (churned == label)] for label in (False, True))
    samples = [sample[:: len(sample) // 20_000 + 1] for sample in classes if len(sample)]
    edges = np.unique([np.quantile(sample, _QUANTILES, method="lower") for sample in samples])
    return (edges.searchsorted(values) + edges.searchsorted(values, "right") + 1) * is_present


def _bin_texts(values: pd.Series) -> np.ndarray:
    """Return 0 for a blank, 1 for all rare values, which can leak jointly, else a value's code."""
    codes = pd.factorize(values)[0] + 1
    counts = np.bincount(codes, minlength=1)[1:]
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    is_common = (rank < _MAX_LEVEL_COUNT) & (counts >= MIN_SPLIT_SIZE)
    return np.append(0, np.where(is_common, rank + 2, 1))[codes]
