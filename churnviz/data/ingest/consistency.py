"""Consistency checks between the tables, and against the churn rule."""

from itertools import combinations

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.ingest.id_index import find_ids
from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.ingest.typed_tables import TypedTables
from churnviz.data.rule_inference import count_exits_by_rule
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings
from churnviz.data.timestamps import format_iso_date
from churnviz.errors import InputError
from churnviz.formatting import format_quantity

_NULL_LIKE_IDS = ["NULL", "null", "nan", "NaN", "None", "\\N", "#N/A"]


def reject_mismatched_ids(columns: dict[str, pd.Series]) -> None:
    """Raise if two tables have no client id in common, which would split each client."""
    ids = {table: rows.cat.categories for table, rows in columns.items() if len(rows)}
    for left, right in combinations(ids, 2):
        # If there are transactions, every link source may be an outsider.
        is_optional = right == "links" and "transactions" in ids
        is_large = min(len(ids[left]), len(ids[right])) >= 20
        if is_large and not is_optional and (find_ids(ids[left], ids[right]) < 0).all():
            raise InputError(
                f"The client ids of {left} and of {right} do not match: one has "
                f"{quote_value(ids[left][0])} and the other {quote_value(ids[right][0])}. Export "
                "both with the same ids and the same prefix."
            )


def check_closures(
    data: Dataset, typed_tables: TypedTables, settings: DatasetSettings, warn_if_late: bool
) -> None:
    tables = typed_tables.tables
    has_closed_at = any("closed_at" in tables.get(name, ()) for name in ("clients", "accounts"))
    if settings.churn.rule == "closure" and not has_closed_at:
        raise InputError(
            "The closure rule needs a closed_at column in clients or accounts. Add or map one, or "
            f'set rule = "inactivity" in {SETTINGS_FILE}.'
        )
    is_late = data.closures["reported_at"] >= data.end
    if warn_if_late and is_late.any():
        typed_tables.report.add_warning(
            f"{format_quantity(is_late.sum(), 'closure')} dated or reported after the last event, "
            f"and so not yet known on {format_iso_date(data.end)}: those clients are still scored."
        )


def check_rule_tables(data: Dataset) -> None:
    """Raise if `data` lacks what its rule reads."""
    name, snapshots = data.rule.name, data.snapshots
    if name == "inactivity" and data.metadata.is_dated_by_tenures:
        raise InputError(
            f'The inactivity rule needs events. Add some, or set rule = "closure" in '
            f"{SETTINGS_FILE}."
        )
    if not data.rule.snapshot_rule:
        return
    if snapshots is None or (name == "flag" and "churned" not in snapshots):
        column = ", and a churned column that is set from the period of the exit" * (name == "flag")
        raise InputError(
            f"The {name} rule needs a snapshots table with client_id and time{column}. Add or map "
            f"one under [snapshots] in {SETTINGS_FILE}, or choose another rule."
        )
    last_stop = int(snapshots["time"].iloc[-1]) + 1
    if data.end >= data.rule.calendar.shift(last_stop):
        raise InputError(
            f"The snapshots end on {format_iso_date(last_stop - 1)}, so they do not show who has "
            f"left by {format_iso_date(data.end)}. Add the newer snapshots, or use the as-of date "
            f"{format_iso_date(last_stop)}."
        )


def report_ignored_closures(data: Dataset, report: IngestReport) -> None:
    if not data.overrides.kind and data.rule.kind != "closure" and len(data.churn_closures):
        report.add_warning(
            f"With only {format_quantity(len(data.churn_closures), 'closure')} in the data, churn "
            "is defined by inactivity. To count closures instead, choose the closure rule."
        )


def report_rule_conflicts(data: Dataset, report: IngestReport) -> None:
    """Warn if the rule was not set, and another table would give a different number of exits."""
    if data.overrides.kind or data.snapshots is None or data.rule.kind != "closure":
        return
    counts = count_exits_by_rule(data)
    count = counts.pop(data.rule.name)
    for name, other_count in counts.items():
        if other_count and abs(other_count - count) > max(0.2 * count, 10):
            report.add_warning(
                f"The {data.rule.name} rule is used, and gives {format_quantity(count, 'exit')}. "
                f"The {name} rule gives {other_count:,}. If that is churn here, set "
                f'rule = "{name}" under [churn] in {SETTINGS_FILE}.'
            )


def report_activity_defaults(
    data: Dataset, settings: DatasetSettings, report: IngestReport
) -> None:
    """Under the inactivity rule, name each event table that is no activity only by default."""
    for schema in data.events if data.rule.kind == "inactivity" else ():
        if schema.name not in settings.events or schema.is_activity:
            continue
        if settings.events[schema.name][0].is_activity is None:
            report.add_warning(
                f"A row of {schema.name} is not activity, so a client with only those has left. If "
                f"it is, set is_activity = true under [events.{schema.name}] in {SETTINGS_FILE}."
            )


def get_unlisted_mask(data: Dataset) -> np.ndarray:
    """Return a mask of the nodes that have events but no row in the clients table, if it exists."""
    is_unlisted = np.zeros(len(data.nodes), bool)
    if data.metadata.has_client_table:
        for schema, rows in data.events.items():
            for column in schema.node_columns:
                is_unlisted[rows[column]] = True
        is_unlisted[data.attributes["node"]] = False
    return is_unlisted


def report_id_warnings(data: Dataset, report: IngestReport) -> None:
    ids, is_unlisted = data.nodes["id"], get_unlisted_mask(data)
    for mask, treatment in (
        (is_unlisted & data.is_client, "counted as clients, with no attributes"),
        (is_unlisted & ~data.is_client, "counted as outsiders, who are never scored"),
    ):
        if mask.any():
            report.add_warning(
                f"{format_quantity(mask.sum(), 'id')} with events but not in clients, such as "
                f"{quote_value(ids[mask].iloc[0])}: {treatment}."
            )
    shock_products = {name for names in data.shocks["products"] for name in names}
    if unknown_products := shock_products - set(data.products["id"]):
        example = quote_value(min(unknown_products))
        report.add_warning(f"Shocks name products that are in no table, such as {example}.")
    for client_id in ids[ids.isin(_NULL_LIKE_IDS)]:
        report.add_warning(
            f"{quote_value(client_id)} is taken as an id. If it means none, list it in guest_ids."
        )
