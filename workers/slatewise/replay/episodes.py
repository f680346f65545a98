"""A log as training and replay read it: catalog history merged in, and each request with the list it got."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from slatewise.events.log import Log
from slatewise.events.timeline import Packed, PackedEvent
from slatewise.events.types import (
    EXPOSURE,
    MAX_LIST_SIZE,
    Candidates,
    Interaction,
    Item,
    Reranked,
    User,
)
from slatewise.features.layout import Feature
from slatewise.features.repository import Repository
from slatewise.learning.labels import shown_list
from slatewise.settings import Settings

_LOOK_AHEAD = 50_000


class Request(Struct, gc=False):
    time: float
    candidates: Candidates
    logged: Reranked


Episode = Request | Interaction | Item | User


def episodes(
    settings: Settings,
    log: Log,
    catalog: Repository,
    features: dict[str, list[Feature]],
    until: float | None = None,
) -> Iterator[Episode]:
    """Everything before `until`, by time. Features come from Feast's offline store and from the log."""
    events = log.packed()
    if settings.features.catalog_repo:
        events = (event for event in events if not isinstance(event, Item | User))
    histories = [
        _history(
            catalog, entity, view, [feature.name for feature in features[entity] if feature.view == view]
        )
        for entity in ("item", "user")
        for view in dict.fromkeys(feature.view for feature in features[entity])
    ]
    end = math.inf if until is None else until
    merged = heapq.merge(*histories, events, key=attrgetter("time"))
    return with_lists(takewhile(lambda event: event.time < end, merged), settings.join.window)


def _history(catalog: Repository, entity: str, view: str, names: Sequence[str]) -> Iterator[Item | User]:
    """A model version may name features that the store no longer has: they are missing."""
    held = {field.name for field in catalog.view(view).features} if view in catalog.view_names() else set()
    if names := sorted(held.intersection(names)):
        for time, id_, values in catalog.history(view, names):
            yield (
                Item(item_id=id_, time=time, features=values)
                if entity == "item"
                else User(user_id=id_, time=time, features=values)
            )


def with_lists(events: Iterable[PackedEvent], window: float) -> Iterator[Episode]:
    """Holds each request back for its window, to learn which list it got."""
    held: deque[Packed | Interaction | Item | User] = deque()
    waiting: dict[str, tuple[list[Reranked], list[Interaction]]] = {}

    def release() -> Episode:
        event = held.popleft()
        if isinstance(event, Packed):
            request = event.unpack()
            return Request(event.time, request, _shown(request, *waiting.pop(request.request_id)))
        return event

    for event in events:
        if isinstance(event, Packed):
            if event.request_id not in waiting:
                waiting[event.request_id] = [], []
                held.append(event)
        elif isinstance(event, Reranked):
            if event.request_id in waiting:
                waiting[event.request_id][0].append(event)
        else:
            held.append(event)
            if isinstance(event, Interaction) and event.request_id in waiting:
                waiting[event.request_id][1].append(event)
        while held and (held[0].time + window < event.time or len(held) > _LOOK_AHEAD):
            yield release()
    while held:
        yield release()


def _shown(request: Candidates, answers: list[Reranked], interactions: list[Interaction]) -> Reranked:
    """The answer that the user got; with none logged, what they saw, followed by the incoming order.

    An item that was no candidate has no score, and is left out.
    """
    if answers:
        shown = shown_list(answers, interactions)
    else:
        seen = dict.fromkeys(i for event in interactions if event.type == EXPOSURE for i in event.item_ids)
        size = min(max(request.list_size, len(seen)), MAX_LIST_SIZE)
        order = list(seen | dict.fromkeys(request.item_ids))[:size]
        shown = Reranked(
            request_id=request.request_id, item_ids=order, time=request.time, user_id=request.user_id
        )
    offered = [item_id for item_id in shown.item_ids if item_id in request.item_ids]
    return shown if len(offered) == len(shown.item_ids) else replace(shown, item_ids=offered, propensities=[])
