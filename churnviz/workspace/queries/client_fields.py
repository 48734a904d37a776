"""The fields by which scored clients can be filtered and grouped."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.data.ingest.columns import NULL_TOKENS, SheetColumn
from churnviz.data.ingest.times import parse_times
from churnviz.data.settings import FileMapping
from churnviz.data.timestamps import ALWAYS, DAY, NEVER
from churnviz.errors import InputError
from churnviz.formatting import format_column_label
from churnviz.workspace.export import list_attribute_columns
from churnviz.workspace.integrity import read_run_table
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries.communities import query_community_numbers
from churnviz.workspace.run import Run

FieldKind = Literal["number", "date", "text"]

_SCORE_FIELDS = {
    "Number of contacts": "contacts",
    "Products held": "products",
    "Days since last active": "days_silent",
    "Policy impact score": "policy_impact",
    "Community": "community",
}
_TENURE_FIELDS = {
    "joined_at": ("Joined", "Tenure in years"),
    "first_seen": ("First seen", "Years since first seen"),
}
"""The labels of the date and of its age, for each column of `nodes` in order of preference."""


@dataclass(frozen=True)
class FieldFilter:
    """An inclusive range for a number or a date; a set of values or a substring for text."""

    field: str
    low: float | date | None = None
    high: float | date | None = None
    among: tuple[str, ...] = ()
    containing: str = ""

    @property
    def kind(self) -> FieldKind:
        bound = self.high if self.low is None else self.low
        return "text" if bound is None else "date" if isinstance(bound, date) else "number"

    def __str__(self) -> str:
        if self.among:
            return f"{self.field}: {', '.join(self.among)}"
        if self.containing:
            return f"{self.field} containing {self.containing}"
        bounds = {"from": self.low, "to": self.high}
        limits = [
            f"{prefix} {format_bound(bound)}"
            for prefix, bound in bounds.items()
            if bound is not None
        ]
        return " ".join([self.field, *limits])


def format_bound(bound: float | date) -> str:
    return f"{bound.day} {bound:%b %Y}" if isinstance(bound, date) else f"{bound:,.10g}"


class ClientFields:
    """Reads each field on first use. A row is an index into `nodes`."""

    def __init__(self, run: Run, nodes: pd.Series) -> None:
        self._run, self._nodes = run, nodes
        self._values: dict[str, pd.Series] = {}

    @cached_property
    def sources(self) -> dict[str, tuple[str, str]]:
        """The table and column of each field, by label."""
        built_in = {}
        if self._run.sql("SELECT count(*) > 1 FROM products").iloc[0, 0]:
            built_in["Product"] = ("transactions", "product")
        for column, (date_label, age_label) in _TENURE_FIELDS.items():
            if self._run.sql(f"SELECT max({column}) > {ALWAYS} FROM nodes").iloc[0, 0]:
                built_in |= {age_label: ("years", column), date_label: ("nodes", column)}
                break
        checks = ", ".join(f"min({column}) <> max({column})" for column in _SCORE_FIELDS.values())
        varies = self._run.sql(f"SELECT {checks} FROM scores").iloc[0].fillna(False)
        for label, column in compress(_SCORE_FIELDS.items(), varies):
            if column != "days_silent" or has_data(self._run, "activity"):
                built_in[label] = ("scores", column)
        attributes: dict[str, tuple[str, str]] = {}
        for column in list_attribute_columns(self._run):
            label = format_column_label(column)
            while label in built_in or label in attributes:
                label += " (clients table)"
            attributes[label] = ("client_attributes", column)
        return attributes | built_in

    def get_values(self, label: str) -> pd.Series:
        """Return floats, dates or categories, indexed by row. A row repeats for each product."""
        if label not in self._values:
            values = self._read_values(*self.sources[label])
            rows = pd.Index(self._nodes).get_indexer(values.index)
            values = values.set_axis(rows)[rows >= 0].dropna()
            if values.dtype.kind in "iuf":
                values = values.astype(float)
            elif values.dtype.kind != "M":
                values = values.astype("category").cat.remove_unused_categories()
            self._values[label] = values
        return self._values[label]

    def get_kind(self, label: str) -> FieldKind | None:
        """Return None if the run has no such field."""
        if label not in self.sources:
            return None
        kind = self.get_values(label).dtype.kind
        return "number" if kind == "f" else "date" if kind == "M" else "text"

    def compute_mask(self, conditions: tuple[FieldFilter, ...]) -> np.ndarray:
        """Return a mask of the rows that meet all `conditions`."""
        mask = np.ones(len(self._nodes), dtype=bool)
        for condition in conditions:
            if self.get_kind(condition.field) != condition.kind:
                raise InputError(f"This run cannot be filtered by “{condition}”.")
            values = self.get_values(condition.field)
            if condition.among:
                hits = values.isin(condition.among)
            elif condition.kind == "text":
                hits = values.str.contains(condition.containing, case=False, regex=False)
            else:
                low, high = (
                    np.datetime64(bound, "s") if isinstance(bound, date) else bound
                    for bound in (condition.low, condition.high)
                )
                hits = values.between(
                    values.min() if low is None else low, values.max() if high is None else high
                )
            matches = np.zeros_like(mask)
            matches[values.index[hits.to_numpy(bool)]] = True
            mask &= matches
        return mask

    def _read_values(self, table: str, column: str) -> pd.Series:
        """Return the values of a field of `sources`, indexed by node."""
        run = self._run
        if table == "client_attributes":  # SQL would convert each string to a Python object.
            rows = read_run_table(run.directory, table, columns=["node", column]).to_pandas()
            values = rows.set_index("node")[column]
            return (
                values if values.dtype.kind in "biuf" else _parse_dates(values.astype("category"))
            )
        if table == "transactions":
            pairs = run.sql("SELECT DISTINCT node, product FROM transactions WHERE product >= 0")
            names = pd.Index(run.sql("SELECT id FROM products ORDER BY product")["id"])
            products = pd.Categorical.from_codes(pairs["product"].to_numpy(), names)
            return pd.Series(products, pairs["node"])
        query = {
            "scores": f"SELECT node, {column} FROM scores",
            "nodes": f"SELECT node, {column} FROM nodes WHERE {column} > {ALWAYS}",
            "years": f"""SELECT node, floor(({run.manifest.as_of} - {column}) / {36.525 * DAY}) / 10
                         FROM nodes WHERE {column} > {ALWAYS}""",
        }[table]
        values = run.sql(query).set_index("node").iloc[:, 0]
        if column == "community":
            return values.map(query_community_numbers(run).astype("str"))
        return pd.Series(_to_dates(values.to_numpy()), values.index) if table == "nodes" else values


def _parse_dates(values: pd.Series) -> pd.Series:
    """Return categorical `values` as dates if all are unambiguous dates, or else unchanged."""
    texts = values.cat.categories.astype("str")
    sample = texts[:100][~texts[:100].str.lower().isin(NULL_TOKENS)]
    # Without a separator, a code such as a postcode would parse as a day number.
    if sample.empty or not sample.str.contains(r"\w[-/. ].*\d").all():
        return values
    column = SheetColumn("clients", "", pa.chunked_array([pa.array(texts)]), range(len(texts)))
    try:
        seconds = parse_times(column, FileMapping(), lambda: None)
    except InputError:
        return values
    return pd.Series(_to_dates(np.append(seconds, NEVER))[values.cat.codes], values.index)


def _to_dates(seconds: np.ndarray) -> np.ndarray:
    midnights = (seconds // DAY * DAY).astype("datetime64[s]")
    return np.where(seconds < NEVER, midnights, np.datetime64("NaT", "s"))
