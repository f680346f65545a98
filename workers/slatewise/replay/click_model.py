"""Expected clicks and depth under a click-and-reach model that is fitted apart from the ranker.

Users are dealt into two halves, and each half's lists are judged by a fit to the other's logged lists.
Both logits are linear in the slot, the relations to its neighbours, the item's numbers and the streaming
signals, plus an effect for each item and token. The ranker's own logits may be two more inputs. Their
weights are fitted on clicks that the ranker never saw, so it is believed only as far as it proved right.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from scipy import sparse

from slatewise.arrays import Array, Bools, Floats, Ints, sigmoid
from slatewise.learning.logistic import fit_logistic
from slatewise.ranking.context import SLOT_BUCKETS, Labels, fit_context
from slatewise.replay.intervals import Figure
from slatewise.replay.sample import Lists

FEWEST_CLICKS = 50
"""In each half."""
_DRAWS = 24  # from each fit's posterior, which carry its uncertainty into the intervals
_RIDGE = 10.0
_CHUNK_SLOTS = 50_000


class Fit(Struct):
    lists: int
    leans_on_ranker: bool
    list_effects: bool
    log_loss: float
    baseline_log_loss: float


class Judgement(NamedTuple):
    fit: Fit
    clicks: Figure
    depth: Figure


class _Head(NamedTuple):
    """In column 0 the fit, and in the others draws of its error."""

    weights: Floats
    item_effects: Floats


def judge(lists: Lists, users: Ints, *, has_depth: bool, lean: bool) -> Judgement | None:
    """None if there are too few clicks. `users` has a number for each of `lists`."""
    labels = Labels.of(lists.items[:, 0] >= 0, lists.seen, lists.clicked, has_depth)
    clicks = (labels.outcome & labels.known)[..., 0].sum(axis=1)
    halves = [np.flatnonzero(users % 2 == half) for half in range(2)]
    if min(clicks[half].sum() for half in halves) < FEWEST_CLICKS:
        return None
    count, width, slots = lists.items.shape
    totals = np.zeros((2, count, width - 1, 1 + _DRAWS), np.float32)
    fields = [lists.incidence(columns) for columns in (*lists.layout.token_fields.values(), slice(0, 1))]
    rng, loss, list_effects = np.random.default_rng(0), 0.0, False
    for judged, other in (halves, halves[::-1]):
        model = _Model(lists, other, Labels(labels.outcome[other], labels.known[other]), fields, lean, rng)
        list_effects |= model.has_list_effects
        for rows in np.array_split(judged, 1 + len(judged) * slots // _CHUNK_SLOTS):
            loss += model.log_loss(rows, labels.known[rows, :, 0])
            for policy in range(width - 1):
                totals[:, rows, policy] = model.expect(rows, 1 + policy)
    seen = int(labels.known[..., 0].sum())
    rate = (clicks.sum() + 0.5) / (seen + 1)
    baseline = float(-rate * np.log(rate) - (1 - rate) * np.log1p(-rate))
    totals[..., 1:] /= np.sqrt(_DRAWS)
    figures = (Figure(lists.rows, total[..., 0], np.ones(1), total[..., 1:]) for total in totals)
    return Judgement(Fit(count, lean, list_effects, loss / seen, baseline), *figures)


class _Model:
    def __init__(
        self,
        lists: Lists,
        rows: Ints,
        labels: Labels,
        fields: Sequence[sparse.csr_array],
        lean: bool,
        rng: np.random.Generator,
    ) -> None:
        self._lists, self._first_input = lists, 0 if lean else 2
        numbers = [at.start for at in lists.layout.value_fields.values() if at.stop - at.start == 1]
        self._numbers = lists.values[:, numbers]
        items = lists.items[rows, 0]
        heads = [head for head in range(2) if labels.known[..., head].any()]
        # Each column is a step from the bucket before, so a slot that was seldom seen follows its neighbour.
        buckets = SLOT_BUCKETS[: items.shape[1]]
        self._steps = buckets[:, None] >= np.arange(buckets.max() + 1)

        alone, logits = self._alone(rows, 0), np.zeros(labels.known.shape, np.float32)
        for head in heads:
            known = labels.known[..., head]
            logits[..., head] = alone @ _fit(alone[known], labels.outcome[..., head][known])[0]
        # This picks the relations that matter. Their weights are then fitted again, together with the rest.
        self._context = fit_context(lists.layout, lists.values, lists.tokens, items, logits, labels)
        self.has_list_effects = bool(len(self._context.relations))

        inputs = self._inputs(rows, 0)
        self._heads = []
        for head in heads:
            known = labels.known[..., head]
            x, y = inputs[known], labels.outcome[..., head][known]
            weights, hessian = _fit(x, y)
            errors = np.linalg.solve(np.linalg.cholesky(hessian).T, rng.normal(size=(len(weights), _DRAWS)))
            effects = _item_effects(fields, items[known], x @ weights, y, rng)
            self._heads.append(_Head(np.column_stack([weights, errors]).astype(np.float32), effects))

    def log_loss(self, rows: Ints, known: Bools) -> float:
        logits = self._logits(rows, 0)[0][..., 0][known]
        return float(np.logaddexp(0, np.where(self._lists.clicked[rows][known], -logits, logits)).sum())

    def expect(self, rows: Ints, which: int) -> Floats:
        """Each list's expected clicks and depth, and how far each draw would move them."""
        click_logits, *next_logits = self._logits(rows, which)
        click = sigmoid(click_logits[..., 0])
        reach = (self._lists.items[rows, which] >= 0).astype(np.float32)
        if next_logits:
            stay = sigmoid(next_logits[0][..., 0])
            reach[:, 1:] *= stay.cumprod(axis=1)[:, :-1]
        gains = np.stack([reach * click, reach])
        moves = np.zeros((*gains.shape[:2], 1 + _DRAWS), np.float32)
        moves[0] = _over_slots(gains[0] * (1 - click), click_logits)
        if next_logits:
            below = gains.sum(axis=-1, keepdims=True) - gains.cumsum(axis=-1)
            moves += _over_slots(below * (1 - stay), next_logits[0])
        moves[..., 0] = gains.sum(axis=-1)
        return moves

    def _logits(self, rows: Ints, which: int) -> list[Floats]:
        inputs, items = self._inputs(rows, which), self._lists.items[rows, which]
        return [np.tensordot(inputs, head.weights, 1) + head.item_effects[items] for head in self._heads]

    def _alone(self, rows: Ints, which: int) -> Floats:
        """The inputs that do not depend on the other items. The first is the intercept."""
        steps = np.broadcast_to(self._steps, (len(rows), *self._steps.shape))
        given = self._lists.inputs[rows, which, :, self._first_input :]
        numbers = self._numbers[self._lists.items[rows, which]]
        return np.concatenate([steps, given, numbers], axis=-1, dtype=np.float32)

    def _inputs(self, rows: Ints, which: int) -> Floats:
        items = self._lists.items[rows, which]
        related = self._context.related(
            self._lists.values, self._lists.tokens, items, (items >= 0).sum(axis=1)
        )
        found = related.compress(self._context.weights.any(axis=1), axis=-1)
        return np.concatenate([self._alone(rows, which), found], axis=-1)


