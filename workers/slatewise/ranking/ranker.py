"""The rerank core for one model version: score a batch, propose lists, judge them, answer with the best."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from slatewise.arrays import Array, Floats, Ints, log_odds
from slatewise.errors import SlatewiseError
from slatewise.events.types import Reranked
from slatewise.features import signals
from slatewise.features.batch import Batch
from slatewise.learning.blend import Blend
from slatewise.learning.prfm import Prfm
from slatewise.ranking.judge import Judge, Pool, Scored, Verdict
from slatewise.ranking.proposals import FULL, Proposals
from slatewise.ranking.rules import Constraints
from slatewise.ranking.served import listed
from slatewise.scoring.bundle import Bundle
from slatewise.scoring.client import Predictor
from slatewise.scoring.model import Network
from slatewise.scoring.own import Own
from slatewise.settings import Model, Ranking


class Learned(Protocol):
    """What is learned online: a `Learner` in replay, its `Replica` in a worker."""

    prfm: Prfm
    blend: Blend

    @property
    def version(self) -> str: ...


@dataclass
class Choice:
    lists: Ints  # (requests, proposals, slots)
    names: list[str]
    verdict: Verdict
    rewards: Floats  # (requests, proposals): expected clicks, boosts included
    winners: Ints

    def won(self, by_proposal: Array) -> Array:
        return by_proposal[np.arange(len(self.winners)), self.winners]


def scorer_for(settings: Model, bundle: Bundle, predictor: Predictor) -> Network | Own:
    if bool(settings.own) != (bundle.manifest.own_version is not None) and bundle.version:
        raise SlatewiseError(f"model.own has changed since version {bundle.version} was trained: train again")
    return Own(settings.own, bundle, predictor) if settings.own else Network(bundle, predictor)


def blend_signals(batch: Batch, prfm: Floats) -> Floats:
    """PRFM's score and the item counts' ratios, each centred within its request."""
    real = (batch.index >= 0).astype(np.float32)
    raw = np.concatenate([prfm[..., None], batch.signals[..., signals.RATIOS]], axis=2)
    return raw - (real / np.maximum(real.sum(axis=1, keepdims=True), 1))[:, None] @ raw


def with_model_logit(centred: Floats, click_logits: Floats, bundle: Bundle) -> Floats:
    """The blend also weighs the model's own logit, so that it can trust the model less as that goes stale."""
    usual = log_odds(np.array(bundle.encoding.usual_rate, np.float32))
    return np.concatenate([centred, click_logits[..., None] - usual], axis=-1)


def ablated(batch: Batch, settings: Ranking) -> Batch:
    if "streaming" not in settings.without:
        return batch
    kept = np.arange(batch.signals.shape[2]) < signals.RATIOS.start
    return replace(batch, signals=batch.signals * kept)


class Ranker:
    def __init__(self, settings: Model, bundle: Bundle, predictor: Predictor, learned: Learned) -> None:
        self.bundle = bundle
        self._scorer, self._judge, self._learned = (
            scorer_for(settings, bundle, predictor),
            Judge(bundle),
            learned,
        )

    def score(self, batch: Batch, settings: Ranking) -> Scored:
        batch = ablated(batch, settings)
        model_logits, pv = self._scorer.score(batch)
        prfm = self._learned.prfm.score(batch.user_terms, batch.item_terms, batch.index)
        centred = blend_signals(batch, 0 * prfm if "prfm" in settings.without else prfm)
        weighed = with_model_logit(centred, model_logits[..., 0], self.bundle)
        online = self._learned.blend.weights(self.bundle.version)
        blend = self.bundle.weights["blend/weights"] if online is None else online.astype(np.float32)
        logits = model_logits.copy()
        # einsum treats every row alike, so equal items stay exactly tied. BLAS does not promise that.
        logits[..., 0] += np.einsum("rcs,s->rc", weighed, blend)
        if "next" in settings.without:
            logits[..., 1] = log_odds(np.array(self.bundle.manifest.mean_next))
        if pv is not None and "pv" in settings.without:
            pv = 0 * pv
        pool = Pool(batch.index, batch.item_values, batch.item_tokens, batch.user_values, logits, pv)
        return Scored(batch, pool, model_logits, prfm, weighed, blend)

    def choose(self, scored: Scored, constraints: Constraints, settings: Ranking) -> Choice:
        scores = {"prm": lambda: self._prm(scored), "prfm": lambda: scored.prfm}
        proposals = Proposals(scored.pool, constraints, settings, self._judge.context, scores)
        return self.judge(scored, constraints, *proposals.of(self._proposers(settings)), settings)

    def judge(
        self, scored: Scored, constraints: Constraints, lists: Ints, names: list[str], settings: Ranking
    ) -> Choice:
        verdict = self._judge.judge(scored.pool, lists, dpwn="dpwn" not in settings.without)
        worth = verdict.clicks * verdict.reach
        if constraints.boost is not None:
            worth *= np.take_along_axis(constraints.boost[:, None], lists, axis=2)
        rewards = worth.sum(axis=2)
        # Rounding errors must not decide between equals: the earlier proposal wins a tie.
        winners = (rewards >= rewards.max(axis=1, keepdims=True) * (1 - 1e-5)).argmax(axis=1)
        return Choice(lists, names, verdict, rewards, winners)

    def answers(
        self, batch: Batch, constraints: Constraints, choice: Choice, strategy: str
    ) -> list[Reranked]:
        clicks, reach = choice.won(choice.verdict.clicks), choice.won(choice.verdict.reach)
        if not self.bundle.manifest.has_depth:  # then reach only says that higher is better
            reach = choice.won(choice.lists) >= 0
        figures = (
            np.stack([(clicks * reach).sum(axis=1), reach.sum(axis=1)], dtype=np.float64).round(4).tolist()
        )
        version, prfm_version = self.bundle.version, self._learned.version
        return [
            Reranked(
                request_id=request.request_id,
                item_ids=item_ids,
                time=request.time,
                user_id=request.user_id,
                list_id=list_id,
                strategy=strategy,
                proposal=choice.names[winner],
                expected_clicks=expected_clicks,
                expected_views=expected_views,
                model_version=version,
                prfm_version=prfm_version,
                relaxed=relaxed,
            )
            for request, item_ids, list_id, winner, expected_clicks, expected_views, relaxed in zip(
                batch.requests,
                *listed(batch, choice.won(choice.lists)),
                choice.winners.tolist(),
                *figures,
                constraints.relaxed,
                strict=True,
            )
        ]

    def _proposers(self, settings: Ranking) -> list[str]:
        if settings.strategy != "full":
            return ["beam" if settings.strategy == "prs" else settings.strategy]
        names = [*FULL, "prm"] if self.bundle.manifest.prm_proposes else FULL
        return [name for name in names if name.removeprefix("click_") not in settings.without]

    def _prm(self, scored: Scored) -> Floats:
        if not isinstance(self._scorer, Network) or scored.pool.pv is None:
            raise SlatewiseError(
                "the strategy prm is not there with model.own: PRM is part of Slatewise's own model"
            )
        return self._scorer.prm(scored.batch, scored.pool.pv, scored.pool.logits[..., 0])
