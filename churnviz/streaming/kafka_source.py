"""An event source that reads JSON messages from every partition of the given Kafka topics.

It joins no consumer group: the authoritative offsets are in the journal, saved with the events.
They are also committed to the broker, for lag monitoring.
"""

import logging
import time
from pathlib import Path
from typing import Any

lazy import confluent_kafka

from churnviz.errors import InputError
from churnviz.formatting import format_quantity
from churnviz.streaming.events import MAX_BATCH_SIZE, EventBatch
from churnviz.streaming.kafka_cursor import PartitionCursor, compute_fingerprint
from churnviz.streaming.kafka_watcher import KafkaWatcher, Partition, TopicSnapshot

_DEFAULT_CONFIG = {"group.id": "churnviz", "client.id": "churnviz", "fetch.wait.max.ms": "10"}
_FORCED_CONFIG = {
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",  # Any other value skips deleted messages without an error.
    "enable.auto.commit": False,
    "enable.metrics.push": False,
    "enable.partition.eof": True,
}


def read_properties(file: Path) -> dict[str, str]:
    """Parse the `name=value` lines of a Kafka properties file."""
    settings = {}
    for line_number, line in enumerate(file.read_text("utf-8-sig").splitlines(), start=1):
        name, equals, value = line.strip().partition("=")
        if name and not name.startswith(("#", "!")):
            if not equals:
                raise InputError(f"{file}, line {line_number}: write each setting as name=value.")
            settings[name.strip()] = value.strip()
    return settings


