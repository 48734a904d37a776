"""Keeps amounts in different currencies from being added up."""

import re

import numpy as np
import pandas as pd

from churnviz.data.ingest.columns import NULL_TOKENS, SheetColumn
from churnviz.data.ingest.numbers import CURRENCY_BY_SYMBOL, CURRENCY_CODES
from churnviz.data.ingest.report import quote_value
from churnviz.data.ingest.row_checks import create_ignore_patch
from churnviz.data.ingest.table_file import TableFile
from churnviz.data.input_tables import normalize_header
from churnviz.data.question import AmbiguousInputError, create_table_patch
from churnviz.data.settings import FileMapping
from churnviz.formatting import format_list

MONEY_NAME = re.compile(
    r"assets|annual_value|monthly_value|mrr|arpu"
    r"|((avg|average|total|monthly|annual|bill)_)?(amount|revenue|fees?|charges?|balance|spend)"
)
_HEADER = re.compile(r"currency|ccy|^curr?(code)?$|w(ä|ae?)hrung|devise|moneda|valuta")
_MARK = rf"([{''.join(CURRENCY_BY_SYMBOL)}]|(?<![A-Z])(?:{CURRENCY_CODES})(?![A-Z]))"


def resolve_currency(
    money: SheetColumn, candidates: list[SheetColumn], table: str, mapping: FileMapping
) -> tuple[np.ndarray | float, str | None]:
    """Return each row's exchange rate, and the file's currency if it states one and has no rates.

    The currency is in one of `candidates`, or else in the header or the first cell of `money`.
    """
    ignored = set(map(normalize_header, mapping.ignore_columns))
    columns = [
        c for c in candidates if normalize_header(c.header) not in ignored and _is_currency(c)
    ]
    column = max(
        columns,
        key=lambda c: (normalize_header(c.header) == "currency", len(c.distinct[0])),
        default=None,
    )
    if column:
        names, codes = column.distinct
    else:
        marks = re.findall(_MARK, f"{money.header} {money.cells[:20].to_pylist()}".upper())
        names, codes = pd.Series(marks[:1] or [""], dtype="str"), np.zeros(1, int)
    names = names.mask(names.str.lower().isin(NULL_TOKENS)).str.upper().replace(CURRENCY_BY_SYMBOL)
    counts = pd.Series(np.bincount(codes, minlength=len(names))).groupby(names).sum()
    currencies = list(counts[counts > 0].sort_values(ascending=False, kind="stable").index)
    rates = {name.upper(): rate for name, rate in mapping.rates.items()}
    if rates and rates.keys() >= set(currencies):
        return names.map(rates).fillna(1).to_numpy(float)[codes], None
    if not rates and len(currencies) <= 1:
        return 1.0, next(iter(currencies), None)
    choices = _create_rates_choice(table, currencies, rates)
    if column:
        for name in currencies[:5]:
            only = {column.header: column.distinct[0][names == name].unique().tolist()}
            choices[f"Read only the rows in {name}"] = create_table_patch(table, only=only)
        label = "The amounts are already in one currency"
        choices[label] = create_ignore_patch(table, mapping, column.header)
    source = f"the column {quote_value(column.header)}" if column else "the file"
    raise AmbiguousInputError(
        f"{money.file}: {source} has amounts in {format_list(currencies[:10])}, which cannot be "
        "added up without an exchange rate for each currency.",
        choices,
        money.file,
    )


def check_file_currencies(files: list[TableFile]) -> None:
    """Raise if the `files` of one table state different currencies."""
    names = {file.currency: file.name for file in files if file.currency}
    if len(names) > 1:
        table, listing = files[0].table, [f"{name} is in {code}" for code, name in names.items()]
        same = create_table_patch(table, rates=dict.fromkeys(names, 1))
        raise AmbiguousInputError(
            f"{format_list(listing)}. Amounts cannot be added up without an exchange rate for "
            "each currency.",
            _create_rates_choice(table, list(names), {})
            | {"The amounts are already in one currency": same},
        )


def _create_rates_choice(table: str, currencies: list[str], rates: dict[str, float]) -> dict:
    options: dict[str, dict[str, float]] = {
        f"Convert to {c}, given the value in {c} of one unit of the others": {c: 1}
        for c in currencies[:3]
    }
    if rates:
        options = {"Convert, given the value of one unit of each new currency": rates}
    return {
        label: create_table_patch(
            table, rates=known | {c: None for c in currencies if c not in known}
        )
        for label, known in options.items()
    }


def _is_currency(column: SheetColumn) -> bool:
    values = column.distinct[0]
    if len(values) > 200:
        return False
    values = values[~values.str.lower().isin(NULL_TOKENS)].str.upper()
    if _HEADER.search(normalize_header(column.header)):
        # Not an exchange rate or a flag. ISO 4217 has numeric codes too.
        return bool(
            values.str.fullmatch(r"\D+|\d{3}").all() and not values.isin(["TRUE", "YES"]).any()
        )
    return bool(len(values) and values.str.fullmatch(rf"{CURRENCY_CODES}|\p{{Sc}}").mean() > 0.6)
