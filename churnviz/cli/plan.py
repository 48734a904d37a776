"""`churnviz plan` and `churnviz report`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
lazy import pandas as pd

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json
from churnviz.errors import InputError
lazy from churnviz.charts.report import render_board_pack, render_model_report, render_report
lazy from churnviz.cli.text_output import format_data_footer, list_fairness_blocks, print_blocks
lazy from churnviz.data.timestamps import format_iso_date
lazy from churnviz.formatting import format_count
lazy from churnviz.retention.campaigns.pooling import get_pooled_effects
lazy from churnviz.retention.planning import plan_text, planner, tier_text
lazy from churnviz.retention.planning.exports import build_plan_client_list
lazy from churnviz.retention.planning.result import Plan
lazy from churnviz.retention.planning.saved_scenarios import find_scenario
lazy from churnviz.retention.planning.tables import list_general_assumptions
lazy from churnviz.retention.planning.tiers import TierComparison, compare_tiers
lazy from churnviz.workspace.export import build_contact_list
lazy from churnviz.workspace.export_files import save_export
lazy from churnviz.workspace.output_paths import validate_output_path
lazy from churnviz.workspace.run import Run
lazy from churnviz.workspace.runs import open_run
lazy from churnviz.workspace.suppression import SuppressionPolicy
lazy from churnviz.workspace.table_files import get_table_format

commands = typer.Typer()

BudgetOption = Annotated[
    float | None,
    typer.Option(help="The maximum cost. Default: the scenario's, or all profitable offers."),
]
ScenarioOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A saved scenario, or a preset: best, cautious, paper."),
]
ShockOption = Annotated[
    bool, typer.Option("--shock", help="What-if: suppose a shock in the coming period.")
]


@commands.command("plan")
def show_plan(
    budget: BudgetOption = None,
    scenario: ScenarioOption = None,
    shock: ShockOption = False,
    out: Annotated[
        Path | None, typer.Option(help="Write the list of clients (.csv, .xlsx or .parquet).")
    ] = None,
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Choose whom to offer what, within a budget."""
    if out is not None:
        get_table_format(out)
        validate_output_path(out, workspace)
    run, result = _build_plan(workspace, run_id, budget, scenario, shock)
    if out is not None:
        policy = SuppressionPolicy.from_run(run, include_probably_gone=result.scenario.include_gone)
        table = build_contact_list(run, build_plan_client_list(run, result), policy)
        save_export(workspace, table, out, f"run {run.id}", "plan")
    comparison = compare_tiers(result, get_pooled_effects(run))
    if as_json:
        summary = result.to_summary() | comparison.to_summary()
        summary["fairness"] = result.fairness.model_dump()
        print_json({"run": run.id, "as_of": format_iso_date(run.manifest.as_of), **summary})
        return
    _print_plan(run, result, comparison)
    if out is not None:
        typer.echo(f"Wrote {len(table):,} clients to {out}.")


@commands.command("report")
def write_report(
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where to write the report.")],
    kind: Annotated[
        Literal["plan", "board", "model"],
        typer.Option(help="The plan's report, the board pack, or the model's validation document."),
    ] = "plan",
    budget: BudgetOption = None,
    scenario: ScenarioOption = None,
    shock: ShockOption = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Write the report for stakeholders: one HTML file that opens offline."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {out}: its name must end in .html.")
    validate_output_path(out, workspace)
    renderers = {"plan": render_report, "board": render_board_pack, "model": render_model_report}
    run, result = _build_plan(workspace, run_id, budget, scenario, shock)
    save_export(workspace, renderers[kind](run, result), out, f"run {run.id}", f"{kind} report")
    typer.echo(f"Wrote {out}.")


def _build_plan(
    workspace: Path,
    run_id: str | None,
    budget: float | None,
    scenario_name: str | None,
    shock: bool,
) -> tuple[Run, Plan]:

    run = open_run(workspace, run_id)
    scenario = find_scenario(run.workspace, "best" if scenario_name is None else scenario_name)
    return run, planner.plan(run, budget, scenario.copy_with(shock=True) if shock else scenario)


def _print_plan(run: Run, result: Plan, comparison: TierComparison) -> None:
    value = result.value_measure
    totals_by_name = [(action.name, totals) for action, totals in result.by_action.items()]
    table = pd.DataFrame(
        {
            "Action": name,
            "Contacted": format_count(totals.contacted_count),
            "Cost": value.format(totals.cost),
            "Saved": format_count(totals.saved),
            "Per saved": value.format(totals.cost_per_saved),
            value.qualify("Net value"): value.format(totals.net_value),
        }
        for name, totals in [*totals_by_name, ("Total", result.total)]
        if totals.contacted_count
    )
    subject, margin, source = list_general_assumptions(result)[0]
    lead_time = plan_text.describe_lead_time(result)
    print_blocks(
        plan_text.format_headline(result),
        table,
        *tier_text.list_unused_tiers(comparison),
        plan_text.describe_exploration(result),
        plan_text.describe_year(result),
        plan_text.describe_supposed_shock(result),
        plan_text.format_caveat(result),
        f"{subject}: {margin} ({source}).",
        lead_time and f"{lead_time}.",
        plan_text.describe_suppressed(result),
        f"\n{tier_text.format_title(comparison)}. {tier_text.format_verdict(comparison)}",
        tier_text.build_text_table(comparison),
        *(f"{tier.label}: {tier_text.describe_tier(tier)}" for tier in comparison.tiers),
        *list_fairness_blocks(result.fairness, result.scenario.currency, "The plan"),
        format_data_footer(run.manifest),
    )
