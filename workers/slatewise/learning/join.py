"""Matches each served list with its interactions, in any order of arrival and in bounded memory."""

from collections import Counter, OrderedDict
from heapq import heappop, heappush
from typing import Any

from msgspec.structs import replace

from slatewise import settings
from slatewise.events.types import EXPOSURE, FORMAT, MAX_LIST_SIZE, Activity, Feedback, Interaction, Served
from slatewise.learning.labels import label, shown_list

MAX_EVENTS = 1000
"""Lists, and interactions, that one request may have."""


class _Window:
    __slots__ = ("interactions", "lists", "seen", "shown", "unused", "weights")

    def __init__(self) -> None:
        self.lists: list[Served] = []
        self.interactions: list[Interaction] = []
        self.shown: Served | None = None
        self.seen: list[bool] = []
        self.weights: list[float] = []
        self.unused: list[str] = []


class Windows:
    """The open window of each request. The caller decides when one ends."""

    def __init__(self, rules: settings.Join) -> None:
        self.rules = rules
        self.tally: Counter[str] = Counter()
        """Events that gave no label, by reason, and windows that were `evicted`."""
        self._open: OrderedDict[str, _Window] = OrderedDict()
        self._evicted: list[Feedback] = []
        # Two generations, so that old ids are forgotten without a queue.
        self._closed: set[str] = set()
        self._closed_earlier: set[str] = set()

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, request_id: str) -> bool:
        return request_id in self._open

    def add(self, *events: Served | Interaction) -> list[Activity]:
        """Take events in, and give an Activity for each list whose labels changed."""
        touched = {event.request_id: window for event in events if (window := self._place(event))}
        activities = [activity for window in touched.values() if (activity := self._relabel(window))]
        while len(self._open) > self.rules.max_open:
            self.tally["evicted"] += 1
            oldest = next(iter(self._open))
            self.abandon(oldest)
            if feedback := self.finish(oldest):
                self._evicted.append(feedback)
        return activities

    def finish(self, request_id: str) -> Feedback | None:
        """Close a window, if it is open and has its list."""
        window = self._open.get(request_id)
        if window is None or window.shown is None:
            return None
        del self._open[request_id]
        if len(self._closed) * 2 >= self.rules.max_open:
            self._closed_earlier, self._closed = self._closed, set()
        self._closed.add(request_id)
        for reason in window.unused:
            self.tally[reason] += 1
        return Feedback(format=FORMAT, served=window.shown, seen=window.seen, weights=window.weights)

    def abandon(self, request_id: str) -> None:
        """Drop a request's interactions, if its list has still not come."""
        window = self._open.get(request_id)
        if window is not None and window.shown is None:
            self.tally["no_list"] += len(self._open.pop(request_id).interactions)

    def take_evicted(self) -> list[Feedback]:
        """The windows that the cap has closed early since the last call."""
        evicted, self._evicted = self._evicted, []
        return evicted

    def _place(self, event: Served | Interaction) -> _Window | None:
        request_id = event.request_id
        if isinstance(event, Interaction) and event.type != EXPOSURE and event.type not in self.rules.weights:
            self.tally["unknown_type"] += 1
            return None
        window = self._open.get(request_id)
        if window is None:
            if request_id in self._closed or request_id in self._closed_earlier:
                self.tally["repeat" if isinstance(event, Served) else "late"] += 1
                return None
            window = self._open[request_id] = _Window()
        known: list = window.lists if isinstance(event, Served) else window.interactions
        if event in known:
            self.tally["repeat"] += 1
        elif len(known) >= MAX_EVENTS:
            self.tally["too_many"] += 1
        else:
            known.append(event)
            return window
        return None

    def _relabel(self, window: _Window) -> Activity | None:
        if not window.lists:
            return None
        shown = shown_list(window.lists, window.interactions)
        seen, weights, window.unused = label(shown, window.interactions, self.rules)
        before = window.shown
        same = (
            before and seen == window.seen and weights == window.weights and before.item_ids == shown.item_ids
        )
        window.shown, window.seen, window.weights = shown, seen, weights
        if same or True not in seen:
            return None
        activity = Activity(
            format=FORMAT,
            request_id=shown.request_id,
            user_id=shown.user_id,
            time=shown.time,
            item_ids=shown.item_ids,
            seen=seen,
            weights=weights,
            expected=shown.expected,
        )
        return activity if shown is window.lists[0] else _in_first_places(activity, window.lists)


def _in_first_places(activity: Activity, lists: list[Served]) -> Activity:
    """Keep each item where the request's earlier activities had it: counts drop repeats by place."""
    item_ids = list(dict.fromkeys(item for served in lists for item in served.item_ids))[:MAX_LIST_SIZE]
    slots = {item: slot for slot, item in enumerate(activity.item_ids)}

    def moved(values: list[Any], absent: Any) -> list[Any]:
        return values and [values[slots[item]] if item in slots else absent for item in item_ids]

    seen, weights = moved(activity.seen, False), moved(activity.weights, 0.0)
    return replace(
        activity, item_ids=item_ids, seen=seen, weights=weights, expected=moved(activity.expected, 0.0)
    )


class Join(Windows):
    """Windows that end by event time alone, for events that come in about their order in time."""

    def __init__(self, rules: settings.Join) -> None:
        super().__init__(rules)
        self._ends: list[tuple[float, str]] = []
        self._waits: list[tuple[float, str]] = []

    def add(self, *events: Served | Interaction) -> list[Activity]:
        activities = super().add(*events)
        for event in events:
            if isinstance(event, Served):
                heappush(self._ends, (event.time + self.rules.window, event.request_id))
            elif (window := self._open.get(event.request_id)) and window.shown is None:
                heappush(self._waits, (event.time + self.rules.patience, event.request_id))
        return activities

    def close(self, until: float) -> list[Feedback]:
        """The windows that the cap forced out, then those that end by `until`, oldest first."""
        closed = self.take_evicted()
        while self._ends and self._ends[0][0] <= until:
            if feedback := self.finish(heappop(self._ends)[1]):
                closed.append(feedback)
        while self._waits and self._waits[0][0] <= until:
            self.abandon(heappop(self._waits)[1])
        return closed
