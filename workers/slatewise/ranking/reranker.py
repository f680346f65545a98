"""Re-ranks against the live services. The rerank worker runs one, and so can any Python process."""

import logging
from collections import Counter
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from slatewise.errors import SlatewiseError, Unavailable
from slatewise.events.checks import checked
from slatewise.events.types import Candidates, Reranked, Served
from slatewise.features.batch import Batch, NoFeatures, gather, runs
from slatewise.features.online import OnlineFeatures
from slatewise.learning.replica import Replica
from slatewise.ranking.experiments import Arms, explore
from slatewise.ranking.judge import Scored
from slatewise.ranking.precompile import load_kernels
from slatewise.ranking.proposals import incoming_lists
from slatewise.ranking.ranker import Choice, Ranker
from slatewise.ranking.rules import Constraints, Rulebook
from slatewise.ranking.served import listed, served
from slatewise.scoring.bundle import Bundle
from slatewise.scoring.client import ModelClient, Predictor
from slatewise.scoring.versions import Versions
from slatewise.settings import Ranking, Settings
from slatewise.telemetry import DEGRADED, LISTS, MODEL_TRAINED, MODEL_VERSION, RELAXED, STAGE_SECONDS

log = logging.getLogger(__name__)

Answer = tuple[Reranked, Served]
_FEATURES, _SCORE, _CHOOSE = (STAGE_SECONDS.labels(stage) for stage in ("features", "score", "choose"))


class _Version(NamedTuple):
    ranker: Ranker
    features: OnlineFeatures


class Explanation(NamedTuple):
    bundle: Bundle
    ranking: Ranking
    scored: Scored
    constraints: Constraints
    choice: Choice


