"""Metarank's event format, as Slatewise's events."""

from typing import Any

import msgspec
from msgspec import Struct

from slatewise.events.checks import checked
from slatewise.events.json_format import Id, Time, parse
from slatewise.events.times import parse_time
from slatewise.events.types import (
    EXPOSURE,
    MAX_LIST_SIZE,
    Candidates,
    Interaction,
    Item,
    LogEvent,
    Reranked,
    User,
)


class _Field(Struct, gc=False):
    name: str
    value: Any = None


class _Event(Struct, tag_field="event", kw_only=True, gc=False):
    timestamp: Time | None = None
    fields: list[_Field] | None = None


class _Item(_Event, tag="item"):
    item: Id


class _User(_Event, tag="user"):
    user: Id


class _Ranked(Struct, gc=False):
    id: Id
    relevancy: float | None = None
    fields: list[_Field] | None = None


class _Ranking(_Event, tag="ranking"):
    id: Id
    items: list[_Ranked]
    user: Id | None = None


class _Interaction(_Event, tag="interaction"):
    type: str
    item: Id
    ranking: Id | None = None
    user: Id | None = None


_DECODER = msgspec.json.Decoder(_Item | _User | _Ranking | _Interaction)


def decode(line: bytes, time: float) -> list[LogEvent]:
    """`time` is for an event that has none."""
    event = parse(_DECODER, line)
    if event.timestamp is not None:
        time = parse_time(event.timestamp)
    match event:
        case _Item():
            return [checked(Item(item_id=str(event.item), time=time, features=_values(event.fields)))]
        case _User():
            return [checked(User(user_id=str(event.user), time=time, features=_values(event.fields)))]
        case _Ranking():
            return _ranking(event, time)
    if event.ranking in (None, ""):  # legal in Metarank, but it labels no list
        return []
    kind = EXPOSURE if event.type.lower() == "impression" else event.type
    interaction = Interaction(
        request_id=event.ranking, user_id=event.user, time=time, type=kind, item_ids=[event.item]
    )
    return [checked(interaction)]


def _ranking(event: Any, time: float) -> list[LogEvent]:
    """A ranking is both the candidates and the list that was shown."""
    scores = [_relevancy(item) for item in event.items]
    request = Candidates(
        request_id=event.id,
        user_id=event.user,
        time=time,
        item_ids=[item.id for item in event.items],
        scores=[] if None in scores else scores,
        list_size=MAX_LIST_SIZE,
        context=_values(event.fields),
    )
    checked(request)
    shown = request.item_ids[: request.list_size]
    return [
        request,
        Reranked(request_id=request.request_id, user_id=request.user_id, time=time, item_ids=shown),
    ]


def _relevancy(item: _Ranked) -> Any:
    if item.relevancy is not None or not item.fields:
        return item.relevancy
    try:
        return msgspec.convert(_values(item.fields).get("relevancy"), float)
    except msgspec.ValidationError:
        return None


def _values(fields: list[_Field] | None) -> dict[str, Any]:
    return {field.name: field.value for field in fields or ()}
