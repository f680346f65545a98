"""The learn worker: the one writer of item counts, PRFM and the blend. Its checkpoint holds its offsets."""

import asyncio
import logging
import time
from collections.abc import Iterable

import numpy as np
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from slatewise.arrays import Array
from slatewise.errors import Unavailable
from slatewise.events.types import Activity, Feedback
from slatewise.features.store import Store
from slatewise.learning.checkpoint import Checkpoints
from slatewise.learning.learner import Learner
from slatewise.settings import Settings
from slatewise.streams.internal import ERASURE, erased_user, of_kind
from slatewise.streams.stage import Commits, Stage, Turn
from slatewise.streams.transport import Broker
from slatewise.telemetry import CHECKPOINTED, LEARNER_ACTIVE, STORE_RETRIES

log = logging.getLogger(__name__)


class Learn(Stage):
    name = "learn"
    single = True
    _learner: Learner

    def __init__(self, settings: Settings, broker: Broker, store: Store) -> None:
        super().__init__(settings)
        self.inputs, self.outputs = [self.topics.activity, self.topics.feedback], [self.topics.prfm_updates]
        self._broker, self._store, self._checkpoints = broker, store, Checkpoints(settings)

    async def take_up(self, held: Iterable[TopicPartition], committed: Commits) -> dict[TopicPartition, int]:
        places = {partition: self._broker.place(partition) for partition in held}
        LEARNER_ACTIVE.set(bool(places))
        if not places:
            return {}
        self._learner, offsets = await asyncio.to_thread(self._checkpoints.take_over)
        self._unwritten: dict[str, Array] = {}
        self._publish_due = 0.0
        starts = await self._broker.starts(places)
        starts |= {partition: offsets[place] for partition, place in places.items() if place in offsets}
        await self._save(starts)
        log.info("learning from PRFM %s", self._learner.version)
        return starts

    async def process(self, turn: Turn) -> None:
        if turn.records:
            # The first batch may have to compile its kernels, which takes longer than heartbeats can wait.
            await asyncio.to_thread(self._learn, turn)
        now = time.monotonic()
        due = turn.last or now >= self._save_due
        self._saving = turn.committing and due and turn.reached != self._saved
        # A checkpoint must be at a published step, or a replica could not join the deltas on to it.
        if self._saving or now >= self._publish_due:
            self._publish_due = now + self.settings.prfm.publish_interval
            for update in self._learner.updates():
                turn.send(self.topics.prfm_updates, 0, None, update)

    async def checkpoint(self, turn: Turn) -> Commits:
        # A checkpoint forgets which counts have changed, so it waits until the store has them.
        if await self._write_counts() and self._saving:
            await self._save(turn.reached)
        if turn.last:
            LEARNER_ACTIVE.set(0)
        return {partition: OffsetAndMetadata(offset, "") for partition, offset in self._saved.items()}

    def _learn(self, turn: Turn) -> None:
        learner = self._learner
        for partition, records in turn.records.items():
            if partition.topic == self.topics.feedback:
                self.isolate(turn, self.read(turn, records, Feedback), learner.learn)
                continue
            self.isolate(turn, self.read(turn, of_kind(records), Activity), learner.observe)
            for _, user_id in self.read_with(turn, of_kind(records, ERASURE), erased_user):
                learner.erase_user(user_id)
                self._save_due = 0.0

    async def _write_counts(self) -> bool:
        self._unwritten.update(zip(*self._learner.counts.drain(), strict=True))
        if self._unwritten:
            try:
                records = np.array(list(self._unwritten.values()))
                await asyncio.to_thread(self._store.write_counts, list(self._unwritten), records)
            except Unavailable as error:
                STORE_RETRIES.inc()
                log.warning("item counts will be written later: %s", error)
                return False
            self._unwritten.clear()
        return True

    async def _save(self, reached: dict[TopicPartition, int]) -> None:
        offsets = reached | await self._broker.ends([TopicPartition(self.topics.prfm_updates, 0)])
        named = {self._broker.place(partition): offset for partition, offset in offsets.items()}
        await asyncio.to_thread(self._checkpoints.save, self._learner, named)
        self._saved = reached
        self._save_due = time.monotonic() + self.settings.prfm.checkpoint_interval
        CHECKPOINTED.set(time.time())
