"""A Kafka source never reports a failure as caught up, and never skips messages silently."""

import time
from contextlib import ExitStack, closing

import pytest

pytest.importorskip("confluent_kafka")

from confluent_kafka import KafkaError

from churnviz.errors import InputError
from churnviz.streaming import kafka_watcher
from churnviz.streaming.kafka_source import KafkaSource
from tests.streaming.mock_kafka import FETCH_API_KEY, OFFSET_COMMIT_API_KEY, TOPIC

pytestmark = pytest.mark.usefixtures("short_kafka_timeouts")


def create_exits(client_ids):
    return [b'{"type": "exit", "client_id": %d, "time": "2026-01-02"}' % i for i in client_ids]


class SourceReader:
    """Accumulates the batches of a source, as the journal does."""

    def __init__(self, source, position):
        self.source, self.position = source, dict(position)
        self.client_ids, self.batches = [], []
        source.restore_position(dict(position))

    def poll_until(self, predicate):
        deadline = time.monotonic() + 30
        while True:
            self.batches.append(batch := self.source.poll_batch(0.005))
            self.client_ids += [int(event["client_id"]) for event in batch.events]
            self.position |= batch.position
            assert not (batch.is_caught_up and (batch.problem or batch.backlog))
            assert not batch.malformed
            if predicate(batch):
                return batch
            assert time.monotonic() < deadline, batch

    def read_clients(self, expected_ids):
        self.poll_until(lambda b: b.is_caught_up and len(self.client_ids) >= len(expected_ids))
        assert sorted(self.client_ids) == list(expected_ids)

    def wait_for_problem(self, text):
        return self.poll_until(lambda batch: text in (batch.problem or ""))

    def get_losses(self):
        descriptions = [text for batch in self.batches for text in batch.data_losses]
        return sum(batch.lost_count for batch in self.batches), descriptions


@pytest.fixture
def open_reader(kafka):
    with ExitStack() as stack:

        def open_source(position=(), accept_data_loss=False):
            settings = {"fetch.error.backoff.ms": "20", "reconnect.backoff.max.ms": "100"}
            source = KafkaSource(kafka.address, [TOPIC], settings, accept_data_loss)
            return SourceReader(stack.enter_context(closing(source)), position)

        yield open_source


@pytest.fixture
def reader(kafka, open_reader):
    """A reader that has read clients 0 to 8, three from each partition."""
    kafka.send_messages(create_exits(range(9)))
    (reader := open_reader()).read_clients(range(9))
    return reader


@pytest.mark.parametrize(
    ("error_code", "expected_problem"),
    [
        (KafkaError.TOPIC_AUTHORIZATION_FAILED, "authorization failed"),
        (KafkaError.NOT_LEADER_FOR_PARTITION, "refuses fetches"),  # The client retries silently.
    ],
)
def test_refused_fetches_are_a_problem_until_they_succeed(
    kafka, reader, error_code, expected_problem
):
    kafka.refuse_requests(FETCH_API_KEY, error_code)
    kafka.send_messages(create_exits(range(9, 12)))
    reader.wait_for_problem(expected_problem)
    reader.poll_until(lambda batch: batch.backlog == 3)
    deadline = time.monotonic() + 0.2
    assert reader.poll_until(lambda b: not b.problem or time.monotonic() > deadline).problem
    kafka.accept_requests(FETCH_API_KEY)
    reader.read_clients(range(12))


def test_a_partition_without_a_leader_is_a_problem_and_the_others_are_read(kafka, open_reader):
    kafka.allow_leaderless_fetches()
    kafka.send_messages(create_exits(range(9)))
    (reader := open_reader()).read_clients(range(9))
    kafka.set_leader(0, -1)
    reader.wait_for_problem("events/0, which has no leader")
    kafka.send_messages(create_exits([9]), partition=1)
    assert not reader.poll_until(lambda batch: batch.events).is_caught_up
    kafka.set_leader(0, 2)
    kafka.send_messages(create_exits([10]), partition=0)
    reader.read_clients(range(11))


def test_brokers_that_are_down_are_a_problem_until_they_return(kafka, reader):
    kafka.set_broker_state(-1, is_up=False)
    reader.wait_for_problem("Waiting for the broker")
    kafka.set_broker_state(-1, is_up=True)
    kafka.send_messages(create_exits([9]))
    reader.read_clients(range(10))


@pytest.mark.parametrize("is_down", [True, False], ids=["down", "frozen"])
def test_an_unresponsive_broker_delays_neither_polls_nor_closing(
    kafka, reader, is_down, monkeypatch
):
    monkeypatch.setattr(kafka_watcher, "REQUEST_TIMEOUT_SECONDS", 10)
    kafka.set_broker_state(-1, is_up=False) if is_down else kafka.set_response_delay(60_000)
    start = time.monotonic()
    reader.poll_until(lambda batch: time.monotonic() > start + 0.2)
    reader.source.close()
    assert time.monotonic() < start + 5


