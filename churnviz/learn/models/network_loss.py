"""The networks' loss: that of churn, and those of the auxiliary outputs."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from churnviz.features.matrix import FeatureMatrix
from churnviz.learn.models.network import OUTPUT_NAMES
from churnviz.learn.models.period_loss import PeriodLoss
from churnviz.learn.sampling import TrainingSample

AUXILIARY_WEIGHTS = (0.4, 0.4, 2.0)


def build_targets(matrix: FeatureMatrix, train: TrainingSample) -> tuple[np.ndarray, np.ndarray]:
    """Return targets and weights, [row, output]. `late` is masked past the training labels."""
    table = matrix.rows.iloc[train.rows]
    weights = np.repeat(train.weight[:, None], len(OUTPUT_NAMES), axis=1)
    is_observed = matrix.calendar.shift(table["cutoff"].to_numpy()) <= table["cutoff"].max()
    weights[~is_observed, OUTPUT_NAMES.index("late")] = 0
    return table[list(OUTPUT_NAMES)].to_numpy(np.float32), weights


def _compute_task_weights(matrix: FeatureMatrix, train: TrainingSample) -> np.ndarray:
    """Scale the activity loss by the ratio of the label entropy to the activity variance."""
    table = matrix.rows.iloc[train.rows]
    churn_rate = np.clip(np.average(table["label"], weights=train.weight), 1e-4, 1 - 1e-4)
    entropy = -churn_rate * np.log(churn_rate) - (1 - churn_rate) * np.log(1 - churn_rate)
    weights = np.array([1, *AUXILIARY_WEIGHTS], np.float32)
    weights[-1] *= entropy / max(table["activity"].var(ddof=0), 0.1)
    return weights


def build_loss_terms(
    matrix: FeatureMatrix, train: TrainingSample, linear_logits: np.ndarray
) -> np.ndarray:
    """Return offsets, targets and weights as [3, row, term].

    The terms are the outcomes of `PeriodLoss`, with the intercepts that fit `linear_logits`, and
    then the auxiliary outputs.
    """
    churn_loss = PeriodLoss.from_sample(matrix, train, is_ordinal=True)
    churn_loss.fit_intercepts(linear_logits)
    targets, weights = build_targets(matrix, train)
    weights *= _compute_task_weights(matrix, train)
    offsets = train.offset[:, None] * (np.array(OUTPUT_NAMES) != "activity")
    churn_terms = churn_loss.get_offsets().T, churn_loss.outcomes.T, churn_loss.weights.T
    terms = np.dstack([churn_terms, np.array([offsets, targets, weights])[:, :, 1:]])
    terms[2] /= train.weight.mean()
    return terms.astype(np.float32)


def compute_loss(output: Tensor, offsets: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    outcome_count = offsets.shape[1] - output.shape[1] + 1
    output = torch.cat([output[:, :1].expand(-1, outcome_count), output[:, 1:]], dim=1) + offsets
    churn_losses = functional.binary_cross_entropy_with_logits(
        output[:, :-1], targets[:, :-1], reduction="none"
    )
    losses = torch.cat([churn_losses, (output[:, -1:] - targets[:, -1:]).square()], dim=1)
    return (losses * weights).sum() / len(output)
