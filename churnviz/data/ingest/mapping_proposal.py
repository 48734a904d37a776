"""Proposes a file's table and column mapping, for the user to review."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.churn_names import CHURNED
from churnviz.data.ingest.churn_flags import find_flag_name
from churnviz.data.ingest.column_types import DATE_PATTERN
from churnviz.data.ingest.columns import SheetColumn, read_columns
from churnviz.data.ingest.header_synonyms import FILE_KEYWORDS, KNOWN_HEADERS, SYNONYMS
from churnviz.data.ingest.headers import get_mapped_keys
from churnviz.data.ingest.numbers import is_number
from churnviz.data.ingest.table_reader import CREDIT_TOKENS, DEBIT_TOKENS
from churnviz.data.ingest.times import parse_times
from churnviz.data.input_tables import INPUT_TABLES, normalize_header, to_snake_case
from churnviz.data.settings import FileMapping
from churnviz.data.sources.formats import open_sheets
from churnviz.data.sources.sheet import Sheet
from churnviz.data.timestamps import DAY, NEVER, to_seconds
from churnviz.errors import InputError

_SAMPLE_ROWS = 20_000
_DATE_WORD = re.compile(
    r"\d+|q[1-4]|(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)\d*|part|export|january|february"
    r"|march|april|june|july|august|september|october|november|december"
)


@dataclass(frozen=True)
class SheetSample:
    """The first rows of a sheet."""

    sheet: Sheet
    columns: list[SheetColumn]

    @classmethod
    def from_sheet(cls, sheet: Sheet) -> SheetSample:
        return cls(sheet, read_columns(sheet, list(range(len(sheet.headers))), _SAMPLE_ROWS)[0])

    def get_distinct_values(self, index: int) -> pd.Series:
        return self._distinct_values[index]

    @cached_property
    def _distinct_values(self) -> list[pd.Series]:
        texts = (column.distinct[0] for column in self.columns)
        return [values[values != ""].drop_duplicates() for values in texts]

    def get_head(self, row_count: int) -> list[list[str]]:
        """Return the first `row_count` cells of each column, as text."""
        heads = (SheetColumn("", "", c.cells[:row_count], ()).distinct for c in self.columns)
        return [values.iloc[codes].tolist() for values, codes in heads]

    def get_column_key(self, index: int) -> str | int:
        """Return a column's header if it is unique and usable, else its 1-based position."""
        header = self.sheet.headers[index]
        is_usable = header not in ("", str(index + 1)) and self.sheet.headers.count(header) == 1
        return header if is_usable else index + 1


def sample_sheets(file: Path, name: str, mapping: FileMapping) -> list[SheetSample]:
    sheets = open_sheets(file, name, mapping, KNOWN_HEADERS | get_mapped_keys(mapping) - {""})
    return list(map(SheetSample.from_sheet, sheets))


def get_event_table_name(file_name: str) -> str:
    """Return the name of the event table in a file: `Tickets 2025-03.csv` holds `tickets`."""
    stem = re.sub(r"(\.[A-Za-z]\w{1,6}){1,2}$", "", file_name.split("/")[-1])
    stem = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d{4})", "_", stem)
    stem = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    words = [word for word in to_snake_case(stem).split("_") if not _DATE_WORD.fullmatch(word)]
    return re.sub(r"^[\d_]+", "", "_".join(words))[:50] or "records"


def propose_mappings(file: Path, name: str) -> list[tuple[str | None, FileMapping, SheetSample]]:
    """Return the table (None if none matches), mapping and sample of each sheet of `file`."""
    mapping = FileMapping(file=[name])
    samples = sample_sheets(file, name, mapping)
    headers = pd.Series(samples[0].sheet.headers, dtype="str")
    if file.suffix.lower() != ".parquet" and is_number(headers).mean() > 0.5:
        mapping = FileMapping(file=[name], header=False)
        samples = sample_sheets(file, name, mapping)
    proposals = []
    for sample in samples:
        table = _infer_table(sample)
        proposal = mapping.model_copy(update={"sheet": sample.sheet.title})
        if table is not None:
            proposal = propose_columns(proposal, table, sample)
        proposals.append((table, proposal, sample))
    return proposals


