"""The lists that each strategy proposes for a scored pool."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from slatewise.arrays import Floats, Ints, Tokens, sigmoid
from slatewise.ranking.context import ContextModel
from slatewise.ranking.context_search import context_lists, shortlist
from slatewise.ranking.diversity import dpp_lists, mmr_lists
from slatewise.ranking.fpsa import beam_lists, best_lists
from slatewise.ranking.judge import Pool
from slatewise.ranking.rules import Constraints, arrange
from slatewise.scoring.model import PRM_DEPTH
from slatewise.settings import Ranking

FULL = ("incoming", "click_optimum", "optimum", "beam", "context")
"""What `full` always proposes. An earlier proposal wins a tie."""


def incoming_lists(shape: tuple[int, ...], constraints: Constraints) -> Ints:
    """A boost divides an item's rank: doubled, the tenth stands fifth."""
    worth = np.broadcast_to(1 / np.arange(1, shape[1] + 1, dtype=np.float32), shape)
    return arrange(worth * (1 if constraints.boost is None else constraints.boost), constraints)


def most_clicks(ctr: Floats, next_prob: Floats, constraints: Constraints) -> Ints:
    return best_lists(ctr, next_prob, constraints, alpha=0, beta=1, depth="expected")


class Proposals:
    """Each proposal is candidate indices of shape (requests, slots), or (requests, lists, slots)."""

    def __init__(
        self,
        pool: Pool,
        constraints: Constraints,
        settings: Ranking,
        context: ContextModel,
        scores: dict[str, Callable[[], Floats]],
    ) -> None:
        """`scores` gives PRM's and PRFM's, when they are asked for."""
        self._pool, self._constraints = pool, constraints
        self._settings, self._context, self._scores = settings, context, scores
        self._boost = 1 if constraints.boost is None else constraints.boost
        chances = sigmoid(pool.logits)
        # Doubles, which the searches would otherwise each make for themselves.
        self._ctr, self._next = (
            (chances[..., 0] * self._boost).astype(np.float64),
            chances[..., 1].astype(np.float64),
        )

    def of(self, names: list[str]) -> tuple[Ints, list[str]]:
        """The lists as (requests, lists, slots), and the name of each."""
        parts = [getattr(self, name)() for name in names]
        parts = [part[:, None] if part.ndim == 2 else part for part in parts]
        return np.hstack(parts), [
            name for name, part in zip(names, parts, strict=True) for _ in range(part.shape[1])
        ]

    def incoming(self) -> Ints:
        return incoming_lists(self._ctr.shape, self._constraints)

    def ctr(self) -> Ints:
        return arrange(self._ctr, self._constraints)

    def prfm(self) -> Ints:
        return arrange(self._scores["prfm"]() + np.log(self._boost), self._constraints)

    def prm(self) -> Ints:
        """The most clicks, if PRM's scores are the click logits. A sort by them would ignore who leaves.

        Candidates past PRM's depth keep their incoming order, below all that it ranked.
        """
        ctr = np.tile(1e-9 / np.arange(1, self._ctr.shape[1] + 1), (len(self._ctr), 1))
        ctr[:, :PRM_DEPTH] = np.maximum(sigmoid(self._scores["prm"]().astype(np.float64)), 1e-6)
        onward = self._next.copy()
        onward[:, PRM_DEPTH:] = 0.5
        return most_clicks(ctr * self._boost, onward, self._constraints)

    def mmr(self) -> Ints:
        return mmr_lists(self._ctr, self._attributes, self._constraints, self._settings.diversity)

    def dpp(self) -> Ints:
        return dpp_lists(self._ctr, self._attributes, self._constraints, self._settings.diversity)

    def beam(self) -> Ints:
        chosen = self._settings
        return beam_lists(
            self._ctr,
            self._next,
            self._constraints,
            beam=chosen.beam,
            alpha=chosen.alpha,
            beta=chosen.beta,
            depth=chosen.depth,
        )

    def optimum(self) -> Ints:
        chosen = self._settings
        return best_lists(
            self._ctr, self._next, self._constraints, alpha=chosen.alpha, beta=chosen.beta, depth=chosen.depth
        )

    def click_optimum(self) -> Ints:
        return self._most_clicks

    def context(self) -> Ints:
        pool, short = self._pool, shortlist(self._most_clicks, self._ctr, self._next, self._constraints)
        cells = short + pool.index.shape[1] * np.arange(len(short))[:, None]
        effects = self._context.effects(
            pool.item_values, pool.item_tokens, pool.index.take(cells), self._constraints.size
        )
        logits = pool.logits.reshape(-1, 2).take(cells, axis=0)
        return context_lists(short, logits, effects, self._context.slot_bias, self._constraints)

    @cached_property
    def _most_clicks(self) -> Ints:
        return most_clicks(self._ctr, self._next, self._constraints)

    @cached_property
    def _attributes(self) -> Tokens:
        return self._pool.item_tokens[:, 1:].take(self._pool.index, axis=0)
