"""What the ranker derives for each candidate: its upstream score, its counts, and its fit to the history.

A fit asks how far the user's earlier items beat their expected clicks, among those that share a token
with the candidate, lie near it in a number, or point the same way in a vector.
"""

from typing import NamedTuple

import numpy as np

from slatewise.arrays import Array, Floats, Ints, Tokens, vector_kernel
from slatewise.features.counts import CLICKERS, HORIZONS
from slatewise.features.keys import distinct
from slatewise.features.layout import Layout

SCORE, RELATIVE_SCORE = 0, 1
RATIOS = slice(2, 2 + HORIZONS)
_COUNTS = slice(2, 2 + 2 * HORIZONS)
_FIRST_FIT = _COUNTS.stop

_ITEM_PRIOR = 3.0  # an item's ratio starts as if this many clicks had been expected, and had come
_FIT_PRIOR = 3.0
_USER_PRIOR = 2.0
_BANDS = 12


class Past(NamedTuple):
    """The seen slots of all the batch's histories. Request b's begin at `starts[b]`."""

    starts: Ints
    items: Ints
    weights: Floats
    expected: Floats


def names(layout: Layout) -> list[str]:
    horizons = ("short", "medium", "long")
    counts = [f"{kind} {horizon}" for kind in ("click ratio", "evidence") for horizon in horizons]
    shared = ["item", *layout.token_fields, "co-clicks"]
    return [
        *("score", "relative score", *counts, "user click ratio", "history"),
        *(f"{kind} {name}" for name in shared for kind in ("fit", "overlap")),
        *(f"fit {name}" for name in (*layout.value_fields, "click ratio")),
        *(f"score of same {each.name}" for each in layout.features if each.kind == "categorical"),
    ]


def derive(
    layout: Layout,
    index: Ints,
    scores: Floats,
    tokens: Tokens,
    values: Floats,
    counts: Array,
    past: Past,
    users: Tokens,
    usual: float,
) -> Floats:
    """Shape (requests, candidates, signals), in the order of `names`. `usual` is the usual click rate."""
    clicks, expected = counts["clicks"], counts["expected"]
    # As ratios of odds, since the models add them to a logit.
    rates = np.minimum(usual * (clicks + _ITEM_PRIOR) / (expected + _ITEM_PRIOR), 0.9 + 0.1 * usual)
    ratios = np.log(rates / (1 - rates) * ((1 - usual) / usual))
    by_item = np.concatenate([ratios, expected / (expected + 4 * _ITEM_PRIOR)], axis=1)
    width = tokens.shape[1]
    token_ends = [1, *(field.stop for field in layout.token_fields.values()), width + CLICKERS]
    # The click ratio is one more number to fit: some users like what everyone likes, and others do not.
    values = np.concatenate([values, 2 * ratios[:, -1:]], axis=1)
    value_ends = [*(field.stop for field in layout.value_fields.values()), values.shape[1]]
    shared = np.concatenate([tokens, counts["clickers"]], axis=1)
    single = [layout.token_fields[each.name].start for each in layout.features if each.kind == "categorical"]
    return _derive(
        index,
        scores,
        by_item,
        shared,
        np.array(token_ends),
        values,
        np.array(value_ends),
        past,
        users,
        np.array(single, np.int64),
    )


@vector_kernel
def _derive(
    index: Ints,
    scores: Floats,
    by_item: Floats,
    tokens: Tokens,
    token_ends: Ints,
    values: Floats,
    value_ends: Ints,
    past: Past,
    users: Tokens,
    categorical: Ints,
) -> Floats:
    first_token, first_value = _FIRST_FIT + 2, _FIRST_FIT + 2 + 2 * len(token_ends)
    first_peer = first_value + len(value_ends)
    signals = np.zeros((index.shape[0], index.shape[1], first_peer + len(categorical)), np.float32)
    for request in range(len(index)):
        count, mean = 0, 0.0
        while count < index.shape[1] and index[request, count] >= 0:
            mean += scores[request, count]
            count += 1
        start, end = past.starts[request], past.starts[request + 1]
        items, candidates, out = past.items[start:end], index[request, :count], signals[request]
        surprise, shift = _surprise(items, past.weights[start:end], past.expected[start:end], by_item)
        for at in range(count):
            out[at, SCORE], out[at, RELATIVE_SCORE] = scores[request, at], scores[request, at] - mean / count
            for column in range(2 * HORIZONS):
                out[at, 2 + column] = by_item[candidates[at], column]
            out[at, _FIRST_FIT], out[at, _FIRST_FIT + 1] = shift, len(items) / (len(items) + 30.0)
        _peer_scores(out, first_peer, candidates, tokens, categorical)
        if len(items):
            _token_fit(out, first_token, candidates, items, surprise, tokens, token_ends, users[request])
            _value_fit(out, first_value, candidates, items, surprise, values, value_ends)
    return signals


