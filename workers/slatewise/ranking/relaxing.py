"""Relaxing spacing and hold-back, by as little as it takes for a list to exist."""

import numpy as np

from slatewise.arrays import Floats, Ints, kernel
from slatewise.ranking.backtracking import complete, fill_greedily
from slatewise.ranking.slots import (
    AT_MOST,
    BARRED,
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
    rank_open,
)


@kernel
def settle(tables: Ints, unseen_for: Floats, loosened: Ints, given_back: Ints) -> None:
    """Leave each table with a feasible list and no HELD candidate, and count what had to give way.

    `unseen_for` is the time since each held candidate was seen, and infinite for the others.
    """
    order, chosen = np.empty(tables.shape[2], np.int64), np.empty(tables.shape[2], np.int64)
    for request in range(len(tables)):
        rules = tables[request]
        size, count = rules[HEAD, SIZE], rules[HEAD, COUNT]
        ranked = rank_open(rules, unseen_for[request], order, 2 * size)
        if fill_greedily(rules, order[:ranked], np.int64(0), chosen):
            _keep(rules, chosen)
        else:
            ranked = rank_open(rules, unseen_for[request], order, count)
            loosened[request] = _loosen_spacing(rules, order[:ranked], chosen)
            _spare_fewest(rules, order[:ranked], chosen)
        for slot in range(size):
            if rules[ROLE, rules[FEASIBLE, slot]] == HELD:
                rules[ROLE, rules[FEASIBLE, slot]] = OPEN
                given_back[request] += 1
        for item in range(count):
            if rules[ROLE, item] == HELD:
                rules[ROLE, item] = BARRED


@kernel
def _loosen_spacing(rules: Ints, order: Ints, chosen: Ints) -> int:
    """Raise each rule's limit to the least that can hold beside the earlier rules; count those raised."""
    size, spacings = rules[HEAD, SIZE], rules[HEAD, SPACINGS]
    if complete(rules, order, size, chosen):
        _keep(rules, chosen)
        return 0
    loosened = 0
    for rule in range(spacings):
        rules[HEAD, SPACINGS] = rule + 1
        asked = rules[SPACING + rule, AT_MOST]
        low, high = asked, size + 1  # `size` forbids nothing, so the last list found obeys it
        limit = asked
        while low < high:
            rules[SPACING + rule, AT_MOST] = limit
            if complete(rules, order, size, chosen):
                _keep(rules, chosen)
                high = limit
            else:
                low = limit + 1
            limit = (low + high) // 2
        rules[SPACING + rule, AT_MOST] = high
        loosened += high > asked
    return loosened


@kernel
def _spare_fewest(rules: Ints, order: Ints, chosen: Ints) -> None:
    """Replace the feasible list by one with the fewest held candidates."""
    low, high = np.int64(0), np.int64(0)
    for slot in range(rules[HEAD, SIZE]):
        high += rules[ROLE, rules[FEASIBLE, slot]] == HELD
        low += rules[PIN, slot] < 0
    for rank in range(len(order)):
        low -= low > 0 and rules[ROLE, order[rank]] == OPEN
    while low < high:
        spare = (low + high) // 2
        if complete(rules, order, spare, chosen):
            _keep(rules, chosen)
            high = spare
        else:
            low = spare + 1


@kernel
def _keep(rules: Ints, chosen: Ints) -> None:
    for slot in range(rules[HEAD, SIZE]):
        rules[FEASIBLE, slot] = chosen[slot]
