"""Selects the columns of the user's tables that the models read, and records why others are not."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.date_columns import is_date_column, is_known_in_advance, to_float_seconds
from churnviz.data.input_tables import to_snake_case
from churnviz.data.schema import TableSchema
from churnviz.data.timestamps import NEVER
from churnviz.features import exclusions
from churnviz.features.leaks.maturity import find_immaturity, find_lookahead
from churnviz.features.leaks.screen import LeakScreen
from churnviz.features.table_spec import ACCOUNTS, EventFeatureSpec, TableColumns

MAX_COLUMN_COUNT = 60
MAX_FLAT_COLUMN_COUNT = 300
"""A flat table has no other features."""
_ACCOUNT_KEYS = ["node", "opened_at", "closed_at", "reason"]
_ACCOUNT_TERMS = ("product", "ends_at", "monthly_value")
"""The data format defines these as known from the account's opening."""

type ColumnScreen = Callable[[str], str | None]


class ColumnChooser:
    """Each `choose_` method adds the columns that it rejects to `left_out`."""

    def __init__(self, view: Dataset, leak_reasons: Mapping[str, str]) -> None:
        """`leak_reasons` are exclusions found elsewhere, by the names that `left_out` uses."""
        self._view, self._leak_reasons = view, leak_reasons
        self._screen = LeakScreen(view)
        self.left_out: dict[str, str] = {}

    @cached_property
    def dated_client_columns(self) -> list[str]:
        """The client columns that vary within a client. The others are treated as undated."""
        rows = self._view.attributes
        node, any_row = rows["node"].to_numpy(), np.zeros(len(self._view.nodes), np.int64)
        any_row[node] = np.arange(len(rows))

        def is_changing(name: str) -> bool:
            codes = pd.factorize(rows[name])[0]
            return bool((codes != codes[any_row][node]).any())

        is_unique = np.array_equal(any_row[node], np.arange(len(rows)))
        return (
            [] if is_unique else [*filter(is_changing, rows.columns.drop(["node", "valid_from"]))]
        )

    def choose_client_columns(self) -> TableColumns:
        view, dated = self._view, self.dated_client_columns
        latest = view.get_latest_attributes()
        rows = view.attributes.dropna(axis="columns", how="all")
        dated_screen = self._screen.screen_dated(view.attributes, "valid_from")

        def screen_column(name: str) -> str | None:
            if name in dated:
                return dated_screen.screen_column(name)
            return self._screen.screen_undated(name, latest[name])

        names = [name for name in latest if name in rows]
        # A flat table's assets and value are no more undated than its other columns.
        undated = ({*names} - {*dated} if not view.rule.is_undated else set()) | {"reason"}
        return self._choose_columns("", rows[names], undated, screen_column)

    def choose_event_columns(self, schema: TableSchema) -> EventFeatureSpec:
        rows = self._view.events[schema]
        dated_screen = self._screen.screen_dated(rows, "time")

        def screen_column(name: str) -> str | None:
            if reason := dated_screen.screen_column(name):
                return reason
            if name in schema.dates:
                return None
            if schema.is_snapshot:
                return find_lookahead(rows[name], rows["time"].to_numpy())
            return find_immaturity(name, rows[name])

        names = [*schema.measures, *schema.categories, *schema.dates]
        columns = self._choose_columns(f"{schema.name}.", rows[names], set(), screen_column)
        for name, is_scheduled in columns.dates.items():
            if not is_scheduled and (to_float_seconds(rows[name]) > rows["time"]).mean() > 0.01:
                self.left_out[f"{schema.name}.{name}"] = (
                    "it is written after its row's date. Each of its dates counts as an event of "
                    "its own, once it has passed"
                )
        return EventFeatureSpec(
            name=schema.name,
            is_activity=schema.is_activity,
            is_snapshot=schema.is_snapshot,
            has_extended_features=True,
            **dict(columns),
        )

    def choose_account_columns(self) -> TableColumns | None:
        """Return None if the accounts add nothing to the tenures and the transactions."""
        view = self._view
        rows = view.accounts.drop(columns=_ACCOUNT_KEYS).dropna(axis="columns", how="all")
        if view.accounts.empty or ({*rows} <= {"product"} and len(view.transactions)):
            return None
        # An export overwrites an account's row, so its other columns are as undated as a client's.
        latest = view.accounts.drop_duplicates("node", keep="last").set_index("node")
        latest = latest.reindex(view.nodes.index)

        def screen_column(name: str) -> str | None:
            if name in _ACCOUNT_TERMS and not _is_erased_at_closure(view.accounts, name):
                return None
            return self._screen.screen_undated(name, latest[name])

        return self._choose_columns(f"{ACCOUNTS}.", rows, set(rows), screen_column)

    def _choose_columns(
        self, prefix: str, rows: pd.DataFrame, undated: set[str], screen_column: ColumnScreen
    ) -> TableColumns:
        view, columns = self._view, TableColumns()
        allowed = view.metadata.allowed_features
        max_count = MAX_FLAT_COLUMN_COUNT if view.rule.is_undated else MAX_COLUMN_COUNT
        for column, values in rows.items():
            name = str(column)
            is_allowed = name in allowed or to_snake_case(prefix + name) in allowed
            is_text = not pd.api.types.is_float_dtype(values) and not is_date_column(values)
            levels = exclusions.get_common_levels(values) if is_text else []
            reason = exclusions.get_exclusion_reason(name, values, name not in undated, is_allowed)
            if not reason and not is_allowed:
                reason = self._leak_reasons.get(prefix + name)
                if not reason and not view.rule.is_undated:
                    reason = screen_column(name)
            if not reason and is_text:
                reason = exclusions.get_text_exclusion_reason(values, levels, view.nodes["id"])
            if not reason and len(columns.column_names) >= max_count:
                reason = f"the models read the first {max_count} usable columns"
            if reason:
                self.left_out[prefix + name] = reason
            elif is_text:
                columns.levels[name] = levels
            elif is_date_column(values):
                columns.dates[name] = is_known_in_advance(name, view.metadata.advance_dates)
            else:
                columns.measures.append(name)
        return columns


def _is_erased_at_closure(accounts: pd.DataFrame, name: str) -> bool:
    """Return whether `name` is blank or 0 in nearly all closed accounts, and few open ones."""
    values, is_closed = accounts[name], accounts["closed_at"] < NEVER
    is_erased = values.isna() | (values == 0 if name == "monthly_value" else False)
    return is_erased[is_closed].mean() > 0.9 > 2 * is_erased[~is_closed].mean()