class KafkaSource:
    """Unless `accept_data_loss`, `poll_batch` raises InputError when unread messages are gone."""

    def __init__(
        self,
        brokers: str,
        topics: list[str],
        settings: dict[str, str],
        accept_data_loss: bool = False,
    ) -> None:
        self.label, self._accept_data_loss = f"Kafka: {', '.join(topics)}", accept_data_loss
        config: dict[str, Any] = _DEFAULT_CONFIG | settings | _FORCED_CONFIG
        config["bootstrap.servers"] = brokers
        config["logger"] = logging.Logger("kafka", logging.CRITICAL + 1)  # Errors go to `error_cb`.
        self._position: dict[str, Any] = {}
        self._cursors: dict[Partition, PartitionCursor] = {}
        self._snapshot: TopicSnapshot | None = None
        self._disconnected_at, self._is_queue_drained = 0.0, True
        try:
            self._consumer = confluent_kafka.Consumer(config | {"error_cb": self._record_error})
            self._watcher = KafkaWatcher(config, topics)
        except ImportError:
            raise InputError("--kafka needs churnviz installed with its [kafka] extra.") from None
        except confluent_kafka.KafkaException as error:
            raise InputError(f"The Kafka settings were refused: {error.args[0].str()}") from None

    def restore_position(self, position: dict[str, Any]) -> None:
        self._position = position

    def poll_batch(self, timeout: float) -> EventBatch:
        batch, snapshot = EventBatch(), self._watcher.snapshot
        if snapshot and snapshot is not self._snapshot:
            self._publish_offsets()  # The earlier batches are in the journal by now.
            self._apply_snapshot(snapshot, batch)
        messages = self._consumer.consume(MAX_BATCH_SIZE, timeout)
        self._is_queue_drained = len(messages) < MAX_BATCH_SIZE
        self._read_messages(messages, batch)
        if batch.data_losses and not self._accept_data_loss:
            raise InputError(
                f"{' '.join(batch.data_losses)} The stream has stopped, because clients whose "
                "events are missing would look inactive. Score a new export and stream into that "
                "run, or add --accept-data-loss to continue from the oldest message that is left."
            )
        cursors, now = self._cursors.values(), time.monotonic()
        for cursor in cursors:
            # After a full batch, a partition's messages may be queued behind those of the others.
            if cursor.is_caught_up or not self._is_queue_drained:
                cursor.active_at = now
            if cursor.offset != self._position.get(cursor.name) or batch.data_losses:
                batch.position |= cursor.get_position()
        self._position |= batch.position
        problems = [snapshot.problem if snapshot else None]
        problems += [cursor.get_problem() for cursor in cursors]
        batch.problem = next(filter(None, problems), None)
        batch.warning = None if batch.problem else self._watcher.commit_problem
        batch.backlog = sum(cursor.backlog for cursor in cursors)
        is_connected = snapshot is not None and snapshot.started_at > self._disconnected_at
        is_drained = bool(cursors) and all(cursor.is_caught_up for cursor in cursors)
        batch.is_caught_up = is_connected and is_drained and not batch.problem
        return batch

    def close(self) -> None:
        self._publish_offsets()
        self._watcher.close()
        self._consumer.close()  # It would wait for its pending commits, but it never commits.

    def _apply_snapshot(self, snapshot: TopicSnapshot, batch: EventBatch) -> None:
        """Check each partition against the offsets that it holds, and assign it if it is not."""
        self._snapshot = snapshot
        if not snapshot.problem:
            for partition in self._cursors.keys() - snapshot.offset_ranges.keys():
                self._release_partition(partition)  # Its topic was recreated with fewer.
                batch.position |= dict.fromkeys(self._cursors.pop(partition).get_position())
        for partition in snapshot.offset_ranges.keys() - self._cursors.keys():
            name = "{}/{}".format(*partition)
            self._cursors[partition] = PartitionCursor(name, self._position | batch.position)
        for topic, topic_id in snapshot.topic_ids.items():
            if topic_id != (known_id := self._position.get(key := f"{topic}/id")):
                if known_id:
                    self._restart_topic(topic, "was deleted and created again", batch)
                batch.position[key] = topic_id
        deleted_ranges = {}
        for partition, offsets in sorted(snapshot.offset_ranges.items()):
            cursor = self._cursors[partition]
            if cursor.is_assigned and offsets.stop < cursor.end_offset:
                self._release_partition(partition)
            # A deleted message may still be in the consumer's queue.
            can_be_queued = cursor.is_assigned and not self._is_queue_drained
            if cursor.offset is not None and cursor.offset < offsets.start and not can_be_queued:
                self._release_partition(partition)
                deleted_ranges[cursor.name] = range(cursor.offset, offsets.start)
                cursor.offset, cursor.released_at = offsets.start, 0  # Assign it at once.
            # A snapshot from before the release may lack messages that were read.
            if not cursor.is_assigned and cursor.released_at < snapshot.started_at:
                self._assign_partition(partition, offsets, batch)
            if cursor.is_assigned:
                cursor.end_offset = offsets.stop
        if deleted_ranges:
            _report_deleted_offsets(deleted_ranges, batch)

    def _assign_partition(self, partition: Partition, offsets: range, batch: EventBatch) -> None:
        cursor = self._cursors[partition]
        if cursor.offset is None:
            cursor.offset = offsets.start
        if cursor.offset > offsets.stop:
            cause = (
                f"was recreated or truncated: {cursor.name} ends at offset {offsets.stop:,}, but "
                f"was read up to {cursor.offset:,}"
            )
            self._restart_topic(partition[0], cause, batch)
            return
        last_offset = cursor.fingerprint[0] if cursor.fingerprint else -1
        start = last_offset if last_offset in offsets else cursor.offset
        self._consumer.incremental_assign([confluent_kafka.TopicPartition(*partition, start)])
        cursor.is_assigned, cursor.is_verified = True, False

    def _release_partition(self, partition: Partition) -> None:
        """Stop reading `partition` until a later snapshot assigns it again."""
        cursor = self._cursors[partition]
        if cursor.is_assigned:
            self._consumer.incremental_unassign([confluent_kafka.TopicPartition(*partition)])
        cursor.is_assigned = cursor.is_at_end = False
        cursor.released_at = cursor.active_at = time.monotonic()

    def _read_messages(self, messages: list[Any], batch: EventBatch) -> None:
        last_messages = {}
        for message in messages:
            partition = message.topic(), message.partition()
            cursor, error, offset = self._cursors.get(partition), message.error(), message.offset()
            if cursor is None or cursor.offset is None or not cursor.is_assigned:
                continue  # An error of a whole topic is also in the watcher's snapshot.
            if error is None and offset >= cursor.offset:
                _add_message(batch, message, f"{cursor.name}, offset {offset}")
                cursor.record_progress(offset + 1, is_at_end=False)
                last_messages[cursor] = message
            elif error is None:
                if compute_fingerprint(message) != cursor.fingerprint:
                    cause = (
                        f"was recreated or truncated: offset {offset:,} of {cursor.name} now "
                        "holds another message"
                    )
                    self._restart_topic(partition[0], cause, batch)
            elif error.code() == confluent_kafka.KafkaError._PARTITION_EOF:
                # The end can be past the last message, since transaction markers have offsets.
                cursor.record_progress(max(offset, cursor.offset), is_at_end=True)
            else:
                cursor.error = error.str()
                self._release_partition(partition)
        for cursor, message in last_messages.items():
            if cursor.offset is not None:
                cursor.fingerprint = compute_fingerprint(message)

    def _restart_topic(self, topic: str, cause: str, batch: EventBatch) -> None:
        """Read `topic` from its oldest offsets. A message that is still in place counts once."""
        assert self._snapshot
        cursors = {key: cursor for key, cursor in self._cursors.items() if key[0] == topic}
        unread_count = sum(cursor.backlog for cursor in cursors.values() if cursor.is_verified)
        held_count = sum(len(self._snapshot.offset_ranges.get(key, ())) for key in cursors)
        batch.lost_count += unread_count
        batch.data_losses.append(
            f"The topic {topic} {cause}. It now holds {format_quantity(held_count, 'message')}. "
            "Any unread messages that it held before are lost"
            + (f": at least {unread_count:,}." if unread_count else ", and cannot be counted.")
        )
        batch.position |= {key: None for key in self._position if key.startswith(f"{topic}/")}
        if topic_id := self._snapshot.topic_ids.get(topic):
            batch.position[f"{topic}/id"] = topic_id
        for partition, cursor in cursors.items():
            self._release_partition(partition)
            cursor.offset, cursor.fingerprint, cursor.end_offset = None, None, 0

    def _publish_offsets(self) -> None:
        offsets = {key: self._position.get(cursor.name) for key, cursor in self._cursors.items()}
        self._watcher.offsets = {key: value for key, value in offsets.items() if value is not None}

    def _record_error(self, error: Any) -> None:
        if error.code() == confluent_kafka.KafkaError._ALL_BROKERS_DOWN:
            self._disconnected_at = time.monotonic()


def _report_deleted_offsets(deleted_ranges: dict[str, range], batch: EventBatch) -> None:
    lost_count = sum(map(len, deleted_ranges.values()))
    name, offsets = next(iter(deleted_ranges.items()))
    location = f"offsets {offsets[0]:,} to {offsets[-1]:,} of {name}"
    if other_count := len(deleted_ranges) - 1:
        location += f", and the rest in {format_quantity(other_count, 'other partition')}"
    batch.lost_count += lost_count
    batch.data_losses.append(
        f"The broker deleted {format_quantity(lost_count, 'unread message')}: {location}."
    )


def _add_message(batch: EventBatch, message: Any, origin: str) -> None:
    if message.value() is None:
        batch.tombstone_count += 1
        return
    timestamp_ms = message.timestamp()[1]
    arrival_time = timestamp_ms / 1000 if timestamp_ms > 0 else time.time()
    batch.add_message(message.value(), origin, arrival_time, scope=origin)