def _fit(x: Floats, y: Bools) -> tuple[Floats, Floats]:
    ridge = np.where(np.arange(x.shape[1]), _RIDGE, 0.01)
    return fit_logistic(x, y, np.zeros(len(y)), ridge)


def _over_slots(slopes: Floats, logits: Floats) -> Floats:
    return (slopes[..., None, :] @ logits)[..., 0, :]


def _item_effects(
    fields: Sequence[sparse.csr_array], items: Ints, logits: Floats, y: Array, rng: np.random.Generator
) -> Floats:
    """What is left of each item's logit, field by field, shrunk by how much the field really varies."""
    effects = np.zeros((fields[0].shape[0], 1 + _DRAWS), np.float32)
    for field in fields:
        chance = sigmoid(logits + effects[items, 0])
        item_evidence = np.bincount(items, chance * (1 - chance), len(effects))
        surplus = field.T @ np.bincount(items, y - chance, len(effects))
        evidence = field.power(2).T @ item_evidence
        # By moments: a token's surplus has variance `evidence + spread * evidence²`.
        spread = np.clip((surplus**2 - evidence).sum() / (np.square(evidence).sum() + 1), 1e-4, 1)
        variance = 1 / (evidence + 1 / spread)
        step = variance * surplus
        # Tokens that come together would each take the whole credit, so the step is cut to its best length.
        step *= step @ surplus / (item_evidence @ np.square(field @ step) + step @ step / spread + 1e-12)
        errors = np.sqrt(variance)[:, None] * rng.normal(size=(len(step), _DRAWS))
        effects += field @ np.column_stack([step, errors])
    return effects
