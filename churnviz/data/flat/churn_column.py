"""Finds the churn column of a flat table, and which of its values mean that a client left."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from churnviz.data.churn_names import CHURN_STEMS, LEFT_WORDS, STAYED_WORDS
from churnviz.data.flat.headers import split_header_words
from churnviz.data.ingest.columns import NULL_TOKENS, SheetColumn
from churnviz.data.ingest.report import quote_value
from churnviz.data.question import AmbiguousInputError
from churnviz.data.tenure import is_churn_reason
from churnviz.errors import InputError

MAX_VALUE_COUNT = 8
_MAX_CHOICE_COUNT = 12
_MIN_HEADER_RANK = 3

_NEGATIONS = r"no|not|non|never"
_FILLER_WORDS = (
    r"is|has|was|did|will|customer|client|account|member|subscriber|user|flag|flg|ind|indicator"
    r"|status|label|value|target|yn|y|n|bool|binary|the|company|bank|service|\d+\w?"
)
_TARGET_HEADERS = ("target", "label", "y", "class", "outcome")
_YES = ("1", "1.0", "true", "true.", "t", "yes", "y", "x", "ja", "j", "oui", "si", "sí", "sim")
_NO = ("0", "0.0", "false", "false.", "f", "no", "n", "nein", "nee", "non", "não")


def list_values(column: SheetColumn) -> list[str]:
    """Return the distinct values that are not null, in lower case."""
    return sorted(_find_values(column))


def _find_values(column: SheetColumn) -> pd.Series:
    values = column.distinct[0].str.lower().drop_duplicates()
    return values[~values.isin(NULL_TOKENS)]


def find_churn_column(columns: Sequence[SheetColumn], by_header_only: bool = False) -> int | None:
    """Return the index of the column whose header or values say churn, if there is one.

    Raise AmbiguousInputError if equally plain columns disagree.
    """
    ranks = {index: rank for index, column in enumerate(columns) if (rank := _rank_column(column))}
    if by_header_only:
        ranks = {index: rank for index, rank in ranks.items() if rank >= _MIN_HEADER_RANK}
    best = [index for index, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        flags = [columns[index].is_in(_infer_values(columns[index]) or []) for index in best]
        if not all(np.array_equal(flags[0], other) for other in flags[1:]):
            raise create_column_question([columns[index] for index in best])
    return next(iter(best), None)


def create_column_question(columns: Sequence[SheetColumn]) -> InputError:
    """Return the error that asks which of `columns` is the churn column."""
    file = columns[0].file
    candidates = [column for column in columns if len(list_values(column)) == 2] or [
        column for column in columns if 1 <= len(list_values(column)) <= MAX_VALUE_COUNT
    ]
    if not candidates:
        return InputError(
            f"{file} has one row for each client, but no column says who left. Add a `churned` "
            "column of yes and no, or export dated events too: transactions with client_id and "
            "time, or monthly snapshots."
        )
    # An outcome is usually among the last columns.
    choices = {
        f"The column {quote_value(c.header)}": {"clients": {"columns": {"churned": c.header}}}
        for c in candidates[-_MAX_CHOICE_COUNT:]
    }
    cause = f"{file} has one row for each client, and it is not clear which column says who left."
    return AmbiguousInputError(cause, choices)


def select_churned_values(
    column: SheetColumn, configured: Sequence[str], remembered: Sequence[str] = ()
) -> list[str]:
    """Return the values that mean "left": `configured`, else inferred, else `remembered`."""
    values = list_values(column)
    subject = f"{column.file}, column {quote_value(column.header)}"
    if configured:
        if values and not column.is_in(configured).any():
            raise InputError(
                f"{subject} has none of churned_values ({', '.join(configured)}). Its values are "
                f"{', '.join(map(quote_value, values[:MAX_VALUE_COUNT]))}."
            )
        return list(configured)
    if (inferred := _infer_values(column)) is not None:
        return inferred
    if remembered and column.is_in(remembered).any():
        return list(remembered)
    if len(values) > MAX_VALUE_COUNT:
        raise InputError(
            f"{subject} has {len(values):,} different values, so it cannot say who left. Map "
            "`churned` to a column of yes and no, or list those that mean left in `churned_values`."
        )
    choices = {
        f"{quote_value(value)} means left": {"clients": {"churned_values": [value]}}
        for value in values
    }
    raise AmbiguousInputError(f"{subject}: it is not clear which value means left.", choices)


def _rank_column(column: SheetColumn) -> int:
    """Return 0 for a column that is no churn column, and more for a plainer one."""
    values, words = _find_values(column), split_header_words(column.header)
    subject = " ".join(word for word in words if not re.fullmatch(_FILLER_WORDS, word))
    if subject in ("churn", "churned"):
        # It ranks even with unclear values, so that a stray cell is reported and not passed over.
        return 6 if words == ["churned"] else 5 if len(values) <= MAX_VALUE_COUNT else 0
    if not 1 <= len(values) <= MAX_VALUE_COUNT:
        return 0
    if re.fullmatch(f"{LEFT_WORDS}|{STAYED_WORDS}", subject):
        return 4
    is_flag = set(values) <= {*_YES, *_NO}
    if is_flag and re.search(rf"\b({CHURN_STEMS})", subject):
        return 3
    if {_classify_text(value) for value in values} >= {True, False}:
        return 2
    return int(is_flag and " ".join(words) in _TARGET_HEADERS)


def _infer_values(column: SheetColumn) -> list[str] | None:
    """Return the values that mean "left", or None if the meaning of any value is unclear."""
    values, header = list_values(column), " ".join(split_header_words(column.header))
    is_yes_churn = True if header in _TARGET_HEADERS else _classify_text(header)
    meanings = {}
    for value in values:
        if value in (*_YES, *_NO):
            meanings[value] = None if is_yes_churn is None else (value in _YES) == is_yes_churn
        else:
            meanings[value] = _classify_text(value)
    if None in meanings.values():
        return None
    return [value for value, has_left in meanings.items() if has_left]


def _classify_text(text: str) -> bool | None:
    """Return True if `text` says left, False if it says stayed, and None if it says neither."""
    text = " ".join(split_header_words(text))
    is_negated = bool(re.search(rf"\b({_NEGATIONS})\b", text))
    is_death = not is_churn_reason(pd.Series([text]), ())[0]
    if is_death or re.search(rf"\b({LEFT_WORDS}|inactive)\b", text):
        return not is_negated
    if re.search(rf"\b({STAYED_WORDS}|active|current|joined|open)\b", text):
        return is_negated
    return None