class Reranker:
    """Not thread-safe, except that one other thread may call `refresh`."""

    def __init__(self, settings: Settings, predictor: Predictor | None = None) -> None:
        self._settings, self._predictor = settings, predictor or ModelClient(settings.model)
        self._rulebook, self._arms, self._versions = (
            Rulebook(settings.rules),
            Arms(settings),
            Versions(settings.model),
        )
        self.replica = Replica(settings)
        self.replica.load()
        self._in_service: list[_Version] = []  # the current version, then the one before
        self._problem = ""
        try:
            self._serve(self._versions.current())
        except SlatewiseError as error:
            pointer = self._versions.pointer()
            if pointer is None or pointer.previous is None:
                raise
            log.error("%s; starting on version %d", error, pointer.previous)
            self._serve(pointer.previous)

    def rerank(self, requests: Sequence[Candidates]) -> list[Reranked]:
        """Requests are checked and tidied as on a topic. One that breaks a limit raises `BadEvent`."""
        return [reranked for reranked, _ in self.answer([checked(copy(request)) for request in requests])]

    def answer(self, requests: Sequence[Candidates], *, degraded: str | None = None) -> list[Answer]:
        """An answer for each request. If a service fails, or `degraded` is given, in the incoming order."""
        answers: dict[int, Answer] = {}
        for arm, places in self._arms.split(requests).items():
            chosen, ranking = [requests[at] for at in places], self._arms.rankings[arm]
            for run in runs(chosen):
                part = self._degrade(chosen[run], degraded) if degraded else self._rank(chosen[run], ranking)
                for at, answer in zip(places[run], part, strict=True):
                    answer[0].arm, answers[at] = arm, answer
        _count([reranked for reranked, _ in answers.values()])
        return [answers[at] for at in range(len(requests))]

    def explain(self, request: Candidates) -> Explanation:
        """All that goes into one request's answer. A failing service raises."""
        [arm] = self._arms.split([request])
        (ranker, features), ranking = self._in_service[0], self._arms.rankings[arm]
        batch = gather([request], features, ranker.bundle.encoding)
        scored, constraints = ranker.score(batch, ranking), self._constrain(batch)
        return Explanation(
            ranker.bundle, ranking, scored, constraints, ranker.choose(scored, constraints, ranking)
        )

    def refresh(self) -> None:
        """Move to the version that the pointer names, once the server has it. Call it every second."""
        try:
            version = self._versions.current()
            if version != self._in_service[0].ranker.bundle.version and (
                self._settings.model.own or self._predictor.available(version)
            ):
                self._serve(version)
        except (SlatewiseError, OSError) as error:
            self._report(f"the model version stays as it is: {error}")

    def warm_up(self) -> None:
        """Load every kernel, so that the first request does not wait for one."""
        request = Candidates(
            request_id="warm-up", user_id="warm-up", item_ids=list("abc"), time=0, list_size=2
        )
        for ranking in self._arms.rankings.values():
            self._rank([request], ranking)
        self._degrade([request], "warm-up")
        load_kernels()  # the model server may be down, and then `_rank` stops short of them

    def _serve(self, version: int) -> None:
        bundle = self._versions.load(version)
        ranker, earlier = (
            Ranker(self._settings.model, bundle, self._predictor, self.replica),
            self._in_service[:1],
        )
        if earlier and earlier[0].ranker.bundle.manifest.features == bundle.manifest.features:
            features = earlier[0].features
        else:
            features = OnlineFeatures(self._settings.features, bundle.encoding)
        self._in_service = [_Version(ranker, features), *earlier]
        MODEL_VERSION.set(version)
        MODEL_TRAINED.set(bundle.manifest.trained_at)
        log.info("model version %d is in service", version)

    def _rank(self, requests: Sequence[Candidates], ranking: Ranking) -> list[Answer]:
        for ranker, features in self._in_service:
            try:
                with _FEATURES.time():
                    batch = gather(requests, features, ranker.bundle.encoding)
            except Unavailable as failure:
                self._report(str(failure))
                return self._rank_from_cache(requests, ranking, features, failure.reason)
            try:
                return self._choose(ranker, batch, ranking)
            except Unavailable as failure:
                self._report(str(failure))
                reason = failure.reason
            # A replica of the model server that lacks this version may still have the one before.
            if reason != "model_not_found":
                break
        return self._in_order(ranker, batch, self._constrain(batch), reason)

    def _rank_from_cache(
        self, requests: Sequence[Candidates], ranking: Ranking, features: OnlineFeatures, reason: str
    ) -> list[Answer]:
        covered = [features.covers(request) for request in requests]
        if all(covered) or not any(covered):
            return self._degrade(requests, reason)
        ranked = iter(self._rank([r for r, whole in zip(requests, covered, strict=True) if whole], ranking))
        others = iter(
            self._degrade([r for r, whole in zip(requests, covered, strict=True) if not whole], reason)
        )
        return [next(ranked if whole else others) for whole in covered]

    def _choose(self, ranker: Ranker, batch: Batch, ranking: Ranking) -> list[Answer]:
        with _SCORE.time():
            scored = ranker.score(batch, ranking)
        with _CHOOSE.time():
            constraints = self._constrain(batch)
            choice = ranker.choose(scored, constraints, ranking)
            if ranking.explore:
                choice, propensities = _explored(ranker, scored, constraints, choice, ranking)
            answers = ranker.answers(batch, constraints, choice, ranking.strategy)
            if ranking.explore:
                for answer, chances in zip(answers, propensities, strict=True):
                    answer.propensities = chances
            records = served(ranker.bundle, batch, choice.won(choice.lists), scored, self.replica.version)
        return list(zip(answers, records, strict=True))

    def _degrade(self, requests: Sequence[Candidates], reason: str) -> list[Answer]:
        ranker = self._in_service[0].ranker
        batch = gather(requests, NoFeatures(ranker.bundle.encoding), ranker.bundle.encoding)
        return self._in_order(ranker, batch, self._rulebook.constrain(requests, lambda _: None, None), reason)

    def _in_order(self, ranker: Ranker, batch: Batch, constraints: Constraints, reason: str) -> list[Answer]:
        """The incoming order, still under the business rules."""
        lists = incoming_lists(batch.index.shape, constraints)
        answers = [
            Reranked(
                request_id=request.request_id,
                item_ids=item_ids,
                time=request.time,
                user_id=request.user_id,
                list_id=list_id,
                strategy="incoming",
                degraded=reason,
                relaxed=relaxed,
            )
            for request, item_ids, list_id, relaxed in zip(
                batch.requests, *listed(batch, lists), constraints.relaxed, strict=True
            )
        ]
        return list(zip(answers, served(ranker.bundle, batch, lists), strict=True))

    def _constrain(self, batch: Batch) -> Constraints:
        return self._rulebook.constrain(batch.requests, batch.attribute, batch.histories)

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem


def _explored(
    ranker: Ranker, scored: Scored, constraints: Constraints, choice: Choice, ranking: Ranking
) -> tuple[Choice, list[list[float]]]:
    shown, swapped, propensities = explore(
        scored.batch.requests, choice.won(choice.lists), constraints, ranking.explore
    )
    random = ranker.judge(scored, constraints, shown[:, None], ["explore"], ranking)
    return Choice(
        np.hstack([choice.lists, random.lists]),
        choice.names + random.names,
        type(choice.verdict)(*map(np.hstack, zip(choice.verdict, random.verdict, strict=True))),
        np.hstack([choice.rewards, random.rewards]),
        np.where(swapped, len(choice.names), choice.winners),
    ), propensities


def _count(answers: list[Reranked]) -> None:
    for (strategy, proposal, degraded), count in Counter(
        (a.strategy, a.proposal, a.degraded) for a in answers
    ).items():
        (DEGRADED.labels(degraded) if degraded else LISTS.labels(strategy, proposal)).inc(count)
    for rule, count in Counter(rule for answer in answers for rule in answer.relaxed).items():
        RELAXED.labels(rule).inc(count)
