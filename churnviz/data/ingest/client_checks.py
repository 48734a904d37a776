"""Compares the listed clients with their events: guest ids, placeholder dates, deleted leavers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.data.ingest.id_index import find_ids, get_codes
from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.memory_map import count_values, iter_chunks
from churnviz.data.question import AmbiguousInputError
from churnviz.data.rule import is_exit_record
from churnviz.data.schema import TableSchema
from churnviz.data.settings import DatasetSettings
from churnviz.data.timestamps import ALWAYS, DAY, NEVER, format_iso_date, to_seconds
from churnviz.formatting import format_quantity

_GUEST_PATTERN = (
    r"(?i)\W*(guest|gast|anon|anonym(ous)?|unknown|walk.?in|withheld)(.?(customer|user))?\W*"
)
_PLACEHOLDER_PATTERN = (
    r"(?i)[a-z]{0,4}-?(0+|9{4,})|-\d|-9+|nan?|n/a|#n/a|null|none|undefined|cash|\\n|\W+"
)
_MIN_CLIENT_COUNT = 10


@dataclass(frozen=True, eq=False)
class ClientTables:
    events: dict[TableSchema, pd.DataFrame]
    clients: pd.DataFrame
    accounts: pd.DataFrame

    def drop_ids(self, ids: list[str], reason: str, report: IngestReport) -> ClientTables:
        """Return the tables without the rows of the clients `ids`. Links are kept."""

        def filter_rows(table: str, rows: pd.DataFrame) -> pd.DataFrame:
            if "client_id" not in rows or not (is_dropped := rows["client_id"].isin(ids)).any():
                return rows
            example = f"such as {quote_value(rows['client_id'][is_dropped].iloc[0])}"
            report.record_rejected(table, reason, is_dropped.sum(), example)
            return rows[~is_dropped]

        events = {schema: filter_rows(schema.name, rows) for schema, rows in self.events.items()}
        clients = filter_rows("clients", self.clients)
        return ClientTables(events, clients, filter_rows("accounts", self.accounts))


def screen_clients(
    tables: ClientTables,
    delisted_ids: pd.Index,
    end: int,
    settings: DatasetSettings,
    report: IngestReport,
) -> ClientTables:
    """Return `tables` without guests and placeholder dates. Raise where that needs a decision.

    `delisted_ids` are in an older file of the clients table, and not in the newest.
    """
    activity = _summarize_activity(tables.events)
    guest_ids = settings.guest_ids if settings.guest_ids is not None else _find_guests(activity)
    if guest_ids:
        report.guest_ids.update(guest_ids)
        tables = tables.drop_ids(guest_ids, "a guest id that many people share", report)
        activity = activity.drop(guest_ids, errors="ignore")
    clients = _replace_import_days(tables.clients, "joined_at", activity, report)
    accounts = _replace_import_days(tables.accounts, "opened_at", activity, report)
    clients = _clear_null_closures(clients, "joined_at", activity, end, settings)
    accounts = _clear_null_closures(accounts, "opened_at", activity, end, settings)
    tables = ClientTables(tables.events, clients, accounts)
    if unlisted_ids := _find_deleted_leavers(tables, delisted_ids, activity, end, settings):
        return tables.drop_ids(unlisted_ids, "the client is no longer listed", report)
    return tables


def find_link_guests(links: pd.DataFrame, settings: DatasetSettings) -> list[str]:
    """Return the guest ids among the ends of `links`, such as `anonymous` for a withheld number."""
    if settings.guest_ids is not None:
        return settings.guest_ids
    ids = links["source"].cat.categories.append(links["target"].cat.categories)
    guests = list(ids[ids.str.fullmatch(_GUEST_PATTERN)].unique())
    return guests if guests and ids.nunique() > 2 * _MIN_CLIENT_COUNT else []


def _summarize_activity(events: dict[TableSchema, pd.DataFrame]) -> pd.DataFrame:
    """Return by id the `first` and `last` time of activity, and its row `count` outside links."""
    summaries = [pd.DataFrame(columns=["first", "last", "count"], dtype=np.int64)]
    for schema, rows in events.items():
        if not (schema.is_activity or schema.is_snapshot) or rows.empty:
            continue
        is_link = schema.counterpart == "client"
        key = "source" if is_link else "client_id"
        ids = rows[key].cat.categories
        first, last, count = (np.full(len(ids), value) for value in (NEVER, ALWAYS, 0))
        for chunk in iter_chunks(rows):
            mask = ~chunk["automatic"].to_numpy() if schema.automatic in rows else slice(None)
            codes, time = get_codes(chunk[key])[mask], chunk["time"].to_numpy()[mask]
            np.minimum.at(first, codes, time)
            np.maximum.at(last, codes, time)
            np.add.at(count, codes, int(not is_link))
        summary = pd.DataFrame({"first": first, "last": last, "count": count}, ids)
        summaries.append(summary[first < NEVER])
    if len(summaries) <= 2:
        return summaries[-1]
    grouped = pd.concat(summaries[1:]).groupby(level=0, sort=False)
    return grouped.agg({"first": "min", "last": "max", "count": "sum"})


def _find_guests(activity: pd.DataFrame) -> list[str]:
    """Return the ids that are named like a guest, or look like a null and outnumber all others."""
    counts = activity["count"][activity["count"] > 0]
    if len(counts) < 2 * _MIN_CLIENT_COUNT:
        return []
    guests = list(counts.index[counts.index.str.fullmatch(_GUEST_PATTERN)])
    top = counts.drop(guests).nlargest(2 * _MIN_CLIENT_COUNT)
    is_null = top.index.str.fullmatch(_PLACEHOLDER_PATTERN)
    lead = (top * is_null / max(5, top[~is_null].max())).fillna(0)
    guests += list(top.index[lead >= 3])
    top = top.drop(guests, errors="ignore")
    is_outlier = ((top >= 0.05 * counts.sum()) & (top >= 5 * top.shift(-1))) | (
        lead[top.index] >= 2
    )
    if is_outlier[:5].any():
        outliers = list(top.index[: np.flatnonzero(is_outlier[:5])[-1] + 1])
        raise AmbiguousInputError(
            f"The id {quote_value(outliers[0])} has {top.iloc[0] / counts.sum():.0%} of all "
            "events, far more than any ordinary client. It may be a guest id that many people "
            "share.",
            {
                "It is a guest id, not a client": {"guest_ids": guests + outliers},
                "It is one client": {"guest_ids": guests},
            },
        )
    return guests


def _get_activity_times(ids: pd.Series, times: pd.Series, default: int) -> np.ndarray:
    """Return the value of `times` for each of `ids`, or `default`."""
    indices = np.append(find_ids(times.index, ids.cat.categories), -1)
    return np.append(times.to_numpy(), default)[indices][get_codes(ids)]


def _replace_import_days(
    rows: pd.DataFrame, column: str, activity: pd.DataFrame, report: IngestReport
) -> pd.DataFrame:
    """Where many clients start on a day after their own events, start them at their first event."""
    start = rows[column].to_numpy()
    if len(rows) < _MIN_CLIENT_COUNT or (start == NEVER).all():
        return rows
    # Only a client's earliest start: a later one is another account, or a return.
    is_first = (start < NEVER) & (start == rows.groupby("client_id")[column].transform("min"))
    first_event = _get_activity_times(rows["client_id"], activity["first"], NEVER)
    is_closed_before = rows["closed_at"].to_numpy() < start
    is_late = pd.Series((first_event < start - 31 * DAY) | is_closed_before, rows.index)
    days = is_late[is_first].groupby(start[is_first] // DAY).agg(["size", "mean"])
    is_bulk = days["size"] >= max(_MIN_CLIENT_COUNT, 0.05 * is_first.sum())
    import_days = days.index[is_bulk & (days["mean"] >= 0.5)]
    if import_days.empty:
        return rows
    is_imported = is_first.to_numpy() & np.isin(start // DAY, import_days)
    report.add_warning(
        f"{column} is {format_iso_date(import_days[0] * DAY)} in "
        f"{format_quantity(is_imported.sum(), 'row')}, mostly long after the client's first event. "
        "It is taken as the day of an import, and those clients start with their first event."
    )
    earliest = np.minimum(start, first_event)
    earliest[rows["closed_at"].to_numpy() < earliest] = NEVER
    return rows.assign(**{column: np.where(is_imported, earliest, start)})


def _clear_null_closures(
    rows: pd.DataFrame, start: str, activity: pd.DataFrame, end: int, settings: DatasetSettings
) -> pd.DataFrame:
    """Blank the closures on `null_dates`. Raise if another date looks like "still open"."""
    null_days = [to_seconds(date) // DAY for date in settings.null_dates or []]
    closed_at = rows["closed_at"].mask((rows["closed_at"] // DAY).isin(null_days), NEVER)
    rows = rows.assign(closed_at=closed_at)
    if settings.null_dates == [] or (closed_at < end).sum() < _MIN_CLIENT_COUNT:
        return rows
    is_last = closed_at == closed_at.groupby(rows["client_id"]).transform("max")
    exits = rows[is_last & (closed_at < end)]
    counts = (exits["closed_at"] // DAY).value_counts()
    if counts.empty or counts.iloc[0] < max(_MIN_CLIENT_COUNT, 0.2 * len(exits)):
        return rows
    day = int(counts.index[0])
    exits = exits[exits["closed_at"] // DAY == day]
    is_active = _get_activity_times(exits["client_id"], activity["last"], ALWAYS) > (day + 31) * DAY
    is_reversed = (exits[start] > exits["closed_at"]) & (exits[start] < NEVER)
    if is_reversed.mean() >= 0.5:
        evidence = "most of them joined after it"
    elif is_active.mean() >= 0.5 and (closed_at >= end).mean() < 0.05:
        evidence = "most of them were active long after it"
    elif closed_at.max() // DAY == day and len(exits) >= 0.5 * len(rows) and day >= end // DAY - 3:
        evidence = "it is the end of the data, and no client is left"
    else:
        return rows
    date = format_iso_date(day * DAY)
    null_dates = [*map(str, settings.null_dates or []), date]
    raise AmbiguousInputError(
        f"closed_at is {date} in {format_quantity(len(exits), 'row')}, but {evidence}. The date "
        "may be a placeholder for clients who are still there.",
        {
            f"{date} means not closed": {"null_dates": null_dates},
            "Every closing date is real": {"null_dates": []},
        },
    )


def _find_deleted_leavers(
    tables: ClientTables,
    delisted_ids: pd.Index,
    activity: pd.DataFrame,
    end: int,
    settings: DatasetSettings,
) -> list[str]:
    """Return the ids to skip because they are not listed. Raise if they look like leavers."""

    def list_ids(stop: int) -> pd.Index:
        """Return the listed ids that have a row with `closed_at` before `stop`."""
        ids = pd.Index([], dtype="str")
        for rows in (tables.clients, tables.accounts):
            names, codes = rows["client_id"].cat.categories, get_codes(rows["client_id"])
            ids = ids.append(names[count_values(codes[rows["closed_at"] < stop], len(names)) > 0])
        return ids

    if settings.unlisted_clients == "keep" or (tables.clients.empty and tables.accounts.empty):
        return []
    ids, closed_ids = activity.index, list_ids(end).unique()
    is_closed, is_listed, is_delisted = (
        find_ids(other, ids) >= 0 for other in (closed_ids, list_ids(NEVER + 1), delisted_ids)
    )
    is_unlisted = ~is_closed & (is_delisted | (~is_listed & (activity["count"] > 0)))
    if settings.unlisted_clients == "skip":
        return list(ids[is_unlisted])
    rule = settings.churn.rule
    if not (rule == "closure" or (rule is None and is_exit_record(len(closed_ids), len(ids)))):
        return []
    last_event = activity["last"][is_unlisted]
    is_silent = last_event < activity["last"][is_listed & ~is_closed & ~is_unlisted].quantile(0.05)
    # Silent ids that are few beside the closures cannot move the churn rate much.
    if is_silent.sum() < max(5, 0.05 * len(closed_ids)) or is_silent.mean() < 0.3:
        return []
    raise AmbiguousInputError(
        f"{format_quantity(len(last_event), 'id')} with events, such as "
        f"{quote_value(is_silent.idxmax())}, are not in the latest list of clients, and "
        f"{is_silent.sum():,} of them have gone silent. If they were deleted when they left, they "
        "would count as staying and be scored. It is best to export them with their closing dates.",
        {
            "Leave them out, and their exits too": {"unlisted_clients": "skip"},
            "Define churn by inactivity, not by closing": {"churn": {"rule": "inactivity"}},
            "They are still clients": {"unlisted_clients": "keep"},
        },
    )
