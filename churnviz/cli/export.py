"""`churnviz export`: a run's results as files."""

from pathlib import Path
from typing import Annotated

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json
from churnviz.errors import InputError
lazy from churnviz.data.sources.connections import describe_database
lazy from churnviz.data.sources.remote import is_remote
lazy from churnviz.files import write_file
lazy from churnviz.formatting import format_quantity
lazy from churnviz.workspace.database_export import validate_database_target, write_scores
lazy from churnviz.workspace.erasure.client_export import export_client
lazy from churnviz.workspace.export import build_scores_export
lazy from churnviz.workspace.export_files import save_export
lazy from churnviz.workspace.output_paths import validate_output_path
lazy from churnviz.workspace.runs import open_run
lazy from churnviz.workspace.suppression import ContactCounts
lazy from churnviz.workspace.table_files import get_table_format

commands = typer.Typer(help="Write a run's results to a file.", no_args_is_help=True)


@commands.command("scores")
def export_scores(
    out: Annotated[
        str, typer.Option("--out", help="A .csv, .xlsx or .parquet file, or a database URL.")
    ],
    table_name: Annotated[
        str | None, typer.Option("--table", metavar="NAME", help="The table in that database.")
    ] = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
    as_json: options.Json = False,
) -> None:
    """Write one row for each client at risk, with the risk and its reasons."""
    if table_name or is_remote(out):
        table_name = validate_database_target(out, table_name, workspace)
    else:
        get_table_format(Path(out))
        validate_output_path(Path(out), workspace)
    run = open_run(workspace, run_id)
    table = build_scores_export(run)
    if table_name:
        write_scores(run, table, out, table_name)
        out = f"{table_name} in {describe_database(out)}"
    else:
        save_export(workspace, table, Path(out), f"run {run.id}", "scores")
    counts = ContactCounts.from_reasons(table["suppression_reason"])
    if as_json:
        print_json(
            {"run": run.id, "out": str(out), "rows": len(table)}
            | {"do_not_contact": int(table["do_not_contact"].sum())}
            | {"suppressed": len(table) - counts.contactable}
        )
    else:
        description = counts.describe_suppressed()
        suppression_note = f" Marked in suppression_reason ({description})." if description else ""
        typer.echo(f"Wrote {format_quantity(len(table), 'client')} to {out}.{suppression_note}")


@commands.command("client")
def export_client_data(
    client_id: Annotated[str, typer.Argument(metavar="CLIENT", help="The client's id.")],
    out: Annotated[
        Path | None, typer.Option("--out", help="A .json file. Default: standard output.")
    ] = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.DatasetRun = None,
) -> None:
    """Write all that the workspace holds about one client, as JSON."""
    if out:
        if out.suffix.lower() != ".json":
            raise InputError(f"Cannot write {out}: its name must end in .json.")
        validate_output_path(out, workspace)
    export = export_client(client_id, workspace, run_id=run_id)
    if out is None:
        typer.echo(export.model_dump_json(indent=1))
        return
    write_file(out, export.model_dump_json(indent=1))
    rows = format_quantity(sum(map(len, export.tables.values())), "row")
    typer.echo(f"Wrote {rows} of {format_quantity(len(export.tables), 'table')} to {out}.")
