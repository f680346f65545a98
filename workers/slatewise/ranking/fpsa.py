"""FPSA's beam search, and the exact optimum of its reward.

With `reach` the chance that a slot is seen, each item adds `reach * next` to the views (which start at 1)
and `reach * ctr` to the clicks. The reward is `alpha * views + beta * clicks`. With `depth="final"` the
views are instead the chance of passing the last slot.
"""

import math
import operator
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from slatewise.arrays import Floats, Ints, kernel
from slatewise.ranking.backtracking import arrange
from slatewise.ranking.slots import (
    COUNT,
    FEASIBLE,
    HEAD,
    PIN,
    SIZE,
    Constraints,
    allows,
    doubles,
    open_tables,
    rank_open,
)

Depth = Literal["expected", "final"]


def fpsa(
    ctr: ArrayLike,
    next_prob: ArrayLike,
    size: int,
    *,
    beam: int = 5,
    alpha: float = 0.5,
    beta: float = 0.5,
    depth: Depth = "expected",
) -> Ints:
    """The lists that FPSA's beam search keeps, best first, as (lists, size) indices into the candidates.

    `size` is cut to the number of candidates, and there are fewer than `beam` lists if no more exist.

    >>> fpsa([0.1, 0.3, 0.2], [0.9, 0.2, 0.8], 2, beam=2).tolist()
    [[0, 2], [2, 0]]
    """
    clicks, onward, size = _checked(ctr, next_prob, size)
    lists = np.empty((1, _whole("beam", beam, 1), size), np.int32)
    tables = _no_rules(clicks.shape[1], size)
    return lists[0, : _beam_search(tables, clicks, onward, *_reward(alpha, beta, depth), lists)]


def best_list(
    ctr: ArrayLike,
    next_prob: ArrayLike,
    size: int,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    depth: Depth = "expected",
) -> Ints:
    """The list of `size` candidates with the highest reward, as indices. `size` is cut to their number.

    >>> best_list([0.1, 0.3, 0.2], [0.9, 0.2, 0.8], 2, alpha=0).tolist()
    [2, 1]
    """
    clicks, onward, size = _checked(ctr, next_prob, size)
    places = np.zeros(clicks.shape)
    _optimum(_no_rules(clicks.size, size), clicks, onward, *_reward(alpha, beta, depth), places)
    return places[0].argsort()[:size].astype(np.int32)


def beam_lists(
    ctr: Floats,
    next_prob: Floats,
    constraints: Constraints,
    *,
    beam: int,
    alpha: float,
    beta: float,
    depth: Depth,
) -> Ints:
    """`fpsa` for a batch, under rules: (requests, beam, slots). The best list repeats if too few exist."""
    lists = constraints.blank_lists(beam)
    _beam_search(constraints.tables, doubles(ctr), doubles(next_prob), *_reward(alpha, beta, depth), lists)
    return lists


def best_lists(
    ctr: Floats, next_prob: Floats, constraints: Constraints, *, alpha: float, beta: float, depth: Depth
) -> Ints:
    """`best_list` for a batch. Under pins or spacing it is the allowed list that best follows the optimum."""
    places = np.zeros(ctr.shape)
    _optimum(constraints.tables, doubles(ctr), doubles(next_prob), *_reward(alpha, beta, depth), places)
    return arrange(-places, constraints)


def _checked(ctr: ArrayLike, next_prob: ArrayLike, size: int) -> tuple[Floats, Floats, int]:
    """One request as a batch, and its list size."""
    clicks, onward = _numbers("ctr", ctr), _numbers("next_prob", next_prob)
    if clicks.size != onward.size:
        raise ValueError(f"ctr has {clicks.size} values and next_prob has {onward.size}: they must match")
    if (bad := _first_improbable(clicks, onward)) >= 0:
        name, values = ("next_prob", onward) if 0 <= clicks[0, bad] <= 1 else ("ctr", clicks)
        raise ValueError(f"{name}[{bad}] is {values[0, bad]}, but a probability is between 0 and 1")
    return clicks, onward, min(_whole("size", size, 0), clicks.size)


def _numbers(name: str, given: ArrayLike) -> Floats:
    try:
        values = np.asarray(given, np.float64, order="C")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a sequence of numbers") from None
    if values.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not the shape {values.shape}")
    return values[None]


def _whole(name: str, given: int, least: int) -> int:
    try:
        if (value := operator.index(given)) >= least:
            return value
    except TypeError:
        pass
    raise ValueError(f"{name} must be a whole number of at least {least}, not {given!r}")


def _reward(alpha: float, beta: float, depth: Depth) -> tuple[float, float, bool]:
    if depth not in ("expected", "final"):
        raise ValueError(f"depth must be 'expected' or 'final', not {depth!r}")
    try:
        if 0 <= alpha < math.inf and 0 <= beta < math.inf:
            return float(alpha), float(beta), depth == "final"
    except TypeError:
        pass
    raise ValueError(f"alpha and beta must be finite numbers of at least 0, not {alpha!r} and {beta!r}")


@lru_cache(maxsize=256)
def _no_rules(count: int, size: int) -> Ints:
    return open_tables(np.array([count]), np.array([size]))


@kernel
def _first_improbable(ctr: Floats, next_prob: Floats) -> int:
    for place in range(ctr.shape[1]):
        if not (0 <= ctr[0, place] <= 1 and 0 <= next_prob[0, place] <= 1):
            return place
    return -1


