"""Partitioning of one data set into the directories that its branches would export."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.labels import get_exits
from churnviz.data.schema import SNAPSHOTS
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings
from churnviz.data.timestamps import ALWAYS, NEVER
from churnviz.errors import InputError
from churnviz.features.spec import choose_feature_spec
from churnviz.features.table_spec import ACCOUNTS
from churnviz.files import open_atomic, write_file
from churnviz.formatting import format_list

MAX_PARTITIONS = 6
MIN_EXITS = 60
"""With fewer exits, a partition can rarely train and evaluate its own model."""


def require_partitionable(data: Dataset) -> None:
    """Raise InputError if the models would read a table that `write_partition` omits."""
    names = [SNAPSHOTS] * (data.snapshots is not None)
    names += [ACCOUNTS] * (choose_feature_spec(data).accounts is not None)
    if names:
        raise InputError(
            f"A trial cannot divide {format_list(names)} among branches. Export each branch's own "
            "files, and run `churnviz federate server` and `churnviz federate join`."
        )


def split_by_branch(data: Dataset) -> dict[str, np.ndarray]:
    """Return each partition's client nodes, merging branches until each has `MIN_EXITS` exits."""
    if "branch" not in data.attributes:
        raise InputError("The clients table has no `branch` column to split the data by.")
    branch = data.get_latest_attributes()["branch"].fillna("No branch")[data.is_client]
    exit_counts = np.bincount(get_exits(data)["node"], minlength=len(data.nodes))
    groups = list(branch.groupby(branch).groups.items())
    groups.sort(key=lambda group: -exit_counts[group[1]].sum())
    for partition_count in range(min(MAX_PARTITIONS, len(groups)), 1, -1):
        partitions: list[dict] = [{} for _ in range(partition_count)]
        sizes = np.zeros(partition_count)
        for name, nodes in groups:
            partitions[sizes.argmin()][name] = nodes
            sizes[sizes.argmin()] += exit_counts[nodes].sum() + 1e-6
        if sizes.min() >= MIN_EXITS:
            merged = {
                _format_name([*part]): np.concatenate([*part.values()]) for part in partitions
            }
            return dict(sorted(merged.items()))
    raise InputError(
        f"A federation takes two branches, or groups of them, with {MIN_EXITS} exits each. This "
        f"data has {exit_counts.sum():,} exits, and `branch` takes {len(groups):,} different "
        "values."
    )


def create_directory_names(names: list[str]) -> dict[str, str]:
    """Map each of `names` to a unique slug that is valid on any file system."""
    slugs = [re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40] or "branch" for name in names]
    return {
        name: f"{slug}-{index + 1}" if slugs.count(slug) > 1 else slug
        for index, (name, slug) in enumerate(zip(names, slugs, strict=True))
    }


