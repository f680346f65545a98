"""A few numbers for each replayed list and policy, written once the list's labels are known.

A policy is the logged order, which always comes first, or a strategy.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct

from slatewise.arrays import Array, Bools, Floats, Ints
from slatewise.events.types import Feedback
from slatewise.features.keys import keys_of
from slatewise.replay import metrics, off_policy
from slatewise.replay.run import Step
from slatewise.replay.sample import Lists, Sample
from slatewise.replay.tallies import Columns, Distinct, Reliability

LOGGED = "logged"
_EXAMPLES = 3


@dataclass(frozen=True)
class Options:
    k: int = 10
    list_size: int | None = None
    shuffled: bool = False
    """The logged lists were uniformly random, which gives every slot's propensity."""
    per_user: bool = False


class Example(Struct):
    request_id: str
    user_id: str | None
    lists: dict[str, list[str]]
    clicked: list[str]
    seen: list[str]


@dataclass
class _Block:
    """A step's requests, while their labels come in. Arrays are (request, [policy,] slot)."""

    facts: dict[str, Array]
    places: Ints  # where each policy's item stood in the logged list, or -1
    sizes: Ints
    logged_sizes: Ints
    propensities: Floats
    ctr: Floats  # the ranker's, for the logged slots
    next: Floats
    sampled: Lists
    examples: list[Example]
    seen: Bools
    clicked: Bools
    waiting: int


