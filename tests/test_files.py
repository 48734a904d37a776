import errno
import os
import stat
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from churnviz.files import open_atomic, write_file
from churnviz.workspace.export_files import save_export
from churnviz.workspace.table_files import TABLE_FORMATS

resource = pytest.importorskip("resource")


@contextmanager
def limit_file_size(byte_count):
    """Make the kernel refuse writes beyond `byte_count`, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("byte_count", [101, 1_000_000])
def test_failed_write_keeps_the_old_content_and_names_the_path(tmp_path, byte_count):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(OSError, match=r"report\.html") as raised, limit_file_size(100):
        write_file(path, b"x" * byte_count)
    assert raised.value.errno == errno.EFBIG
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("kind", TABLE_FORMATS)
def test_failed_table_write_leaves_no_file(tmp_path, kind):
    table = pd.DataFrame({"risk": np.random.default_rng(0).random(5_000)})
    with pytest.raises(OSError, match="too large"), limit_file_size(10_000):
        save_export(tmp_path, table, tmp_path / f"scores.{kind}", "run 1", "scores")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_temporary_file_has_the_permissions_of_the_replaced_file(tmp_path, mode):
    path = tmp_path / "list.csv"
    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    with open_atomic(path):
        assert [get_mode(file) for file in tmp_path.iterdir()] == [mode, mode]
    assert get_mode(path) == mode
    assert path.stat().st_mtime > 0


def test_new_file_follows_the_umask_and_may_have_a_long_name(tmp_path):
    (reference := tmp_path / "reference").touch()
    write_file(path := tmp_path / "new" / ("n" * 255), "é")
    assert path.read_bytes() == b"\xc3\xa9"
    assert get_mode(path) == get_mode(reference)


def test_symbolic_link_is_written_through(tmp_path):
    (link := tmp_path / "latest.csv").symlink_to("january.csv")
    write_file(link, "first")
    write_file(link, "second")
    assert link.is_symlink()
    assert (tmp_path / "january.csv").read_text() == "second"


def test_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, "content")
        assert reader.read() == b"content"
    assert pipe.is_fifo()
