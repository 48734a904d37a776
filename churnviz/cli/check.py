"""`churnviz check`: validate and profile the input data."""

from pathlib import Path
from typing import Annotated

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
from churnviz.errors import InputError
lazy from churnviz.data import profile
lazy from churnviz.data.load import load_with_report
lazy from churnviz.data.profile_document import DataProfile
lazy from churnviz.data.splits import describe_unsupported_period
lazy from churnviz.workspace.erasure.later_reads import drop_erased_clients
lazy from churnviz.workspace.feed_history import check_workspace_feed

commands = typer.Typer()

_OTHER_TABLES = ("snapshots", "accounts", "products", "shocks", "scores")


@commands.command("check")
def check_data(
    data: options.Source,
    settings: options.Settings = None,
    as_of: options.AsOf = None,
    as_json: options.Json = False,
    workspace: Annotated[
        Path | None, typer.Option(help="Also compare the data with this workspace's previous run.")
    ] = None,
    every_rule: Annotated[
        bool, typer.Option("--every-rule", help="Add the churn under other rules to the JSON.")
    ] = False,
    erasures: Annotated[
        Path, typer.Option(hidden=True, help="Without --workspace, apply this one's erasures.")
    ] = DEFAULT_WORKSPACE,
) -> None:
    """Read the data and profile it, without building."""
    with show_progress() as progress:
        progress(0.1, "Reading the files")
        dataset, report = load_with_report(data, as_of, settings=settings, impute=False)
        dataset = drop_erased_clients(workspace or erasures, dataset, report)
        if not every_rule and (problem := describe_unsupported_period(dataset)):
            raise InputError(problem)
        progress(0.7, "Profiling")
        feed = check_workspace_feed(workspace, dataset) if workspace else None
        summary = profile.build_profile(dataset, report, feed)
        if every_rule:
            summary = profile.add_every_rule(summary, dataset)
    if as_json:
        print_json(summary.model_dump())
    else:
        typer.echo("\n".join(_format_profile(summary)))


def _format_profile(summary: DataProfile) -> list[str]:
    simulated = " (simulated data)" if summary.simulated else ""
    counts = [(name, getattr(summary, name)) for name in ("clients", "outsiders", "closures")]
    counts += summary.event_counts.items()
    counts += [(name, getattr(summary, name)) for name in _OTHER_TABLES]
    churn = summary.churn
    span = "a flat table" if churn.is_undated else f"{summary.first[:10]} to {summary.last[:10]}"
    lines = [f"{summary.name}{simulated}: {span}", ""]
    lines += [f"{count:>16,}  {name}" for name, count in counts if count]
    if summary.amount_total:
        lines.append(f"{summary.amount_total:>16,.2f}  total of the amounts")
    lines += ["", "Rows read"]
    lines += [f"{file.rows:>16,}  {file.table} from {file.file}" for file in summary.files]
    if summary.skipped_files:
        lines += ["", "Not read"]
    lines += [f"- {file.file}: {file.reason}" for file in summary.skipped_files]
    for name, columns in summary.event_columns.items():
        lines += ["", f"Columns of {name}" + " (activity)" * columns.is_activity]
        roles = columns.model_dump(exclude={"is_activity"}).items()
        lines += [f"{role:>16}  {', '.join(names)}" for role, names in roles if names]
    if summary.closure_reasons:
        lines += ["", "Reasons for closing"]
    lines += [
        f"{row.count:>16,}  {row.reason}{'' if row.is_churn else ' (not churn)'}"
        for row in summary.closure_reasons
    ]
    lines += [
        "",
        f"Churn: a client {churn.meaning}" + f" (the {churn.rule} rule)" * (not churn.is_undated),
    ]
    lines += [
        f"{period.left / period.at_risk:>16.1%}  of {period.at_risk:,} "
        + ("with a known outcome" if churn.is_undated else f"at risk on {period.start}")
        for period in churn.periods[-8:]
    ]
    if summary.notes:
        lines += ["", "Notes", *(f"- {note}" for note in summary.notes)]
    if summary.feed.has_break:
        lines += ["", "The feed looks broken, so a run of this data would be quarantined."]
    if any(proposal.columns or not proposal.is_applied for proposal in summary.proposals):
        lines += ["", "Proposed for churnviz.toml", "", summary.proposed_settings]
    return lines
