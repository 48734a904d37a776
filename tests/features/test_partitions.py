"""Partitions, chunks and temporary files bound a build's memory, and must not change a result."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.data import memory_map, partitions, spill
from churnviz.data.labels import get_exits
from churnviz.data.partitions import split_nodes
from churnviz.data.splits import get_first_step_start
from churnviz.data.timestamps import DAY
from churnviz.features.matrix import FeatureMatrixSpec, build_matrix, stage_dataset
from churnviz.features.sampled_graph import find_top_neighbours, iter_graph_features
from churnviz.features.snapshot import build_feature_snapshot
from churnviz.features.spec import choose_feature_spec
from churnviz.features.timeline import Timeline
from tests.matrices import generate_dataset, to_timestamp


def generate_tables(client_count, event_count):
    """Return every kind of event table. Each client has at most four contacts."""
    rng = np.random.default_rng(0)

    def draw_events(**columns):
        days = rng.integers(0, 120, event_count)
        return pd.DataFrame(columns | {"time": to_timestamp(days)})

    client, source = rng.integers(0, client_count, (2, event_count))
    target = (source + rng.integers(0, 3, event_count)) % client_count
    kind = np.where(source % 9, "call", "referral")
    amount = rng.integers(-50, 200, event_count)
    closed_at = pd.Series(to_timestamp(np.arange(client_count) * 7 % 360 + 5))
    return {
        "clients": pd.DataFrame(
            {
                "client_id": range(client_count),
                "closed_at": closed_at.where(closed_at < "2024-04-20"),
            }
        ),
        "transactions": draw_events(client_id=client, product_id=amount % 3, amount=amount),
        "links": draw_events(source=source, target=target, kind=kind),
        "tickets": draw_events(client_id=client, wait=amount % 7 / 2, topic=kind)[::10],
    }


def build_features(directory, data, partition_count):
    cutoffs = [data.end - 30 * DAY, data.end]
    spec = FeatureMatrixSpec(choose_feature_spec(data), get_first_step_start(data), cutoffs, 0)
    staged = stage_dataset(directory, data)
    tracemalloc.reset_peak()
    with ThreadPoolExecutor(1) as executor:
        return build_matrix(staged, spec, executor, partition_count=partition_count)


def list_arrays(matrix):
    graph = matrix.temporal_graph
    time, kind, _, *columns = graph.timeline.columns
    nodes = np.repeat(np.arange(graph.timeline.node_count), np.diff(graph.timeline.starts))
    events = graph.build_event_vectors(np.arange(len(time)), nodes, time, graph.find_step(time))
    inputs = matrix.values, matrix.graph_features, matrix.graph_neighbours
    return [*inputs, matrix.rows.to_numpy(float), events, nodes, kind, *columns]


@pytest.mark.parametrize("rule", ["closure", "inactivity"])
def test_model_inputs_are_equal_for_any_partition_count(tmp_path, monkeypatch, rule):
    tables, churn = generate_tables(60, 900), {"rule": rule, "days": 15}
    whole = churnviz.load(tables, churn=churn)
    expected = list_arrays(build_features(tmp_path / "whole", whole, 1))
    monkeypatch.setattr(memory_map, "CHUNK_ROW_COUNT", 250)
    monkeypatch.setattr(spill, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr(partitions, "DEFAULT_PARTITION_COST", 500)
    spilled = churnviz.load(tables, churn=churn)
    for name, table in whole.tables.items():
        pd.testing.assert_frame_equal(spilled.tables[name], table)
    pd.testing.assert_frame_equal(spilled.tenures.to_frame(), whole.tenures.to_frame())
    actual = list_arrays(build_features(tmp_path / "partitioned", spilled, 7))
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def test_feature_memory_follows_the_partition_and_not_the_events(tmp_path, monkeypatch):
    def measure_peak(event_count, partition_count):
        tables = generate_tables(200, event_count)
        del tables["tickets"]
        data = churnviz.load(tables, churn={"rule": "closure", "days": 15})
        with monkeypatch.context() as patch:
            patch.setattr(memory_map, "CHUNK_ROW_COUNT", 5_000)
            tracemalloc.start()
            try:
                build_features(tmp_path / f"run-{partition_count}", data, partition_count)
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    build_features(tmp_path / "compilation", generate_dataset(0), 2)
    partitioned = measure_peak(50_000, 20)
    assert partitioned < measure_peak(50_000, 1) / 2
    assert partitioned < 1.5 * measure_peak(5_000, 2)


def test_partitions_cover_every_node_with_similar_event_counts():
    counts = np.random.default_rng(0).integers(0, 2_000, 1_000)
    bounds = split_nodes(counts, 4)
    assert bounds[[0, -1]].tolist() == [0, 1_000]
    assert np.add.reduceat(counts, bounds[:-1]) == pytest.approx([counts.sum() / 4] * 4, rel=0.03)
    assert np.diff(split_nodes(counts[:3], 10)).min() == 1


def test_sampled_graph_equals_dense_arithmetic():
    data = generate_dataset(1)
    spec = choose_feature_spec(data)
    timeline = Timeline.from_dataset(data, spec)
    snapshot = build_feature_snapshot(data, timeline, get_exits(data), data.end, spec, 0)
    weights, values = snapshot.adjacency.toarray(), np.nan_to_num(snapshot.values).astype(float)
    logs = np.sign(values) * np.log1p(np.abs(values))
    means = weights @ logs / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    actual = np.vstack([*iter_graph_features(snapshot.adjacency, snapshot.values, 3)])
    np.testing.assert_allclose(actual, np.hstack([logs, means]), rtol=5e-4, atol=1e-6)
    strongest = np.argsort(-weights, axis=1, kind="stable")[:, :6]
    strongest[np.take_along_axis(weights, strongest, axis=1) == 0] = -1
    np.testing.assert_array_equal(find_top_neighbours(snapshot.adjacency, len(values)), strongest)
