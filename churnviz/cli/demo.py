"""`churnviz demo`, and the hidden `build-demo` command that the Data page runs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import churnviz
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
from churnviz.errors import InputError
from churnviz.files import write_file
from churnviz.workspace.paths import create_workspace, find_storage_entry
lazy from churnviz.data.demo import write_demo
lazy from churnviz.data.settings import SETTINGS_FILE, DatasetSettings

commands = typer.Typer()


@commands.command("demo")
def generate_demo(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    kind: Annotated[Literal["bank", "telco"], typer.Option(help="What to simulate.")] = "bank",
    clients: Annotated[
        int | None, typer.Option(help="Default: 45,000 for the bank, 50,000 for the telco.")
    ] = None,
    seed: options.Seed = 0,
    churn_rate: Annotated[float, typer.Option(help="The 30-day churn rate.")] = 0.03,
    margin: Annotated[
        float | None,
        typer.Option(help="The mean margin a year. Default: 600 for the bank, 220 for the telco."),
    ] = None,
    service_tables: Annotated[
        bool,
        typer.Option("--service-tables", help="Give the telco tickets, logins and contract ends."),
    ] = False,
) -> None:
    """Write a simulated data set."""
    if (entry := find_storage_entry(directory)) and directory.resolve().parent.name != "datasets":
        raise InputError(f"{entry} is a workspace's own storage. Name another directory.")
    with show_progress() as progress:
        progress(0.0, f"Simulating the {kind}")
        extra = {"service_tables": True} if service_tables else {}
        simulation = write_demo(
            directory, kind, clients, seed, churn_rate=churn_rate, margin=margin, **extra
        )
    churned = simulation.truth["left_at"].notna()
    typer.echo(
        f"Wrote a simulated {kind} to {directory}: {len(churned):,} clients, "
        f"{churned.sum():,} left."
    )
    typer.echo(f"Next: churnviz build {directory}")


@commands.command("build-demo", hidden=True)
def build_demo(
    directory: options.Data,
    workspace: options.Workspace,
    name: Annotated[str, typer.Option()],
    kind: Annotated[str, typer.Option()],
    clients: Annotated[int, typer.Option()],
    churn_rate: Annotated[float, typer.Option()],
    margin: Annotated[float, typer.Option()],
) -> None:
    """Run `demo` and `build` in one process, so that the Data page's job outlives its tab."""
    with show_progress() as progress:
        progress(0, f"Simulating the {kind}")
        create_workspace(workspace)
        write_demo(directory, kind, clients, churn_rate=churn_rate, margin=margin)
        settings = DatasetSettings.open(directory / SETTINGS_FILE).model_copy(update={"name": name})
        write_file(directory / SETTINGS_FILE, settings.to_toml())
        run = churnviz.build(directory, workspace=workspace, progress=progress)
    print_json({"run": run.id, "at_risk": len(run.sql("SELECT node FROM scores"))})
