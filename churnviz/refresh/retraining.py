"""Decides when to train a challenger, and whether it replaces the served model."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel

from churnviz import pipeline
from churnviz.data.dataset import Dataset
from churnviz.data.timestamps import format_iso_date
from churnviz.errors import InputError
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.evaluation.metrics import BootstrapEvaluator, has_both_classes
from churnviz.progress import ProgressCallback, scale_progress
from churnviz.workspace.approvals import read_decisions, record_decision
from churnviz.workspace.audit import append_event
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.paths import DATABASE_NAME, MARKER_NAME
from churnviz.workspace.queries import monitoring
from churnviz.workspace.registry import register_run
from churnviz.workspace.run import Run
from churnviz.workspace.runs import approve_run
from churnviz.workspace.store import read_store, write_store

HOLDOUT_PERIOD_COUNT = 2
MAX_AUC_DROP = 0.05
MAX_DRIFTED_SHARE = 0.2
_METRICS = ("pr_auc", "roc_auc")


class RetrainingResult(BaseModel):
    outcome: Literal["not_needed", "deferred", "rejected", "replaced"]
    description: str
    served: dict[str, float] = {}
    """The metrics of the model that was served before, on the holdout periods."""
    challenger: dict[str, float] = {}


def find_first_run(run: Run, runs: list[Run]) -> Run:
    """Return the earliest of `runs` with the models of `run`. It is the baseline for drift."""
    same_model = (other for other in runs if other.manifest.trained_in == run.manifest.trained_in)
    return min(same_model, key=lambda other: (other.manifest.as_of, other.id), default=run)


def find_retraining_reason(run: Run, runs: list[Run]) -> str | None:
    """Return a sentence if drift or the track record calls for retraining."""
    if not (earlier := monitoring.select_earlier_model_runs(run, runs)):
        return None
    drift = monitoring.compute_drift(run, earlier[-1])
    is_drifted = drift["stability"] >= monitoring.HIGH_DRIFT_PSI
    if is_drifted[drift["is_risk"]].any():
        return "The distribution of risk has drifted."
    if is_drifted.mean() >= MAX_DRIFTED_SHARE:
        return f"{is_drifted.sum()} of {len(drift) - 1} features have drifted."
    evaluations = (monitoring.evaluate_earlier_run(run, other) for other in earlier)
    aucs = [e.roc_auc for e in evaluations if e and e.roc_auc is not None][:HOLDOUT_PERIOD_COUNT]
    comparison = ModelComparison.read(run)
    expected = next(m.roc_auc for m in comparison.models if m.name == comparison.served)
    if aucs and (observed := sum(aucs) / len(aucs)) < expected - MAX_AUC_DROP:
        return f"ROC AUC fell from {expected:.3f} at training to {observed:.3f}."
    return None


def retrain_model(
    run: Run,
    data: Dataset,
    reason: str,
    device: str,
    cluster: str | None,
    progress: ProgressCallback,
) -> RetrainingResult:
    """Train a challenger before the last finished periods, and compare it with `run` on them.

    If it is no worse, its scores of `data` become a run. Otherwise the workspace is unchanged.
    """

    def defer(cause: str) -> RetrainingResult:
        return RetrainingResult(outcome="deferred", description=f"{reason} Not retrained: {cause}")

    query = "SELECT cutoff, node, label, risk, 1.0 AS weight FROM history WHERE label IS NOT NULL"
    rows = run.sql(query)
    cutoffs = sorted(rows["cutoff"].unique())[-HOLDOUT_PERIOD_COUNT:]
    if not cutoffs or cutoffs[0] <= ModelBundle.open(run.directory).trained_until:
        return defer("too few periods have finished since the served model was trained.")
    rows = rows[rows["cutoff"] >= cutoffs[0]]
    if not has_both_classes(rows):
        return defer("too few clients left in the last periods to compare two models.")
    with _open_trial_workspace(run.workspace) as trial:
        try:
            trained = pipeline.build(
                data,
                trial,
                as_of=format_iso_date(cutoffs[0]),
                seed=run.manifest.seed,
                device=device,
                cluster=cluster,
                progress=scale_progress(progress, 0, 0.7),
            )
            approve_run(trial, trained.id)  # The feed checks have already accepted `data`.
            challenger = pipeline.score(
                data,
                trial,
                run_id=trained.id,
                device=device,
                cluster=cluster,
                progress=scale_progress(progress, 0.7, 1),
            )
        except InputError as error:
            return defer(str(error))
        if challenger.manifest.rule.description != run.manifest.rule.description:
            return defer("the data now implies another churn rule. Run `churnviz build`.")
        other = challenger.sql("SELECT cutoff, node, risk AS challenger_risk FROM history")
        rows = rows.merge(other, on=["cutoff", "node"])
        evaluator = BootstrapEvaluator(rows, replicate_count=0)
        served, candidate = (
            {key: float(metrics[key][0]) for key in _METRICS}
            for column in ("risk", "challenger_risk")
            for metrics in [evaluator.compute_metrics(rows[column].to_numpy())]
        )
        if is_no_worse := all(candidate[key] >= served[key] for key in _METRICS):
            _promote_run(challenger, run)
    verdict = "replaces the served one" if is_no_worse else "was worse, and is not served"
    return RetrainingResult(
        outcome="replaced" if is_no_worse else "rejected",
        description=(
            f"{reason} The retrained model {verdict}: since {format_iso_date(cutoffs[0])}, PR AUC "
            f"{candidate['pr_auc']:.3f} against {served['pr_auc']:.3f}, and ROC AUC "
            f"{candidate['roc_auc']:.3f} against {served['roc_auc']:.3f}."
        ),
        served=served,
        challenger=candidate,
    )


@contextmanager
def _open_trial_workspace(workspace: Path) -> Iterator[Path]:
    """Yield a staging workspace without runs. Its copy of the store supplies the campaigns."""
    trial = workspace / "drafts" / "challenger"
    with FileLock(trial.with_suffix(".lock")):
        shutil.rmtree(trial, ignore_errors=True)
        try:
            (trial / "runs").mkdir(parents=True)
            with (
                read_store(workspace) as store,
                closing(sqlite3.connect(trial / DATABASE_NAME)) as copy,
            ):
                store.backup(copy)
            (trial / MARKER_NAME).touch()
            yield trial
        finally:
            shutil.rmtree(trial, ignore_errors=True)


def _promote_run(challenger: Run, incumbent: Run) -> None:
    """Move `challenger` to the workspace of `incumbent`, whose feed report and approval apply."""
    workspace, directory = incumbent.workspace, challenger.directory
    # Its training run is discarded, so it stands for that run.
    fields = {"feed": incumbent.manifest.feed, "trained_in": challenger.id}
    challenger.manifest.model_copy(update=fields).save(directory)
    with write_store(workspace) as store:
        detail = f"retrained, and replaces the models of run {incumbent.id}"
        append_event(store, "built", f"run {challenger.id}", detail)
        register_run(store, workspace, directory)
        if decision := read_decisions(store).get(incumbent.id):
            record_decision(store, challenger.id, decision.is_approved, decision.actor)
    directory.rename(workspace / "runs" / directory.name)
