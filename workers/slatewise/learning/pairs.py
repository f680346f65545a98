"""From one list's scores and labels to its loss, and the loss's slope in each score.

Every array has an entry for each seen slot, from the top. A label is the weight of the slot's interactions.
"""

import math

import numpy as np

from slatewise.arrays import Floats, Ints, kernel
from slatewise.features.keys import mix

SAMPLERS = ("uniform", "position-gap", "dynamic")
_UNIFORM, _POSITION_GAP, _DYNAMIC = range(3)
_DYNAMIC_SHARE = 0.3  # the share of a list's ranks over which the chance of being drawn falls to 1/e


@kernel
def draw(seed: np.uint64, number: int) -> float:
    """The seed's `number`-th random number in [0, 1)."""
    bits = mix(seed + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15))
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@kernel
def sample_pairs(
    scores: Floats, labels: Floats, sampler: int, max_pairs: int, seed: np.uint64
) -> tuple[Ints, int]:
    """Rows of (better slot, worse slot), and how many such pairs there were to choose from."""
    size = len(labels)
    pairs = np.empty((size * size // 2, 2), np.int32)
    total = 0
    for gap in range(size - 1, -size, -1):
        for better in range(max(gap, 0), min(size, size + gap)):
            if labels[better] > labels[better - gap]:
                pairs[total, 0], pairs[total, 1] = better, better - gap
                total += 1
    count = min(total, max_pairs)
    if sampler == _POSITION_GAP or (sampler == _UNIFORM and count == total):
        return pairs[:count], total

    chosen = np.empty((count, 2), np.int32)
    if sampler == _UNIFORM:
        for at in range(count):
            pick = at + int(draw(seed, at) * (total - at))
            chosen[at, 0], chosen[at, 1] = pairs[pick, 0], pairs[pick, 1]
            pairs[pick, 0], pairs[pick, 1] = pairs[at, 0], pairs[at, 1]
        return chosen, total

    chance = np.empty(size)
    for slot in range(size):
        rank = 0
        for other in range(size):
            rank += scores[other] > scores[slot]
        chance[slot] = math.exp(-rank / (_DYNAMIC_SHARE * size))
    at = tries = 0
    while at < count:
        pick = int(draw(seed, 2 * tries) * total)
        if draw(seed, 2 * tries + 1) < chance[pairs[pick, 1]]:
            chosen[at, 0], chosen[at, 1] = pairs[pick, 0], pairs[pick, 1]
            at += 1
        tries += 1
    return chosen, total


@kernel
def pairwise_slopes(scores: Floats, labels: Floats, pairs: Ints, total: int, slopes: Floats) -> float:
    """Add the slopes of `ln(1 + exp(worse - better))`, and give its mean.

    A pair weighs the gap between its labels. The scale makes an untrained list's slopes as large as the
    pointwise loss's, so that one learning rate suits both losses and lists of any length.
    """
    scale = 2 * total / (len(pairs) * len(labels))
    loss = 0.0
    for at in range(len(pairs)):
        better, worse = pairs[at, 0], pairs[at, 1]
        cost, error = _log_loss(scores[better] - scores[worse])
        slope = scale * (labels[better] - labels[worse]) * error
        slopes[better] -= slope
        slopes[worse] += slope
        loss += cost
    return loss / len(pairs)


@kernel
def pointwise_slopes(scores: Floats, labels: Floats, slopes: Floats) -> float:
    """Add the slopes of each slot's cross-entropy, and give its mean."""
    loss = 0.0
    for slot in range(len(labels)):
        sign, weight = (1.0, labels[slot]) if labels[slot] > 0 else (-1.0, 1 - labels[slot])
        cost, error = _log_loss(sign * scores[slot])
        slopes[slot] -= sign * weight * error
        loss += cost
    return loss / len(labels)


@kernel
def _log_loss(margin: float) -> tuple[float, float]:
    """`ln(1 + exp(-margin))`, and its slope downwards."""
    small = math.exp(-abs(margin))
    return math.log(1 + small) + max(-margin, 0.0), (small if margin > 0 else 1.0) / (1 + small)
