"""The kernels that train PRFM: one step of gradient descent for each list."""

import math
from typing import NamedTuple

import numpy as np

from slatewise.arrays import Bools, Floats, Ints, Keys, Tokens, kernel, vector_kernel
from slatewise.features.keys import mix
from slatewise.learning.pairs import draw, pairwise_slopes, pointwise_slopes, sample_pairs
from slatewise.learning.prfm import score_sums, sum_lines

MAX_SCORE = 30.0
"""Odds beyond e to this power are not learned from clicks: a step that leads there is diverging."""

# AdaGrad's sums fade at each of a row's steps, so that its step size levels off and it can follow drift.
_KEPT = 0.995
# Ids take the full rate. An item has dozens of other terms, shared with many items, whose steps add up.
_SHARED_LINEAR_RATE = 0.03
_SHARED_VECTOR_RATE = 0.15
_SLOT_KEPT = 0.9999
_SLOT_RATE = 0.3


class Tuning(NamedTuple):
    pairwise: bool
    sampler: int
    max_pairs: int
    rate: float
    l2: float
    init_std: float


@kernel
def select_terms(terms: Tokens, shapes: Ints, seen: Bools) -> tuple[Keys, Ints]:
    """The terms to train, without padding or unseen slots, and the place of each among `terms`.

    A list's shape is (user terms, slots, terms an item). Its user's terms come first, then each slot's.
    """
    keys, places = np.empty(len(terms), np.uint64), np.empty(len(terms), np.int64)
    found = start = first_slot = 0
    for at in range(len(shapes)):
        for slot in range(-1, shapes[at, 1]):
            end = start + (shapes[at, 0] if slot < 0 else shapes[at, 2])
            if slot < 0 or seen[first_slot + slot]:
                for place in range(start, end):
                    if terms[place]:
                        keys[found], places[found] = terms[place], place
                        found += 1
            start = end
        first_slot += shapes[at, 1]
    return keys[:found], places[:found]


@kernel
def seed_row(row: Floats, seed: np.uint64, key: np.uint64, init_std: float) -> None:
    """A new term's row: no linear weight, and a uniform vector that depends only on the seed and the term."""
    stream, square = mix(seed ^ mix(key)), 0.0
    for f in range(len(row) - 1):
        row[f] = (draw(stream, f) - 0.5) * math.sqrt(12) * init_std
        square += row[f] * row[f]
    row[-1] = -0.5 * square


@kernel
def train_lists(
    model: tuple[Floats, Floats, Floats, Bools, Ints],
    lists: tuple[Keys, Ints, Bools, Floats],
    terms: tuple[Keys, Ints, Ints, Bools],
    seed: np.uint64,
    tuning: Tuning,
) -> tuple[int, float, int]:
    """Learn from each list in turn. Gives the pairs used, the sum of the lists' losses, and steps refused.

    A row is reset when its list's turn comes and no sooner: an earlier list may still need it for the term
    that it held then. That is why the cut into batches cannot change the result.
    """
    weights, squares, slot_bias, changed, numbers = model
    requests, shapes, seen, labels = lists
    keys, places, rows, new = terms
    pair_count = refused = term = start = first_slot = 0
    loss_sum = 0.0
    for at in range(len(shapes)):
        user_width, length, item_width = shapes[at, 0], shapes[at, 1], shapes[at, 2]
        # A line of the grid holds the user's rows (line 0), or a seen slot's.
        slots, lines = np.empty(length, np.int64), np.empty(length, np.int64)
        seen_labels = np.empty(length, np.float32)
        size = 0
        for slot in range(length):
            if seen[first_slot + slot]:
                slots[size], lines[slot], seen_labels[size] = slot, size + 1, labels[first_slot + slot]
                size += 1

        grid = np.full((size + 1, max(user_width, item_width)), -1, np.int32)
        end = start + user_width + length * item_width
        line, line_start, line_end, slot = 0, start, start + user_width, -1
        while term < len(places) and places[term] < end:
            while places[term] >= line_end:
                slot += 1
                line, line_start, line_end = lines[slot], line_end, line_end + item_width
            row = rows[term]
            grid[line, places[term] - line_start], changed[row] = row, True
            if new[term]:
                seed_row(weights[row], seed, keys[term], tuning.init_std)
                squares[row, 0] = squares[row, 1] = 0
            term += 1
        start, first_slot = end, first_slot + length

        pairs, loss, taken = _train_list(
            weights,
            squares,
            slot_bias,
            numbers,
            grid,
            slots,
            seen_labels[:size],
            mix(seed ^ requests[at]),
            tuning,
        )
        if taken:
            pair_count, loss_sum = pair_count + pairs, loss_sum + loss
        else:
            refused += 1
    return pair_count, loss_sum, refused


