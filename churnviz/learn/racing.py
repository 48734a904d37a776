"""Fits every candidate with one seed, and only those that can still win with the others."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.learn.evaluation.selection import find_contenders
from churnviz.learn.models.registry import EMBEDDING_GROUP, ModelSpec
from churnviz.learn.sampling import TrainingSample
from churnviz.learn.tasks import ModelJob, fit_candidate
from churnviz.progress import ProgressCallback, scale_progress
from churnviz.workers import WorkerPools, gather_results


@dataclass(frozen=True, eq=False)
class CandidateSamples:
    train: TrainingSample
    validation: TrainingSample
    holdout_rows: np.ndarray
    """The rows of the validation period, and then those of the test period."""


def race_candidates(
    jobs: dict[str, list[ModelJob]],
    samples: CandidateSamples,
    validation: pd.DataFrame,
    workers: WorkerPools,
    progress: ProgressCallback,
) -> dict[str, np.ndarray]:
    """Return each candidate's logits, [seed, holdout row]. `jobs` has one job for each seed."""

    def submit_jobs(name: str, stop: int | None) -> None:
        for job in jobs[name][len(futures[name]) : stop]:
            arguments = samples.train, samples.validation, samples.holdout_rows
            futures[name].append(job.submit(workers, fit_candidate, *arguments))

    futures: dict[str, list] = {name: [] for name in jobs}
    for name in reversed(jobs):  # The slowest first, to balance the workers' load.
        submit_jobs(name, 1)
    first_futures = [futures[name][0] for name in jobs]
    # These keep the workers busy while the first seeds are compared.
    for name in jobs:
        if _needs_every_seed(jobs[name][0].spec):
            submit_jobs(name, None)
    first_logits = gather_results(first_futures, scale_progress(progress, 0, 0.5))
    contenders = find_contenders(
        {name: row[None, : len(validation)] for name, row in zip(jobs, first_logits, strict=True)},
        validation,
    )
    for name in reversed(jobs):
        if name in contenders:
            submit_jobs(name, None)
    later_futures = [future for name in jobs for future in futures[name][1:]]
    gather_results(later_futures, scale_progress(progress, 0.5, 1))
    return {name: np.array([future.result() for future in futures[name]]) for name in jobs}


def _needs_every_seed(spec: ModelSpec) -> bool:
    """The study reports the embedding's variation over seeds."""
    return spec.is_always_scored or EMBEDDING_GROUP in spec.feature_groups
