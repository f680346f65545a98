"""The join worker's first stage: brings what belongs together to one partition, and says how far it has come.

An app may key its interactions any way it likes, and producers in different languages hash a key differently.
"""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from aiokafka.structs import TopicPartition

from slatewise.events.types import Interaction, Served
from slatewise.settings import Settings
from slatewise.streams.internal import CATALOG, Arrival, Progress, catalog_key, encode_joining
from slatewise.streams.stage import Commits, Record, Stage, Turn
from slatewise.streams.transport import TICK, Broker

_WITNESSES = 4
"""A clock moves only as far as this many records in a row agree."""
_SKEW = 60
"""Seconds by which an event may be dated ahead and still move a clock."""
_OUTAGE, _RECONNECT = 3, 10
"""After this many seconds without the broker, producers get this many to send what they held."""


@dataclass
class Source:
    """What is known of one partition of `served` or `interactions`."""

    complete: float = 0
    stamps: deque[float] = field(default_factory=lambda: deque(maxlen=_WITNESSES))
    event_times: deque[float] = field(default_factory=lambda: deque(maxlen=_WITNESSES))
    ends: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=40))
    """Wall times, each with the partition's end offset as asked just after."""

    def advance(self, reached: int) -> float:
        while self.ends and self.ends[0][1] <= reached:
            self.complete = max(self.complete, self.ends.popleft()[0])
        # In a backlog the end is far off, and windows must close on the way to it.
        if len(self.ends) > 2 and len(self.stamps) == _WITNESSES:
            self.complete = max(self.complete, min(self.stamps))
        return self.complete


class Router(Stage):
    name = "route"

    def __init__(self, settings: Settings, broker: Broker) -> None:
        super().__init__(settings)
        self.inputs = [self.topics.served, self.topics.interactions, self.topics.catalog]
        self.outputs = [self.topics.joining, self.topics.activity]
        self._broker = broker
        self._asked = self._quiet_until = 0.0

    async def take_up(self, held: Iterable[TopicPartition], committed: Commits) -> dict[TopicPartition, int]:
        self._sources = {partition: Source() for partition in held if partition.topic != self.topics.catalog}
        self._source_count = sum([await self._broker.partitions(topic) for topic in self.inputs[:2]])
        return await super().take_up(held, committed)

    async def process(self, turn: Turn) -> None:
        for partition, records in turn.records.items():
            if partition.topic == self.topics.catalog:
                self._route_catalog(turn, records)
            else:
                self._route(turn, records, self._sources[partition])
        if self._sources and not turn.last and time.time() - self._asked >= TICK:
            await self._report(turn)

    def _route(self, turn: Turn, records: list[Record], source: Source) -> None:
        now, joining = time.time(), self.topics.joining
        source.stamps.extend(min(record.timestamp / 1000, now) for record in records[-_WITNESSES:])
        if records[0].topic == self.topics.served:
            for record, served in self.read(turn, records, Served):
                arrival = Arrival(min(record.timestamp / 1000, now), served=served)
                turn.send_to_owner(joining, served.request_id.encode(), encode_joining(arrival))
            return
        for _, interaction in self.read(turn, records, Interaction):
            arrival = Arrival(now, interaction=interaction)
            turn.send_to_owner(joining, interaction.request_id.encode(), encode_joining(arrival))
            if interaction.time <= now + _SKEW:
                source.event_times.append(interaction.time)

    def _route_catalog(self, turn: Turn, records: list[Record]) -> None:
        for _, event in self.read_with(turn, records, self.codec.decode_catalog):
            turn.send_to_owner(
                self.topics.activity, catalog_key(event), self.codec.encode_catalog(event), CATALOG
            )

    async def _report(self, turn: Turn) -> None:
        before, self._asked = self._asked, time.time()
        for partition, end in (await self._broker.ends(self._sources)).items():
            self._sources[partition].ends.append((self._asked, end))
        now = time.time()
        if before and now - before > _OUTAGE:
            self._quiet_until = now + _RECONNECT
        if now < self._quiet_until:
            return
        complete = {
            f"{tp.topic}:{tp.partition}": s.advance(turn.reached[tp]) for tp, s in self._sources.items()
        }
        clocks = [
            (max(source.stamps), min(source.event_times))
            for source in self._sources.values()
            if len(source.event_times) == _WITNESSES
        ]
        mark = encode_joining(Progress(self._source_count, complete, clocks))
        for partition in range(turn.partitions[self.topics.joining]):
            turn.send(self.topics.joining, partition, None, mark)
