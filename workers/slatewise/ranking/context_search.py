"""The context-aware search: lists for a model in which its neighbours change an item's chances.

A beam proposes lists, and small changes then improve the best. Logits become odds against, `exp(-logit)`,
once for the batch, so that the inner loops only multiply: a probability is `1 / (1 + odds)`.
"""

import numpy as np

from slatewise.arrays import Floats, Ints, kernel
from slatewise.ranking.local_search import CLICK, NEXT, chances, improve, shifted
from slatewise.ranking.relations import BELOW, FAR
from slatewise.ranking.slots import HEAD, SIZE, Constraints, allows, doubles, rank_open

EXTRA = 14
"""Candidates on a shortlist beyond the list size."""
BEAM = 4


def shortlist(optimum: Ints, ctr: Floats, next_prob: Floats, constraints: Constraints) -> Ints:
    """The candidates worth searching, padded with -1: the list with most clicks, then runners-up."""
    width = min(optimum.shape[1] + EXTRA, int(constraints.count.max(initial=0)))
    short = np.full((len(optimum), width), -1, np.int32)
    short[:, : optimum.shape[1]] = optimum
    _add_runners_up(constraints.tables, doubles(ctr), doubles(next_prob), short)
    return short


def context_lists(
    short: Ints,
    logits: Floats,
    effects: Floats,
    slot_bias: Floats,
    constraints: Constraints,
    *,
    lists: int = 2,
) -> Ints:
    """Distinct allowed lists with the most boosted clicks, best first. The best repeats if too few exist.

    `short` is from `shortlist`, and the other arrays follow its order; their last axis is (click, next).
    Item c at slot t has the logits `logits[c] + slot_bias[t]`, plus `effects[a, c, place]` for each item a
    that stands in one of `relations.PLACES` to it.
    """
    found = constraints.blank_lists(lists)
    boost = np.ones(short.shape)
    if constraints.boost is not None:
        boost[:] = np.take_along_axis(constraints.boost, short, axis=1)
    slot_bias = slot_bias.take(np.arange(found.shape[2]), axis=0, mode="clip")
    odds = _odds_against(logits), _odds_against(effects), _odds_against(slot_bias)
    _search(constraints.tables, np.array(short, np.int64, order="C"), *odds, boost, max(BEAM, lists), found)
    return found


def _odds_against(logits: Floats) -> Floats:
    odds = np.negative(logits, dtype=np.float32, order="C")
    with np.errstate(over="ignore"):  # infinite odds against are a probability of 0
        return np.exp(odds, out=odds)


