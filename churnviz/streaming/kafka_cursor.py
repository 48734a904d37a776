"""The read position in one Kafka partition, and whether that partition delivers its messages."""

import time
from typing import Any

from churnviz.streaming.events import compute_key

STALL_TIMEOUT_SECONDS = 5
"""The client retries some refused fetches for ever, without an error."""


class PartitionCursor:
    def __init__(self, name: str, position: dict[str, Any]) -> None:
        self.name = name
        self.offset: int | None = position.get(name)
        """The next offset to read, or None for the oldest that the broker holds."""
        self.fingerprint: list[Any] | None = position.get(f"{name}/last")
        """The offset and hash of the last message read. Each assignment reads it again."""
        self.end_offset = 0
        self.is_assigned = self.is_at_end = False
        self.is_verified = False
        """Whether the partition has continued at `offset` since it was last assigned."""
        self.released_at = 0.0
        self.error: str | None = None
        self.active_at = time.monotonic()

    @property
    def backlog(self) -> int:
        return 0 if self.offset is None else max(self.end_offset - self.offset, 0)

    @property
    def is_caught_up(self) -> bool:
        return self.is_at_end and not self.backlog

    def get_position(self) -> dict[str, Any]:
        return {self.name: self.offset, f"{self.name}/last": self.fingerprint}

    def get_problem(self) -> str | None:
        if self.error:
            return f"Cannot read {self.name}. {self.error}"
        if time.monotonic() > self.active_at + STALL_TIMEOUT_SECONDS:
            return f"Cannot read {self.name}. Its broker refuses fetches, or does not answer them."
        return None

    def record_progress(self, offset: int, is_at_end: bool) -> None:
        self.offset, self.is_at_end, self.is_verified = offset, is_at_end, True
        self.error, self.active_at = None, time.monotonic()


def compute_fingerprint(message: Any) -> list[Any]:
    """Return the offset of `message`, and a hash of its timestamp and value."""
    digest = compute_key([message.timestamp()[1], (message.value() or b"").hex()])
    return [message.offset(), digest.hex()]
