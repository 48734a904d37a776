"""Background CLI commands, which outlive the browser tab and the server that started them.

A job is a directory under WORKSPACE/jobs/. Run as a module, this file is the parent process that
waits for the command and records its exit code.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import psutil
from filelock import FileLock

from churnviz.files import write_file
from churnviz.workspace.actor import ACTOR_VARIABLE, get_actor
from churnviz.workspace.paths import create_workspace
lazy from churnviz.data.question import Question

JobState = Literal["running", "done", "failed", "cancelled"]

RETAINED_JOB_COUNT = 30
CANCELLED = "cancelled"


@dataclass(frozen=True)
class BackgroundJob:
    directory: Path
    kind: str
    title: str
    pid: int
    started: float
    """The process's creation time, which detects a reused `pid`."""

    @property
    def id(self) -> str:
        return self.directory.name

    @property
    def state(self) -> JobState:
        # Check the process first: it writes its exit status just before it exits.
        is_alive = self._find_process() is not None
        exit_status = self._read_file("ending")
        if not exit_status:
            return "running" if is_alive else "failed"
        # Status 3 is a quarantined run: stored if the command printed it, else refused.
        if exit_status == "0" or (exit_status == "3" and self.output):
            return "done"
        return "cancelled" if exit_status == CANCELLED else "failed"

    @property
    def progress(self) -> tuple[float, str]:
        """The completed fraction and the latest progress message."""
        complete_lines = self._read_file("progress").split("\n")[:-1]
        if not complete_lines:
            return 0.0, "Starting"
        latest = json.loads(complete_lines[-1])
        return min(max(latest["share"], 0.0), 1.0), latest["message"]

    @property
    def output(self) -> str:
        """The command's standard output."""
        return self._read_file("stdout")

    @property
    def question(self) -> Question | None:
        """Set if the command stopped because its input is ambiguous."""
        text = self._read_file("question")
        return Question.model_validate_json(text) if text else None

    @property
    def error(self) -> str:
        """The error message for users. A traceback is left in the job's `stderr` file."""
        if question := self.question:
            return question.cause
        _, separator, message = ("\n" + self._read_file("stderr")).rpartition("\nError: ")
        if self._read_file("ending") in ("2", "3") and separator:
            return message.strip()
        return (
            "It stopped unexpectedly, perhaps for lack of memory or disk space. "
            f"Its log is jobs/{self.id}/stderr in the workspace."
        )

    def cancel(self) -> None:
        """Kill the command and all of its descendant processes."""
        process = self._find_process()
        if process is None or self.state != "running":
            return
        # Suspend each process before listing its children, so that it cannot spawn more.
        processes = [process]
        for descendant in processes:
            with suppress(psutil.NoSuchProcess):
                descendant.suspend()
                processes.extend(descendant.children())
        (self.directory / "ending").write_text(CANCELLED, "utf-8")
        for descendant in processes:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()

    def _find_process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.started) < 2 and process.status() != "zombie":
                return process
        return None

    def _read_file(self, name: str) -> str:
        path = self.directory / name
        return path.read_text("utf-8", errors="replace") if path.exists() else ""


def start_job(
    workspace: Path, arguments: Sequence[str | Path], *, kind: str, title: str
) -> BackgroundJob:
    """Start `churnviz ARGUMENTS`, or return the running job of this `kind`.

    `arguments` are not passed through a shell, and must include `--workspace`.
    """
    actor = get_actor()
    create_workspace(workspace)
    with FileLock(workspace / "jobs" / ".lock"):
        job = find_latest_job(workspace, kind)
        if job is not None and job.state == "running":
            return job
        return _spawn_job(workspace, arguments, kind, title, actor)


def _spawn_job(
    workspace: Path, arguments: Sequence[str | Path], kind: str, title: str, actor: str
) -> BackgroundJob:
    for old_job in list_jobs(workspace)[RETAINED_JOB_COUNT:]:
        if old_job.state != "running":
            shutil.rmtree(old_job.directory, ignore_errors=True)
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}{secrets.token_hex(2)}"
    directory = workspace.resolve() / "jobs" / name
    directory.mkdir()
    # Makes the package importable from a checkout that is not installed.
    import_path = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        ACTOR_VARIABLE: actor,
        "CHURNVIZ_PROGRESS_FILE": str(directory / "progress"),
        "CHURNVIZ_QUESTION_FILE": str(directory / "question"),
        "PYTHONPATH": os.pathsep.join(filter(None, import_path)),
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
    }
    with (directory / "stdout").open("wb") as stdout, (directory / "stderr").open("wb") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, directory, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env=environment,
            start_new_session=True,
        )
    started = psutil.Process(process.pid).create_time()
    threading.Thread(target=process.wait, daemon=True).start()  # Reaps the process.
    metadata = {"kind": kind, "title": title, "pid": process.pid, "started": started}
    write_file(directory / "job.json", json.dumps(metadata))
    return BackgroundJob(directory, kind, title, process.pid, started)


def list_jobs(workspace: Path, kind: str | None = None) -> list[BackgroundJob]:
    """Return the jobs, optionally of one `kind`, newest first."""
    paths = sorted(workspace.resolve().glob("jobs/*/job.json"), reverse=True)
    jobs = [BackgroundJob(path.parent, **json.loads(path.read_text("utf-8"))) for path in paths]
    return [job for job in jobs if kind in (None, job.kind)]


def find_latest_job(workspace: Path, kind: str) -> BackgroundJob | None:
    return next(iter(list_jobs(workspace, kind)), None)


if __name__ == "__main__":
    exit_code = subprocess.call([sys.executable, "-P", "-m", "churnviz", *sys.argv[2:]])
    Path(sys.argv[1], "ending").write_text(str(exit_code), "utf-8")
