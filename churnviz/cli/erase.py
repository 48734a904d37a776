"""`churnviz erase`: remove clients from the workspace."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
lazy from churnviz.erasure import ErasureTarget, erase, find_erasure_targets
lazy from churnviz.formatting import format_list

commands = typer.Typer()


@commands.command("erase")
def erase_clients(
    client_ids: Annotated[list[str], typer.Argument(metavar="CLIENT...", help="The clients' ids.")],
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.DatasetRun = None,
    is_confirmed: Annotated[
        bool, typer.Option("--yes", help="Do not ask. Without a terminal, nothing is asked.")
    ] = False,
    redact_ambiguous: Annotated[
        bool,
        typer.Option(
            "--redact-ambiguous", help="Also redact the notes and names that it lists as ambiguous."
        ),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Erase clients from every run, upload, stream and campaign, and from later reads."""
    if not is_confirmed and _is_interactive():
        for target in find_erasure_targets(client_ids, workspace, run_id):
            typer.echo(_describe_target(target, "is in"), err=True)
        typer.confirm(f"Erase from {workspace}? This cannot be undone.", abort=True, err=True)
    with show_progress() as progress:
        result = erase(
            client_ids,
            workspace,
            run_id=run_id,
            redact_ambiguous=redact_ambiguous,
            progress=progress,
        )
    if as_json:
        print_json(asdict(result))
        return
    for target in result.targets:
        typer.echo(_describe_target(target, "was erased from"))
    typer.echo("The stored files were searched to verify it. The erasure does not reach:")
    typer.echo("\n".join(f"- {text}" for text in result.unreached))
    if result.ambiguous_mentions:
        typer.echo(
            "These notes and names are unchanged, because the id in them may be a number, a date "
            "or a word. If they refer to the client, repeat the command with --redact-ambiguous:"
        )
        typer.echo("\n".join(f"- {m.path}: {m.text!r}" for m in result.ambiguous_mentions))


def _is_interactive() -> bool:
    return sys.stdin.isatty()


def _describe_target(target: ErasureTarget, predicate: str) -> str:
    if not target.locations:
        return f"Client {target.client_id!r} was already erased, at {target.erased_at}."
    return f"Client {target.client_id!r} {predicate} {format_list(target.locations)}."
