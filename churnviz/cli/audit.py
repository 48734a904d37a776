"""`churnviz show audit` and `churnviz export audit`."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json
from churnviz.workspace.audit import AuditAction
lazy from churnviz.workspace import audit_log
lazy from churnviz.workspace.export_files import save_export
lazy from churnviz.workspace.output_paths import validate_output_path
lazy from churnviz.workspace.table_files import get_table_format

show_commands, export_commands = typer.Typer(), typer.Typer()

ActorOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this user's entries.")]
ActionOption = Annotated[AuditAction | None, typer.Option(help="Only entries of this action.")]
SinceOption = Annotated[
    datetime | None,
    typer.Option(metavar="DATE", formats=["%Y-%m-%d"], help="Only entries from this UTC day on."),
]


@show_commands.command("audit")
def show_audit_log(
    actor: ActorOption = None,
    action: ActionOption = None,
    since: SinceOption = None,
    limit: Annotated[int, typer.Option(min=0, help="The number of latest entries to print.")] = 50,
    expected_hash: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="An earlier hash that the log must contain."),
    ] = None,
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Print the audit log and verify its hash chain. Exit with status 1 if it was modified."""
    conditions = _build_filter(actor, action, since)
    verification = audit_log.verify_audit_log(workspace, expected_hash)
    entries = audit_log.read_audit_entries(workspace, conditions, limit)
    match_count = audit_log.count_audit_entries(workspace, conditions)
    if as_json:
        print_json(
            vars(verification)
            | {"is_intact": not verification.faults, "match_count": match_count}
            | {"entries": json.loads(entries.to_json(orient="records"))}
        )
    else:
        table = audit_log.format_audit_entries(entries).astype("str")
        widths = {name: max(map(len, [name, *table[name]])) for name in table}
        for row in [table.columns, *table.to_numpy()] if len(table) else []:
            typer.echo("  ".join(map(str.ljust, row, widths.values(), strict=True)).rstrip())
        typer.echo(f"Showing {len(entries):,} of {match_count:,} matching entries.")
        if verification.redacted_sequences:
            typer.echo(verification.describe_redactions())
        if verification.entry_count and not verification.faults:
            typer.echo(f"The hash chain is intact. Last hash: {verification.last_hash}")
    _exit_on_faults(verification)


@export_commands.command("audit")
def export_audit_log(
    out: Annotated[Path, typer.Option(metavar="FILE", help=".csv, .xlsx or .parquet.")],
    actor: ActorOption = None,
    action: ActionOption = None,
    since: SinceOption = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Write the audit log. Exit with status 1 if it was modified."""
    get_table_format(out)
    validate_output_path(out, workspace)
    verification = audit_log.verify_audit_log(workspace)
    entries = audit_log.read_audit_entries(workspace, _build_filter(actor, action, since))
    save_export(workspace, entries, out, "audit log", "entries")
    typer.echo(f"Wrote {len(entries):,} of {verification.entry_count:,} entries to {out}.")
    _exit_on_faults(verification)


def _build_filter(
    actor: str | None, action: str | None, since: datetime | None
) -> audit_log.AuditFilter:
    return audit_log.AuditFilter(actor, action, since.date().isoformat() if since else None)


def _exit_on_faults(verification: audit_log.AuditVerification) -> None:
    if verification.faults:
        typer.echo(f"Error: The audit log was modified. {verification.describe_faults()}", err=True)
        raise typer.Exit(1)
