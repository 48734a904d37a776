"""The closures of the clients and accounts tables, each with the reopening that ends it."""

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset, get_activity
from churnviz.data.ingest.clients import fill_start_times, get_listing_times, get_report_times
from churnviz.data.ingest.report import IngestReport
from churnviz.data.tenure import NEVER_STARTED, create_closures, is_churn_reason
from churnviz.data.timestamps import DAY, NEVER
from churnviz.formatting import format_quantity

MAX_UNSTARTED_DAYS = 2


def build_closures(
    data: Dataset, clients: pd.DataFrame, accounts: pd.DataFrame, report: IngestReport
) -> pd.DataFrame:
    """Return `Dataset.closures`, with those reported after `data.end`. Both tables have `node`."""
    delay = data.overrides.delay_days * DAY
    accounts = accounts[["node", "closed_at"]].assign(
        opened_at=fill_start_times(accounts["opened_at"]), reason=accounts["reason"].astype("str")
    )
    accounts = _mark_unstarted_accounts(data, accounts, report)
    columns = ["node", "joined_at", "valid_from", "closed_at", "closure_known_at", "reason"]
    # Monthly rows mostly repeat one joining date, and state no closure.
    node, joined_at = clients["node"].to_numpy(), clients["joined_at"].to_numpy()
    first_joining = np.full(len(data.nodes), NEVER)
    np.minimum.at(first_joining, node, joined_at)
    has_rejoined = np.zeros(len(data.nodes), bool)
    has_rejoined[node[joined_at > first_joining[node]]] = True
    is_relevant = has_rejoined[node] | (clients["closed_at"] < NEVER)
    is_relevant |= clients["reason"].notna() if "reason" in clients else False
    clients = clients[is_relevant].reindex(columns=columns).astype({"reason": "str"})
    clients["listed_at"] = get_listing_times(clients)
    closed = clients[clients["closed_at"] < NEVER]
    is_reversed = closed["closed_at"] < fill_start_times(closed["joined_at"])
    if count := closed["node"][is_reversed].nunique():
        subject = format_quantity(count, "client")
        report.add_warning(f"{subject} closed before joining: check those dates.")
    closed = closed.assign(reported_at=get_report_times(closed, delay))
    gaps = _find_account_gaps(accounts)
    gaps["reported_at"] = np.maximum(gaps["closed_at"] + delay, gaps["opened_at"])

    columns = ["node", "closed_at", "reported_at", "reason"]
    rows = pd.concat([gaps[columns], closed[columns]]).sort_values("closed_at", ignore_index=True)
    rows = pd.merge_asof(
        rows,
        _find_reopenings(clients, accounts),
        left_on="closed_at",
        right_on="opened_at",
        by="node",
        direction="forward",
        allow_exact_matches=False,
    )
    rows["reopened_at"] = rows["reopened_at"].fillna(NEVER).astype(np.int64)
    # The clients table may give the reason for a final closure that only the accounts date.
    latest = clients.dropna(subset="reason").sort_values("listed_at")
    latest = latest[latest["closed_at"] == NEVER].drop_duplicates("node", keep="last")
    reasons = pd.concat([rows, latest[["node", "reason"]].assign(reopened_at=NEVER)])
    reasons = reasons.dropna(subset="reason").sort_values("reason")
    is_churn = is_churn_reason(reasons["reason"], data.overrides.non_churn_reasons)
    keys = ["node", "reopened_at"]
    reasons = reasons.iloc[np.argsort(is_churn, kind="stable")].drop_duplicates(keys)
    rows = rows.drop(columns="reason").merge(reasons[[*keys, "reason"]], how="left")
    return create_closures(**dict(rows.drop(columns="opened_at").fillna({"reason": ""})))


def _mark_unstarted_accounts(
    data: Dataset, accounts: pd.DataFrame, report: IngestReport
) -> pd.DataFrame:
    """Give accounts that closed at once, without activity of their holder, `NEVER_STARTED`."""
    duration = accounts["closed_at"] - accounts["opened_at"]
    is_short_lived = (duration <= MAX_UNSTARTED_DAYS * DAY) & (accounts["closed_at"] < data.end)
    if not is_short_lived.any():
        return accounts
    short = accounts[is_short_lived]
    node, time = get_activity(data, data.start, data.end)
    is_holder = np.isin(node, short["node"])
    span = (data.end - data.start) // DAY + 3

    def create_keys(nodes: np.ndarray | pd.Series, times: np.ndarray | pd.Series) -> np.ndarray:
        day = np.clip((np.asarray(times) - data.start) // DAY + 1, 0, span - 1)
        return np.asarray(nodes, np.int64) * span + day

    active_days = np.sort(create_keys(node[is_holder], time[is_holder]))
    opened, closed = (create_keys(short["node"], short[n]) for n in ("opened_at", "closed_at"))
    is_unused = active_days.searchsorted(opened) >= active_days.searchsorted(closed, "right")
    is_unstarted = pd.Series(is_unused, short.index).reindex(accounts.index, fill_value=False)
    if is_unstarted.any():
        report.add_warning(
            f"{format_quantity(is_unstarted.sum(), 'account')} closed within {MAX_UNSTARTED_DAYS} "
            "days of opening, without activity: counted as never started, and not as churn."
        )
    # After a used account, an unstarted one must neither move the exit nor be a reactivation.
    first_opening = accounts["opened_at"].mask(is_unstarted, NEVER).groupby(accounts["node"])
    is_ignored = is_unstarted & (accounts["opened_at"] >= first_opening.transform("min"))
    return accounts.assign(reason=accounts["reason"].mask(is_unstarted, NEVER_STARTED))[~is_ignored]


def _find_account_gaps(accounts: pd.DataFrame) -> pd.DataFrame:
    """Return the accounts whose closure left their holder without an open account."""
    accounts = accounts.sort_values(["node", "opened_at"], ignore_index=True)
    covered_until = accounts.groupby("node")["closed_at"].cummax()
    is_first = accounts["node"].diff() != 0
    is_first |= accounts["opened_at"] > covered_until.shift(fill_value=NEVER)
    last_closure = accounts.groupby(is_first.cumsum())["closed_at"].transform("max")
    return accounts[(accounts["closed_at"] == last_closure) & (last_closure < NEVER)]


def _find_reopenings(clients: pd.DataFrame, accounts: pd.DataFrame) -> pd.DataFrame:
    """Return each `opened_at` and `joined_at` after a node's first, and when it became visible."""
    joinings = clients.loc[clients["joined_at"] < NEVER, ["node", "joined_at", "listed_at"]]
    joinings.columns = ["node", "opened_at", "reopened_at"]
    openings = accounts[["node", "opened_at"]].assign(reopened_at=accounts["opened_at"])
    later = (
        rows[rows["opened_at"] > rows.groupby("node")["opened_at"].transform("min")]
        for rows in (openings, joinings)
    )
    # Nullable, because the join would otherwise turn `NEVER` into a float.
    table = pd.concat(later).astype({"reopened_at": "Int64"})
    return table.sort_values(["opened_at", "reopened_at"]).drop_duplicates(["node", "opened_at"])
