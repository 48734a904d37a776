"""`churnviz refresh`: the unattended cycle."""

from typing import Annotated, Literal

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
from churnviz.cli.models import describe_run, exit_if_quarantined, preload_for_source, summarize_run
lazy from churnviz.formatting import format_list, format_quantity
lazy from churnviz.refresh.cycle import RefreshOptions, refresh_workspace
lazy from churnviz.refresh.webhook import WebhookError

commands = typer.Typer()


@commands.command("refresh")
def refresh_data(
    data: options.Source,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    as_of: options.AsOf = None,
    settings: options.Settings = None,
    retrain: Annotated[
        Literal["auto", "always", "never"],
        typer.Option(help="auto: when drift or the track record calls for it."),
    ] = "auto",
    out: Annotated[
        str | None, typer.Option(metavar="URL", help="Write the scores to this database.")
    ] = None,
    table: options.Table = None,
    keep_runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep the runs of the last N dates.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    cluster: options.Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Read, check, score, retrain if due, measure campaigns and write back. Safe to repeat."""
    preload_for_source(data, cluster)
    refresh_options = RefreshOptions(
        as_of, settings, retrain, out, table, keep_runs, seed, device, cluster
    )
    try:
        with show_progress() as progress:
            result = refresh_workspace(data, workspace, refresh_options, progress)
    except WebhookError as error:
        typer.echo(f"Error: {error} Every other step is done. Repeat to send it.", err=True)
        raise typer.Exit(1) from None
    if as_json:
        print_json(
            summarize_run(result.run)
            | {
                "is_new": result.is_new,
                "retraining": result.retraining.model_dump() if result.retraining else None,
                "campaign_net_value": result.campaign_net_value,
                "exported_row_count": result.exported_row_count,
                "pruned_runs": result.pruned_runs,
            }
        )
    else:
        typer.echo(describe_run(result.run))
        if not result.is_new:
            typer.echo("This input was already scored, so no run was added.")
        if result.retraining:
            typer.echo(result.retraining.description)
        if result.campaign_net_value is not None:
            typer.echo(f"Net value of finished campaigns: {result.campaign_net_value:,.0f}.")
        if result.exported_row_count is not None:
            typer.echo(f"Wrote {format_quantity(result.exported_row_count, 'client')} to {table}.")
        if result.pruned_runs:
            typer.echo(f"Removed old runs: {format_list(list(result.pruned_runs))}.")
    exit_if_quarantined(result.run)
