"""The build sequence: read, compute features, train, score, and write the run.

`build`, `score`, `study` and a federated branch each compose these stages. A stage takes the values
that earlier stages returned, and writes only to the staging directory.
"""

import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from churnviz import DEFAULT_WORKSPACE
from churnviz.build_context import BuildContext, create_context
from churnviz.build_methods import get_method_class
from churnviz.data import splits
from churnviz.data.dataset import Dataset
from churnviz.data.flat.outcomes import require_dated
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.load import load
from churnviz.data.spill import spill_to
from churnviz.data.splits import TemporalSplit
from churnviz.data.timestamps import format_iso_date
from churnviz.errors import InputError
from churnviz.features.matrix import (
    FeatureMatrix,
    FeatureMatrixSpec,
    StagedDataset,
    stage_dataset,
)
from churnviz.features.spec import FeatureSpec, choose_feature_spec
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.leak_search import search_leaks
from churnviz.learn.models.registry import EMBEDDING_GROUP, get_model_spec
from churnviz.learn.reuse.past_rows import load_past_rows
from churnviz.learn.reuse.whole_run import has_same_inputs
from churnviz.learn.training import TrainingResult
from churnviz.learn.unseen_values import find_unseen_values
from churnviz.progress import ProgressCallback, ignore_progress, scale_progress
from churnviz.run_writer import RunProvenance, copy_run, write_run
from churnviz.workers import WorkerPools, start_workers
from churnviz.workspace.erasure.later_reads import drop_erased_clients
from churnviz.workspace.feed_history import check_workspace_feed
from churnviz.workspace.prerequisites import require_data
from churnviz.workspace.run import Run, write_document
from churnviz.workspace.runs import open_run, stage_run
from churnviz.workspace.study import LIGHT_SETTINGS, StudySettings, find_training_run
lazy from churnviz.study.context import StudyContext, open_study_directory
lazy from churnviz.study.embedding_features import add_best_embedding, add_stored_embedding
lazy from churnviz.study.runner import run_study

_BUILD_SCHEDULE = {
    "read": 0.05,
    "inputs": 0.2,
    "embed": 0.55,
    "train": 0.7,
    "score": 0.95,
    "finish": 1,
}
_SCORE_SCHEDULE = {"read": 0.1, "inputs": 0.5, "score": 0.9, "finish": 1}
_STUDY_SCHEDULE = {"inputs": 0.1, "study": 1}


