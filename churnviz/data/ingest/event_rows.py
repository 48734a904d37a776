"""Selects the valid rows of each event table, and derives the as-of date from them."""

import numpy as np
import pandas as pd

from churnviz.data.ingest.client_checks import find_link_guests
from churnviz.data.ingest.clients import resolve_accounts
from churnviz.data.ingest.report import IngestReport
from churnviz.data.ingest.snapshot_rows import move_to_period_ends
from churnviz.data.ingest.time_span import (
    compute_event_span,
    compute_tenure_end,
    reject_late_as_of,
    trim_sparse_tail,
)
from churnviz.data.ingest.typed_tables import TypedTables
from churnviz.data.schema import BUILT_IN_SCHEMAS, LINKS, SNAPSHOTS, TableSchema
from churnviz.data.settings import DatasetSettings
from churnviz.data.spill import filter_table
from churnviz.data.timestamps import DAY, NEVER, format_iso_date
from churnviz.errors import InputError
from churnviz.formatting import format_quantity

_MAX_SNAPSHOT_LEAD = 4 * DAY
"""A snapshot this soon after the last event, as after a weekend, still sets the as-of date."""


def select_event_rows(
    typed: TypedTables, accounts: pd.DataFrame, settings: DatasetSettings, as_of: int | None
) -> tuple[dict[TableSchema, pd.DataFrame], int, int]:
    """Return the usable rows by schema, with ids still as text, the as-of date, and the date of
    the export, which can be later if `as_of` is given.

    Only tables with `defines_span` set the span. Otherwise a later export of another table would
    move the as-of date, and every client would appear inactive.
    """
    report, tables = typed.report, typed.tables
    events = {
        schema: tables[schema.name] if schema.name in tables else typed.get_table(schema.name)
        for schema in BUILT_IN_SCHEMAS
    }
    if typed.is_undated and as_of is not None:
        return events, as_of, as_of

    def has_past_rows(rows: pd.DataFrame) -> bool:
        return bool((rows["time"] < (as_of or NEVER)).any())

    has_built_in = any(map(has_past_rows, events.values()))
    for name in sorted(settings.events.keys() & tables.keys()):
        events[settings.get_schema(name, not has_built_in)] = tables[name]
    if SNAPSHOTS in tables:
        is_alone = not any(s.is_activity and has_past_rows(rows) for s, rows in events.items())
        schema = TableSchema(SNAPSHOTS, is_activity=is_alone, is_snapshot=True)
        events[schema] = move_to_period_ends(tables[SNAPSHOTS], as_of)

    def keep_rows(schema: TableSchema, mask: pd.Series, reason: str, example: str = "") -> None:
        if not mask.all():
            report.record_rejected(schema.name, reason, (~mask).sum(), example)
            events[schema] = filter_table(events[schema], mask)

    def get_activity_times() -> list[np.ndarray]:
        frames = (rows for schema, rows in events.items() if schema.defines_span(has_built_in))
        return [rows["time"].to_numpy() for rows in frames if len(rows)]

    all_times = get_activity_times()
    if as_of is not None:
        first_time = min((times.min() for times in all_times), default=None)
        if first_time is not None and first_time >= as_of:
            raise InputError(
                f"Nothing happened before the as-of date {format_iso_date(as_of)}: the first "
                f"event is on {format_iso_date(first_time)}."
            )
        for schema, rows in events.items():
            keep_rows(schema, rows["time"] < as_of, "on or after the as-of date")
    for schema, rows in events.items():
        events[schema] = resolve_accounts(schema, rows, accounts, report)
    if not get_activity_times():
        if any(schema.is_activity and schema.name in tables for schema in events):
            message = "There is no usable transaction or link"
            message += ", and no usable row of another event table." * (len(events) > 2) or "."
            raise InputError(" ".join([message, *report.notes]))
        clients = typed.get_table("clients")
        end = compute_tenure_end(clients, accounts, as_of, report)
        for schema, rows in events.items():
            keep_rows(schema, rows["time"] < end, "on or after the as-of date")
        return events, end, max(end, compute_tenure_end(clients, accounts, None, IngestReport()))

    start, stop = compute_event_span(get_activity_times())
    late_events = settings.late_events
    has_closures = any("closed_at" in tables.get(name, ()) for name in ("clients", "accounts"))
    if has_closures and not has_built_in and settings.churn.rule != "inactivity":
        # Events such as submissions may taper off, and here silence does not define churn.
        late_events = late_events or ("skip" if as_of is None else "keep")
    activity_span = start, trim_sparse_tail(get_activity_times(), stop, late_events)
    end = activity_span[1] if as_of is None else as_of
    for schema, rows in events.items():
        if schema.is_snapshot and as_of is None:
            stops = rows["time"].to_numpy() + 1
            end = int(stops[stops <= end + _MAX_SNAPSHOT_LEAD].max(initial=end))
    for schema in events:
        start, stop = activity_span
        if not schema.defines_span(has_built_in):
            keep_rows(schema, events[schema]["time"] < end, "on or after the as-of date")
            times = events[schema]["time"].to_numpy()
            start, stop = compute_event_span([times, *get_activity_times()])[0], end
        time = events[schema]["time"]
        in_span = (time >= start) & (time < stop)
        if not in_span.all():
            date = np.datetime64(int(time[~in_span].iloc[0]), "s").astype("M8[D]")
            keep_rows(schema, in_span, "a stray date, far from all the others", f"such as {date}")
    if as_of is not None:
        reject_late_as_of(get_activity_times(), as_of)
    guest_ids = find_link_guests(events[LINKS], settings)
    report.guest_ids.update(guest_ids)
    if hub_ids := [*settings.leave_out, *guest_ids]:
        is_kept = ~events[LINKS]["source"].isin(hub_ids)
        keep_rows(LINKS, is_kept, "from an id in leave_out, or a guest id")
        events[LINKS] = _redirect_hub_links(events[LINKS], hub_ids, report)
    return events, end, end if as_of is None else compute_event_span(all_times)[1]


def _redirect_hub_links(
    links: pd.DataFrame, hub_ids: list[str], report: IngestReport
) -> pd.DataFrame:
    """Turn links to `hub_ids` into self-loops, which count as activity but not as contacts."""
    is_to_hub = links["target"].isin(hub_ids)
    if not is_to_hub.any():
        return links
    report.add_warning(
        f"{format_quantity(is_to_hub.sum(), 'link')} to ids in leave_out, or to guest ids: "
        "activity, but no contact."
    )
    all_ids = links["source"].cat.categories.union(links["target"].cat.categories)
    source, target = (links[side].cat.set_categories(all_ids) for side in ("source", "target"))
    links = links.assign(target=target.mask(is_to_hub, source))
    if "target_off_network" in links:
        links["target_off_network"] &= ~is_to_hub
    return links
