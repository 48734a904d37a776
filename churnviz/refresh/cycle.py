"""The steps of a refresh. Each is atomic, and finds its own earlier result when repeated."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel

from churnviz import pipeline
from churnviz.data.dataset import Dataset
from churnviz.data.load import load, resolve_settings
from churnviz.data.settings import SETTINGS_FILE
from churnviz.data.timestamps import format_iso_date
from churnviz.files import write_file
from churnviz.progress import ProgressCallback, ignore_progress, scale_progress
from churnviz.refresh import retraining, webhook
from churnviz.refresh.retraining import RetrainingResult
from churnviz.retention.campaigns.realized_value import measure_realized_value
from churnviz.retention.campaigns.records import list_dependent_campaigns
from churnviz.workspace.audit import record_event
from churnviz.workspace.database_export import validate_database_target, write_scores
from churnviz.workspace.documents.forecast import read_forecast
from churnviz.workspace.erasure.later_reads import drop_erased_clients
from churnviz.workspace.export import build_scores_export
from churnviz.workspace.feed_history import list_related_datasets
from churnviz.workspace.paths import create_workspace
from churnviz.workspace.run import Run
from churnviz.workspace.runs import open_default_run, open_runs, remove_run


@dataclass(frozen=True)
class RefreshOptions:
    as_of: str | None = None
    settings: Path | None = None
    retrain: Literal["auto", "always", "never"] = "auto"
    out: str | None = None
    table: str | None = None
    keep_runs: int | None = None
    seed: int = 0
    device: str = "auto"
    cluster: str | None = None


@dataclass(frozen=True)
class RefreshResult:
    run: Run
    is_new: bool
    retraining: RetrainingResult | None = None
    campaign_net_value: float | None = None
    """Of all finished campaigns. None if there is none, or one has no cost."""
    exported_row_count: int | None = None
    pruned_runs: tuple[str, ...] = ()


class _RefreshState(BaseModel):
    """The results that no run records. Without them, a step is only repeated."""

    rejections: dict[str, RetrainingResult] = {}
    """By the id of the run that the last rejected challenger lost to."""
    notified_key: str = ""


def refresh_workspace(
    source: str | Path,
    workspace: Path,
    options: RefreshOptions,
    progress: ProgressCallback = ignore_progress,
) -> RefreshResult:
    """Run the cycle. A second refresh of `workspace` waits until this one ends."""
    webhook_url, workspace = webhook.get_webhook_url(), workspace.resolve()
    if options.out or options.table:
        validate_database_target(options.out or "", options.table, workspace)
    create_workspace(workspace)
    state_file = workspace / "jobs" / "refresh.json"
    with FileLock(state_file.with_suffix(".lock")):
        state = _RefreshState()
        with suppress(FileNotFoundError, ValueError):
            state = _RefreshState.model_validate_json(state_file.read_bytes())
        try:
            result = _update_runs(source, workspace, options, state, progress)
            write_file(state_file, state.model_dump_json())
            if not result.run.is_quarantined:
                result = _publish_results(result, options)
            record_event(workspace, "refreshed", f"run {result.run.id}", _describe_result(result))
        except Exception as error:
            if webhook_url:
                state.notified_key = ""
                with suppress(OSError):
                    write_file(state_file, state.model_dump_json())
                # The error's message may quote a cell, so only its type is sent.
                text = f"churnviz refresh failed ({type(error).__name__}). See its log."
                with suppress(webhook.WebhookError):
                    webhook.post_summary(webhook_url, {"status": "failed", "text": text})
            raise
        key = f"{result.run.id}:{result.run.is_quarantined}"
        if webhook_url and state.notified_key != key:
            webhook.post_summary(webhook_url, _build_notification(result))
            state.notified_key = key
            write_file(state_file, state.model_dump_json())
    return result


def _update_runs(
    source: str | Path,
    workspace: Path,
    options: RefreshOptions,
    state: _RefreshState,
    progress: ProgressCallback,
) -> RefreshResult:
    """Score or build unless a run has the same input, then retrain if that is due."""
    progress(0, "Reading the data")
    runs = open_runs(workspace)
    data = _load_data(source, workspace, options, runs[0] if runs else None)
    matches = [
        run
        for run in runs
        if (run.manifest.as_of, run.manifest.about.input_hashes)
        == (data.end, data.metadata.input_hashes)
    ]
    parent, report = _find_parent(workspace, data, runs), scale_progress(progress, 0.05, 0.5)
    device, cluster = options.device, options.cluster
    if matches:
        run = matches[0]
    elif parent:
        run = pipeline.score(
            data, workspace, run_id=parent.id, device=device, cluster=cluster, progress=report
        )
    else:
        run = pipeline.build(
            data, workspace, seed=options.seed, device=device, cluster=cluster, progress=report
        )
    result = RefreshResult(run, not matches, state.rejections.get(run.id))
    runs = open_runs(workspace, run.dataset_id)
    # With two matches, a challenger was promoted, and may have been rolled back since.
    is_settled = len(matches) > 1 or result.retraining or run.manifest.trained_in == run.id
    is_served = runs[0].id == run.id and not run.is_quarantined
    if is_settled or not is_served or options.retrain == "never" or data.rule.is_undated:
        return result
    is_forced = options.retrain == "always"
    reason = "Retraining was requested." if is_forced else None
    if not (reason := reason or retraining.find_retraining_reason(run, runs)):
        description = "Neither drift nor the track record calls for retraining."
        return replace(
            result, retraining=RetrainingResult(outcome="not_needed", description=description)
        )
    report = scale_progress(progress, 0.5, 1)
    outcome = retraining.retrain_model(run, data, reason, device, cluster, report)
    if outcome.outcome == "rejected":
        state.rejections = {run.id: outcome}
    served = open_default_run(workspace, run.dataset_id)
    return RefreshResult(served, result.is_new or served.id != run.id, outcome)


def _load_data(
    source: str | Path, workspace: Path, options: RefreshOptions, default_run: Run | None
) -> Dataset:
    """Load `source`, with a hash of its settings and files among the input hashes."""
    trained_on = default_run.manifest.about if default_run else None
    data = load(source, options.as_of, settings=options.settings, trained_on=trained_on)
    data = drop_erased_clients(workspace, data)
    hashes = data.metadata.input_hashes
    text = resolve_settings(source, options.settings).to_toml() + json.dumps(hashes, sort_keys=True)
    hashes = hashes | {SETTINGS_FILE: hashlib.sha256(text.encode()).hexdigest()}
    return replace(data, metadata=replace(data.metadata, input_hashes=hashes))


def _find_parent(workspace: Path, data: Dataset, runs: list[Run]) -> Run | None:
    """Return the run whose models score `data`, or None if a first build is needed.

    Data that continues no data set may be a broken export, so the feed checks compare it with the
    default run. Only a demo is no parent for real data.
    """
    related_ids = list_related_datasets(workspace, data, None)
    approved = [run for run in runs if not run.is_quarantined]
    related = [run for run in approved if run.dataset_id in related_ids]
    others = [run for run in approved if run.manifest.about.simulated == data.metadata.simulated]
    return next(iter(related or others), None)


def _publish_results(result: RefreshResult, options: RefreshOptions) -> RefreshResult:
    """Measure campaigns, write back and prune, for the data set's default run."""
    run = open_default_run(result.run.workspace, result.run.dataset_id)
    total, row_count = measure_realized_value(run).total, None
    if options.out and options.table:
        scores = build_scores_export(run)
        write_scores(run, scores, options.out, options.table)
        row_count = len(scores)
    return replace(
        result,
        run=run,
        campaign_net_value=total.net_value.value if total and total.net_value else None,
        exported_row_count=row_count,
        pruned_runs=prune_runs(run, options.keep_runs) if options.keep_runs else (),
    )


