"""The clients and accounts tables: start dates, account holders and attributes."""

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from churnviz.data.accounts import ACCOUNT_DTYPES
from churnviz.data.date_columns import to_dates
from churnviz.data.ingest.column_types import TableFormat, parse_inferred_columns
from churnviz.data.ingest.id_index import get_codes
from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.input_tables import INPUT_TABLES
from churnviz.data.schema import TableSchema
from churnviz.data.spill import filter_table, map_chunks
from churnviz.data.timestamps import ALWAYS, NEVER
from churnviz.errors import InputError
from churnviz.formatting import format_quantity


def fill_start_times(times: pd.Series) -> pd.Series:
    """Replace blank start dates (`NEVER`) with `ALWAYS`."""
    return times.mask(times == NEVER, ALWAYS)


def get_listing_times(clients: pd.DataFrame) -> np.ndarray:
    """Return the earliest time at which each row of `clients` could be in an export."""
    joined_at, valid_from = map(fill_start_times, (clients["joined_at"], clients["valid_from"]))
    return np.maximum(joined_at, valid_from).to_numpy()


def get_report_times(closed: pd.DataFrame, delay: int) -> np.ndarray:
    """Return when the closure in each row of `closed` became known: never before the row's date."""
    known_at = closed["closure_known_at"]
    known_at = known_at.mask(known_at == NEVER, closed["closed_at"] + delay)
    return np.maximum(known_at.to_numpy(), get_listing_times(closed))


def merge_accounts(accounts: pd.DataFrame) -> pd.DataFrame:
    """Return one row per account and holder. Rows without a holder fill the blank columns."""
    has_holder = accounts["client_id"].notna()
    if len(accounts) and not has_holder.any():
        raise InputError("The accounts table has no client_id, which says whose each account is.")
    texts = accounts.select_dtypes("category").columns.drop(["account_id", "client_id"])
    accounts = accounts.astype(dict.fromkeys(texts, "str"))
    rows, details = accounts[has_holder].reset_index(drop=True), accounts[~has_holder]
    if len(details):
        detail_ids = pd.Index(details["account_id"].astype("str"))
        indices = detail_ids.get_indexer(rows["account_id"].astype("str"))
        for name in rows.columns.drop(["account_id", "client_id"]):
            is_filled = (rows[name].isna() | (rows[name] == NEVER)) & (indices >= 0)
            rows[name] = rows[name].mask(is_filled, details[name].to_numpy()[indices])
    return rows.astype(dict.fromkeys(texts, "str")).astype(dict.fromkeys(texts, "category"))


def resolve_accounts(
    schema: TableSchema, rows: pd.DataFrame, accounts: pd.DataFrame, report: IngestReport
) -> pd.DataFrame:
    """Give events that name an account its client, and its product if the schema has one."""
    if "account_id" not in rows:
        return rows
    account = rows["account_id"].array
    rows = rows.drop(columns="account_id")
    if accounts.empty:
        if "client_id" not in rows:
            report.add_warning("There is no accounts table, so each account counts as one client.")
            return rows.assign(client_id=account)
        owners = pd.DataFrame({"client_id": [], "product_id": []}, dtype="str")
    else:
        owners = accounts[["account_id", "client_id", "product_id"]].astype("str")
        owners = owners.assign(length=owners["client_id"].str.len())
        owners = owners.sort_values(["length", "client_id"])
        if joint_count := owners["account_id"][owners.duplicated("account_id")].nunique():
            report.add_warning(
                f"{format_quantity(joint_count, 'account')} with several holders: {schema.name} "
                "go to the holder with the lowest id. To choose another, keep only the owners' "
                "rows."
            )
        owners = owners.drop_duplicates("account_id").set_index("account_id")
    for name in ("client_id", "product_id") if schema.counterpart == "product" else ("client_id",):
        codes, names = pd.factorize(owners[name].reindex(account.categories))
        resolved = pd.Categorical.from_codes(np.append(codes, -1)[account.codes], names)
        if name in rows:
            categories = rows[name].cat.categories.union(names)
            explicit = rows[name].cat.set_categories(categories)
            fallback = pd.Series(resolved.set_categories(categories), explicit.index)
            resolved = explicit.fillna(fallback)
        rows[name] = resolved
    is_unknown = rows["client_id"].isna().to_numpy()
    if not is_unknown.any():
        return rows
    example = f"such as {quote_value(account[int(is_unknown.argmax())])}"
    report.record_rejected(schema.name, "the account is not in accounts", is_unknown.sum(), example)
    return filter_table(rows, ~is_unknown)


def build_accounts(
    accounts: pd.DataFrame, table_format: TableFormat, report: IngestReport
) -> pd.DataFrame:
    """Return `Dataset.accounts` from the rows of `merge_accounts`, which have `node`."""
    others = accounts.drop(columns=["node", *INPUT_TABLES["accounts"].columns])
    others = _to_plain_text(parse_inferred_columns("accounts", others, table_format, report))
    table = accounts.assign(
        opened_at=fill_start_times(accounts["opened_at"]),
        product=accounts["product_id"],
        ends_at=to_dates(accounts["ends_at"]),
        account_id=accounts["account_id"].astype("str"),
    ).sort_values(["opened_at", "node", "account_id"])
    table = table[list(ACCOUNT_DTYPES)].astype(ACCOUNT_DTYPES)
    return table.join(others, suffixes=("", "_2")).reset_index(drop=True)


def build_attributes(
    clients: pd.DataFrame, table_format: TableFormat, report: IngestReport
) -> pd.DataFrame:
    """Return the attribute columns of `clients` as floats, dates or text, without blank columns."""
    table = {"node": clients["node"], "valid_from": fill_start_times(clients["valid_from"])}
    others = clients[["branch", *clients.columns.drop(["node", *INPUT_TABLES["clients"].columns])]]
    table |= dict(parse_inferred_columns("clients", others, table_format, report))
    for name in ("assets", "annual_value"):
        if clients[name].notna().any():
            table[name] = clients[name]
    names = sorted(table.keys() - {"node", "valid_from"})
    order = np.lexsort([table["node"], table["valid_from"]])
    rows = pd.DataFrame({name: _take_rows(table.pop(name), order) for name in [*table]}, copy=False)
    # Columns that only undated rows fill (a name, a branch) carry forward to the dated rows.
    dated = rows.iloc[rows["valid_from"].searchsorted(ALWAYS, "right") :]
    if static_columns := [name for name in names if len(dated) and dated[name].isna().all()]:
        rows[static_columns] = rows.groupby("node")[static_columns].ffill()
    return rows[["node", "valid_from", *names]]


def _take_rows(values: pd.Series, rows: np.ndarray) -> np.ndarray | ExtensionArray:
    """Return `values` at the positions `rows`. Categorical values become plain text."""
    if values.dtype == "category":
        names = values.cat.categories.astype("str").array
        return names.take(get_codes(values)[rows], allow_fill=True)
    return map_chunks(values.to_numpy().take, rows)


def _to_plain_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))
