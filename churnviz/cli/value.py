"""`churnviz show value`."""

from pathlib import Path
from typing import Annotated

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json
from churnviz.errors import InputError
lazy from churnviz.cli.text_output import format_data_footer, print_blocks
lazy from churnviz.data.timestamps import format_iso_date
lazy from churnviz.retention.campaigns import value_text
lazy from churnviz.retention.campaigns.realized_value import measure_realized_value
lazy from churnviz.retention.campaigns.value_workbook import build_value_workbook
lazy from churnviz.workspace.export_files import save_export
lazy from churnviz.workspace.output_paths import validate_output_path
lazy from churnviz.workspace.runs import open_run

show_commands = typer.Typer()


@show_commands.command("value")
def show_value(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.xlsx", help="Also write the workbook.")
    ] = None,
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Print what finished campaigns cost, and the margin that they retained."""
    if out is not None:
        if out.suffix.lower() != ".xlsx":
            raise InputError(f"Cannot write {out}: its name must end in .xlsx.")
        validate_output_path(out, workspace)
    run = open_run(workspace, run_id)
    value = measure_realized_value(run)
    if out is not None:
        run.require_approved()
        workbook = build_value_workbook(run, value)
        save_export(workspace, workbook, out, f"run {run.id}", "realized value")
    if as_json:
        as_of = format_iso_date(run.manifest.as_of)
        print_json({"run": run.id, "as_of": as_of, **value.to_summary()})
        return
    print_blocks(
        value_text.describe_realized_value(value),
        value_text.build_action_table(value),
        value_text.build_month_table(value),
        *value_text.list_value_notes(value),
        value_text.METHOD_NOTE if value.total else "",
        format_data_footer(run.manifest),
        f"Wrote {out}." if out else "",
    )
