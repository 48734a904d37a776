"""Appends stream events to a Dataset, with the same result as loading them from files."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.imputation import impute_amounts
from churnviz.data.schema import LINKS, TRANSACTIONS
from churnviz.data.tenure import create_closures
from churnviz.data.timestamps import ALWAYS, NEVER
from churnviz.streaming.events import Event, get_link_kind, get_node_ids

_NEW_NODE_DEFAULTS = {
    **dict.fromkeys(("first_seen", "enrolled_at", "off_network_at"), NEVER),
    **{"joined_at": ALWAYS, "do_not_contact": False},
}
_PRODUCT_TERMS = ("apr", "risk_level", "liquidity")
type _EventsByType = dict[str, list[Event]]


def build_delta_dataset(data: Dataset, events: list[Event], end: int, has_amounts: bool) -> Dataset:
    """Return `data` updated to `end`, with only the new transactions and links.

    New nodes are indexed after the others. A missing amount is 0 until `append_events` imputes it.
    """
    by_type: _EventsByType = defaultdict(list)
    for event in sorted(events, key=lambda event: event["time"]):
        by_type[event["type"]].append(event)
    node_ids = [name for event in events for name in get_node_ids(event)]
    node_index = _build_index(data.nodes["id"].tolist(), node_ids)
    product_ids = [name for event in events if (name := event.get("product_id"))]
    product_index = _build_index(data.products["id"].tolist(), product_ids)
    kinds = list(map(get_link_kind, by_type["link"]))
    kind_index = _build_index(data.metadata.link_kinds, kinds)

    rows = by_type["transaction"]
    amount = _extract_column(rows, "amount", np.float64)
    products = [product_index.get(row.get("product_id", ""), -1) for row in rows]
    transactions = {
        "node": np.array([node_index[row["client_id"]] for row in rows], np.int32),
        "time": _extract_column(rows, "time", np.int64),
        "product": np.array(products, np.int32),
        "amount": np.nan_to_num(amount),
        "filled": np.isnan(amount) & has_amounts,
        "automatic": _extract_column(rows, "automatic", bool),
    }
    rows = by_type["link"]
    links = {
        "source": np.array([node_index[row["source"]] for row in rows], np.int32),
        "target": np.array([node_index[row["target"]] for row in rows], np.int32),
        "time": _extract_column(rows, "time", np.int64),
        "kind": np.array([kind_index[name] for name in kinds], np.int16),
        "weight": np.abs(np.nan_to_num(_extract_column(rows, "weight", np.float32), nan=1)),
    }
    return replace(
        data,
        nodes=_update_nodes(data.nodes, node_index, transactions, links, by_type),
        closures=_update_closures(data.closures, node_index, by_type),
        events={
            TRANSACTIONS: pd.DataFrame(transactions, copy=False),
            LINKS: pd.DataFrame(links, copy=False),
        },
        products=_update_products(data.products, product_index, transactions, by_type["product"]),
        shocks=_update_shocks(data.shocks, by_type["shock"]),
        attributes=_update_attributes(data.attributes, node_index, by_type["client"]),
        end=end,
        metadata=replace(data.metadata, link_kinds=list(kind_index)),
    )


def append_events(
    data: Dataset, events: list[Event], end: int, has_amounts: bool
) -> tuple[Dataset, np.ndarray]:
    """Return the merged Dataset, ordered as by `load`, and each node's previous index or -1."""
    delta = build_delta_dataset(data, events, end, has_amounts)
    nodes, products = (t.sort_values(["first_seen", "id"]) for t in (delta.nodes, delta.products))
    node_index, product_index = (
        np.argsort(t.index.to_numpy()).astype(np.int32) for t in (nodes, products)
    )
    # Older rows keep their order and imputed amounts, unless nodes or products were reordered.
    is_reordered = any(
        (np.diff(indices[: len(old)]) < 0).any()
        for indices, old in ((node_index, data.nodes), (product_index, data.products))
    )
    first_time = min((times[0] for times in delta.activity_times), default=NEVER)
    since = ALWAYS if is_reordered else first_time

    transactions = pd.concat([data.transactions, delta.transactions], ignore_index=True)
    transactions["node"] = node_index[transactions["node"]]
    transactions["product"] = np.append(product_index, np.int32(-1))[transactions["product"]]
    transactions.loc[transactions["filled"] & (transactions["time"] >= since), "amount"] = 0.0
    _sort_tail(transactions, since, ["time", "node", "product", "filled", "amount", "automatic"])
    impute_mask = ~transactions["filled"] | (transactions["time"] >= since)
    transactions.loc[impute_mask, "amount"] = impute_amounts(transactions[impute_mask])

    links = pd.concat([data.links, delta.links], ignore_index=True)
    links["source"], links["target"] = node_index[links["source"]], node_index[links["target"]]
    _sort_tail(links, since, ["time", "source", "target", "kind", "weight"])
    attributes = delta.attributes.assign(node=node_index[delta.attributes["node"]])
    closures = delta.closures.assign(node=node_index[delta.closures["node"]])
    merged = replace(
        delta,
        nodes=nodes.reset_index(drop=True),
        closures=create_closures(**dict(closures)),
        products=products.reset_index(drop=True),
        events={TRANSACTIONS: transactions, LINKS: links},
        attributes=attributes.sort_values(["valid_from", "node"], ignore_index=True),
    )
    return merged, np.where(nodes.index < len(data.nodes), nodes.index, -1)


def _build_index(old: list[str], names: list[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys([*old, *names]))}


def _extract_column(rows: list[Event], name: str, dtype: type) -> np.ndarray:
    return np.array([row.get(name) for row in rows], dtype)


