"""`churnviz show churn`: past churn by calendar period."""

from typing import Annotated, Literal

import typer
lazy import pandas as pd

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json
lazy from churnviz.cli.text_output import format_data_footer, print_blocks
lazy from churnviz.data.timestamps import format_iso_date
lazy from churnviz.formatting import format_column_label, format_count, format_percent
lazy from churnviz.retention import trend_text
lazy from churnviz.workspace.run import Run
lazy from churnviz.workspace.runs import open_run
lazy from churnviz.workspace.trends.attribution import explain_latest_change
lazy from churnviz.workspace.trends.columns import read_margins
lazy from churnviz.workspace.trends.flows import build_churn_export, summarize_churn
lazy from churnviz.workspace.trends.history import STATUS_LABELS, read_history
lazy from churnviz.workspace.trends.periods import PeriodUnit

show_commands = typer.Typer()


@show_commands.command("churn")
def show_churn(
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A client column, tenure or segment.")
    ] = None,
    period: Annotated[
        Literal["month", "quarter", "year"], typer.Option(help="The calendar period of a row.")
    ] = "month",
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Count the clients and the value that left in each period."""
    run = open_run(workspace, run_id)
    table, value = summarize_churn(run, period, by), read_margins(run)[0]
    if not as_json:
        _print_churn(run, table, period, by)
        return
    rows = build_churn_export(table)
    print_json(
        {
            "run": run.id,
            "as_of": format_iso_date(run.manifest.as_of),
            "period": period,
            "by": by,
            "currency": value.currency,
            "is_margin_assumed": value.is_assumed,
            "periods": rows.astype(object).where(rows.notna(), None).to_dict("records"),
        }
    )


def _print_churn(run: Run, table: pd.DataFrame, unit: PeriodUnit, by: str | None) -> None:
    value, latest = read_margins(run)[0], read_history(run).find_latest_period(unit)
    attribution = explain_latest_change(run, unit)
    columns = {
        unit.capitalize(): [period.label for period in table["period"]],
        **({f"{format_column_label(by)} ": table["group"]} if by else {}),
        "Clients": table["opening_count"].map(format_count),
        "Left": table["churned_count"].map(format_count),
        "A month": table["monthly_churn_rate"].map(trend_text.format_rate),
        "A year": table["annual_churn_rate"].map(format_percent),
        "Came back": table["reactivated_count"].map(format_count),
        value.qualify("Value lost"): table["churned_value"].map(value.format),
        "": table["status"].map(STATUS_LABELS | {"complete": ""}),
    }
    print_blocks(
        trend_text.format_headline(summarize_churn(run, unit), latest)
        if latest
        else trend_text.NO_RATE_TEXT,
        trend_text.describe_change(attribution) if attribution else "",
        pd.DataFrame(columns),
        trend_text.describe_incomplete_months(run),
        format_data_footer(run.manifest),
    )
