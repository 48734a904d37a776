"""Finds rows that should not count, or not at their face value, from the columns beside them."""

import re
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from churnviz.data.ingest.columns import FALSE_TOKENS, NULL_TOKENS, SheetColumn, read_columns
from churnviz.data.ingest.consent import is_consent_header
from churnviz.data.ingest.report import quote_value
from churnviz.data.input_tables import normalize_header
from churnviz.data.memory_map import count_values
from churnviz.data.question import AmbiguousInputError, create_table_patch
from churnviz.data.settings import FileMapping
from churnviz.data.sources.sheet import Sheet
from churnviz.formatting import format_list

_SAMPLE_ROWS = 2_000
_MAX_LEVELS = 40
_SUBJECT = r"(payment|pay|charge|order|transaction|txn|invoice|financial|auth|billing|transfer)?"
_FAILURE = (
    r"fail(ed|ure)?|declined?|denied|refused|rejected|cancell?ed|void(ed)?|reversed|error|unpaid"
    r"|bounced|chargeback|chargedback|abandoned|aborted|unsuccessful|insufficientfunds|deleted"
    r"|test|duplicate|fehlgeschlagen|abgelehnt|storn(o|iert)|annulée?|refusée?|échouée?"
    r"|fallido|rechazado|cancelado"
)
_VOID_VALUE = re.compile(rf"{_SUBJECT}({_FAILURE}|(order|invoice|grand|sub)?total)")
_VOID_HEADER = re.compile(
    rf"(is|was)?{_SUBJECT}({_FAILURE}){_SUBJECT}(flag|at|on|date|code|reason|message|mode)?"
)
_VALID_HEADER = re.compile(
    rf"(is|was)?{_SUBJECT}(success(ful)?|succeeded|paid|approved|settled|captured|valid)(flag)?"
)
_STATUS_HEADER = re.compile(
    rf"{_SUBJECT}(status|state|statut|estado|result|outcome|response)(code)?"
)
_VALID_VALUE = re.compile(
    rf"{_SUBJECT}(paid|success(ful)?|succeeded|ok|completed?|settled|approved|captured|posted"
    r"|booked|cleared|processed|shipped|delivered|fulfilled|done|confirmed|accepted|active|bezahlt)"
)
# These describe the client or the contract, and a payment of a client who cancelled still counts.
_CLIENT_HEADER = re.compile(r"client|customer|account|subscri|member|contract|user|plan")


def find_context_columns(sheet: Sheet, used: set[int], mapping: FileMapping) -> list[int]:
    """Return the positions outside `used` that may hold a status, a currency or consent."""
    ignored = set(map(normalize_header, mapping.ignore_columns))
    ignored |= {normalize_header(name) for name, source in mapping.columns.items() if source == ""}
    keys = {i: normalize_header(h) for i, h in enumerate(sheet.headers) if i not in used}
    positions = [index for index, key in keys.items() if key and key not in ignored]
    if not positions:
        return []
    sample = zip(positions, read_columns(sheet, positions, _SAMPLE_ROWS)[0], strict=True)
    return [index for index, column in sample if is_label_column(column)]


def is_label_column(column: SheetColumn) -> bool:
    """Return whether `column` starts with few distinct values, or is named like a flag."""
    if pa.types.is_nested(column.cells.type) or "binary" in str(column.cells.type):
        return False
    if _VOID_HEADER.fullmatch(normalize_header(column.header)) or is_consent_header(column.header):
        return True
    return len(replace(column, cells=column.cells[:_SAMPLE_ROWS]).distinct[0]) <= _MAX_LEVELS