def _pad_columns(table: pd.DataFrame, size: int, defaults: dict) -> dict[str, np.ndarray]:
    return {
        name: np.append(table[name].to_numpy(), np.full(size - len(table), default))
        for name, default in defaults.items()
    }


def _update_nodes(
    old: pd.DataFrame, node_index: dict, transactions: dict, links: dict, by_type: _EventsByType
) -> pd.DataFrame:
    nodes = _pad_columns(old, len(node_index), _NEW_NODE_DEFAULTS)
    np.minimum.at(nodes["enrolled_at"], transactions["node"], transactions["time"])
    for side in ("source", "target"):
        node, times = links[side], links["time"]
        is_off_network = _extract_column(by_type["link"], f"{side}_off_network", bool)
        np.minimum.at(nodes["first_seen"], node, times)
        np.minimum.at(nodes["off_network_at"], node[is_off_network], times[is_off_network])
    for event in sorted(by_type["client"] + by_type["exit"], key=lambda event: event["time"]):
        node, time = node_index[event["client_id"]], event["time"]
        nodes["enrolled_at"][node] = min(nodes["enrolled_at"][node], time)
        for name in ("joined_at", "do_not_contact"):
            if event.get(name) is not None:
                nodes[name][node] = event[name]
    np.minimum(nodes["first_seen"], nodes["enrolled_at"], out=nodes["first_seen"])
    return pd.DataFrame({"id": pd.array(list(node_index), "str"), **nodes}, copy=False)


def _update_closures(old: pd.DataFrame, node_index: dict, by_type: _EventsByType) -> pd.DataFrame:
    """Add a closure for each exit. A reopening ends it, or retracts it if at the same time."""
    reopenings = [event for event in by_type["client"] if event.get("reopened")]
    events = sorted(reopenings + by_type["exit"], key=lambda event: event["time"])
    if not events:
        return old
    is_affected = old["node"].isin([node_index[event["client_id"]] for event in events])
    by_node = defaultdict(list)
    for row in old[is_affected].to_dict("records"):
        by_node[row["node"]].append(row)
    for event in events:
        node, time = node_index[event["client_id"]], event["time"]
        rows = by_node[node]
        if event["type"] == "exit":
            closed_at, reason = min(event.get("closed_at") or time, time), event.get("reason") or ""
            later = (row["reopened_at"] for row in rows if row["reopened_at"] > time)
            values = node, closed_at, time, min(later, default=NEVER), reason
            rows.append(dict(zip(old.columns, values, strict=True)))
        elif any(row["reported_at"] == time for row in rows):
            by_node[node] = [row for row in rows if row["reported_at"] != time]
        else:
            for row in rows:
                if row["reported_at"] < time < row["reopened_at"]:
                    row["reopened_at"] = time
    changed = pd.DataFrame([row for rows in by_node.values() for row in rows], columns=old.columns)
    return create_closures(**dict(pd.concat([old[~is_affected], changed.astype(old.dtypes)])))


def _update_products(
    old: pd.DataFrame, product_index: dict, transactions: dict, events: list[Event]
) -> pd.DataFrame:
    defaults = {"first_seen": NEVER, **dict.fromkeys(_PRODUCT_TERMS, np.nan)}
    products = _pad_columns(old, len(product_index), defaults)
    product, times = transactions["product"], transactions["time"]
    np.minimum.at(products["first_seen"], product[product >= 0], times[product >= 0])
    for event in events:
        products["first_seen"][product_index[event["product_id"]]] = ALWAYS
        for name in event.keys() & _PRODUCT_TERMS:
            products[name][product_index[event["product_id"]]] = event[name]
    return pd.DataFrame({"id": pd.array(list(product_index), "str"), **products}, copy=False)


def _update_shocks(old: pd.DataFrame, events: list[Event]) -> pd.DataFrame:
    if not events:
        return old
    new = {
        "time": _extract_column(events, "time", np.int64),
        "name": [event.get("name") or event.get("kind") or "Shock" for event in events],
        "kind": [event.get("kind") or "" for event in events],
        "size": _extract_column(events, "size", np.float64),
        "products": pd.Series([event.get("products", []) for event in events], dtype=object),
    }
    shocks = pd.concat([old, pd.DataFrame(new)], ignore_index=True)
    is_duplicate = shocks.assign(products=shocks["products"].map(tuple)).duplicated()
    return shocks[~is_duplicate].sort_values("time", kind="stable", ignore_index=True)


def _update_attributes(old: pd.DataFrame, node_index: dict, clients: list[Event]) -> pd.DataFrame:
    """Add an attribute row for each client event. An omitted column keeps its previous value."""
    events = [event for event in clients if event.get("attributes")]
    if not events:
        return old
    nodes = [node_index[event["client_id"]] for event in events]
    latest = {row["node"]: row for row in old[old["node"].isin(nodes)].to_dict("records")}
    rows, date_names = [], set(old.select_dtypes("datetime"))
    for node, event in zip(nodes, events, strict=True):
        key = {"node": node, "valid_from": event.get("valid_from", event["time"])}
        values = event["attributes"]
        dates = {n: pd.to_datetime(values[n], unit="s") for n in date_names & values.keys()}
        latest[node] = latest.get(node, {}) | values | dates | key
        rows.append(latest[node])
    table = pd.concat([old, pd.DataFrame(rows, columns=old.columns).astype(old.dtypes)])
    table = table.drop_duplicates(["valid_from", "node"], keep="last")
    return table.sort_values("valid_from", kind="stable", ignore_index=True)


def _sort_tail(table: pd.DataFrame, since: int, columns: list[str]) -> None:
    """Sort in place the rows with `time >= since`, which must follow all other rows."""
    tail = np.flatnonzero(table["time"].to_numpy() >= since)
    table.iloc[tail] = table.iloc[tail].sort_values(columns).set_axis(tail)
