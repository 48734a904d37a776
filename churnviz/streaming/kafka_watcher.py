"""A thread that reads the state of Kafka topics and commits offsets, with a client of its own.

confluent-kafka serializes all calls on a Consumer, so a slow request there would delay events.
"""

import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

lazy import confluent_kafka
lazy from confluent_kafka.admin import AdminClient, OffsetSpec

POLL_INTERVAL_SECONDS = 1
REQUEST_TIMEOUT_SECONDS = 3
CLOSE_TIMEOUT_SECONDS = 1

type Partition = tuple[str, int]
"""A topic and a partition index."""


@dataclass
class TopicSnapshot:
    started_at: float
    """The monotonic time before the first request."""
    offset_ranges: dict[Partition, range] = field(default_factory=dict)
    """The offsets that each reachable partition holds."""
    topic_ids: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    """The first reason why a topic or a partition cannot be read."""


class KafkaWatcher:
    """Other threads read `snapshot` and `commit_problem`, and replace `offsets`."""

    def __init__(self, config: dict[str, Any], topics: list[str]) -> None:
        self.snapshot: TopicSnapshot | None = None
        self.commit_problem: str | None = None
        self.offsets: dict[Partition, int] = {}
        self._topics, self._group_id, self._connection_error = topics, config["group.id"], ""
        isolation_level = config.get("isolation.level", "read_committed")
        self._isolation_level = confluent_kafka.IsolationLevel[isolation_level.upper()]
        admin_config: dict[str, Any] = config | {"error_cb": self._record_error}
        self._admin = AdminClient(admin_config)
        self._commit_lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._watch_topics, daemon=True).start()

    def close(self) -> None:
        """Commit `offsets`. Do not join the thread, which may be in a request."""
        self._closed.set()
        self._commit_offsets(CLOSE_TIMEOUT_SECONDS)

    def _watch_topics(self) -> None:
        committed_offsets = self.offsets
        while not self._closed.is_set():
            snapshot = TopicSnapshot(time.monotonic())
            try:
                for topic in self._topics:
                    self._read_topic(topic, snapshot)
            except Exception as error:  # If this thread ended, the last snapshot would stand.
                self._admin.poll(0)  # Calls `_record_error`.
                cause = self._connection_error or _describe_error(error)
                snapshot.problem = f"Waiting for the broker. {cause}"
            else:
                self._admin.poll(0)
                self._connection_error = ""
            self.snapshot = snapshot
            if snapshot.offset_ranges and (offsets := self.offsets) != committed_offsets:
                self._commit_offsets(REQUEST_TIMEOUT_SECONDS)
                committed_offsets = {} if self.commit_problem else offsets
            self._closed.wait(POLL_INTERVAL_SECONDS)

    def _read_topic(self, topic: str, snapshot: TopicSnapshot) -> None:
        cluster = self._admin.list_topics(topic, REQUEST_TIMEOUT_SECONDS)
        metadata, problems = cluster.topics[topic], []
        if metadata.error:
            problems.append(f"Waiting for the topic {topic}. {metadata.error.str()}")
        indexes = []
        for index, partition in sorted(metadata.partitions.items()):
            if partition.leader < 0:
                problems.append(f"Waiting for {topic}/{index}, which has no leader.")
            else:
                indexes.append(index)
        if indexes and cluster.controller_id in cluster.brokers:  # DescribeTopics needs it.
            snapshot.topic_ids |= self._read_topic_id(topic)
        starts = self._request_offsets(topic, indexes, OffsetSpec.earliest())
        ends = self._request_offsets(topic, indexes, OffsetSpec.latest())
        for index in indexes:
            try:
                offsets = range(starts[index].result().offset, ends[index].result().offset)
                snapshot.offset_ranges[topic, index] = offsets
            except confluent_kafka.KafkaException as error:
                problems.append(f"Waiting for {topic}/{index}. {_describe_error(error)}")
        snapshot.problem = snapshot.problem or next(iter(problems), None)

    def _read_topic_id(self, topic: str) -> dict[str, str]:
        """Map `topic` to its id, or return {} if it has none, as before Kafka 2.8."""
        collection = confluent_kafka.TopicCollection([topic])
        futures = self._admin.describe_topics(collection, request_timeout=REQUEST_TIMEOUT_SECONDS)
        with suppress(confluent_kafka.KafkaException):
            topic_id = futures[topic].result().topic_id
            if topic_id.get_most_significant_bits() or topic_id.get_least_significant_bits():
                return {topic: str(topic_id)}
        return {}

    def _request_offsets(self, topic: str, indexes: list[int], spec: Any) -> dict[int, Future]:
        if not indexes:
            return {}
        futures = self._admin.list_offsets(
            {confluent_kafka.TopicPartition(topic, index): spec for index in indexes},
            isolation_level=self._isolation_level,
            request_timeout=REQUEST_TIMEOUT_SECONDS,
        )
        return {partition.partition: future for partition, future in futures.items()}

    def _commit_offsets(self, timeout: float) -> None:
        with self._commit_lock:  # So that older offsets are never sent after newer ones.
            offsets = [confluent_kafka.TopicPartition(*p, o) for p, o in self.offsets.items()]
            if not offsets:
                return
            request = confluent_kafka.ConsumerGroupTopicPartitions(self._group_id, offsets)
            futures = self._admin.alter_consumer_group_offsets([request], request_timeout=timeout)
        try:
            for partition in futures[self._group_id].result(timeout).topic_partitions:
                if partition.error:
                    raise confluent_kafka.KafkaException(partition.error)
            self.commit_problem = None
        except (confluent_kafka.KafkaException, TimeoutError) as error:
            self.commit_problem = (
                f"Offsets were not committed to the group {self._group_id}, so lag monitors are "
                f"out of date. No event is affected. {_describe_error(error)}"
            )

    def _record_error(self, error: Any) -> None:
        if error.code() != confluent_kafka.KafkaError._ALL_BROKERS_DOWN:
            # Keep the first, without its duration: the terminal prints every change.
            self._connection_error = self._connection_error or error.str().partition(" (after ")[0]


def _describe_error(error: Exception) -> str:
    if isinstance(error, confluent_kafka.KafkaException):
        return str(error.args[0].str())
    return "The request timed out." if isinstance(error, TimeoutError) else repr(error)