def prune_runs(default_run: Run, keep_count: int) -> tuple[str, ...]:
    """Remove the data set's runs before its last `keep_count` approved dates, unless needed."""
    workspace = default_run.workspace
    runs = open_runs(workspace, default_run.dataset_id)
    approved = [run for run in runs if not run.is_quarantined]
    dates = {run.manifest.as_of for run in approved}
    first_date = min(sorted(d for d in dates if d <= default_run.manifest.as_of)[-keep_count:])
    needed_ids = {run.manifest.trained_in for run in runs if run.manifest.as_of >= first_date}
    needed_ids.add(retraining.find_first_run(default_run, approved).id)
    pruned_ids = []
    for run in runs:
        is_expired = run.manifest.as_of < first_date and run.id not in needed_ids
        if is_expired and not list_dependent_campaigns(workspace, run.id):
            remove_run(workspace, run.id, "pruned")
            pruned_ids.append(run.id)
    return tuple(pruned_ids)


def _describe_result(result: RefreshResult) -> str:
    details = ["new data" if result.is_new else "no new data"]
    details += ["quarantined"] * result.run.is_quarantined
    details += [f"retraining: {result.retraining.outcome}"] if result.retraining else []
    return ", ".join(details)


def _build_notification(result: RefreshResult) -> dict[str, object]:
    """Return counts and fixed words only: an alert or a note may quote a value of the data."""
    run, as_of = result.run, format_iso_date(result.run.manifest.as_of)
    client_count, churner_count = run.sql("SELECT count(*), sum(risk) FROM scores").iloc[0]
    upcoming = forecast.upcoming if (forecast := read_forecast(run)) else None
    state = (
        "is quarantined, because its feed looks broken"
        if run.is_quarantined
        else f"scored {client_count:,.0f} clients, of whom {churner_count:,.0f} are expected to go"
    )
    return {
        "status": "quarantined" if run.is_quarantined else "ok",
        "text": f"churnviz run {run.id}, as of {as_of}, {state}.",
        "run": run.id,
        "as_of": as_of,
        "feed_alert_count": len(run.manifest.feed.alerts),
        "client_count": int(client_count),
        "expected_churn_count": churner_count,
        "expected_churn_low": upcoming.low if upcoming else None,
        "expected_churn_high": upcoming.high if upcoming else None,
        "retraining": result.retraining.outcome if result.retraining else None,
        "campaign_net_value": result.campaign_net_value,
        "exported_row_count": result.exported_row_count,
    }
