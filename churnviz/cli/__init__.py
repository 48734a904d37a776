"""The command-line interface. Each module defines one group of commands."""

import os
import sys
from pathlib import Path

import typer

from churnviz.cli import (
    approve,
    audit,
    campaign,
    check,
    dashboard,
    demo,
    erase,
    export,
    federate,
    models,
    network,
    plan,
    refresh,
    remove,
    stream,
    study,
    trends,
    value,
)
from churnviz.errors import InputError, QuarantinedRunError

app = typer.Typer(
    help="Who is about to leave, why, whether it spreads, and what to do about it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    demo,
    check,
    models,
    refresh,
    study,
    plan,
    dashboard,
    stream,
    approve,
    remove,
    erase,
):
    app.add_typer(module.commands)

show_commands = typer.Typer(help="Print a run's results.", no_args_is_help=True)
show_commands.add_typer(models.show_commands)
show_commands.add_typer(network.show_commands)
show_commands.add_typer(value.show_commands)
show_commands.add_typer(trends.show_commands)
show_commands.add_typer(audit.show_commands)
export.commands.add_typer(audit.export_commands)
app.add_typer(show_commands, name="show")
app.add_typer(export.commands, name="export")
app.add_typer(campaign.commands, name="campaign")
app.add_typer(federate.commands, name="federate")


def main() -> None:
    try:
        app(prog_name="churnviz")
    except (InputError, OSError) as error:
        question = getattr(error, "question", None)
        if question and (file := os.environ.get("CHURNVIZ_QUESTION_FILE")):
            Path(file).write_text(question.model_dump_json(), "utf-8")
        typer.echo(f"Error: {error}", err=True)
        sys.exit(3 if isinstance(error, QuarantinedRunError) else 2)
