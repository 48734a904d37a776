"""Trains the papers' models, evaluates them on a run's held-out rows, and saves the study."""

import shutil
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from churnviz.learn.bundle import ModelBundle
from churnviz.learn.models.base import Model
from churnviz.learn.models.registry import EMBEDDING, EMBEDDING_GROUP, MODELS, TGN, ModelSpec
from churnviz.learn.sampling import TrainingSample, draw_samples
from churnviz.learn.tasks import ModelJob, fit_candidate, select_pool
from churnviz.learn.training import compare_on_holdout
from churnviz.progress import ProgressCallback, StageTracker
from churnviz.study.cells import NODE2VEC, StudyCell
from churnviz.study.context import NamedArrays, StudyContext
from churnviz.study.convolution import write_convolution
from churnviz.study.embedding_features import add_embedding, read_embedding_config, submit_embedding
from churnviz.study.evaluation import StudyEvaluator
from churnviz.study.grid import fit_cell, run_grid, select_best_embedding, select_training_cutoffs
from churnviz.study.questions import compute_answers
from churnviz.workers import WorkerPools, gather_results
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.documents.study import StudyResult, save_study
from churnviz.workspace.run import Run
lazy from churnviz.learn.models.neural import NeuralModel
lazy from churnviz.study import baselines


def _create_baseline(class_name: str, groups: tuple[str, ...], seed: int, device: str) -> Model:
    return NeuralModel(getattr(baselines, class_name), groups, seed, device)


# Not registered, since a build never serves them.
BASELINES = tuple(
    ModelSpec(
        name, label, partial(_create_baseline, class_name), uses_torch=True, feature_groups=groups
    )
    for name, label, class_name, groups in (
        # The LSTM represents models without network data, so it gets no contact-exit features.
        ("lstm", "LSTM", "Lstm", ("own",)),
        ("gcn", "Static GCN", "Gcn", TGN.feature_groups),
        ("node2vec", "node2vec", "Node2Vec", (*TGN.feature_groups, NODE2VEC.name)),
    )
)


def run_study(
    context: StudyContext, run: Run, device: str, workers: WorkerPools, progress: ProgressCallback
) -> StudyResult:
    stage, document, pool = StageTracker(progress), ModelComparison.read(run), workers.tabular
    in_build = EMBEDDING.name in document.models_by_name
    with stage("grid", 0.5, message := "Fitting Mitrović's 16 cells") as report:
        cells = run_grid(context, workers, report, message)
        if in_build:
            best = read_embedding_config(run.directory).cell
        else:
            best = select_best_embedding(context, cells)
    with stage("embed", 0.65, "Embedding every cut-off") as report:
        groups = {NODE2VEC.name: NODE2VEC} | ({} if in_build else {EMBEDDING_GROUP: best})
        futures = [
            context.submit_cached(pool, NODE2VEC.name, fit_cell, context, NODE2VEC),
            *(submit_embedding(context, workers, cell) for cell in groups.values()),
            pool.submit(write_convolution, context.staging_directory, context.split.train),
        ]
        node2vec_logits = gather_results(futures, report)[0]["logits"]
        for group, cell in groups.items():
            context = replace(context, matrix=add_embedding(context, cell, group))
    with stage("train", 0.97, "Training the LSTM, the GCN and node2vec") as report:
        candidates = [*BASELINES, *([] if in_build else [EMBEDDING])]
        # The decision rule needs the incumbent's logits per seed, but a run stores their mean.
        specs = candidates + ([] if in_build else [MODELS[document.features]])
        seeds = ModelBundle.open(run.directory).seeds
        jobs = [ModelJob(context.matrix, spec, seed, device) for spec in specs for seed in seeds]
        results = gather_results(_submit_training(context, jobs, workers), report)
        by_spec = np.split(np.array([result["logits"] for result in results]), len(specs))
        logits = {spec.name: values for spec, values in zip(specs, by_spec, strict=True)}

    study = _build_study(context, run, candidates, logits, cells, best, node2vec_logits)
    save_study(run, study)
    shutil.rmtree(context.cache_directory, ignore_errors=True)
    with suppress(OSError):  # Another study's cache may be there.
        context.cache_directory.parent.rmdir()
    return study


def _submit_training(
    context: StudyContext, jobs: list[ModelJob], workers: WorkerPools
) -> list[Future]:
    """Submit `jobs` with the samples that the build used."""
    matrix, split, futures = context.matrix, context.split, []
    samples = draw_samples(matrix, context.design.seed, split.train, split.validation)
    rows = matrix.get_rows(context.held_out_cutoffs)
    for job in jobs:
        pool, name = select_pool(workers, job.spec), f"{job.spec.name}-{job.seed}"
        futures.append(context.submit_cached(pool, name, _fit_and_predict, job, *samples, rows))
    return futures


def _fit_and_predict(
    job: ModelJob, train: TrainingSample, validation: TrainingSample, row_indices: np.ndarray
) -> NamedArrays:
    return {"logits": fit_candidate(job, train, validation, row_indices)}


def _build_study(
    context: StudyContext,
    run: Run,
    candidates: list[ModelSpec],
    logits: dict[str, np.ndarray],
    cells: dict[StudyCell, NamedArrays],
    best: StudyCell,
    node2vec_logits: np.ndarray,
) -> StudyResult:
    matrix, document, settings = context.matrix, ModelComparison.read(run), context.design.settings
    data, comparison = matrix.data, compare_on_holdout(matrix, context.split, logits)
    # At held-out cut-offs the history holds forward predictions, made before the refit.
    stored = run.sql(
        "SELECT risk_tgn, risk_lightgbm FROM holdout LEFT JOIN history USING (cutoff, node) "
        "ORDER BY cutoff, node",
        holdout=comparison.rows[["cutoff", "node"]],
    )
    evaluator = StudyEvaluator(comparison)
    risks = {name: comparison.compute_risk((name,)) for name in logits}
    risks |= {str(name).removeprefix("risk_"): column.to_numpy() for name, column in stored.items()}
    models = [evaluator.evaluate_candidate(s, logits[s.name], risks, document) for s in candidates]
    auc = {cell: evaluator.bootstrap_metrics(cells[cell]["logits"])["roc_auc"] for cell in cells}
    return StudyResult(
        run=run.id,
        settings=settings,
        slice_days=settings.get_slice_days(data.rule),
        details=list(context.design.details),
        has_links=len(data.links) > 0,
        period=document.period,
        training_cutoffs=select_training_cutoffs(matrix, context.split.train),
        models=models,
        table=evaluator.build_baseline_tables([*BASELINES, TGN], risks),
        node2vec_alone=evaluator.evaluate_ranking(node2vec_logits),
        cells=[evaluator.evaluate_cell(cell, result) for cell, result in cells.items()],
        questions=compute_answers(auc),
        rung=evaluator.evaluate_embedding(best, logits, document),
    )
