"""The join worker's second stage: a shard for each partition of `joining`, with Kafka as its only storage."""

from collections.abc import Iterable

import msgspec
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from slatewise.events.types import Activity, Feedback
from slatewise.settings import Settings
from slatewise.streams.internal import decode_joining, owner_key
from slatewise.streams.shard import Bookmark, Shard
from slatewise.streams.stage import Commits, Stage, Turn
from slatewise.telemetry import EVICTIONS, JOIN_COMPLETE, JOIN_OPEN, JOIN_UNUSED, JOINED


class JoinWindows(Stage):
    name = "join"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.inputs, self.outputs = [self.topics.joining], [self.topics.activity, self.topics.feedback]
        self._shards: dict[TopicPartition, Shard] = {}
        self._commits: Commits = {}

    async def take_up(self, held: Iterable[TopicPartition], committed: Commits) -> dict[TopicPartition, int]:
        held, before = list(held), self._shards
        rules = self.settings.join
        share = rules.model_copy(update={"max_open": max(1, rules.max_open // max(1, len(held)))})
        self._shards, starts = {}, await super().take_up(held, committed)
        for partition in held:
            commit = committed.get(partition)
            bookmark = (
                msgspec.json.decode(commit.metadata, type=Bookmark) if commit and commit.metadata else None
            )
            if bookmark and partition in before and commit == self._commits.get(partition):
                # Back with the worker that had it, just as it was left: there is nothing to rebuild.
                self._shards[partition], starts[partition] = before[partition], bookmark.position
                before[partition].windows.rules = share
            else:
                self._shards[partition] = Shard(share, bookmark or Bookmark())
        self._commits = {}
        return starts

    async def process(self, turn: Turn) -> None:
        for partition, records in turn.records.items():
            entries = self.read_with(turn, records, lambda value, _: decode_joining(value))
            shard = self._shards[partition]
            activities, feedbacks = shard.read(
                [(r.offset, entry) for r, entry in entries], turn.reached[partition]
            )
            self._publish(turn, partition.partition, activities, feedbacks)

    async def checkpoint(self, turn: Turn) -> Commits:
        commits = {}
        for partition, shard in self._shards.items():
            if place := shard.bookmark(turn.reached[partition]):
                commits[partition] = OffsetAndMetadata(place[0], msgspec.json.encode(place[1]).decode())
            for reason, count in shard.windows.tally.items():
                (EVICTIONS.labels("join") if reason == "evicted" else JOIN_UNUSED.labels(reason)).inc(count)
            shard.windows.tally.clear()
        JOIN_OPEN.set(sum(len(shard.windows) for shard in self._shards.values()))
        JOIN_COMPLETE.set(min(shard.complete for shard in self._shards.values()))
        self._commits = commits if turn.last else {}
        return commits

    def _publish(self, turn: Turn, slot: int, activities: list[Activity], feedbacks: list[Feedback]) -> None:
        encode, topics = self.codec.encode, self.topics
        for activity in activities:
            user_id = activity.user_id
            key = owner_key("user", user_id) if user_id else owner_key("request", activity.request_id)
            turn.send_to_owner(topics.activity, key, encode(activity))
        for feedback in feedbacks:
            turn.send(topics.feedback, slot, feedback.served.request_id.encode(), encode(feedback))
        if feedbacks:
            clicked = sum(max(feedback.weights, default=0) > 0 for feedback in feedbacks)
            JOINED.labels("true").inc(clicked)
            JOINED.labels("false").inc(len(feedbacks) - clicked)
