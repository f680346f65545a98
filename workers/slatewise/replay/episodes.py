"""A log as training and replay read it: catalog history merged in, and each request with the list it got."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from operator import attrgetter

from msgspec import Struct

from slatewise.events.log import Log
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
from slatewise.features.layout import Feature
from slatewise.features.repository import Repository
from slatewise.settings import Settings

_LOOK_AHEAD = 50_000


class Request(Struct, gc=False):
    time: float
    candidates: Candidates
    logged: Reranked | None = None
    exposed: list[str] = []

    def shown(self) -> Reranked:
        """The logged answer; else what the user saw, followed by the incoming order."""
        asked = self.candidates
        if self.logged is None:
            order = list(dict.fromkeys(self.exposed + asked.item_ids))[
                : max(asked.list_size, len(self.exposed))
            ]
            self.logged = Reranked(
                request_id=asked.request_id,
                item_ids=order[:MAX_LIST_SIZE],
                time=asked.time,
                user_id=asked.user_id,
            )
        return self.logged


Episode = Request | Interaction | Item | User


def episodes(
    settings: Settings,
    log: Log,
    catalog: Repository,
    features: dict[str, list[Feature]],
    until: float | None = None,
) -> Iterator[Episode]:
    """Everything before `until`, by time. Features come from Feast's offline store and from the log."""
    events: Iterable[LogEvent] = log
    if settings.features.catalog_repo:
        events = (event for event in log if not isinstance(event, Item | User))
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


def with_lists(events: Iterable[LogEvent], window: float) -> Iterator[Episode]:
    """Holds each request back until its answer has come, or its window has passed."""
    held: deque[Episode] = deque()
    waiting: dict[str, Request] = {}
    for event in events:
        if isinstance(event, Candidates):
            if event.request_id not in waiting:
                waiting[event.request_id] = Request(event.time, event)
                held.append(waiting[event.request_id])
        elif isinstance(event, Reranked):
            if request := waiting.pop(event.request_id, None):
                request.logged = event
        else:
            held.append(event)
            if isinstance(event, Interaction) and event.type == EXPOSURE and event.request_id in waiting:
                waiting[event.request_id].exposed.extend(event.item_ids)
        while held:
            if isinstance(first := held[0], Request) and first.logged is None:
                if event.time <= first.time + window and len(held) < _LOOK_AHEAD:
                    break
                del waiting[first.candidates.request_id]
            yield held.popleft()
    yield from held
