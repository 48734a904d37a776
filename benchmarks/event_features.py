"""Time the features of one event table against Featuretools, and compare the values.

python benchmarks/event_features.py PYTHON [--events 10000000] [--fraction 1]

Featuretools needs pandas 2, so PYTHON is the interpreter of another environment, which has
`featuretools "pandas<3" "setuptools<80" pyarrow`. Both sides start from a loaded table, use one
core, and are timed in CPU seconds.

With a `--fraction` below 1, Featuretools gets that fraction of the
clients, with all their events. Its fixed cost is measured on a tenth of those, and is not scaled.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

CLIENT_COUNT = 100_000
CUTOFFS = pd.to_datetime(["2025-10-01", "2025-11-01", "2025-12-01"])
TOPICS = ["billing", "outage", "sales", "other"]
SPAN_DAYS = {"brief": 3, "short": 10, "window": 30, "double": 60, "long": 120, "all": None}
# Each of our statistics, and the name of the same one in Featuretools.
COUNT = {"count:tickets:{span}": "COUNT(tickets)"}
WINDOW_STATISTICS = COUNT | {
    "measure:tickets.wait:mean{suffix}": "MEAN(tickets.wait)",
    "measure:tickets.wait:sum{suffix}": "SUM(tickets.wait)",
    **{f"category:tickets.topic:{{span}}={t}": f"COUNT(tickets WHERE topic = {t})" for t in TOPICS},
}
STATISTICS = dict.fromkeys(SPAN_DAYS, COUNT) | {
    "window": WINDOW_STATISTICS,
    "all": WINDOW_STATISTICS
    | {f"measure:tickets.wait:{n}": f"{n.upper()}(tickets.wait)" for n in ("min", "max", "last")},
}


def generate_events(event_count):
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(0, 365 * 86_400 // 2, event_count)) * 2 + 1
    return pd.DataFrame(
        {
            "client_id": rng.integers(CLIENT_COUNT, size=event_count),
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, unit="s"),
            "wait": rng.gamma(2, 5, event_count).round(2),
            "topic": pd.Categorical.from_codes(rng.integers(4, size=event_count), TOPICS),
        }
    )


def run_featuretools(directory, client_count):
    import featuretools

    events = pd.read_parquet(directory / "events.parquet").rename_axis("id").reset_index()
    clients = pd.DataFrame({"client_id": np.arange(client_count)})
    entities = featuretools.EntitySet("data")
    entities.add_dataframe(clients, "clients", index="client_id")
    entities.add_dataframe(events, "tickets", index="id", time_index="time", already_sorted=True)
    entities.add_relationship("clients", "client_id", "tickets", "client_id")
    entities.add_interesting_values(dataframe_name="tickets", values={"topic": TOPICS})
    definitions = featuretools.dfs(
        entityset=entities,
        target_dataframe_name="clients",
        agg_primitives=["count", "mean", "sum", "min", "max", "last"],
        where_primitives=["count"],
        trans_primitives=[],
        features_only=True,
    )
    by_name = {definition.get_name(): definition for definition in definitions}
    entities.add_last_time_indexes(["tickets"])
    started_at, columns = time.process_time(), {}
    for cutoff in CUTOFFS:
        for span, statistics in STATISTICS.items():
            matrix = featuretools.calculate_feature_matrix(
                [by_name[name] for name in statistics.values()],
                entities,
                cutoff_time=cutoff,
                training_window=SPAN_DAYS[span] and f"{SPAN_DAYS[span]} days",
            )
            for key, name in statistics.items():
                key = key.format(span=span, suffix="_window" * (span == "window"))
                columns[f"{cutoff.date()} {key}"] = matrix[name].astype(float)
    print(time.process_time() - started_at)
    pd.DataFrame(columns).to_parquet(directory / "featuretools.parquet")


def run_churnviz(events):
    """Return the CPU seconds and the features, which are more than Featuretools computes."""
    import churnviz
    from churnviz.features.events import build_event_features
    from churnviz.features.table_spec import EventFeatureSpec

    data = churnviz.load({"tickets": events}, churn={"rule": "inactivity", "days": 30})
    spec = EventFeatureSpec(
        name="tickets",
        is_activity=True,
        has_extended_features=True,
        measures=["wait"],
        levels={"topic": TOPICS},
    )

    def compute_features(cutoff):
        view = data.before(cutoff)
        block = build_event_features(view, np.arange(len(view.nodes)), spec)
        return block.to_frame().set_axis(view.nodes["id"].astype(int))

    compute_features(data.start + 86_400)  # Loads the compiled functions.
    started_at = time.process_time()
    frames = [compute_features(int(c.timestamp())).add_prefix(f"{c.date()} ") for c in CUTOFFS]
    return time.process_time() - started_at, pd.concat(frames, axis="columns")


def measure_featuretools(python, events, client_count):
    """Return the CPU seconds and the features of the first `client_count` clients."""
    with tempfile.TemporaryDirectory() as directory:
        subset = events[events["client_id"] < client_count].reset_index(drop=True)
        subset.to_parquet(Path(directory, "events.parquet"))
        command = [python, "-W", "ignore", __file__, "--child", directory, str(client_count)]
        seconds = float(subprocess.check_output(command))
        print(f"Featuretools: {seconds:.2f} s for {client_count:,} clients", flush=True)
        return seconds, pd.read_parquet(Path(directory, "featuretools.parquet"))


def compare_speed(python, event_count, fraction):
    events, client_count = generate_events(event_count), round(CLIENT_COUNT * fraction)
    seconds, features = run_churnviz(events)
    print(f"churnviz: {seconds:.2f} s for {features.shape[1] // len(CUTOFFS)} features", flush=True)
    reference_seconds, expected = measure_featuretools(python, events, client_count)
    if fraction < 1:
        small_seconds, _ = measure_featuretools(python, events, client_count // 10)
        slope = (reference_seconds - small_seconds) / (client_count - client_count // 10)
        reference_seconds += slope * (CLIENT_COUNT - client_count)
    expected = expected[expected.index.isin(features.index)]
    actual = features.loc[expected.index, expected.columns]
    # Of two events in the same second, either may be the last.
    is_equal = np.isclose(actual, expected, rtol=1e-5, equal_nan=True)
    print(
        f"Featuretools: {reference_seconds:.2f} s for {expected.shape[1] // len(CUTOFFS)} features"
    )
    print(f"Ratio {seconds / reference_seconds:.3f}")
    print(f"{(~is_equal).sum()} of {is_equal.size:,} values differ")
    print(*expected.columns[~is_equal.all(axis=0)], sep="\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        run_featuretools(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("python")
        parser.add_argument("--events", type=int, default=10_000_000)
        parser.add_argument("--fraction", type=float, default=1)
        options = parser.parse_args()
        compare_speed(options.python, options.events, options.fraction)
