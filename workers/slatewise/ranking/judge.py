"""Judges whole lists: each slot's chance of a click in its context, times the chance of reaching it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatewise.arrays import Floats, Ints, Tokens, sigmoid
from slatewise.features.batch import Batch
from slatewise.ranking.context import ContextModel
from slatewise.ranking.dpwn import USER_INPUTS, Dpwn, slot_inputs
from slatewise.scoring.bundle import Bundle


@dataclass
class Pool:
    """Scored candidates: all that proposing and judging need to know of a batch."""

    index: Ints  # (requests, candidates): the item's row, or -1 for padding
    item_values: Floats
    item_tokens: Tokens
    user_values: Floats
    logits: Floats  # (requests, candidates, 2): click, and scrolling on
    pv: Floats | None


@dataclass
class Scored:
    batch: Batch
    pool: Pool  # its click logit has the blend in it
    model_logits: Floats  # the scoring model's own
    prfm: Floats
    blend_signals: Floats
    blend: Floats


class Verdict(NamedTuple):
    """Shape (requests, proposals, slots); 0 past a list's end."""

    clicks: Floats  # the chance of a click, given that the slot is seen
    reach: Floats


def reach(next_prob: Floats) -> Floats:
    """The chance that each slot is seen: the product of `next_prob` over the slots above it.

    >>> reach(np.array([0.5, 0.5, 0.9]))
    array([1.  , 0.5 , 0.25])
    """
    seen = np.ones_like(next_prob)
    np.cumprod(next_prob[..., :-1], axis=-1, out=seen[..., 1:])
    return seen


class Judge:
    def __init__(self, bundle: Bundle) -> None:
        self.context = ContextModel(**bundle.part("context"))
        self._dpwn = Dpwn(bundle.part("dpwn"))

    def judge(self, pool: Pool, lists: Ints, *, dpwn: bool = True) -> Verdict:
        """`lists` are candidate indices, shape (requests, proposals, slots), padded with -1."""
        requests, proposals, size = lists.shape
        if not size:
            return Verdict(*np.zeros((2, *lists.shape), np.float32))
        present = (lists >= 0).reshape(-1, size)
        cells = (lists + pool.index.shape[1] * np.arange(requests)[:, None, None]).reshape(-1, size)
        alone = pool.logits.reshape(-1, 2).take(cells, axis=0)
        logits, related = self.context.in_context(
            pool.item_values, pool.item_tokens, pool.index.take(cells), present, alone
        )
        if dpwn and pool.pv is not None:
            pv = pool.pv.reshape(pool.index.size, pool.pv.shape[2]).take(cells, axis=0)
            user = pool.user_values[:, :USER_INPUTS].repeat(proposals, axis=0)
            logits += self._dpwn.correction(slot_inputs(pv, logits, related), user, present)
        chances = sigmoid(logits)
        return Verdict(
            (chances[..., 0] * present).reshape(lists.shape),
            (reach(chances[..., 1]) * present).reshape(lists.shape),
        )
