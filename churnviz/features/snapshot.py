"""All features of the clients at risk at one cutoff."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from churnviz.data.dataset import Dataset, iter_activity
from churnviz.data.labels import build_examples, get_at_risk_nodes, get_churn_flags
from churnviz.data.partitions import iter_partitions, split_nodes
from churnviz.data.spill import concatenate_blocks, concatenate_columns
from churnviz.data.timestamps import DAY
from churnviz.features import topics
from churnviz.features.accounts import build_account_features, find_peer_groups
from churnviz.features.attributes import build_attribute_features
from churnviz.features.block import Feature, FeatureBlock
from churnviz.features.events import build_event_features
from churnviz.features.history import HistoryFeatureBuilder
from churnviz.features.network import GraphFeatureBuilder
from churnviz.features.rhythm import build_rhythm_features
from churnviz.features.shocks import build_shock_features
from churnviz.features.snapshot_history import build_snapshot_features
from churnviz.features.spec import FeatureSpec
from churnviz.features.timeline import Timeline
from churnviz.graph.communities import detect_communities
from churnviz.graph.snapshot import build_contact_graph, compute_holdings

FEATURE_GROUPS = ("own", "structure", "neighbours", "exits_nearby", "contact_exits")
"""In column order. The first and last need only the client's own timeline."""
_ROW_BATCH_SIZE = 2_048


@dataclass(frozen=True, eq=False)
class FeatureSnapshot:
    rows: pd.DataFrame
    """The examples, with auxiliary targets and the counts that determine segments."""
    features: dict[str, list[Feature]]
    values: np.ndarray
    """[row, feature]"""
    adjacency: sparse.csr_array | None
    """GraphSAGE's graph of the rows: their contacts if there are links, else their products."""


def build_timeline_features(
    view: Dataset,
    timeline: Timeline,
    nodes: np.ndarray,
    spec: FeatureSpec,
    partition_count: int | None = None,
) -> tuple[FeatureBlock, FeatureBlock]:
    """Return the feature groups `own` and `contact_exits`."""
    history, exits = FeatureBlock(), FeatureBlock()

    def iter_columns() -> Iterator[dict[str, np.ndarray]]:
        nonlocal history, exits
        event_counts = timeline.starts[nodes + 1] - timeline.starts[nodes]
        for partition in iter_partitions(split_nodes(event_counts, partition_count)):
            builder = HistoryFeatureBuilder(timeline, nodes[partition], view.rule.calendar, spec)
            history, exits = builder.build_history_features(), builder.build_contact_exit_features()
            if spec.history_start is not None:
                arguments = timeline, nodes[partition], view.rule.calendar, spec.history_start
                history.add_block(build_rhythm_features(*arguments))
            if not spec.has_activity:  # The features then count snapshots, which measure tenure.
                history.set_topic(topics.TENURE)
            if spec.has_shocks:
                history.add_block(build_shock_features(view, timeline, nodes[partition]))
            del builder
            yield history.columns | exits.columns

    columns = concatenate_columns(iter_columns(), len(nodes))
    block = history.select_columns(columns)
    block.add_block(build_attribute_features(view, nodes, spec).spill())
    peer_groups = None
    if spec.accounts:
        block.add_block(build_account_features(view, nodes, spec.accounts).spill())
        peer_groups = find_peer_groups(view, spec.accounts)
    for table in spec.events:
        if table.is_snapshot:
            block.add_block(build_snapshot_features(view, nodes, table).spill())
        else:
            block.add_block(build_event_features(view, nodes, table, peer_groups).spill())
    return block, exits.select_columns(columns)


