"""Builds a Dataset from typed tables: truncates at the as-of date, indexes ids and sorts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from churnviz.data.churn_names import CHURNED
from churnviz.data.dataset import Dataset
from churnviz.data.ingest import consistency
from churnviz.data.ingest.churn_flags import convert_flags_to_closures, find_flagged_clients
from churnviz.data.ingest.client_checks import ClientTables, screen_clients
from churnviz.data.ingest.clients import (
    build_accounts,
    build_attributes,
    fill_start_times,
    get_listing_times,
    merge_accounts,
)
from churnviz.data.ingest.closures import build_closures
from churnviz.data.ingest.columns import split_product_list
from churnviz.data.ingest.concatenation import create_blank_column
from churnviz.data.ingest.consent import resolve_consent
from churnviz.data.ingest.declared_tables import build_declared_table
from churnviz.data.ingest.event_rows import select_event_rows
from churnviz.data.ingest.id_index import IdIndex, IdOccurrences, find_ids, get_codes
from churnviz.data.ingest.report import IngestReport
from churnviz.data.ingest.sorting import sort_rows
from churnviz.data.ingest.start_dates import date_clients_by_accounts
from churnviz.data.ingest.typed_tables import TypedTables
from churnviz.data.input_tables import INPUT_TABLES, MAX_LINK_KINDS, to_snake_case
from churnviz.data.metadata import DatasetMetadata
from churnviz.data.rule import ChurnRule
from churnviz.data.schema import LINKS, TRANSACTIONS, TableSchema
from churnviz.data.settings import DatasetSettings
from churnviz.data.spill import filter_table, map_chunks
from churnviz.data.tenure import create_closures
from churnviz.data.timestamps import ALWAYS, NEVER
from churnviz.errors import InputError
from churnviz.formatting import format_quantity
lazy from churnviz.data.imputation import impute_amounts


def assemble_dataset(
    typed: TypedTables,
    settings: DatasetSettings,
    metadata: DatasetMetadata,
    as_of: int | None,
    impute: bool = True,
) -> Dataset:
    """Truncate every table at `as_of` first, so that no later row affects the result."""
    report = typed.report
    if "clients" in typed.tables:
        clients = convert_flags_to_closures(typed.tables["clients"])
        typed = replace(typed, tables=typed.tables | {"clients": clients})
    accounts = merge_accounts(typed.get_table("accounts"))
    opened_at = fill_start_times(accounts["opened_at"])
    opened_accounts = accounts[opened_at < (as_of or NEVER)]
    events, end, exported_at = select_event_rows(typed, opened_accounts, settings, as_of)
    tables = ClientTables(events, typed.get_table("clients"), accounts)
    tables = screen_clients(tables, typed.delisted_ids, end, settings, report)
    events, all_clients, accounts = tables.events, tables.clients, tables.accounts
    if "closed_at" in typed.tables.get("accounts", ()):
        all_clients = date_clients_by_accounts(all_clients, accounts, events, report)
    transactions, links = events[TRANSACTIONS], events[LINKS]
    client_events = {s: rows for s, rows in events.items() if s.counterpart != "client"}
    shocks, scores = map(typed.get_table, ("shocks", "scores"))

    def filter_rows(table: str, rows: pd.DataFrame, mask: pd.Series | np.ndarray) -> pd.DataFrame:
        report.record_rejected(table, "on or after the as-of date", (~mask).sum())
        return rows if mask.all() else rows[mask]

    accounts = filter_rows("accounts", accounts, fill_start_times(accounts["opened_at"]) < end)
    clients = filter_rows("clients", all_clients, get_listing_times(all_clients) < end)
    shocks = filter_rows("shocks", shocks, shocks["time"] < end)
    scores = filter_rows("scores", scores, scores["time"] <= end)

    enrolments: IdOccurrences = [
        *(
            (rows["client_id"], rows["time"])
            for s, rows in client_events.items()
            if s.enrols_clients
        ),
        (clients["client_id"], get_listing_times(clients)),
        (accounts["client_id"], fill_start_times(accounts["opened_at"])),
    ]
    endpoints: IdOccurrences = [(links[side], links["time"]) for side in ("source", "target")]
    ids = IdIndex(enrolments + endpoints)
    nodes = ids.to_frame()
    clients = clients.assign(node=ids.encode(clients["client_id"]))
    if "reason" in clients:  # That of a later closure is not known yet.
        is_later = clients["closed_at"].between(end, NEVER, inclusive="left")
        clients["reason"] = clients["reason"].mask(is_later)
    accounts = accounts.assign(node=ids.encode(accounts["client_id"]))
    times = links["time"].to_numpy()
    off_network: IdOccurrences = [
        (
            links[side],
            map_chunks(np.where, flag.to_numpy(), times, np.broadcast_to(NEVER, len(times))),
        )
        for side in ("source", "target")
        if (flag := links.get(f"{side}_off_network")) is not None
    ]
    nodes["enrolled_at"] = ids.compute_earliest_times(enrolments)
    nodes["off_network_at"] = ids.compute_earliest_times(off_network)
    nodes["joined_at"] = _get_joining_times(ids, clients, accounts)
    consent = resolve_consent(typed.consent, exported_at)
    opted_out_ids = pd.Index(consent["client_id"][consent["is_opted_out"]])
    nodes["do_not_contact"] = find_ids(opted_out_ids, ids.ids) >= 0
    batch_only_settings = settings.list_batch_only_settings()
    if CHURNED in clients and not typed.is_undated:
        flagged_ids = find_flagged_clients(clients, end >= exported_at, report)
        clients = clients.drop(columns=CHURNED)
        if len(flagged_ids):
            nodes["flagged_at"] = np.where(ids.ids.isin(flagged_ids), end - 1, NEVER)
            batch_only_settings.append("the undated column churned of clients")

    products, product_ids = _build_products(typed.get_table("products"), transactions)
    link_table, kinds = _build_links(links, ids, report)
    advance_dates = list(map(to_snake_case, settings.known_in_advance))
    data = Dataset(
        nodes=nodes,
        closures=create_closures([], [], []),
        events={
            TRANSACTIONS: _build_transactions(transactions, ids, product_ids, report, impute),
            LINKS: link_table,
            **_build_declared_tables(events, ids, typed, end, advance_dates),
        },
        products=products,
        shocks=_build_shocks(shocks),
        attributes=build_attributes(clients, typed.formats["clients"], report),
        accounts=build_accounts(accounts, typed.formats["accounts"], report),
        outside_scores=_build_scores(scores, ids, report),
        consent=consent,
        end=end,
        rule=ChurnRule("closure", 30),  # Replaced by `truncate_as_of` below.
        overrides=settings.churn.overrides,
        metadata=replace(
            metadata,
            has_client_table=len(clients) > 0,
            link_kinds=kinds,
            allowed_features=[to_snake_case(name) for name in settings.sensitive_features],
            advance_dates=advance_dates,
            is_dated_by_tenures=not typed.is_undated
            and not any(s.enrols_clients and len(df) for s, df in events.items()),
            batch_only_settings=batch_only_settings,
            guest_ids=sorted(report.guest_ids),
            input_hashes=typed.file_hashes,
        ),
    )
    data = replace(data, closures=build_closures(data, clients, accounts, report))
    id_columns = {"clients": clients["client_id"], "accounts": accounts["client_id"]}
    id_columns |= {schema.name: rows["client_id"] for schema, rows in client_events.items()}
    consistency.reject_mismatched_ids(id_columns | {"links": links["source"]})
    consistency.check_closures(data, typed, settings, warn_if_late=as_of is None)
    consistency.report_id_warnings(data, report)
    data = data.truncate_as_of(end)
    consistency.check_rule_tables(data)
    consistency.report_ignored_closures(data, report)
    consistency.report_rule_conflicts(data, report)
    consistency.report_activity_defaults(data, settings, report)
    return data.copy_with(metadata=replace(data.metadata, notes=report.notes))


def _get_joining_times(ids: IdIndex, clients: pd.DataFrame, accounts: pd.DataFrame) -> pd.Series:
    joined = ids.compute_earliest_times([(clients["client_id"], clients["joined_at"])])
    opened_at = fill_start_times(accounts["opened_at"])
    opened = ids.compute_earliest_times([(accounts["client_id"], opened_at)])
    return fill_start_times(pd.Series(np.where(joined < NEVER, joined, opened)))


def _build_products(
    products: pd.DataFrame, transactions: pd.DataFrame
) -> tuple[pd.DataFrame, IdIndex]:
    occurrences: IdOccurrences = [(products["product_id"], np.full(len(products), ALWAYS))]
    if "product_id" in transactions:
        occurrences.append((transactions["product_id"], transactions["time"]))
    terms = products[["apr", "risk_level", "liquidity"]].astype(np.float64)
    terms.index = products["product_id"].astype("str")
    ids = IdIndex(occurrences)
    return ids.to_frame().join(terms, on="id"), ids


def _build_transactions(
    rows: pd.DataFrame, ids: IdIndex, products: IdIndex, report: IngestReport, impute: bool
) -> pd.DataFrame:
    amount = np.asarray(_get_column_or_blank(rows, "transactions", "amount"))
    is_missing = np.isnan(amount)
    if is_missing.all():
        is_missing[:] = False
    table = sort_rows(
        time=rows["time"].to_numpy(),
        node=ids.encode(rows["client_id"]),
        product=products.encode(_get_column_or_blank(rows, "transactions", "product_id")),
        filled=is_missing,
        amount=map_chunks(np.nan_to_num, amount),
        automatic=_get_column_or_blank(rows, "transactions", "automatic").to_numpy(),
    )
    if is_missing.any():
        if impute:
            table["amount"] = pd.Series(impute_amounts(table), copy=False)
        report.add_warning(
            f"{format_quantity(is_missing.sum(), 'missing amount')} ({is_missing.mean():.1%}) "
            "estimated from similar clients' earlier activity, and flagged."
        )
    return table[["node", "time", "product", "amount", "filled", "automatic"]]


def _build_links(
    rows: pd.DataFrame, ids: IdIndex, report: IngestReport
) -> tuple[pd.DataFrame, list[str]]:
    kind = _get_column_or_blank(rows, "links", "kind")
    codes, names = pd.factorize(pd.Index([*kind.cat.categories.str.lower(), "link"], dtype="str"))
    codes = map_chunks(codes.astype(np.int32).take, get_codes(kind))
    kind = pd.Series(pd.Categorical.from_codes(codes, names), copy=False)
    kinds = IdIndex([(kind, rows["time"])])
    if len(kinds.ids) > MAX_LINK_KINDS:
        raise InputError(
            f"The column 'kind' of links has {len(kinds.ids):,} different values, and the limit is "
            f"{MAX_LINK_KINDS}. It should hold a few words such as call, transfer or referral."
        )
    weight = _get_column_or_blank(rows, "links", "weight").to_numpy()
    if negative_count := (weight < 0).sum():
        count = format_quantity(negative_count, "negative link weight")
        report.add_warning(f"{count} taken without the sign.")
    table = sort_rows(
        time=rows["time"].to_numpy(),
        source=ids.encode(rows["source"]),
        target=ids.encode(rows["target"]),
        kind=map_chunks(lambda codes: codes.astype(np.int16), kinds.encode(kind)),
        weight=map_chunks(lambda w: np.nan_to_num(np.abs(w), nan=1).astype(np.float32), weight),
    )
    return table[["source", "target", "time", "kind", "weight"]], list(kinds.ids)


def _build_declared_tables(
    events: dict[TableSchema, pd.DataFrame],
    ids: IdIndex,
    typed: TypedTables,
    end: int,
    advance_dates: list[str],
) -> dict[TableSchema, pd.DataFrame]:
    """Encode the ids of each declared table, and build it. Empty tables are omitted."""
    tables, report = [], typed.report
    for schema, rows in events.items():
        if schema.is_declared:
            node = ids.encode(rows["client_id"])
            report.record_rejected(schema.name, "the client is in no other table", (node < 0).sum())
            if len(
                rows := filter_table(
                    rows.assign(node=pd.Series(node, rows.index, copy=False)), node >= 0
                )
            ):
                arguments = typed.formats[schema.name], end, advance_dates, report
                tables.append(build_declared_table(schema, rows, *arguments))
    return dict(tables)


def _build_shocks(rows: pd.DataFrame) -> pd.DataFrame:
    texts = {name: rows[name].astype("str").fillna("") for name in ("name", "kind", "products")}
    table = rows[["time", "size"]].assign(**texts)[["time", "name", "kind", "size", "products"]]
    table = table.sort_values(list(table), ignore_index=True)
    table["name"] = table["name"].mask(table["name"] == "", table["kind"]).replace("", "Shock")
    product_lists = list(map(split_product_list, table["products"]))
    return table.assign(products=pd.Series(product_lists, dtype=object))


def _build_scores(rows: pd.DataFrame, ids: IdIndex, report: IngestReport) -> pd.DataFrame:
    node = ids.encode(rows["client_id"])
    report.record_rejected("scores", "the client is in no other table", (node < 0).sum())
    table = pd.DataFrame({"node": node, "time": rows["time"], "risk": rows["risk"]})[node >= 0]
    return table.sort_values(["time", "node"], ignore_index=True)


def _get_column_or_blank(rows: pd.DataFrame, table: str, name: str) -> pd.Series:
    if name in rows:
        return rows[name]
    return pd.Series(create_blank_column(INPUT_TABLES[table].columns[name], len(rows)), copy=False)