def build(
    source: Any,
    workspace: str | Path = DEFAULT_WORKSPACE,
    *,
    as_of: str | date | None = None,
    seed: int = 0,
    settings: str | Path | None = None,
    full: bool | StudySettings = False,
    device: str = "auto",
    cluster: str | None = None,
    partitions: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Run:
    """Train, compare, score and analyse, using only the data before `as_of`.

    `source` is anything that `churnviz.load` accepts: a directory, a dict of DataFrames, a flat
    table or a Dataset. `full` also runs the study, and adds the best graph embedding to LightGBM's
    candidate feature sets. More `partitions` of the clients need less memory, for equal results.
    """
    study_settings = full if isinstance(full, StudySettings) else LIGHT_SETTINGS
    build_end = 0.6 if full else 1
    with start_workers(cluster, partitions) as workers:
        build_progress = scale_progress(progress, 0, build_end)
        context = create_context(workers, device, build_progress, _BUILD_SCHEDULE)
        with stage_run(Path(workspace)) as directory, spill_to(directory):
            with context.enter_stage("read"):
                data = drop_erased_clients(workspace, load(source, as_of=as_of, settings=settings))
                _require_clients(data)
                if full:
                    require_dated(data, "The papers' comparisons")
                split = splits.build_training_split(data)
                feature_spec = context.get_method(data).choose_spec(data)
                feed = check_workspace_feed(Path(workspace), data)
            spec = FeatureMatrixSpec.from_split(data, feature_spec, split, seed)
            staged = stage_dataset(directory, data)
            del data  # Only the memory-mapped copy, which the workers share, stays in memory.
            while True:
                matrix = compute_features(context, staged, spec)
                if full:
                    with context.enter_stage("embed") as report:
                        study_context = StudyContext.create(matrix, split, seed, study_settings)
                        matrix = add_best_embedding(study_context, workers, report)
                trained = train_models(context, matrix, split, spec.feature_spec, seed)
                leaks = search_leaks(trained.comparison, matrix, split, spec.feature_spec, workers)
                if not leaks:
                    break
                matrix.remove_derived_files()
                feature_spec = choose_feature_spec(staged.data, spec.feature_spec.left_out | leaks)
                spec = replace(spec, feature_spec=feature_spec)
            provenance = RunProvenance("build", directory.name, seed, trained.notes, feed)
            write_run(context, matrix, provenance, trained.bundle, trained.refit)
        run = open_run(workspace, directory.name)
        if full:
            _run_study(run, study_settings, device, workers, scale_progress(progress, build_end, 1))
    return run


def score(
    source: Any,
    workspace: str | Path = DEFAULT_WORKSPACE,
    *,
    run_id: str | None = None,
    as_of: str | date | None = None,
    settings: str | Path | None = None,
    device: str = "auto",
    cluster: str | None = None,
    partitions: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Run:
    """Create a run with the models of run `run_id` (default: the latest), without training."""
    parent = open_run(workspace, run_id)
    parent.require_approved()
    bundle, manifest = ModelBundle.open(parent.directory), parent.manifest
    with start_workers(cluster, partitions) as workers:
        context = create_context(workers, device, progress, _SCORE_SCHEDULE)
        with stage_run(Path(workspace)) as directory, spill_to(directory):
            with context.enter_stage("read"):
                data = load(source, as_of=as_of, settings=settings, trained_on=manifest.about)
                data = _apply_parent_rule(parent, bundle, drop_erased_clients(workspace, data))
                bundle.vocabulary = bundle.vocabulary.align_history_start(data)
                _require_clients(data)
                feed = check_workspace_feed(Path(workspace), data, parent)
                feed.findings += find_unseen_values(data, bundle.vocabulary, parent)
            shutil.copytree(parent.directory / "models", directory / "models")
            staged = stage_dataset(directory, data)
            del data
            provenance = RunProvenance(
                "score",
                manifest.trained_in,
                manifest.seed,
                manifest.notes,
                feed,
                manifest.trained_with,
            )
            if has_same_inputs(parent, staged, device):
                copy_run(context, parent, staged, provenance)
            else:
                _score_changed_inputs(context, parent, staged, provenance, bundle)
    return open_run(workspace, directory.name)


def _score_changed_inputs(
    context: BuildContext,
    parent: Run,
    staged: StagedDataset,
    provenance: RunProvenance,
    bundle: ModelBundle,
) -> None:
    """Compute features and logits only at the cutoffs whose rows `parent` cannot supply."""
    for document in filter(parent.has, ("ladder", "federation")):
        write_document(staged.directory, document, parent.document(document))
    groups = {group for name in bundle.models for group in get_model_spec(name).feature_groups}
    has_embedding = EMBEDDING_GROUP in groups  # It is computed from all cutoffs together.
    past_rows = {} if has_embedding else load_past_rows(parent, staged, bundle, context.device)
    cutoffs = [c for c in splits.list_stored_cutoffs(staged.data) if c not in past_rows]
    spec = FeatureMatrixSpec(bundle.vocabulary, bundle.origin, cutoffs, provenance.seed)
    matrix = compute_features(context, staged, spec)
    if has_embedding:
        matrix = add_stored_embedding(matrix, context.workers)
    write_run(context, matrix, provenance, bundle, parent=parent, past_rows=[*past_rows.values()])


def study(
    run: Run,
    settings: StudySettings = LIGHT_SETTINGS,
    *,
    device: str = "auto",
    cluster: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Run the papers' comparisons for `run`, and store them beside the run that trained it."""
    require_data(run, "history", "run the papers' comparisons")
    with start_workers(cluster) as workers:
        return _run_study(find_training_run(run), settings, device, workers, progress)


def _run_study(
    run: Run, settings: StudySettings, device: str, workers: WorkerPools, progress: ProgressCallback
) -> dict[str, Any]:
    context = create_context(workers, device, progress, _STUDY_SCHEDULE)
    bundle, seed = ModelBundle.open(run.directory), run.manifest.seed
    with open_study_directory(run) as directory:
        staged = stage_dataset(directory, run.dataset())
        split = splits.build_training_split(staged.data)
        cutoffs = splits.list_feature_cutoffs(staged.data, split)
        spec = FeatureMatrixSpec(bundle.vocabulary, bundle.origin, cutoffs, seed)
        matrix = compute_features(context, staged, spec)
        with context.enter_stage("study") as report:
            study_context = StudyContext.create(matrix, split, seed, settings)
            result = run_study(study_context, run, device, workers, report)
            return result.model_dump(mode="json")


def compute_features(
    context: BuildContext, staged: StagedDataset, spec: FeatureMatrixSpec
) -> FeatureMatrix:
    with context.enter_stage("inputs") as report:
        return context.get_method(staged.data).build_matrix(staged, spec, report)


def train_models(
    context: BuildContext,
    matrix: FeatureMatrix,
    split: TemporalSplit,
    feature_spec: FeatureSpec,
    seed: int,
    pretrained: dict[str, np.ndarray] | None = None,
) -> TrainingResult:
    """Train and compare the models, and write the `ladder` document."""
    with context.enter_stage("train") as report:
        method = context.get_method(matrix.data)
        trained = method.train_models(matrix, split, feature_spec, seed, report, pretrained)
        trained.comparison.write(matrix.staging_directory)
    return trained


def _require_clients(data: Dataset) -> None:
    if not len(get_at_risk_nodes(data)):
        date = format_iso_date(data.end)
        raise InputError(f"No client is at risk on {date}: all have left by then.")


def _apply_parent_rule(parent: Run, bundle: ModelBundle, data: Dataset) -> Dataset:
    """Return `data` with the churn rule of `parent`. Raise InputError if they are incompatible."""
    rule = parent.manifest.rule
    remedy = "Retrain with `churnviz build`, or name another run with --run."
    trained_kind, given_kind = (get_method_class(item).description for item in (rule, data.rule))
    if trained_kind != given_kind:
        raise InputError(
            f"Run {parent.id} was trained on {trained_kind}, and this is {given_kind}. {remedy}"
        )
    if not data.overrides.matches_rule(rule):
        raise InputError(
            f"Run {parent.id} predicts who {rule.description}, but the settings ask who "
            f"{data.rule.description}. {remedy}"
        )
    if data.end < bundle.trained_until:
        raise InputError(
            f"Run {parent.id} was trained on data up to {format_iso_date(bundle.trained_until)}, "
            f"so on {format_iso_date(data.end)} its models would know the future. {remedy}"
        )
    bundle.vocabulary.require_event_tables(data, parent.id, remedy)
    return replace(data, rule=rule.extend_delays(data.rule))
