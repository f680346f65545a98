"""Faust's consumer and producer, replaced by ones that move whole batches and commit only what is delivered.

Faust's own cost 400 µs an event, commit past a failed send, and skip an event whose agent raised.
This is the only module that uses aiokafka's clients, and `Pump._turn` is the only place that commits.
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from mode import Service

from slatewise.errors import SlatewiseError, Unavailable
from slatewise.streams.cluster import Cluster, kafka_errors
from slatewise.streams.stage import Commits, Message, Record, Stage, Turn
from slatewise.telemetry import LAG, MISSED, RECORDS, STORE_RETRIES

log = logging.getLogger(__name__)

TICK = 0.25
"""Seconds after which a stage gets a turn even though nothing has arrived."""
COMMIT_INTERVAL = 1
BROKER_DEADLINE = 60
"""Seconds without the broker after which a worker exits."""

_BATCH_BYTES = 512 * 1024
_CLOSE_DEADLINE = 5


class Broker(Service):
    """What a worker's stages share: an idempotent producer, and a connection for asking about offsets."""

    def __init__(self, cluster: Cluster, topic_ids: Mapping[str, str]) -> None:
        super().__init__()
        self.cluster, self._topic_ids = cluster, topic_ids

    def place(self, partition: TopicPartition) -> str:
        """A partition's name in a checkpoint. Its offset means nothing in another topic of the same name."""
        return f"{self._topic_ids[partition.topic]}/{partition.topic}:{partition.partition}"

    async def on_start(self) -> None:
        self._producer = AIOKafkaProducer(
            **self.cluster.options, enable_idempotence=True, max_batch_size=_BATCH_BYTES
        )
        # A consumer that fetches would keep each question waiting behind its long poll.
        self._offsets = AIOKafkaConsumer(**self.cluster.options, isolation_level="read_committed")
        await self._producer.start()
        await self._offsets.start()

    async def on_stop(self) -> None:
        await _close(self._offsets)
        await _close(self._producer)

    async def partitions(self, topic: str) -> int:
        return len(await self._producer.partitions_for(topic))

    async def starts(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._offsets.beginning_offsets(list(partitions))

    async def ends(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._offsets.end_offsets(list(partitions))

    async def send(self, outbox: Mapping[tuple[str, int], list[Message]]) -> list[asyncio.Future]:
        """Queue the records, and give a future for each batch. One for each record would double the cost."""
        producer, now, deliveries = self._producer, int(time.time() * 1000), []
        for (topic, partition), messages in outbox.items():
            batch = producer.create_batch()
            for key, value, headers in messages:
                while batch.append(timestamp=now, key=key, value=value, headers=list(headers)) is None:
                    deliveries.append(await producer.send_batch(batch, topic, partition=partition))
                    batch = producer.create_batch()
            deliveries.append(await producer.send_batch(batch, topic, partition=partition))
        return deliveries

    async def confirm(self, deliveries: list[asyncio.Future]) -> None:
        for delivery in deliveries:
            await delivery


class Pump(Service, ConsumerRebalanceListener):
    """Feeds one stage whatever has arrived, and never waits for more. Any failure ends the worker."""

    def __init__(self, stage: Stage, broker: Broker) -> None:
        super().__init__()
        self.stage, self.broker = stage, broker
        self.ready = asyncio.Event()
        self._reached: dict[TopicPartition, int] = {}  # empty while nothing is held
        self._committed: Commits = {}
        self._commit_due = 0.0
        self._assigned = asyncio.Event()
        self._turning = asyncio.Lock()

    async def on_start(self) -> None:
        stage, cluster = self.stage, self.broker.cluster
        kafka = stage.settings.kafka
        # The in-memory broker holds an empty fetch for its whole wait, even when a record arrives.
        wait = (10 if stage.urgent else 60) if cluster.in_memory else 100
        self._consumer = AIOKafkaConsumer(
            **cluster.options,
            client_id=f"slatewise-{stage.name}-{time.time():.3f}",
            group_id=None if stage.partitions else f"{kafka.group}-{stage.name}",
            partition_assignment_strategy=[_Eldest if stage.single else RoundRobinPartitionAssignor],
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            fetch_max_wait_ms=wait,
            session_timeout_ms=int(kafka.session_timeout * 1000),
            heartbeat_interval_ms=min(1000, int(kafka.session_timeout * 250)),
            rebalance_timeout_ms=BROKER_DEADLINE * 1000,
        )
        self._running = self.add_future(self._run())

    async def on_stop(self) -> None:
        """Finish the batch in hand, commit it, and leave the group."""
        if not self.ready.is_set():
            self._running.cancel()  # it may be waiting for another stage, which has failed
        self.ready.clear()
        async with self._turning:
            self._running.cancel()
            try:
                await self._give_up()
            finally:
                self._reached = {}
        await _close(self._consumer)

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        async with self._turning:
            self._assigned.clear()
            await self._give_up()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._assigned.set()

    async def _turn(self, records: Mapping[TopicPartition, list[Record]], *, last: bool = False) -> None:
        """The commit order. A crash at any step repeats work and loses none, since the commit comes last."""
        committing = last or time.monotonic() >= self._commit_due
        reached = self._reached if last else {tp: await self._consumer.position(tp) for tp in self._reached}
        turn = Turn(records, reached, self._partitions, committing, last)

        # 1. Process. Nothing has left the worker, except writes to the store that are safe to repeat.
        await self.stage.process(turn)
        if turn.outbox:
            async with asyncio.timeout(BROKER_DEADLINE):
                # 2. Send. After a crash these records go out again, with the same ids.
                deliveries = await self.broker.send(turn.outbox)
                # 3. Wait until the broker has confirmed every one.
                await self.broker.confirm(deliveries)
            self.stage.delivered(turn)
        self._reached = reached
        if committing:
            # 4. Checkpoint. State is saved together with its offsets, so it may be ahead of the commit.
            commits = await self.stage.checkpoint(turn)
            # 5. Commit.
            await self._commit(commits)
            self._commit_due = time.monotonic() + COMMIT_INTERVAL
            self._report_lag()

    async def _run(self) -> None:
        stage, consumer = self.stage, self._consumer
        try:
            with kafka_errors():
                outputs = [*stage.outputs, stage.topics.dead_letters]
                self._partitions = {topic: await self.broker.partitions(topic) for topic in outputs}
                await consumer.start()
                if stage.partitions:
                    consumer.assign(stage.partitions)
                    self._assigned.set()
                else:
                    consumer.subscribe(stage.inputs, listener=self)
                while True:
                    await self._assigned.wait()
                    await self._hold()
        except TimeoutError:
            raise SlatewiseError(f"Kafka has not answered for {BROKER_DEADLINE} s") from None

    async def _hold(self) -> None:
        """Work on one assignment until it is revoked."""
        async with self._turning:
            if not self._assigned.is_set():
                return
            self._assigned.clear()
            await self._take_up()
        self.ready.set()
        # A standby polls too, or its group would take it for stuck.
        while not self._assigned.is_set():
            records = await self._fetch()
            async with self._turning:
                if self._reached:
                    await self._work(records)

    async def _take_up(self) -> None:
        held = sorted(self._consumer.assignment())
        # Only the coordinator gives a commit's metadata.
        coordinator = self._consumer._coordinator
        self._committed = {} if self.stage.partitions else await coordinator.fetch_committed_offsets(held)
        starts = await self.broker.starts(held) | await self.stage.take_up(held, self._committed)
        self._seek(starts)
        log.info("%s holds %s", self.stage.name, ", ".join(f"{t}:{p}" for t, p in held) or "no partition")

    async def _give_up(self) -> None:
        try:
            if self._reached:
                await self._turn({}, last=True)
        except (SlatewiseError, errors.KafkaError, TimeoutError) as error:
            log.error(
                "%s stops without a commit, so its last records will be repeated: %r", self.stage.name, error
            )
        finally:
            self._reached = {}
            self._report_lag()

    async def _work(self, records: Mapping[TopicPartition, list[Record]]) -> None:
        try:
            await self._turn(records)
        except Unavailable as error:
            STORE_RETRIES.inc()
            log.warning("%s will try again: %s", self.stage.name, error)
            self._seek(self._reached)
            await asyncio.sleep(TICK)
        except BaseException:
            self._reached = {}  # the stage may be halfway through a batch: it gets no last turn
            raise
        else:
            for partition, batch in records.items():
                RECORDS.labels(partition.topic).inc(len(batch))

    async def _fetch(self) -> Mapping[TopicPartition, list[Record]]:
        try:
            return await self._consumer.getmany(timeout_ms=TICK * 1000, max_records=self.stage.max_records)
        except errors.NoOffsetForPartitionError:
            pass  # a new assignment, which `_take_up` is about to place
        except errors.OffsetOutOfRangeError as error:
            async with self._turning:
                await self._skip_gap(
                    {tp: offset for tp, offset in error.args[0].items() if tp in self._reached}
                )
        return {}

    async def _skip_gap(self, wanted: dict[TopicPartition, int]) -> None:
        starts = await self.broker.starts(wanted)
        for (topic, number), start in starts.items():
            missed = start - wanted[TopicPartition(topic, number)]
            if missed > 0:
                MISSED.labels(topic).inc(missed)
                log.error(
                    "%d records of %s:%d were deleted by retention before being read", missed, topic, number
                )
            else:
                log.error("%s:%d is shorter than it was, so it is read from its start", topic, number)
        self._seek(starts)

    def _seek(self, offsets: dict[TopicPartition, int]) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)
        self._reached = self._reached | offsets

    async def _commit(self, commits: Commits) -> None:
        changed = {tp: commit for tp, commit in commits.items() if commit != self._committed.get(tp)}
        if not changed:
            return
        try:
            async with asyncio.timeout(BROKER_DEADLINE):
                await self._consumer.commit(changed)
        except errors.CommitFailedError:
            log.warning(
                "%s lost its partitions before a commit, so some records will be repeated", self.stage.name
            )
        else:
            self._committed = self._committed | changed

    def _report_lag(self) -> None:
        lags = dict.fromkeys(self.stage.inputs, 0)
        for partition, offset in self._reached.items():
            lags[partition.topic] += max(0, (self._consumer.highwater(partition) or 0) - offset)
        for topic, lag in lags.items():
            LAG.labels(topic).set(lag)


class _Eldest(RoundRobinPartitionAssignor):
    """Gives every partition to the member that started first: a member's id begins with its start time."""

    name = "slatewise-eldest"

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        eldest = min(members)
        idle = dict.fromkeys(members, cls.metadata([]))
        return super().assign(cluster, idle | {eldest: members[eldest]})


async def _close(client: AIOKafkaConsumer | AIOKafkaProducer) -> None:
    with suppress(TimeoutError, errors.KafkaError):
        await asyncio.wait_for(client.stop(), _CLOSE_DEADLINE)
