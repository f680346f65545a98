"""Reading dead letters, and sending them back."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from slatewise.errors import BadEvent
from slatewise.events.codec import Codec
from slatewise.events.types import DeadLetter
from slatewise.settings import Settings
from slatewise.streams.blocking import Writer, read_topic
from slatewise.streams.cluster import connect


@dataclass
class Cause:
    latest: DeadLetter
    count: int = 0


def origin(letter: DeadLetter) -> str:
    return f"{letter.topic}:{letter.partition}:{letter.offset}"


def read_dead_letters(settings: Settings) -> Iterator[DeadLetter]:
    """Each record's first dead letter. A worker that restarts may write it again."""
    codec, seen = Codec(settings.kafka.encoding), set()
    for record in read_topic(connect(settings.kafka), settings.topics.dead_letters):
        try:
            letter = codec.decode(DeadLetter, record.value, record.timestamp / 1000)
        except BadEvent:
            continue  # not ours, or written in the other encoding
        if origin(letter) not in seen:
            seen.add(origin(letter))
            yield letter


def by_cause(letters: Iterable[DeadLetter]) -> list[Cause]:
    """The commonest first. Causes that differ only in a number, such as a byte's position, count as one."""
    causes: dict[tuple[str, str], Cause] = {}
    for letter in letters:
        cause = causes.setdefault((letter.topic, re.sub(r"\d+", "", letter.cause)), Cause(letter))
        cause.latest, cause.count = letter, cause.count + 1
    return sorted(causes.values(), key=lambda cause: -cause.count)


def resend(settings: Settings, letters: Iterable[DeadLetter]) -> tuple[int, int]:
    """Send each record back to its partition. Counts those sent, and those too incomplete to send."""
    sent = skipped = 0
    with Writer(settings, connect(settings.kafka)) as writer:
        for letter in letters:
            if letter.truncated or letter.value is None:
                skipped += 1
            else:
                writer.send(letter.topic, letter.key, letter.value, letter.headers, letter.partition)
                sent += 1
    return sent, skipped
