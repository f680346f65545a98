"""Business rules: from the settings and each request to the tables that the searches obey."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from slatewise import settings
from slatewise.arrays import Floats, Ints, Tokens
from slatewise.events.types import Activity, Candidates, Rules, Spacing
from slatewise.ranking.backtracking import arrange
from slatewise.ranking.relaxing import settle
from slatewise.ranking.slots import (
    AT_MOST,
    BARRED,
    HEAD,
    HELD,
    PIN,
    PINNED,
    ROLE,
    SIZE,
    SPACING,
    SPACINGS,
    WITHIN,
    Constraints,
    open_tables,
)

__all__ = ["RELAXED", "Constraints", "Rulebook", "arrange"]

RELAXED = ("hold_back", "spacing", "pins")
"""The names that an answer's `relaxed` can hold, in the order in which the rules give way."""

_NO_RULES = Rules()


class Rulebook:
    """The rules in the settings, to be merged with each request's own."""

    def __init__(self, rules: settings.Rules) -> None:
        self._rules = rules
        self._exclude = set(rules.exclude)
        self._spacing = [Spacing(**rule.model_dump()) for rule in rules.spacing]
        self._empty = not (rules.pins or rules.exclude or rules.boosts or rules.spacing or rules.hold_back)

    def constrain(
        self,
        requests: Sequence[Candidates],
        attribute: Callable[[str], Tokens | None],
        histories: Sequence[Sequence[Activity]] | None,
    ) -> Constraints:
        """Work out what each request's list may hold.

        `attribute(name)` gives each candidate's value of a categorical feature, with 0 for none, or None
        if there is no such feature. `histories` holds the recent lists of each request's user, or is
        None if they could not be read.
        """
        count = np.array([len(request.item_ids) for request in requests], np.int32)
        size = np.array([min(request.list_size, len(request.item_ids)) for request in requests], np.int32)
        if self._empty and all(request.rules is None for request in requests):
            free = np.ones(len(requests), bool)
            return Constraints(count, size, None, [[] for _ in requests], free, open_tables(count, size))

        spacings = [self._spacing + (request.rules or _NO_RULES).spacing for request in requests]
        tables = open_tables(count, size, max(map(len, spacings), default=0))
        shape = (len(requests), int(count.max(initial=0)))
        boost, unseen_for = np.ones(shape, np.float32), np.full(shape, np.inf)
        gave_way = np.zeros((len(RELAXED), len(requests)), np.int64)
        given_back, loosened, unpinned = gave_way
        for row, request in enumerate(requests):
            rules, table = request.rules or _NO_RULES, tables[row]
            index = dict(zip(request.item_ids, itertools.count(), strict=False))
            hold_back = self._rules.hold_back if rules.hold_back is None else rules.hold_back
            if hold_back and histories is None:
                given_back[row] = request.user_id is not None
            elif hold_back and histories:
                _hold_back(table[ROLE], unseen_for[row], index, histories[row], request.time, hold_back)
            self._bar(table, index, rules, request.list_size)
            if rules.pins or self._rules.pins:
                unpinned[row], held = self._pin(table, index, rules)
                given_back[row] += held
            for boosts in (self._rules.boosts, rules.boosts):
                for item_id in index.keys() & boosts.keys() if boosts else ():
                    boost[row, index[item_id]] = boosts[item_id]
        loosened += _space(tables, spacings, attribute)
        gave_way[:2] += settle(tables, unseen_for)

        relaxed: list[list[str]] = [[] for _ in requests]
        for kind, row in np.argwhere(gave_way).tolist():
            relaxed[row].append(RELAXED[kind])
        free = ~tables[:, ROLE].any(axis=1) & (tables[:, HEAD, SPACINGS] == 0)
        size = tables[:, HEAD, SIZE].astype(np.int32)
        return Constraints(count, size, boost if (boost != 1).any() else None, relaxed, free, tables)

    @staticmethod
    def warm_up() -> None:
        """Load the backtracking kernels, which otherwise wait for the first request that meets a dead end."""
        rules = Rules(spacing=[Spacing(attribute="alike", at_most=1, within=2)])
        request = Candidates(request_id="warm-up", item_ids=["a", "b"], time=0, rules=rules)
        Rulebook(settings.Rules()).constrain([request], lambda _: np.ones((1, 2), np.uint32), [[]])

    def _bar(self, table: Ints, index: dict[str, int], rules: Rules, list_size: int) -> None:
        excluded = index.keys() & self._exclude
        if rules.exclude:
            excluded |= index.keys() & rules.exclude
        for item_id in excluded:
            table[ROLE, index[item_id]] = BARRED
        table[HEAD, SIZE] = min(list_size, len(index) - len(excluded))

    def _pin(self, table: Ints, index: dict[str, int], rules: Rules) -> tuple[int, int]:
        """Place the request's pins, then the settings'; count those lost, and the held items among them."""
        lost = held = 0
        for pins, overridden in ((rules.pins, _NO_RULES.pins), (self._rules.pins, rules.pins)):
            if not pins:
                continue
            # Sorted, so that a contested slot goes to the earlier candidate whatever the encoding's order.
            for item_id in sorted(index.keys() & pins.keys(), key=index.__getitem__):
                if item_id in overridden:
                    continue
                item, slot = index[item_id], pins[item_id] - 1
                role = table.item(ROLE, item)
                if role == BARRED or not 0 <= slot < table.item(HEAD, SIZE) or table.item(PIN, slot) >= 0:
                    lost += 1
                else:
                    held += role == HELD
                    table[ROLE, item], table[PIN, slot] = PINNED, item
        return lost, held


def _hold_back(
    roles: Ints,
    unseen_for: Floats,
    index: dict[str, int],
    history: Sequence[Activity],
    now: float,
    seconds: float,
) -> None:
    for activity in history:
        age = now - activity.time
        if age < seconds:
            for item_id in itertools.compress(activity.item_ids, activity.seen):
                if item_id in index and age < unseen_for.item(item := index[item_id]):
                    roles[item], unseen_for[item] = HELD, age


def _space(tables: Ints, spacings: list[list[Spacing]], attribute: Callable[[str], Tokens | None]) -> Ints:
    """Write the spacing rules that can bind, and count for each request those whose attribute is unknown."""
    unknown = np.zeros(len(tables), np.int64)
    columns: dict[str, Tokens | None] = {}
    # Requests mostly share their rules, so each rule is written for all of its requests at once.
    sharing: dict[tuple[int, str, int, int], list[int]] = {}
    for request, (rules, size) in enumerate(zip(spacings, tables[:, HEAD, SIZE].tolist(), strict=True)):
        row = SPACING
        for rule in rules:
            if rule.attribute not in columns:
                columns[rule.attribute] = attribute(rule.attribute)
            within = min(rule.within, size)
            if columns[rule.attribute] is None:
                unknown[request] += 1
            elif rule.at_most < within:
                sharing.setdefault((row, rule.attribute, rule.at_most, within), []).append(request)
                row += 1
    for (row, name, at_most, within), requests in sharing.items():
        rows, values = np.array(requests), np.asarray(columns[name])[:, : tables.shape[2] + AT_MOST]
        tables[rows, row, : values.shape[1]] = values[rows]
        tables[rows, row, AT_MOST], tables[rows, row, WITHIN] = at_most, within
        tables[rows, HEAD, SPACINGS] += 1
    return unknown
