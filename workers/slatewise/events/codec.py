"""Records on a topic, to events and back."""

from typing import Literal

from slatewise.errors import BadEvent
from slatewise.events import json_format, protobuf_format
from slatewise.events.checks import E, check_size, checked
from slatewise.events.times import LATEST
from slatewise.events.types import INTERNAL, DeadLetter, Event, Item, User


class Codec:
    """One encoding of the events. Decoding checks every limit, and raises nothing but `BadEvent`."""

    def __init__(self, encoding: Literal["json", "protobuf"]) -> None:
        self._format = {"json": json_format, "protobuf": protobuf_format}[encoding]

    def decode(self, kind: type[E], data: bytes | None, time: float) -> E:
        """`time` is the record's, for an event that has none."""
        # What Slatewise writes about a request that was at the limit may be over it.
        _check_record(data, limited=kind not in INTERNAL and kind is not DeadLetter)
        return checked(self._format.decode(kind, data, _usable(time)))

    def encode(self, event: Event) -> bytes:
        return self._format.encode(event)

    def decode_catalog(self, data: bytes | None, time: float) -> Item | User:
        _check_record(data, limited=True)
        return checked(self._format.decode_catalog(data, _usable(time)))

    def encode_catalog(self, event: Item | User) -> bytes:
        return self._format.encode_catalog(event)


def _check_record(data: bytes | None, *, limited: bool) -> None:
    if not data:
        raise BadEvent("the record is empty (a tombstone)")
    if limited:
        check_size(data)


def _usable(record_time: float) -> float:
    """A producer may stamp a record with any number, and an answer has to be able to carry it."""
    return record_time if 0 <= record_time < LATEST else 0.0
