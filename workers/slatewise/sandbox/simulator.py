"""A simulated shop whose true expected clicks are known.

A user reads a list from the top. At each slot they may click, and they may leave. Both chances
depend on the user, the item and the items above it, and partly on traits that no feature shows.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from slatewise.arrays import Array, Floats, Ints, sigmoid
from slatewise.events.types import EXPOSURE, Candidates, Interaction, Item, LogEvent, Reranked, User
from slatewise.sandbox.population import Items, Users, records

DEVICES = ("phone", "desktop", "tablet")
_DEVICE_CLICK = np.array([-0.15, 0.15, 0.0])
_DEVICE_NEXT = np.array([-0.2, 0.25, 0.0])
_CHUNK = 4096


@dataclass(frozen=True)
class ShopConfig:
    """Each effect is a strength in the logit, and 0 switches it off."""

    items: int = 2000
    users: int = 3000
    candidates: int = 50
    list_size: int = 10
    zipf: float = 0.6
    """The skew with which items become candidates. 0 is uniform."""
    features: int = 0
    """Pads items and users to this many features each. They have 5 and 3 of their own."""
    vector: bool = False
    """Gives items a `style` vector."""
    scrolling: bool = True
    """Off: every slot is seen."""
    position_decay: float = 0.25
    fatigue: float = 0.9
    """An item loses clicks, and its reader patience, below items of its category."""
    anchoring: float = 0.8
    """An item gains clicks below dearer ones, and loses them below cheaper ones."""
    taste: float = 1.0
    """Scales how much users differ in what they like."""
    score_noise: float = 0.6
    """The error of the upstream score."""
    shuffle_share: float = 0.0
    """The share of requests for which `log` shows a random list. Above 0, it logs propensities."""
    rate: float = 4.0
    """Requests a second."""
    click_delay: float = 3.0
    """Mean seconds from seeing an item to the click's event."""
    start: float = 1_772_409_600.0


class _Traits(NamedTuple):
    """Items as one user meets them, before any effect of the list. The last axis is the item."""

    click: Array
    next: Array
    category: Array
    log_price: Array


