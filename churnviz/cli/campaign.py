"""`churnviz campaign`: create, export and measure campaigns with a holdout."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
from churnviz.errors import InputError
lazy from churnviz.cli import campaign_output
lazy from churnviz.cli.text_output import print_blocks
lazy from churnviz.data.timestamps import to_seconds
lazy from churnviz.retention.campaigns import (
    campaign_text,
    crm,
    draft,
    import_files,
    progress,
    records,
)
lazy from churnviz.retention.campaigns.measurement import measure_campaign
lazy from churnviz.retention.campaigns.pooling import get_pooled_effects
lazy from churnviz.retention.campaigns.records import Campaign
lazy from churnviz.retention.campaigns.worklists import TeamCapacity
lazy from churnviz.retention.planning import planner
lazy from churnviz.retention.planning.saved_scenarios import find_scenario
lazy from churnviz.retention.presets import build_single_action_scenario
lazy from churnviz.uplift_training import train_uplift_models
lazy from churnviz.workspace.export_files import save_export
lazy from churnviz.workspace.output_paths import validate_output_path
lazy from churnviz.workspace.run import Run
lazy from churnviz.workspace.runs import list_runs, open_run, read_default_run
lazy from churnviz.workspace.table_files import get_table_format

commands = typer.Typer(
    help="Run campaigns with a hold-out, and measure them.", no_args_is_help=True
)

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The campaign's name.")]
FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="CSV, xlsx or Parquet.")]
SuppressOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Exclude the client_ids in this file.")
]
DayFirstOption = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", help="How to read a date such as 01/02/2026."),
]


@commands.command("create")
def create_campaign(
    name: NameArgument,
    budget: Annotated[float | None, typer.Option(help="The plan's maximum cost.")] = None,
    scenario: Annotated[str, typer.Option(help="A saved scenario, or a preset.")] = "best",
    action: Annotated[str | None, typer.Option(help="Offer only this, and to anyone.")] = None,
    agents: Annotated[
        str | None, typer.Option(metavar="A,B", help="Size the list by these agents' capacity.")
    ] = None,
    calls_per_day: Annotated[int | None, typer.Option(help="For each of --agents.")] = None,
    days: Annotated[int | None, typer.Option(help="Working days, for --agents.")] = None,
    segment: Annotated[str | None, typer.Option(help="Only hub, core or peripheral.")] = None,
    clients: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only these client_ids.")
    ] = None,
    suppress: SuppressOption = None,
    holdout: Annotated[
        float | None,
        typer.Option(help="The share to hold out. Default: more while an effect is uncertain."),
    ] = None,
    cooldown: Annotated[int, typer.Option(min=0, max=3650, help="Days between contacts.")] = 90,
    start: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="The start date. Default: the run's, plus lead_days."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Preview without saving.")] = False,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Freeze a plan with a hold-out."""
    capacity = None
    if (agents, calls_per_day, days) != (None, None, None):
        if agents is None or calls_per_day is None or days is None or action is None:
            raise InputError("Worklists need --action, --agents, --calls-per-day and --days.")
        capacity = TeamCapacity.from_names(agents.split(","), calls_per_day, days)
    run = open_run(workspace, run_id)
    base_scenario = find_scenario(run.workspace, scenario)
    source = f"the plan “{base_scenario.name}”" + (f", {segment} clients only" if segment else "")
    base_scenario = build_single_action_scenario(action, base_scenario) if action else base_scenario
    client_ids = None if clients is None else import_files.read_client_ids(clients, run)
    if segment is not None:
        rows = run.sql("SELECT client_id FROM scores WHERE segment = $s", s=segment.lower())
        if rows.empty:
            raise InputError(
                f"No client is in the segment '{segment}'. Try hub, core or peripheral."
            )
        members = frozenset(rows["client_id"])
        client_ids = members if client_ids is None else members.intersection(client_ids)
    request = draft.CampaignRequest(
        scenario=base_scenario if budget is None else base_scenario.copy_with(budget=budget),
        only=client_ids,
        source=source if clients is None else f"the file {clients.name}",
        holdout=holdout,
        cooldown_days=cooldown,
        suppressed=frozenset() if suppress is None else import_files.read_client_ids(suppress, run),
        start=None if start is None else to_seconds(start),
        seed=seed,
        capacity=capacity,
    )
    if dry_run:
        result = draft.prepare_draft(run, request)
    else:
        _, result = draft.create_campaign(run, name, request)
    if as_json:
        summary = result.to_summary()
        print_json({"name": name.strip(), "run": run.id, "frozen": not dry_run, **summary})
    else:
        campaign_output.print_draft(result, None if dry_run else name.strip())


