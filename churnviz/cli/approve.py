"""`churnviz approve`: make a run the default."""

from typing import Annotated

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
lazy from churnviz.formatting import format_list
lazy from churnviz.workspace import runs

commands = typer.Typer()


@commands.command("approve")
def approve_run(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")],
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Make a run the default: release a quarantined one, or roll back to an older one."""
    rolled_back_ids = runs.approve_run(workspace, run_id)
    suffix = f" Rolled back: {format_list(rolled_back_ids)}." if rolled_back_ids else ""
    typer.echo(f"Run {run_id} is the default.{suffix}")
