"""Hand-made feedback for the learning tests. Item `i` has the terms `i + 1` and its group's."""

import numpy as np

from slatewise.events.types import FORMAT, Activity, Feedback, Served
from slatewise.features.keys import user_tokens
from slatewise.settings import Features, Model, Prfm, Settings

GROUP = 1_000_000


def small_settings(uri="unused", counted_items=1024, **prfm):
    return Settings(
        prfm=Prfm(**{"factors": 8, "capacity": 1024, "remembered_lists": 10_000, **prfm}),
        features=Features(counted_items=counted_items),
        model=Model(uri=str(uri)),
    )


def item_terms(items):
    items = np.asarray(items)
    return np.stack([items + 1, GROUP + items % 2, 0 * items], axis=1).astype(np.uint32)


def feedback(request, items, weights, *, user="ann", seen=None, **served):
    terms = {"user_terms": user_tokens([user]).tobytes(), "item_terms": item_terms(items).tobytes()}
    return Feedback(
        format=FORMAT,
        served=Served(
            format=FORMAT,
            request_id=str(request),
            list_id="",
            item_ids=[str(item) for item in items],
            time=0.0,
            **terms | served,
        ),
        seen=[True] * len(items) if seen is None else [bool(each) for each in seen],
        weights=[float(weight) for weight in weights],
    )


def scored(logits, signals, blend, version=1):
    """The fields of `Served` that the blend reads."""
    return {
        "model_version": version,
        "logits": np.asarray(logits, "<f4").tobytes(),
        "signals": np.asarray(signals, "<f4").tobytes(),
        "blend": list(blend),
    }


def activity(request, item_ids, seen, weights, user="ann"):
    return Activity(
        format=FORMAT,
        request_id=str(request),
        time=0.0,
        item_ids=list(item_ids),
        seen=[bool(each) for each in seen],
        weights=[float(weight) for weight in weights],
        expected=[0.25] * len(item_ids),
        user_id=user,
    )


def traffic(count, *, seed=0, items=50):
    """Lists of 8 with random clicks, some slots unseen, and scores for the blend."""
    random = np.random.default_rng(seed)
    lists = []
    for number in range(count):
        seen = np.arange(8) < random.integers(2, 12)
        lists.append(
            feedback(
                f"{seed}-{number}",
                random.choice(items, 8, replace=False),
                seen & (random.random(8) < 0.3),
                user=f"user{random.integers(20)}",
                seen=seen,
                **scored(random.normal(-1, 1, 8), random.normal(0, 1, (8, 2)), [0.5, 0.0]),
            )
        )
    return lists


def scores(model, items, user="ann"):
    """`model` is a learner or a replica."""
    return model.prfm.score(user_tokens([user])[None], item_terms(items), np.arange(len(items))[None])[0]


def weights_of(model):
    """All that decides what a learner or a replica serves."""
    size = len(model.prfm.table)
    keys = model.prfm.table.keys[:size]
    return keys.tolist(), model.prfm.weights[model.prfm.table.find(keys)].tobytes(), model.blend.by_version
