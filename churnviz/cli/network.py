"""`churnviz show network`: the churn spread analysis."""

from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.table import Table

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
lazy from churnviz.causal.spread import analyse_spread
lazy from churnviz.data.timestamps import format_iso_date
lazy from churnviz.formatting import MISSING_TEXT, format_quantity
lazy from churnviz.workspace.documents.network import (
    ChurnLift,
    LiftTest,
    SpreadAnalysis,
    StratifiedTest,
    find_analysis,
    save_analysis,
)
lazy from churnviz.workspace.runs import open_run
lazy from churnviz.workspace.spread_settings import SpreadSettings

show_commands = typer.Typer()


@show_commands.command("network")
def show_network(
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
    as_json: options.Json = False,
    period: Annotated[
        int | None, typer.Option(help="Days in a period. Default: 30, or less on a short history.")
    ] = None,
    kind: Annotated[str | None, typer.Option(help="Count only links of this kind.")] = None,
    min_strength: Annotated[int, typer.Option(help="The minimum link count of a contact.")] = 1,
    draws: Annotated[int, typer.Option(help="How many rewired networks to draw.")] = 200,
    seed: Annotated[int | None, typer.Option(help="Default: the build's seed.")] = None,
) -> None:
    """Test whether churn spreads between clients. Changing a test option reruns the analysis."""
    run = open_run(workspace, run_id)
    seed = run.manifest.seed if seed is None else seed
    settings = SpreadSettings(period, kind, min_strength, draws, seed)
    analysis = find_analysis(run, settings)
    if analysis is None:
        with show_progress() as progress:
            analysis = analyse_spread(run.dataset(), settings, progress)
        save_analysis(run, settings, analysis)
    if as_json:
        print_json(analysis.model_dump(mode="json"))
    else:
        _print_analysis(analysis, is_simulated=run.manifest.about.simulated)


def _print_analysis(analysis: SpreadAnalysis, is_simulated: bool) -> None:
    def add_row(name: str, row: ChurnLift | LiftTest) -> None:
        table.add_row(
            name,
            MISSING_TEXT if row.lift is None else f"{row.lift:.2f}",
            MISSING_TEXT if row.low is None else f"{row.low:.2f} to {row.high:.2f}",
            f"{row.left:,} of {row.clients:,}"
            if isinstance(row, ChurnLift | StratifiedTest)
            else "",
            "" if isinstance(row, ChurnLift) else row.outcome,
        )

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"Verdict: {analysis.verdict}" + " (simulated data)" * is_simulated, style="bold")
    console.print(analysis.sentence)
    if analysis.lagged is None:
        return
    table = Table("", "Lift", "95% range", "Left", "Check", box=None, padding=(0, 1))
    for row, name in (
        (analysis.lagged, "After a contact's exit"),
        (analysis.same_period, "In the same period"),
        (analysis.rewired, "On rewired networks"),
        (analysis.like_with_like, "Like with like"),
        (analysis.within_communities, "Within communities"),
    ):
        if row:
            add_row(name, row)
    for dimension, groups in (analysis.by or {}).items():
        table.add_row()
        for group in groups:
            add_row(f"{dimension.capitalize()}: {group.name}", group)
    console.print("", table, "")
    if (homophily := analysis.homophily) and homophily.adjusted is not None:
        console.print(
            f"Edge homophily {homophily.edge:.4f}, by chance {homophily.chance:.4f}, "
            f"adjusted {homophily.adjusted:.3f}. {homophily.describe_scale()}"
        )
    console.print(
        f"{format_quantity(analysis.periods, 'period')} of {analysis.settings.describe_period()}, "
        f"{format_iso_date(analysis.start)} to {format_iso_date(analysis.stop)}, "
        f"{format_quantity(analysis.exits, 'exit')}."
    )
    for note in analysis.notes:
        console.print(note)
