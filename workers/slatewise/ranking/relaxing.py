"""Relaxing spacing and hold-back, by as little as it takes for a list to exist."""

from bisect import bisect_left

import numpy as np

from slatewise.arrays import Floats, Ints
from slatewise.ranking.backtracking import Finder, greedy_lists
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
        finder = Finder(tables[request], unseen_for[request])
        loosened[request] = _loosen_spacing(finder)
        given_back[request] = _give_back(finder)
    roles = tables[:, ROLE]
    roles[roles == HELD] = BARRED
    return given_back, loosened


def _loosen_spacing(finder: Finder) -> int:
    """Raise each rule's limit to the least that can hold beside the earlier rules; count those raised."""
    rules = finder.rules
    size, spacings = rules.item(HEAD, SIZE), rules.item(HEAD, SPACINGS)
    if _keep_list(finder, spare=size):
        return 0

    def holds(at_most: int) -> bool:
        rules[row, AT_MOST] = at_most
        return _keep_list(finder, spare=size)

    rules[HEAD, SPACINGS] = loosened = 0
    _keep_list(finder, spare=size)  # to fall back on, should the work run out
    for row in range(SPACING, SPACING + spacings):
        rules[HEAD, SPACINGS] = row - SPACING + 1
        asked = rules.item(row, AT_MOST)
        if not holds(asked):
            rules[row, AT_MOST] = bisect_left(range(size + 1), True, lo=asked + 1, key=holds)
            loosened += 1
    return loosened


def _give_back(finder: Finder) -> int:
    """Open the fewest held candidates that let a list exist, and count them."""
    rules = finder.rules
    size = rules[HEAD, SIZE]
    roles, feasible = rules[ROLE], rules[FEASIBLE, :size]
    short_by = np.count_nonzero(rules[PIN, :size] < 0) - np.count_nonzero(roles[finder.order] == OPEN)
    counts = range(max(int(short_by), 0), np.count_nonzero(roles[feasible] == HELD))
    bisect_left(counts, True, key=lambda spare: _keep_list(finder, spare))  # the last kept has fewest
    needed = feasible[roles[feasible] == HELD]
    roles[needed] = OPEN
    return len(needed)


def _keep_list(finder: Finder, spare: int) -> bool:
    """Look for a list with at most `spare` held candidates, and keep it as the feasible one."""
    found = finder.find(spare)
    if found is not None:
        finder.rules[FEASIBLE, : len(found)] = found
    return found is not None
