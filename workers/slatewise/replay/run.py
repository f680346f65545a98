"""Ranks each request of a log from some time on, knowing only the events before it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import msgspec
import numpy as np

from slatewise.arrays import Bools, Floats, Ints, sigmoid
from slatewise.events.log import Log
from slatewise.events.types import Candidates, Feedback, Reranked, Served
from slatewise.features.batch import Batch, gather
from slatewise.features.keys import id_tokens
from slatewise.features.store import Store
from slatewise.features.table import KeyTable
from slatewise.ranking.ranker import Ranker
from slatewise.ranking.rules import Rulebook
from slatewise.ranking.served import served
from slatewise.replay.episodes import Episode, episodes
from slatewise.replay.walk import Walk, logged_lists
from slatewise.scoring.bundle import ENTITIES, Bundle
from slatewise.scoring.client import Predictor
from slatewise.scoring.versions import Versions
from slatewise.settings import Settings


@dataclass
class Step:
    """Some requests, with the logged list and each strategy's. The arrays are the first version's."""

    requests: list[Candidates]
    logged: list[Reranked]
    answers: dict[str, list[Reranked]]
    lists: list[Ints]  # as candidate indices, padded with -1: the logged lists, then each strategy's
    batch: Batch
    ctr: Floats
    next: Floats
    new_user: Bools
    new_item: Bools


def replay(
    settings: Settings,
    log: Log,
    predictor: Predictor,
    *,
    start: float | None,
    strategies: Sequence[str],
    versions: Sequence[int] = (),
    list_size: int | None = None,
    frozen: bool = False,
) -> Iterator[Step | Feedback]:
    """Steps, and later their requests' feedback. With several versions, answers are named like `full@3`."""
    stored, catalog = Versions(settings.model), Store(settings.features).catalog
    bundles = [stored.load(version) for version in versions or [stored.current()]]
    first = -math.inf if start is None else start
    # Each version has a state of its own. The walks keep pace because they all read the same events.
    features = {
        entity: [feature for bundle in bundles for feature in bundle.manifest.features[entity]]
        for entity in ENTITIES
    }
    walks = [
        _Replay(settings, bundle, predictor, catalog.ttls(), first, strategies, list_size).run(
            episodes(settings, log, catalog, features), pause=max(first, log.start), frozen=frozen
        )
        for bundle in bundles
    ]
    for outcomes in zip(*walks, strict=True):
        if len(bundles) > 1 and isinstance(outcomes[0], Step):
            outcomes[0].answers = {
                f"{name}@{bundle.version}": answers
                for bundle, step in zip(bundles, outcomes, strict=True)
                for name, answers in step.answers.items()
            }
            outcomes[0].lists[1:] = [lists for step in outcomes for lists in step.lists[1:]]
        yield outcomes[0]


class _Replay:
    def __init__(
        self,
        settings: Settings,
        bundle: Bundle,
        predictor: Predictor,
        ttls: dict[str, float],
        start: float,
        strategies: Sequence[str],
        list_size: int | None,
    ) -> None:
        self._settings, self._bundle, self._start, self._list_size = settings, bundle, start, list_size
        self._rankings = {name: settings.ranking.model_copy(update={"strategy": name}) for name in strategies}
        self._walk = Walk(settings, bundle.encoding, ttls, bundle.manifest.seed)
        self._ranker = Ranker(settings.model, bundle, predictor, self._walk.learner)
        self._rulebook = Rulebook(settings.rules)
        self._old_users: set[str | None] = set()
        self._old_items: set[str] = set()

    def run(self, events: Iterator[Episode], pause: float, frozen: bool) -> Iterator[Step | Feedback]:
        for outcome in self._walk.run(events, self._serve, pause=pause, freeze=frozen):
            if isinstance(outcome, Step) or (outcome and outcome.served.time >= self._start):
                yield outcome

    def _serve(self, requests: list[Candidates], logged: list[Reranked]) -> tuple[Step | None, list[Served]]:
        if self._list_size is not None:
            requests = [msgspec.structs.replace(request, list_size=self._list_size) for request in requests]
        batch, shown = (
            gather(requests, self._walk.features, self._bundle.encoding),
            logged_lists(requests, logged),
        )
        if requests[0].time < self._start:
            self._old_users.update(request.user_id for request in requests)
            self._old_items.update(chain.from_iterable(answer.item_ids for answer in logged))
            return None, served(self._bundle, batch, shown)
        scored = self._ranker.score(batch, self._settings.ranking)
        constraints = self._rulebook.constrain(requests, batch.attribute, batch.histories)
        answers, lists = {}, [shown]
        for name, ranking in self._rankings.items():
            choice = self._ranker.choose(scored, constraints, ranking)
            answers[name] = self._ranker.answers(batch, constraints, choice, name)
            lists.append(choice.won(choice.lists))
        chances = sigmoid(scored.pool.logits)
        new_user = np.array([request.user_id not in self._old_users for request in requests])
        step = Step(
            requests,
            logged,
            answers,
            lists,
            batch,
            chances[..., 0],
            chances[..., 1],
            new_user,
            self._new_items(batch),
        )
        return step, served(self._bundle, batch, shown, scored, self._walk.learner.version)

    def _new_items(self, batch: Batch) -> Bools:
        return (self._old_tokens.find(batch.item_tokens[:, 0]) < 0)[batch.index] & (batch.index >= 0)

    @cached_property
    def _old_tokens(self) -> KeyTable:
        table = KeyTable(len(self._old_items) + 1, "replay")
        table.insert(id_tokens("item", list(self._old_items)))
        return table
