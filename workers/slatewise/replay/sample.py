"""A uniform sample of replayed lists with their features, of bounded size, for the click model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from slatewise.arrays import Array, Bools, Floats, Ints, Tokens, log_odds
from slatewise.features.layout import Layout
from slatewise.replay.run import Step

MOST_LISTS = 40_000
_MOST_BYTES = 250_000_000
_BY_REQUEST = ("rows", "lots", "items", "inputs", "seen", "clicked")


@dataclass(frozen=True)
class Lists:
    """For each request: the whole list that was logged, and then each policy's."""

    layout: Layout
    values: Floats
    tokens: Tokens
    rows: Ints  # which of the replayed lists these are
    lots: Floats  # a request stays in the sample while its lot is below the sampled share
    items: Ints  # (requests, lists, slots): rows of `values` and `tokens`, or -1
    inputs: Floats  # (requests, lists, slots, inputs): the ranker's two logits, then the signals
    seen: Bools
    clicked: Bools

    @property
    def size(self) -> int:
        return self.values.nbytes + self.tokens.nbytes + self.items.nbytes + self.inputs.nbytes

    def take(self, which: Array) -> "Lists":
        """These requests, and only the items that they list."""
        taken = replace(self, **{name: getattr(self, name)[which] for name in _BY_REQUEST})
        used = np.flatnonzero(np.bincount(taken.items[taken.items >= 0]))
        numbers = np.full(len(self.tokens) + 1, -1, np.int32)
        numbers[used] = np.arange(len(used))
        return replace(taken, items=numbers[taken.items], values=self.values[used], tokens=self.tokens[used])

    def incidence(self, columns: slice) -> sparse.csr_array:
        """Items by the tokens in these columns. Each row that has any is of length 1."""
        tokens = self.tokens[:, columns]
        known, numbers = np.unique(tokens[tokens != 0], return_inverse=True)
        owners = np.nonzero(tokens)[0]
        matrix = sparse.csr_array((np.ones(len(owners)), (owners, numbers)), (len(tokens), len(known)))
        matrix.data = np.repeat(np.maximum(np.diff(matrix.indptr), 1) ** -0.5, np.diff(matrix.indptr))
        return matrix

    def diversity(self) -> list[float | None]:
        """For each policy, 1 minus the mean cosine of two items in one list."""
        described = self.incidence(slice(1, None))
        has_tokens = np.append(np.diff(described.indptr) > 0, False)
        found = []
        for items in self.items.swapaxes(0, 1)[1:]:
            counted = has_tokens[items]
            where = np.nonzero(counted)[0], items[counted]
            members = sparse.csr_array((np.ones(len(where[0])), where), (len(items), len(self.tokens)))
            # The squared length of a sum of unit vectors is the sum of the cosines of all their pairs.
            cosines = np.square((members @ described).data).sum() - counted.sum()
            sizes = counted.sum(axis=1)
            pairs = (sizes * (sizes - 1)).sum()
            found.append(float(1 - cosines / pairs) if pairs else None)
        return found


class Sample:
    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._share = 1.0
        self._parts: list[Lists] = []
        self._count = self._bytes = 0

    def draw(self, step: Step, picks: Ints) -> Lists:
        """Those of a step's requests that may be kept. `picks` are positions among the candidates."""
        lots = self._rng.random(len(picks))
        rows = np.flatnonzero(lots < self._share)
        batch, cells = step.batch, (rows[:, None, None], picks[rows])
        logits = log_odds(np.stack([step.ctr[cells], step.next[cells]], axis=-1))
        inputs = np.concatenate([logits, batch.signals[cells]], axis=-1).astype(np.float16)
        items = np.where(picks[rows] >= 0, batch.index[cells], -1)
        unknown = np.zeros((len(rows), picks.shape[2]), bool)
        drawn = Lists(
            batch.layout,
            batch.item_values,
            batch.item_tokens,
            rows,
            lots[rows],
            items,
            inputs,
            unknown,
            unknown,
        )
        return drawn.take(np.arange(len(rows)))

    def keep(self, drawn: Lists, first_row: int, seen: Bools, clicked: Bools) -> None:
        """Add what `draw` gave, with the labels of its whole step."""
        rows = drawn.rows
        self._add(replace(drawn, rows=first_row + rows, seen=seen[rows], clicked=clicked[rows]))
        while self._count > MOST_LISTS or self._bytes > _MOST_BYTES:
            self._share *= 0.75
            parts, self._parts, self._count, self._bytes = self._parts[::-1], [], 0, 0
            while parts:
                self._add(parts.pop())

    def _add(self, part: Lists) -> None:
        if not (stays := part.lots < self._share).all():
            part = part.take(stays)
        if len(part.rows) or not self._parts:
            self._parts.append(part)
            self._count, self._bytes = self._count + len(part.rows), self._bytes + part.size

    @cached_property
    def lists(self) -> Lists:
        """All that was kept, with one row for each distinct item. Read it only once all are in."""
        parts, self._parts = self._parts, []
        values = np.concatenate([part.values for part in parts])
        tokens = np.concatenate([part.tokens for part in parts])
        key = np.zeros(len(tokens), np.uint64)
        for column in (*tokens.T, *values.view(np.uint32).T):
            key = key * np.uint64(0x9E3779B97F4A7C15) + column
        _, first, numbers = np.unique(key, return_index=True, return_inverse=True)
        slots, start = max(part.seen.shape[1] for part in parts), 0
        for at, part in enumerate(parts):
            own = np.append(numbers[start : start + len(part.tokens)], -1).astype(np.int32)
            start += len(part.tokens)
            after = (0, slots - part.seen.shape[1])
            parts[at] = replace(
                part,
                items=np.pad(own[part.items], [(0, 0), (0, 0), after], constant_values=-1),
                inputs=np.pad(part.inputs, [(0, 0), (0, 0), after, (0, 0)]),
                seen=np.pad(part.seen, [(0, 0), after]),
                clicked=np.pad(part.clicked, [(0, 0), after]),
            )
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _BY_REQUEST}
        return Lists(parts[0].layout, values[first], tokens[first], **joined)
