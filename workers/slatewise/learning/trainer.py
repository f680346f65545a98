"""PRFM's training: the state that only the learner holds, and the way from feedback to the kernels."""

import logging
from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from slatewise import settings as config
from slatewise.arrays import Array, Floats, Ints, Keys
from slatewise.events.types import MAX_LIST_SIZE, Feedback
from slatewise.features.keys import user_tokens
from slatewise.learning.descent import MAX_SCORE, Tuning, seed_row, select_terms, train_lists
from slatewise.learning.pairs import SAMPLERS
from slatewise.learning.prfm import Prfm
from slatewise.telemetry import LEARNED, PRFM_LOSS, PRFM_PAIRS

log = logging.getLogger(__name__)

_LOSS_KEPT = 0.999
_NO_TERM = 1 << 32  # keys from here up are no term's


class PrfmTrainer:
    def __init__(self, settings: config.Prfm, seed: int) -> None:
        self.prfm = Prfm(settings, seed)
        self.pairs = 0
        self._seed = np.uint64(seed % 2**64)
        self._tuning = Tuning(
            pairwise=settings.loss == "pairwise",
            sampler=SAMPLERS.index(settings.sampler),
            max_pairs=settings.max_pairs,
            rate=float(settings.learning_rate),
            l2=float(settings.l2),
            init_std=float(settings.init_std),
        )
        self._squares = np.zeros((settings.capacity, 2), np.float32)  # of gradients: linear, vector
        self.slot_bias = np.zeros((MAX_LIST_SIZE, 2))  # the bias, and its squared gradients
        self._changed = np.zeros(settings.capacity, np.bool_)
        self._numbers = np.zeros(settings.capacity, np.int32)
        self._loss_sum = self._loss_lists = 0.0
        self._refused = 0

    def can_learn(self, feedback: Feedback) -> bool:
        """Whether the list has anything to teach. Those that do not must take no rows."""
        if not feedback.served.item_terms:
            return False
        if not self._tuning.pairwise:
            return any(feedback.seen)
        return len(set(compress(feedback.weights, feedback.seen))) > 1

    def train(self, feedbacks: Sequence[Feedback], requests: Keys) -> None:
        """A step for each list. All are well formed and pass `can_learn`; `requests` seed the sampling."""
        terms, shapes = [], []
        for feedback in feedbacks:
            served, length = feedback.served, len(feedback.seen)
            terms += [served.user_terms, served.item_terms]
            shapes.append((len(served.user_terms) // 4, length, len(served.item_terms) // (4 * length)))
        shape = np.array(shapes, np.int64)
        seen = np.fromiter(chain.from_iterable([feedback.seen for feedback in feedbacks]), np.bool_)
        labels = np.fromiter(chain.from_iterable([feedback.weights for feedback in feedbacks]), np.float32)
        keys, places = select_terms(np.frombuffer(b"".join(terms), "<u4"), shape, seen)
        pairs, loss, refused = train_lists(
            (self.prfm.weights, self._squares, self.slot_bias, self._changed, self._numbers),
            (requests, shape, seen, labels),
            (keys, places, *self.prfm.table.insert(keys)),
            self._seed,
            self._tuning,
        )
        self._report(len(feedbacks) - refused, pairs, loss, refused)

    def drain(self) -> Ints:
        """The rows that changed since the last call."""
        rows = np.flatnonzero(self._changed)
        self._changed[rows] = False
        return rows

    def erase_user(self, user_id: str) -> None:
        rows = self.prfm.table.find(user_tokens([user_id]))
        rows = rows[rows >= 0].astype(np.int64)
        # Keys must be distinct, and a row's own number keeps them so.
        self.prfm.assign(rows, _NO_TERM + rows, np.zeros(1, np.float32))
        self._squares[rows], self._changed[rows] = 0, True

    def arrays(self) -> dict[str, Array]:
        size = len(self.prfm.table)
        return {
            **self.prfm.table.arrays(),
            "weights": self.prfm.weights[:size],
            "squares": self._squares[:size],
        }

    def restore(self, arrays: dict[str, Array]) -> None:
        self.prfm.table.restore(arrays)
        size, saved = len(self.prfm.table), arrays["weights"]
        self._squares[:size] = arrays["squares"]
        if saved.shape[1] == self.prfm.weights.shape[1]:
            self.prfm.weights[:size] = saved
        else:
            self._refactor(saved)

    def _refactor(self, saved: Floats) -> None:
        """Take up weights of another length: keep the strongest directions, and seed any new ones."""
        weights, vectors = self.prfm.weights[: len(saved)], saved[:, :-1]
        factors = weights.shape[1] - 1
        log.warning("prfm.factors is now %d: converting the checkpoint's %d", factors, vectors.shape[1])
        for row, key in zip(weights, self.prfm.table.keys, strict=False):
            seed_row(row, self._seed, key, self._tuning.init_std)
        directions = np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, ::-1][:, :factors]
        weights[:, : directions.shape[1]] = vectors @ directions
        weights[:, -1] = saved[:, -1] + 0.5 * ((vectors**2).sum(axis=1) - (weights[:, :-1] ** 2).sum(axis=1))

    def _report(self, lists: int, pairs: int, loss: float, refused: int) -> None:
        self.pairs += pairs
        PRFM_PAIRS.inc(pairs)
        if lists:
            kept = _LOSS_KEPT**lists
            self._loss_sum, self._loss_lists = kept * self._loss_sum + loss, kept * self._loss_lists + lists
            PRFM_LOSS.set(self._loss_sum / self._loss_lists)
        if refused:
            LEARNED.labels("diverged").inc(refused)
            before, self._refused = self._refused, self._refused + refused
            if before.bit_length() < self._refused.bit_length():  # at each doubling, to spare the log
                log.error(
                    "PRFM is diverging: %d steps so far would have taken scores past %g and were refused. "
                    "The last good weights stay. Lower prfm.learning_rate, now %g",
                    self._refused,
                    MAX_SCORE,
                    self._tuning.rate,
                )
