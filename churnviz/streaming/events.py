"""Stream event types, event batches and the validation of JSON messages."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired, Protocol, TypedDict

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, TypeAdapter
from pydantic_core import ValidationError, to_json

from churnviz.data.ingest.columns import split_product_list
from churnviz.data.input_tables import MAX_ID_LENGTH
from churnviz.data.timestamps import ALWAYS, DAY

Event = dict[str, Any]
"""The fields of one of the messages below, with times in seconds."""

ADDITIVE_EVENT_TYPES = ("transaction", "link")
"""Each of these must count exactly once. The other event types are idempotent."""
MAX_BATCH_SIZE = 2_000
MAX_CLOCK_JUMP = 14 * DAY
"""A longer gap is a wrong date or missing data. Crossing it would make every client inactive."""


@dataclass
class EventBatch:
    """The result of one poll of a source."""

    events: list[Event] = field(default_factory=list)
    keys: list[bytes | None] = field(default_factory=list)
    """The deduplication key of each event."""
    arrival_times: list[float] = field(default_factory=list)
    """The wall-clock time at which each event reached the source."""
    malformed: list[tuple[str, str, str]] = field(default_factory=list)
    """The origin, reason and content of each rejected message."""
    position: dict[str, Any] = field(default_factory=dict)
    """The entries of the source's position that changed."""
    is_caught_up: bool = True
    watermark: int = ALWAYS
    """The event time that the source has reached, with or without events."""
    problem: str | None = None
    """Why the source, or a part of it, cannot be read."""
    warning: str | None = None
    """A fault that does not affect events."""
    backlog: int = 0
    """The number of messages known to be waiting at the source."""
    tombstone_count: int = 0
    data_losses: list[str] = field(default_factory=list)
    """A description of each loss of unread messages."""
    lost_count: int = 0
    """The number of those messages, as far as it is known."""
    superseded_origins: list[str] = field(default_factory=list)
    """The origins that were read again, whose earlier rejections no longer hold."""
    _occurrences: Counter[tuple[bytes, str]] = field(default_factory=Counter)

    def compute_row_key(self, event: Event, scope: str) -> bytes:
        """Return a key that differs between equal events of this batch, and between scopes."""
        content = compute_key(event)
        self._occurrences[content, scope] += 1
        return compute_key([content.hex(), self._occurrences[content, scope], scope])

    def add_event(self, event: Event, key: bytes | None, arrival_time: float) -> None:
        self.events.append(event)
        self.keys.append(key)
        self.arrival_times.append(arrival_time)

    def add_message(
        self, content: bytes, origin: str, arrival_time: float, scope: str = ""
    ) -> None:
        """Without an `event_id`, an event can repeat only one of another batch in `scope`."""
        try:
            event = _EVENT_ADAPTER.validate_json(content)
        except ValidationError as error:
            reason = _format_validation_error(error)
            self.malformed.append((origin, reason, content.decode(errors="replace")))
            return
        event.setdefault("time", ALWAYS)
        if event_id := event.pop("event_id", None):
            key = compute_key([event["type"], event_id])
        elif event["type"] in ADDITIVE_EVENT_TYPES:
            key = self.compute_row_key(event, scope)
        else:
            key = compute_key(event)
        self.add_event(event, key if event["time"] > ALWAYS else None, arrival_time)


class EventSource(Protocol):
    label: str

    def restore_position(self, position: dict[str, Any]) -> None:
        """Continue after `position`, the merged positions of the batches already read."""

    def poll_batch(self, timeout: float) -> EventBatch:
        """Return the next events, blocking for at most about `timeout` seconds.

        Raise InputError if the stream must not continue.
        """

    def close(self) -> None: ...


def compute_key(identity: object) -> bytes:
    return hashlib.blake2b(to_json(identity), digest_size=16).digest()


