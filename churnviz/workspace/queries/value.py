"""A client's value, which is the annual margin. Pages, plans and exports all take it from here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from churnviz.formatting import (
    Number,
    format_exact_money,
    format_exact_percent,
    format_money,
    format_quantity,
)
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.run import Run

ValueBasis = Literal["annual_value", "assets", "spend", "flat"]

BASIS_COLUMNS: dict[ValueBasis, str] = {
    "annual_value": "annual_value",
    "assets": "assets",
    "spend": "spend_year",
}
"""The `scores` column of each basis, in order of preference."""
DEFAULT_RATES: dict[ValueBasis, float] = {
    "annual_value": 1.0,
    "assets": 0.01,
    "spend": 0.10,
    "flat": 300.0,
}


@dataclass(frozen=True)
class ValueMeasure:
    """The annual margin is `rate` times the basis column, or `rate` itself if the basis is flat."""

    basis: ValueBasis
    rate: float
    median: float = 0
    """Replaces a missing value of the basis column."""
    imputed_count: int = 0
    currency: str = ""

    @property
    def sql(self) -> str:
        """The annual margin as an expression over `scores`."""
        if self.basis == "flat":
            return f"{self.rate}::DOUBLE"
        value = f"coalesce({BASIS_COLUMNS[self.basis]}::DOUBLE, {self.median}::DOUBLE)"
        return f"(greatest({value}, 0) * {self.rate})" if self.is_assumed else value

    def compute_margins(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """The NumPy equivalent of `sql`. `columns` has each of `BASIS_COLUMNS`."""
        if self.basis == "flat":
            return np.full(len(columns["annual_value"]), float(self.rate))
        values = np.nan_to_num(columns[BASIS_COLUMNS[self.basis]], nan=self.median)
        return np.maximum(values, 0) * self.rate if self.is_assumed else values

    @property
    def is_assumed(self) -> bool:
        return self.basis != "annual_value"

    @property
    def description(self) -> str:
        percent = format_exact_percent(self.rate)
        return {
            "annual_value": "each client’s annual value, from your data",
            "assets": f"{percent} of assets",
            "spend": f"{percent} of a year’s payments, net of refunds",
            "flat": f"{format_exact_money(self.rate, self.currency)} for every client",
        }[self.basis]

    @property
    def label(self) -> str:
        return "Margin a year (assumed)" if self.is_assumed else "Margin a year"

    @property
    def note(self) -> str:
        """The unit of a value, and any assumption in it."""
        if self.is_assumed:
            return f"margin a year, assumed to be {self.description}"
        imputed = f", assumed to be the median for {format_quantity(self.imputed_count, 'client')}"
        return "margin a year" + imputed * bool(self.imputed_count)

    @property
    def explanation(self) -> str:
        return f"A forecast: each client’s risk times their {self.note}."

    def qualify(self, label: str) -> str:
        """Return the `label` of a money figure, marked if the margin is assumed."""
        return label + " (assumed margin)" * self.is_assumed

    def format(self, amount: Number) -> str:
        return format_money(amount, self.currency)


def list_value_bases(columns: Mapping[str, np.ndarray]) -> tuple[ValueBasis, ...]:
    """Return the bases whose column has a positive value, in order of preference, then "flat"."""
    return (*(basis for basis, name in BASIS_COLUMNS.items() if (columns[name] > 0).any()), "flat")


def fit_value_measure(
    columns: Mapping[str, np.ndarray],
    preferred_basis: ValueBasis | None = None,
    rates: Mapping[ValueBasis, float] = DEFAULT_RATES,
    currency: str = "",
) -> ValueMeasure:
    """Use `preferred_basis` if `columns` has data for it, or else the first basis that has."""
    bases = list_value_bases(columns)
    basis = preferred_basis if preferred_basis and preferred_basis in bases else bases[0]
    if basis == "flat":
        return ValueMeasure(basis, rates[basis], currency=currency)
    values = columns[BASIS_COLUMNS[basis]]
    imputed_count = int(np.isnan(values).sum())
    median = float(np.nanmedian(values)) if imputed_count else 0
    return ValueMeasure(basis, rates[basis], median, imputed_count, currency)


@shared_cache(16)
def get_value_measure(run: Run) -> ValueMeasure:
    """Return the measure that a plan of `run` uses by default."""
    table = run.sql(f"SELECT {', '.join(BASIS_COLUMNS.values())} FROM scores")
    columns = {name: table[name].to_numpy(float, na_value=np.nan) for name in table.columns}
    return fit_value_measure(columns, currency=run.manifest.currency)


def select_value_measure(run: Run) -> ValueMeasure | None:
    """Return None for a flat margin, with which the value at risk only restates the risk."""
    measure = get_value_measure(run)
    return None if measure.basis == "flat" else measure