def check_status(column: SheetColumn, table: str, mapping: FileMapping) -> None:
    """Raise if `column` marks rows as failed or cancelled, or has a status that is not known."""
    key = normalize_header(column.header)
    settled = map(normalize_header, (*mapping.only, *mapping.automatic, *mapping.ignore_columns))
    if key in settled or _CLIENT_HEADER.search(key):
        return
    values, codes = column.distinct
    counts = pd.Series(count_values(codes, len(values))).groupby(values).sum()
    counts = counts.sort_values(ascending=False, kind="stable")
    stated = [value for value in counts.index if value.lower() not in NULL_TOKENS]
    valid, is_unclear = [], False
    if _VOID_HEADER.fullmatch(key):
        valid = [value for value in counts.index if value.lower() in FALSE_TOKENS]
        void = list(counts.index.difference(valid, sort=False)) if valid else []
    elif _VALID_HEADER.fullmatch(key):
        void = [value for value in stated if value.lower() in FALSE_TOKENS]
    else:
        void = _match_values(_VOID_VALUE, stated)
        successes = _match_values(_VALID_VALUE, stated)
        # A column `state` may as well be a part of an address.
        if table != "links" and _STATUS_HEADER.fullmatch(key) and (key != "state" or successes):
            valid = successes
            is_filtered = key in map(normalize_header, mapping.skip)
            is_unclear = len(stated) > max(1, len(valid)) and not is_filtered
            valid = valid or [value for value in stated if value not in void][:1]
    if not (void or is_unclear):
        return
    header, choices = column.header, {}
    if 0 < len(void) <= _MAX_LEVELS:
        skip = {header: [*mapping.skip.get(header, []), *void]}
        choices[f"Skip the rows with {_quote_values(void)}"] = create_table_patch(table, skip=skip)
    if valid and not (choices and len(valid) + len(void) == len(counts)):
        label = f"Read only the rows with {_quote_values(valid)}"
        choices[label] = create_table_patch(table, only={header: valid})
    choices["Every row counts"] = create_ignore_patch(table, mapping, header)
    doubtful = void or [value for value in stated if value not in valid]
    raise AmbiguousInputError(
        f"{column.file}: the column {quote_value(header)} has {_quote_values(doubtful)} in "
        f"{counts[doubtful].sum():,} of {len(codes):,} rows. A failed or cancelled row would count "
        "as money and as activity.",
        choices,
        column.file,
    )


def _match_values(pattern: re.Pattern[str], values: list[str]) -> list[str]:
    """Return the `values` that match, without a detail such as in `Declined (expired card)`."""
    heads = (re.split(r" - |[:(]", value)[0] for value in values[:1000])
    return [
        v
        for v, head in zip(values, heads, strict=False)
        if pattern.fullmatch(normalize_header(head))
    ]


def create_ignore_patch(table: str, mapping: FileMapping, header: str) -> dict:
    return create_table_patch(table, ignore_columns=[*mapping.ignore_columns, header])


def _quote_values(values: list[str]) -> str:
    quoted = [quote_value(value) if value else "a blank" for value in values[:4]]
    return format_list(quoted + ["others"] * (len(values) > 4))


def resolve_order_totals(
    rows: pd.DataFrame, table: str, mapping: FileMapping, file: str
) -> pd.Series:
    """Return the amounts of `rows`, with an order's total counted once. Raise if that is unclear.

    The lines of an order are the rows with the same client and time.
    """
    amount, layout = rows["amount"], mapping.order_totals
    keys = [name for name in ("client_id", "account_id", "time") if name in rows]
    if layout == "first_line":
        has_total = rows.groupby(keys, dropna=False)["amount"].transform("count") > 0
        return amount.mask(amount.isna() & has_total, 0)
    if layout == "every_line":
        return amount.mask(rows.duplicated([*keys, "amount"]) & amount.notna(), 0)
    if layout is None and (guess := _detect_order_totals(rows, keys)):
        line = guess.replace("_", " ").replace("first", "only one")
        raise AmbiguousInputError(
            f"{file}: where several rows have the same client and time, {line} has "
            + (
                "an amount. If that is the order's total, the blanks must not be estimated."
                if guess == "first_line"
                else "the same amount. If that is the order's total, it would count several times."
            ),
            {
                "The amount is the total of those rows": create_table_patch(
                    table, order_totals=guess
                ),
                "Each row has an amount of its own": create_table_patch(table, order_totals="none"),
            },
            file,
        )
    return amount


def _detect_order_totals(rows: pd.DataFrame, keys: list[str]) -> str | None:
    sample = rows[rows[keys[0]].cat.codes % (len(rows) // 100_000 + 1) == 0]
    lines = sample[sample.duplicated(keys, keep=False)]
    orders = lines.groupby(keys, dropna=False)["amount"].agg(["size", "count", "min", "max"])
    orders = orders[orders["count"] > 0]
    if len(orders) >= 5 and (orders["count"] == 1).mean() >= 0.9:
        return "first_line"
    is_repeated = (orders["count"] == orders["size"]) & (orders["min"] == orders["max"])
    # A few rows that are equal in every cell are ordinary: two coffees, or two tickets.
    has_details = lines.duplicated().sum() < len(orders) / 2 or len(lines) >= 0.3 * len(sample)
    if len(orders) >= 20 and is_repeated.mean() >= 0.9 and orders["max"].nunique() >= 10:
        return "every_line" if has_details else None
    return None
