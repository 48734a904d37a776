import json
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import churnviz
from churnviz.workspace.runs import list_run_ids, stage_run
from tests.matrices import to_timestamp

BUILD_UNTIL_KILLED = """
import os, signal, sys
import psutil
import churnviz
from churnviz.learn import training

training.SEED_COUNT = 1

def report_progress(fraction, message):
    if fraction >= float(sys.argv[3]):
        print(*(child.pid for child in psutil.Process().children()), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

churnviz.build(sys.argv[1], sys.argv[2], as_of="2025-05-01", progress=report_progress)
"""


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def workspace(small_run, tmp_path):
    return shutil.copytree(small_run.workspace, tmp_path / "workspace")


@pytest.mark.parametrize(
    "fraction",
    [0, 0.06, *(pytest.param(value, marks=pytest.mark.slow) for value in (0.21, 0.71, 0.96))],
    ids=["read", "inputs", "train", "score", "finish"],
)
def test_a_killed_build_leaves_existing_runs_unchanged(small_bank, workspace, fraction):
    expected_files = read_files(workspace / "runs")
    command_line = [sys.executable, "-c", BUILD_UNTIL_KILLED, small_bank, workspace, str(fraction)]
    result = subprocess.run(command_line, capture_output=True, text=True, timeout=300)
    assert result.returncode == -signal.SIGKILL, result.stderr
    assert read_files(workspace / "runs") == expected_files

    # A worker that was still starting may print its own failure below the first line.
    worker_pids = [int(pid) for pid in result.stdout.splitlines()[0].split()]
    deadline = time.monotonic() + 30
    while any(map(is_running, worker_pids)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_running, worker_pids))
    with pytest.raises(KeyError), stage_run(workspace):
        raise KeyError
    assert not read_files(workspace / "drafts")


@pytest.mark.slow
def test_a_file_size_limit_gives_an_error_message_and_changes_nothing(small_bank, workspace):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    expected_files = read_files(workspace)
    command_line = [sys.executable, "-m", "churnviz", "build", small_bank, "--workspace", workspace]
    result = subprocess.run(command_line, capture_output=True, text=True, preexec_fn=limit_files)
    assert result.returncode == 2
    assert "File too large" in result.stderr
    assert "Traceback" not in result.stderr
    assert read_files(workspace) == expected_files


def test_concurrent_builds_use_separate_staging_directories(tmp_path):
    with stage_run(tmp_path) as first:
        (first / "manifest.json").write_text("first")
        with stage_run(tmp_path) as second:
            (second / "manifest.json").write_text("second")
            assert list_run_ids(tmp_path) == []
        assert list_run_ids(tmp_path) == [second.name]
    assert (tmp_path / "runs" / first.name / "manifest.json").read_text() == "first"


def test_data_without_churners_is_rejected_and_creates_no_workspace(tmp_path):
    client, days = np.divmod(np.arange(20 * 130), 130)
    events = pd.DataFrame({"client_id": client.astype(str), "time": to_timestamp(days)})
    with pytest.raises(churnviz.InputError, match=r"Too few clients leave.* 0 of"):
        churnviz.build({"transactions": events}, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_run_in_a_newer_format_is_rejected_with_its_id(small_run, workspace):
    file = workspace / "runs" / small_run.id / "manifest.json"
    file.write_text(json.dumps({"format": 99}))
    with pytest.raises(churnviz.InputError, match=f"Run {small_run.id} is in format 99"):
        churnviz.open_run(workspace)
