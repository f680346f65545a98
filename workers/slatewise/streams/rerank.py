"""The rerank worker: answers requests, and follows the learner's weights."""

import asyncio
import time
from collections.abc import Iterable
from functools import partial
from itertools import chain, groupby

from aiokafka.structs import TopicPartition

from slatewise.errors import BadEvent
from slatewise.events.types import MAX_RECORD_BYTES, Candidates
from slatewise.learning.replica import Replica
from slatewise.ranking.reranker import Reranker
from slatewise.settings import Settings
from slatewise.streams.cluster import MAX_SENT_BYTES
from slatewise.streams.stage import Commits, Record, Stage, Turn, size_of
from slatewise.streams.transport import Broker
from slatewise.telemetry import ANSWER_SECONDS

Request = tuple[Record, Candidates]


class FollowWeights(Stage):
    """Keeps a replica up to date. It runs between batches, on their thread, so a list uses one version."""

    name = "weights"
    max_records = 8

    def __init__(self, settings: Settings, broker: Broker, replica: Replica) -> None:
        super().__init__(settings)
        self._partition = TopicPartition(self.topics.prfm_updates, 0)
        self.inputs, self.partitions = [self._partition.topic], [self._partition]
        self.caught_up = asyncio.Event()
        self._broker, self._replica = broker, replica

    async def take_up(self, held: Iterable[TopicPartition], committed: Commits) -> dict[TopicPartition, int]:
        offset = self._replica.load().get(self._broker.place(self._partition))
        self._end = (await self._broker.ends(held))[self._partition]
        return {} if offset is None else {self._partition: offset}

    async def process(self, turn: Turn) -> None:
        for record in turn.records.get(self._partition, ()):
            self._replica.apply(record.value or b"")
        if turn.reached[self._partition] >= self._end:
            self.caught_up.set()

    async def checkpoint(self, turn: Turn) -> Commits:
        return {}


class Rerank(Stage):
    name = "rerank"
    urgent = True

    def __init__(self, settings: Settings, reranker: Reranker, caught_up: asyncio.Event) -> None:
        super().__init__(settings)
        self.inputs, self.outputs = [self.topics.candidates], [self.topics.reranked, self.topics.served]
        self.max_records = settings.rerank.batch
        self._reranker, self._caught_up = reranker, caught_up

    async def take_up(self, held: Iterable[TopicPartition], committed: Commits) -> dict[TopicPartition, int]:
        await self._caught_up.wait()
        return await super().take_up(held, committed)

    async def process(self, turn: Turn) -> None:
        requests = self.read(turn, chain.from_iterable(turn.records.values()), Candidates)
        limit = self.settings.rerank.shed_after
        oldest = (time.time() - limit) * 1000 if limit else float("-inf")
        for shed, run in groupby(requests, lambda request: request[0].timestamp < oldest):
            answer = partial(self._answer, turn, degraded="overload" if shed else None)
            self.isolate(turn, [(request[0], request) for request in run], answer)

    def delivered(self, turn: Turn) -> None:
        now, observe = time.time(), ANSWER_SECONDS.observe
        for record in chain.from_iterable(turn.records.values()):
            observe(max(0, now - record.timestamp / 1000))

    def _answer(self, turn: Turn, requests: list[Request], degraded: str | None) -> None:
        answers = self._reranker.answer([request for _, request in requests], degraded=degraded)
        encode, topics = self.codec.encode, self.topics
        # All that can fail comes before the first send, so that a second try repeats nothing.
        encoded = [(encode(answer), encode(served)) for answer, served in answers]
        for (record, request), (answer, served) in zip(requests, encoded, strict=True):
            if size_of(record.key, answer, record.headers) > MAX_SENT_BYTES:
                self.refuse(turn, record, BadEvent("its key and headers leave no room for an answer"))
                continue
            # The request's partition keeps a key's answers in order, whichever partitioner the app uses.
            turn.send(topics.reranked, record.partition, record.key, answer, record.headers)
            if len(served) > MAX_RECORD_BYTES:
                self.refuse(turn, record, BadEvent("answered, but not learned from: features over 1 MB"))
            else:
                turn.send(topics.served, record.partition, request.request_id.encode(), served)