_VIEWS, _CLICKS, _REACH = range(3)


@kernel
def _beam_search(
    tables: Ints, ctr: Floats, next_prob: Floats, alpha: float, beta: float, final: bool, lists: Ints
) -> int:
    """Fill `lists`, and say how many distinct ones the last request has."""
    beam, longest, width = lists.shape[1], lists.shape[2], tables.shape[2]
    words = width // 64 + 1
    # Slots take turns at the two halves of these. A path is its items, then the set of them as bits.
    paths, sums = np.empty((2 * beam, longest + words), np.int64), np.empty((2 * beam, 3))
    parents, items = np.empty(beam, np.int64), np.empty(beam, np.int64)
    rewards, gain, order = np.empty(beam), np.empty(width), np.empty(width, np.int64)
    kept = 0
    for request in range(len(tables)):
        rules = tables[request]
        count, size = rules[HEAD, COUNT], rules[HEAD, SIZE]
        for item in range(count):
            gain[item] = alpha * next_prob[request, item] + beta * ctr[request, item]
        asked = size + beam
        ranked = rank_open(rules, gain, order, asked)
        for word in range(words):
            paths[0, longest + word] = 0
        sums[0, _VIEWS], sums[0, _CLICKS], sums[0, _REACH] = 1, 0, 1
        old, kept = 0, 1
        for slot in range(size):
            found, pin = 0, rules[PIN, slot]
            for parent in range(old, old + kept):
                path, reach = paths[parent], sums[parent, _REACH]
                views, clicks = 0.0 if final else sums[parent, _VIEWS], sums[parent, _CLICKS]
                for rank in range(count if pin < 0 else 1):
                    if pin >= 0 or reach == 0:  # where nobody gets this far all items tie
                        item = max(pin, rank)
                    else:
                        if rank == asked:
                            asked *= 2
                            ranked = rank_open(rules, gain, order, asked)
                        if rank == ranked:
                            break
                        item = order[rank]
                    if path[longest + (item >> 6)] >> (item & 63) & 1:
                        continue
                    reward = alpha * (views + reach * next_prob[request, item])
                    reward += beta * (clicks + reach * ctr[request, item])
                    if found == beam and reward <= rewards[beam - 1]:
                        break  # the items that follow gain no more
                    if not allows(rules, path, slot, item):
                        continue
                    found = min(found + 1, beam)
                    place = found - 1
                    while place > 0 and reward > rewards[place - 1]:
                        rewards[place], parents[place] = rewards[place - 1], parents[place - 1]
                        items[place] = items[place - 1]
                        place -= 1
                    rewards[place], parents[place], items[place] = reward, parent, item
            old, kept = beam - old, found
            for place in range(kept):
                child, parent, item = old + place, parents[place], items[place]
                for column in range(longest + words):
                    paths[child, column] = paths[parent, column]
                paths[child, slot] = item
                paths[child, longest + (item >> 6)] |= 1 << (item & 63)
                reach = sums[parent, _REACH]
                sums[child, _REACH] = reach * next_prob[request, item]
                sums[child, _VIEWS] = sums[parent, _VIEWS] + sums[child, _REACH]
                sums[child, _CLICKS] = sums[parent, _CLICKS] + reach * ctr[request, item]
        for place in range(beam):
            for slot in range(size):
                best = paths[old + (place if place < kept else 0), slot]
                lists[request, place, slot] = best if kept else rules[FEASIBLE, slot]
    return kept


@kernel
def _optimum(
    tables: Ints, ctr: Floats, next_prob: Floats, alpha: float, beta: float, final: bool, places: Floats
) -> None:
    """Number the open candidates: first the optimum for the slots without a pin, then the rest.

    Any set is best in descending order of gain / (1 - next), so sort once and choose the set.
    `best[i, j]` is the most that j of the candidates from rank i on can earn.
    """
    width = tables.shape[2]
    gain, urgency, order = np.empty(width), np.empty(width), np.empty(width, np.int64)
    for request in range(len(tables)):
        rules, onward = tables[request], next_prob[request]
        for item in range(rules[HEAD, COUNT]):
            gain[item] = beta * ctr[request, item] + (0.0 if final else alpha * onward[item])
            urgency[item] = gain[item] / (1 - onward[item]) if gain[item] > 0 else 0.0
        ranked = rank_open(rules, urgency, order, rules[HEAD, COUNT])
        wanted = 0
        for slot in range(rules[HEAD, SIZE]):
            wanted += rules[PIN, slot] < 0
        best = np.empty((ranked + 1, wanted + 1))
        for rank in range(ranked, -1, -1):
            best[rank, 0] = alpha if final else 0.0
            for left in range(1, min(wanted, ranked - rank) + 1):
                take = gain[order[rank]] + onward[order[rank]] * best[rank + 1, left - 1]
                best[rank, left] = take if left == ranked - rank else max(take, best[rank + 1, left])
        left = wanted
        for rank in range(ranked):
            item = order[rank]
            if left > 0 and (
                left == ranked - rank
                or gain[item] + onward[item] * best[rank + 1, left - 1] >= best[rank + 1, left]
            ):
                places[request, item] = wanted - left
                left -= 1
            else:
                places[request, item] = wanted + rank
