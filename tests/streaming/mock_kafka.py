"""librdkafka's mock cluster on loopback, with its fault injection called through ctypes."""

import ctypes
import time
from pathlib import Path

import confluent_kafka
import psutil

TOPIC = "events"
PARTITION_COUNT = 3
FETCH_API_KEY, OFFSET_COMMIT_API_KEY = 1, 8


def load_librdkafka():
    """Return the copy of the library that confluent-kafka has loaded."""
    paths = {Path(region.path) for region in psutil.Process().memory_maps()}
    library = ctypes.CDLL(next(path for path in paths if path.name.startswith("librdkafka")))
    for name in ("conf_new", "new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


class MockKafka:
    """Brokers 1 and 2, which share the partitions of `TOPIC`."""

    def __init__(self):
        self._library = library = load_librdkafka()
        config = ctypes.c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(config, b"log_level", b"0", None, ctypes.c_size_t(0))
        self._client = ctypes.c_void_p(library.rd_kafka_new(0, config, None, ctypes.c_size_t(0)))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._client, 2))
        self.address = self._call("cluster_bootstraps").decode()
        self._create_topic()

    def close(self):
        self._call("cluster_destroy")
        self._library.rd_kafka_destroy(self._client)

    def send_messages(self, messages, partition=None):
        """Produce `messages` to `partition`, or to every partition in turn."""
        producer = confluent_kafka.Producer({"bootstrap.servers": self.address, "log_level": 0})
        producer.list_topics(TOPIC, 30)
        for index, message in enumerate(messages):
            target = index % PARTITION_COUNT if partition is None else partition
            producer.produce(TOPIC, message, key=b"key", partition=target)
        assert producer.flush(60) == 0

    def read_committed_offsets(self):
        config = {"bootstrap.servers": self.address, "group.id": "churnviz", "log_level": 0}
        partitions = [confluent_kafka.TopicPartition(TOPIC, i) for i in range(PARTITION_COUNT)]
        with confluent_kafka.Consumer(config) as consumer:
            return [partition.offset for partition in consumer.committed(partitions, 30)]

    def refuse_requests(self, api_key, error_code, count=20_000):
        errors = (ctypes.c_int * count)(*[error_code] * count)
        self._call("push_request_errors_array", api_key, ctypes.c_size_t(count), errors)

    def accept_requests(self, api_key):
        self._call("clear_request_errors", api_key)

    def allow_leaderless_fetches(self):
        """Call this before a consumer connects: from version 12, such a fetch crashes the mock."""
        self._call("set_apiversion", FETCH_API_KEY, 0, 11)

    def set_leader(self, partition, broker_id):
        """A `broker_id` of -1 leaves `partition` without a leader."""
        assert self._call("partition_set_leader", TOPIC.encode(), partition, broker_id) == 0

    def set_controller(self, broker_id):
        """Without a controller, clients cannot read topic ids."""
        self._call("set_controller_id", broker_id)

    def set_broker_state(self, broker_id, is_up):
        """A `broker_id` of -1 means every broker."""
        assert self._call("broker_set_up" if is_up else "broker_set_down", broker_id) == 0

    def set_response_delay(self, milliseconds):
        assert self._call("broker_set_rtt", -1, milliseconds) == 0

    def delete_messages(self, partition, before_offset):
        offset = ctypes.c_int64(before_offset)
        assert self._call("partition_delete_records", TOPIC.encode(), partition, offset) == 0

    def recreate_topic(self):
        assert self._call("topic_delete", TOPIC.encode()) == 0
        self._create_topic()

    def _create_topic(self):
        self._call("topic_create", TOPIC.encode(), PARTITION_COUNT, 2)

    def _call(self, name, *arguments):
        time.sleep(0.01)  # The mock takes a second to notice a command right after another.
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)
