"""The context model: how its slot and its neighbours shift an item's click and scroll-on logits.

It is linear in the relations, so the context-aware search can tabulate it. DPWN corrects what is left.
The item below may shift a click, but not the chance of scrolling on to it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatewise.arrays import Array, Bools, Floats, Ints, Tokens
from slatewise.events.types import MAX_LIST_SIZE
from slatewise.features.layout import Layout
from slatewise.learning.logistic import fit_logistic
from slatewise.ranking.relations import BELOW, FAR, PLACES, between_all, by_feature, to_neighbours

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
    weights: Floats  # (relations * PLACES, 2)
    slot_bias: Floats  # (MAX_LIST_SIZE, 2)
    longest: Array  # the longest list that it learned from

    def related(self, values: Floats, tokens: Tokens, lists: Ints, sizes: Ints) -> Floats:
        """Each slot's relations to its neighbours. `lists` hold item rows."""
        related = to_neighbours(self.relations, values, tokens, lists, sizes.astype(np.int64))
        if lists.shape[1] > self.longest:
            related[..., FAR::PLACES] *= self._thinning(sizes)[:, None, None]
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
        """What each item of a group would do to each other: shape (groups, other, item, PLACES, 2)."""
        count, size = groups.shape
        pairs = between_all(self.relations, values, tokens, groups).reshape(
            count, len(self.relations), size * size
        )
        effects = pairs.transpose(0, 2, 1) @ self.weights.reshape(-1, PLACES * 2)
        effects = effects.reshape(count, size, size, PLACES, 2)
        if sizes.max() > self.longest:
            effects[..., FAR, :] *= self._thinning(sizes)[:, None, None, None]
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
    """Fit on logged lists of item rows, keeping only the effects that are beyond doubt."""

    def fit(groups: list[Ints], look_below: Bools) -> tuple[ContextModel, Floats]:
        """Also gives how certain each group's effects are: of the items above, and of the one below."""
        relations = np.concatenate([np.zeros((0, 3), np.int64), *groups])
        owners = np.arange(len(groups)).repeat([len(group) * PLACES for group in groups])
        below = np.arange(len(owners)) % PLACES == BELOW
        latest = slice(-max(1, _MOST_CELLS // (lists.shape[1] * (len(owners) + 20))), None)
        related = to_neighbours(relations, values, tokens, lists[latest], (lists[latest] >= 0).sum(axis=1))
        weights, slot_bias = np.zeros((len(owners), 2), np.float32), np.zeros((MAX_LIST_SIZE, 2), np.float32)
        certainty = np.zeros((len(groups), 2))
        for head, free in enumerate([~below | look_below[owners], ~below]):
            known, width = labels.known[latest, :, head], int(free.sum())
            if not known.any():
                continue
            buckets = SLOT_BUCKETS[np.nonzero(known)[1]]
            # Each column is a step from the bucket before, so one with few rows stays near its neighbour.
            steps = np.arange(buckets.max() + 1)
            x = np.hstack([related[known].compress(free, axis=1), buckets[:, None] >= steps], dtype="f4")
            ridge = np.concatenate([np.full(width, _RIDGE), np.where(steps, 5 * _RIDGE, 1.0)])
            fitted, hessian = fit_logistic(
                x, labels.outcome[latest, :, head][known], logits[latest, :, head][known], ridge
            )
            weights[free, head] = fitted[:width]
            slot_bias[:, head] = fitted[width:].cumsum()[np.minimum(SLOT_BUCKETS, steps[-1])]
            covariance = np.linalg.inv(hessian)
            for group, side in np.ndindex(certainty.shape):
                if len(part := np.flatnonzero(((owners == group) & (below == side))[free])):
                    found = _certainty(fitted[part], covariance[np.ix_(part, part)], hessian[width, width])
                    certainty[group, side] = np.maximum(certainty[group, side], found)
        return ContextModel(relations, weights, slot_bias, np.array(lists.shape[1])), certainty

    groups = list(by_feature(layout).values())
    _, certainty = fit(groups, np.ones(len(groups), bool))
    surest = np.argsort(certainty.max(axis=1))[::-1][:_MOST_FEATURES]
    kept = [at for at in sorted(surest) if certainty[at].max() > _SURE]
    return fit([groups[at] for at in kept], certainty[kept, 1] > _SURE)[0]


def _certainty(weights: Floats, covariance: Floats, evidence: float) -> float:
    """The Wald statistic of a group of weights, as a normal score (Wilson and Hilferty's approximation).

    It is 0 for an effect too small to act on: with enough rows, any misfit of the logits looks certain.
    """
    spread = 2 / (9 * len(weights))
    statistic = weights @ np.linalg.solve(covariance, weights) / len(weights)
    if (statistic - 1) * len(weights) < _SMALLEST**2 * evidence:
        return 0
    return float((np.cbrt(statistic) - 1 + spread) / np.sqrt(spread))