def write_partition(data: Dataset, name: str, nodes: np.ndarray, directory: Path) -> None:
    """Write the clients in `nodes` and their events. Other branches' clients become outsiders."""
    ids, node_mask = data.nodes["id"].array, np.zeros(len(data.nodes), bool)
    node_mask[nodes] = True
    transactions = data.transactions[node_mask[data.transactions["node"]]]
    links = data.links[node_mask[data.links["source"]] | node_mask[data.links["target"]]]
    clients = pd.DataFrame({"node": nodes}).merge(data.attributes, how="left")
    node_rows = data.nodes.iloc[clients["node"]].reset_index(drop=True)
    closures = data.closures[node_mask[data.closures["node"]]]
    final_closures = clients[["node"]].merge(closures[closures["reopened_at"] == NEVER], how="left")
    # A client without `joined_at` is valid from their first event, not from the start.
    valid_from = np.maximum(clients.pop("valid_from").fillna(ALWAYS), node_rows["enrolled_at"])
    valid_from = valid_from.mask(valid_from == node_rows["joined_at"], ALWAYS)
    consent = node_rows["id"].map(data.consent.set_index("client_id")["is_opted_out"])
    clients = clients.drop(columns="node").assign(
        client_id=node_rows["id"],
        valid_from=_to_datetimes(valid_from),
        do_not_contact=consent.astype("boolean").mask(node_rows["do_not_contact"], True),
        joined_at=_to_datetimes(node_rows["joined_at"]),
        closed_at=_to_datetimes(final_closures["closed_at"]),
        closure_known_at=_to_datetimes(final_closures["reported_at"]),
    )
    if final_closures["reason"].str.len().any():
        clients["reason"] = final_closures["reason"]
    product_ids, listed = data.products["id"].array, data.products.query(f"first_seen == {ALWAYS}")
    tables = {
        "clients": clients.drop_duplicates(["client_id", "valid_from"], keep="last"),
        "accounts": _create_accounts(data, closures[closures["reopened_at"] < NEVER]),
        "transactions": transactions[["automatic"]].assign(
            client_id=ids.take(transactions["node"].to_numpy()),
            time=_to_datetimes(transactions["time"]),
            product_id=product_ids.take(transactions["product"].to_numpy(), allow_fill=True),
            amount=transactions["amount"].mask(transactions["filled"]),
        ),
        "links": links[["weight"]].assign(
            source=ids.take(links["source"].to_numpy()),
            target=ids.take(links["target"].to_numpy()),
            time=_to_datetimes(links["time"]),
            kind=np.array(data.metadata.link_kinds, object)[links["kind"]],
        ),
        "products": listed.drop(columns="first_seen").rename(columns={"id": "product_id"}),
        "shocks": data.shocks.assign(
            time=_to_datetimes(data.shocks["time"]), products=data.shocks["products"].map(";".join)
        ),
    }
    declarations = {}
    for schema, rows in data.events.items():
        if schema.is_declared and len(rows := rows[node_mask[rows[schema.key]]]):
            rows = rows.assign(client_id=ids.take(rows[schema.key].to_numpy()))
            rows["time"] = _to_datetimes(rows["time"])
            tables[schema.name] = rows.drop(columns=schema.key)
            declarations[schema.name] = {
                "measures": list(schema.measures),
                "categories": list(schema.categories),
                "is_activity": schema.is_activity,
            }
    for table, rows in tables.items():
        if rows.empty:
            (directory / f"{table}.parquet").unlink(missing_ok=True)
        else:
            with open_atomic(directory / f"{table}.parquet") as stream:
                rows.to_parquet(stream, index=False)
    settings = {
        "name": f"{data.metadata.name}, {name}",
        "simulated": data.metadata.simulated,
        "sensitive_features": data.metadata.allowed_features,
        "events": declarations,
        "churn": {
            "rule": data.rule.kind,
            **({"months": data.rule.months} if data.rule.months else {"days": data.rule.days}),
            "grace_days": data.overrides.grace_days,
            "lead_days": data.overrides.lead_days,
            "non_churn_reasons": list(data.overrides.non_churn_reasons),
            "delay_days": data.rule.delay_days,
        },
    }
    write_file(directory / SETTINGS_FILE, DatasetSettings.from_dict(settings).to_toml())


def _create_accounts(data: Dataset, closures: pd.DataFrame) -> pd.DataFrame:
    """Return accounts whose gaps are `closures`, all of which have a reopening."""
    by_node = closures.groupby("node")["reopened_at"]
    enrolled_at = data.nodes["enrolled_at"].to_numpy()[closures["node"]]
    closed = closures.assign(opened_at=by_node.shift().mask(by_node.cumcount() == 0, enrolled_at))
    current = by_node.max().reset_index(name="opened_at")
    rows = pd.concat([closed, current], ignore_index=True)
    return rows[["reason"]].assign(
        account_id=rows.index.astype("str"),
        client_id=data.nodes["id"].array.take(rows["node"].to_numpy()),
        opened_at=_to_datetimes(rows["opened_at"]),
        closed_at=_to_datetimes(rows["closed_at"]),
    )


def _format_name(branches: list[str]) -> str:
    suffix = f" and {len(branches) - 1} more" if len(branches) > 1 else ""
    return f"{branches[0][:80]}{suffix}"


def _to_datetimes(seconds: pd.Series) -> pd.Series:
    return pd.to_datetime(seconds.where(seconds.abs() < NEVER), unit="s")
