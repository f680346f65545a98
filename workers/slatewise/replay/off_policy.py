"""Inverse-propensity terms, slot by slot.

A logged click counts for a strategy if that strategy puts the same item in the same slot, weighted by
one over the chance that the logging policy did. This is unbiased when a click depends only on the item
and its slot. It cannot see scrolling, or what neighbours do to each other.
"""

from typing import NamedTuple

import numpy as np

from slatewise.arrays import Bools, Floats


class Terms(NamedTuple):
    """Sums over each list's slots."""

    clicks: Floats
    weight: Floats
    squared_weight: Floats


def weigh(matches: Bools, clicked: Bools, propensities: Floats) -> Terms:
    """`matches` marks the slots at which a list agrees with the logged one. A propensity of 0 is unknown."""
    inverse = np.divide(1, propensities, out=np.zeros_like(propensities), where=propensities > 0)
    weights = matches * inverse
    return Terms((weights * clicked).sum(axis=-1), weights.sum(axis=-1), np.square(weights).sum(axis=-1))


def effective_size(weight: Floats, squared_weight: Floats) -> float:
    """How many unweighted slots would tell as much (Kish's formula)."""
    squares = squared_weight.sum(dtype=float)
    return float(weight.sum(dtype=float) ** 2 / squares) if squares else 0.0
