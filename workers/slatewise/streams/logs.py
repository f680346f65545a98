"""A log into the topics, and the topics into a log."""

import math
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from hashlib import blake2b
from itertools import groupby
from pathlib import Path

from msgspec import json

from slatewise.errors import BadEvent, SlatewiseError
from slatewise.events.codec import Codec
from slatewise.events.log import create_log, log_line
from slatewise.events.types import Candidates, Interaction, Item, LogEvent, Reranked, User
from slatewise.learning.labels import shown_list
from slatewise.settings import Settings
from slatewise.streams.admin import require_topics
from slatewise.streams.blocking import Writer, open_consumer, partitions_of, read_topic
from slatewise.streams.cluster import Cluster, connect, kafka_errors

_ROUND_BYTES, _ROUND_EVENTS = 2_000_000, 4000
_STALL = 60
_KINDS = (Item, User, Candidates, Reranked, Interaction)
"""In their order at one instant."""


def publish(settings: Settings, events: Iterable[LogEvent]) -> Counter[str]:
    """Send a log's catalog, requests and interactions, and count them by kind. Its lists are not sent."""
    cluster = connect(settings.kafka)
    require_topics(settings, cluster)
    sent: Counter[str] = Counter()
    size = count = 0
    earlier: dict[str, int] = {}
    with Writer(settings, cluster, linger_ms=5) as writer:
        for event in events:
            if isinstance(event, Reranked):
                continue
            size, count = size + writer.send_event(event), count + 1
            sent[type(event).__name__.lower()] += 1
            if size >= _ROUND_BYTES or count >= _ROUND_EVENTS:
                size = count = 0
                writer.flush()  # the producer's queue has no bound of its own
                if cluster.in_memory:
                    earlier = _wait_for_workers(settings, cluster, earlier)
    return sent


def _wait_for_workers(settings: Settings, cluster: Cluster, earlier: dict[str, int]) -> dict[str, int]:
    """Wait until the last round is read, or the broker would drop it. Gives this round's ends."""
    topics, ends = settings.topics, {}
    readers = {"rerank": [topics.candidates], "route": [topics.interactions, topics.catalog]}
    for stage, inputs in readers.items():
        with (
            kafka_errors(),
            closing(open_consumer(cluster, group_id=f"{settings.kafka.group}-{stage}")) as consumer,
        ):
            partitions = [partition for topic in inputs for partition in partitions_of(consumer, topic)]
            ends[stage] = sum(consumer.end_offsets(partitions).values())
            deadline = time.monotonic() + _STALL
            while sum(consumer.committed(partition) or 0 for partition in partitions) < earlier.get(stage, 0):
                if time.monotonic() > deadline:
                    raise SlatewiseError(f"no worker reads {inputs[0]}, and the in-memory broker is full")
                time.sleep(0.05)
    return ends


def dump(settings: Settings, path: Path | None, start: float | None = None, end: float | None = None) -> int:
    """Write the events from `start` up to `end` as a log, in time order, and count them. No path: stdout.

    Catalog events from before `start` are kept, since they hold the features. Repeats are dropped,
    and of a retried request's lists only the one that was shown is kept.
    """
    cluster = connect(settings.kafka)
    # An unnamed SQLite database spills to disk, so a long range needs no more memory than a short one.
    with closing(sqlite3.connect("")) as spill:
        spill.execute(
            "create table events (id, kind, identity, time, line, event, unique (id, kind, identity))"
        )
        events = _events(
            settings, cluster, -math.inf if start is None else start, math.inf if end is None else end
        )
        spill.executemany("insert or ignore into events values (?, ?, ?, ?, ?, ?)", map(_row, events))
        _keep_shown_lists(spill)
        with create_log(path) if path else nullcontext(sys.stdout.buffer) as file:
            file.writelines(
                line for (line,) in spill.execute("select line from events order by time, kind, rowid")
            )
        return int(spill.execute("select count(*) from events").fetchone()[0])


def _events(settings: Settings, cluster: Cluster, start: float, end: float) -> Iterator[LogEvent]:
    topics, codec = settings.topics, Codec(settings.kafka.encoding)
    decoders: dict[str, Callable[[bytes, float], LogEvent]] = {
        topics.catalog: codec.decode_catalog,
        topics.interactions: partial(codec.decode, Interaction),
        topics.reranked: partial(codec.decode, Reranked),
        topics.candidates: partial(codec.decode, Candidates),  # last, so that every list has its request
    }
    for topic, decode in decoders.items():
        for record in read_topic(cluster, topic):
            try:
                event = decode(record.value, record.timestamp / 1000)
            except BadEvent:
                continue  # the workers have made it a dead letter
            if event.time < end and (event.time >= start or topic == topics.catalog):
                yield event


def _row(event: LogEvent) -> tuple[str, int, bytes, float, bytes, bytes | None]:
    line, kind = log_line(event), _KINDS.index(type(event))
    if isinstance(event, Item | User):
        return "", kind, blake2b(line, digest_size=16).digest(), event.time, line, None
    if isinstance(event, Candidates):
        return event.request_id, kind, b"", event.time, line, None
    return (
        event.request_id,
        kind,
        blake2b(line, digest_size=16).digest(),
        event.time,
        line,
        json.encode(event),
    )


def _keep_shown_lists(spill: sqlite3.Connection) -> None:
    listed, reacted = _KINDS.index(Reranked), _KINDS.index(Interaction)
    retried = "select id from events where kind = ? group by id having count(*) > 1"
    query = f"select id, kind, rowid, event from events where kind >= ? and id in ({retried}) order by id"
    for _, group in groupby(spill.execute(query, (listed, listed)).fetchall(), key=lambda row: row[0]):
        rows = list(group)
        lists = {row: json.decode(event, type=Reranked) for _, kind, row, event in rows if kind == listed}
        interactions = [json.decode(event, type=Interaction) for _, kind, _, event in rows if kind == reacted]
        shown = shown_list(list(lists.values()), interactions)
        spill.executemany(
            "delete from events where rowid = ?", [(row,) for row in lists if lists[row] is not shown]
        )
