"""Two real branch processes, with all traffic between them and the server recorded."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest

pytest.importorskip("flwr", reason="needs the federated extra")

from safetensors.numpy import load_file

import churnviz
from churnviz.data.demo import simulate
from churnviz.federation import transport
from churnviz.federation.partitions import split_by_branch, write_partition
from churnviz.federation.server import FederationServer

pytestmark = pytest.mark.flower

# The real command, with reduced training.
JOIN_SCRIPT = """
from churnviz.learn import training; from churnviz.learn.models import neural
training.SEED_COUNT, neural.STEPS_PER_EPOCH, neural.EPOCH_COUNT = 1, 12, 2
from churnviz.cli import main
main()
"""


@contextmanager
def start_recording_proxy(address):
    """Relay connections to `address`. Yield the proxy's address and the bytes of each direction."""
    host, port = address.split(":")
    recorded = []

    def relay_bytes(source, target):
        recorded.append(buffer := bytearray())
        with suppress(OSError):
            while chunk := source.recv(2**16):
                buffer += chunk
                target.sendall(chunk)
        source.close()

    def accept_connections(listener):
        with suppress(OSError):
            while True:
                sockets = listener.accept()[0], socket.create_connection((host, int(port)))
                for direction in (sockets, sockets[::-1]):
                    threading.Thread(target=relay_bytes, args=direction, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, args=[listener], daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", recorded


@pytest.fixture(scope="module")
def federation_result(tmp_path_factory):
    directory, tables = (
        tmp_path_factory.mktemp("federation"),
        simulate("bank", 900, churn_rate=0.06).tables,
    )
    clients = tables["clients"]
    branch_clients = clients.assign(branch=np.where(clients.index % 3, "Large", "Small"))
    data = churnviz.load(tables | {"clients": branch_clients})
    with ExitStack() as stack:
        client_manager, address = stack.enter_context(
            transport.start_server("127.0.0.1:0", None, None)
        )
        address, recorded = stack.enter_context(start_recording_proxy(address))
        processes = {}
        for name, nodes in split_by_branch(data).items():
            write_partition(data, name, nodes, directory / name / "data")
            command = [
                sys.executable,
                "-c",
                JOIN_SCRIPT,
                "federate",
                "join",
                directory / name / "data",
                "--json",
            ]
            command += [f"--server={address}", f"--workspace={directory / name}", f"--name={name}"]
            environment = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}
            processes[name] = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
            stack.callback(processes[name].kill)
        server = FederationServer(client_manager, timeout=600)
        server.admit_branches(
            2,
            lambda admitted_count: any(
                process.poll() is not None for process in processes.values()
            ),
        )
        report = server.train_model(seed=0, rounds=3)
        server.send_reports(report)
        outputs = {
            name: json.loads(process.communicate()[0]) for name, process in processes.items()
        }
    runs = {name: churnviz.open_run(directory / name, outputs[name]["run"]) for name in processes}
    return data, runs, report, [bytes(buffer) for buffer in recorded]


def test_no_client_id_or_row_is_in_any_message(federation_result):
    data, _, _, recorded = federation_result
    traffic = b"\n".join(recorded)
    assert b"Current account" in traffic and b"NUMPY" in traffic, "the proxy should see plaintext"
    assert [name for name in data.nodes["id"] if name.encode() in traffic] == []

    times = set(data.transactions["time"][data.transactions["time"] % 86_400 > 0])
    assert not times & set(map(int, re.findall(rb"\d{10}", traffic)))
    amounts = data.transactions["amount"][data.transactions["amount"] % 0.25 != 0]
    for offset in range(8):
        aligned = traffic[offset:][: (len(traffic) - offset) // 8 * 8]
        assert not np.isin(list(times), np.frombuffer(aligned, np.int64)).any()
        assert not np.isin(
            amounts.to_numpy().view(np.int64), np.frombuffer(aligned, np.int64)
        ).any()

    # One branch has twice the rows of the other. Rows in any other form would show in the size.
    sent_sizes = sorted(len(buffer) for buffer in recorded if buffer.startswith(b"PRI * HTTP/2"))
    assert len(sent_sizes) == 2 and sent_sizes[1] - sent_sizes[0] < 2_000


def test_each_branch_ends_with_an_ordinary_run_and_the_same_tgn(federation_result):
    data, runs, report, _ = federation_result
    small, large = (
        load_file(run.directory / "models" / "tgn-0.safetensors") for run in runs.values()
    )
    assert all(np.array_equal(small[name], large[name]) for name in small)
    scored = [set(run.scores()["client_id"]) for run in runs.values()]
    assert scored[0].isdisjoint(scored[1])
    assert scored[0] | scored[1] == set(data.nodes["id"].drop(data.closures["node"]))
    for name, run in runs.items():
        [evaluation] = run.document("federation")["branches"]
        [tgn] = [model for model in run.document("ladder")["models"] if model["name"] == "tgn"]
        assert (run.manifest.made_by, evaluation["name"]) == ("federate", name)
        assert (
            evaluation["federated"]
            == pytest.approx(tgn["roc_auc"], abs=1e-3)
            != evaluation["local"]
        )
    assert report.overall.federated > 0.6


def test_the_models_page_compares_federated_with_local_training(federation_result):
    from streamlit.testing.v1 import AppTest

    def render_page(workspace):
        from churnviz.ui.models.federation import render_federation
        from churnviz.workspace.runs import open_run

        render_federation(open_run(workspace))

    _, runs, report, _ = federation_result
    app = AppTest.from_function(
        render_page, args=(runs["Small"].workspace,), default_timeout=60
    ).run()
    assert not app.exception and "Over all branches" in app.markdown[-1].value
    assert app.dataframe[0].value["local"].iloc[-1] == report.overall.local
