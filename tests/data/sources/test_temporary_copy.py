import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import psutil
import pytest

from churnviz.data.sources.temporary_copy import open_copy_directory

COPY_SCRIPT = """import sys
from churnviz.data.sources.temporary_copy import open_copy_directory
with open_copy_directory() as directory:
    (directory / "clients.csv").write_text("C123")
    print(flush=True)
    sys.stdin.read()"""


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "témp [1]").mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return directory


@contextmanager
def start_copy():
    command = [sys.executable, "-c", COPY_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield psutil.Process(process.pid)


def wait_until_empty(directory, timeout=30):
    deadline = time.monotonic() + timeout
    while list(directory.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_copy_is_deleted_when_its_process_is_killed(temporary_directory):
    with start_copy() as process:
        [file] = temporary_directory.rglob("clients.csv")
        assert file.parent.stat().st_mode & 0o077 == 0
        with open_copy_directory():
            assert file.exists()
        process.kill()
    wait_until_empty(temporary_directory)


def test_next_copy_deletes_what_a_power_failure_left(temporary_directory):
    (unrelated := temporary_directory / "churnviz-copy-of-notes").mkdir()
    with start_copy() as process:
        for target in [*process.children(), process]:
            target.kill()
    assert list(temporary_directory.rglob("clients.csv"))
    with open_copy_directory(), open_copy_directory():
        assert not list(temporary_directory.rglob("clients.csv"))
    assert list(temporary_directory.iterdir()) == [unrelated]