def propose_columns(mapping: FileMapping, table: str, sample: SheetSample) -> FileMapping:
    """Return a copy of `mapping` with the likeliest columns for `table`."""
    positions = _match_columns(sample, table)
    columns = {
        column: sample.get_column_key(index)
        for column, index in positions.items()
        if normalize_header(sample.sheet.headers[index]) != normalize_header(column)
        or column == "direction"
    }
    changes: dict[str, object] = {"columns": columns, "automatic": {}, "debits": [], "kind": None}
    changes |= {"measures": [], "categories": [], "dates": [], "is_activity": None}
    if table == "links" and "kind" not in positions:
        sheet_name = to_snake_case(sample.sheet.name)
        kinds = ("referral", "call", "sms", "transfer")
        changes["kind"] = next((kind for kind in kinds if kind in sheet_name), None)
    return mapping.model_copy(update=changes)


def _match_columns(sample: SheetSample, table: str) -> dict[str, int]:
    keys = [normalize_header(header) for header in sample.sheet.headers]
    kinds = FileMapping().get_layout(table).columns
    own_keys = {column: normalize_header(column) for column in kinds}
    positions = {column: keys.index(key) for column, key in own_keys.items() if key in keys}
    positions.pop("direction", None)
    for column, kind in kinds.items():
        candidates = [keys.index(name) for name in SYNONYMS.get(column, ()) if name in keys]
        if kind == "number":
            candidates += [i for i, key in enumerate(keys) if key.startswith(own_keys[column])]
        if column == "time":
            candidates += [i for i, key in enumerate(keys) if "date" in key or "time" in key]
            candidates += [i for i in range(len(keys)) if _has_date_text(sample, i)]
        for index in candidates:
            if index not in positions.values() and _matches_kind(sample, index, kind):
                positions.setdefault(column, index)
    if table == "accounts" and "client_id" in positions and "id" in keys:
        positions.setdefault("account_id", keys.index("id"))
    if table == "snapshots" and CHURNED not in positions:
        names = [to_snake_case(header) for header in sample.sheet.headers]
        with suppress(InputError):  # The reader asks which of several columns it is.
            if flag_name := find_flag_name(table, dict(zip(names, sample.columns, strict=True))):
                positions[CHURNED] = names.index(flag_name)
    if table == "clients" and "client_id" not in positions and "id" in keys:
        positions["client_id"] = keys.index("id")
    if "time" in kinds and "time" not in positions and not KNOWN_HEADERS.intersection(keys):
        time_columns = [i for i, column in enumerate(sample.columns) if _has_recent_times(column)]
        others = [index for index in range(len(keys)) if index not in time_columns[:1]]
        if time_columns and table == "links" and len(others) >= 2:
            positions = {"source": others[0], "target": others[1], "time": time_columns[0]}
    if table == "transactions":
        pairs = [{"quantity", "price"}, {"debit", "credit"}]
        complete = [
            pair for pair in pairs if pair <= positions.keys() and "amount" not in positions
        ]
        unused = set().union(*(pair for pair in pairs if pair not in complete[:1]))
        positions = {column: index for column, index in positions.items() if column not in unused}
        debits, credits = set(DEBIT_TOKENS), set(CREDIT_TOKENS)
        for index in range(len(keys)):
            tokens = set(sample.get_distinct_values(index)[:10].str.lower())
            if tokens & debits and tokens & credits and tokens <= debits | credits:
                positions["direction"] = index
    return positions


def _matches_kind(sample: SheetSample, index: int, kind: str) -> bool:
    """Return whether a column could be of `kind`. A churn flag must not match a closing date."""
    values = sample.get_distinct_values(index)[:200]
    if kind == "number":
        return values.empty or is_number(values).mean() > 0.5
    is_date = values.str.contains(r"\d.*\d.*\d") | values.str.fullmatch(DATE_PATTERN)
    return kind != "time" or values.empty or is_date.mean() > 0.5


def _has_date_text(sample: SheetSample, index: int) -> bool:
    values = sample.get_distinct_values(index)[:200]
    return not values.empty and values.str.fullmatch(DATE_PATTERN).mean() > 0.9


