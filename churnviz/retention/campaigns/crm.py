"""A campaign's CRM exports. The holdout and the treated are always in separate files."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.timestamps import format_iso_date
from churnviz.errors import InputError
from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.planning.scenario import CONTROL_ACTION
from churnviz.workspace.assignments import compute_live_until
from churnviz.workspace.erasure.erased_ids import PSEUDONYM_PREFIX
from churnviz.workspace.export import build_contact_list
from churnviz.workspace.run import Run
from churnviz.workspace.runs import list_runs, read_default_run
from churnviz.workspace.suppression import ContactCounts, SuppressionPolicy


@dataclass(frozen=True, eq=False)
class CrmExport:
    table: pd.DataFrame
    counts: ContactCounts
    """Suppressed members stay in their arm when the campaign is measured."""
    label: str

    @property
    def summary(self) -> str:
        description = self.counts.describe_suppressed()
        suffix = f" (left out, {description})" if description else ""
        return f"{len(self.table):,} {self.label}{suffix}"


def build_contact_export(
    workspace: Path,
    campaign: Campaign,
    suppressed_ids: Collection[str] = (),
    extra_columns: Sequence[str] = (),
    agent: str | None = None,
) -> CrmExport:
    """Return the treated members, except those suppressed for a reason other than `campaign`."""
    agents = campaign.capacity.agents if campaign.capacity else ()
    if agent is not None and agent not in agents:
        raise InputError(
            f"The campaign '{campaign.name}' has no agent '{agent}'. It has "
            f"{', '.join(map(repr, agents)) or 'no worklists'}."
        )
    return read_default_run(
        workspace,
        campaign.dataset_id,
        lambda run: _build_contact_export(run, campaign, suppressed_ids, extra_columns, agent),
    )


def _build_contact_export(
    latest_run: Run,
    campaign: Campaign,
    suppressed_ids: Collection[str],
    extra_columns: Sequence[str],
    agent: str | None,
) -> CrmExport:
    workspace = latest_run.workspace
    members = records.load_members(workspace, campaign).query("treated").reset_index(drop=True)
    policy = SuppressionPolicy.from_run(
        latest_run,
        start=campaign.start,
        stop=int(compute_live_until(members, campaign.rule).to_numpy().max(initial=0)),
        cooldown_days=campaign.cooldown_days,
        campaign_id=campaign.id,
        suppression_list=frozenset(suppressed_ids),
        include_probably_gone=campaign.scenario.include_gone,
    )
    policy.validate_suppression_list()
    if agent is not None:
        members = members[members["agent"] == agent]
    counts = ContactCounts.from_reasons(policy.get_reasons(members["client_id"]))
    table = members.assign(
        rank=members.index + 1, date=_format_dates(members["start"]), campaign=campaign.name
    )
    columns = ["client_id", "action", "rank", "risk", "reasons", "branch", "date", "campaign"]
    if campaign.capacity:
        columns += ["agent", "due_date", "client_value", "max_offer_cost"]
        table = table.sort_values(["agent", "rank"]).assign(
            due_date=_format_dates(members["due_at"].astype("int64")),
            client_value=members["client_value"].round(2),
            max_offer_cost=np.floor((members["planned_value"].clip(lower=0) * 100).round(6)) / 100,
        )
    table = table[columns].merge(
        latest_run.sql("SELECT id AS client_id, node FROM nodes"), on="client_id"
    )
    # `extra_columns` come from the latest run; risks are the frozen ones.
    origin = latest_run.manifest.describe_origin(campaign.risk_source)
    table = build_contact_list(latest_run, table, policy, extra_columns).assign(
        as_of=format_iso_date(campaign.as_of),
        risk_means=f"chance that the client {campaign.rule.description}{origin}",
    )
    label = "to contact"
    if latest_run.id != next(iter(list_runs(workspace, campaign.dataset_id))):
        label += (
            f" as of {format_iso_date(latest_run.manifest.as_of)}, since a newer run is damaged"
        )
    return CrmExport(table, counts, label)


def build_holdout_export(workspace: Path, campaign: Campaign) -> CrmExport:
    """Return the entire holdout, for the CRM to suppress until `leave_alone_until`."""
    members = records.load_members(workspace, campaign).query("not treated")
    members = members[~members["client_id"].str.startswith(PSEUDONYM_PREFIX)]
    live_until = compute_live_until(members, campaign.rule)
    table = members[["client_id"]].assign(
        action=CONTROL_ACTION,
        date=_format_dates(members["start"]),
        leave_alone_until=_format_dates(live_until),
        campaign=campaign.name,
    )
    return CrmExport(table, ContactCounts(len(table), {}), "held out")


@contextmanager
def audit_export(
    workspace: Path, campaign: Campaign, export: CrmExport, actor: str | None
) -> Iterator[None]:
    """Log `export` if the block, which should write the file, succeeds."""
    campaign.require_not_withdrawn()
    yield
    with records.open_repository(workspace) as repository:
        repository.log_event(campaign, actor, "exported", export.summary)


def _format_dates(times: pd.Series) -> pd.Series:
    return times.map({time: format_iso_date(time) for time in times.unique()}).astype("str")