@vector_kernel
def _peer_scores(out: Floats, first: int, candidates: Ints, tokens: Tokens, columns: Ints) -> None:
    """How the ranking stage rates the other candidates with the same value: a hint of the user's taste."""
    keys, sums = np.empty(len(candidates), np.uint64), np.empty((len(candidates), 2), np.float32)
    for field in range(len(columns)):
        for at in range(len(candidates)):
            keys[at], sums[at, 0], sums[at, 1] = tokens[candidates[at], columns[field]], 0, 0
        group = distinct(keys)[1]
        for at in range(len(candidates)):
            sums[group[at], 0] += out[at, RELATIVE_SCORE]
            sums[group[at], 1] += 1
        for at in range(len(candidates)):
            if keys[at]:  # shrunk as if by two more peers of average score
                out[at, first + field] = (sums[group[at], 0] - out[at, RELATIVE_SCORE]) / (
                    sums[group[at], 1] + 1
                )


@vector_kernel
def _surprise(items: Ints, weights: Floats, expected: Floats, by_item: Floats) -> tuple[Floats, float]:
    """For each past slot: its clicks beyond those expected of this item and user, its variance, its click.

    Also the user's own shift in the logit, by Newton's method.
    """
    surprise, odds = np.empty((len(items), 3), np.float32), np.empty(len(items), np.float32)
    clicks, shift = _FIT_PRIOR, 0.0
    for at in range(len(items)):
        odds[at] = expected[at] / (1.001 - expected[at]) * np.exp(by_item[items[at], HORIZONS - 1])
        clicks += weights[at] > 0
    for step in range(4):
        if step:
            slope, curve = -_USER_PRIOR * shift, _USER_PRIOR
            for at in range(len(items)):
                slope, curve = slope + surprise[at, 0], curve + surprise[at, 1]
            shift += min(max(slope / curve, -1.0), 1.0)
        factor = np.exp(shift)
        for at in range(len(items)):
            chance = factor * odds[at] / (1 + factor * odds[at])
            surprise[at, 0], surprise[at, 1] = np.sign(weights[at]) - chance, chance * (1 - chance)
            surprise[at, 2] = (weights[at] > 0) / clicks
    return surprise, shift


@vector_kernel
def _token_fit(
    out: Floats,
    first: int,
    candidates: Ints,
    items: Ints,
    surprise: Floats,
    tokens: Tokens,
    ends: Ints,
    user: int,
) -> None:
    mask = 1023
    while mask < 3 * len(items) * tokens.shape[1]:
        mask = 2 * mask + 1
    cells = np.zeros(mask + 1, np.int32)  # an entry's number; entry 0 stands for none, and stays all zero
    held = np.zeros(len(items) * tokens.shape[1] + 1, np.uint32)
    sums = np.zeros((len(held), 3), np.float32)
    entries = 0
    for at in range(len(items)):
        for column in range(tokens.shape[1]):
            token = tokens[items[at], column]
            if token == 0 or token == user:
                continue
            cell = token & mask
            while cells[cell] and held[cells[cell]] != token:
                cell = (cell + 1) & mask
            if not cells[cell]:
                entries += 1
                cells[cell], held[entries] = entries, token
            for part in range(3):
                sums[cells[cell], part] += surprise[at, part]
    for entry in range(1, entries + 1):
        sums[entry, 0] /= sums[entry, 1] + _FIT_PRIOR
    for at in range(len(candidates)):
        start = 0
        for field in range(len(ends)):
            fit = overlap = present = np.float32(0)
            for column in range(start, ends[field]):
                token = tokens[candidates[at], column]
                if token == 0:
                    break
                cell = token & mask
                while cells[cell] and held[cells[cell]] != token:
                    cell = (cell + 1) & mask
                fit += sums[cells[cell], 0]
                overlap += sums[cells[cell], 2]
                present += np.float32(1)
            if fit or overlap:
                out[at, first + 2 * field] = fit / np.sqrt(present)
                out[at, first + 2 * field + 1] = overlap / present
            start = ends[field]


@vector_kernel
def _value_fit(
    out: Floats, first: int, candidates: Ints, items: Ints, surprise: Floats, values: Floats, ends: Ints
) -> None:
    start = 0
    for field in range(len(ends)):
        width = ends[field] - start
        if width == 1:
            bands = np.zeros((_BANDS, 2), np.float32)
            for at in range(len(items)):
                place = _band(values[items[at], start])
                for band in range(max(int(place) - 1, 0), min(int(place) + 3, _BANDS)):
                    nearness = 1 - abs(band - place) / 2
                    bands[band, 0] += nearness * surprise[at, 0]
                    bands[band, 1] += nearness * surprise[at, 1]
            for band in range(_BANDS):
                bands[band, 0] /= bands[band, 1] + _FIT_PRIOR
            for at in range(len(candidates)):
                place = _band(values[candidates[at], start])
                low = int(place)
                out[at, first + field] = bands[low, 0] + (place - low) * (bands[low + 1, 0] - bands[low, 0])
        else:
            taste, variance = np.zeros(width, np.float32), _FIT_PRIOR
            for at in range(len(items)):
                variance += surprise[at, 1]
                for column in range(width):
                    taste[column] += surprise[at, 0] * values[items[at], start + column]
            for at in range(len(candidates)):
                along = np.float32(0)
                for column in range(width):
                    along += taste[column] * values[candidates[at], start + column]
                out[at, first + field] = along / (variance * np.sqrt(width))
        start = ends[field]


@vector_kernel
def _band(score: float) -> float:
    return min(max((score + 2.75) * 2, 0.0), _BANDS - 1.001)