@kernel
def _add_runners_up(tables: Ints, ctr: Floats, next_prob: Floats, short: Ints) -> None:
    """Rank the rest by what each would earn with the optimum's lower slots after it."""
    worth, order = np.empty(tables.shape[2]), np.empty(tables.shape[2], np.int64)
    for request in range(len(tables)):
        rules = tables[request]
        size = rules[HEAD, SIZE]
        below = 0.0
        for slot in range(size - 1, size // 4, -1):
            below = ctr[request, short[request, slot]] + next_prob[request, short[request, slot]] * below
        for item in range(min(ctr.shape[1], len(worth))):
            worth[item] = ctr[request, item] + next_prob[request, item] * below
        for slot in range(size):
            worth[short[request, slot]] = -1
        filled = size
        for rank in range(rank_open(rules, worth, order, min(EXTRA, short.shape[1]))):
            if worth[order[rank]] >= 0:
                short[request, filled] = order[rank]
                filled += 1


@kernel
def _search(
    tables: Ints,
    short: Ints,
    odds: Floats,
    effects: Floats,
    slot_odds: Floats,
    boost: Floats,
    beam: int,
    found: Ints,
) -> None:
    for request in range(len(tables)):
        rules, size = tables[request], tables[request, HEAD, SIZE]
        count = 0
        while count < short.shape[1] and short[request, count] >= 0:
            count += 1
        items = short[request, :count]
        paths = _beam_search(rules, items, odds[request], effects[request], slot_odds, boost[request], beam)
        improved = len(paths) - 1
        for slot in range(size):
            paths[improved, slot] = paths[0, slot]
        improve(rules, items, odds[request], effects[request], slot_odds, boost[request], paths[improved])

        filled = 0
        for place in range(len(paths)):
            path = paths[place - 1]  # the improved list comes first
            fresh = filled < found.shape[1]
            for earlier in range(filled):
                same = True
                for slot in range(size):
                    same &= found[request, earlier, slot] == items[path[slot]]
                fresh &= not same
            if fresh:
                for rest in range(filled, found.shape[1] if filled == 0 else filled + 1):
                    for slot in range(size):
                        found[request, rest, slot] = items[path[slot]]
                filled += 1


@kernel
def _beam_search(
    rules: Ints, items: Ints, odds: Floats, effects: Floats, slot_odds: Floats, boost: Floats, beam: int
) -> Ints:
    """Lists of places on the shortlist, best first, and a spare row. At a dead end: the shortlist's start.

    A prefix is worth its clicks, plus its reach times what the exact optimum earns in the slots left.
    """
    size, count = rules[HEAD, SIZE], len(items)
    below = np.zeros(size + 1)
    for slot in range(size - 1, 0, -1):
        click = boost[slot] / (1 + odds[slot, CLICK] * slot_odds[slot, CLICK])
        below[slot] = click + below[slot + 1] / (1 + odds[slot, NEXT] * slot_odds[slot, NEXT])

    # Slots take turns at the two halves of these. `far` has the effects from three or more slots up.
    paths, shown = np.zeros((2 * beam, size), np.int64), np.zeros((2 * beam, size), np.int64)
    used, far = np.zeros((2 * beam, count), np.int64), np.empty((2 * beam, 2 * count))
    reach = np.zeros(2 * beam)
    worths, steps = np.zeros(beam), np.zeros(beam, np.int64)
    # For each next item: the prefix's clicks with that item below it, and the item's own chances.
    earned, clicked, onward = (
        np.zeros((2 * beam, count)),
        np.empty((2 * beam, count)),
        np.empty((2 * beam, count)),
    )
    for item in range(count):
        far[0, 2 * item + CLICK], far[0, 2 * item + NEXT] = odds[item, CLICK], odds[item, NEXT]
    reach[0] = 1
    old, kept = 0, 1
    for slot in range(size):
        found = 0
        for parent in range(old, old + kept):
            path, prefix = paths[parent], shown[parent]
            for item in range(count):
                click, stay = chances(
                    effects, slot_odds, path, slot, item, far[parent, 2 * item], far[parent, 2 * item + 1]
                )
                clicked[parent, item], onward[parent, item] = click, stay
            for item in range(count):
                worth = clicked[parent, item] * boost[item] + onward[parent, item] * below[slot + 1]
                worth = earned[parent, item] + reach[parent] * worth
                # One test rather than three, as the processor could predict none of them.
                if used[parent, item] | ((found == beam) & (worth <= worths[beam - 1])):
                    continue
                if not allows(rules, prefix, slot, items[item]):
                    continue
                found = min(found + 1, beam)
                place = found - 1
                while place > 0 and worth > worths[place - 1]:
                    worths[place], steps[place] = worths[place - 1], steps[place - 1]
                    place -= 1
                worths[place], steps[place] = worth, parent << 16 | item
        old, kept = beam - old, found
        for place in range(kept):
            child, parent, item = old + place, steps[place] >> 16, steps[place] & 0xFFFF
            for above in range(slot):
                paths[child, above], shown[child, above] = paths[parent, above], shown[parent, above]
            paths[child, slot], shown[child, slot] = item, items[item]
            before, click, worth = earned[parent, item], clicked[parent, item], reach[parent] * boost[item]
            reach[child] = reach[parent] * onward[parent, item]
            distant = paths[child, max(slot - 2, 0)]
            for other in range(count):
                used[child, other] = used[parent, other]
                earned[child, other] = before + worth * shifted(click, effects[other, item, BELOW, CLICK])
                for head in range(2):
                    effect = effects[distant, other, FAR, head] if slot >= 2 else 1.0
                    far[child, 2 * other + head] = far[parent, 2 * other + head] * effect
            used[child, item] = 1
    best = np.zeros((max(kept, 1) + 1, size), np.int64)
    for place in range(len(best) - 1):
        for slot in range(size):
            best[place, slot] = paths[old + place, slot] if kept else slot
    return best
