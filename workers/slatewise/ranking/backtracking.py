"""Finding a list that obeys the rules whenever there is one, and following an order as far as they let."""

import numpy as np

from slatewise.arrays import Floats, Ints, kernel
from slatewise.ranking.slots import (
    AT_MOST,
    COUNT,
    FEASIBLE,
    HEAD,
    HELD,
    OPEN,
    PIN,
    ROLE,
    SIZE,
    SPACING,
    SPACINGS,
    WITHIN,
    Constraints,
    allows,
    crowds,
    doubles,
    rank_open,
)

BASE_WORK = 1_000_000
WORK_PER_PAIR = 40
SEARCHES = 4
"""A search gives up after `BASE_WORK` steps and `WORK_PER_PAIR` more for each candidate in each slot, and
all those of one `Finder` after `SEARCHES` times as many. A step is a look at a candidate or a slot.
There has to be a limit: spacing on several attributes is NP-hard."""


def arrange(worth: Floats, constraints: Constraints) -> Ints:
    """The allowed lists that best follow descending `worth`, from the top. Ties keep the incoming order."""
    lists, worth = constraints.blank_lists(), doubles(worth)
    for request in greedy_lists(constraints.tables, worth, lists):
        rules, size = constraints.tables[request], constraints.size[request]
        found = Finder(rules, worth[request]).find(spare=0)
        lists[request, :size] = rules[FEASIBLE, :size] if found is None else found
    return lists


def greedy_lists(tables: Ints, worth: Floats, lists: Ints) -> list[int]:
    """Write the lists that need no backtracking and no held candidate, and return the other requests."""
    stuck = np.zeros(len(tables), np.int64)
    _greedy_lists(tables, worth, 0, lists, stuck)
    return stuck.nonzero()[0].tolist()


class Finder:
    """Complete searches of one request, whose rules may change between them, on one budget of work."""

    def __init__(self, rules: Ints, worth: Floats) -> None:
        order = np.empty(rules[HEAD, COUNT], np.int64)
        self.rules = rules
        self.order = order[: rank_open(rules, worth, order, len(order))]
        self._pairs = len(self.order) * rules.item(HEAD, SIZE)
        self._limit = BASE_WORK + WORK_PER_PAIR * self._pairs
        self._left = SEARCHES * self._limit

    def find(self, spare: int) -> Ints | None:
        """The allowed list that best follows the worth, with at most `spare` held candidates, if found."""
        rules, order = self.rules, self.order
        if self._left < 0 and rules[HEAD, SPACINGS]:  # without spacing the greedy list is sure and quick
            return None
        chosen = np.empty(rules[HEAD, SIZE], np.int64)
        self._left -= self._pairs * rules.item(HEAD, SPACINGS)
        if _fill_greedily(rules, order, spare, chosen):
            return chosen
        work = np.array([self._limit])
        found = _backtrack(rules, order, *_classify(rules, order), spare, chosen, work)
        self._left -= self._limit - work.item()
        return chosen if found else None


@kernel
def _greedy_lists(tables: Ints, worth: Floats, spare: int, lists: Ints, stuck: Ints) -> None:
    order, chosen = np.empty(tables.shape[2], np.int64), np.empty(tables.shape[2], np.int64)
    for request in range(len(tables)):
        rules = tables[request]
        size = rules[HEAD, SIZE]
        # The top few nearly always fill the list, and cost far less to rank than all.
        for keep in (size * (2 if rules[HEAD, SPACINGS] else 1), rules[HEAD, COUNT]):
            ranked = rank_open(rules, worth[request], order, keep)
            stuck[request] = not _fill_greedily(rules, order[:ranked], spare, chosen)
            if not stuck[request]:
                for slot in range(size):
                    lists[request, slot] = chosen[slot]
                break


@kernel
def _fill_greedily(rules: Ints, order: Ints, spare: int, chosen: Ints) -> bool:
    """Give each slot the first candidate that it allows; say if that filled the list."""
    used = np.zeros(len(order), np.int64)
    for slot in range(rules[HEAD, SIZE]):
        chosen[slot] = rules[PIN, slot]
        if chosen[slot] >= 0:
            if not allows(rules, chosen, slot, chosen[slot]):
                return False
            continue
        for rank in range(len(order)):
            held = rules[ROLE, order[rank]] == HELD
            if not used[rank] and held <= spare and allows(rules, chosen, slot, order[rank]):
                chosen[slot], used[rank] = order[rank], 1
                spare -= held
                break
        if chosen[slot] < 0:
            return False
    return True


