"""Campaigns in the workspace's store. The tables are append-only."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from churnviz.data.rule import ChurnRule
from churnviz.errors import InputError
from churnviz.formatting import format_quantity
from churnviz.retention.campaigns.worklists import TeamCapacity
from churnviz.retention.planning.scenario import Action, Scenario
from churnviz.retention.presets import ACTIONS
from churnviz.workspace.actor import get_actor, override_actor
from churnviz.workspace.assignments import read_members, read_outcomes
from churnviz.workspace.audit import AuditAction, append_event
from churnviz.workspace.consent import record_opt_outs
from churnviz.workspace.run import Run
from churnviz.workspace.store import read_store, write_store

_MAX_NAME_LENGTH = 80

CampaignEvent = Literal["created", "imported", "exported", "added outcomes", "withdrew"]


class Campaign(BaseModel):
    """A campaign's frozen metadata. `load_members` returns its clients."""

    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    origin: Literal["drawn", "imported"]
    source: str
    """A description of the plan, filters or file that it came from."""
    dataset_id: str
    dataset_name: str
    run_id: str
    as_of: int
    rule: ChurnRule
    risk_source: str
    scenario: Scenario
    """The assumptions at creation. An imported campaign takes only action names from it."""
    actions: tuple[tuple[str, str], ...]
    """The key and name of each action in use."""
    start: int
    last_start: int
    """Differs from `start` where clients have their own dates."""
    stop: int
    treated: int
    held_out: int
    whole_groups: bool
    """Whether any randomisation unit has several clients."""
    seed: int | None = None
    cooldown_days: int = 0
    """Applied again by each export. Campaigns of format 1 did not store theirs."""
    exclusions: tuple[tuple[str, int], ...] = ()
    notes: tuple[str, ...] = ()
    withdrawn: bool = False
    capacity: TeamCapacity | None = None
    """If set, the members have `agent`, `due_at` and `client_value`."""
    branches: tuple[str, ...] = ()
    """The branches that its creator was limited to. Empty for all."""
    is_partial: bool = Field(False, exclude=True)
    """Set by a scoped workspace, where the campaign may have members that it does not show."""

    @classmethod
    def from_run(cls, run: Run, members: pd.DataFrame, **fields: Any) -> Self:
        """Create a campaign, deriving the fields that `run` and `members` determine."""
        run.require_approved()
        return cls(
            id=secrets.token_hex(8),
            dataset_id=run.dataset_id,
            dataset_name=run.manifest.about.name,
            run_id=run.id,
            branches=run.branches,
            as_of=run.manifest.as_of,
            rule=run.manifest.rule,
            risk_source=run.risk_source,
            start=int(members["start"].min()),
            last_start=int(members["start"].max()),
            stop=int(members["stop"].max()),
            treated=int(members["treated"].sum()),
            held_out=int((~members["treated"]).sum()),
            whole_groups=bool(members["unit"].duplicated().any()),
            **fields,
        )

    @property
    def network_actions(self) -> list[str]:
        return [
            key
            for key in dict(self.actions)
            if (a := self.find_action(key)) and is_network_action(a)
        ]

    def require_not_withdrawn(self) -> None:
        if self.withdrawn:
            raise InputError(f"The campaign '{self.name}' was withdrawn.")

    def find_action(self, key: str) -> Action | None:
        """Return the action `key`, or None if only an imported file names it."""
        return next((action for action in self.scenario.actions if action.key == key), None)


def is_network_action(action: Action) -> bool:
    """Return whether `action`, or the default action with its key, targets the network.

    A referral bonus still acts through contacts when it is sent to a custom list.
    """
    return action.targets_network or any(a.targets_network for a in ACTIONS if a.key == action.key)


def list_campaigns(
    workspace: Path, *, dataset_id: str | None = None, include_withdrawn: bool = False
) -> list[Campaign]:
    """Return campaigns newest first, of every data set unless `dataset_id` is given."""
    query = """SELECT json_set(facts, '$.dataset_id', dataset_id),
            id IN (SELECT campaign FROM campaign_log WHERE did = 'withdrew')
        FROM campaigns WHERE dataset_id = coalesce(?, dataset_id) ORDER BY rowid DESC"""
    with read_store(Path(workspace)) as store:
        rows = store.execute(query, (dataset_id,)).fetchall()
    return [
        Campaign.model_validate_json(metadata).model_copy(update={"withdrawn": bool(is_withdrawn)})
        for metadata, is_withdrawn in rows
        if include_withdrawn or not is_withdrawn
    ]


def find_campaign(workspace: Path, name: str) -> Campaign:
    campaigns = list_campaigns(workspace, include_withdrawn=True)
    for campaign in campaigns:
        if campaign.name.casefold() == name.strip().casefold():
            return campaign
    names = ", ".join(f"'{campaign.name}'" for campaign in campaigns[:10])
    hint = f"There are: {names}." if campaigns else "It has none yet."
    raise InputError(f"There is no campaign '{name}' in {workspace}. {hint}")


