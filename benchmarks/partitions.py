"""The peak memory of a Dask worker, by the number of partitions and of events.

python -m benchmarks.partitions DIRECTORY --clients 8000 --cases 1x1 1x16 10x16 [--features-only]

Resident memory includes mapped files. A case FACTORxPARTITIONS repeats each call FACTOR times.
Each case has two new workers.
"""

import argparse
import hashlib
import os
import shutil
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import psutil
from distributed import Client, LocalCluster

import churnviz
from benchmarks.scale import generate_telco
from benchmarks.timing import sample_periodically
from churnviz.build_context import STAGE_MESSAGES
from churnviz.data.splits import build_training_split
from churnviz.features.matrix import FeatureMatrixSpec, build_matrix, stage_dataset
from churnviz.features.spec import choose_feature_spec
from churnviz.workers import SINGLE_THREAD_ENV, start_workers

REPEAT_SQL = """
COPY (SELECT links.* REPLACE (date_trunc('day', time)
          + to_seconds(hash(time, source, copy) % 86400) AS time)
      FROM read_parquet($source) AS links, range($factor) AS copies(copy)) TO $target
"""
STAGE_BY_MESSAGE = {message: stage for stage, message in STAGE_MESSAGES.items()}


def repeat_calls(data, factor):
    """Return a copy of `data` with each call `factor` times, at random times of its day."""
    repeated = data.with_name(f"{data.name}-x{factor}")
    if factor > 1 and not repeated.exists():
        shutil.copytree(data, repeated)
        source, target = (str(path / "links.parquet") for path in (data, repeated))
        duckdb.execute(REPEAT_SQL, {"source": source, "target": target, "factor": factor})
    return repeated if factor > 1 else data


def build_run(source, workspace, address, partition_count, progress):
    """Return the risks of a whole build."""
    options = {"cluster": address, "partitions": partition_count, "progress": progress}
    return churnviz.build(source, workspace, **options).scores()["risk"].to_numpy()


def build_features(source, directory, address, partition_count, progress):
    """Return the feature values."""
    data = churnviz.load(source)
    spec = FeatureMatrixSpec.from_split(
        data, choose_feature_spec(data), build_training_split(data), 0
    )
    staged = stage_dataset(directory, data)
    progress(0, STAGE_MESSAGES["inputs"])
    with start_workers(address) as workers:
        return build_matrix(staged, spec, workers.tabular, partition_count=partition_count).values


def measure_case(build, source, partition_count):
    """Return a hash of the result, and for each stage a worker's peak private and resident GB."""
    stage, peaks = "read", defaultdict(lambda: np.zeros(2))

    def record_stage(_, message):
        nonlocal stage
        stage = STAGE_BY_MESSAGE.get(message, stage)

    def update_peaks():
        for memory in map(psutil.Process.memory_info, processes):
            gigabytes = np.array([memory.rss - memory.shared, memory.rss]) / 1e9
            peaks[stage] = np.maximum(peaks[stage], gigabytes)

    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": 0, "env": SINGLE_THREAD_ENV}
    with (
        LocalCluster(dashboard_address=None, **options) as cluster,
        Client(cluster) as client,
        TemporaryDirectory(dir=source.parent) as directory,
    ):
        processes = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        with sample_periodically(update_peaks, 0.1):
            arguments = Path(directory), cluster.scheduler_address, partition_count, record_stage
            result = build(source, *arguments)
        return hashlib.sha256(np.ascontiguousarray(result)).hexdigest()[:12], peaks


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--clients", type=int, default=8_000)
    parser.add_argument("--cases", nargs="+", default=["1x1", "1x16", "10x16"])
    parser.add_argument("--features-only", action="store_true")
    options = parser.parse_args()
    data = generate_telco(options.directory.resolve(), options.clients)
    build = build_features if options.features_only else build_run
    for case in options.cases:
        factor, partition_count = map(int, case.split("x"))
        source, started_at = repeat_calls(data, factor), time.perf_counter()
        digest, peaks = measure_case(build, source, partition_count)
        stages = ", ".join(f"{stage} {gb[0]:.2f} ({gb[1]:.2f})" for stage, gb in peaks.items())
        seconds = time.perf_counter() - started_at
        print(
            f"{case}: {seconds:.0f} s, hash {digest}, private (resident) GB: {stages}", flush=True
        )


if __name__ == "__main__":
    main()
