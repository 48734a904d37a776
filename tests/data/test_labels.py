import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import churnviz
from churnviz.data.labels import build_examples, get_exits
from churnviz.data.splits import list_stored_cutoffs, split_cutoffs
from churnviz.data.timestamps import DAY, to_seconds
from tests.matrices import START, generate_dataset, to_timestamp

ORIGIN = to_seconds(START)


def get_labels_by_id(data, cutoff):
    rows = build_examples(data, cutoff)
    return dict(zip(data.nodes["id"].iloc[rows["node"]], rows["label"], strict=True))


def get_activity_times(data):
    times = {node: [] for node in range(len(data.nodes))}
    for table, column in ((data.transactions, "node"), (data.links, "source")):
        for node, time in zip(table[column], table["time"], strict=True):
            times[node].append(time)
    return times


@given(st.integers(0, 1000), st.integers(10, 100))
def test_inactivity_labels_equal_the_reference(seed, cutoff_day):
    data, cutoff = generate_dataset(seed, event_count=200), ORIGIN + cutoff_day * DAY
    expected = {
        data.nodes["id"][node]: not any(cutoff <= time < cutoff + 15 * DAY for time in times)
        for node, times in get_activity_times(data).items()
        if any(cutoff - 15 * DAY <= time < cutoff for time in times)
    }
    assert get_labels_by_id(data, cutoff) == expected


@given(st.integers(0, 1000))
def test_an_inactive_exit_is_known_only_once_its_window_has_passed(seed):
    data = generate_dataset(seed, event_count=200)
    expected = {
        (node, time, time + 15 * DAY)
        for node, times in get_activity_times(data).items()
        for time in times
        if time + 15 * DAY < data.end and not any(time < t <= time + 15 * DAY for t in times)
    }
    assert set(get_exits(data).itertuples(index=False, name=None)) == expected


def load_closures(rows, days=200, **churn):
    """Load `rows` of (id, day joined, day closed, day reported) under the closure rule."""
    ids, *dates = zip(*rows, strict=True)
    names = ("joined_at", "closed_at", "closure_known_at")
    clients = {
        name: to_timestamp(np.array(values, float))
        for name, values in zip(names, dates, strict=True)
    }
    tables = {
        "clients": pd.DataFrame({"client_id": ids, **clients}),
        "transactions": pd.DataFrame({"client_id": ids[0], "time": to_timestamp(np.arange(days))}),
    }
    return churnviz.load(tables, churn={"rule": "closure", "days": 30, **churn})


def test_closure_labels_by_hand():
    data = load_closures(
        [
            ("stays", 0, None, None),
            ("known gone", 0, 90, 95),
            ("not yet reported", 0, 98, 100),
            ("on the cut-off", 0, 100, 100),
            ("last day", 0, 129, 134),
            ("just after", 0, 130, 130),
            ("joins on the cut-off", 100, None, None),
        ]
    )
    assert get_labels_by_id(data, ORIGIN + 100 * DAY) == {
        "stays": 0,
        "not yet reported": 1,
        "on the cut-off": 1,
        "last day": 1,
        "just after": 0,
    }


def test_a_window_is_unfinished_until_the_reporting_delay_has_passed():
    data = load_closures([("a", 0, None, None), ("b", 0, 50, 57)])
    assert get_labels_by_id(data, data.end - 37 * DAY) == {"a": 0}
    assert np.isnan(get_labels_by_id(data, data.end - 36 * DAY)["a"])


@given(st.integers(150, 1500), st.integers(0, 20), st.booleans())
def test_no_label_overlaps_the_next_partition(days, delay, dense):
    data = load_closures([("a", 0, None, None), ("b", 0, 20, None)], days, delay_days=delay)
    temporal_split = split_cutoffs(data, dense)
    partitions = [
        partition
        for partition in (temporal_split.train, temporal_split.validation, temporal_split.test)
        if partition
    ]
    for partition, following in zip(partitions, [*partitions[1:], [data.end]], strict=True):
        assert max(partition) + (30 + delay) * DAY <= min(following)
    assert {*temporal_split.validation, *temporal_split.test} <= set(list_stored_cutoffs(data))
    assert {cutoff for partition in partitions for cutoff in partition} <= set(
        temporal_split.finished
    )


def test_short_history_error_names_the_required_days():
    rows = [("a", 0, None, None), ("b", 0, 20, None)]
    with pytest.raises(churnviz.InputError, match=r"69 days before .* at least 70 days"):
        split_cutoffs(load_closures(rows, 69), dense=True)
    assert split_cutoffs(load_closures(rows, 70), dense=True).test == []
    assert split_cutoffs(load_closures(rows, 100), dense=True).test != []