def load_members(
    workspace: Path, campaign: Campaign, columns: list[str] | None = None
) -> pd.DataFrame:
    """Return one row per client, in rank order.

    Columns: `client_id`; `treated`; `action` (for the holdout, the action it would have had, or
    blank if it is the control for all actions); `start` and `stop` of the treatment period; the
    randomisation's `unit`, `stratum` and `chance` (holdout probability); and, blank where unknown,
    `cost`, `risk`, `saved` (simulated), `reasons`, `branch` and `annual_value`.
    """
    with read_store(workspace) as store:
        return read_members(store, campaign.id, columns)


def load_outcomes(workspace: Path, campaign: Campaign) -> pd.DataFrame:
    """Return `summarize_attempts` of the campaign. `reached` and `accepted` are 1, 0 or NaN."""
    with read_store(workspace) as store:
        return read_outcomes(store, campaign.id)


def read_campaign_log(workspace: Path, campaign: Campaign) -> list[dict[str, str]]:
    """Return `time` (UTC), `who`, `did` and `detail` of each entry, oldest first."""
    query = "SELECT time, who, did, detail FROM campaign_log WHERE campaign = ? ORDER BY rowid"
    with read_store(workspace) as store:
        return [dict(row) for row in store.execute(query, (campaign.id,))]


def list_dependent_campaigns(workspace: Path, run_id: str) -> list[str]:
    """Return the names of the campaigns, except withdrawn ones, created on run `run_id`."""
    return [campaign.name for campaign in list_campaigns(workspace) if campaign.run_id == run_id]


def withdraw_campaign(workspace: Path, campaign: Campaign, actor: str | None, reason: str) -> None:
    """Mark an unsent campaign as withdrawn. Its clients are released and its record is kept."""
    with open_repository(workspace) as repository:
        repository.log_event(campaign, actor, "withdrew", reason)
        repository.record_change(campaign, actor, "changed", "withdrawn")


@contextmanager
def open_repository(workspace: Path) -> Iterator[CampaignRepository]:
    """Open a write transaction. Writers are serialised, so reads in the block stay valid."""
    with write_store(workspace) as store:
        yield CampaignRepository(store)


class CampaignRepository:
    def __init__(self, store: sqlite3.Connection) -> None:
        self._store = store

    def validate_new_name(self, name: str) -> str:
        name = name.strip()
        if not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable():
            raise InputError(
                f"A campaign needs a name of 1 to {_MAX_NAME_LENGTH} printable characters."
            )
        name_rows = self._store.execute("SELECT name FROM campaigns")
        if name.casefold() in {row[0].casefold() for row in name_rows}:
            raise InputError(f"There is already a campaign '{name}'. Choose another name.")
        return name

    def add_campaign(self, campaign: Campaign, clients: pd.DataFrame, actor: str | None) -> None:
        metadata = campaign.model_dump_json(exclude={"dataset_id"})
        row = campaign.id, campaign.name, metadata, campaign.dataset_id
        self._store.execute("INSERT INTO campaigns VALUES (?, ?, ?, ?)", row)
        self._store.execute(
            "INSERT INTO campaign_members VALUES (?, ?)", _serialize_table(campaign, clients)
        )
        detail = f"{campaign.treated:,} to contact, {campaign.held_out:,} held out"
        event: CampaignEvent = "created" if campaign.origin == "drawn" else "imported"
        self.log_event(campaign, actor, event, detail)
        self.record_change(
            campaign, actor, "created", f"{event} on run {campaign.run_id}: {detail}"
        )

    def add_outcomes(
        self,
        campaign: Campaign,
        table: pd.DataFrame,
        opted_out_ids: pd.Series,
        actor: str | None,
        detail: str,
    ) -> None:
        self.log_event(campaign, actor, "added outcomes", detail)
        self.record_change(
            campaign, actor, "changed", f"added {format_quantity(len(table), 'outcome')}"
        )
        if len(table):
            row = _serialize_table(campaign, table)
            self._store.execute("INSERT INTO campaign_outcomes VALUES (?, ?)", row)
        with override_actor(actor):
            record_opt_outs(
                self._store,
                campaign.dataset_id,
                opted_out_ids,
                effective_at=campaign.stop,
                source=f"outcomes of the campaign {campaign.name}",
            )

    def log_event(
        self, campaign: Campaign, actor: str | None, event: CampaignEvent, detail: str
    ) -> None:
        """Append to the campaign log. `actor` defaults to `get_actor()`."""
        query = "SELECT 1 FROM campaign_log WHERE campaign = ? AND did = 'withdrew'"
        if self._store.execute(query, (campaign.id,)).fetchone():
            raise InputError(f"The campaign '{campaign.name}' was withdrawn.")
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        entry = campaign.id, now, actor or get_actor(), event, detail
        self._store.execute("INSERT INTO campaign_log VALUES (?, ?, ?, ?, ?)", entry)

    def record_change(
        self, campaign: Campaign, actor: str | None, action: AuditAction, detail: str
    ) -> None:
        """Append to the audit log. Unlike the campaign log's, `detail` must not be free text."""
        with override_actor(actor):
            append_event(self._store, action, f"campaign {campaign.id}", detail)


def _serialize_table(campaign: Campaign, table: pd.DataFrame) -> tuple[str, bytes]:
    return campaign.id, table.to_parquet(index=False, compression="zstd")
