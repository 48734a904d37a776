"""Dates the clients who have no `joined_at` by their first account."""

import numpy as np
import pandas as pd

from churnviz.data.ingest.clients import fill_start_times
from churnviz.data.ingest.report import IngestReport
from churnviz.data.schema import TableSchema
from churnviz.data.timestamps import ALWAYS, NEVER

_MIN_HOLDER_SHARE = 0.95
_MIN_PROSPECT_COUNT = 50


def date_clients_by_accounts(
    clients: pd.DataFrame,
    accounts: pd.DataFrame,
    events: dict[TableSchema, pd.DataFrame],
    report: IngestReport,
) -> pd.DataFrame:
    """Return `clients` with a blank `joined_at` as the first opening, or an earlier first event.

    Otherwise a client would be at risk of closing before having an account. Where nearly every
    active client has an account, many rows without an account or an event are prospects.
    """
    ids = clients["client_id"].astype("str")
    is_undated = (clients[["joined_at", "valid_from"]] == NEVER).all(axis="columns")
    is_undated = is_undated.groupby(ids).transform("all").astype(bool)
    if not is_undated.any() or (accounts["opened_at"] == NEVER).all():
        return clients
    opened_at = fill_start_times(accounts["opened_at"]).groupby(accounts["client_id"]).min()
    first_events = [
        rows["time"].groupby(rows["source" if "source" in rows else "client_id"]).min()
        for schema, rows in events.items()
        if schema.enrols_clients and len(rows)
    ]

    def get_times(times: pd.Series) -> np.ndarray:
        return np.append(times.to_numpy(), NEVER)[times.index.astype("str").get_indexer(ids)]

    opening = get_times(opened_at)
    activity = np.min([np.full(len(ids), NEVER), *map(get_times, first_events)], axis=0)
    start, closed_at = np.minimum(opening, activity), clients["closed_at"].to_numpy()
    is_dated = is_undated & (opening < NEVER) & (start > ALWAYS) & (start <= closed_at)
    is_active = activity < NEVER
    is_complete = (opening[is_active] < NEVER).sum() >= _MIN_HOLDER_SHARE * is_active.sum()
    is_prospect = is_undated & (start == NEVER) & (closed_at == NEVER)
    clients = clients.assign(joined_at=clients["joined_at"].mask(is_dated, start))
    if not is_complete or is_prospect.sum() < _MIN_PROSPECT_COUNT:
        return clients
    report.record_rejected("clients", "no account and no event yet", is_prospect.sum())
    return clients[~is_prospect]