def to_records(event_type: str | None, columns: dict[Any, Any]) -> list[Event]:
    """Convert `columns` (arrays or Series) to events of `event_type`, with None for NaN."""
    fields = {"type": event_type} if event_type else {}
    values = [[None if v != v else v for v in column.tolist()] for column in columns.values()]
    return [dict(zip(columns, row, strict=True), **fields) for row in zip(*values, strict=True)]


def get_node_ids(event: Event) -> tuple[str, ...]:
    """Return the ids of the clients or outsiders in `event`."""
    if event["type"] == "link":
        return event["source"], event["target"]
    return (event["client_id"],) if "client_id" in event else ()


def get_link_kind(event: Event) -> str:
    return (event.get("kind") or "link").lower()


def parse_product_list(value: object) -> object:
    return split_product_list(value) if isinstance(value, str) else value or []


def _to_epoch_seconds(timestamp: datetime) -> int:
    if not 1990 <= timestamp.year < 2100:
        raise ValueError("the year should be from 1990 to 2099")
    return int(timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp())


def _coerce_int_to_str(value: object) -> object:
    return str(value) if type(value) is int else value


EventTime = Annotated[datetime, AfterValidator(_to_epoch_seconds)]
EventText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_ID_LENGTH)]
EventId = Annotated[
    EventText, StringConstraints(pattern="^[^\\x00]+$"), BeforeValidator(_coerce_int_to_str)
]
FiniteNumber = Annotated[float, Field(allow_inf_nan=False, gt=-1e18, lt=1e18)]


class _BaseEvent(TypedDict):
    __pydantic_config__ = pydantic.ConfigDict(extra="ignore")  # type: ignore[misc]
    event_id: NotRequired[EventId | None]


class TransactionEvent(_BaseEvent):
    type: Literal["transaction"]
    client_id: EventId
    time: EventTime
    product_id: NotRequired[EventId | None]
    amount: NotRequired[FiniteNumber | None]
    automatic: NotRequired[bool | None]


class LinkEvent(_BaseEvent):
    type: Literal["link"]
    source: EventId
    target: EventId
    time: EventTime
    kind: NotRequired[EventText | None]
    weight: NotRequired[FiniteNumber | None]
    source_off_network: NotRequired[bool | None]
    target_off_network: NotRequired[bool | None]


class ExitEvent(_BaseEvent):
    type: Literal["exit"]
    client_id: EventId
    time: EventTime
    closed_at: NotRequired[EventTime | None]
    reason: NotRequired[EventText | None]


class ShockEvent(_BaseEvent):
    type: Literal["shock"]
    time: EventTime
    name: NotRequired[EventText | None]
    kind: NotRequired[EventText | None]
    size: NotRequired[FiniteNumber | None]
    products: NotRequired[Annotated[list[EventId], BeforeValidator(parse_product_list)]]


class ClientEvent(_BaseEvent):
    type: Literal["client"]
    client_id: EventId
    time: EventTime
    joined_at: NotRequired[EventTime | None]
    reopened: NotRequired[bool | None]
    do_not_contact: NotRequired[bool | None]
    attributes: NotRequired[dict[str, Any] | None]


class ProductEvent(_BaseEvent):
    type: Literal["product"]
    product_id: EventId
    apr: NotRequired[FiniteNumber | None]
    risk_level: NotRequired[FiniteNumber | None]
    liquidity: NotRequired[FiniteNumber | None]


_Message = TransactionEvent | LinkEvent | ExitEvent | ShockEvent | ClientEvent | ProductEvent
_EVENT_ADAPTER: TypeAdapter[Any] = TypeAdapter(Annotated[_Message, Field(discriminator="type")])


def _format_validation_error(error: ValidationError) -> str:
    detail = error.errors()[0]
    if detail["type"].startswith("union_tag"):
        return "type: should be transaction, link, exit, shock, client or product"
    location = ".".join(map(str, detail["loc"][1:]))
    return f"{location}{': ' if location else ''}{detail['msg'].removeprefix('Value error, ')}"
