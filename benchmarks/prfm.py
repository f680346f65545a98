"""PRFM's training speed beside LightFM's, and the learner's memory under endless new ids. Data is random.

Both train on the same clicks and terms, with 100 factors and the same pairwise logistic loss, on one core.
A pair is one (clicked, not clicked) comparison that contributes a gradient. LightFM's BPR makes one for each
click in an epoch, against a random item, and steps after each. PRFM makes all of a list's, and steps once, so
its lead grows with the pairs in a list; clicks a second are given too. PRFM's time is all of `Learner.learn`,
from feedback records. LightFM's leaves out building its matrices and its first epoch.
"""

import json
import time
from typing import Any

import numpy as np
import psutil
from lightfm import LightFM
from scipy import sparse

from slatewise.arrays import Array, Tokens
from slatewise.events.types import FORMAT, Activity, Feedback, Served
from slatewise.learning.learner import Learner
from slatewise.settings import Settings

USERS, ITEMS = 10_000, 10_000
SLOTS, CLICK_RATE = 10, 0.15
BATCH = 256


def run(lists: int = 20_000, new_ids: int = 5_000_000) -> dict[str, Any]:
    return {
        "memory": memory(new_ids),
        "few_terms": speed(lists, user_terms=4, item_terms=5),
        "standard_terms": speed(lists, user_terms=14, item_terms=14),
    }


def speed(lists: int, user_terms: int, item_terms: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    users, items = (
        _terms(random, USERS, user_terms, first=1),
        _terms(random, ITEMS, item_terms, first=100_000),
    )
    user_of = random.integers(USERS, size=2 * lists)
    shown = np.array([random.choice(ITEMS, SLOTS, replace=False) for _ in user_of])
    clicked = random.random(shown.shape) < CLICK_RATE
    feedbacks = [
        _feedback(str(at), users[user], items[shown[at]], clicked[at]) for at, user in enumerate(user_of)
    ]

    learner = Learner(Settings())
    learner.learn(feedbacks[:lists])
    pairs_before, started = learner.trainer.pairs, time.process_time()
    for start in range(lists, 2 * lists, BATCH):
        learner.learn(feedbacks[start : start + BATCH])
    seconds, pairs = time.process_time() - started, learner.trainer.pairs - pairs_before

    at, slot = clicked[lists:].nonzero()
    clicks = sparse.coo_matrix(
        (np.ones(len(at)), (user_of[lists + at], shown[lists + at, slot])), (USERS, ITEMS)
    )
    theirs = _lightfm_pairs_per_second(clicks, users, items)
    return {
        "user_terms": user_terms,
        "item_terms": item_terms,
        "pairs_per_list": pairs / lists,
        "microseconds_per_list": 1e6 * seconds / lists,
        "clicks_per_second": len(at) / seconds,
        "pairs_per_second": pairs / seconds,
        "lightfm_pairs_per_second": theirs,
        "times_lightfm": pairs / seconds / theirs,
    }


def memory(new_ids: int) -> dict[str, Any]:
    """Every list has a new request, a new user and two new items, so that at 5 million ids of users and items
    the weights and the counts have long been full. The table of requests is cut to fill up as early."""
    settings = Settings()
    lists = new_ids // 3
    settings.prfm.remembered_lists = min(settings.prfm.remembered_lists, lists // 3)
    learner, process, resident = Learner(settings), psutil.Process(), []
    for tenth in np.array_split(np.arange(lists), 10):
        for numbers in np.array_split(tenth, len(tenth) // BATCH + 1):
            terms = (3 * numbers[:, None, None] + np.arange(1, 4)[:, None]).astype(np.uint32)
            feedbacks = [_feedback(str(each[0, 0]), each[0], each[1:], np.array([1, 0])) for each in terms]
            learner.observe([_activity(feedback) for feedback in feedbacks])
            learner.learn(feedbacks)
            learner.updates()
            learner.counts.drain()
        resident.append(process.memory_info().rss / 1e6)
    return {
        "new_ids": 3 * lists,
        "remembered_lists": settings.prfm.remembered_lists,
        "resident_mb_at_each_tenth": resident,
        "second_half_growth_mb": resident[-1] - resident[4],
    }


def _terms(random: np.random.Generator, count: int, width: int, first: int) -> Tokens:
    """An id, and then fields of 20 values each."""
    fields = count + 20 * np.arange(width - 1) + random.integers(20, size=(count, width - 1))
    return (first + np.column_stack([np.arange(count), fields])).astype(np.uint32)


def _feedback(request: str, user: Tokens, items: Tokens, clicked: Array) -> Feedback:
    served = Served(
        format=FORMAT,
        request_id=request,
        list_id=request,
        user_id=str(user[0]),
        item_ids=[str(item) for item in items[:, 0].tolist()],
        time=0.0,
        expected=[CLICK_RATE] * len(items),
        user_terms=user.tobytes(),
        item_terms=items.tobytes(),
    )
    return Feedback(format=FORMAT, served=served, seen=[True] * len(items), weights=(1.0 * clicked).tolist())


def _activity(feedback: Feedback) -> Activity:
    names = ("request_id", "user_id", "time", "item_ids", "expected")
    fields = {name: getattr(feedback.served, name) for name in names}
    return Activity(format=FORMAT, seen=feedback.seen, weights=feedback.weights, **fields)


def _lightfm_pairs_per_second(clicks: sparse.coo_matrix, users: Tokens, items: Tokens) -> float:
    def matrix(terms: Tokens) -> sparse.csr_matrix:
        rows = np.arange(len(terms)).repeat(terms.shape[1])
        return sparse.csr_matrix((np.ones(terms.size, np.float32), (rows, (terms - terms.min()).ravel())))

    prfm, epochs = Settings().prfm, 2
    model = LightFM(no_components=prfm.factors, loss="bpr", random_state=0)
    features = {"user_features": matrix(users), "item_features": matrix(items)}
    model.fit_partial(clicks, **features)
    started = time.process_time()
    model.fit_partial(clicks, epochs=epochs, **features)
    return epochs * clicks.nnz / (time.process_time() - started)


if __name__ == "__main__":
    print(json.dumps(run(), indent=2))