def _has_recent_times(column: SheetColumn) -> bool:
    try:
        times = parse_times(column, FileMapping(), lambda: True)
    except InputError:
        return False
    return bool((times < NEVER).any() and np.median(times) > to_seconds("1990-01-01"))


def _infer_table(sample: SheetSample) -> str | None:
    """Return a standard table, the name of an event table, or None."""
    positions = {table: _match_columns(sample, table) for table in INPUT_TABLES}
    candidates = {
        table
        for table, layout in INPUT_TABLES.items()
        if all(positions[table].keys() & set(group) for group in layout.required)
    }
    file_name = sample.sheet.title or Path(sample.sheet.name).name
    name, keys = get_event_table_name(file_name), list(map(normalize_header, sample.sheet.headers))
    if name in candidates:
        return name
    events, clients, accounts = (positions[t] for t in ("transactions", "clients", "accounts"))
    named = [t for t, words in FILE_KEYWORDS.items() if any(w in file_name.lower() for w in words)]
    has_amount = bool(events.keys() & {"amount", "price", "debit"})
    is_event_log = is_periodic = False
    if "transactions" in candidates:
        key, time = events.get("client_id", events.get("account_id", 0)), events["time"]
        is_repeated = len(sample.get_distinct_values(key)) < 0.9 * len(sample.columns[key].cells)
        is_start = time in (clients.get("joined_at"), accounts.get("opened_at"))
        is_named_time = keys[time] in ("time", "timestamp", "datetime", "date")
        is_entity_name = bool({"clients", "accounts"}.intersection(named))
        is_event_log = keys[time] == "time" or is_repeated or (is_named_time and not is_entity_name)
        is_periodic = len(keys) > 2 + has_amount and _is_periodic(sample, key, time)
        is_periodic = not (is_start and not is_named_time) and (is_periodic or "snapshot" in name)
    has_term = bool(accounts.keys() & {"closed_at", "ends_at"}) and "opened_at" in accounts
    is_dated_clients = "valid_from" in clients and (
        "validfrom" in keys or bool(clients.keys() & {"closed_at", "do_not_contact"})
    )
    is_possible = {
        "scores": "scores" in candidates
        and _has_probabilities(sample, positions["scores"]["risk"]),
        "clients": is_dated_clients or not (is_event_log or is_periodic),
        "accounts": not is_periodic and (not is_event_log or has_term),
        "transactions": has_amount or not is_periodic,
        "products": not is_event_log,
    }
    candidates = {table for table in candidates if is_possible.get(table, True)}
    is_likely = {
        "links": True,
        "scores": keys[positions["scores"].get("risk", 0)] != "score",
        "clients": is_dated_clients,
        "snapshots": is_periodic,
        "accounts": ("account_id" in accounts and len(accounts) > 1) or (has_term and is_event_log),
        "transactions": is_event_log and has_amount,
    }
    for table in (*named, *(table for table, is_match in is_likely.items() if is_match)):
        if table in candidates:
            return table
    if is_event_log and name not in INPUT_TABLES:
        return name
    return next((table for table in ("clients", "products") if table in candidates), None)


def _has_probabilities(sample: SheetSample, index: int) -> bool:
    values = pd.to_numeric(sample.get_distinct_values(index).str.replace(",", "."), "coerce")
    return not (values > 1).any()


def _is_periodic(sample: SheetSample, key_index: int, time_index: int) -> bool:
    """Return whether each client has one row a month, dated at a month's start or end."""
    try:
        times = parse_times(sample.columns[time_index], FileMapping(), lambda: True)
    except InputError:
        return False
    days = (times[times < NEVER] // DAY).astype("M8[D]")
    day_numbers = (days - days.astype("M8[M]")).astype(int) + 1
    pairs = pd.DataFrame({"key": sample.columns[key_index].distinct[1], "time": times})
    has_common_dates = len(np.unique(days)) == len(np.unique(days.astype("M8[M]"))) < len(days) / 2
    is_at_edge = ((day_numbers == 1) | (day_numbers >= 26)).all()
    return bool(has_common_dates and is_at_edge and pairs.duplicated().mean() < 0.01)
