"""Freezes what the results of finished campaigns need, before an erasure removes clients' data."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.cohort import list_measurable_campaigns, load_cohort
from churnviz.retention.campaigns.erased_members import FROZEN_COLUMN, FrozenObservation
from churnviz.retention.campaigns.member_values import create_absence_lookup
from churnviz.retention.campaigns.realized_value import HORIZONS
from churnviz.retention.campaigns.valuation import freeze_valuation
from churnviz.workspace.assignments import read_members
from churnviz.workspace.run import Run
from churnviz.workspace.runs import read_default_run
from churnviz.workspace.store import write_store


def freeze_run_valuation(run: Run) -> None:
    if campaigns := list_measurable_campaigns(run):
        freeze_valuation(run, campaigns)


def freeze_members(workspace: Path, dataset_id: str, client_ids: list[str]) -> None:
    """Store a `FrozenObservation` for each of `client_ids` whose churn window has finished."""
    for campaign in records.list_campaigns(workspace, dataset_id=dataset_id):
        members = records.load_members(workspace, campaign, ["client_id"])
        if not members["client_id"].isin(client_ids).any():
            continue
        observe = partial(_observe_members, campaign=campaign, client_ids=client_ids)
        texts = read_default_run(workspace, dataset_id, observe)
        if not texts:
            continue
        with write_store(workspace) as store:
            members = read_members(store, campaign.id, None)
            frozen = members.get(FROZEN_COLUMN, pd.Series(None, members.index, "str"))
            members[FROZEN_COLUMN] = frozen.fillna(members["client_id"].map(texts).astype("str"))
            content = members.to_parquet(index=False, compression="zstd")
            query = "UPDATE campaign_members SET parquet = ? WHERE campaign = ?"
            store.execute(query, (content, campaign.id))


def _observe_members(run: Run, campaign: records.Campaign, client_ids: list[str]) -> dict[str, str]:
    rows = load_cohort(run, campaign).rows
    rows = rows[rows["client_id"].isin(client_ids) & rows["finished"]]
    if rows.empty:
        return {}
    months = np.arange(1, 2 * max(HORIZONS) + 1) / 2
    absences = np.column_stack([*map(create_absence_lookup(run, rows), months.tolist())])
    rows = rows.astype({"risk": np.float64, "annual_value": np.float64})
    rows["absent_months"] = [months[mask].tolist() for mask in absences]
    return {
        row["client_id"]: FrozenObservation.model_validate(row).model_dump_json()
        for row in rows.to_dict("records")
    }
