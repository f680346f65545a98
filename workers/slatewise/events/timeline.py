"""Events put in time order, with a time found for each that has none."""

import math
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any, cast

import msgspec

from slatewise.events.sorter import Entry, Sorter
from slatewise.events.types import Candidates, Interaction, Item, LogEvent, Reranked, User

UNDATED = -1.0
"""The time to give an event that has none."""

_KINDS = (Item, User, Candidates, Reranked, Interaction)  # in the order that they take at one instant
_RANKS = {kind: rank for rank, kind in enumerate(_KINDS)}
_REQUEST = _RANKS[Candidates]
_DECODERS: list[msgspec.msgpack.Decoder[Any]] = [msgspec.msgpack.Decoder(kind) for kind in _KINDS]
_DEFAULT_START = 946_684_800.0  # 2000-01-01, for a log with no time in it
_CATALOG_LEAD = 86_400  # longer than any delay on the way to the feature store


class Packed(msgspec.Struct, gc=False):
    """A request as bytes, which take a sixth of the memory of its objects."""

    time: float
    request_id: str
    data: bytes

    def unpack(self) -> Candidates:
        return _DECODERS[_REQUEST].decode(self.data)


PackedEvent = Item | User | Packed | Reranked | Interaction


class Timeline:
    """Add events in any order, `finish`, and iterate as often as needed. Memory is bounded.

    With `now`, an event that gets no time from its request keeps its place, but is dated now.
    """

    def __init__(self, now: float | None = None) -> None:
        self._now = now
        self.requests = 0
        self.start = self.end = 0.0  # of the requests
        self._dated = Sorter()  # (time, rank, id's length, id, order, packed event)
        self._undated = Sorter()  # by id, so that each meets the dated events of its request
        self._added = 0
        self._earliest = math.inf
        self._previous: float | None = None
        self._leading = 0  # undated requests that came before any dated one
        self._undated_lists = False

    def add(self, event: LogEvent) -> None:
        self._added += 1
        rank = _RANKS[type(event)]
        if event.time != UNDATED:
            self._earliest = min(self._earliest, event.time)
            if rank == _REQUEST:
                self._previous = event.time
            self._dated.add(self._entry(event, event.time, self._added))
            return
        guess = self._previous
        if rank == _REQUEST and guess is None:
            self._leading += 1
        self._undated_lists |= rank >= _REQUEST
        packed = msgspec.msgpack.encode(event)
        self._undated.add((_key(event), True, rank, self._added, guess, self._leading, packed))

    def finish(self) -> None:
        with closing(self._undated):
            if self._undated_lists:
                for time, rank, _, key, _, _ in self._dated:
                    if rank >= _REQUEST:
                        self._undated.add((key, False, rank, time, b""))
            for event, time, order in self._date_the_undated():
                self._dated.add(self._entry(event, time, order))

    def __iter__(self) -> Iterator[LogEvent]:
        return (event.unpack() if isinstance(event, Packed) else event for event in self.packed())

    def packed(self) -> Iterator[PackedEvent]:
        for time, rank, _, key, _, data in self._dated:
            yield Packed(time, key, data) if rank == _REQUEST else _DECODERS[rank].decode(data)

    def close(self) -> None:
        self._dated.close()
        self._undated.close()

    def _entry(self, event: LogEvent, time: float, order: int) -> Entry:
        if isinstance(event, Candidates):
            self.start = min(self.start, event.time) if self.requests else event.time
            self.end = max(self.end, event.time)
            self.requests += 1
        # Ties go by id before file order, so that shuffling a file changes nothing; r2 precedes r10.
        key = _key(event)
        return time, _RANKS[type(event)], len(key), key, order, msgspec.msgpack.encode(event)

    def _date_the_undated(self) -> Iterator[tuple[LogEvent, float, int]]:
        """A request's events share a time. With none of their own, they follow the request above them."""
        if math.isinf(self._earliest):
            opening = _DEFAULT_START
        else:
            opening = (self.start if self.requests else self._earliest) - self._leading - 1
        catalog_time = max(min(opening, self._earliest) - _CATALOG_LEAD, 0.0)
        for _, entries in groupby(self._undated, itemgetter(0)):
            time, now = None, self._now
            for _, undated, rank, *rest in entries:
                if not undated:
                    time, now = rest[0] if time is None else time, None
                    continue
                order, previous, leading, packed = rest
                if time is None and rank >= _REQUEST:
                    time = max(opening + leading, 0.0) if previous is None else previous
                event = _DECODERS[rank].decode(packed)
                if rank >= _REQUEST:
                    event.time = now or time
                    yield event, cast(float, time), order
                else:  # a microsecond apart, so that the later of two updates wins
                    event.time = self._now + order / 1e6 if self._now else catalog_time
                    yield event, catalog_time, order


def _key(event: LogEvent) -> str:
    if isinstance(event, Item):
        return event.item_id
    return event.user_id if isinstance(event, User) else event.request_id