@kernel
def _train_list(
    weights: Floats,
    squares: Floats,
    slot_bias: Floats,
    numbers: Ints,
    grid: Ints,
    slots: Ints,
    labels: Floats,
    seed: np.uint64,
    tuning: Tuning,
) -> tuple[int, float, bool]:
    """The step is made on a copy of the rows, and kept only if the list then still scores sanely."""
    size = len(labels)
    item_lines = np.empty((1, size), np.int32)
    for at in range(size):
        item_lines[0, at] = at + 1
    sums = sum_lines(weights, grid)
    scores = score_sums(sums, sums, item_lines)[0]
    biased, slopes = np.empty(size), np.zeros(size)
    for at in range(size):
        biased[at] = scores[at] + slot_bias[slots[at], 0]
    if tuning.pairwise:
        pairs, total = sample_pairs(scores, labels, tuning.sampler, tuning.max_pairs, seed)
        pair_count, loss = len(pairs), pairwise_slopes(biased, labels, pairs, total, slopes)
    else:
        pair_count, loss = 0, pointwise_slopes(biased, labels, slopes)

    rows, numbered = _number_rows(grid, numbers)
    stepped, new_squares = _step_rows(weights, squares, rows, numbered, sums, slopes, tuning)
    sums = sum_lines(stepped, numbered)
    after = _extent(score_sums(sums, sums, item_lines)[0], tuning.pairwise)
    if not after <= max(MAX_SCORE, _extent(scores, tuning.pairwise)):
        return pair_count, loss, False

    for at in range(len(rows)):
        row = rows[at]
        for f in range(weights.shape[1]):
            weights[row, f] = stepped[at, f]
        squares[row, 0], squares[row, 1] = new_squares[at, 0], new_squares[at, 1]
    for at in range(size):
        bias = slot_bias[slots[at]]
        bias[1] = _SLOT_KEPT * bias[1] + slopes[at] ** 2
        bias[0] -= _SLOT_RATE * slopes[at] / math.sqrt(1 + bias[1])
    return pair_count, loss, True


@kernel
def _extent(scores: Floats, pairwise: bool) -> float:
    """How far the scores reach, or NaN. A pairwise loss leaves their common level free."""
    extent = 0.0
    for score in scores:
        if not math.isfinite(score):
            return math.nan
        extent = max(extent, abs(score - scores[0] if pairwise else score))
    return extent


@kernel
def _number_rows(grid: Ints, numbers: Ints) -> tuple[Ints, Ints]:
    """The distinct rows, and the grid in terms of those. `numbers` is all 0, before and after."""
    rows, numbered = np.empty(grid.size, np.int32), np.full(grid.shape, -1, np.int32)
    found = 0
    for line in range(len(grid)):
        for column in range(grid.shape[1]):
            row = grid[line, column]
            if row >= 0:
                if not numbers[row]:
                    rows[found], numbers[row] = row, found + 1
                    found += 1
                numbered[line, column] = numbers[row] - 1
    for at in range(found):
        numbers[rows[at]] = 0
    return rows[:found], numbered


@vector_kernel
def _step_rows(
    weights: Floats, squares: Floats, rows: Ints, numbered: Ints, sums: Floats, slopes: Floats, tuning: Tuning
) -> tuple[Floats, Floats]:
    """The rows after one step, and their sums of squared gradients.

    A score's gradient in one of its vectors is the sum of its other vectors. So each line's pull, the slope
    times the sum of all its vectors, is made once; a term adds up its lines' pulls and takes itself out.
    """
    factors = weights.shape[1] - 1
    pulls = np.zeros(sums.shape, np.float32)
    for line in range(1, len(sums)):
        slope = np.float32(slopes[line - 1])
        for f in range(factors):
            pulls[line, f] = slope * (sums[0, f] + sums[line, f])
            pulls[0, f] += pulls[line, f]
        pulls[line, factors] = slope
        pulls[0, factors] += slope

    stepped, new_squares = (
        np.zeros((len(rows), factors + 1), np.float32),
        np.empty((len(rows), 2), np.float32),
    )
    is_id = np.zeros(len(rows), np.bool_)
    for line in range(len(numbered)):
        for column in range(numbered.shape[1]):
            at = numbered[line, column]
            if at >= 0:
                is_id[at] |= column == 0
                for f in range(factors + 1):
                    stepped[at, f] += pulls[line, f]

    for at in range(len(rows)):
        row, slope = rows[at], stepped[at, factors]
        own = np.float32(tuning.l2 - slope)
        length = gradient_length = np.float32(0)
        for f in range(factors):
            stepped[at, f] += own * weights[row, f]
            length += weights[row, f] * weights[row, f]
            gradient_length += stepped[at, f] * stepped[at, f]
        linear = weights[row, factors] + 0.5 * length
        slope += tuning.l2 * linear
        new_squares[at, 0] = _KEPT * squares[row, 0] + slope * slope
        new_squares[at, 1] = _KEPT * squares[row, 1] + gradient_length
        linear_rate, vector_rate = (1.0, 1.0) if is_id[at] else (_SHARED_LINEAR_RATE, _SHARED_VECTOR_RATE)
        linear -= tuning.rate * linear_rate * slope / math.sqrt(1 + new_squares[at, 0])
        step = np.float32(tuning.rate * vector_rate / math.sqrt(1 + new_squares[at, 1]))
        length = np.float32(0)
        for f in range(factors):
            stepped[at, f] = weights[row, f] - step * stepped[at, f]
            length += stepped[at, f] * stepped[at, f]
        stepped[at, factors] = linear - 0.5 * length
    return stepped, new_squares
