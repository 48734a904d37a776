"""The columns and values that the models read, by name, so later data gives the same features."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pydantic import BaseModel

from churnviz.data.dataset import Dataset
from churnviz.data.memory_map import iter_chunks
from churnviz.data.schema import LINKS, TRANSACTIONS
from churnviz.errors import InputError
from churnviz.features.column_choice import ColumnChooser
from churnviz.features.table_spec import ACCOUNTS, EventFeatureSpec, TableColumns
from churnviz.graph.snapshot import REFERRAL_PATTERN

LINK_SLOT_COUNT = 4
PRODUCT_SLOT_COUNT = 12


class FeatureSpec(BaseModel):
    has_transactions: bool
    link_kinds: list[str]
    referral_pattern: str = "referr"
    """For `find_referral_kinds`. The default is what format 1 models were trained with."""
    products: list[str]
    """The most frequent products, which get one feature each. Empty if transactions have none."""
    has_shocks: bool
    history_start: int | None = None
    """The data's start, for the rhythm features. None if the models have none of those."""
    numbers: list[str] = []
    dated: list[str] = []
    """The columns in `numbers` that change over time."""
    levels: dict[str, list[str]] = {}
    """The common values of each text column."""
    dates: dict[str, bool] = {}
    """For each date column, whether it is known in advance."""
    left_out: dict[str, str] = {}
    """The exclusion reason of each unused client column, and `table.column` of other tables."""
    events: list[EventFeatureSpec] = []
    accounts: TableColumns | None = None

    @property
    def has_activity(self) -> bool:
        """Whether the models read any events of clients. Snapshots are no events."""
        has_declared = any(table.is_activity and not table.is_snapshot for table in self.events)
        return self.has_transactions or bool(self.link_kinds) or has_declared

    @property
    def client_columns(self) -> list[str]:
        return [*self.numbers, *self.levels, *self.dates]

    @property
    def used_names(self) -> list[str]:
        """The client columns, other tables and `table.column` of those that the models read."""
        tables: dict[str, TableColumns] = {spec.name: spec for spec in self.events}
        tables |= {ACCOUNTS: self.accounts} if self.accounts else {}
        names = self.client_columns
        for table, spec in tables.items():
            names += [table, *(f"{table}.{column}" for column in spec.column_names)]
        return [name for name in names if name not in self.left_out]

    def align_history_start(self, data: Dataset) -> FeatureSpec:
        """Return the spec for scoring `data`, which may be an export of a rolling window."""
        if self.history_start is None:
            return self
        return self.model_copy(update={"history_start": data.start})

    def require_event_tables(self, data: Dataset, run_id: str, remedy: str) -> None:
        """Raise InputError if `data` lacks a table or column that the run was trained with."""
        schemas = {schema.name: schema for schema, rows in data.events.items() if len(rows)}
        required = [TRANSACTIONS.name] if self.has_transactions else []
        required += [LINKS.name] if self.link_kinds else []
        message_prefix = f"Run {run_id} was trained with"
        for name in (*required, *(spec.name for spec in self.events)):
            if name not in schemas:
                raise InputError(f"{message_prefix} {name}, and this data has none. {remedy}")
        for spec in self.events:
            schema = schemas[spec.name]
            missing = [f"the measure '{n}'" for n in spec.measures if n not in schema.measures]
            missing += [f"the category '{n}'" for n in spec.levels if n not in schema.categories]
            missing += [f"the date '{n}'" for n in spec.dates if n not in schema.dates]
            if spec.is_activity != schema.is_activity:
                missing.append(f"is_activity = {str(spec.is_activity).lower()}")
            if missing:
                raise InputError(
                    f"{message_prefix} {missing[0]} in {spec.name}, which this data lacks. {remedy}"
                )
        if self.accounts:
            _require_accounts(self.accounts, data, message_prefix, remedy)


def choose_feature_spec(
    view: Dataset, leak_reasons: Mapping[str, str] | None = None
) -> FeatureSpec:
    """`leak_reasons` excludes further columns, by the names that `FeatureSpec.left_out` uses."""
    product_ids, chooser = list(view.products["id"]), ColumnChooser(view, leak_reasons or {})
    clients, accounts = chooser.choose_client_columns(), chooser.choose_account_columns()
    events = [chooser.choose_event_columns(schema) for schema in view.events if schema.is_declared]
    has_activity = len(view.transactions) + len(view.links) > 0 or any(
        table.is_activity and not table.is_snapshot for table in events
    )
    return FeatureSpec(
        has_transactions=len(view.transactions) > 0,
        link_kinds=_get_most_frequent(
            view.links, "kind", view.metadata.link_kinds, LINK_SLOT_COUNT
        ),
        products=_get_most_frequent(view.transactions, "product", product_ids, PRODUCT_SLOT_COUNT),
        referral_pattern=REFERRAL_PATTERN,
        has_shocks=len(view.shocks) > 0,
        history_start=view.start if has_activity else None,
        numbers=clients.measures,
        dated=[name for name in chooser.dated_client_columns if name in clients.measures],
        levels=clients.levels,
        dates=clients.dates,
        accounts=accounts,
        events=events,
        left_out=chooser.left_out,
    )


def _require_accounts(spec: TableColumns, data: Dataset, message_prefix: str, remedy: str) -> None:
    if data.accounts.empty:
        raise InputError(f"{message_prefix} {ACCOUNTS}, and this data has none. {remedy}")
    kinds = data.accounts.dropna(axis="columns", how="all").dtypes.map(lambda dtype: dtype.kind)
    for role, names, kind in (
        ("measure", spec.measures, "f"),
        ("category", spec.levels, "O"),
        ("date", spec.dates, "M"),
    ):
        for name in names:
            if kinds.get(name) != kind:
                raise InputError(
                    f"{message_prefix} the {role} '{name}' in {ACCOUNTS}, which this data lacks. "
                    f"{remedy}"
                )


def _get_most_frequent(
    table: pd.DataFrame, column: str, names: list[str], max_count: int
) -> list[str]:
    """`column` holds indices into `names`, or -1."""
    counts = np.zeros(len(names), np.int64)
    for rows in iter_chunks(table):
        counts += np.bincount(rows[column] + 1, minlength=len(names) + 1)[1:]
    return [names[code] for code in np.argsort(-counts, kind="stable")[:max_count] if counts[code]]
