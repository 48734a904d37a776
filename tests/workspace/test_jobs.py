import json
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from churnviz.workspace.jobs import find_latest_job, list_jobs, start_job


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def wait_for_job(workspace, kind):
    """Return the finished job, read from the workspace as a new session would."""
    wait_until(lambda: find_latest_job(workspace, kind).state != "running")
    return find_latest_job(workspace, kind)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_job_keeps_its_output_and_takes_its_arguments_literally(demo_run, tmp_path):
    path = tmp_path / "a; b $HOME.csv"
    command = ["export", "scores", "--out", path, "--workspace", demo_run.workspace, "--json"]
    start_job(tmp_path, command, kind="export", title="Exporting")
    job = wait_for_job(tmp_path, "export")
    assert (job.state, job.title, json.loads(job.output)["out"]) == ("done", "Exporting", str(path))
    assert path.exists()
    assert find_latest_job(tmp_path, "build") is None


def test_bad_input_shows_its_message(tmp_path):
    command = ["export", "scores", "--out", "list.csv", "--workspace", tmp_path]
    start_job(tmp_path, command, kind="export", title="Exporting")
    job = wait_for_job(tmp_path, "export")
    assert job.state == "failed"
    assert job.error.startswith("There is no run in")


def test_a_build_reports_progress_and_cancel_ends_all_of_its_processes(tmp_path):
    job = start_job(tmp_path, ["first-run", "--workspace", tmp_path], kind="demo", title="Demo")
    try:
        wait_until(lambda: job.progress[1] != "Starting")
        processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    finally:
        job.cancel()
    assert len(processes) >= 2
    wait_until(lambda: not any(map(is_alive, processes)))
    assert job.state == "cancelled"
    assert not list(tmp_path.glob("runs/*"))


def test_a_killed_job_is_reported_as_failed(tmp_path):
    job = start_job(tmp_path, ["--help"], kind="help", title="Help")
    psutil.Process(job.pid).kill()
    assert wait_for_job(tmp_path, "help").state == "failed"
    assert "stopped unexpectedly" in job.error


def test_concurrent_starts_of_one_kind_share_one_job(tmp_path):
    def start_demo(kind):
        return start_job(tmp_path, ["first-run", "--workspace", tmp_path], kind=kind, title="Demo")

    try:
        with ThreadPoolExecutor(4) as executor:
            jobs = list(executor.map(start_demo, ["demo"] * 4))
        assert set(jobs) == set(list_jobs(tmp_path)) == {jobs[0]}
        assert start_demo("other") != jobs[0]
        jobs[0].cancel()
        assert [job.state for job in list_jobs(tmp_path, "demo")] == ["cancelled"]
        assert start_demo("demo").state == "running"
    finally:
        for job in list_jobs(tmp_path):
            job.cancel()
