"""Fits every candidate on a temporal split, selects the served model, and calibrates it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from churnviz.data.splits import TemporalSplit
from churnviz.data.timestamps import format_iso_date
from churnviz.errors import InputError
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.spec import FeatureSpec
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.evaluation.comparison import HoldoutComparison
from churnviz.learn.evaluation.high_value import describe_high_value, select_high_value
from churnviz.learn.evaluation.metrics import MIN_CLASS_COUNT, has_both_classes
from churnviz.learn.evaluation.selection import select_served_model
from churnviz.learn.external_scores import get_external_risk
from churnviz.learn.models.registry import BEST_BASELINE, select_models
from churnviz.learn.racing import CandidateSamples, race_candidates
from churnviz.learn.sampling import TrainingSample, draw_samples
from churnviz.learn.tasks import ModelJob
from churnviz.progress import ProgressCallback
from churnviz.workers import WorkerPools
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.risk_sources import SERVED

SEED_COUNT = 3
MIN_RELIABLE_CHURNER_COUNT = 30


@dataclass(frozen=True, eq=False)
class RefitPlan:
    """What scoring needs to turn newly trained models into a run's final models."""

    sample: TrainingSample
    holdout_risks: pd.DataFrame
    """For the holdout rows of the matrix: `in_sample`, and a column of risks for each ensemble."""
    final_models: tuple[str, ...]
    """Models that are already in the run, and are not refitted."""


@dataclass(frozen=True, eq=False)
class TrainingResult:
    bundle: ModelBundle
    refit: RefitPlan | None
    comparison: ModelComparison
    notes: list[str]


def train_and_select(
    matrix: FeatureMatrix,
    split: TemporalSplit,
    feature_spec: FeatureSpec,
    seed: int,
    device: str,
    workers: WorkerPools,
    progress: ProgressCallback,
    pretrained: dict[str, np.ndarray] | None = None,
) -> TrainingResult:
    """Fit and compare the candidates. Scoring later refits those that are not yet final.

    `pretrained` holds [seed, holdout row] logits of models that were trained and stored elsewhere.
    """
    split, pretrained = validate_split(split, matrix), pretrained or {}
    holdout_rows = matrix.get_rows(split.validation + split.test)
    train_sample, validation_sample, refit_sample = draw_samples(
        matrix, seed, split.train, split.validation, split.finished
    )
    samples = CandidateSamples(train_sample, validation_sample, holdout_rows)
    seeds = get_model_seeds(seed)
    specs, excluded = select_models(matrix, feature_spec)
    jobs = {
        spec.name: [ModelJob(matrix, spec, k, device) for k in seeds]
        for spec in specs
        if spec.name not in pretrained
    }
    validation = matrix.get_examples(split.validation)
    logits = race_candidates(jobs, samples, validation, workers, progress) | pretrained
    logits = {spec.name: logits[spec.name] for spec in specs}

    comparison = compare_on_holdout(matrix, split, logits)
    is_validation = comparison.is_validation
    validation_logits = {name: values[:, is_validation] for name, values in logits.items()}
    selection = select_served_model(validation_logits, comparison.rows[is_validation])

    members = {
        SERVED: selection.get_members(selection.served),
        **{spec.name: (spec.name,) for spec in specs if spec.is_always_scored},
        BEST_BASELINE.name: (selection.baseline,),
    }
    bundle = ModelBundle(
        vocabulary=feature_spec,
        origin=matrix.temporal_graph.grid.origin,
        trained_until=matrix.data.end,
        seeds=seeds,
        features=selection.baseline,
        mixes={source: comparison.calibrate_ensemble(names) for source, names in members.items()},
    )
    risks = {source: comparison.compute_risk(names) for source, names in members.items()}
    holdout_risks = pd.DataFrame(risks, holdout_rows)
    holdout_risks["in_sample"] = is_validation & bool(split.test)
    refit = RefitPlan(refit_sample, holdout_risks, final_models=tuple(pretrained))
    document = comparison.build_document(selection, feature_spec, excluded)
    document = document.model_copy(
        update={"high_value_definition": describe_high_value(matrix.data)}
    )
    return TrainingResult(bundle, refit, document, _build_notes(matrix, split, refit_sample))


def get_model_seeds(seed: int) -> list[int]:
    return [SEED_COUNT * seed + k for k in range(SEED_COUNT)]


def compare_on_holdout(
    matrix: FeatureMatrix, split: TemporalSplit, logits: dict[str, np.ndarray]
) -> HoldoutComparison:
    """`logits` holds [seed, row] for each model, at the validation and test cutoffs."""
    data, rows = matrix.data, matrix.get_examples(split.validation + split.test)
    is_high_value = select_high_value(data, rows)
    rows = rows.assign(is_high_value=is_high_value, risk_current=get_external_risk(data, rows))
    return HoldoutComparison(rows, logits, split)


def validate_split(split: TemporalSplit, matrix: FeatureMatrix) -> TemporalSplit:
    """Require both classes in training and validation. Drop the test period if it lacks one."""
    for period_name, cutoffs in (("training", split.train), ("validation", split.validation)):
        if not has_both_classes(rows := matrix.get_examples(cutoffs)):
            rule = matrix.data.rule
            raise InputError(
                f"Too few clients leave, or too few stay, to learn who {rule.description}: "
                f"in the {period_name} period ({format_iso_date(cutoffs[0])} to "
                f"{format_iso_date(rule.calendar.shift(cutoffs[-1]))}) "
                f"{rows['label'].sum():,.0f} of {len(rows):,} left, and it takes "
                f"{MIN_CLASS_COUNT} of each. Check the rule under [churn] in churnviz.toml, or "
                "export more data."
            )
    return split if has_both_classes(matrix.get_examples(split.test)) else replace(split, test=[])


def _build_notes(matrix: FeatureMatrix, split: TemporalSplit, sample: TrainingSample) -> list[str]:
    notes = []
    if not split.test:
        notes.append(
            "The history leaves no room for a test period, or too few left in it. The models' "
            "figures come from the period that they were chosen on, and flatter them somewhat."
        )
    churner_count = matrix.get_examples(split.evaluation_cutoffs)["label"].sum()
    if churner_count < MIN_RELIABLE_CHURNER_COUNT:
        notes.append(
            f"The models were judged on only {churner_count:.0f} leavers, so the figures are rough."
        )
    if len(sample.rows) < (labelled_count := len(matrix.get_rows(split.finished))):
        notes.append(
            f"The models learned from a weighted sample of {len(sample.rows):,} of the "
            f"{labelled_count:,} examples. Every client is scored."
        )
    return notes
