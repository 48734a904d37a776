"""`churnviz study`: reproduce the papers' comparisons on a run's data."""

from dataclasses import replace
from typing import Annotated

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
lazy from churnviz import pipeline
lazy from churnviz.workspace import paper_claims, study
lazy from churnviz.workspace.documents.base import ConfidenceInterval
lazy from churnviz.workspace.documents.study import StudyResult, find_study
lazy from churnviz.workspace.runs import open_run

commands = typer.Typer()


@commands.command("study")
def run_study(
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
    paper: Annotated[
        bool | None,
        typer.Option("--paper/--light", help="The paper's embedding settings, or light ones."),
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Only estimate the duration.")
    ] = False,
    walks: Annotated[int | None, typer.Option(help="Walks from each node.")] = None,
    length: Annotated[int | None, typer.Option(help="Nodes in a walk.")] = None,
    context: Annotated[int | None, typer.Option(help="Nodes to each side of a node.")] = None,
    dimensions: Annotated[int | None, typer.Option(help="Embedding dimensions.")] = None,
    passes: Annotated[int | None, typer.Option(help="Passes over the walks.")] = None,
    slice_days: Annotated[
        int | None, typer.Option(help="Days in each of the four dynamic graphs.")
    ] = None,
    device: options.Device = "auto",
    cluster: options.Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Test the papers' claims on a run's data. An interrupted study resumes."""
    run = open_run(workspace, run_id)
    values = {
        "walks": walks,
        "length": length,
        "context": context,
        "dimensions": dimensions,
        "passes": passes,
        "slice_days": slice_days,
    }
    overrides = {name: value for name, value in values.items() if value is not None}
    settings = replace(study.PAPER_SETTINGS if paper else study.LIGHT_SETTINGS, **overrides)
    # Without explicit settings, reuse any finished study: a light one must not replace a heavy one.
    findings = find_study(run, settings if paper is not None or overrides else None)
    if findings is None or estimate:
        seconds = study.estimate_study_seconds(run, settings)
        duration = study.format_approximate_duration(seconds)
        message = f"The study takes {duration} with {settings.description}."
        if estimate and as_json:
            print_json({"seconds": round(seconds)})
        else:
            typer.echo(message, err=not estimate)
        if estimate:
            return
    if findings is None:
        with show_progress() as progress:
            result = pipeline.study(
                run, settings, device=device, cluster=cluster, progress=progress
            )
        findings = StudyResult.model_validate(result)
    if as_json:
        print_json(findings.model_dump(mode="json"))
    else:
        _print_results(findings, is_simulated=run.manifest.about.simulated)


def _print_results(findings: StudyResult, is_simulated: bool) -> None:
    def format_metric(metric: ConfidenceInterval, spec: str = ".3f") -> str:
        return f"{'–' if metric.value is None else format(metric.value, spec):>11}"

    group = paper_claims.select_sun_group(findings)
    table, label = findings.table[group], paper_claims.GROUP_LABELS[group].lower()
    typer.echo(
        f"Run {findings.run}{' (simulated data)' * is_simulated}, on the {findings.period} "
        f"period.\n\nSun's table 3, for {label} ({table.leavers:,} leavers "
        f"in {table.rows:,} examples)\n{'':<12}    ROC AUC         F1  Precision     Recall  "
        "False pos.  ROC AUC as quoted"
    )
    for row in table.models:
        metrics = "".join(map(format_metric, (row.roc_auc, row.f1, row.precision, row.recall)))
        change = format_metric(row.false_positive_change, "+.0%")
        quoted = paper_claims.QUOTED_METRICS[row.name]["roc_auc"]
        typer.echo(f"{row.title:<12}{metrics} {change}{quoted:19.3f}")
    typer.echo("\n".join(verdict.sentence for verdict in paper_claims.evaluate_sun_claims(table)))

    typer.echo("\nMitrović's 16 cells: ROC AUC (lift in the top 0.5%)")
    typer.echo(
        f"{'':<17}" + "".join(f"{title:>20}" for title in paper_claims.VARIANT_LABELS.values())
    )
    for grain, title in study.GRANULARITY_LABELS.items():
        cells = {(c.augmented, c.dynamic): c for c in findings.cells if c.grain == grain}
        texts = [
            f"{cells[form].roc_auc.value:.3f} ({cells[form].lift_05.value:.1f})"
            for form in paper_claims.VARIANT_LABELS
        ]
        typer.echo(f"{title:<17}" + "".join(f"{text:>20}" for text in texts))
    for item in findings.questions:
        typer.echo(f"{item.question} {item.answer.capitalize()}. {item.sentence}")
    typer.echo(findings.rung.sentence)
    typer.echo(f"Embeddings: {findings.settings.description}.")
