"""Flower's gRPC transport: the server sends requests, and each branch replies.

The channel and the server are created here, because Flower's own client sends no keepalive pings
and its own server would close a connection that does.
"""

import logging
import os
import ssl
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

import numpy as np
from pydantic import BaseModel

from churnviz.addresses import is_loopback
from churnviz.errors import InputError

# Flower and gRPC read these when they are imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ.setdefault("GRPC_VERBOSITY", "none")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
try:
    import grpc
    from flwr.common import (
        Code,
        FitIns,
        FitRes,
        ReconnectIns,
        Status,
        ndarrays_to_parameters,
        parameters_to_ndarrays,
        serde,
    )
    from flwr.proto.transport_pb2 import ClientMessage, ServerMessage
    from flwr.proto.transport_pb2_grpc import FlowerServiceStub, add_FlowerServiceServicer_to_server
    from flwr.server import SimpleClientManager
    from flwr.server.client_proxy import ClientProxy
    from flwr.server.strategy.aggregate import aggregate
    from flwr.server.superlink.fleet.grpc_bidi.flower_service_servicer import FlowerServiceServicer
    from flwr.server.superlink.fleet.grpc_bidi.grpc_bridge import GrpcBridgeClosed
except ImportError:
    raise InputError("Federation needs churnviz installed with its [federated] extra.") from None

logging.getLogger("flwr").setLevel(logging.CRITICAL)

__all__ = ["Arrays", "ClientProxy", "aggregate"]

SECRET_VARIABLE = "CHURNVIZ_FEDERATION_SECRET"
MIN_SECRET_LENGTH = 16
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_CONNECTION_COUNT = 1_000
SERVER_TIMEOUT_SECONDS = 60

_COMMON_OPTIONS = {
    "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.http2.max_pings_without_data": 0,  # No limit.
}
_SERVER_OPTIONS = _COMMON_OPTIONS | {
    "grpc.keepalive_time_ms": 210_000,  # Flower's default.
    "grpc.http2.min_ping_interval_without_data_ms": 100,
    "grpc.so_reuseport": 0,  # Otherwise gRPC shares a port that is in use.
}

Arrays = list[np.ndarray]
RequestHandler = Callable[[str, str, Arrays], tuple[BaseModel, Arrays]]
"""Maps a task name, its JSON body and its arrays to the reply."""


class BranchUnavailableError(Exception):
    """A branch closed its connection, timed out or sent an invalid reply."""


def get_secret() -> str:
    return os.environ.get(SECRET_VARIABLE, "")


@contextmanager
def start_server(
    address: str, certificate: Path | None, key: Path | None
) -> Iterator[tuple[SimpleClientManager, str]]:
    """Listen on `address`. Yield the client manager and the address with the bound port."""
    if bool(certificate) != bool(key):
        raise InputError("--certificate and --key go together.")
    _require_tls_and_secret(address, bool(certificate), "--certificate and --key")
    credentials = None
    if certificate and key:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, "")
        except OSError as error:
            raise InputError(f"{certificate} and {key} are not a PEM pair: {error}") from None
        credentials = grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])
    server = grpc.server(
        ThreadPoolExecutor(MAX_CONNECTION_COUNT),
        options=list(_SERVER_OPTIONS.items()),
        maximum_concurrent_rpcs=MAX_CONNECTION_COUNT,
    )
    client_manager = SimpleClientManager()
    add_FlowerServiceServicer_to_server(FlowerServiceServicer(client_manager), server)
    try:
        if credentials:
            port = server.add_secure_port(address, credentials)
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(
            f"Cannot listen on {address}: the port is in use, or the host is not local."
        ) from None
    server.start()
    try:
        yield client_manager, f"{address.rpartition(':')[0]}:{port}"
    finally:
        server.stop(grace=1).wait()


def send_request[Reply: BaseModel](
    branch: ClientProxy,
    task: str,
    body: BaseModel,
    arrays: Arrays,
    reply_type: type[Reply],
    timeout: float,
) -> tuple[Reply, Arrays]:
    request = FitIns(ndarrays_to_parameters(arrays), {"task": task, "body": body.model_dump_json()})
    try:
        response = branch.fit(request, timeout, None)
        message = reply_type.model_validate_json(str(response.metrics["body"]))
        return message, parameters_to_ndarrays(response.parameters)
    except (GrpcBridgeClosed, KeyError, ValueError, EOFError) as error:
        raise BranchUnavailableError from error


