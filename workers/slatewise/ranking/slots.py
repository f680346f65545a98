"""Which candidates a slot allows: the one test of the business rules that every search shares.

Kernels read a request's rules from one integer table, which is cheap to pass. Its rows:

    HEAD       the number of candidates, the list size and the number of spacing rules
    ROLE       for each candidate: OPEN, HELD, PINNED or BARRED
    PIN        for each slot: the candidate pinned there, or -1
    FEASIBLE   for each slot: a list that obeys the rules, for a search that meets a dead end
    SPACING..  a row for each spacing rule: each candidate's value (0 for none), then AT_MOST and WITHIN
"""

from dataclasses import dataclass
from typing import Any, cast

import numba
import numpy as np

from slatewise.arrays import Array, Bools, Floats, Function, Ints

HEAD, ROLE, PIN, FEASIBLE, SPACING = range(5)
COUNT, SIZE, SPACINGS = range(3)
AT_MOST, WITHIN = -2, -1
OPEN, HELD, PINNED, BARRED = range(4)  # HELD lasts only until the rules are settled


@dataclass(frozen=True, slots=True)
class Constraints:
    """The rules of a batch of requests, relaxed so that each request has a list that obeys them."""

    count: Ints
    """The candidates of each request."""
    size: Ints
    """The length of each list, cut to what may be shown."""
    boost: Floats | None
    """A factor on the worth of each candidate's clicks; None when the batch has no boosts."""
    relaxed: list[list[str]]
    """The kinds of rule that gave way in each request."""
    free: Bools
    """Whether every list of distinct candidates is allowed. Boosts forbid nothing."""
    tables: Ints

    def blank_lists(self, *each: int) -> Ints:
        """Padding for a search to write over: (requests, *each, the longest list)."""
        return np.full((len(self.size), *each, self.size.max(initial=0)), -1, np.int32)


def open_tables(count: Ints, size: Ints, spacings: int = 0) -> Ints:
    """Tables that allow every list, with room for that many spacing rules."""
    width = max(int(count.max(initial=0)), 1) + 2
    tables = np.zeros((len(count), SPACING + spacings, width), np.int64)
    tables[:, HEAD, COUNT] = count
    tables[:, HEAD, SIZE] = size
    tables[:, PIN] = -1
    tables[:, FEASIBLE] = np.arange(width)
    return tables


def doubles(values: Array) -> Floats:
    """The one form in which the searches take numbers, so that each is compiled once."""
    return np.array(values, np.float64, order="C")


def inner_kernel(function: Function) -> Function:
    """A kernel for inner loops. It may not allocate, and so need not count references to its arrays.

    The counting is atomic, and costs several times what these functions do.
    """
    options: dict[str, Any] = {"error_model": "numpy", "forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))


@inner_kernel
def allows(rules: Ints, above: Ints, slot: int, item: int) -> bool:
    """Whether `item`, which is not in `above[:slot]`, may follow it. A -1 there is an empty slot."""
    allowed = rules[PIN, slot] == item or (rules[PIN, slot] < 0 and rules[ROLE, item] < PINNED)
    for row in range(SPACING, SPACING + rules[HEAD, SPACINGS]):
        allowed = allowed and not crowds(rules, row, above, slot, item)
    return allowed


@inner_kernel
def crowds(rules: Ints, row: int, above: Ints, slot: int, item: int) -> bool:
    """Whether `item` at `slot` would break the spacing rule in `row`, with the items above or pins below."""
    value, within = rules[row, item], rules[row, WITHIN]
    alike = 0
    for other in range(max(0, slot - within + 1), slot):
        alike += (above[other] >= 0) & (rules[row, above[other]] == value)
    most = alike
    for end in range(slot + 1, min(slot + within, rules[HEAD, SIZE])):
        if end >= within:
            alike -= (above[end - within] >= 0) & (rules[row, above[end - within]] == value)
        alike += (rules[PIN, end] >= 0) & (rules[row, rules[PIN, end]] == value)
        most = max(most, alike)
    return (value != 0) & (most >= rules[row, AT_MOST])


@inner_kernel
def rank_open(rules: Ints, worth: Floats, order: Ints, keep: int) -> int:
    """Put in `order` the `keep` worthiest candidates that are neither pinned nor barred; say how many.

    Ties go to the earlier candidate. Insertion beats a full sort here, as few candidates get in.
    """
    ranked = 0
    for item in range(rules[HEAD, COUNT] if keep else 0):
        if rules[ROLE, item] >= PINNED or (ranked == keep and not worth[item] > worth[order[keep - 1]]):
            continue
        ranked = min(ranked + 1, keep)
        place = ranked - 1
        while place > 0 and worth[item] > worth[order[place - 1]]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = item
    return ranked
