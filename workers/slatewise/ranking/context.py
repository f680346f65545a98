"""The context model: how its slot and the items above it shift an item's click and scroll-on logits.

It is linear in the relations, so the context-aware search can tabulate it. DPWN corrects what is left.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatewise.arrays import Array, Bools, Floats, Ints, Tokens
from slatewise.events.types import MAX_LIST_SIZE
from slatewise.features.layout import Layout
from slatewise.learning.logistic import fit_logistic
from slatewise.ranking.relations import DISTANCES, between_all, by_feature, to_those_above

SLOT_BUCKETS = np.searchsorted([*range(1, 11), 12, 15, 20, 30, 50, 100], np.arange(MAX_LIST_SIZE), "right")
_MOST_FEATURES = 4
_MOST_CELLS = 50_000_000
_RIDGE = 10.0
_SURE = 3.5  # standard errors by which a feature's effect must stand out, or it is taken for noise
_SMALLEST = 0.07  # the standard deviation of an effect, in the logit


class Labels(NamedTuple):
    """Shape (lists, slots, 2): for the click and for scrolling on, the outcome and whether it is known."""

    outcome: Bools
    known: Bools

    @classmethod
    def of(cls, present: Bools, seen: Bools, clicked: Bools, has_depth: bool) -> "Labels":
        """Nobody can be seen to scroll on from a list's last slot."""
        after = np.pad(np.stack([present, seen])[:, :, 1:], ((0, 0), (0, 0), (0, 1)))
        return cls(
            np.stack([clicked, after[1]], axis=-1), np.stack([seen, seen & after[0] & has_depth], axis=-1)
        )


@dataclass
class ContextModel:
    relations: Ints
    weights: Floats  # (relations * DISTANCES, 2)
    slot_bias: Floats  # (MAX_LIST_SIZE, 2)
    longest: Array  # the longest list that it learned from

    def related(self, values: Floats, tokens: Tokens, lists: Ints, sizes: Ints) -> Floats:
        """Each slot's relations to the items above. `lists` hold item rows."""
        related = to_those_above(self.relations, values, tokens, lists)
        if lists.shape[1] > self.longest:
            related[..., DISTANCES - 1 :: DISTANCES] *= self._thinning(sizes)[:, None, None]
        return related

    def correct(self, logits: Floats, related: Floats) -> Floats:
        lists, slots, width = related.shape
        shift = (related.reshape(lists * slots, width) @ self.weights).reshape(logits.shape)
        return logits + self.slot_bias[:slots] + shift

    def in_context(
        self, values: Floats, tokens: Tokens, lists: Ints, present: Bools, logits: Floats
    ) -> tuple[Floats, Floats]:
        """The slots' corrected logits, and the relations behind them."""
        related = self.related(values, tokens, lists, present.sum(axis=1))
        return self.correct(logits, related), related

    def effects(self, values: Floats, tokens: Tokens, groups: Ints, sizes: Ints) -> Floats:
        """What each item of a group would do to each other: shape (groups, above, below, DISTANCES, 2)."""
        count, size = groups.shape
        pairs = between_all(self.relations, values, tokens, groups).reshape(
            count, len(self.relations), size * size
        )
        effects = pairs.transpose(0, 2, 1) @ self.weights.reshape(-1, DISTANCES * 2)
        effects = effects.reshape(count, size, size, DISTANCES, 2)
        if sizes.max() > self.longest:
            effects[..., -1, :] *= self._thinning(sizes)[:, None, None, None]
        return effects

    def features(self, layout: Layout) -> list[str]:
        """The features whose relations it uses."""
        used = self.relations.tolist()
        return [name for name, relations in by_feature(layout).items() if relations[0].tolist() in used]

    def _thinning(self, sizes: Ints) -> Floats:
        """A sum over more items than training ever saw would run far outside what was learned."""
        return np.minimum(1, self.longest / np.maximum(sizes, 1)).astype(np.float32)


def fit_context(
    layout: Layout, values: Floats, tokens: Tokens, lists: Ints, logits: Floats, labels: Labels
) -> ContextModel:
    """Fit on logged lists of item rows, keeping only the features whose effect is beyond doubt."""

    def fit(groups: list[Ints]) -> tuple[ContextModel, list[float]]:
        relations = np.concatenate([np.zeros((0, 3), np.int64), *groups])
        width = len(relations) * DISTANCES
        latest = slice(-max(1, _MOST_CELLS // (lists.shape[1] * (width + 20))), None)
        related = to_those_above(relations, values, tokens, lists[latest])
        weights, slot_bias = np.zeros((width, 2), np.float32), np.zeros((MAX_LIST_SIZE, 2), np.float32)
        ends = np.cumsum([len(group) * DISTANCES for group in groups])
        certainty = [0.0] * len(groups)
        for head in range(2):
            known = labels.known[latest, :, head]
            if not known.any():
                continue
            buckets = SLOT_BUCKETS[np.nonzero(known)[1]]
            # Each column is a step from the bucket before, so one with few rows stays near its neighbour.
            steps = np.arange(buckets.max() + 1)
            x = np.hstack([related[known], buckets[:, None] >= steps], dtype=np.float32)
            ridge = np.concatenate([np.full(width, _RIDGE), np.where(steps, 5 * _RIDGE, 1.0)])
            fitted, hessian = fit_logistic(
                x, labels.outcome[latest, :, head][known], logits[latest, :, head][known], ridge
            )
            weights[:, head] = fitted[:width]
            slot_bias[:, head] = fitted[width:].cumsum()[np.minimum(SLOT_BUCKETS, steps[-1])]
            covariance = np.linalg.inv(hessian)
            for at, (group, end) in enumerate(zip(groups, ends, strict=True)):
                part = slice(end - len(group) * DISTANCES, end)
                found = _certainty(fitted[part], covariance[part, part], evidence=hessian[width, width])
                certainty[at] = max(certainty[at], found)
        return ContextModel(relations, weights, slot_bias, np.array(lists.shape[1])), certainty

    groups = list(by_feature(layout).values())
    _, certainty = fit(groups)
    surest = np.argsort(certainty)[::-1][:_MOST_FEATURES]
    return fit([groups[at] for at in sorted(surest) if certainty[at] > _SURE])[0]


def _certainty(weights: Floats, covariance: Floats, evidence: float) -> float:
    """The Wald statistic of a group of weights, as a normal score (Wilson and Hilferty's approximation).

    It is 0 for an effect too small to act on: with enough rows, any misfit of the logits looks certain.
    """
    spread = 2 / (9 * len(weights))
    statistic = weights @ np.linalg.solve(covariance, weights) / len(weights)
    if (statistic - 1) * len(weights) < _SMALLEST**2 * evidence:
        return 0
    return float((np.cbrt(statistic) - 1 + spread) / np.sqrt(spread))
