"""Events as binary protobuf. The fields of `events.proto` and of `types` pair up by name."""

from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError
from msgspec import structs

from slatewise.errors import BadEvent
from slatewise.events import events_pb2, types
from slatewise.events.checks import E
from slatewise.events.times import LATEST
from slatewise.events.types import Event, Item, User

Convert = Callable[[Any], Any]


def decode(kind: type[E], data: bytes, time: float) -> E:
    return _read(kind, _parse(kind.__name__, data), time)


def encode(event: Event) -> bytes:
    return _message_class(type(event).__name__)(**_fields(event)).SerializeToString()


def decode_catalog(data: bytes, time: float) -> Item | User:
    message = _parse("Catalog", data)
    if message.HasField("item"):
        return _read(Item, message.item, time)
    if message.HasField("user"):
        return _read(User, message.user, time)
    raise BadEvent("expected an item or a user")


def encode_catalog(event: Item | User) -> bytes:
    name = "item" if isinstance(event, Item) else "user"
    return _message_class("Catalog")(**{name: _fields(event)}).SerializeToString()


def _message_class(name: str) -> Any:
    return getattr(events_pb2, name)


def _parse(name: str, data: bytes) -> Any:
    try:
        return _message_class(name).FromString(data)
    except DecodeError:
        raise BadEvent(f"not a valid protobuf {name} message") from None


def _read(kind: type[E], message: Any, time: float = 0.0) -> E:
    fields = {}
    for name, optional, read, _ in _plan(kind):
        if not optional or message.HasField(name):
            value = getattr(message, name)
            fields[name] = read(value) if read else value
        elif name == "time":
            fields[name] = time
    return kind(**fields)


def _fields(event: Event) -> dict[str, Any]:
    return {
        name: write(value) if write else value
        for (name, _, _, write), value in zip(_plan(type(event)), structs.astuple(event), strict=True)
        if value is not None
    }


@cache
def _plan(kind: type[Event]) -> list[tuple[str, bool, Convert | None, Convert | None]]:
    """For each field: its name, whether it may be unset, and how to read and write it, if not as it is."""
    described = _message_class(kind.__name__).DESCRIPTOR.fields_by_name
    return [
        (
            field.name,
            described[field.name].has_presence and (not field.required or field.name == "time"),
            *_converters(described[field.name]),
        )
        for field in structs.fields(kind)
    ]


def _converters(field: Any) -> tuple[Convert | None, Convert | None]:
    if field.message_type is None:
        return (_as_list if field.is_repeated else None), None
    if field.message_type.GetOptions().map_entry:
        return (lambda entries: dict(sorted(entries.items()))), None
    match field.message_type.name:
        case "Timestamp":
            return _seconds, _timestamp
        case "Struct":
            return _object, lambda values: values or None
        case "Header":
            return _headers, lambda pairs: [{"name": name, "value": value} for name, value in pairs]
    kind = getattr(types, field.message_type.name)
    if field.is_repeated:
        return (lambda parts: [_read(kind, part) for part in parts]), lambda parts: list(map(_fields, parts))
    return (lambda part: _read(kind, part)), _fields


def _as_list(repeated: Any) -> list[Any]:
    return repeated[:]  # a slice is copied in C, which is much faster than iterating


def _seconds(stamp: Any) -> float:
    seconds = (stamp.seconds * 10**6 + stamp.nanos // 1000) / 10**6
    if not 0 <= seconds < LATEST:
        raise BadEvent(f"time: {stamp.seconds} seconds is not between 1970 and 2200")
    return seconds


def _timestamp(seconds: float) -> dict[str, int]:
    whole, microseconds = divmod(round(seconds * 10**6), 10**6)
    return {"seconds": whole, "nanos": microseconds * 1000}


def _object(struct: Any) -> dict[str, Any]:
    fields = struct.fields
    return {name: _value(fields[name]) for name in sorted(fields)}


def _value(value: Any) -> Any:
    match value.WhichOneof("kind"):
        case "string_value":
            return value.string_value
        case "number_value":  # always a double, but a code such as 7 must be the same as in JSON
            number = value.number_value
            return int(number) if number.is_integer() and abs(number) <= 2**53 else number
        case "bool_value":
            return value.bool_value
        case "list_value":
            return [_value(entry) for entry in value.list_value.values]
        case "struct_value":
            return _object(value.struct_value)
    return None


def _headers(headers: Any) -> list[tuple[str, bytes | None]]:
    return [(header.name, header.value if header.HasField("value") else None) for header in headers]
