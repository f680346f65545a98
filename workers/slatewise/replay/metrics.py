"""Ranking metrics on logged clicks.

`hits` says for each slot of a list whether the logged user clicked that item; the last axis is the slot.
`clicks` counts all the clicks on the logged list, so a clicked item that a list leaves out counts against it.
"""

import numpy as np

from slatewise.arrays import Bools, Floats, Ints


def precision(hits: Bools, k: int) -> Floats:
    """The share of the first `k` slots that hold a clicked item."""
    return hits[..., :k].sum(axis=-1) / k


def average_precision(hits: Bools, clicks: Ints) -> Floats:
    """The mean, over the clicks, of the precision at each one's slot.

    >>> float(average_precision(np.array([False, True, False, True]), np.array(2)))
    0.5
    """
    precisions = hits.cumsum(axis=-1) / np.arange(1, hits.shape[-1] + 1)
    return (precisions * hits).sum(axis=-1) / np.maximum(clicks, 1)


def hit_average_precision(hits: Bools, k: int) -> Floats:
    """The Fun-Rec textbook's AP@k, which divides by the hits in the top `k`, and so forgives misses."""
    top = hits[..., :k]
    return average_precision(top, top.sum(axis=-1))


def ndcg(hits: Bools, clicks: Ints, k: int) -> Floats:
    """Discounted gain in the first `k` slots, over that of a list that leads with every click."""
    discounts = 1 / np.log2(np.arange(k) + 2)
    top = hits[..., :k]
    return top @ discounts[: top.shape[-1]] / discounts.cumsum()[np.clip(clicks, 1, k) - 1]
