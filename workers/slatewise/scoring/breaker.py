"""Stops each request from waiting for a service that has just failed."""

import time
from collections.abc import Callable

from slatewise.errors import Unavailable


class Breaker:
    """After an `Unavailable` inside it, raises that at once for a pause, and then lets one call try.

    The pause doubles with each failed try, so a hung service takes an ever smaller share of the time.
    """

    def __init__(
        self, pause: float = 0.5, longest: float = 4, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._shortest = self._pause = pause
        self._longest = longest
        self._clock = clock
        self._failure: tuple[str, str] | None = None
        self._next_try = 0.0

    def __enter__(self) -> None:
        if failure := self._failure:
            if self._clock() < self._next_try:
                # A new exception each time: one that is raised again keeps growing its traceback.
                raise Unavailable(*failure)
            self._next_try = self._clock() + self._pause

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Unavailable):
            self._pause = min(2 * self._pause, self._longest) if self._failure else self._shortest
            self._failure = error.reason, str(error).removeprefix(f"{error.reason}: ")
            self._next_try = self._clock() + self._pause
        elif error is None:
            self._failure = None
