"""The columns of each input table, and the size limits on input."""

import re
from dataclasses import dataclass
from typing import Literal

from churnviz.data.schema import BUILT_IN_SCHEMAS

ColumnKind = Literal["id", "time", "number", "text", "flag"]

MAX_FILE_BYTES = 32 * 2**30
MAX_WORKBOOK_BYTES = 2 * 2**30
"""Uncompressed size: a workbook is a zip archive, and is loaded entirely into memory."""
MAX_ROWS = 500_000_000
MAX_COLUMNS = 2_000
MAX_ID_LENGTH = 256
MAX_LINK_KINDS = 200
MAX_YEARS = 50


@dataclass(frozen=True)
class InputTable:
    columns: dict[str, ColumnKind]
    required: tuple[tuple[str, ...], ...]
    """A file must have one column of each group. A row without a required id or time is rejected.
    """
    has_other_columns: bool = False
    """Whether a file's other columns are read too, with inferred types."""


INPUT_TABLES = {
    "transactions": InputTable(
        {
            "client_id": "id",
            "account_id": "id",
            "time": "time",
            "product_id": "id",
            "amount": "number",
            "quantity": "number",
            "price": "number",
            "debit": "number",
            "credit": "number",
            "direction": "text",
            "automatic": "flag",
        },
        (("client_id", "account_id"), ("time",)),
    ),
    "links": InputTable(
        {
            "source": "id",
            "target": "id",
            "time": "time",
            "kind": "text",
            "weight": "number",
            "source_off_network": "flag",
            "target_off_network": "flag",
        },
        (("source",), ("target",), ("time",)),
    ),
    "clients": InputTable(
        {
            "client_id": "id",
            "joined_at": "time",
            "closed_at": "time",
            "closure_known_at": "time",
            "valid_from": "time",
            "assets": "number",
            "annual_value": "number",
            "branch": "id",
            "do_not_contact": "flag",
        },
        (("client_id",),),
        has_other_columns=True,
    ),
    "accounts": InputTable(
        {
            "account_id": "id",
            "client_id": "id",
            "product_id": "id",
            "opened_at": "time",
            "closed_at": "time",
            "reason": "text",
            "ends_at": "time",
            "monthly_value": "number",
        },
        (("account_id", "client_id"),),
        has_other_columns=True,
    ),
    "snapshots": InputTable(
        {"client_id": "id", "account_id": "id", "time": "time", "churned": "flag"},
        (("client_id", "account_id"), ("time",)),
        has_other_columns=True,
    ),
    "products": InputTable(
        {"product_id": "id", "apr": "number", "risk_level": "number", "liquidity": "number"},
        (("product_id",),),
    ),
    "shocks": InputTable(
        {"time": "time", "name": "text", "kind": "text", "size": "number", "products": "text"},
        (("time",),),
    ),
    "scores": InputTable(
        {"client_id": "id", "time": "time", "risk": "number"},
        (("client_id",), ("time",), ("risk",)),
    ),
}


def is_event_table(table: str) -> bool:
    """Whether `table` is a built-in event table or one declared in `[events.NAME]`."""
    return table not in INPUT_TABLES or any(table == schema.name for schema in BUILT_IN_SCHEMAS)


def is_sufficient_table(table: str) -> bool:
    """Whether `table` can be the only one. Clients and accounts then need their exits."""
    return is_event_table(table) or table in ("snapshots", "accounts", "clients")


def get_section(table: str) -> str:
    """Return the name of the table's section in churnviz.toml."""
    return table if table in INPUT_TABLES else f"events.{table}"


def to_snake_case(header: str) -> str:
    """`Monthly Fee (€)` becomes `monthly_fee`."""
    return re.sub(r"[\W_]+", "_", header.casefold()).strip("_")


def normalize_header(header: str) -> str:
    """Return `header` case-folded, without spaces and punctuation."""
    return to_snake_case(header).replace("_", "")
