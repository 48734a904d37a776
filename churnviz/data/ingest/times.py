"""Parses dates and times in common notations to seconds since 1970 in UTC."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churnviz.data.ingest.columns import NULL_TOKENS, SheetColumn
from churnviz.data.settings import SETTINGS_FILE, FileMapping
from churnviz.data.spill import map_chunks
from churnviz.data.timestamps import DAY, NEVER, to_seconds

VALID_DATE_RANGE = (to_seconds("1901-01-01"), to_seconds("2099-01-01"))
"""Excludes the minimum and maximum dates, which databases use as null placeholders."""

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00", "00000000", "00.00.0000")
# 9999-12-31 as a number would otherwise parse as a date in another unit.
_MAX_DATES = ("infinity", "99991231", "99999999", "2958465", "253402214400", "253402300799", "-1")
NULL_DATES = (*NULL_TOKENS, *_ZERO_DATES, *_MAX_DATES)
_DATETIME_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/.]?) *"
    r"(?P<second>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,]? *(?P<third>\d{1,4})?\.?"
    r"(?:(?:t|,? +(?:at )?|:|_)(?P<hour>\d{1,2})[:.]?(?P<minute>\d\d)"
    r"(?:[:.]?(?P<second_of_minute>\d\d)(?:[.,]\d+)?)? *(?P<half>[ap]\.?m\.?)?)?"
    r" *(?P<zone>(?:z|utc|gmt|[a-z]{1,2}[sd]t|[cew]et)?(?:[-+]\d\d?(?::?\d\d)?)?)(?:\[.*\])?$"
)
_MONTH_NAME = rf"((?:{'|'.join(_MONTHS)})[a-z]*)\.?"
_MONTH_NOTATIONS = (
    (rf"^{_MONTH_NAME}[-/ ']*(\d\d|\d{{4}})$", r"1 \1 \2"),
    (r"^(\d\d?)[-/.]((?:19|20)\d\d)$", r"\2-\1-01"),
    (r"^((?:19|20)\d\d) ?-?m(\d\d?)$", r"\1-\2-01"),
)
"""Rewrites Mar-25, 03/2025 and 2025M03 as the first day of the month."""
_ZONE_HOURS = {"": 0, "z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1}
_ZONE_HOURS |= {"cest": 2, "eet": 2, "eest": 3, "est": -5, "edt": -4, "pst": -8, "pdt": -7}
_EXCEL_EPOCH = -25_569 * DAY
_MIN_PACKED_HOUR = 1_990_010_100
"""Ten digits from this value up may be YYYYMMDDHH. As Unix seconds they are in 2033 or later."""
_INVALID_DATE_MESSAGE = (
    f"is not a date. Write it as YYYY-MM-DD, or describe it in {SETTINGS_FILE} with time_format: "
    '"unix", "unix_ms", "excel" or a pattern such as "%d/%m/%Y".'
)

DayFirstFallback = Callable[[], bool | None]
"""Returns `day_first` for a column that fits both orders, or None if it is unknown."""


def parse_times(
    column: SheetColumn, mapping: FileMapping, fallback: DayFirstFallback
) -> np.ndarray:
    """Return int64 seconds, with `NEVER` for blanks."""
    fast_result = _cast_times(column, mapping)
    if fast_result is not None:
        seconds, is_utc = fast_result
        return seconds if is_utc else _convert_to_utc(seconds, mapping.timezone)

    values, codes = column.distinct
    values = values.str.lower().str.replace("[\xa0\u202f]", " ", regex=True).str.removeprefix("'")
    for pattern, replacement in _MONTH_NOTATIONS:
        values = values.str.replace(pattern, replacement, regex=True)
    is_blank = values.isin(NULL_DATES).to_numpy()
    is_numeric = values.str.fullmatch(r"-?\d+([.,]\d+)?(e\+?\d+)?").to_numpy() & ~is_blank
    times, has_zone = np.full(len(values), np.nan), np.zeros(len(values), bool)
    if "%" in (mapping.time_format or ""):
        times = _parse_with_pattern(column.distinct[0], str(mapping.time_format))
        has_zone[:] = "%z" in str(mapping.time_format)
        is_numeric[:] = False
    if is_numeric.any():
        parsed = _parse_numeric_times(column, values[is_numeric], mapping)
        times[is_numeric], has_zone[is_numeric] = parsed
    # A table's other date columns, or a workbook's real dates, need not follow its time_format.
    is_text = np.isnan(times) & ~is_blank & ~is_numeric & ~values.str.fullmatch(r"\d+").to_numpy()
    if is_text.any():
        result = _parse_textual_times(column, values[is_text], mapping, fallback)
        times[is_text], has_zone[is_text] = result
    column.reject_values(~(np.abs(times) < 3e11) & ~is_blank, _INVALID_DATE_MESSAGE)
    seconds = np.where(is_blank, NEVER, np.floor(np.nan_to_num(times)).astype(np.int64))
    seconds[~has_zone] = _convert_to_utc(seconds[~has_zone], mapping.timezone)
    return map_chunks(seconds.take, codes)


def has_only_months(column: SheetColumn) -> bool:
    """Return whether `column` names months without a day, judged by its first cells."""
    values = SheetColumn("", "", column.cells[:100], ()).distinct[0].str.lower()
    patterns = (r"^(19|20)\d\d[-/]?(0[1-9]|1[0-2])$", *(pair[0] for pair in _MONTH_NOTATIONS))
    return bool(values[values != ""].str.fullmatch("|".join(patterns)).all())


def move_to_month_ends(seconds: np.ndarray) -> np.ndarray:
    """Return the last second of each month that starts at `seconds`. Other times are unchanged."""
    months = seconds.astype("M8[s]").astype("M8[M]")
    start, stop = (
        (months + np.timedelta64(n, "M")).astype("M8[s]").astype(np.int64) for n in (0, 1)
    )
    return np.where(seconds == start, stop - 1, seconds)


def detect_day_orders(values: pd.Series) -> set[bool]:
    """Return a set with True if a value must be day first, and False if one must be month first."""
    pairs = values.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").astype(float)
    return {order for order, index in ((True, 0), (False, 1)) if (pairs[index] > 12).any()}


def _cast_times(column: SheetColumn, mapping: FileMapping) -> tuple[np.ndarray, bool] | None:
    """Cast typed, ISO or Unix times with Arrow. Return (seconds, is_utc), or None for others."""
    cells, targets = column.cells, [column.cells.type]
    if pa.types.is_date(cells.type):
        targets = [pa.timestamp("s")]
    elif column.is_text and not mapping.time_format:
        targets = [pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64()]
    for target in targets:
        is_unix = pa.types.is_integer(target) and not (mapping.time_format or mapping.time_origin)
        if not (is_unix or pa.types.is_timestamp(target)):
            continue
        with suppress(pa.ArrowInvalid):
            _cast_to_seconds(
                target, cells[:100]
            )  # A failing cast is slow, so try a few rows first.
            seconds = map_chunks(partial(_cast_to_seconds, target), cells)
            if not is_unix:
                return seconds, target.tz is not None
            low, high = seconds.min(initial=NEVER), seconds.max(where=seconds != NEVER, initial=0)
            return (seconds, True) if 10**8 <= low <= high < _MIN_PACKED_HOUR else None
    return None


def _cast_to_seconds(target: pa.DataType, cells: pa.ChunkedArray) -> np.ndarray:
    if cells.type in (pa.string(), pa.large_string()):
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[getattr(target, "unit", "s")]
    seconds = cells.cast(target).cast(pa.int64()).fill_null(0).to_numpy() // per_second
    if cells.null_count:
        seconds[cells.is_null().to_numpy()] = NEVER
    return seconds


def _convert_to_utc(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    """Convert wall-clock times in `zone` to UTC. A column of plain dates is unchanged."""
    if (
        zone is None
        or not map_chunks(lambda s: (np.abs(s) < 2**33) & (s % DAY != 0), seconds).any()
    ):
        return seconds
    return map_chunks(partial(_localize_times, zone), seconds)


def _localize_times(zone: str, seconds: np.ndarray) -> np.ndarray:
    is_valid = np.abs(seconds) < 2**33
    local = pd.DatetimeIndex(seconds[is_valid].astype("datetime64[s]"))
    is_dst = np.ones(len(local), bool)
    localized = local.tz_localize(zone, ambiguous=is_dst, nonexistent="shift_forward")
    utc_seconds = seconds.copy()
    utc_seconds[is_valid] = localized.as_unit("s").asi8
    return utc_seconds


def _parse_with_pattern(values: pd.Series, pattern: str) -> np.ndarray:
    try:
        parsed = pd.to_datetime(values, format=pattern, errors="coerce", utc=True)
    except ValueError:
        return np.full(len(values), np.nan)
    return np.where(parsed.isna(), np.nan, pd.DatetimeIndex(parsed).as_unit("s").asi8)


def _parse_numeric_times(
    column: SheetColumn, values: pd.Series, mapping: FileMapping
) -> tuple[np.ndarray, bool]:
    """Parse times stored as one number. Unless `mapping` sets the unit, the magnitude does."""
    numbers = values.str.replace(",", ".").astype(float).to_numpy()
    unit = mapping.time_format or ("unix" if mapping.time_origin else None)
    median = np.median(numbers[numbers != 0]) if numbers.any() else 1e9
    if unit is None:
        digits = values.str.replace(r"[.,]0+$", "", regex=True)
        for patterns in _list_packed_patterns(median, mapping.day_first):
            candidates = {pattern: _parse_with_pattern(digits, pattern) for pattern in patterns}
            errors = {p: np.isnan(times[numbers != 0]).mean() for p, times in candidates.items()}
            best = [pattern for pattern in patterns if errors[pattern] == min(errors.values())]
            if errors[best[0]] == 0 and len(best) > 1:
                remedy = f"Set time_format to one of them in {SETTINGS_FILE}."
                _reject_values(column, values, f"may be {' or '.join(best)}. {remedy}")
            if errors[best[0]] < 0.1:
                return np.where(numbers == 0, 0, candidates[best[0]]), False
        if 10_000 < median < 80_000 and numbers[numbers != 0].min() > 3_000:
            unit = "excel"
        elif median < 1e8:
            message = (
                f"is not a date. If it counts seconds from a start, give that in {SETTINGS_FILE}, "
                "such as time_origin = 2024-01-01. Otherwise set time_format."
            )
            _reject_values(column, values, message)
    if unit == "excel":
        return np.round(numbers * DAY) + _EXCEL_EPOCH, False
    inferred_exponent = sum(median > 10.0**n for n in (11, 14, 17))
    exponent = {"unix": 0, "unix_ms": 1}.get(unit or "", inferred_exponent)
    return numbers / 1000**exponent + to_seconds(mapping.time_origin or "1970-01-01"), True


def _list_packed_patterns(median: float, day_first: bool | None) -> list[list[str]]:
    """Return groups of patterns for dates without separators, the likeliest group first."""
    orders = [("%d%m", "%m%d")[not day_first]] if day_first is not None else ["%d%m", "%m%d"]
    return {
        6: [["%y%m%d", "%Y%m", *(f"{order}%y" for order in orders)]],
        7: [[f"{order}%Y" for order in orders]],
        8: [["%Y%m%d"], [f"{order}%Y" for order in orders]],
        10: [["%Y%m%d%H"]] if median >= _MIN_PACKED_HOUR else [],
        12: [["%Y%m%d%H%M"]],
        14: [["%Y%m%d%H%M%S"]],
    }.get(len(str(int(median))), [])


def _parse_textual_times(
    column: SheetColumn, values: pd.Series, mapping: FileMapping, fallback: DayFirstFallback
) -> tuple[np.ndarray, np.ndarray]:
    groups = pc.extract_regex(pa.array(values, pa.large_string()), _DATETIME_PATTERN)

    def get_text(name: str) -> pd.Series:
        return pd.Series(pc.struct_field(groups, name).fill_null(""), dtype="str")

    def get_number(name: str, default: float = np.nan) -> np.ndarray:
        def parse_token(token: str) -> float:
            if token[:3] in _MONTHS:
                return _MONTHS.index(token[:3]) + 1
            return int(token) if token.isdigit() else np.nan if token else default

        codes, tokens = pd.factorize(get_text(name))
        return np.array([parse_token(token) for token in tokens], float)[codes]

    first, second, third = get_number("first"), get_number("second"), get_number("third")
    is_year_first = get_text("first").str.fullmatch(r"\d{4}").to_numpy()
    has_month_name = get_text("first").str.isalpha().to_numpy()
    has_day_then_name = get_text("second").str.isalpha().to_numpy()
    year_digits = get_text("third").str.len().to_numpy()
    is_order_open = ~is_year_first & ~has_month_name & ~has_day_then_name & ~np.isnan(third)
    day_first = mapping.day_first
    if day_first is None and is_order_open.any():
        day_votes, month_votes = ((is_order_open & (part > 12)).sum() for part in (first, second))
        is_ambiguous = is_order_open & (first != second)
        if day_votes or month_votes:
            day_first = bool(day_votes >= month_votes)
        elif (get_text("mark")[is_order_open] == ".").all() or not is_ambiguous.any():
            day_first = True  # No country puts the month first between dots.
        elif (day_first := fallback()) is None:
            _reject_values(
                column,
                values[is_ambiguous],
                "may be day first or month first, and no day in the column is above 12. "
                f"Set day_first = true or day_first = false in {SETTINGS_FILE}.",
            )
    if mapping.day_first is None:  # 24-03-15 may as well start with the year.
        _reject_values(
            column,
            values[is_order_open & (year_digits < 4) & (get_text("mark") == "-").to_numpy()],
            f'may start with the day or the year. Set time_format = "%y-%m-%d", or day_first, '
            f"in {SETTINGS_FILE}.",
        )
    is_day_first = has_day_then_name | (is_order_open & bool(day_first))
    two_digit_year = third + np.where(third < 69, 2000, 1900)
    formats = [is_year_first, year_digits == 4, year_digits == 2]
    year = np.select(formats, [first, third, two_digit_year], np.nan)
    month = np.where(is_year_first | is_day_first, second, first)
    day = np.select([is_year_first, is_day_first], [np.nan_to_num(third, nan=1), first], second)

    hour, minute, seconds = (get_number(name, 0) for name in ("hour", "minute", "second_of_minute"))
    meridiem = get_text("half").str[:1].to_numpy()
    is_12_hour = np.isin(meridiem, ["a", "p"]) & (hour <= 12)
    hour = np.where(is_12_hour, hour % 12 + 12 * (meridiem == "p"), hour)
    time_of_day = hour * 3600 + minute * 60 + seconds
    time_of_day[(time_of_day > DAY) | (minute > 59) | (seconds > 60)] = np.nan
    codes, zones = pd.factorize(get_text("zone"))
    offset = np.array([_parse_utc_offset(zone) for zone in zones], float)[codes]
    return _compute_midnights(year, month, day) + time_of_day - offset, (zones != "")[codes]


def _compute_midnights(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    edges = months, months + np.timedelta64(1, "M")
    start, stop = (edge.astype("datetime64[D]").astype(np.int64) for edge in edges)
    is_valid = (year > 0) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= stop - start)
    return np.where(is_valid, (start + day - 1) * DAY, np.nan)


def _parse_utc_offset(zone: str) -> float:
    name = zone.rstrip("+-0123456789:")
    digits = zone[len(name) + 1 :].replace(":", "")
    hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits or 0, 0)
    shift = (int(hours) * 3600 + int(minutes) * 60) * (-1 if "-" in zone else 1)
    return _ZONE_HOURS.get(name, np.nan) * 3600 + shift


def _reject_values(column: SheetColumn, values: pd.Series, message: str) -> None:
    """Reject the rows of `values`, a subset of the distinct values of `column`."""
    column.reject_values(column.distinct[0].index.isin(values.index), message)
