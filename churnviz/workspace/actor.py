"""The actor: the person to whom the audit log, approvals and campaigns attribute an operation."""

import getpass
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ACTOR_VARIABLE = "CHURNVIZ_ACTOR"
"""The environment variable that passes the actor of a page to the job that it starts."""

_actor_override: ContextVar[str | None] = ContextVar("actor_override", default=None)
_actor_provider: Callable[[], str | None] | None = None


def get_actor() -> str:
    """Return the signed-in user of the calling page or job, or else the operating-system user."""
    return (
        _actor_override.get()
        or (_actor_provider and _actor_provider())
        or os.environ.get(ACTOR_VARIABLE)
        or get_os_user()
    )


def get_os_user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # A container's user may have no name.
        return "unknown"


def set_actor_provider(provider: Callable[[], str | None]) -> None:
    """Register `provider`, which returns the calling thread's signed-in user or None.

    A context variable cannot replace it: widget callbacks and fragments run outside the shell.
    """
    global _actor_provider
    _actor_provider = provider


@contextmanager
def override_actor(actor: str | None) -> Iterator[None]:
    """Make `get_actor` return `actor` inside the block, unless it is None."""
    token = _actor_override.set(actor or _actor_override.get())
    try:
        yield
    finally:
        _actor_override.reset(token)
