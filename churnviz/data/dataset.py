"""The validated tables that every stage reads, and their point-in-time views."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from churnviz.data import snapshots, tenure
from churnviz.data.accounts import create_empty_accounts, truncate_accounts
from churnviz.data.consent import create_empty_consent_table, read_consent_table
from churnviz.data.date_columns import hide_future_dates
from churnviz.data.feed.gaps import FeedGap, find_gaps, impute_gap
from churnviz.data.memory_map import iter_chunks, map_table, save_mappable_table
from churnviz.data.metadata import DatasetMetadata
from churnviz.data.rule import GRACE_DAYS, ChurnRule, RuleKind, RuleOverrides
from churnviz.data.rule_inference import get_schedule, infer_rule
from churnviz.data.schema import BUILT_IN_SCHEMAS, LINKS, TRANSACTIONS, TableSchema
from churnviz.data.tenure import TenureInterval, is_account_change, is_churn_reason
from churnviz.data.timestamps import ALWAYS, DAY, NEVER
lazy from churnviz.data.activity import iter_activity_by_partition

_NON_EVENT_TABLES = ("nodes", "closures", "products", "shocks", "attributes", "outside_scores")
_get_type_adapter = cache(TypeAdapter)


@dataclass(frozen=True, eq=False)
class Dataset:
    """All data known strictly before `end`.

    Nodes and products are indexed in order of (`first_seen`, id), and events are sorted by time and
    then by their other columns. An earlier view is therefore a prefix of each table, and an index
    is the same in every view, regardless of later data and of the row order in a file. Times are
    int64 seconds, with `NEVER` for what has not happened. An absent table is empty.
    """

    nodes: pd.DataFrame
    """Row i is node i: `id` (text), `first_seen` (`ALWAYS` for a listed client with no joining
    date), `enrolled_at` (first seen in clients, accounts or transactions), `off_network_at` (first
    flagged off-network in links), `joined_at` (as given, else `ALWAYS`), `do_not_contact` (the
    latest statement, regardless of the cutoff). Only with an undated churn flag beside dated
    tables: `flagged_at` (the data's last second for a flagged client, who is then not at risk)."""
    closures: pd.DataFrame
    """One row each time that a node was left without an account, sorted by node and time: `node`,
    `closed_at`, `reported_at`, `reopened_at`, `reason` ("" if none). `tenures` interprets them."""
    events: dict[TableSchema, pd.DataFrame]
    """The event tables: `TRANSACTIONS`, `LINKS`, then the declared tables that have rows, among
    them any snapshots."""
    products: pd.DataFrame
    """Row i is product i: `id`, `first_seen`, and `apr`, `risk_level`, `liquidity` as floats."""
    shocks: pd.DataFrame
    """`time`, `name`, `kind`, `size` (float, NaN if not given), `products` (a list of ids)."""
    attributes: pd.DataFrame
    """`node`, `valid_from` (`ALWAYS` if undated), then the other columns of the clients table,
    each float64, text or `DATE_DTYPE`, among them any `assets`, `annual_value` and `branch`. Sorted
    by date."""
    outside_scores: pd.DataFrame
    """Scores of the user's existing model: `node`, `time`, `risk`."""
    end: int
    rule: ChurnRule
    overrides: RuleOverrides = field(default_factory=RuleOverrides)
    metadata: DatasetMetadata = field(default_factory=DatasetMetadata)
    consent: pd.DataFrame = field(default_factory=create_empty_consent_table)
    """The export's consent statements, regardless of the cutoff: see `data.consent`."""
    accounts: pd.DataFrame = field(default_factory=create_empty_accounts)
    """One row for each account and holder, sorted by `opened_at` (`ALWAYS` if undated): the columns
    of `ACCOUNT_DTYPES`, then the user's others, typed as in `attributes`. `closed_at` is `NEVER`
    and `reason` is blank until the closure is known."""

    @property
    def transactions(self) -> pd.DataFrame:
        """`node` (int32), `time`, `product` (int32, -1 for none), `amount` (float64, 0 where the
        data has no amounts), `filled` (the amount is an estimate), `automatic` (not activity)."""
        return self.events[TRANSACTIONS]

    @property
    def links(self) -> pd.DataFrame:
        """`source`, `target` (int32), `time`, `kind` (int16), `weight` (float32, by default 1)."""
        return self.events[LINKS]

    @property
    def snapshots(self) -> pd.DataFrame | None:
        """The rows of the schema with `is_snapshot`, which may have the `OUTCOME_COLUMNS` too."""
        return next((rows for schema, rows in self.events.items() if schema.is_snapshot), None)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by the stem of its file."""
        events = {schema.view_name: rows for schema, rows in self.events.items()}
        return {name: getattr(self, name) for name in _NON_EVENT_TABLES} | events

    @property
    def activity_times(self) -> list[np.ndarray]:
        """The sorted times that define the data's span: the `time` column of each non-empty table
        with `defines_span`, or else the joining and closing dates."""
        if self.metadata.is_dated_by_tenures:
            closed_at = self.closures["closed_at"].to_numpy()
            times = np.concatenate([self.nodes["joined_at"], closed_at])
            # Exports often omit the clients who left before some date.
            first = closed_at.min() - 31 * DAY if len(closed_at) else ALWAYS
            times = np.sort(times[(times > first) & (times < self.end)])
            return [times] if len(times) else []
        has_built_in = len(self.transactions) + len(self.links) > 0
        tables = (rows for s, rows in self.events.items() if s.defines_span(has_built_in))
        return [rows["time"].to_numpy() for rows in tables if len(rows)]

    def replace_events(self, schema: TableSchema, rows: pd.DataFrame) -> Self:
        """Return a copy with `rows` as the event table of `schema`."""
        return replace(self, events=self.events | {schema: rows})

    def copy_with(self, **changes: ChurnRule | DatasetMetadata) -> Self:
        """Return a copy with another `rule` or `metadata`, and the same cache of closures."""
        data = replace(self, **changes)  # type: ignore[arg-type]
        vars(data)["_closures_by_rule"] = self._closures_by_rule
        return data

    def before(self, cutoff: int) -> Self:
        """Return a view of the data known strictly before `cutoff`, with the same churn rule."""
        if cutoff > self.end:
            raise ValueError(f"cutoff {cutoff} is after the data's end, {self.end}.")
        nodes = _slice_before(self.nodes, "first_seen", cutoff)

        def hide_future(times: pd.Series, default: int = NEVER) -> np.ndarray:
            return np.where(times.to_numpy() >= cutoff, default, times.to_numpy())

        nodes = nodes.assign(
            joined_at=hide_future(nodes["joined_at"], ALWAYS),
            enrolled_at=hide_future(nodes["enrolled_at"]),
            off_network_at=hide_future(nodes["off_network_at"]),
        )

        def truncate_closures(rows: pd.DataFrame) -> pd.DataFrame:
            reported_at, node = rows["reported_at"].to_numpy(), rows["node"].to_numpy()
            rows = _filter_rows(rows, (reported_at < cutoff) & (node < len(nodes)))
            return rows.assign(reopened_at=hide_future(rows["reopened_at"])).reset_index(drop=True)

        def hide_dates(rows: pd.DataFrame) -> pd.DataFrame:
            return hide_future_dates(rows, cutoff, self.metadata.advance_dates)

        accounts = truncate_accounts(self.accounts, cutoff, self.overrides.delay_days * DAY)
        attributes = _slice_before(self.attributes, "valid_from", cutoff)
        is_enrolled = np.append(nodes["enrolled_at"].to_numpy() < NEVER, False)
        attributes = _filter_rows(
            attributes, is_enrolled.take(attributes["node"].to_numpy(), mode="clip")
        )
        # A score dated at `cutoff` is a forecast for the period that starts there.
        outside_scores = _slice_before(self.outside_scores, "time", cutoff + 1)
        events = {s: _slice_before(rows, "time", cutoff) for s, rows in self.events.items()}
        for schema, rows in events.items():
            # Its rows register no node, so they can precede `first_seen`.
            if not schema.enrols_clients:
                events[schema] = _filter_rows(rows, rows[schema.key].to_numpy() < len(nodes))
            if schema.dates:
                events[schema] = hide_dates(events[schema])
        view = replace(
            self,
            nodes=nodes,
            closures=truncate_closures(self.closures),
            accounts=hide_dates(accounts),
            events=events,
            products=_slice_before(self.products, "first_seen", cutoff),
            shocks=_slice_before(self.shocks, "time", cutoff),
            attributes=hide_dates(attributes),
            outside_scores=_filter_rows(
                outside_scores, outside_scores["node"].to_numpy() < len(nodes)
            ),
            end=cutoff,
        )
        if self.rule.kind == "inactivity" and "tenures" in vars(self):
            vars(view)["tenures"] = self.tenures.truncate_at(cutoff)  # Saves sorting every event.
        if self.rule.snapshot_rule:  # Likewise, every snapshot.
            vars(view)["rule_closures"] = truncate_closures(self.rule_closures)
            if "_first_snapshot_times" in vars(self):  # `tenures` drops those from `cutoff` on.
                vars(view)["_first_snapshot_times"] = self._first_snapshot_times[: len(nodes)]
        return view

    def truncate_as_of(self, cutoff: int) -> Self:
        """Return the data as if exported at `cutoff`, with the rule's defaults inferred again."""
        view = self.before(cutoff)
        view = view.copy_with(rule=infer_rule(view))
        return view.copy_with(metadata=replace(view.metadata, gaps=view._find_gaps()))

    def _find_gaps(self) -> list[FeedGap]:
        tables = [(s.name, rows["time"], s.enrols_clients) for s, rows in self.events.items()]
        if self.rule.name == "closure":
            tables.append(("closures", self.closures["closed_at"].sort_values(), True))
        return [
            gap
            for name, times, affects_labels in tables
            for gap in find_gaps(name, times.to_numpy(), self.end, affects_labels)
            if gap.stop > self.start
        ]

    def impute_gaps(self) -> Self:
        """Return the data for features, in which no gap of a table reads as inactivity."""
        events = dict(self.events)
        for gap in self.metadata.gaps:
            for schema in (schema for schema in events if schema.name == gap.table):
                events[schema] = impute_gap(events[schema], gap, self.end)
        return replace(self, events=events) if self.metadata.gaps else self

    def get_schedule(self, kind: RuleKind) -> tuple[int, bool]:
        """Return the days between the dates on which the outcome of a `kind` rule can change,
        and whether events, or under the closure rule closures, cluster on a day of the month."""
        return get_schedule(self, kind)

    def count_daily_events(self) -> np.ndarray:
        """Return the number of rows in the activity tables on each day from `start`."""
        edges = np.arange(self.start, self.end + DAY, DAY)
        counts = (np.diff(times.searchsorted(edges)) for times in self.activity_times)
        return sum(counts, np.zeros(len(edges) - 1, np.int64))

    @property
    def grace_days(self) -> int:
        """Unless the user sets another value, one missing snapshot is an exit."""
        is_default = self.overrides.grace_days == GRACE_DAYS
        return 0 if self.rule.snapshot_rule and is_default else self.overrides.grace_days

    @cached_property
    def _closures_by_rule(self) -> dict[str, pd.DataFrame]:
        return {}

    @cached_property
    def _first_snapshot_times(self) -> np.ndarray:
        assert self.snapshots is not None
        return snapshots.get_first_times(self.snapshots, len(self.nodes))

    @cached_property
    def rule_closures(self) -> pd.DataFrame:
        """The closures that the rule reads: `closures`, or those that the snapshots imply."""
        if not self.rule.snapshot_rule or self.snapshots is None:
            return self.closures
        if (name := self.rule.snapshot_rule) not in self._closures_by_rule:
            self._closures_by_rule[name] = snapshots.derive_closures(self.snapshots, name)
        derived = self._closures_by_rule[name]
        stated = self.attributes.reindex(columns=["node", "reason"]).dropna()
        reasons = stated.drop_duplicates("node", keep="last").set_index("node")["reason"]
        non_churn_reasons = self.overrides.non_churn_reasons
        return snapshots.add_non_churn_ends(derived, self.closures, reasons, non_churn_reasons)

    @cached_property
    def churn_closures(self) -> pd.DataFrame:
        """The closures that are neither a change of account nor for a non-churn reason."""
        closures = self.rule_closures[~is_account_change(self.rule_closures, self.grace_days)]
        return closures[is_churn_reason(closures["reason"], self.overrides.non_churn_reasons)]

    @cached_property
    def tenures(self) -> TenureInterval:
        """The intervals that the churn rule yields."""
        arguments = (
            self.rule_closures,
            self.rule,
            replace(self.overrides, grace_days=self.grace_days),
        )
        if self.rule.snapshot_rule and self.snapshots is not None:
            intervals = tenure.build_closure_intervals(self._first_snapshot_times, *arguments)
        elif self.rule.kind == "closure":
            column = "enrolled_at" if self.metadata.has_client_table else "first_seen"
            intervals = tenure.build_closure_intervals(self.nodes[column].to_numpy(), *arguments)
        else:
            intervals = TenureInterval.concatenate(
                tenure.build_activity_intervals(node, time, *arguments)
                for node, time in iter_activity_by_partition(self.impute_gaps())
            )
        return intervals.truncate_at(self.end)

    @cached_property
    def start(self) -> int:
        """The midnight at or before the first of `activity_times`. If that is a monthly snapshot,
        the start of its month."""
        first = int(min((times[0] for times in self.activity_times), default=self.end))
        if self.snapshots is not None and list(self.snapshots["time"][:1]) == [first]:
            first = snapshots.get_period_start(first)
        return first // DAY * DAY

    @cached_property
    def is_client(self) -> np.ndarray:
        """For each node, whether it is a client and not an outsider."""
        is_enrolled = self.nodes["enrolled_at"].to_numpy() < NEVER
        if self.metadata.has_client_table:
            return is_enrolled
        return is_enrolled | (self.nodes["off_network_at"].to_numpy() == NEVER)

    def get_latest_attributes(self) -> pd.DataFrame:
        """Return each node's latest attribute row, indexed by node; NaN where it has none."""
        rows = np.full(len(self.nodes), -1)
        np.maximum.at(rows, self.attributes["node"].to_numpy(), np.arange(len(self.attributes)))
        latest = self.attributes.take(rows[rows >= 0]).set_index("node")
        return latest.drop(columns="valid_from").reindex(pd.RangeIndex(len(self.nodes)))

    def save(self, directory: Path, *, mapped: bool = False) -> None:
        """Write to `directory`. `mapped` files are larger, but processes share one copy."""
        directory.mkdir(parents=True)
        tables = self.tables | {"tenures": self.tenures.to_frame(), "consent": self.consent}
        tables["accounts"] = self.accounts
        for name, table in tables.items():
            if name in ("nodes", "products"):
                table = table.rename_axis(name.removesuffix("s")).reset_index()
            if mapped:
                save_mappable_table(table, directory / f"{name}.arrow")
            else:
                _write_parquet(table, directory / f"{name}.parquet")
        document = {
            "start": self.start,
            "end": self.end,
            "declared_schemas": [schema for schema in self.events if schema.is_declared],
            "rule": self.rule,
            "choice": self.overrides,
            "about": self.metadata,
        }
        (directory / "dataset.json").write_text(json.dumps(document, default=asdict))

    @classmethod
    def open(cls, directory: Path, *, mapped: bool = False) -> Self:
        document = json.loads((directory / "dataset.json").read_bytes())

        def read_table(name: str) -> pd.DataFrame:
            if mapped:
                return map_table(directory / f"{name}.arrow")
            return pd.read_parquet(directory / f"{name}.parquet")

        is_format_1 = not mapped and not (directory / "closures.parquet").exists()
        names = [name for name in _NON_EVENT_TABLES if name != "closures" or not is_format_1]
        tables = {name: read_table(name) for name in names}
        if is_format_1:
            tables["closures"] = tenure.convert_format_1_closures(tables["nodes"])
            del tables["nodes"]["closed_at"], tables["nodes"]["closure_known_at"]
        if mapped or (directory / "accounts.parquet").exists():
            tables["accounts"] = read_table("accounts")
        del tables["nodes"]["node"], tables["products"]["product"]
        data = cls(
            **tables,
            events={schema: read_table(schema.view_name) for schema in read_schemas(directory)},
            end=document["end"],
            rule=ChurnRule(**document["rule"]),
            overrides=_get_type_adapter(RuleOverrides).validate_python(document["choice"]),
            metadata=_get_type_adapter(DatasetMetadata).validate_python(document["about"]),
            consent=read_table("consent") if mapped else read_consent_table(directory),
        )
        if not is_format_1:
            vars(data)["tenures"] = TenureInterval.from_frame(read_table("tenures"))
        return data


def build_is_client_expression(has_client_table: bool) -> str:
    """Return `Dataset.is_client` as a SQL predicate over `nodes`."""
    is_enrolled = f"enrolled_at < {NEVER}"
    return (
        f"({is_enrolled})" if has_client_table else f"({is_enrolled} or off_network_at == {NEVER})"
    )


def read_schemas(directory: Path) -> tuple[TableSchema, ...]:
    """Return the schemas of the event tables of the Dataset that is saved in `directory`."""
    declared = json.loads((directory / "dataset.json").read_bytes()).get("declared_schemas", [])
    return (*BUILT_IN_SCHEMAS, *_get_type_adapter(list[TableSchema]).validate_python(declared))


def get_activity(data: Dataset, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the node and the time of each activity event in [start, stop)."""
    nodes, times = zip(*iter_activity(data, start, stop), strict=True)
    return np.concatenate(nodes), np.concatenate(times)


def iter_activity(data: Dataset, start: int, stop: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the result of `get_activity` in chunks."""
    for schema, rows in data.events.items():
        if schema.is_activity:
            yield from map(schema.select_activity, iter_chunks(slice_events(rows, start, stop)))


def slice_events(events: pd.DataFrame, start: int, stop: int) -> pd.DataFrame:
    """Return the rows of `events`, which is sorted by time, in [start, stop)."""
    start_index, stop_index = np.searchsorted(events["time"].to_numpy(), [start, stop])
    return events.iloc[start_index:stop_index]


def _write_parquet(table: pd.DataFrame, file: Path) -> None:
    # A dictionary of a row group's nodes or times would mostly be built and then discarded.
    encoded = table.columns.difference(["id", "node", "source", "target", "time"])
    table.to_parquet(file, index=False, row_group_size=131_072, use_dictionary=list(encoded))


def _filter_rows(table: pd.DataFrame, mask: np.ndarray) -> pd.DataFrame:
    """Return `table[mask]`, without a copy if `mask` keeps every row."""
    return table if mask.all() else table[mask]


def _slice_before(table: pd.DataFrame, column: str, cutoff: int) -> pd.DataFrame:
    return table.iloc[: int(np.searchsorted(table[column].to_numpy(), cutoff))]
