"""The join's state for one partition of `joining`: when its windows close, and how it is rebuilt.

Closing goes by two clocks that only rise. `complete` is a wall time: everything sent before it has
arrived here. `event_time` is how far the interactions had come, `grace` before that. A list that was sent
`grace` before `complete` closes once `event_time`, or the wall time since it was sent, has passed its window.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from typing import Any

import msgspec

from slatewise import settings
from slatewise.events.types import Activity, Feedback, Interaction, Served
from slatewise.learning.join import Windows
from slatewise.streams.internal import Arrival, Progress


class Bookmark(msgspec.Struct, frozen=True):
    """Committed with the offset of the oldest open window: where reading stood, and the clocks there."""

    position: int = 0
    complete: float = 0
    event_time: float = 0


class Shard:
    def __init__(self, rules: settings.Join, resume: Bookmark) -> None:
        self.windows = Windows(rules)
        self.complete, self._event_time = resume.complete, resume.event_time
        self._rules, self._rebuilt_at = rules, resume.position
        self._sources: dict[str, float] = {}
        self._first_offsets: OrderedDict[str, int] = OrderedDict()
        self._clocks: list[tuple[float, float]] = []
        # Heaps of (due, ..., request id). A list moves from the first to both of the next two.
        self._young: list[tuple[float, float, str]] = []
        self._by_event_time: list[tuple[float, str]] = []
        self._by_wall_time: list[tuple[float, str]] = []
        self._orphans: list[tuple[float, str]] = []

    def read(
        self, entries: Sequence[tuple[int, Arrival | Progress]], reached: int
    ) -> tuple[list[Activity], list[Feedback]]:
        """Take in the partition's next records, by offset, and give what is new."""
        if old := [entry for entry in entries if entry[0] < self._rebuilt_at]:
            # The clocks are the bookmark's, so just those windows close that had closed and been published.
            self._add([entry for entry in old if isinstance(entry[1], Arrival)])
            self._close()
            self.windows.tally.clear()
        if reached < self._rebuilt_at:
            return [], self.windows.take_evicted()
        activities = self._add(entries[len(old) :])
        feedbacks = self.windows.take_evicted() + self._close()
        for _, request_id in _due(self._orphans, self.complete):
            self.windows.abandon(request_id)
        return activities, feedbacks

    def bookmark(self, reached: int) -> tuple[int, Bookmark] | None:
        """The offset to rebuild from, and what else that needs. None during a rebuild."""
        if reached < self._rebuilt_at:
            return None
        offsets = self._first_offsets
        while offsets and next(iter(offsets)) not in self.windows:
            offsets.popitem(last=False)
        return next(iter(offsets.values()), reached), Bookmark(reached, self.complete, self._event_time)

    def _add(self, entries: Sequence[tuple[int, Arrival | Progress]]) -> list[Activity]:
        events: list[Served | Interaction] = []
        for offset, entry in entries:
            if isinstance(entry, Progress):
                self._advance(entry)
            elif event := entry.served or entry.interaction:
                events.append(event)
                first = self._first_offsets.setdefault(event.request_id, offset) == offset
                if entry.served:
                    heappush(self._young, (entry.at, event.time + self._rules.window, event.request_id))
                elif first:
                    heappush(self._orphans, (entry.at + self._rules.patience, event.request_id))
        activities = self.windows.add(*events)
        self._forget_closed()
        return activities

    def _advance(self, progress: Progress) -> None:
        self._sources |= progress.complete
        if len(self._sources) >= progress.sources:
            self.complete = max(self.complete, min(self._sources.values()))
        for clock in progress.clocks:
            if clock[1] > self._event_time:
                heappush(self._clocks, clock)

    def _close(self) -> list[Feedback]:
        settled = self.complete - self._rules.grace
        self._event_time = max([self._event_time, *(reached for _, reached in _due(self._clocks, settled))])
        for sent, end, request_id in _due(self._young, settled):
            heappush(self._by_event_time, (end, request_id))
            heappush(self._by_wall_time, (sent + self._rules.window, request_id))
        # An interaction dated exactly at a window's end still counts, so event time must be past it.
        due = [*_due(self._by_event_time, self._event_time - 1e-6), *_due(self._by_wall_time, settled)]
        return [feedback for _, request_id in due if (feedback := self.windows.finish(request_id))]

    def _forget_closed(self) -> None:
        """Windows leave by several ways, and what each leaves behind must not outgrow the cap."""
        room = 2 * len(self.windows) + 1000
        if len(self._first_offsets) > room:
            offsets = self._first_offsets.items()
            self._first_offsets = OrderedDict(each for each in offsets if each[0] in self.windows)
        heaps: list[list[Any]] = [self._young, self._by_event_time, self._by_wall_time, self._orphans]
        for heap in heaps:
            if len(heap) > room:
                heap[:] = [entry for entry in heap if entry[-1] in self.windows]
                heapify(heap)


def _due(heap: list[Any], until: float) -> Iterator[Any]:
    while heap and heap[0][0] <= until:
        yield heappop(heap)
