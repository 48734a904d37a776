"""The campaigns that one client was a member of."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from churnviz.retention.campaigns.records import list_campaigns, load_outcomes
from churnviz.workspace.assignments import read_members
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.run import Run
from churnviz.workspace.store import read_store


@dataclass(frozen=True)
class CampaignMembership:
    campaign_name: str
    start: int
    is_treated: bool
    action_name: str | None
    """For a held-out client, the action that was withheld; None if that is every action."""
    is_reached: bool | None
    is_accepted: bool | None
    """Like `is_reached`, None where no outcome is recorded."""
    agent: str | None = None
    due_at: int | None = None
    max_offer_cost: float | None = None
    """Like `agent` and `due_at`, None unless the client is on a worklist."""
    outcome: str | None = None
    note: str | None = None


def list_memberships(run: Run, client_id: str) -> list[CampaignMembership]:
    """Return the client's memberships in the data set's campaigns, latest start first."""
    memberships = []
    for campaign in list_campaigns(run.workspace, dataset_id=run.dataset_id):
        columns = ["client_id", "start", "treated", "action"]
        columns += ["agent", "due_at", "planned_value"] if campaign.capacity else []
        members = _load_members(run.workspace, campaign.id, tuple(columns))
        for _, member in members[members["client_id"] == client_id].iterrows():
            outcome = load_outcomes(run.workspace, campaign).reindex([client_id]).iloc[0].dropna()
            call = member.dropna() if member["treated"] else pd.Series()
            memberships.append(
                CampaignMembership(
                    campaign.name,
                    int(member["start"]),
                    bool(member["treated"]),
                    dict(campaign.actions).get(member["action"]),
                    bool(outcome["reached"]) if "reached" in outcome else None,
                    bool(outcome["accepted"]) if "accepted" in outcome else None,
                    call.get("agent"),
                    call.get("due_at"),
                    call.get("planned_value"),
                    outcome.get("outcome"),
                    outcome.get("note"),
                )
            )
    return sorted(memberships, key=lambda membership: -membership.start)


@shared_cache(64)
def _load_members(workspace: Path, campaign_id: str, columns: tuple[str, ...]) -> pd.DataFrame:
    """Only an erasure changes a campaign's members, and that clears the cache."""
    with read_store(workspace) as store:
        return read_members(store, campaign_id, list(columns))
