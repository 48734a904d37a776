"""`churnviz build`, `score` and `show models`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
from churnviz.errors import QuarantinedRunError
lazy from churnviz import pipeline
lazy from churnviz.data.timestamps import format_iso_date
lazy from churnviz.workers import preload_workers
lazy from churnviz.workspace.documents.forecast import read_forecast
lazy from churnviz.workspace.documents.model_comparison import ModelComparison
lazy from churnviz.workspace.documents.study import read_comparison_with_study
lazy from churnviz.workspace.run import Run
lazy from churnviz.workspace.runs import open_run
lazy from churnviz.workspace.study import PAPER_SETTINGS

commands = typer.Typer()
show_commands = typer.Typer()


@commands.command("build")
def build_run(
    data: options.Source,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    as_of: options.AsOf = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    full: Annotated[
        bool, typer.Option("--full", help="Add the papers' own comparisons. Much slower.")
    ] = False,
    paper: Annotated[
        bool, typer.Option("--paper", help="As --full, with the paper's heavy embedding settings.")
    ] = False,
    device: options.Device = "auto",
    cluster: options.Cluster = None,
    partitions: options.Partitions = None,
    as_json: options.Json = False,
) -> None:
    """Train and compare the models, score every client, and store it all as a new run."""
    preload_for_source(data, cluster)
    with show_progress() as progress:
        run = pipeline.build(
            data,
            workspace,
            as_of=as_of,
            seed=seed,
            settings=settings,
            full=PAPER_SETTINGS if paper else full,
            device=device,
            cluster=cluster,
            partitions=partitions,
            progress=progress,
        )
    _print_summary(run, as_json)


@commands.command("score")
def score_data(
    data: options.Source,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
    as_of: options.AsOf = None,
    settings: options.Settings = None,
    device: options.Device = "auto",
    cluster: options.Cluster = None,
    partitions: options.Partitions = None,
    as_json: options.Json = False,
) -> None:
    """Score newer data with a run's trained models, as a new run."""
    preload_for_source(data, cluster)
    with show_progress() as progress:
        run = pipeline.score(
            data,
            workspace,
            run_id=run_id,
            as_of=as_of,
            settings=settings,
            device=device,
            cluster=cluster,
            partitions=partitions,
            progress=progress,
        )
    _print_summary(run, as_json)


@show_commands.command("models")
def show_models(
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
    as_json: options.Json = False,
) -> None:
    """Print the model comparison, and which model is served."""
    run = open_run(workspace, run_id)
    comparison = read_comparison_with_study(run)
    if as_json:
        print_json(comparison.model_dump())
        return
    calendar = run.manifest.rule.calendar
    typer.echo(f"{_format_heading(run)}\n{comparison.describe_choice(calendar)}")
    typer.echo(f"{comparison.describe_graph_gain(calendar)}\n")
    typer.echo(f"{'On ' + comparison.name_period():<28}ROC AUC  PR AUC")
    for model in comparison.list_displayed_models(run):
        served = "  served" if model.name == comparison.served else ""
        typer.echo(f"{model.title:<28}{model.roc_auc:7.3f}{model.pr_auc:8.3f}{served}")
    for skipped in comparison.left_out:
        typer.echo(f"Left out: {skipped.title}. {skipped.reason}")
    for note in _collect_notes(run):
        typer.echo(note)


def preload_for_source(source: str | Path, cluster: str | None) -> None:
    """Call this before `pipeline` is imported. A single file is usually a flat table."""
    if not cluster:
        preload_workers(with_torch=not Path(source).is_file())


def summarize_run(run: Run) -> dict[str, Any]:
    """Return the JSON output of a command that made `run`."""
    client_count, churner_count = run.sql("SELECT count(*), sum(risk) FROM scores").iloc[0]
    upcoming = forecast.upcoming if (forecast := read_forecast(run)) else None
    return {
        "run": run.id,
        "is_quarantined": run.is_quarantined,
        "feed_alerts": run.manifest.feed.alerts,
        "at_risk": int(client_count),
        "expected_leavers": churner_count,
        "expected_churn_count": churner_count,
        "expected_churn_low": upcoming.low if upcoming else None,
        "expected_churn_high": upcoming.high if upcoming else None,
        "notes": [*run.manifest.about.notes, *_collect_notes(run)],
    }


def describe_run(run: Run) -> str:
    """Return the text output of a command that made `run`."""
    summary = summarize_run(run)
    upcoming = forecast.upcoming if (forecast := read_forecast(run)) else None
    interval = f" (80% interval: {upcoming.format_interval()})" if upcoming else ""
    counts = (
        f"{summary['at_risk']:,} clients scored, "
        f"{summary['expected_leavers']:,.0f} expected to leave{interval}."
    )
    choice = ModelComparison.read(run).describe_choice(run.manifest.rule.calendar)
    lines = _format_heading(run), counts, choice, *summary["notes"], *summary["feed_alerts"]
    return "\n".join(lines)


def _print_summary(run: Run, as_json: bool) -> None:
    if as_json:
        print_json(summarize_run(run))
    else:
        typer.echo(describe_run(run))
    exit_if_quarantined(run)


def exit_if_quarantined(run: Run) -> None:
    if run.is_quarantined:
        typer.echo(str(QuarantinedRunError(run.directory)), err=True)
        raise typer.Exit(3)


def _format_heading(run: Run) -> str:
    manifest = run.manifest
    simulated = " (simulated)" if manifest.about.simulated else ""
    return (
        f"Run {run.id}: {manifest.about.name}{simulated} as of {format_iso_date(manifest.as_of)}. "
        f"Risk is the chance that a client {manifest.rule.description}."
    )


def _collect_notes(run: Run) -> list[str]:
    columns = ModelComparison.read(run).columns_left_out
    exclusions = [f"The models do not see '{item.column}': {item.reason}." for item in columns]
    return [*run.manifest.notes, *exclusions]
