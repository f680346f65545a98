"""Plain reading and writing of topics, for commands and the client."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, Self

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from slatewise.errors import SlatewiseError
from slatewise.events.codec import Codec
from slatewise.events.types import Candidates, Interaction, Item, User
from slatewise.settings import Settings
from slatewise.streams.cluster import Cluster, kafka_errors
from slatewise.streams.internal import catalog_key

Input = Item | User | Candidates | Interaction

_SILENT_POLLS = 60


class Writer:
    """Sends in the background. A failure is raised by a later call, or on leaving the `with` block."""

    def __init__(self, settings: Settings, cluster: Cluster, **options: Any) -> None:
        self._topics, self._codec = settings.topics, Codec(settings.kafka.encoding)
        self._failure: str | None = None
        with kafka_errors():
            # Repeats do no harm, and an idempotent producer would refuse everything after one failure.
            # With one request in flight, a retry keeps its place in the order.
            self.producer = KafkaProducer(
                **cluster.blocking_options,
                enable_idempotence=False,
                max_in_flight_requests_per_connection=1,
                batch_size=256 * 1024,
                **options,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self.flush()
        finally:
            self.producer.close(timeout=1)

    def send_event(self, event: Input, headers: Sequence[tuple[str, bytes | None]] = ()) -> int:
        """Send an event to its topic, and give its size."""
        if isinstance(event, Item | User):
            topic, key, value = self._topics.catalog, catalog_key(event), self._codec.encode_catalog(event)
        else:
            topic = self._topics.candidates if isinstance(event, Candidates) else self._topics.interactions
            key, value = event.request_id.encode(), self._codec.encode(event)
        self.send(topic, key, value, headers)
        return len(value)

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Sequence[tuple[str, bytes | None]] = (),
        partition: int | None = None,
    ) -> None:
        filled = [(name, text or b"") for name, text in headers]  # kafka-python takes no null header
        with kafka_errors():
            self.producer.send(topic, value, key, filled, partition).add_errback(self._failed, topic)
        self._check()

    def flush(self) -> None:
        with kafka_errors():
            self.producer.flush()
        self._check()

    def _failed(self, topic: str, error: Exception) -> None:
        self._failure = f"Kafka did not take a record for {topic}: {error}"

    def _check(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise SlatewiseError(failure)


def open_consumer(cluster: Cluster, **options: Any) -> KafkaConsumer:
    return KafkaConsumer(
        **cluster.blocking_options,
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        fetch_max_wait_ms=10 if cluster.in_memory else 100,
        max_poll_records=5000,
        **options,
    )


def partitions_of(consumer: KafkaConsumer, topic: str) -> list[TopicPartition]:
    if numbers := consumer.partitions_for_topic(topic):
        return [TopicPartition(topic, number) for number in sorted(numbers)]
    raise SlatewiseError(f"Kafka lacks the topic {topic}: run `slatewise topics` to create it")


def read_topic(cluster: Cluster, topic: str) -> Iterator[ConsumerRecord]:
    """Every committed record that the topic holds now."""
    with kafka_errors(), closing(open_consumer(cluster)) as consumer:
        partitions = partitions_of(consumer, topic)
        consumer.assign(partitions)
        ends, silent = consumer.end_offsets(partitions), 0
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            batches = consumer.poll(500)
            for partition, records in batches.items():
                yield from (record for record in records if record.offset < ends[partition])
            silent = 0 if batches else silent + 1
            if silent > _SILENT_POLLS:
                raise SlatewiseError(f"Kafka stopped answering before the end of {topic}")
