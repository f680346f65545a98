"""Improving a list by small changes, under the context model of `context_search`.

A path is a list as places on the shortlist. All odds are odds against.
"""

import numpy as np

from slatewise.arrays import Floats, Ints, kernel
from slatewise.ranking.relations import ADJACENT, BELOW, FAR, SECOND
from slatewise.ranking.slots import HEAD, PIN, SIZE, allows, inner_kernel

CLICK, NEXT = range(2)
SPAN = 3
"""The furthest that one change takes an item."""
SWEEPS = 2
LEAST_GAIN = 1e-4
"""The share of a list's clicks that a change must add."""

_SWAP, _SINK, _LIFT = range(3)


@inner_kernel
def chances(
    effects: Floats, slot_odds: Floats, path: Ints, slot: int, item: int, click: float, stay: float
) -> tuple[float, float]:
    """The chances of a click and of going on, from odds that lack only the slot and the two items above."""
    click *= slot_odds[slot, CLICK]
    stay *= slot_odds[slot, NEXT]
    if slot >= 1:
        click *= effects[path[slot - 1], item, ADJACENT, CLICK]
        stay *= effects[path[slot - 1], item, ADJACENT, NEXT]
    if slot >= 2:
        click *= effects[path[slot - 2], item, SECOND, CLICK]
        stay *= effects[path[slot - 2], item, SECOND, NEXT]
    return 1 / (1 + click), 1 / (1 + stay)


@inner_kernel
def shifted(chance: float, effect: float) -> float:
    """A chance, once its odds are multiplied by `effect`."""
    return chance / (chance + (1 - chance) * effect)


@kernel
def improve(
    rules: Ints, items: Ints, odds: Floats, effects: Floats, slot_odds: Floats, boost: Floats, path: Ints
) -> None:
    """Sweep down `path`, making each allowed replacement, swap or move that adds clicks."""
    size, count = rules[HEAD, SIZE], len(items)
    trial, shown, used = np.zeros(size, np.int64), np.zeros(size, np.int64), np.zeros(count, np.int64)
    for slot in range(size):
        trial[slot], used[path[slot]] = path[slot], 1
    far = np.empty((count, 2))  # each item's odds, with the effects from three or more slots above `first`
    below, scratch = np.zeros(size + 1), np.zeros(size + 1)
    top = int(np.int64(0))  # a literal would compile `_earn` a second time
    for _ in range(SWEEPS):
        for item in range(count):
            far[item, CLICK], far[item, NEXT] = odds[item, CLICK], odds[item, NEXT]
        _earn(effects, slot_odds, boost, far, path, top, size, below, below)
        least, reach, changed = LEAST_GAIN * below[0], 1.0, False
        # The item above `first`: its click chance with nothing below it, and what that click is worth.
        upper, upper_click, upper_worth = path[0], 1.0, 0.0
        for first in range(size):
            if reach * below[first] <= least:
                break
            for change in range(count + 3 * SPAN):
                last = first
                if change < count:
                    if used[change] or rules[PIN, first] >= 0:
                        continue
                    trial[first] = change
                else:
                    kind, last = (change - count) % 3, first + 1 + (change - count) // 3
                    if last >= size or (last == first + 1 and kind != _SWAP):
                        continue
                    for slot in range(first + 1, last):
                        trial[slot] = path[slot + (kind == _SINK) - (kind == _LIFT)]
                    trial[first] = path[first + 1 if kind == _SINK else last]
                    trial[last] = path[last - 1 if kind == _LIFT else first]
                # Beyond two slots a change hardly shows, so only a promising one is followed to the end.
                lost = shifted(upper_click, effects[path[first], upper, BELOW, CLICK])
                lost -= shifted(upper_click, effects[trial[first], upper, BELOW, CLICK])
                enough = below[first] + (least + upper_worth * lost) / reach
                near = min(last + 3, size)
                better = _earn(effects, slot_odds, boost, far, trial, first, near, below, scratch) > enough
                better = better and _obeys(rules, items, trial, first, shown)
                if (
                    better
                    and _earn(effects, slot_odds, boost, far, trial, first, size, below, scratch) > enough
                ):
                    used[path[first]], changed = 0, True
                    for slot in range(first, size):
                        path[slot], below[slot], used[trial[slot]] = trial[slot], scratch[slot], 1
                for slot in range(first, last + 1):
                    trial[slot] = path[slot]
            upper = path[first]
            upper_click, stay = chances(effects, slot_odds, path, first, upper, far[upper, 0], far[upper, 1])
            upper_worth, reach = reach * boost[upper], reach * stay
            for item in range(count if first >= 2 else 0):
                far[item, CLICK] *= effects[path[first - 2], item, FAR, CLICK]
                far[item, NEXT] *= effects[path[first - 2], item, FAR, NEXT]
        if not changed:
            break


@inner_kernel
def _earn(
    effects: Floats,
    slot_odds: Floats,
    boost: Floats,
    far: Floats,
    path: Ints,
    first: int,
    end: int,
    below: Floats,
    earned: Floats,
) -> float:
    """The clicks of a user who reaches `first`, taking `below[end]` for the slots from `end` on.

    Writes the same for each slot from `first` to `end` in `earned`.
    """
    total = below[end]
    for slot in range(end - 1, first - 1, -1):
        item = path[slot]
        click, stay = far[item, CLICK], far[item, NEXT]
        for above in range(max(first - 2, 0), slot - 2):
            click *= effects[path[above], item, FAR, CLICK]
            stay *= effects[path[above], item, FAR, NEXT]
        if slot + 1 < len(path):
            click *= effects[path[slot + 1], item, BELOW, CLICK]
        click, stay = chances(effects, slot_odds, path, slot, item, click, stay)
        total = boost[item] * click + stay * total
        earned[slot] = total
    return total


@inner_kernel
def _obeys(rules: Ints, items: Ints, path: Ints, first: int, shown: Ints) -> bool:
    """Whether a path that obeys the rules above `first` does so to the end."""
    for slot in range(len(path)):
        shown[slot] = items[path[slot]]
        if slot >= first and not allows(rules, shown, slot, shown[slot]):
            return False
    return True
