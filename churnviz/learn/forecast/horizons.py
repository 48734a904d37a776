"""Each client's chance of an exit in the periods after the first: a discrete-time hazard model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from churnviz.data.dataset import Dataset
from churnviz.learn.forecast import strata
from churnviz.learn.forecast.periods import NodeOutcomes
from churnviz.learn.forecast.strata import ClientDates

_STEP_EDGES = np.array([0, 1, 2, 3, 5, 8])
"""Coefficients may change at these steps. A step beyond the history keeps the last ones."""
_MAX_NEGATIVE_ROW_COUNT = 40_000
_RIDGE_PRECISION = 4.0
_CLASS_COUNT = 2 * strata.CONTRACT_CLASS_COUNT + strata.TENURE_CLASS_COUNT


@dataclass(frozen=True, eq=False)
class ScoredCohort:
    """The clients at risk at one cutoff."""

    cutoff: int
    nodes: np.ndarray
    dates: ClientDates
    rank_features: np.ndarray
    """[client, 3]. Ranks, because a model's in-sample risks are overconfident."""
    contract_class: np.ndarray

    @classmethod
    def from_rows(cls, data: Dataset, rows: pd.DataFrame) -> ScoredCohort:
        """`rows` has `node`, `risk` and one `cutoff`."""
        cutoff, nodes = int(rows["cutoff"].iloc[0]), rows["node"].to_numpy()
        quantile = ((rows["risk"].rank() - 0.5) / len(rows)).to_numpy().clip(1e-3, 1 - 1e-3)
        features = np.column_stack([np.ones(len(rows)), ndtri(quantile), -np.log1p(-quantile) - 1])
        dates = ClientDates.from_nodes(data, nodes, cutoff)
        return cls(cutoff, nodes, dates, features, dates.classify_contract(cutoff))

    def get_class_columns(self, cutoff: int) -> list[np.ndarray]:
        """Return the indices of each client's indicator features in the period from `cutoff`."""
        tenure, contract = self.dates.classify_tenure(cutoff), self.dates.classify_contract(cutoff)
        offset = strata.CONTRACT_CLASS_COUNT
        return [self.contract_class, offset + contract, 2 * offset + tenure]


@dataclass(frozen=True, eq=False)
class HazardModel:
    """A logistic regression on the rank of the risk by step, the tenure and the contract.

    A client with an exit of another kind stays in the risk set, so cumulative probabilities allow
    for competing exits.
    """

    coefficients: np.ndarray
    intercept: float

    def predict_hazard(
        self, cohort: ScoredCohort, step: int, cutoff: int, level: float
    ) -> np.ndarray:
        """Return the hazards in the period from `cutoff`, which is `step` periods after theirs."""
        by_class, by_step = np.split(self.coefficients, [_CLASS_COUNT])
        slopes = (step >= _STEP_EDGES) @ by_step.reshape(len(_STEP_EDGES), -1)
        class_effect = sum(by_class[columns] for columns in cohort.get_class_columns(cutoff))
        return expit(self.intercept + level + class_effect + cohort.rank_features @ slopes)


def fit_hazard_model(
    cohorts: list[ScoredCohort],
    periods: list[NodeOutcomes],
    events: list[np.ndarray],
    levels: dict[int, float],
    first_step: int,
) -> HazardModel | None:
    """Follow each client of `cohorts` through the consecutive `periods` until their first event.

    `events` has a mask over all nodes for each period. Only the periods in `levels`, which holds
    logit offsets by cutoff, give rows. Return None if there is no event from `first_step` on.
    """
    rng, blocks = np.random.default_rng(0), []
    row_count = sum(len(cohort.nodes) for cohort in cohorts) * len(periods) / 2
    negative_share = min(_MAX_NEGATIVE_ROW_COUNT / max(row_count, 1), 1)
    for cohort in cohorts:
        is_followed = np.ones(len(cohort.nodes), bool)
        later = (
            pair for pair in zip(periods, events, strict=True) if pair[0].cutoff >= cohort.cutoff
        )
        for step, (period, is_event) in enumerate(later):
            label = is_event[cohort.nodes]
            if step >= first_step and period.cutoff in levels:
                is_drawn = label | (rng.random(len(label)) < negative_share)
                rows = np.flatnonzero(is_followed & is_drawn)
                offset = np.full(len(rows), levels[period.cutoff] - np.log(negative_share))
                features = _build_features(cohort, rows, step - first_step, period.cutoff)
                blocks.append((features, label[rows], period.weight[cohort.nodes[rows]], offset))
            is_followed &= ~label
    if not any((label * weight).any() for _, label, weight, _ in blocks):
        return None
    return _fit_logistic_regression(*map(np.concatenate, zip(*blocks, strict=True)))


def _build_features(cohort: ScoredCohort, rows: np.ndarray, step: int, cutoff: int) -> np.ndarray:
    indicators = np.zeros((len(rows), _CLASS_COUNT), np.float32)
    for columns in cohort.get_class_columns(cutoff):
        indicators[np.arange(len(rows)), columns[rows]] = 1
    by_step = np.kron(step >= _STEP_EDGES, cohort.rank_features[rows].astype(np.float32))
    return np.hstack([indicators, by_step])


def _fit_logistic_regression(
    features: np.ndarray, label: np.ndarray, weight: np.ndarray, offset: np.ndarray
) -> HazardModel:
    """Use Newton's method, because scikit-learn's regression takes no offset."""
    rate = (weight @ label + 0.5) / (weight.sum() + 1)
    intercept = float(logit(rate) - offset.mean())
    coefficients = np.zeros(features.shape[1])
    for _ in range(40):
        hazard = expit(intercept + offset + features @ coefficients.astype(np.float32))
        gradient = (weight * (label - hazard)).astype(np.float32) @ features
        curvature = features.T @ (features * (weight * hazard * (1 - hazard))[:, None].astype("f4"))
        change = np.linalg.solve(
            curvature + _RIDGE_PRECISION * np.eye(len(coefficients)),
            gradient - _RIDGE_PRECISION * coefficients,
        )
        # A full step overshoots where a class's hazard is far from the mean.
        coefficients += change / max(np.abs(change).max(), 1)
        if np.abs(change).max() < 0.01:
            break
    return HazardModel(coefficients, intercept)