def build_feature_snapshot(
    data: Dataset,
    timeline: Timeline,
    exits: pd.DataFrame,
    cutoff: int,
    spec: FeatureSpec,
    seed: int,
    partition_count: int | None = None,
) -> FeatureSnapshot:
    """Take the labels from `data`, and the features only from its rows before `cutoff`."""
    rows = _add_auxiliary_targets(data, build_examples(data, cutoff), cutoff)
    nodes = rows["node"].to_numpy()
    view, known_exits = data.before(cutoff), exits[exits["known"] < cutoff]
    all_nodes = np.arange(len(view.nodes))
    history, contact_exits = build_timeline_features(
        view, timeline.truncate_at(cutoff), all_nodes, spec, partition_count
    )
    builder = _create_graph_builder(view, history, known_exits, spec, seed)
    blocks = (
        history,
        builder.build_structure_features().spill(),
        builder.build_neighbour_features().spill(),
        builder.build_nearby_exit_features().spill(),
        contact_exits,
    )
    columns = [column for block in blocks for column in block.columns.values()]

    def iter_rows() -> Iterator[np.ndarray]:
        for partition in iter_partitions(split_nodes(np.zeros_like(nodes), partition_count)):
            for batch in np.array_split(
                nodes[partition], len(nodes[partition]) // _ROW_BATCH_SIZE + 1
            ):
                yield np.stack([column.take(batch) for column in columns]).T.copy()

    values = concatenate_blocks(iter_rows(), len(nodes))
    zeros = np.zeros(len(all_nodes), np.int32)
    months = np.maximum(np.nan_to_num(history["days_seen"]) / 30, 1)
    rows = rows.assign(
        contacts=(builder.contacts.degree if builder.contacts else zeros)[nodes],
        products=history.columns.get("products_all", zeros)[nodes].astype(np.int32),
        community=builder.communities[nodes],
        days_silent=history["days_silent"][nodes],
        shock=history.columns.get("shock", zeros)[nodes],
        sparse=(history["events_all"] / months < 5)[nodes],
    )
    features = {group: block.features for group, block in zip(FEATURE_GROUPS, blocks, strict=True)}
    return FeatureSnapshot(rows, features, values, _build_adjacency(builder, nodes))


def _create_graph_builder(
    view: Dataset, history: FeatureBlock, exits: pd.DataFrame, spec: FeatureSpec, seed: int
) -> GraphFeatureBuilder:
    def to_mask(nodes: np.ndarray | pd.Series) -> np.ndarray:
        return np.bincount(nodes, minlength=len(view.nodes)) > 0

    graph = build_contact_graph(view, spec.referral_pattern)
    is_at_risk = to_mask(get_at_risk_nodes(view))
    is_recent = exits["known"] >= view.rule.calendar.shift(view.end, -1)
    return GraphFeatureBuilder(
        contacts=graph if spec.link_kinds else None,
        communities=detect_communities(graph, seed=seed),
        holdings=compute_holdings(view) if spec.products else None,
        history_features=history,
        is_client=view.is_client,
        is_at_risk=is_at_risk,
        is_recent_churner=to_mask(exits["node"][is_recent]),
        is_churned=to_mask(exits["node"]) & ~is_at_risk,
    )


def _add_auxiliary_targets(data: Dataset, rows: pd.DataFrame, cutoff: int) -> pd.DataFrame:
    """Add targets that regularize the networks. Training masks those that are observed too late."""
    nodes, stop = rows["node"].to_numpy(), data.rule.calendar.shift(cutoff)
    active_days = np.zeros((len(data.nodes), (stop - 1 - cutoff) // DAY + 1), dtype=bool)
    for node, time in iter_activity(data, cutoff, stop):
        active_days[node, (time - cutoff) // DAY] = True
    return rows.assign(
        soon=get_churn_flags(data, nodes, cutoff, cutoff + (stop - cutoff) // 3),
        late=get_churn_flags(data, nodes, cutoff, data.rule.calendar.shift(cutoff, 2)),
        activity=np.log1p(active_days.sum(axis=1, dtype=np.float32)[nodes]),
    )


def _build_adjacency(builder: GraphFeatureBuilder, nodes: np.ndarray) -> sparse.csr_array | None:
    if builder.contacts:
        return builder.contacts.adjacency[nodes][:, nodes]
    if builder.holdings is not None:
        holdings = builder.holdings[nodes]
        return sparse.block_array([[None, holdings], [holdings.T, None]], format="csr")
    return None
