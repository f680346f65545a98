"""Relaxing spacing and hold-back, by as little as it takes for a list to exist."""

from bisect import bisect_left

import numpy as np

from slatewise.arrays import Floats, Ints
from slatewise.ranking.backtracking import descending, greedy_lists, search
from slatewise.ranking.slots import (
    AT_MOST,
    BARRED,
    FEASIBLE,
    HEAD,
    HELD,
    OPEN,
    PIN,
    ROLE,
    SIZE,
    SPACING,
    SPACINGS,
)


def settle(tables: Ints, unseen_for: Floats) -> tuple[Ints, Ints]:
    """Leave each table with a feasible list and no HELD candidate.

    `unseen_for` is the time since each held candidate was seen, and infinite for the others. Returns, for
    each request, how many held candidates were given back and how many spacing rules were loosened.
    """
    given_back, loosened = np.zeros((2, len(tables)), np.int64)
    lists = np.zeros((len(tables), tables.shape[2]), np.int32)
    stuck = greedy_lists(tables, unseen_for, lists)
    tables[:, FEASIBLE] = lists
    for request in stuck:
        rules = tables[request]
        order = descending(rules, unseen_for[request])
        loosened[request] = _loosen_spacing(rules, order)
        given_back[request] = _give_back(rules, order)
    roles = tables[:, ROLE]
    roles[roles == HELD] = BARRED
    return given_back, loosened


def _loosen_spacing(rules: Ints, order: Ints) -> int:
    """Raise each rule's limit to the least that can hold beside the earlier rules; count those raised."""
    size = rules.item(HEAD, SIZE)
    if _keep_list(rules, order, spare=size):
        return 0

    def holds(at_most: int) -> bool:
        rules[row, AT_MOST] = at_most
        return _keep_list(rules, order, spare=size)

    loosened = 0
    for row in range(SPACING, SPACING + rules[HEAD, SPACINGS]):
        rules[HEAD, SPACINGS] = row - SPACING + 1
        asked = rules.item(row, AT_MOST)
        if not holds(asked):
            rules[row, AT_MOST] = bisect_left(range(size + 1), True, lo=asked + 1, key=holds)
            loosened += 1
    return loosened


def _give_back(rules: Ints, order: Ints) -> int:
    """Open the fewest held candidates that let a list exist, and count them."""
    size = rules[HEAD, SIZE]
    roles, feasible = rules[ROLE], rules[FEASIBLE, :size]
    short_by = np.count_nonzero(rules[PIN, :size] < 0) - np.count_nonzero(roles[order] == OPEN)
    counts = range(max(int(short_by), 0), np.count_nonzero(roles[feasible] == HELD))
    bisect_left(counts, True, key=lambda spare: _keep_list(rules, order, spare))  # the last kept has fewest
    needed = feasible[roles[feasible] == HELD]
    roles[needed] = OPEN
    return len(needed)


def _keep_list(rules: Ints, order: Ints, spare: int) -> bool:
    """Look for a list with at most `spare` held candidates, and keep it as the feasible one."""
    found = search(rules, order, spare)
    if found is not None:
        rules[FEASIBLE, : len(found)] = found
    return found is not None
