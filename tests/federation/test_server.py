"""The server and the transport, with fake branches whose weights are known."""

import datetime
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import numpy as np
import psutil
import pytest

pytest.importorskip("flwr", reason="needs the federated extra")

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from churnviz.data.rule import ChurnRule
from churnviz.errors import InputError
from churnviz.federation import messages, transport
from churnviz.federation.server import FederationServer
from churnviz.workspace.documents.federation import BranchEvaluation

pytestmark = pytest.mark.flower

EMPTY_OFFER_FIELDS = {"link_kinds": {}, "products": {}, "numbers": [], "dated": [], "levels": {}}


class FakeBranch:
    """Each round adds `step` to its single weight."""

    def __init__(self, name, example_count=1, step=1.0, days=30, secret="", on_train=None):
        self.name, self.step, self.on_train = name, step, on_train
        self.example_count = messages.ExampleCount(examples=example_count)
        fields = {"version": version("churnviz"), "rule": ChurnRule("closure", days), "end": 99}
        self.handshake = messages.Handshake(name=name, secret=secret, **fields)
        self.requests = {}

    def __call__(self, task, body, arrays):
        self.requests[task] = arrays or body
        if task == "refuse":
            raise InputError(body)
        if task == "train" and self.on_train:
            self.on_train()
        if task in ("train", "refit"):
            return self.example_count, [arrays[0] + self.step]
        if task == "judge":
            metrics = {
                "rows": self.example_count.examples,
                "leavers": 1,
                "federated": self.step / 10,
            }
            return BranchEvaluation(name=self.name, **metrics), []
        flags = {"has_transactions": True, "has_shocks": False}
        return {
            "hello": (self.handshake, []),
            "offer": (
                messages.FeatureOffer(
                    start=0, validation=[1], test=[2], **flags, **EMPTY_OFFER_FIELDS
                ),
                [],
            ),
            "prepare": (self.example_count, [np.ones((3, 2)), np.ones(4)]),
            "begin": (self.example_count, [np.zeros(1)]),
        }.get(task, (messages.FederationMessage(), []))


def run_federation(branches, tls=(None, None), timeout=60, release=None, server_timeout=60):
    with (
        ThreadPoolExecutor(8) as threads,
        transport.start_server("localhost:0", *tls) as (client_manager, address),
    ):
        futures = [
            threads.submit(transport.serve_requests, address, tls[0], branch, 30, server_timeout)
            for branch in branches
        ]
        server = FederationServer(client_manager, timeout)
        server.admit_branches(
            len(futures),
            lambda admitted_count: (
                admitted_count + sum(future.done() for future in futures) == len(futures)
            ),
        )
        report = server.train_model(seed=0, rounds=2)
        server.send_reports(report)
        if release:
            release.set()
    return report, [future.exception() for future in futures]


def test_weights_and_metrics_are_weighted_by_example_count():
    small, large = FakeBranch("small", 1, step=1.0), FakeBranch("large", 3, step=5.0)
    report, errors = run_federation([small, large])
    assert errors == [None, None]
    assert small.requests["judge"][0] == 2 * 4 and large.requests["keep"][0] == 4 * 4
    assert small.requests["begin"][0].tolist() == [[2, 2]] * 3
    assert report.overall.federated == pytest.approx(0.4)
    assert "large" not in small.requests["report"]


def test_branches_that_fail_hang_or_send_nan_do_not_stop_the_others():
    release, good = threading.Event(), [FakeBranch("a"), FakeBranch("b")]
    bad = [
        FakeBranch("fails", on_train=lambda: 1 / 0),
        FakeBranch("hangs", on_train=release.wait),
        FakeBranch("nan", step=np.nan),
    ]
    report, errors = run_federation(good + bad, timeout=3, release=release)
    assert report.dropped == ["fails", "hangs", "nan"]
    assert errors[:2] == [None, None] and all(errors[2:])
    assert good[0].requests["keep"][0] == 4


def test_a_branch_waits_longer_than_its_timeout_for_a_server_that_answers_pings():
    slow = FakeBranch("slow", on_train=lambda: time.sleep(1.5))
    report, errors = run_federation([FakeBranch("waiting"), slow], server_timeout=1)
    assert errors == [None, None] and report.dropped == []


