"""The simulated shop as an app: it sends requests to a running stack, and reports what its users do."""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import wait

from msgspec.structs import replace

from slatewise.errors import SlatewiseError
from slatewise.events.types import Candidates, Reranked
from slatewise.sandbox.simulator import Shop
from slatewise.sandbox.stack import Stack
from slatewise.streams.client import Client

# A burst is answered before the next is sent, as the in-memory broker drops what is left unread for long.
_BURST = 250
_PATIENCE = 60


class Traffic:
    def __init__(self, shop: Shop, stack: Stack, client: Client) -> None:
        self._shop, self._stack, self._client = shop, stack, client
        self.answered = 0
        self.seconds = 0.0
        """Spent between sending requests and having their lists."""

    def visit(self, n: int) -> None:
        """`n` users ask for a list, and react to it."""
        for done in range(0, n, _BURST):
            requests = self._shop.requests(min(_BURST, n - done))
            for request, answer in zip(requests, self._ask(requests), strict=True):
                self._client.report(*self._shop.react(request, answer.item_ids))

    def probe(self, requests: Sequence[Candidates]) -> tuple[list[Candidates], list[list[str]]]:
        """These requests as if made now, and their lists. Nobody sees those, so nothing is learned."""
        now = self._shop.clock + 0.001
        again = [replace(r, request_id=f"{r.request_id}-{self.answered}", time=now) for r in requests]
        return again, [answer.item_ids for answer in self._ask(again)]

    def _ask(self, requests: Sequence[Candidates]) -> list[Reranked]:
        """Raises unless every request gets a full answer."""
        began = time.monotonic()
        futures = [self._client.send(request) for request in requests]
        while unanswered := wait(futures, timeout=1).not_done:
            self._stack.check()
            if time.monotonic() - began > _PATIENCE:
                raise SlatewiseError(f"{len(unanswered)} requests had no answer after {_PATIENCE} s")
        self.seconds += time.monotonic() - began
        self.answered += len(requests)
        answers = [future.result() for future in futures]
        for reason, count in Counter(answer.degraded for answer in answers if answer.degraded).items():
            raise SlatewiseError(f"{count} answers were degraded: {reason}")
        for request, answer in zip(requests, answers, strict=True):
            if not len(answer.item_ids) == len({*answer.item_ids} & {*request.item_ids}) == request.list_size:
                raise SlatewiseError(f"request {request.request_id} got a list that is not of its candidates")
        return answers