@commands.command("import")
def import_campaign(
    name: NameArgument,
    file: FileArgument,
    day_first: DayFirstOption = None,
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Record a campaign run elsewhere.

    FILE has client_id, time and action (`control` for the hold-out), and may have cost, and
    community where whole groups were held out.
    """

    run = open_run(workspace, run_id)
    campaign = import_files.import_campaign_file(run, name, file, day_first=day_first)
    if as_json:
        print_json(campaign_output.summarize_campaign(campaign))
        return
    arms = f"{campaign.treated:,} treated and {campaign.held_out:,} held out"
    typer.echo("\n".join([f"Recorded '{campaign.name}': {arms}.", *campaign.notes]))


@commands.command("measure")
def run_measurement(
    name: NameArgument,
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Compare the arms, in the newest data that covers the campaign."""
    run, campaign = _open_campaign(workspace, run_id, name)
    result = measure_campaign(run, campaign)
    if as_json:
        print_json(result.to_summary())
    else:
        campaign_output.print_measurement(run, result)


@commands.command("export")
def export_campaign(
    name: NameArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help=".csv, .xlsx or .parquet.")],
    holdout: Annotated[bool, typer.Option("--holdout", help="Write the hold-out instead.")] = False,
    agent: Annotated[str | None, typer.Option(help="Write only this agent's worklist.")] = None,
    suppress: SuppressOption = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Write the clients to contact, after checking their consent again."""
    get_table_format(out)
    validate_output_path(out, workspace, [suppress])
    campaign = records.find_campaign(workspace, name)
    if holdout:
        contact_export = crm.build_holdout_export(workspace, campaign)
    else:
        suppressed: frozenset[str] = frozenset()
        if suppress:
            read_ids = partial(import_files.read_client_ids, suppress)
            suppressed = read_default_run(workspace, campaign.dataset_id, read_ids)
        contact_export = crm.build_contact_export(workspace, campaign, suppressed, agent=agent)
    with crm.audit_export(workspace, campaign, contact_export, None):
        description = "hold-out" if holdout else "contact list"
        save_export(workspace, contact_export.table, out, f"campaign {campaign.id}", description)
    typer.echo(f"Wrote {out}: {contact_export.summary}.")


@commands.command("outcomes")
def add_outcomes(
    name: NameArgument,
    file: FileArgument,
    day_first: DayFirstOption = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Add the outcomes of offers or calls.

    FILE has client_id, and any of outcome, agent, contacted_at, note, reached, accepted, cost and
    do_not_contact. A client may have several rows.
    """
    campaign = records.find_campaign(workspace, name)
    summary = import_files.import_outcomes_file(workspace, campaign, file, day_first=day_first)
    typer.echo(f"Added {summary}.")


@commands.command("progress")
def show_agent_progress(
    name: NameArgument,
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Print each agent's calls and, once the window has finished, their results."""
    run, campaign = _open_campaign(workspace, run_id, name)
    entries = progress.measure_progress(run, campaign)
    if as_json:
        print_json({"name": campaign.name, "agents": [asdict(entry) for entry in entries]})
    elif entries:
        table = progress.build_progress_table(entries)
        print_blocks(progress.describe_progress(campaign, entries), table, progress.PROGRESS_NOTE)
    else:
        typer.echo(f"'{campaign.name}' has no worklists, and no outcome names an agent.")


@commands.command("list")
def show_campaigns(
    as_json: options.Json = False, workspace: options.Workspace = DEFAULT_WORKSPACE
) -> None:
    """List the workspace's campaigns. The JSON includes each campaign's audit history."""
    campaigns = records.list_campaigns(workspace, include_withdrawn=True)
    if as_json:
        rows = [
            campaign_output.summarize_campaign(campaign)
            | {"history": records.read_campaign_log(workspace, campaign)}
            for campaign in campaigns
        ]
        print_json({"campaigns": rows})
    else:
        campaign_output.print_campaigns(workspace, campaigns)


@commands.command("pool")
def show_pooled_effects(
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Print each action's learned effect, as the simulator uses it, and what to test next."""
    run = open_run(workspace, run_id)
    actions, plan = get_pooled_effects(run), planner.plan(run)
    if as_json:
        print_json(campaign_output.summarize_pooled_effects(actions, plan))
    else:
        campaign_output.print_pooled_effects(actions, plan)


@commands.command("learn")
def learn_uplift(
    seed: options.Seed = 0,
    as_json: options.Json = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
) -> None:
    """Learn who responds. Plans target by uplift where that beats risk on held-out clients."""
    with show_progress() as progress:
        evaluations = train_uplift_models(open_run(workspace, run_id), seed, progress)
    if as_json:
        rows = [result.model_dump() | {"used": result.beats_risk} for result in evaluations]
        print_json({"actions": rows})
        return
    for result in evaluations:
        typer.echo(f"{result.action}: {campaign_text.describe_uplift_evaluation(result)}")


@commands.command("withdraw")
def run_withdrawal(
    name: NameArgument,
    reason: Annotated[str, typer.Option(help="Stored in the campaign's history.")],
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Withdraw a campaign that was never sent, or a wrong import. It stays on record."""
    campaign = records.find_campaign(workspace, name)
    records.withdraw_campaign(workspace, campaign, None, reason)
    typer.echo(f"Withdrew '{campaign.name}'. Its clients are free for other campaigns.")


def _open_campaign(workspace: Path, run_id: str | None, name: str) -> tuple[Run, Campaign]:
    """Return the run `run_id`, or the latest of the campaign's data set, and the campaign."""
    campaign = records.find_campaign(workspace, name)
    latest_id = next(iter(list_runs(workspace, campaign.dataset_id)), None)
    return open_run(workspace, run_id or latest_id), campaign
