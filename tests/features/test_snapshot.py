import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from churnviz.data.labels import get_exits
from churnviz.data.timestamps import DAY
from churnviz.features.snapshot import build_feature_snapshot, build_timeline_features
from churnviz.features.spec import choose_feature_spec
from churnviz.features.temporal_graph import (
    LATEST_CONTACT_COUNT,
    LATEST_PRODUCT_COUNT,
    TemporalGraph,
)
from churnviz.features.timeline import CONTACT_EXIT, Timeline
from churnviz.graph.snapshot import build_contact_graph
from tests.matrices import build_test_matrix, generate_dataset

seeds = st.integers(0, 1000)


def compute_history_features(data):
    feature_spec, nodes = choose_feature_spec(data), np.arange(len(data.nodes))
    return build_timeline_features(
        data, Timeline.from_dataset(data, feature_spec), nodes, feature_spec
    )[0].to_frame()


def build_snapshot_at(data, cutoff, feature_spec):
    return build_feature_snapshot(
        data, Timeline.from_dataset(data, feature_spec), get_exits(data), cutoff, feature_spec, 0
    )


@given(seeds)
@settings(max_examples=8)
def test_history_features_equal_pandas(seed):
    data = generate_dataset(seed)
    actual = compute_history_features(data)
    for node, row in actual.iterrows():
        transactions = data.transactions[data.transactions["node"] == node]
        outgoing_links = data.links[data.links["source"] == node]
        times = pd.concat([transactions["time"], outgoing_links["time"]])
        recent = transactions[transactions["time"] >= data.end - 15 * DAY]
        last_each_day = times.groupby(times // DAY).max()
        partners = {
            *outgoing_links["target"],
            *data.links.loc[data.links["target"] == node, "source"],
        }
        expected = {
            "days_silent": (data.end - times.max()) / DAY,
            "active_days_all": len(last_each_day),
            "usual_gap": last_each_day.diff().mean() / DAY,
            "events_window": (times >= data.end - 15 * DAY).sum(),
            "paid_window": recent["amount"].clip(lower=0).sum(),
            "taken_window": -recent["amount"].clip(upper=0).sum(),
            "balance_all": transactions["amount"].sum(),
            "products_window": recent["product"].nunique(),
            "partners_all": len(partners - {node}),
        }
        assert row[list(expected)].tolist() == pytest.approx(
            list(expected.values()), rel=1e-4, nan_ok=True
        )


@given(seeds, st.integers(5, 90))
@settings(max_examples=8)
def test_data_after_the_cutoff_changes_no_feature(seed, days_back):
    data = generate_dataset(seed)
    cutoff, feature_spec = data.end - days_back * DAY, choose_feature_spec(data)
    full, truncated = (
        build_snapshot_at(dataset, cutoff, feature_spec) for dataset in (data, data.before(cutoff))
    )
    np.testing.assert_array_equal(full.values, truncated.values)
    assert (full.adjacency != truncated.adjacency).nnz == 0

    origin = cutoff - 10 * DAY
    states = [
        TemporalGraph.from_dataset(
            dataset, Timeline.from_dataset(dataset, feature_spec), origin
        ).products
        for dataset in (data, data.before(cutoff))
    ]
    np.testing.assert_array_equal(states[0][:3, : states[1].shape[1]], states[1])


@given(seeds, st.integers(0, 100))
@settings(max_examples=10)
def test_neighbour_lists_equal_brute_force(seed, days_back):
    data = generate_dataset(seed)
    timeline, cutoff = (
        Timeline.from_dataset(data, choose_feature_spec(data)),
        data.end - days_back * DAY,
    )
    nodes = np.arange(len(data.nodes))
    actual = TemporalGraph.from_dataset(data, timeline, data.start).find_latest_neighbours(
        nodes, cutoff + 0 * nodes
    )
    links = data.links[data.links["source"] != data.links["target"]]
    for node, rows in zip(nodes, actual, strict=True):
        node_rows = np.arange(timeline.starts[node], timeline.starts[node + 1])
        exit_rows = node_rows[timeline.kind[node_rows] == CONTACT_EXIT]
        contacts = [
            *links.loc[links["source"] == node, ["time", "target"]].to_numpy(),
            *links.loc[links["target"] == node, ["time", "source"]].to_numpy(),
            *zip(timeline.time[exit_rows], timeline.other[exit_rows], strict=True),
        ]
        products = data.transactions.loc[data.transactions["node"] == node, ["time", "product"]]
        for events, neighbour_rows, max_count in (
            (contacts, rows[:LATEST_CONTACT_COUNT], LATEST_CONTACT_COUNT),
            (products.to_numpy(), rows[LATEST_CONTACT_COUNT:], LATEST_PRODUCT_COUNT),
        ):
            latest_times = {
                other: time for time, other in sorted(map(tuple, events)) if time < cutoff
            }
            neighbour_rows = neighbour_rows[neighbour_rows >= 0]
            assert (
                timeline.time[neighbour_rows].tolist()
                == sorted(latest_times.values(), reverse=True)[:max_count]
            )
            assert timeline.time[neighbour_rows].tolist() == [
                latest_times[other] for other in timeline.other[neighbour_rows]
            ]
            assert len(set(timeline.other[neighbour_rows])) == len(neighbour_rows)


def test_neighbour_features_equal_graph_traversal():
    data = generate_dataset(3)
    snapshot = build_snapshot_at(data, data.end, choose_feature_spec(data))
    keys = [feature.key for group in snapshot.features.values() for feature in group]
    actual = pd.DataFrame(snapshot.values, snapshot.rows["node"], keys)
    log_active_days = np.log1p(compute_history_features(data)["active_days_window"])
    graph = nx.from_scipy_sparse_array(build_contact_graph(data).adjacency)
    users = data.transactions.groupby("product")["node"].agg(set)
    assert len(actual) > 10
    for node, row in actual.iterrows():
        one_hop = list(graph[node])
        two_hop = [second for first in one_hop for second in graph[first] if second != node]
        peers = [
            (log_active_days[list(group - {node})].sum() + 5 * log_active_days.mean())
            / (len(group) + 4)
            for group in users
            if node in group
        ]
        expected = [
            log_active_days[one_hop].mean(),
            log_active_days[one_hop].max(),
            log_active_days[two_hop].mean(),
            pd.Series(peers).mean() - log_active_days.mean(),
        ]
        names = [f"{name}_active_days_window" for name in ("mean", "most", "far", "peer")]
        logs = [*np.log1p(row[names[:3]]), np.log(row[names[3]])]
        assert logs == pytest.approx(expected, abs=1e-4, nan_ok=True)


def test_treatment_weights_apply_while_the_campaign_overlaps_the_window(tmp_path):
    data = generate_dataset(0)
    start = data.end - 40 * DAY
    treatments = pd.DataFrame(
        {"node": [0, 1], "start": start, "stop": start + DAY, "weight": [0, 5.0]}
    )
    rows = build_test_matrix(tmp_path, data, treatments=treatments)[0].rows
    changed = rows[rows["weight"] != 1]
    assert changed[["node", "cutoff", "weight"]].to_numpy().tolist() == [
        [node, data.end - 45 * DAY, weight]
        for node, weight in ((0, 0), (1, 5))
        if ((rows["node"] == node) & (rows["cutoff"] == data.end - 45 * DAY)).any()
    ]
    assert len(changed)
