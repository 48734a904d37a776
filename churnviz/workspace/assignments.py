"""Read campaign assignments for suppression and training. `retention.campaigns` writes them."""

import io
import sqlite3
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from churnviz.data.rule import ChurnRule
from churnviz.workspace.client_ids import is_member
from churnviz.workspace.run import Run
from churnviz.workspace.store import read_store

_COLUMN_TYPES = {
    "campaign_id": "str",
    "client_id": "str",
    "treated": "bool",
    "start": "int64",
    "live_until": "int64",
    "is_unreached": "bool",
}


ATTEMPT_TYPES = {
    "client_id": "str",
    "reached": "float64",
    "accepted": "float64",
    "cost": "float64",
    "outcome": "str",
    "agent": "str",
    "contacted_at": "float64",
    "note": "str",
    "attempt_count": "float64",
}


class _CampaignDates(BaseModel):
    """The fields of a stored campaign that bound its members' dates."""

    rule: ChurnRule
    last_start: int
    stop: int


def compute_live_until(members: pd.DataFrame, rule: ChurnRule) -> pd.Series:
    """Return, for each member, the time at which the action and the churn window have ended."""
    return members["stop"].clip(lower=rule.calendar.shift(members["start"].to_numpy()))


def list_active_campaigns(
    store: sqlite3.Connection, dataset_id: str | None = None
) -> list[sqlite3.Row]:
    """Return `id`, `dataset_id` and the JSON of each campaign that was not withdrawn."""
    query = """SELECT id, dataset_id, facts FROM campaigns
        WHERE dataset_id = coalesce(?, dataset_id)
          AND id NOT IN (SELECT campaign FROM campaign_log WHERE did = 'withdrew')"""
    return store.execute(query, (dataset_id,)).fetchall()


def read_assignments(run: Run, live_after: int) -> pd.DataFrame:
    """Return one row for each member of the data set's campaigns that end after `live_after`."""
    tables = [pd.DataFrame(columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)]
    dataset_id = run.dataset_id
    with read_store(run.workspace) as store:
        for campaign_id, _, campaign_json in list_active_campaigns(store, dataset_id):
            dates = _CampaignDates.model_validate_json(campaign_json)
            last_member = pd.DataFrame({"start": [dates.last_start], "stop": [dates.stop]})
            if compute_live_until(last_member, dates.rule).item() <= live_after:
                continue
            members = read_members(store, campaign_id, ["client_id", "treated", "start", "stop"])
            unreached_ids = read_outcomes(store, campaign_id).query("reached == 0").index
            members = members.assign(
                campaign_id=campaign_id,
                live_until=compute_live_until(members, dates.rule),
                is_unreached=is_member(members["client_id"], unreached_ids),
            )
            tables.append(members[list(_COLUMN_TYPES)])
    return pd.concat(tables, ignore_index=True)


def read_members(
    store: sqlite3.Connection, campaign_id: str, columns: list[str] | None
) -> pd.DataFrame:
    query = "SELECT parquet FROM campaign_members WHERE campaign = ?"
    [content] = store.execute(query, (campaign_id,)).fetchone()
    return pd.read_parquet(io.BytesIO(content), columns=columns)


def read_attempts(store: sqlite3.Connection, campaign_id: str) -> pd.DataFrame:
    """Return the `ATTEMPT_TYPES` columns of every import, numbered by `batch`.

    A dated attempt that a later import repeats is returned once.
    """
    query = "SELECT parquet FROM campaign_outcomes WHERE campaign = ? ORDER BY rowid"
    tables = [pd.read_parquet(io.BytesIO(row[0])) for row in store.execute(query, (campaign_id,))]
    rows = pd.concat(
        [
            table.reindex(columns=list(ATTEMPT_TYPES)).astype(ATTEMPT_TYPES).assign(batch=batch)
            for batch, table in enumerate(tables or [pd.DataFrame()])
        ],
        ignore_index=True,
    )
    groups = rows.groupby(["client_id", "contacted_at", "outcome"], dropna=False, sort=False)
    is_latest, is_undated = (
        rows["batch"] == groups["batch"].transform("max"),
        rows["contacted_at"].isna(),
    )
    # Undated imports override each other, so only a client's latest one counts its attempts.
    latest_undated = rows["batch"].where(is_undated).groupby(rows["client_id"]).transform("max")
    is_overridden = is_undated & (rows["batch"] < latest_undated)
    rows["attempt_count"] = rows["attempt_count"].fillna(1).mask(is_overridden, 0)
    return rows[is_latest | is_undated]


def summarize_attempts(attempts: pd.DataFrame) -> pd.DataFrame:
    """Return each client's outcome, indexed by `client_id`.

    Dated attempts accumulate: their costs add up, and the last that reached the client decides.
    Undated rows, and that result, override those of earlier imports value by value.
    """
    is_dated = attempts["contacted_at"].notna()
    dated = attempts[is_dated].assign(is_reached=attempts["reached"][is_dated].eq(1))
    groups = dated.sort_values(["is_reached", "contacted_at", "batch"]).groupby("client_id")
    merged = groups.last().assign(cost=groups["cost"].sum(min_count=1), batch=groups["batch"].max())
    rows = pd.concat([merged.reset_index(), attempts[~is_dated]]).sort_values(
        "batch", kind="stable"
    )
    columns = ["reached", "accepted", "cost", "outcome", "agent", "note"]
    return rows.groupby("client_id", sort=False)[columns].last()


def read_outcomes(store: sqlite3.Connection, campaign_id: str) -> pd.DataFrame:
    return summarize_attempts(read_attempts(store, campaign_id))


def get_campaign_revision(workspace: Path) -> tuple[int, str | None]:
    """Return a value that changes with every campaign, outcome and withdrawal, for cache keys."""
    query = "SELECT count(*), max(time) FROM campaign_log WHERE did != 'exported'"
    with read_store(workspace) as store:
        entry_count, last_time = store.execute(query).fetchone()
    return entry_count, last_time
