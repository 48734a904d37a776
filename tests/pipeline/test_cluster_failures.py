"""A Dask cluster on loopback that loses its workers or its scheduler, or has other code."""

import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info, threadpool_limits

from churnviz import cluster as cluster_module
from churnviz.cluster import connect_cluster, get_code_version
from churnviz.errors import InputError
from churnviz.workers import SINGLE_THREAD_ENV, start_workers
from tests.browser.driver import find_free_port, run_server
from tests.pipeline.test_cluster import DASK, LOOPBACK


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(cluster_module, "POLL_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(cluster_module, "CLOSE_TIMEOUT_SECONDS", 0.5)


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and one worker in this process."""
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, local_directory=tmp_path, **options
    ) as cluster:
        yield cluster


@contextmanager
def run_worker(address, directory, environment=None):
    port = find_free_port()
    command = [*DASK, "worker", address, *LOOPBACK, "--nthreads=1", "--no-nanny"]
    command += [f"--worker-port={port}", f"--local-directory={directory}"]
    with run_server(command, port, environment) as worker:
        with Client(address, set_as_default=False) as client:
            while f"tcp://127.0.0.1:{port}" not in client.nthreads():
                assert worker.poll() is None
                time.sleep(0.02)
        yield worker


def remove_workers(cluster):
    cluster.scale(0)
    cluster.sync(cluster._correct_state)


def test_a_build_on_a_cluster_has_one_blas_thread_in_each_process(cluster, tmp_path):
    remove_workers(cluster)
    with (
        run_worker(cluster.scheduler_address, tmp_path, dict.fromkeys(SINGLE_THREAD_ENV, "2")),
        threadpool_limits(2, "blas"),
        start_workers(cluster.scheduler_address) as workers,
    ):
        workers.tabular.submit(np.eye, 2).result()  # Loads BLAS.
        for pools in (threadpool_info(), workers.tabular.submit(threadpool_info).result()):
            assert {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} == {1}


def test_tasks_fail_once_the_cluster_has_had_no_worker_for_the_timeout(cluster, monkeypatch):
    with connect_cluster(cluster.scheduler_address) as executor:
        remove_workers(cluster)
        future = executor.submit(pow, 2, exp=5)
        time.sleep(0.1)
        cluster.scale(1)
        assert future.result(30) == 32
        with pytest.raises(ZeroDivisionError):
            executor.submit(divmod, 1, 0).result(30)

        monkeypatch.setattr(cluster_module, "OUTAGE_TIMEOUT_SECONDS", 1)
        assert executor.submit(time.sleep, 1.2).result(30) is None
        remove_workers(cluster)
        with pytest.raises(InputError, match="has had no worker for 1 s"):
            executor.submit(int).result(30)
        with pytest.raises(InputError, match="has had no worker"):
            executor.submit(int)


@pytest.mark.parametrize("signal_name", ["kill", pytest.param("suspend", marks=pytest.mark.slow)])
def test_tasks_fail_when_the_scheduler_is_lost(signal_name, tmp_path, monkeypatch):
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    with (
        run_server([*DASK, "scheduler", *LOOPBACK, f"--port={port}"], port) as scheduler,
        run_worker(address, tmp_path),
        connect_cluster(address) as executor,
    ):
        future = executor.submit(time.sleep, 600)
        monkeypatch.setattr(cluster_module, "OUTAGE_TIMEOUT_SECONDS", 2)
        time.sleep(0.2)
        getattr(psutil.Process(scheduler.pid), signal_name)()
        with pytest.raises(InputError, match=f"Lost the Dask scheduler at {address}"):
            future.result(30)
        with pytest.raises(InputError, match="Lost the Dask scheduler"):
            executor.submit(int).result(30)


@pytest.mark.parametrize(
    ("modules", "expected_version"),
    [
        (["errors.py", "software.py", "cluster.py"], r"churnviz \S+ \(source \w+\)"),
        pytest.param([], "no churnviz, or an older one", marks=pytest.mark.slow),
    ],
)
def test_a_worker_with_other_code_is_rejected(cluster, tmp_path, modules, expected_version):
    (package := tmp_path / "churnviz").mkdir()
    (package / "__init__.py").touch()
    for name in modules:
        shutil.copy(Path(cluster_module.__file__).with_name(name), package)
    environment = {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}
    address = cluster.scheduler_address
    pattern = rf"worker at tcp://\S+ has {expected_version}, but this machine"
    with connect_cluster(address) as executor:
        remove_workers(cluster)
        with run_worker(address, tmp_path, environment):
            with pytest.raises(InputError, match=pattern) as error:  # It joined during the build.
                executor.submit(get_code_version).result(30)
            assert get_code_version() in str(error.value)
            with pytest.raises(InputError, match=pattern), connect_cluster(address):
                pass


@pytest.mark.slow
def test_a_task_that_kills_its_workers_names_the_last(cluster, tmp_path):
    cluster.scheduler.allowed_failures = 0
    remove_workers(cluster)
    address = cluster.scheduler_address
    with (
        run_worker(address, tmp_path),
        connect_cluster(address) as executor,
        pytest.raises(InputError, match=r"died while running one task, the last at tcp://"),
    ):
        executor.submit(os._exit, 1).result(30)


def test_an_unreachable_scheduler_is_an_input_error(monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with pytest.raises(InputError, match="Cannot reach a Dask scheduler"), connect_cluster(address):
        pass