@kernel
def _backtrack(
    rules: Ints, order: Ints, groups: Ints, twin: Ints, spare: int, chosen: Ints, work: Ints
) -> bool:
    """Depth-first search that tries one of each set of twins, and leaves a branch that lacks the stock."""
    size = rules[HEAD, SIZE]
    for slot in range(size):
        chosen[slot] = rules[PIN, slot]
        if chosen[slot] >= 0 and not allows(rules, chosen, slot, chosen[slot]):
            return False
    used, tried = np.zeros(len(order), np.int64), np.zeros(size + 1, np.int64)
    slots = np.zeros(size + 1, np.int64)  # those without a pin; `tried` counts the ranks tried at each
    depths = 0
    for slot in range(size):
        slots[depths] = slot
        depths += rules[PIN, slot] < 0
    depth = 0
    while 0 <= depth < depths and work[0] > 0:
        slot, rank = slots[depth], tried[depth]
        if rank > 0:
            used[rank - 1] = 0
            spare += rules[ROLE, order[rank - 1]] == HELD
        elif not _stock_suffices(rules, order, groups, used, spare, chosen, slot, work):
            rank = len(order)
        while rank < len(order) and (
            used[rank]
            or (twin[rank] >= 0 and not used[twin[rank]])
            or (spare == 0 and rules[ROLE, order[rank]] == HELD)
            or not allows(rules, chosen, slot, order[rank])
        ):
            rank += 1
        work[0] -= rank + 1 - tried[depth]
        if rank == len(order):
            depth -= 1
            continue
        chosen[slot], used[rank] = order[rank], 1
        spare -= rules[ROLE, order[rank]] == HELD
        tried[depth], tried[depth + 1] = rank + 1, 0
        depth += 1
    return depth == depths


@kernel
def _classify(rules: Ints, order: Ints) -> tuple[Ints, Ints]:
    """By rank: for each spacing rule the first rank with the same value; and the last twin above, or -1.

    Twins are candidates that no rule can tell apart, so one may stand for the other in any list.
    """
    spacings = rules[HEAD, SPACINGS]
    groups, members = np.zeros((spacings, len(order)), np.int64), np.zeros((spacings, len(order)), np.int64)
    for rule in range(spacings):
        row = SPACING + rule
        for rank in range(len(order)):
            first = 0
            while rules[row, order[first]] != rules[row, order[rank]]:
                first += 1
            groups[rule, rank] = first
            if rules[row, order[rank]] != 0:
                members[rule, first] += 1
                for slot in range(rules[HEAD, SIZE] if first == rank else 0):
                    pin = rules[PIN, slot]
                    members[rule, first] += pin >= 0 and rules[row, pin] == rules[row, order[rank]]
    twin = np.zeros(len(order), np.int64)
    for rank in range(len(order)):
        twin[rank] = -1
        for other in range(rank - 1, -1, -1):
            same = rules[ROLE, order[other]] == rules[ROLE, order[rank]]
            for rule in range(spacings):
                mine, theirs = groups[rule, rank], groups[rule, other]
                too_rare = max(members[rule, mine], members[rule, theirs]) <= rules[SPACING + rule, AT_MOST]
                same &= mine == theirs or too_rare
            if same:
                twin[rank] = other
                break
    return groups, twin


@kernel
def _stock_suffices(
    rules: Ints, order: Ints, groups: Ints, used: Ints, spare: int, chosen: Ints, slot: int, work: Ints
) -> bool:
    """Whether, by each spacing rule alone, the unused candidates could fill the next window and the list."""
    size = rules[HEAD, SIZE]
    for rule in range(rules[HEAD, SPACINGS]):
        row = SPACING + rule
        stock = np.zeros((2, len(order)), np.int64)
        for rank in range(len(order)):
            stock[rules[ROLE, order[rank]], groups[rule, rank]] += 1 - used[rank]
        work[0] -= len(order)
        for end in (min(slot + rules[row, WITHIN], size), size):
            needed = with_held = without = 0
            for other in range(slot, end):
                needed += rules[PIN, other] < 0
            for group in range(len(order)):
                most = stock[OPEN, group] + stock[HELD, group]
                if most == 0 or min(with_held, without + spare) >= needed:
                    continue
                room = _room(rules, row, order[group], most, chosen, slot, end, work)
                with_held += room
                without += min(room, stock[OPEN, group])
            if min(with_held, without + spare) < needed:
                return False
    return True


@kernel
def _room(rules: Ints, row: int, item: int, most: int, chosen: Ints, slot: int, end: int, work: Ints) -> int:
    """How many of the slots from `slot` to `end` could hold `item`'s value, up to `most`.

    Taking every slot that it may, from the top, gets it the most. Those slots of `chosen` are overwritten.
    """
    value, within = rules[row, item], rules[row, WITHIN]
    if value == 0:
        return most
    room = alike = 0
    start = max(0, slot - within + 1)
    for other in range(start, end):
        if other - within >= start:
            alike -= (chosen[other - within] >= 0) & (rules[row, chosen[other - within]] == value)
        if other >= slot:
            chosen[other] = rules[PIN, other]
            if chosen[other] < 0 and room < most and alike < rules[row, AT_MOST]:
                work[0] -= within
                if not crowds(rules, row, chosen, other, item):
                    chosen[other] = item
                    room += 1
        alike += (chosen[other] >= 0) & (rules[row, chosen[other]] == value)
    work[0] -= end - start
    return room
