"""Compares the flat table's models on out-of-fold predictions, and stores the served ones."""

import numpy as np
import pandas as pd

from churnviz.data.flat.outcomes import get_labels
from churnviz.data.folds import FOLD_COUNT
from churnviz.data.roc_auc import compute_roc_auc
from churnviz.data.splits import TemporalSplit
from churnviz.features.flat_leakage import predict_from_column
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.spec import FeatureSpec
from churnviz.formatting import format_column_label, format_money, format_percent
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.evaluation.comparison import HoldoutComparison, ReferenceModel
from churnviz.learn.evaluation.high_value import MIN_ASSETS
from churnviz.learn.evaluation.selection import ModelSelection, SeedScores
from churnviz.learn.flat.column_screen import get_screened_columns
from churnviz.learn.models.registry import BEST_BASELINE, ModelSpec, select_models
from churnviz.learn.sampling import draw_sample
from churnviz.learn.tasks import ModelJob, fit_candidate
from churnviz.learn.training import MIN_RELIABLE_CHURNER_COUNT, TrainingResult
from churnviz.progress import ProgressCallback
from churnviz.workers import WorkerPools, gather_results
from churnviz.workspace.documents.model_comparison import SINGLE_COLUMN_BASELINE
from churnviz.workspace.risk_sources import SERVED
from churnviz.workspace.run import write_table

REPEAT_COUNT = 2


def train_on_folds(
    matrix: FeatureMatrix,
    split: TemporalSplit,
    feature_spec: FeatureSpec,
    seed: int,
    workers: WorkerPools,
    progress: ProgressCallback,
) -> TrainingResult:
    """The fold models are final, so they go into the run without a refit."""
    data, rows = matrix.data, matrix.get_rows(split.train)
    sample = draw_sample(matrix.rows, rows, seed)
    seeds = [REPEAT_COUNT * seed + repeat for repeat in range(REPEAT_COUNT)]
    specs, excluded = select_models(matrix, feature_spec)
    jobs = [ModelJob(matrix, spec, k, "cpu") for spec in specs for k in seeds]
    futures = [job.submit(workers, fit_candidate, sample, sample, rows) for job in jobs]
    reference = _fit_best_column(matrix, feature_spec)
    results = np.array(gather_results(futures, progress)).reshape(len(specs), REPEAT_COUNT, -1)
    logits = {spec.name: result for spec, result in zip(specs, results, strict=True)}

    examples = matrix.rows.iloc[rows]
    assets = data.get_latest_attributes().reindex(examples["node"], columns=["assets"])["assets"]
    examples = examples.assign(is_high_value=assets.to_numpy() > MIN_ASSETS, risk_current=np.nan)
    comparison = HoldoutComparison(examples, logits, split, reference)
    selection, verdict = _select_best_ranking(specs, logits, comparison.rows)
    amount = format_money(MIN_ASSETS, data.metadata.display_currency)
    document = comparison.build_document(selection, feature_spec, excluded, verdict).copy_with(
        period="folds", high_value_definition=f"clients with over {amount} in assets in the table"
    )

    members = {
        SERVED: selection.get_members(selection.served),
        BEST_BASELINE.name: (selection.baseline,),
    }
    bundle = ModelBundle(
        vocabulary=feature_spec,
        origin=data.end,
        trained_until=data.end,
        seeds=seeds,
        features=selection.baseline,
        mixes={source: comparison.calibrate_ensemble(names) for source, names in members.items()},
    )
    cases = comparison.rows[["cutoff", "node", "label"]]
    cases = cases.assign(risk=comparison.compute_risk(members[SERVED]))
    write_table(matrix.staging_directory, "fold_risks", cases)
    (matrix.scratch_directory / "models").rename(matrix.staging_directory / "models")
    notes = _build_notes(examples["label"].to_numpy(), len(sample.rows), matrix)
    return TrainingResult(bundle, None, document, notes)


def _select_best_ranking(
    specs: list[ModelSpec], logits: dict[str, np.ndarray], rows: pd.DataFrame
) -> tuple[ModelSelection, str]:
    """Return the model or blend with the highest ROC AUC, and the verdict.

    Unlike a network, no candidate is costlier than another, so none has to win by a margin.
    """
    baseline, label = specs[0].name, rows["label"].to_numpy()
    blends = {spec.blend_name: spec.name for spec in specs if spec.blend_name}
    logits = logits | {b: (logits[baseline] + logits[name]) / 2 for b, name in blends.items()}
    aucs = {name: compute_roc_auc(values.mean(axis=0), label) for name, values in logits.items()}
    best, second = sorted(aucs, key=lambda name: -aucs[name])[:2]
    scores = {name: SeedScores.from_logits(values, rows) for name, values in logits.items()}
    verdict = (
        f"The served model ranks best of {len(aucs)}, with a ROC AUC of {aucs[best]:.4f}. The next "
        f"has {aucs[second]:.4f}."
    )
    return ModelSelection(scores, baseline, best, blends), verdict


def _fit_best_column(matrix: FeatureMatrix, spec: FeatureSpec) -> ReferenceModel:
    labels = get_labels(matrix.data)
    columns, label = get_screened_columns(matrix.data).loc[labels.index], labels.to_numpy()
    logits = {name: predict_from_column(columns[name], label) for name in spec.used_names}
    best = max(logits, key=lambda name: compute_roc_auc(logits[name], label))
    return ReferenceModel(
        SINGLE_COLUMN_BASELINE, f"{format_column_label(best)} alone", logits[best]
    )


def _build_notes(label: np.ndarray, sample_size: int, matrix: FeatureMatrix) -> list[str]:
    notes = [
        f"The table has no dates, so the models were judged on {FOLD_COUNT} held-out folds of the "
        f"same clients, {REPEAT_COUNT} times over, and not on a later period. That is optimistic: "
        "a column may have changed because the client was already leaving.",
        f"{format_percent(label.mean())} of the clients with a known outcome left. The table does "
        f"not say over how long: risks and plans assume {matrix.calendar.describe()}. To correct "
        "that, set the period and build again.",
        "A risk is the share who left among clients like this one, from models that did not train "
        "on this client. The risks cover clients as they look now, so their sum omits those who "
        "will only later come to look like leavers.",
    ]
    if label.sum() < MIN_RELIABLE_CHURNER_COUNT:
        notes.append(f"Only {label.sum():.0f} clients left, so the figures are rough.")
    if sample_size < len(label):
        notes.append(
            f"The models learned from a weighted sample of {sample_size:,} of the {len(label):,} "
            "clients. Every client is scored."
        )
    return notes