SERVER_SCRIPT = """
import sys
from churnviz.federation import messages, transport
with transport.start_server("127.0.0.1:0", None, None) as (branches, address):
    print(address, flush=True)
    branches.wait_for(1)
    [branch], empty = branches.all().values(), messages.FederationMessage()
    transport.send_request(branch, "keep", empty, [], messages.FederationMessage, 30)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("signal_name", "expected_message"),
    [
        ("suspend", "has not answered for 1 s"),
        pytest.param("kill", "ended", marks=pytest.mark.slow),
    ],
)
def test_a_branch_stops_when_its_server_is_lost(signal_name, expected_message):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        ThreadPoolExecutor(1) as thread,
        subprocess.Popen([sys.executable, "-c", SERVER_SCRIPT], **pipes) as server,
    ):
        try:
            address = server.stdout.readline().strip()
            future = thread.submit(transport.serve_requests, address, None, FakeBranch("a"), 30, 1)
            server.stdout.readline()
            getattr(psutil.Process(server.pid), signal_name)()
            with pytest.raises(InputError, match=f"The server at {address} {expected_message}"):
                future.result(10)
        finally:
            server.kill()


def test_a_wrong_secret_or_rule_is_rejected_with_a_reason(monkeypatch):
    monkeypatch.setenv(transport.SECRET_VARIABLE, "right")
    good = [FakeBranch(name, secret="right") for name in "ab"]
    wrong_secret, wrong_rule = (
        FakeBranch("c", secret="wrong"),
        FakeBranch("d", secret="right", days=60),
    )
    report, errors = run_federation([*good, wrong_secret, wrong_rule])
    assert report.members == 2 and set(wrong_secret.requests) == {"hello", "refuse"}
    assert "SECRET" in str(errors[2]) and "closes within 30 days" in str(errors[3])


def write_certificate(directory):
    directory.mkdir()
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (directory / "server.pem").write_bytes(certificate.public_bytes(pem))
    (directory / "server.key").write_bytes(
        key.private_bytes(pem, key_format, serialization.NoEncryption())
    )
    return directory / "server.pem", directory / "server.key"


def test_tls_works_and_only_with_the_servers_certificate(tmp_path):
    tls, (other_pem, _) = (
        write_certificate(tmp_path / "ours"),
        write_certificate(tmp_path / "other"),
    )
    assert run_federation([FakeBranch("a"), FakeBranch("b")], tls=tls)[1] == [None, None]
    with transport.start_server("localhost:0", *tls) as (_, address):
        for ca_file in (None, other_pem):
            with pytest.raises(InputError, match="Cannot reach"):
                transport.serve_requests(address, ca_file, FakeBranch("a"), connect_timeout=0)
    with (
        pytest.raises(InputError, match="not a PEM pair"),
        transport.start_server("localhost:0", other_pem, tls[1]),
    ):
        pass


def test_a_non_loopback_address_requires_tls_and_a_secret(tmp_path, monkeypatch):
    """`validate_server_options` opens no connection, and `start_server` applies the same rule."""
    monkeypatch.delenv(transport.SECRET_VARIABLE, raising=False)
    with pytest.raises(InputError, match="needs TLS"):
        transport.validate_server_options("head-office.invalid:8471", None)
    with pytest.raises(InputError, match=transport.SECRET_VARIABLE):
        transport.validate_server_options(
            "head-office.invalid:8471", write_certificate(tmp_path / "tls")[0]
        )
    monkeypatch.setattr(transport, "_is_loopback", lambda address: False)
    with (
        pytest.raises(InputError, match="needs TLS"),
        transport.start_server("127.0.0.1:0", None, None),
    ):
        pass


def test_flowers_telemetry_is_never_called(monkeypatch):
    from flwr.supercore import telemetry

    calls = []
    monkeypatch.setattr(telemetry, "create_event", lambda *event: calls.append(event))
    run_federation([FakeBranch("a"), FakeBranch("b")])
    assert calls == []


def test_a_port_in_use_is_rejected():
    with (
        transport.start_server("127.0.0.1:0", None, None) as (_, address),
        pytest.raises(InputError, match="Cannot listen"),
        transport.start_server(address, None, None),
    ):
        pass
