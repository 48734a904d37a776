"""`churnviz remove`: delete a run."""

from typing import Annotated

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
lazy from churnviz.retention.run_removal import remove_unused_run

commands = typer.Typer()


@commands.command("remove")
def remove_run(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")],
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Delete a run's scores and models. Campaigns and opt-outs are kept."""
    remove_unused_run(workspace, run_id)
    typer.echo(f"Removed run {run_id}.")
