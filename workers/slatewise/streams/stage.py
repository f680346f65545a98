"""What a worker's stage is given, and what it owes: the part of a worker that knows no Kafka client."""

import logging
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias, TypeVar

from aiokafka.structs import ConsumerRecord, OffsetAndMetadata, TopicPartition

from slatewise.errors import BadEvent, Unavailable
from slatewise.events.codec import Codec
from slatewise.events.types import DeadLetter, Event
from slatewise.settings import Settings
from slatewise.streams.cluster import MAX_SENT_BYTES
from slatewise.telemetry import DEAD_LETTERS

log = logging.getLogger(__name__)

Record: TypeAlias = ConsumerRecord
Headers = Sequence[tuple[str, bytes | None]]
Message = tuple[bytes | None, bytes, Headers]
Commits = dict[TopicPartition, OffsetAndMetadata]
E = TypeVar("E", bound=Event)
T = TypeVar("T")

_MAX_CAUSE = 1000


@dataclass(slots=True)
class Turn:
    """One round of a stage: the records that had arrived, which may be none, and what it sends for them."""

    records: Mapping[TopicPartition, list[Record]]
    reached: dict[TopicPartition, int]
    """For each partition held, the next offset after these records."""
    partitions: Mapping[str, int]
    """How many partitions each output topic has."""
    committing: bool = False
    last: bool = False
    """The partitions are about to be given up."""
    outbox: dict[tuple[str, int], list[Message]] = field(default_factory=lambda: defaultdict(list))

    def send(self, topic: str, slot: int, key: bytes | None, value: bytes, headers: Headers = ()) -> None:
        """Queue a record for the partition that is `slot` modulo their number."""
        self.outbox[topic, slot % self.partitions[topic]].append((key, value, headers))

    def send_to_owner(self, topic: str, key: bytes, value: bytes, headers: Headers = ()) -> None:
        self.send(topic, slot_of(key), key, value, headers)


def slot_of(key: bytes) -> int:
    """Places a key in an internal topic. Everything that writes one must agree."""
    return zlib.crc32(key)


def size_of(key: bytes | None, value: bytes | None, headers: Headers) -> int:
    size = len(key or b"") + len(value or b"")
    for name, text in headers:
        size += len(name.encode()) + len(text or b"") + 6
    return size


class Stage:
    """Turns records into records. `transport.Pump` feeds it, and commits only what has been delivered."""

    name: str
    inputs: Sequence[str]
    outputs: Sequence[str] = ()
    max_records = 2000
    single = False
    """One member of the group holds every partition, and the others stand by."""
    urgent = False
    """Someone is waiting for the output."""
    partitions: Sequence[TopicPartition] = ()
    """If set, every process reads these, outside any group, and commits nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.topics = settings, settings.topics
        self.codec = Codec(settings.kafka.encoding)

    async def take_up(self, held: Iterable[TopicPartition], committed: Commits) -> dict[TopicPartition, int]:
        """Where to read the partitions just assigned. One that is left out is read from its start."""
        return {partition: commit.offset for partition, commit in committed.items()}

    async def process(self, turn: Turn) -> None:
        """If this raises `Unavailable`, the same records come again."""
        raise NotImplementedError

    def delivered(self, turn: Turn) -> None:
        """The broker has confirmed the whole outbox."""

    async def checkpoint(self, turn: Turn) -> Commits:
        """Save any state, and say what may now be committed."""
        return {partition: OffsetAndMetadata(offset, "") for partition, offset in turn.reached.items()}

    def read(self, turn: Turn, records: Iterable[Record], kind: type[E]) -> list[tuple[Record, E]]:
        return self.read_with(turn, records, partial(self.codec.decode, kind))

    def read_with(
        self, turn: Turn, records: Iterable[Record], decode: Callable[[bytes, float], T]
    ) -> list[tuple[Record, T]]:
        """The records that decode, each with its event. The others become dead letters."""
        events = []
        for record in records:
            try:
                events.append((record, decode(record.value, record.timestamp / 1000)))
            except Exception as error:
                self.refuse(turn, record, error)
        return events

    def isolate(self, turn: Turn, events: list[tuple[Record, T]], use: Callable[[list[T]], object]) -> None:
        """Use the events together. If that fails, use them singly, so that only the culprit is refused."""
        try:
            if events:
                use([event for _, event in events])
        except Unavailable:
            raise
        except Exception as error:
            if len(events) == 1:
                self.refuse(turn, events[0][0], error)
            else:
                for each in events:
                    self.isolate(turn, [each], use)

    def refuse(self, turn: Turn, record: Record, error: Exception) -> None:
        expected = isinstance(error, BadEvent)
        cause = (str(error) if expected else f"unexpected {type(error).__name__}: {error}")[:_MAX_CAUSE]
        letter = DeadLetter(
            topic=record.topic,
            partition=record.partition,
            offset=record.offset,
            stage=self.name,
            cause=cause.encode(errors="replace").decode(),
            time=time.time(),
            key=record.key,
            headers=list(record.headers),
            value=record.value,
        )
        data = self.codec.encode(letter)
        if len(data) > MAX_SENT_BYTES:
            letter.key, letter.headers, letter.truncated = (record.key or b"")[:1000] or None, [], True
            letter.value = (record.value or b"")[: MAX_SENT_BYTES // 2]
            data = self.codec.encode(letter)
        turn.send(self.topics.dead_letters, record.partition, None, data)
        DEAD_LETTERS.labels(self.name).inc()
        where = (record.topic, record.partition, record.offset, cause)
        log.warning("dead letter from %s:%d at offset %d: %s", *where, exc_info=None if expected else error)
