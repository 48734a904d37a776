"""The local worker pools."""

import os
import subprocess
import sys
from unittest.mock import patch

import pytest

from churnviz.workers import start_workers

UNGUARDED_SCRIPT = """
from churnviz.workers import preload_workers, start_workers

print("script ran")
preload_workers(with_torch=False)
with start_workers() as workers:
    print(workers.tabular.submit(lambda: 6 * 7).result())
"""


def test_worker_does_not_rerun_an_unguarded_script(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, "-W", "error::DeprecationWarning:multiprocessing.forkserver"]
    result = subprocess.run([*command, tmp_path / "script.py"], capture_output=True, text=True)
    assert (result.stdout.split("\n"), result.stderr) == (["script ran", "42", ""], "")


def test_worker_has_the_current_environment_and_directory(tmp_path, monkeypatch):
    with start_workers() as workers:
        workers.tabular.submit(int).result()
    monkeypatch.setenv("CHURNVIZ_TEST_VALUE", "set after the first pool")
    monkeypatch.chdir(tmp_path)
    with start_workers() as workers:
        value = workers.neural.submit(os.getenv, "CHURNVIZ_TEST_VALUE")
        assert value.result() == "set after the first pool"
        assert workers.tabular.submit(os.getcwd).result() == str(tmp_path)


def test_crashed_worker_fails_its_task():
    with start_workers() as workers, pytest.raises(RuntimeError, match="terminated"):
        workers.tabular.submit(os._exit, 1).result()


@pytest.mark.slow
def test_registered_model_can_import_the_rest_of_torch_geometric():
    def count_nodes():
        import torch

        with patch.object(torch.jit, "script", lambda definition: definition, create=True):
            from torch_geometric.data import Data
            from torch_geometric.nn import global_add_pool

        return global_add_pool(Data(x=torch.ones(3, 1)).x, None).item()

    with start_workers() as workers:
        assert workers.neural.submit(count_nodes).result() == 3
