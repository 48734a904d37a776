"""The baseline for the federated TGN: training on one data set under the same terms."""

import numpy as np
import pandas as pd

from churnviz.data.splits import TemporalSplit
from churnviz.features.matrix import FeatureMatrix
from churnviz.learn import training
from churnviz.learn.evaluation.metrics import BootstrapEvaluator
from churnviz.learn.models.registry import TGN
from churnviz.learn.sampling import draw_samples
from churnviz.learn.tasks import ModelJob, fit_candidate
from churnviz.pipeline import BuildContext


def fit_baseline(
    matrix: FeatureMatrix, split: TemporalSplit, seed: int, context: BuildContext, rows: np.ndarray
) -> np.ndarray:
    """Train the TGN as a build does, and return the logits of `rows`, averaged over seeds."""
    samples = draw_samples(matrix, seed, split.train, split.validation)
    jobs = [ModelJob(matrix, TGN, k, context.device) for k in training.get_model_seeds(seed)]
    futures = [job.submit(context.workers, fit_candidate, *samples, rows) for job in jobs]
    return np.mean([future.result() for future in futures], axis=0)


def bootstrap_roc_auc(rows: pd.DataFrame, logits: np.ndarray) -> np.ndarray:
    """Return the ROC AUC, then its client bootstrap replicates, resampled alike in every call."""
    return BootstrapEvaluator(rows).compute_metrics(logits)["roc_auc"]