class Ledger:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.policies: list[str] = []
        self.arms: dict[str | None, int] = {}
        self.count = 0
        self.lists, self.weighed = Columns(), Columns()
        self.sample = Sample()
        self.click_reliability, self.next_reliability = Reliability(), Reliability()
        self.candidates = Distinct()
        self.shown: list[Distinct] = []
        self.slots, self.new_slots = np.zeros(0), np.zeros(0)
        self.examples: list[Example] = []
        self._open: dict[str, tuple[_Block, int]] = {}

    def add(self, record: Step | Feedback) -> None:
        if isinstance(record, Step):
            self._open_block(record)
        elif waiting := self._open.pop(record.served.request_id, None):
            block, row = waiting
            size = len(record.seen)
            block.seen[row, :size], block.clicked[row, :size] = record.seen, record.clicked
            block.waiting -= 1
            if not block.waiting:
                self._close_block(block)

    def _open_block(self, step: Step) -> None:
        if not self.policies:
            self.policies = [LOGGED, *step.answers]
            self.shown = [Distinct() for _ in self.policies]
            self.slots, self.new_slots = np.zeros((2, len(self.policies)))
        requests, rows = step.requests, np.arange(len(step.requests))[:, None]
        picks = _side_by_side(step.lists)
        sizes = (picks >= 0).sum(axis=2, dtype=np.int16)
        logged, logged_sizes = picks[:, 0].copy(), sizes[:, 0].copy()
        slots = np.arange(picks.shape[2])
        # The logged order competes at the size that the strategies were asked for.
        asked = [self.options.list_size or request.list_size for request in requests]
        sizes[:, 0] = np.minimum(logged_sizes, asked)
        picks[:, 0][slots >= sizes[:, :1]] = -1

        place_of = np.full((len(requests), step.ctr.shape[1] + 1), -1, np.int16)
        place_of[rows, logged] = np.where(logged >= 0, slots, -1)
        places = place_of[rows[:, None], picks]
        places[:, 0] = np.where(slots < sizes[:, :1], slots, -1)
        self._count_items(step, picks)
        facts: dict[str, Any] = {
            "user": keys_of([request.user_id or f"\0{request.request_id}" for request in requests]),
            "time": np.array([request.time for request in requests]),
            "arm": np.array([self.arms.setdefault(a.arm, len(self.arms)) for a in step.logged], np.int32),
            "new_user": step.new_user,
            "new_item": (step.new_item[rows, logged] & (logged >= 0)).any(axis=1),
            "all_shown": logged_sizes >= [len(request.item_ids) for request in requests],
        }
        block = _Block(
            facts=facts,
            places=places,
            sizes=sizes,
            logged_sizes=logged_sizes,
            propensities=self._propensities(step, len(slots)),
            ctr=step.ctr[rows, logged],
            next=step.next[rows, logged],
            sampled=self.sample.draw(step, np.concatenate([logged[:, None], picks], axis=1)),
            examples=self._examples(step) if len(self.examples) < _EXAMPLES else [],
            seen=np.zeros(logged.shape, bool),
            clicked=np.zeros(logged.shape, bool),
            waiting=len(requests),
        )
        for row, request in enumerate(requests):
            self._open[request.request_id] = block, row

    def _count_items(self, step: Step, picks: Ints) -> None:
        rows, index, ids = (
            np.arange(len(picks))[:, None, None],
            step.batch.index,
            step.batch.item_tokens[:, 0],
        )
        self.candidates.add(ids[np.flatnonzero(np.bincount(index[index >= 0]))])
        filled = picks >= 0
        for shown, listed, kept in zip(
            self.shown, ids[index[rows, picks]].swapaxes(0, 1), filled.swapaxes(0, 1), strict=True
        ):
            shown.add(listed[kept])
        self.slots += filled.sum(axis=(0, 2))
        self.new_slots += (step.new_item[rows, picks] & filled).sum(axis=(0, 2))

    def _propensities(self, step: Step, width: int) -> Floats:
        chances = np.zeros((len(step.logged), width), np.float32)
        for row, (request, logged) in enumerate(zip(step.requests, step.logged, strict=True)):
            if logged.propensities:
                chances[row, : len(logged.propensities)] = logged.propensities
            elif self.options.shuffled and request.item_ids:
                chances[row, : len(logged.item_ids)] = 1 / len(request.item_ids)
        return chances

    def _examples(self, step: Step) -> list[Example]:
        policies = {LOGGED: step.logged, **step.answers}
        return [
            Example(r.request_id, r.user_id, {name: a[row].item_ids for name, a in policies.items()}, [], [])
            for row, r in enumerate(step.requests[:20])
        ]

    def _close_block(self, block: _Block) -> None:
        k, seen, clicked = self.options.k, block.seen, block.clicked
        rows, slots = np.arange(len(seen)), np.arange(seen.shape[1])
        hits = clicked[rows[:, None, None], block.places] & (block.places >= 0)
        clicks, depth = clicked.sum(axis=1), seen.sum(axis=1)
        self.lists.append(
            **block.facts,
            clicks=clicks.astype(np.int16),
            depth=depth.astype(np.int16),
            left=(depth > 0) & (depth < block.logged_sizes),
            precision=metrics.precision(hits, k).astype(np.float32),
            map=metrics.average_precision(hits, clicks[:, None]).astype(np.float32),
            hit_map=metrics.hit_average_precision(hits, k).astype(np.float32),
            ndcg=metrics.ndcg(hits, clicks[:, None], k).astype(np.float32),
        )
        self._weigh(block)
        self.click_reliability.add(block.ctr[seen], clicked[seen])
        scored = seen & (slots < block.logged_sizes[:, None] - 1)
        self.next_reliability.add(block.next[scored], np.roll(seen, -1, axis=1)[scored])
        self.sample.keep(block.sampled, self.count, seen, clicked)
        self.count += len(rows)
        for row, example in enumerate(block.examples):
            if clicks[row] and len(self.examples) < _EXAMPLES:
                example.clicked = [example.lists[LOGGED][slot] for slot in np.flatnonzero(clicked[row])]
                example.seen = [example.lists[LOGGED][slot] for slot in np.flatnonzero(seen[row])]
                self.examples.append(example)

    def _weigh(self, block: _Block) -> None:
        known = np.flatnonzero(block.propensities.any(axis=1))
        chances = np.repeat(block.propensities[known, None], len(self.policies), axis=1)
        chances[:, 0] = 1  # the logged policy's clicks were observed, and need no weights
        matches = block.places[known] == np.arange(chances.shape[2])
        terms = off_policy.weigh(matches, block.clicked[known, None], chances)
        self.weighed.append(row=self.count + known, slots=block.sizes[known], **terms._asdict())


def _side_by_side(lists: list[Ints]) -> Ints:
    """Shape (requests, policies, slots), padded with -1."""
    picks = np.full((len(lists[0]), len(lists), max(1, *(each.shape[1] for each in lists))), -1, np.int16)
    for policy, each in enumerate(lists):
        picks[:, policy, : each.shape[1]] = each
    return picks