def disconnect_branch(branch: ClientProxy) -> None:
    with suppress(GrpcBridgeClosed):
        branch.reconnect(ReconnectIns(None), 5, None)


def validate_server_options(address: str, ca_file: Path | None) -> None:
    _require_tls_and_secret(address, bool(ca_file), "--ca")
    if ca_file:
        try:
            ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise InputError(f"{ca_file} is not a PEM certificate: {error}") from None


def serve_requests(
    address: str,
    ca_file: Path | None,
    handler: RequestHandler,
    connect_timeout: float,
    server_timeout: float = SERVER_TIMEOUT_SECONDS,
) -> None:
    """Handle requests until the server disconnects. Retry connecting for `connect_timeout` s.

    `server_timeout` limits the time without a reply to a ping, not the time between requests.
    """
    validate_server_options(address, ca_file)
    deadline, has_received_request = time.monotonic() + connect_timeout, False
    while True:
        replies: SimpleQueue[ClientMessage | None] = SimpleQueue()
        try:
            with _open_channel(address, ca_file, server_timeout) as channel:
                for request in FlowerServiceStub(channel).Join(iter(replies.get, None)):
                    has_received_request = True
                    if request.HasField("reconnect_ins"):
                        break
                    replies.put(_handle_request(request, handler))
            return
        except grpc.RpcError as error:
            details = error.details()
            if has_received_request and ("ping timeout" in details or "keepalive" in details):
                raise InputError(
                    f"The server at {address} has not answered for {server_timeout:g} s: it is "
                    "frozen, or the network is down. This branch has stored nothing."
                ) from None
            if has_received_request:
                raise InputError(f"The server at {address} ended: {details}") from None
            if time.monotonic() > deadline:
                raise InputError(f"Cannot reach {address}: {details}") from None
            time.sleep(1)
        finally:
            replies.put(None)  # Ends the thread in which gRPC reads the replies.


def _open_channel(address: str, ca_file: Path | None, server_timeout: float) -> grpc.Channel:
    ping_interval_ms = round(server_timeout * 1000 / 4)
    options = _COMMON_OPTIONS | {
        "grpc.keepalive_time_ms": ping_interval_ms,
        "grpc.keepalive_timeout_ms": 3 * ping_interval_ms,
        "grpc.http2.ping_timeout_ms": 3 * ping_interval_ms,
        "grpc.enable_http_proxy": int(not _is_loopback(address)),
    }
    if ca_file:
        credentials = grpc.ssl_channel_credentials(ca_file.read_bytes())
        return grpc.secure_channel(address, credentials, list(options.items()))
    return grpc.insecure_channel(address, list(options.items()))


def _handle_request(request: ServerMessage, handler: RequestHandler) -> ClientMessage:
    instruction = serde.fit_ins_from_proto(request.fit_ins)
    task, body = str(instruction.config["task"]), str(instruction.config["body"])
    message, arrays = handler(task, body, parameters_to_ndarrays(instruction.parameters))
    parameters = ndarrays_to_parameters(arrays)
    result = FitRes(Status(Code.OK, ""), parameters, 0, {"body": message.model_dump_json()})
    return ClientMessage(fit_res=serde.fit_res_to_proto(result))


def _require_tls_and_secret(address: str, has_tls: bool, options: str) -> None:
    if _is_loopback(address):
        return
    if not has_tls:
        raise InputError(f"{address} is not loopback, so it needs TLS. Give {options}.")
    if len(get_secret()) < MIN_SECRET_LENGTH:
        raise InputError(
            f"{address} is not loopback, so branches must authenticate. Set "
            f"{SECRET_VARIABLE} to the same {MIN_SECRET_LENGTH} or more characters at every site."
        )


def _is_loopback(address: str) -> bool:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65_535:
        raise InputError(f"'{address}' is not an address. Write it as HOST:PORT.")
    return is_loopback(host.strip("[]"))
