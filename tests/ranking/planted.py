"""A context model with planted fatigue and anchoring, and plain evaluations of it to compare with."""

from typing import NamedTuple

import numpy as np

from slatewise.arrays import log_odds, sigmoid
from slatewise.ranking.relations import ADJACENT, BELOW


class Planted(NamedTuple):
    logits: np.ndarray  # (candidates, 2)
    effects: np.ndarray  # (candidates, candidates, 4, 2)
    slot_bias: np.ndarray  # (200, 2)

    def clicks(self, lists, boost=None):
        """The boosted clicks that each of `lists` is expected to get."""
        lists = np.asarray(lists)
        logits = self.logits[lists] + self.slot_bias[: lists.shape[1]]
        for gap in range(1, lists.shape[1]):
            logits[:, gap:] += self.effects[lists[:, :-gap], lists[:, gap:], min(gap, 3) - 1]
        logits[:, :-1] += self.effects[lists[:, 1:], lists[:, :-1], BELOW]
        click, onward = np.moveaxis(sigmoid(logits.astype(float)), -1, 0)
        reach = np.cumprod(onward, axis=1) / onward
        return (reach * click * (1 if boost is None else boost[lists])).sum(axis=1)

    def climb(self, start):
        """The best swap, move or replacement, over all candidates, until none helps."""
        best = list(start)
        while True:
            near = [best]
            for slot, item in enumerate(best):
                rest = best[:slot] + best[slot + 1 :]
                near += [[*rest[:to], item, *rest[to:]] for to in range(len(best))]
                for other in range(len(self.logits)):
                    near.append([other if i == item else item if i == other else i for i in best])
            top = near[self.clicks(near).argmax()]
            if top == best:
                return best
            best = top


def plant(rng, count, categories=5, below=0.3):
    category, price = rng.integers(categories, size=count), rng.normal(size=count)
    click = rng.normal(-2.2, 0.5, count) + rng.normal(0, 0.5, categories)[category]
    logits = np.stack([click, log_odds(rng.uniform(0.6, 0.95, count))], axis=1)
    same = category[:, None] == category
    effects = np.zeros((count, count, 4, 2))
    effects[..., 0] = same[..., None] * [-0.7, -0.35, -0.05, 0]
    effects[..., 1] = same[..., None] * [-0.3, -0.1, 0, 0]
    effects[:, :, [ADJACENT, BELOW], 0] += np.tanh(price[:, None] - price)[..., None] * [0.4, below]
    slot_bias = -np.log1p(np.arange(200))[:, None] * [0.1, 0]
    return Planted(*(part.astype(np.float32) for part in (logits, effects, slot_bias)))
