"""Decides which file of a table is newer. Alphabetical order and file timestamps never do."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.data.ingest.columns import SheetColumn
from churnviz.data.ingest.table_file import TableFile
from churnviz.data.ingest.times import parse_times
from churnviz.data.settings import DatasetSettings
from churnviz.data.timestamps import NEVER
from churnviz.errors import InputError

type NameDate = tuple[int, int, int]
"""Year, month and day, each 0 if the name omits it."""

_MONTH_NAMES = (
    "jan(uary|uar|vier)?|enero",
    "feb(ruary|ruar|rero)?|f[eé]vrier",
    "mar(ch|s|zo)?|m(ä|ae)rz",
    "apr(il)?|avril|abril",
    "ma[yi]|mayo",
    "jun[ei]?|juin|junio",
    "jul[yi]?|juillet|julio",
    "aug(ust)?|ao[uû]t|agosto",
    "sept?(ember|embre|iembre)?",
    "o[ck]t(ober|obre|ubre)?",
    "nov(ember|embre|iembre)?",
    "d[eé][cz](ember|embre)?|diciembre",
)
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"0?[1-9]|1[0-2]", r"0?[1-9]|[12]\d|3[01]"
_YEAR_FIRST = (
    rf"(?P<year>{_YEAR})(?P<month>0[1-9]|1[0-2])(?:(?P<day>[0-3]\d)(?:\d{{4}}|\d{{6}})?)?",
    rf"(?P<year>{_YEAR}) (?P<month>0[1-9]|1[0-2]|m\d+)(?: (?P<day>{_DAY}))?",
)
_OTHER_ORDERS = (
    rf"(?:(?P<day>{_DAY}) )?(?P<month>m\d+) (?P<year>{_YEAR})",
    rf"(?P<month>m\d+) (?P<day>{_DAY}) (?P<year>{_YEAR})",
    rf"(?P<day>{_DAY}) (?P<month>m\d+) (?P<year>\d\d)",
    rf"(?P<day>{_DAY}) (?P<month>{_MONTH}) (?P<year>{_YEAR})",
    rf"(?P<month>{_MONTH}) (?P<day>{_DAY}) (?P<year>{_YEAR})",
    rf"(?<!\d )(?P<month>{_MONTH}) (?P<year>{_YEAR})",
    rf"(?P<year>{_YEAR}) (?P<month>{_MONTH})(?: (?P<day>{_DAY}))?",
    r"(?P<month>m\d+) (?P<year>\d\d)",
)
_PARTIAL_DATES = (rf"(?P<year>{_YEAR})", r"(?P<month>m\d+)")
_MAX_YEARLESS_MONTHS = 6
_EXPORT_DATE_HEADER = re.compile(r"(last_?)?(updated?|modified|export(ed)?|extract(ed)?|as_of).*")
_PAST_DATE_COLUMNS = (
    "joined_at",
    "opened_at",
    "closed_at",
    "closure_known_at",
    "valid_from",
    "time",
)


def rank_by_name(names: list[str]) -> list[int] | None:
    """Rank `names` by the dates, quarters or month names in them. Equal dates rank equal.

    Return None if a name has no date, or if two readings of the dates give different ranks.
    """
    texts = list(map(_tokenize_name, names))
    for patterns in (_YEAR_FIRST, _OTHER_ORDERS, _PARTIAL_DATES[:1], _PARTIAL_DATES[1:]):
        readings = [[_match_date(pattern, text) for text in texts] for pattern in patterns]
        ranks = {_rank_dates([d for d in dates if d]) for dates in readings if all(dates)}
        if ranks:
            rank = ranks.pop()
            return None if ranks or rank is None else list(rank)
    return None


def _tokenize_name(name: str) -> str:
    """`CRM_Feb2025.csv` becomes `crm m2 2025 csv`. A quarter becomes its last month."""
    words = re.findall(
        r"q[1-4](?!\d)|[^\W\d_]+|\d+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()
    )
    for index, word in enumerate(words):
        months = [n for n, pattern in enumerate(_MONTH_NAMES, 1) if re.fullmatch(pattern, word)]
        if months or re.fullmatch(r"q\d", word):
            words[index] = f"m{months[0] if months else 3 * int(word[1])}"
    return " ".join(words)


def _match_date(pattern: str, text: str) -> NameDate | None:
    matches = [match.groupdict() for match in re.finditer(rf"\b{pattern}\b", text)]
    if not matches:
        return None
    year, month, day = (
        int((matches[-1].get(k) or "0").lstrip("m")) for k in ("year", "month", "day")
    )
    return year, month, day


def _rank_dates(dates: list[NameDate]) -> tuple[int, ...] | None:
    if dates[0][0] < 100:
        # `jan_25` may name a day or a year, and `dec` may precede or follow `jan`.
        months = sorted({month for _, month, _ in dates})
        gaps = np.diff([months[-1] - 12, *months])
        cyclic = [(0, (month - months[gaps.argmax()]) % 12, number) for number, month, _ in dates]
        is_short = 12 - gaps.max() < _MAX_YEARLESS_MONTHS
        has_numbers = all(number for number, _, _ in dates)
        if has_numbers and (not is_short or _rank_values(dates) == _rank_values(cyclic)):
            return _rank_values(dates) if is_short or np.ptp([d[0] for d in dates]) < 4 else None
        return _rank_values(cyclic) if is_short and not has_numbers else None
    return _rank_values(dates)


def _rank_values(values: list[NameDate]) -> tuple[int, ...]:
    return tuple(map(sorted(set(values)).index, values))


def rank_by_settings(files: list[TableFile], settings: DatasetSettings) -> list[int] | None:
    """Rank `files` by `file_order`, or if that is unset, by their table's `file` lists."""
    tiers = settings.file_order
    if tiers is None:
        tiers = [[name] for m in settings.get_mappings(files[0].table) for name in m.file]
    ranks = []
    for file in files:
        # An exact name outranks a directory, a pattern or a workbook that contains the file.
        matches = [
            (file.name == name, index)
            for index, names in enumerate(tiers)
            for name in names
            if file.name == name or fnmatch(file.name, name) or _is_inside(file.name, name)
        ]
        if not matches:
            return None
        ranks.append(max(matches)[1])
    return ranks


