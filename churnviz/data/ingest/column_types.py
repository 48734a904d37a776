"""Infers whether a column that no table defines holds numbers, dates or text, and parses it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.data.date_columns import to_dates
from churnviz.data.ingest.columns import NULL_TOKENS, SheetColumn
from churnviz.data.ingest.id_index import get_codes
from churnviz.data.ingest.numbers import is_number, parse_numbers
from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.ingest.times import NULL_DATES, VALID_DATE_RANGE, parse_times
from churnviz.data.memory_map import count_values
from churnviz.data.settings import FileMapping
from churnviz.data.spill import map_chunks
from churnviz.data.timestamps import NEVER
from churnviz.errors import InputError
from churnviz.formatting import format_quantity

MIN_DATE_SHARE = 0.8
"""The share of a column's filled cells that must be dates. The others, such as "never", are blank.
"""

_MAX_TEXT_SHARE = 0.05
"""Up to this share of cells such as #DIV/0! does not make a measure a category."""

_CODE_NAME_PATTERN = re.compile(
    r"(^|_)(id|code|zip|postcode|postal|phone|telephone|tel|mobile|msisdn|iban|name)$"
    r"|phone_?n(o|umber)|account_n(o|umber)|^branch$"
)
_DATE_NAME_PATTERN = re.compile(
    r"(^|_)(date|datum|timestamp|dob|born|birthday|birthdate)(_|$)|_(at|on|dt)$"
)
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_PATTERN = (
    r"(?i)(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|(19|20)\d\d[-/]\d\d|\d\d?[-/](19|20)\d\d)([t ,].*)?"
    rf"|([a-z]+,? )?(\d\d?[a-z]*[-/ ]?)?{_MONTH_NAME}[-/ ]?\d\d?.*"
)


@dataclass(frozen=True)
class TableFormat:
    """How a table's files write numbers and dates."""

    mapping: FileMapping = field(default_factory=FileMapping)
    decimal: str | None = "."
    """For a column that fits both marks: the one that other columns show, if any."""
    day_first: bool | None = None
    """Likewise, for a column that fits both orders."""


def is_code_name(name: str) -> bool:
    """Return whether the column `name` stays text: a float would lose a code's zeros or digits."""
    return bool(_CODE_NAME_PATTERN.search(name))


def is_date_name(name: str) -> bool:
    return bool(_DATE_NAME_PATTERN.search(name))


def parse_inferred_columns(
    table: str, rows: pd.DataFrame, table_format: TableFormat, report: IngestReport
) -> pd.DataFrame:
    """Return the columns of `rows` as floats, dates or categorical text, sorted by name.

    `rows` must already be cut at the as-of date, so that no later cell decides a column's type.
    Blank columns are omitted.
    """
    columns = {}
    for name in sorted(rows.columns):
        values = rows[name]
        if values.dtype == "category" and values.notna().any():
            try:
                values = _parse_text_column(table, name, values, table_format, report)
            except InputError as error:
                problem = str(error).split(": ", 1)[1]
                report.add_warning(f"The {table} column {quote_value(name)} is unread: {problem}")
                continue
        if values.notna().any():
            columns[name] = values
    return pd.DataFrame(columns, rows.index, copy=False)


def parse_date_column(name: str, cells: pd.Series, mapping: FileMapping) -> pd.Series:
    """Parse categorical `cells` that are known to be dates. Any other cell becomes NaT.

    Raise InputError if the order of day and month is unknown.
    """
    values = pd.Series(cells.cat.categories, dtype="str")
    column = _create_column(name, values.where(_match_dates(name, values), ""))
    return _expand_dates(_blank_placeholders(parse_times(column, mapping, lambda: None)), cells)


def _parse_text_column(
    table: str, name: str, cells: pd.Series, table_format: TableFormat, report: IngestReport
) -> pd.Series:
    """Raise InputError if the cells are dates in an unknown order."""
    if not (is_used := count_values(get_codes(cells), len(cells.cat.categories)) > 0).all():
        cells = cells.cat.set_categories(cells.cat.categories[is_used])
    values, codes = pd.Series(cells.cat.categories, dtype="str"), get_codes(cells)
    counts = count_values(codes, len(values))
    is_filled = ~values.str.lower().isin(NULL_TOKENS).to_numpy()
    if is_code_name(name) or not is_filled.any():
        return cells
    if (seconds := _parse_dates(name, values, counts, table_format)) is not None:
        return _expand_dates(seconds, cells)
    if values.str.fullmatch(r"0\d+|\+\d{8,}|\d{16,}").any():
        return cells
    is_text = is_filled & ~is_number(values).to_numpy()
    warning = f"The {table} column {quote_value(name)} is read as text"
    is_measure = table != "clients" and (is_filled & ~is_text).sum() >= 10
    if is_measure and 0 < (text_count := counts[is_text].sum()) <= _MAX_TEXT_SHARE * counts.sum():
        report.add_warning(
            f"The {table} column {quote_value(name)} is read as numbers, and is blank in "
            f"{format_quantity(text_count, 'row')} with text such as "
            f"{quote_value(values[is_text].min())}."
        )
        values = values.mask(is_text, "")
    elif is_text.any():
        if counts[is_filled].sum() > 2 * counts[is_text].sum():
            example = quote_value(values[is_text].min())
            report.add_warning(
                f"{warning}, not as numbers, because it holds values such as {example}."
            )
        return cells
    try:
        numbers = parse_numbers(_create_column(name, values), None, lambda: table_format.decimal)
    except InputError as error:
        report.add_warning(f"{warning}, because {str(error).split(': ', 1)[1]}")
        return cells
    return pd.Series(map_chunks(np.append(numbers, np.nan).take, codes), cells.index, copy=False)


def _parse_dates(
    name: str, values: pd.Series, counts: np.ndarray, table_format: TableFormat
) -> np.ndarray | None:
    """Return the seconds of each of the distinct `values`, or None if they are not dates."""
    is_filled = ~values.str.lower().isin(NULL_DATES).to_numpy()
    is_date = _match_dates(name, values) & is_filled
    if not is_date.any() or counts[is_date].sum() < MIN_DATE_SHARE * counts[is_filled].sum():
        return None
    column, mapping = _create_column(name, values.where(is_date, "")), table_format.mapping
    try:
        seconds = parse_times(column, mapping, lambda: table_format.day_first)
    except InputError as error:
        for day_first in (True, False):
            with suppress(InputError):
                parse_times(column, FileMapping(day_first=day_first), lambda: None)
                break
        else:
            return None
        raise error from None
    return _blank_placeholders(seconds)


def _match_dates(name: str, values: pd.Series) -> np.ndarray:
    # Only the name tells a date that is written as one number from a measure.
    pattern = rf"{DATE_PATTERN}|\d{{5,19}}(\.\d+)?" if is_date_name(name) else DATE_PATTERN
    return values.str.fullmatch(pattern).to_numpy()


def _blank_placeholders(seconds: np.ndarray) -> np.ndarray:
    first, stop = VALID_DATE_RANGE
    return np.where((seconds >= first) & (seconds < stop) & (seconds != 0), seconds, NEVER)


def _expand_dates(seconds: np.ndarray, cells: pd.Series) -> pd.Series:
    """Return the date of each of `cells`, given the `seconds` of each of its categories."""
    dates = to_dates(np.append(seconds, NEVER))
    return pd.Series(map_chunks(dates.take, get_codes(cells)), cells.index, copy=False)


def _create_column(name: str, values: pd.Series) -> SheetColumn:
    cells = pa.chunked_array([pa.array(values.to_numpy(), pa.string())])
    return SheetColumn("", name, cells, range(len(values)))
