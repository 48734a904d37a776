"""Applies to a file's typed rows what its other columns say of ids, statuses, money and consent."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from churnviz.data.ingest import consent, currencies, identity, row_checks
from churnviz.data.ingest.columns import SheetColumn, parse_text
from churnviz.data.ingest.numbers import parse_numbers

if TYPE_CHECKING:
    from churnviz.data.ingest.table_reader import TableReader


def interpret_rows(
    reader: TableReader, rows: pd.DataFrame, is_activity_by_default: bool
) -> str | None:
    """Update `rows`, which `reader` parsed. Return the currency that the file states, if any."""
    table, mapping, name = reader.table, reader.mapping, reader.sheet.name
    kinds = reader.layout.columns
    if scope := mapping.id_scope:
        scopes = (
            parse_text(reader.get_column_by_header(scope))
            if isinstance(scope, str)
            else identity.find_scope(name, scope)
        )
        for column in identity.get_id_columns(rows, kinds):
            rows[column] = identity.prefix_ids(rows[column], scopes)
    typed = {index for n, index in reader.positions.items() if kinds.get(n, "text") != "text"}
    others = [column for index, column in reader.columns.items() if index not in typed]
    labels = [*filter(row_checks.is_label_column, others), *reader.context]
    is_activity = is_activity_by_default if mapping.is_activity is None else mapping.is_activity
    if table in ("transactions", "links") or ("amount" in rows and is_activity):
        for label in labels:
            row_checks.check_status(label, table, mapping)
    currency = _convert_money(reader, rows, labels)
    if table == "transactions" and "amount" in rows:
        rows["amount"] = row_checks.resolve_order_totals(rows, table, mapping, name)
    if table != "clients" and "client_id" in rows:
        texts = pd.DataFrame({label.header: parse_text(label) for label in labels}, rows.index)
        is_opted_out = consent.infer_opt_outs(texts, table, name, mapping, reader.report)
        if is_opted_out.any() or "do_not_contact" in rows:
            rows["do_not_contact"] = is_opted_out
    return currency


def _convert_money(
    reader: TableReader, rows: pd.DataFrame, labels: list[SheetColumn]
) -> str | None:
    mapping, money = reader.mapping, list(filter(currencies.MONEY_NAME.fullmatch, rows.columns))
    sources = {name: reader.columns[index] for name, index in reader.positions.items()}
    if not money:
        return None
    source = next(sources[name] for name in (*money, "price", "debit") if name in sources)
    rate, currency = currencies.resolve_currency(source, labels, reader.table, mapping)
    for name in money if mapping.rates else ():
        if rows[name].dtype != np.float64:  # Its type would be inferred later.
            rows[name] = parse_numbers(sources[name], mapping.decimal, reader.infer_decimal_mark)
        rows[name] *= rate
    return currency