def _is_inside(name: str, container: str) -> bool:
    return name.startswith((f"{container.rstrip('/')}/", f"{container} ["))


def rank_by_content(files: list[TableFile]) -> list[int] | None:
    """Return the latest date in each of `files`, if all are whole exports of a similar size."""
    sizes = [len(file.rows) for file in files]
    if 2 * min(sizes) < max(sizes):
        return None
    shared = [name for name in files[0].rows if all(name in file.rows for file in files)]
    stamps = list(filter(_EXPORT_DATE_HEADER.fullmatch, shared))
    for columns in (stamps, [name for name in _PAST_DATE_COLUMNS if name in shared]):
        dates = [max((_get_latest_date(f, name) for name in columns), default=0) for f in files]
        if all(dates):
            return dates
    return None


def _get_latest_date(file: TableFile, name: str) -> int:
    values = file.rows[name]
    times = values.to_numpy() if values.dtype == np.int64 else np.zeros(0, np.int64)
    if isinstance(values.dtype, pd.CategoricalDtype):
        cells = pa.chunked_array([pa.array(values.cat.categories.astype("str"), pa.string())])
        with suppress(InputError):
            column = SheetColumn(file.name, name, cells, range(len(cells)))
            times = parse_times(column, file.mapping, lambda: None)
    return int(times[times < NEVER].max(initial=0))


def create_order_choices(
    ranks: Mapping[TableFile, Any], tied: Sequence[TableFile], settings: DatasetSettings
) -> dict[str, Any]:
    """Return a choice for each of the `tied` files that makes it the newest of its rank."""
    names = {file.name for file in ranks}
    other_tables = [
        [name for name in tier if name not in names] for tier in settings.file_order or []
    ]
    choices = {}
    for newest in tied:
        keys = {file.name: (rank, file is newest) for file, rank in ranks.items()}
        tiers = [[name for name in keys if keys[name] == key] for key in sorted({*keys.values()})]
        order = [tier[0] if len(tier) == 1 else tier for tier in other_tables + tiers if tier]
        choices[f"{newest.name} is the newest"] = {"file_order": order}
    return choices


def describe_conflict(pair: tuple[TableFile, TableFile], difference: str) -> str:
    return (
        f"{pair[0].name} and {pair[1].name} disagree on {difference}, and neither their names "
        "nor their dates show which is newer."
    )
