"""The core of the learn worker: item counts from activity, and PRFM and the blend from feedback."""

import logging
import math
import time
from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from slatewise.events.types import MAX_LIST_SIZE, Activity, Feedback
from slatewise.features.counts import ItemCounts
from slatewise.features.keys import keys_of
from slatewise.learning.blend import BlendFitter
from slatewise.learning.ledger import Ledger
from slatewise.learning.trainer import PrfmTrainer
from slatewise.learning.updates import encode_deltas
from slatewise.settings import Settings
from slatewise.telemetry import LEARNED, PRFM_STEP, PRFM_UPDATED

log = logging.getLogger(__name__)


class Learner:
    """The same records in the same order give the same state, however they are cut into calls."""

    def __init__(self, settings: Settings, seed: int = 0) -> None:
        self.trainer = PrfmTrainer(settings.prfm, seed)
        self.fitter = BlendFitter()
        self.ledger = Ledger(settings.prfm.remembered_lists)
        self.counts = ItemCounts(settings.features)
        self.prfm, self.blend = self.trainer.prfm, self.fitter.blend
        self.epoch = self.step = 0
        self._published_blend: dict[int, list[float]] | None = None
        self._learned, self._repeats = LEARNED.labels("learned"), LEARNED.labels("repeat")

    @property
    def version(self) -> str:
        return f"{self.epoch}.{self.step}"

    def observe(self, activities: Sequence[Activity]) -> None:
        """Add to the item counts each seen slot and each click that its request has not yet added."""
        activities = [each for each in activities if _sound_activity(each) or _refuse(each.request_id)]
        lengths = np.array([len(each.seen) for each in activities], np.int64)
        seen = np.fromiter(chain.from_iterable([each.seen for each in activities]), np.bool_)
        clicked = np.fromiter(chain.from_iterable([each.weights for each in activities]), np.float64) > 0
        self.ledger.mark_counted([each.request_id for each in activities], lengths, seen, clicked)
        news = seen | clicked
        owners = [activities[at] for at in np.arange(len(activities)).repeat(lengths)[news].tolist()]
        if owners:
            item_ids = chain.from_iterable([each.item_ids for each in activities])
            expected = np.fromiter(chain.from_iterable([each.expected for each in activities]), np.float64)
            self.counts.add(
                list(compress(item_ids, news.tolist())),
                [owner.user_id for owner in owners],
                [owner.time for owner in owners],
                clicked[news].tolist(),
                (expected * seen)[news].tolist(),
            )

    def learn(self, feedbacks: Sequence[Feedback]) -> None:
        """Train PRFM and the blend, once for each request."""
        feedbacks = [each for each in feedbacks if _sound_feedback(each) or _refuse(each.served.request_id)]
        requests = keys_of([each.served.request_id for each in feedbacks])
        fresh = list(compress(range(len(feedbacks)), self.ledger.mark_learned(requests).tolist()))
        for at in fresh:
            self.fitter.add(feedbacks[at])
        if teaching := [at for at in fresh if self.trainer.can_learn(feedbacks[at])]:
            self.trainer.train([feedbacks[at] for at in teaching], requests[teaching])
        self._learned.inc(len(fresh))
        if len(fresh) < len(feedbacks):
            self._repeats.inc(len(feedbacks) - len(fresh))

    def updates(self) -> list[bytes]:
        """Deltas for what changed since the last call. The first call always gives one, for the epoch."""
        rows, blend = self.trainer.drain(), dict(self.blend.by_version)
        if not len(rows) and blend == self._published_blend:
            return []
        deltas = list(encode_deltas(self.prfm, rows, blend, self.epoch, self.step + 1))
        self.step, self._published_blend = self.step + len(deltas), blend
        PRFM_STEP.set(self.step)
        PRFM_UPDATED.set(time.time())
        return deltas

    def erase_user(self, user_id: str) -> None:
        self.trainer.erase_user(user_id)
        self.counts.erase_user(user_id)


# Kernels do not check their bounds, and a record that stopped the learner would do so again at each restart.
def _sound_activity(activity: Activity) -> bool:
    length = len(activity.item_ids)
    return length == len(activity.seen) == len(activity.weights) == len(
        activity.expected
    ) <= MAX_LIST_SIZE and math.isfinite(activity.time + sum(activity.expected))


def _sound_feedback(feedback: Feedback) -> bool:
    served, length = feedback.served, len(feedback.seen)
    return (
        length == len(served.item_ids) == len(feedback.weights) <= MAX_LIST_SIZE
        and len(served.user_terms) % 4 == 0
        and len(served.item_terms) % (4 * length or 4) == 0
        and (not served.logits or len(served.logits) == 4 * length)
        and len(served.signals) * bool(served.logits) == len(served.logits) * len(served.blend)
        and math.isfinite(sum(feedback.weights) + sum(served.blend))
    )


def _refuse(request_id: str) -> bool:
    LEARNED.labels("malformed").inc()
    log.warning("request %r is not learned from: its arrays differ in length or are not finite", request_id)
    return False
