"""Parses formatted numbers: 1.234,50 €, (12.00), 12-, 3.5%."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churnviz.data.ingest.columns import NULL_TOKENS, SheetColumn
from churnviz.data.memory_map import iter_slices
from churnviz.data.settings import SETTINGS_FILE
from churnviz.data.spill import map_chunks

CURRENCY_CODES = (
    "EUR|USD|GBP|CHF|CZK|PLN|SEK|NOK|DKK|HUF|RON|BGN|TRY|JPY|CNY|RMB|INR|CAD|AUD|NZD|SGD|HKD"
    "|BRL|MXN|ZAR|AED|KRW|THB|IDR|MYR|PHP|VND|TWD|ILS|SAR|EGP|NGN|KES|RUB|UAH|ISK|ARS|CLP|COP"
)
_CURRENCY = rf"(?i:[A-Z]{{0,2}}\$|\p{{Sc}}|{CURRENCY_CODES}|Kč|zł|kr\.?|Fr\.?|Rs\.?|Ft|lei)"
_SPACE = r"[\s\x{a0}\x{202f}\x{2009}]"
_DIGITS = r"[\d.,](?:[\d.,_]*\d)?[.,]?(?:[eE][-+]?\d+)?"
_MAX_MAGNITUDE = 1e18
CURRENCY_BY_SYMBOL = {"€": "EUR", "$": "USD", "£": "GBP", "¥": "JPY", "₹": "INR"}


def _build_number_pattern(mark: str, group: str) -> str:
    # Indian notation has groups of two digits: 12,34,567.
    indian = rf"[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{group}_]\d{{3}})+|{indian}"
    return rf"(?:(?:{integer})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"


_PATTERN_BY_MARK = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}

DecimalFallback = Callable[[], str | None]
"""Returns the decimal mark for a column that fits both, or None if it is unknown."""


def parse_numbers(
    column: SheetColumn, decimal: str | None, fallback: DecimalFallback
) -> np.ndarray:
    """Return floats, with NaN for blanks."""
    numbers = _cast_numbers(column) if column.is_number or decimal != "," else None
    if numbers is None or (column.is_text and not decimal and _can_have_thousands_dots(numbers)):
        numbers = _parse_formatted_numbers(column, decimal, fallback)
    is_too_large = map_chunks(lambda chunk: np.abs(chunk) > _MAX_MAGNITUDE, numbers)
    column.reject_rows(is_too_large, "is too large to be a real figure.")
    return numbers


def has_only_plain_decimals(column: SheetColumn) -> bool:
    """Return whether every cell is blank or like -12.5, so that any subset parses as numbers.

    The pattern excludes codes, which have leading zeros or many digits, and ambiguous marks.
    """
    pattern = r"^(-?(0|[1-9]\d{0,14})(\.\d\d?)?)?$"
    return column.is_text and all(
        pc.all(pc.match_substring_regex(cells, pattern)).as_py()
        for cells in (column.cells[:1000], column.cells)
    )


def is_number(values: pd.Series) -> pd.Series:
    is_numeric = values.str.fullmatch(r"-?\d+(\.\d+)?")
    matches = _match_marks(_extract_digits(values[~is_numeric])[0])
    is_numeric[~is_numeric] = matches["."] | matches[","]
    return is_numeric


def detect_decimal_marks(values: pd.Series) -> set[str]:
    """Return each decimal mark that is the only valid one for some of `values`."""
    matches = _match_marks(_extract_digits(values)[0])
    return {mark for mark, other in (".,", ",.") if (matches[mark] & ~matches[other]).any()}


def _match_marks(digits: pd.Series) -> dict[str, pd.Series]:
    """Return, for each decimal mark, which of `digits` are numbers with that mark."""
    return {mark: digits.str.fullmatch(pattern) for mark, pattern in _PATTERN_BY_MARK.items()}


def _cast_numbers(column: SheetColumn) -> np.ndarray | None:
    """Cast with Arrow. Return None unless every cell is a plain number or empty."""

    def cast_cells(cells: pa.ChunkedArray) -> np.ndarray:
        if column.is_text:
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        return cells.cast(pa.float64(), safe=False).to_numpy() + 0.0  # Turns -0 into 0.

    try:
        return map_chunks(cast_cells, column.cells) if column.is_text or column.is_number else None
    except pa.ArrowInvalid:
        return None


def _can_have_thousands_dots(numbers: np.ndarray) -> bool:
    """Return whether dots may be thousands separators, as in 950, 1.250 and 12.000."""
    magnitudes = (np.abs(numbers[rows]) for rows in iter_slices(len(numbers)))
    return not any(((m >= 1000) | ((m > 0) & (m < 1))).any() for m in magnitudes)


def _parse_formatted_numbers(
    column: SheetColumn, decimal: str | None, fallback: DecimalFallback
) -> np.ndarray:
    values, codes = column.distinct
    digits, divisor = _extract_digits(values)
    is_blank = values.str.lower().isin(NULL_TOKENS)
    matches = {mark: is_match | is_blank for mark, is_match in _match_marks(digits).items()}
    column.reject_values(~matches["."] & ~matches[","], "is not a number.")
    if _can_have_mixed_currencies(values):
        currencies = values.str.extract(r"([$€£¥₹]|\b[A-Z]{3}\b)")[0].replace(CURRENCY_BY_SYMBOL)
        if currencies.nunique() > 1:
            column.reject_values(
                currencies.notna() & (currencies != currencies.dropna().iloc[0]),
                "is in another currency than the rows before. Convert the column to one currency.",
            )
    if decimal is None:
        decimal = max(matches, key=lambda mark: matches[mark].to_numpy()[codes].sum())
        has_mark = digits.str.contains("[.,]") & ~is_blank
        if matches["."].all() and matches[","].all() and has_mark.any():
            decimal = fallback()
            if decimal is None:
                column.reject_values(
                    has_mark,
                    "may have a decimal mark or a thousands separator. "
                    f'Set decimal = "," or decimal = "." in {SETTINGS_FILE}.',
                )
    assert decimal is not None
    message = f"does not fit a column whose decimal mark is '{decimal}'."
    column.reject_values(~matches[decimal], message)
    ungrouped = digits.str.replace("[,_]" if decimal == "." else "[._]", "", regex=True)
    numbers = pa.array(ungrouped.str.replace(",", ".").mask(is_blank)).cast(pa.float64())
    return map_chunks((numbers.to_numpy(zero_copy_only=False) / divisor + 0.0).take, codes)


def _can_have_mixed_currencies(values: pd.Series) -> bool:
    matches = (values.str.contains(f"[{symbol}]").any() for symbol in CURRENCY_BY_SYMBOL)
    return sum(matches) > 1 or values.str.contains(CURRENCY_CODES).any()


def _extract_digits(values: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Return each value without sign, currency and spaces, and its divisor (±1 or ±100)."""
    if (is_wide := values.str.contains("[\uff10-\uff19]")).any():
        values = values.mask(is_wide, values[is_wide].str.normalize("NFKC"))
    text = pa.array(values, pa.large_string())
    for pattern, replacement in (
        (_CURRENCY, ""),
        (rf"(\d)(?:{_SPACE}|['’])(\d\d\d)", r"\1_\2"),
        (rf"(_\d\d\d)(?:{_SPACE}|['’])(\d\d\d)", r"\1_\2"),
        (rf"^'|^{_SPACE}+|{_SPACE}+$|([-+−–(]){_SPACE}+", r"\1"),
        (rf"{_SPACE}+([-%)]|[DC]R)", r"\1"),
        ("[−–]", "-"),
        (rf"^(?:\(({_DIGITS}%?)\)|({_DIGITS})(?:-|DR))$", r"-\1\2"),
        (r"^\+|CR$", ""),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    signed = pd.Series(text, dtype="str", index=values.index)
    sign = np.where(signed.str.startswith("-"), -1, 1)
    divisor = sign * np.where(signed.str.endswith("%"), 100, 1)
    return signed.str.removeprefix("-").str.removesuffix("%"), divisor
