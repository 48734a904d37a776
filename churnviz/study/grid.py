"""Fits Mitrović's 16 cells on the training cutoffs and predicts the held-out ones."""

import numpy as np
import pandas as pd

from churnviz.features.matrix import FeatureMatrix
from churnviz.learn.evaluation.metrics import BootstrapEvaluator, has_both_classes
from churnviz.learn.sampling import draw_samples
from churnviz.progress import ProgressCallback
from churnviz.study.cells import CELLS, StudyCell
from churnviz.study.context import NamedArrays, StudyContext
from churnviz.study.logistic import FOLD_COUNT, fit_logistic_regression
from churnviz.workers import WorkerPools, gather_results
from churnviz.workspace.study import TRAINING_CUTOFF_COUNT


def run_grid(
    context: StudyContext, workers: WorkerPools, progress: ProgressCallback, message: str
) -> dict[StudyCell, NamedArrays]:
    """Return each cell's held-out `logits` and `looseness`, the tuned inverse L2 penalty C."""
    longest_first = sorted(CELLS, key=lambda cell: (not cell.augmented, not cell.dynamic))
    futures = {
        cell: context.submit_cached(workers.tabular, cell.name, fit_cell, context, cell)
        for cell in longest_first
    }
    if cached_count := sum(future.done() for future in futures.values()):
        message = f"{message} ({cached_count} of {len(CELLS)} cells are done already)"
    results = gather_results([futures[cell] for cell in CELLS], progress, message)
    return dict(zip(CELLS, results, strict=True))


def select_best_embedding(
    context: StudyContext, results: dict[StudyCell, NamedArrays]
) -> StudyCell:
    """Return the augmented cell with the best ROC AUC on validation, whose rows come first."""
    rows = context.matrix.get_examples(context.split.validation)
    evaluator = BootstrapEvaluator(rows, replicate_count=0)
    logits = {cell: results[cell]["logits"][: len(rows)] for cell in results if cell.augmented}
    return max(logits, key=lambda cell: evaluator.compute_metrics(logits[cell])["roc_auc"][0])


def select_training_cutoffs(matrix: FeatureMatrix, train: list[int]) -> list[int]:
    """Return the latest cutoffs one window apart, or all of `train` if they lack either outcome."""
    grid, spacing = matrix.temporal_graph.grid, matrix.calendar.steps_per_period
    last_step = grid.find_step(train[-1])
    spaced = [cutoff for cutoff in train if (last_step - grid.find_step(cutoff)) % spacing == 0]
    latest = spaced[-TRAINING_CUTOFF_COUNT:]
    return latest if has_both_classes(matrix.get_examples(latest), FOLD_COUNT) else train


def fit_cell(context: StudyContext, cell: StudyCell) -> NamedArrays:
    matrix, builder, seed = context.matrix, context.create_builder(cell), context.design.seed

    def build_features(rows: pd.DataFrame, cutoff: int) -> np.ndarray:
        return builder.build_features(cutoff, rows.loc[rows["cutoff"] == cutoff, "node"].to_numpy())

    cutoffs = select_training_cutoffs(matrix, context.split.train)
    [sample] = draw_samples(matrix, seed, cutoffs)
    rows = matrix.rows.iloc[sample.rows]
    features = np.concatenate([build_features(rows, cutoff) for cutoff in cutoffs])
    label, client = rows["label"].to_numpy(), rows["node"].to_numpy()
    model = fit_logistic_regression(features, label, sample.weight, client, seed)
    held_out = (build_features(matrix.rows, cutoff) for cutoff in context.held_out_cutoffs)
    logits = np.concatenate([*map(model.decision_function, held_out)])
    return {"logits": logits, "looseness": np.array(1 / model[-1].alpha_)}