class Shop:
    def __init__(self, config: ShopConfig | None = None, seed: int = 0) -> None:
        self.config = config = config or ShopConfig()
        if config.candidates > config.items:
            raise ValueError("a request cannot have more candidates than the shop has items")
        self.clock = config.start
        self._seed = seed
        # Streams of their own keep the traffic the same whichever lists are shown.
        world, self._traffic, self._reactions, self._drifts = np.random.default_rng(seed).spawn(4)
        self._items, self._users = Items(config.items, world), Users(config.users, world)
        self._popularity = np.cumsum(np.arange(1, config.items + 1) ** -float(config.zipf))
        self._appeals = [self._items.appeal]
        self._drift_times: list[float] = []
        self._issued = 0

    def catalog(self) -> list[Item | User]:
        rng, config = np.random.default_rng([self._seed, 1]), self.config
        items = records(self._items.features(config.vector, rng), config.features, rng)
        users = records(self._users.features(), config.features, rng)
        time = config.start - 60
        return [
            *(Item(item_id=f"i{n}", time=time, features=row) for n, row in enumerate(items)),
            *(User(user_id=f"u{n}", time=time, features=row) for n, row in enumerate(users)),
        ]

    def requests(self, n: int) -> list[Candidates]:
        """The next `n` requests, each sorted by its upstream score. The clock advances."""
        return [request for size in _chunks(n) for request in self._draw(size)[0]]

    def react(self, request: Candidates, item_ids: Sequence[str]) -> list[Interaction]:
        """What the user does with this list: an exposure, then any clicks."""
        if not item_ids:
            return []
        return self._react([request], [list(item_ids)], self._meet(request, item_ids))

    def true_clicks(self, request: Candidates, item_ids: Sequence[str]) -> float:
        """The exact expected clicks of a list, as of the request's time."""
        return float(self._clicks(self._meet(request, item_ids))[0])

    def best_list(self, request: Candidates) -> list[str]:
        """The list that a local search on the truth finds."""
        traits = _Traits(*(column[0] for column in self._meet(request, request.item_ids)))
        size = min(request.list_size, len(request.item_ids))
        leave = sigmoid(-traits.next) if self.config.scrolling else 1
        order = np.argsort(-sigmoid(traits.click) / leave, kind="stable")
        moves = _moves(len(order), size)
        while True:
            # Each slot's values lie together in memory, which is how `_chances` reads them.
            slots = order.take(moves[:size])
            best = int(self._clicks(_Traits(*(column.take(slots).T for column in traits))).argmax())
            if best == 0:
                return [request.item_ids[at] for at in order[:size]]
            order = order[moves[:, best]]

    def drift(self, deviation: float) -> None:
        """Shift each item's appeal from now on. The upstream ranker does not notice."""
        self._appeals.append(self._appeals[-1] + self._drifts.normal(0, deviation, self.config.items))
        self._drift_times.append(self.clock)

    def log(self, n: int) -> Iterator[LogEvent]:
        """`n` requests with the lists that were shown and the reactions, in time order."""
        pending: list[LogEvent] = []
        for size in _chunks(n):
            requests, traits = self._draw(size)
            shown, answers = self._show(requests)
            listed = _Traits(*(np.take_along_axis(column, shown, 1) for column in traits))
            reactions = self._react(requests, [answer.item_ids for answer in answers], listed)
            pending = sorted([*pending, *requests, *answers, *reactions], key=attrgetter("time"))
            due = bisect_right(pending, self.clock, key=attrgetter("time"))
            yield from pending[:due]
            del pending[:due]
        yield from pending

    def _draw(self, n: int) -> tuple[list[Candidates], _Traits]:
        config, rng = self.config, self._traffic
        times = (self.clock + np.cumsum(0.001 + rng.exponential(1 / config.rate, n))).round(3)
        users, devices = rng.integers(config.users, size=n), rng.choice(3, n, p=[0.6, 0.3, 0.1])
        items = self._distinct_items(n)
        traits = self._traits(users, devices, items, self._appeals[-1])
        calm = traits.click - self._appeals[-1][items] + self._appeals[0][items]
        error = self._items.misjudged[items] + rng.normal(0, config.score_noise, items.shape)
        scores = sigmoid(calm + error)
        order = np.argsort(-scores, axis=1, kind="stable")
        rows = zip(
            self._users.ids[users].tolist(),
            times.tolist(),
            self._items.ids[np.take_along_axis(items, order, 1)].tolist(),
            np.take_along_axis(scores, order, 1).round(4).tolist(),
            devices.tolist(),
            strict=True,
        )
        requests = [
            Candidates(
                request_id=f"r{number}",
                user_id=user_id,
                time=time,
                item_ids=item_ids,
                scores=upstream,
                list_size=config.list_size,
                context={"device": DEVICES[device]},
            )
            for number, (user_id, time, item_ids, upstream, device) in enumerate(rows, self._issued)
        ]
        self._issued += n
        self.clock = requests[-1].time
        return requests, _Traits(*(np.take_along_axis(column, order, 1) for column in traits))

    def _distinct_items(self, n: int) -> Ints:
        """Draws by popularity. A repeat gives way to any item, which ends soon even in a small shop."""
        draws = self._traffic.random((n, self.config.candidates)) * self._popularity[-1]
        items = np.searchsorted(self._popularity, draws)
        while True:
            items.sort(axis=1)
            repeats = items[:, 1:] == items[:, :-1]
            if not repeats.any():
                return items
            items[:, 1:][repeats] = self._traffic.integers(self.config.items, size=repeats.sum())

    def _show(self, requests: list[Candidates]) -> tuple[Ints, list[Reranked]]:
        """The logging policy: the incoming order, or for a share of requests a random list."""
        count, share = self.config.candidates, self.config.shuffle_share
        slots = np.arange(min(self.config.list_size, count))
        shown = np.tile(slots, (len(requests), 1))
        random = self._reactions.random(len(requests)) < share
        shown[random] = self._reactions.random((random.sum(), count)).argsort(axis=1)[:, : len(slots)]
        propensities = (1 - share) * (shown == slots) + share / count
        return shown, [
            Reranked(
                request_id=request.request_id,
                user_id=request.user_id,
                time=request.time,
                item_ids=[request.item_ids[at] for at in row],
                propensities=chances if share else [],
            )
            for request, row, chances in zip(requests, shown.tolist(), propensities.tolist(), strict=True)
        ]

    def _react(
        self, requests: list[Candidates], lists: list[list[str]], traits: _Traits
    ) -> list[Interaction]:
        rng = self._reactions
        click, reach = self._chances(traits)
        seen = rng.random((len(requests), 1)) < reach
        clicked = seen & (rng.random(click.shape) < click)
        delays = 0.5 + self.config.click_delay * rng.gamma(4, 0.25, click.shape)

        def event(request: Candidates, kind: str, item_ids: list[str], delay: float) -> Interaction:
            time = round(request.time + delay, 3)
            return Interaction(
                request_id=request.request_id,
                user_id=request.user_id,
                type=kind,
                item_ids=item_ids,
                time=time,
            )

        depths = seen.sum(axis=1).tolist()
        events = [event(r, EXPOSURE, ids[:n], 0.5) for r, ids, n in zip(requests, lists, depths, strict=True)]
        for (row, slot), delay in zip(np.argwhere(clicked).tolist(), delays[clicked].tolist(), strict=True):
            events.append(event(requests[row], "click", [lists[row][slot]], delay))
        return events

    def _meet(self, request: Candidates, item_ids: Sequence[str]) -> _Traits:
        return self._traits(
            np.array([int(str(request.user_id)[1:])]),
            np.array([DEVICES.index(request.context["device"])]),
            np.array([[int(item_id[1:]) for item_id in item_ids]], int),
            self._appeals[sum(request.time > time for time in self._drift_times)],
        )

    def _traits(self, user: Ints, device: Ints, item: Ints, appeal: Floats) -> _Traits:
        users, items = self._users, self._items
        category, log_price = items.category[item], items.log_price[item]
        liking = (
            users.taste[user[:, None], category]
            + np.einsum("rs,rcs->rc", users.style[user], items.style[item])
            - users.thrift[user, None] * (log_price - 3.5)
        )
        mood = users.eagerness[user] + _DEVICE_CLICK[device]
        patience = users.patience[user] + _DEVICE_NEXT[device]
        click = -2.5 + mood[:, None] + appeal[item] + self.config.taste * liking
        return _Traits(click, 1.7 + patience[:, None] + items.pull[item], category, log_price)

    def _chances(self, traits: _Traits) -> tuple[Floats, Floats]:
        """For each slot, the chance of a click if it is seen, and the chance that it is seen."""
        config, size = self.config, traits.click.shape[1]
        tired, dearer = np.zeros_like(traits.click), np.zeros_like(traits.click)
        for gap in range(1, min(size, 6)):
            tired[:, gap:] += 0.55 ** (gap - 1) * (traits.category[:, gap:] == traits.category[:, :-gap])
            dearer[:, gap:] += 0.4 ** (gap - 1) * (traits.log_price[:, :-gap] - traits.log_price[:, gap:])
        click = sigmoid(
            traits.click
            - config.position_decay * np.log1p(np.arange(size))
            - config.fatigue * tired
            + config.anchoring * np.tanh(0.7 * dearer)
        )
        reach = np.ones_like(click)
        if config.scrolling:
            reach[:, 1:] = np.cumprod(sigmoid(traits.next - 0.5 * config.fatigue * tired), axis=1)[:, :-1]
        return click, reach

    def _clicks(self, traits: _Traits) -> Floats:
        click, reach = self._chances(traits)
        return (click * reach).sum(axis=1)


def _chunks(n: int) -> list[int]:
    return [min(_CHUNK, n - done) for done in range(0, n, _CHUNK)]


@cache
def _moves(count: int, size: int) -> Array:
    """In columns: the order of `count` candidates as it is, then each that is one swap or move away."""
    orders = [list(range(count))]
    for slot in range(size):
        for other in range(count):
            if other > slot:
                swapped = list(range(count))
                swapped[slot], swapped[other] = other, slot
                orders.append(swapped)
            if abs(other - slot) > 1:
                moved = list(range(count))
                moved.insert(slot, moved.pop(other))
                orders.append(moved)
    return np.array(orders, np.int16).T.copy()