def test_offsets_are_committed_on_close(kafka, open_reader, monkeypatch):
    monkeypatch.setattr(kafka_watcher, "POLL_INTERVAL_SECONDS", 600)
    monkeypatch.setattr(kafka_watcher, "CLOSE_TIMEOUT_SECONDS", 30)
    kafka.send_messages(create_exits(range(7)))
    (reader := open_reader()).read_clients(range(7))
    reader.source.close()
    assert kafka.read_committed_offsets() == [3, 2, 2]


@pytest.mark.slow
def test_a_refused_commit_is_only_a_warning(kafka, reader):
    kafka.refuse_requests(OFFSET_COMMIT_API_KEY, KafkaError.GROUP_AUTHORIZATION_FAILED)
    kafka.send_messages(create_exits([9]))
    batch = reader.poll_until(lambda batch: batch.warning and batch.is_caught_up)
    assert "Group authorization failed" in batch.warning
    kafka.accept_requests(OFFSET_COMMIT_API_KEY)
    reader.poll_until(lambda batch: batch.is_caught_up and not batch.warning)


def test_a_tombstone_is_counted_and_not_malformed(kafka, reader):
    kafka.send_messages([None, *create_exits([9])], partition=0)
    reader.read_clients(range(10))
    assert sum(batch.tombstone_count for batch in reader.batches) == 1
    assert reader.position["events/0"] == 5


def test_unread_messages_that_retention_deletes_stop_the_source(kafka, reader, open_reader):
    kafka.refuse_requests(FETCH_API_KEY, KafkaError.NOT_LEADER_FOR_PARTITION)
    kafka.send_messages(create_exits(range(100, 110)), partition=0)
    kafka.send_messages(create_exits(range(9, 12)), partition=0)
    kafka.delete_messages(0, before_offset=13)
    kafka.delete_messages(1, before_offset=3)  # These were read.
    kafka.accept_requests(FETCH_API_KEY)
    expected = "The broker deleted 10 unread messages: offsets 3 to 12 of events/0."
    with pytest.raises(InputError, match=f"^{expected} The stream has stopped"):
        reader.read_clients(range(12))
    with pytest.raises(InputError, match=expected):
        open_reader(reader.position).read_clients(range(9, 12))
    (resumed := open_reader(reader.position, accept_data_loss=True)).read_clients(range(9, 12))
    assert resumed.get_losses() == (10, [expected])
    open_reader(resumed.position).read_clients([])


@pytest.mark.parametrize(
    ("message_count", "has_topic_ids", "expected_cause"),
    [
        pytest.param(3, False, "ends at offset 1, but was read up to 3", marks=pytest.mark.slow),
        (30, False, "offset 2 of events/. now holds another message"),
        (30, True, "was deleted and created again"),
    ],
)
def test_a_recreated_topic_is_not_resumed_at_the_old_offsets(
    kafka, open_reader, message_count, has_topic_ids, expected_cause
):
    if has_topic_ids:
        kafka.set_controller(1)
    kafka.send_messages(create_exits(range(9)))
    (reader := open_reader()).read_clients(range(9))
    reader.source.close()
    kafka.recreate_topic()
    kafka.send_messages(create_exits(new_ids := range(100, 100 + message_count)))
    expected = f"{expected_cause}. It now holds {message_count} messages.* cannot be counted"
    with pytest.raises(InputError, match=expected):
        open_reader(reader.position).read_clients(new_ids)
    (resumed := open_reader(reader.position, accept_data_loss=True)).read_clients(new_ids)
    assert len(resumed.get_losses()[1]) == 1
    open_reader(resumed.position).read_clients([])


@pytest.mark.parametrize("has_topic_ids", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_topic_that_is_recreated_during_a_run_is_read_again(kafka, open_reader, has_topic_ids):
    if has_topic_ids:
        kafka.set_controller(1)
    kafka.send_messages(create_exits(range(9)))
    (reader := open_reader(accept_data_loss=True)).read_clients(range(9))
    kafka.recreate_topic()
    reader.poll_until(lambda batch: batch.data_losses)
    kafka.send_messages(create_exits(range(9, 30)))
    reader.read_clients(range(30))
    assert len(reader.get_losses()[1]) == 1


def test_a_position_without_fingerprints_is_resumed(kafka, open_reader):
    """Release 0.1.0 stored only the offsets."""
    kafka.send_messages(create_exits(range(9)))
    open_reader({f"events/{index}": 2 for index in range(3)}).read_clients(range(6, 9))
