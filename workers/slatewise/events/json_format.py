"""Events as JSON. What apps write may use integer ids, nulls and several spellings of time."""

from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct, structs

from slatewise.errors import BadEvent
from slatewise.events.checks import E
from slatewise.events.times import format_time, parse_time
from slatewise.events.types import (
    INTERNAL,
    Candidates,
    Event,
    Interaction,
    Item,
    LogEvent,
    Reranked,
    Rules,
    User,
)

T = TypeVar("T")
Id = str | int
Time = str | int | float

KINDS: dict[str, type[LogEvent]] = {
    "item": Item,
    "user": User,
    "candidates": Candidates,
    "reranked": Reranked,
    "interaction": Interaction,
}
"""The names under which events stand in a log and on the catalog topic."""

_NAMES: dict[type[Event], str] = {kind: name for name, kind in KINDS.items()}
_ENVELOPE = msgspec.json.Decoder(dict[str, Raw])
_ENCODER = msgspec.json.Encoder()
_NULL = Raw(b"null")


def parse(decoder: msgspec.json.Decoder[T], data: bytes | Raw) -> T:
    try:
        return decoder.decode(data)
    except msgspec.ValidationError as error:
        raise BadEvent(str(error)) from None
    except msgspec.DecodeError as error:
        raise BadEvent(f"not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    except UnicodeDecodeError:
        raise BadEvent("not valid UTF-8") from None
    except RecursionError:
        raise BadEvent("the JSON's nesting is too deep") from None


def decode(kind: type[E], data: bytes | Raw, time: float) -> E:
    parsed = parse(_decoder(kind), data)
    if kind in INTERNAL:
        return parsed
    fields = _present(parsed)
    fields["time"] = time if parsed.time is None else parse_time(parsed.time)
    if "rules" in fields:
        fields["rules"] = Rules(**_present(parsed.rules))
    return kind(**fields)


def encode(event: Event) -> bytes:
    return _ENCODER.encode(_dated(event))


def envelope(data: bytes) -> dict[str, Raw]:
    """An object's members that are not null, still unparsed."""
    return {name: member for name, member in parse(_ENVELOPE, data).items() if member != _NULL}


def decode_named(members: dict[str, Raw], kinds: dict[str, type[E]], time: float) -> E:
    names = [name for name in members if name in kinds]
    if len(names) != 1:
        raise BadEvent(f"expected an object with exactly one of these keys: {', '.join(kinds)}")
    return decode(kinds[names[0]], members[names[0]], time)


def decode_catalog(data: bytes, time: float) -> Item | User:
    kinds: dict[str, Any] = {"item": Item, "user": User}
    return decode_named(envelope(data), kinds, time)


def encode_named(event: LogEvent) -> bytes:
    return _ENCODER.encode({_NAMES[type(event)]: _dated(event)})


encode_catalog = encode_named


def _dated(event: Any) -> Event:
    return event if type(event) in INTERNAL else structs.replace(event, time=format_time(event.time))


def _present(parsed: Struct) -> dict[str, Any]:
    return {name: value for name, value in structs.asdict(parsed).items() if value is not None}


@cache
def _decoder(kind: type[Event]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind if kind in INTERNAL else _lenient(kind))


def _lenient(kind: type[Event]) -> type[Struct]:
    """The event's fields as an app may spell them. Each that is not required may be null."""
    fields: list[Any] = []
    for field in structs.fields(kind):
        spelled: Any = field.type
        if field.name == "time":
            spelled = Time
        elif field.name == "list_size":
            spelled = int | float  # 10.0
        elif field.name == "rules":
            spelled = _lenient(Rules)
        elif field.name.endswith("_id"):
            spelled = Id
        elif field.name in ("item_ids", "exclude"):
            spelled = list[Id]
        required = field.required and field.name != "time"
        fields.append((field.name, spelled) if required else (field.name, spelled | None, None))
    return msgspec.defstruct(kind.__name__, fields, kw_only=True, gc=False)
