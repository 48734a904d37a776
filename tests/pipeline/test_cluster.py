import sys

import pandas as pd
import psutil
import pytest
from distributed import Client
from threadpoolctl import threadpool_limits

import churnviz
from churnviz.data.timestamps import format_iso_date
from churnviz.workers import SINGLE_THREAD_ENV
from tests.browser.driver import find_free_port, run_server

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_scores(small_bank, small_run, tmp_path):
    ports = [find_free_port() for _ in range(3)]
    scheduler_url = f"tcp://127.0.0.1:{ports[0]}"
    worker_command = [*DASK, "worker", scheduler_url, *LOOPBACK, "--nthreads=1", "--no-nanny"]
    worker_command += ["--memory-limit=0", f"--local-directory={tmp_path}"]
    # The thread count changes the rounding of sums, so a build must override it in every process.
    environment = dict.fromkeys(SINGLE_THREAD_ENV, "2")

    def run_worker(port):
        return run_server([*worker_command, f"--worker-port={port}"], port, environment)

    with (
        threadpool_limits(2, "blas"),
        run_server([*DASK, "scheduler", *LOOPBACK, f"--port={ports[0]}"], ports[0]),
        run_worker(ports[1]) as first_worker,
        run_worker(ports[2]),
    ):
        with Client(scheduler_url) as client:
            client.wait_for_workers(2, timeout=60)
        processes_to_kill = [psutil.Process(first_worker.pid)]

        def kill_worker_during_training(fraction, message):
            if fraction > 0.25 and processes_to_kill:
                processes_to_kill.pop().kill()

        run = churnviz.build(
            small_bank,
            tmp_path / "workspace",
            as_of=format_iso_date(small_run.manifest.as_of),
            seed=4,
            cluster=scheduler_url,
            progress=kill_worker_during_training,
        )
    assert not processes_to_kill
    pd.testing.assert_frame_equal(run.scores(), small_run.scores(), check_exact=True)
    assert run.manifest.checksums == small_run.manifest.checksums
