"""Forks workers from one process that has imported their libraries. For Linux only.

The standard `forkserver` start method does not fit: it reruns the user's script in each worker, and
its single server also serves the pools of that script.
"""

import atexit
import io
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from multiprocessing import context, forkserver, popen_forkserver, reduction, spawn, util
from typing import Any


def start_fork_server(modules: Sequence[str]) -> None:
    """Start importing `modules` in the background, unless this process already has a server."""
    server = _get_server(os.getpid())
    server.set_forkserver_preload(list(modules))
    server.ensure_running()


@cache
def _get_server(owner_pid: int) -> Any:
    server: Any = forkserver.ForkServer()

    @atexit.register
    def kill_server() -> None:
        # Otherwise it finishes its imports, and keeps this process's output pipes open meanwhile.
        if os.getpid() == owner_pid and server._forkserver_pid:
            with suppress(ProcessLookupError):
                os.kill(server._forkserver_pid, signal.SIGKILL)

    return server


class _Popen(popen_forkserver.Popen):
    _fds: list[int]

    def _launch(self, process: context.ForkServerProcess) -> None:
        settings = spawn.get_preparation_data(process.name)
        settings = {key: value for key, value in settings.items() if "init_main" not in key}
        buffer = io.BytesIO()
        context.set_spawning_popen(self)
        try:
            reduction.dump(settings, buffer)
            reduction.dump(process, buffer)
        finally:
            context.set_spawning_popen(None)
        self.sentinel, pipe = _get_server(os.getpid()).connect_to_new_process(self._fds)
        close_fds = util.close_fds  # type: ignore[attr-defined]
        self.finalizer = util.Finalize(self, close_fds, (pipe, self.sentinel))
        with open(pipe, "wb", closefd=False) as file:
            file.write(buffer.getbuffer())
        self.pid = forkserver.read_signed(self.sentinel)


class _Process(context.ForkServerProcess):
    _Popen = _Popen

    def __init__(self, env: dict[str, str], **arguments: Any) -> None:
        """loky passes `env`. The server's own environment may be outdated."""
        super().__init__(**arguments)
        self._environment = os.environ | env

    def run(self) -> None:
        os.environ.clear()
        os.environ.update(self._environment)
        super().run()


class ForkServerContext(context.ForkServerContext):
    """A `multiprocessing` context whose processes are forked by `start_fork_server`'s server."""

    Process = _Process
