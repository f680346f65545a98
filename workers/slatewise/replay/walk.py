"""Walks a log through the production cores, so that each request meets only what was known before it.

Requests are ranked in steps. A step ends before any request whose user, or one of whose items' catalog
features, has changed since it began, so those are exact. Item counts and PRFM are as old as the step:
about as old as a worker's cache.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from slatewise.arrays import Ints
from slatewise.events.types import Candidates, Feedback, Interaction, Item, Reranked, Served, User
from slatewise.features.batch import runs
from slatewise.features.encoding import Encoding
from slatewise.features.memory import MemoryFeatures
from slatewise.learning.join import Join
from slatewise.learning.learner import Learner
from slatewise.replay.episodes import Episode, Request
from slatewise.settings import Settings

Result = TypeVar("Result")
Serve = Callable[[list[Candidates], list[Reranked]], tuple[Result, list[Served]]]
"""Takes requests with their logged lists, and gives any result, and a `served` record of each logged list."""

_FEWEST, _MOST = 32, 256  # requests in a step
_MOST_DUE = 20_000


def logged_lists(requests: Sequence[Candidates], logged: Sequence[Reranked]) -> Ints:
    """As candidate indices, padded with -1."""
    lists = np.full((len(requests), max(len(answer.item_ids) for answer in logged)), -1, np.int32)
    for row, request, answer in zip(lists, requests, logged, strict=True):
        row[: len(answer.item_ids)] = [request.item_ids.index(item_id) for item_id in answer.item_ids]
    return lists


class Walk:
    def __init__(self, settings: Settings, encoding: Encoding, ttls: dict[str, float], seed: int) -> None:
        self.learner = Learner(settings, seed)
        layouts = encoding.item.layout, encoding.user.layout
        self.features = MemoryFeatures(settings.features, *layouts, self.learner.counts, ttls)
        self._settings, self._join = settings.features, Join(settings.join)
        self._users: dict[str, str | None] = {}  # of each request whose window is open
        self._served: dict[str, Served] = {}
        self._step: list[Request] = []
        self._delayed: deque[Request | Interaction] = deque()
        self._due: list[Episode] = []
        self._changed_users: set[str | None] = set()
        self._changed_items: set[str] = set()
        self._frozen = False

    def run(
        self,
        episodes: Iterable[Episode],
        serve: Serve[Result],
        *,
        pause: float = math.inf,
        freeze: bool = False,
    ) -> Iterator[Result | Feedback]:
        """A step ends at `pause`. With `freeze`, the state then stays as if the log had ended there."""
        for event in episodes:
            # A catalog event stamped with the very moment of the pause is known to that moment's requests.
            if event.time > pause or (event.time == pause and not isinstance(event, Item | User)):
                yield from self._finish(serve) if freeze else self._advance(serve, -math.inf)
                pause, self._frozen = math.inf, freeze
            if isinstance(event, Item | User):
                self._note(event)
            elif isinstance(event, Interaction):
                self._delayed.append(event)
            elif event.candidates.request_id not in self._users:
                now = event.time - self._settings.delay
                while self._delayed and self._delayed[0].time <= now:
                    self._note(self._delayed.popleft())
                if self._ends_step(event):
                    yield from self._advance(serve, now)
                self._users[event.candidates.request_id] = event.candidates.user_id
                self._step.append(event)
                self._delayed.append(event)
            if len(self._due) > _MOST_DUE:
                yield from self._advance(serve, -math.inf)
        yield from self._finish(serve)

    def _note(self, event: Episode) -> None:
        self._due.append(event)
        if self._frozen:
            return
        if isinstance(event, Item):
            self._changed_items.add(event.item_id)
        elif isinstance(event, Interaction):
            self._changed_users.add(self._users.get(event.request_id))
        else:
            self._changed_users.add(event.user_id if isinstance(event, User) else event.candidates.user_id)

    def _ends_step(self, request: Request) -> bool:
        step, asked = self._step, request.candidates
        return (
            not 0 < len(step) < _MOST
            or (len(step) >= _FEWEST and request.time - step[0].time > self._settings.max_age)
            or (asked.user_id is not None and asked.user_id in self._changed_users)
            or (bool(self._changed_items) and not self._changed_items.isdisjoint(asked.item_ids))
        )

    def _finish(self, serve: Serve[Result]) -> Iterator[Result | Feedback]:
        self._due.extend(self._delayed)
        self._delayed.clear()
        yield from self._advance(serve, math.inf)

    def _advance(self, serve: Serve[Result], now: float) -> Iterator[Result | Feedback]:
        """Serve the step, then take in what fell due during it, and close the windows that end by `now`."""
        requests, logged = [each.candidates for each in self._step], [each.logged for each in self._step]
        for run in runs(requests):
            result, records = serve(requests[run], logged[run])
            self._served |= {record.request_id: record for record in records}
            yield result
        due, self._due, self._step = self._due, [], []
        self._changed_users, self._changed_items = set(), set()
        joined = [
            self._served.pop(event.candidates.request_id) if isinstance(event, Request) else event
            for event in due
            if isinstance(event, Request | Interaction)
        ]
        activities, feedbacks = self._join.add(*joined), self._join.close(now)
        if not self._frozen:
            self.features.update_catalog([event for event in due if isinstance(event, Item | User)])
            self.features.update_histories(activities)
            self.learner.observe(activities)
            self.learner.learn(feedbacks)
        for feedback in feedbacks:
            self._users.pop(feedback.served.request_id, None)
        yield from feedbacks
