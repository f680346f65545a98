"""`slatewise.fpsa` and `best_list` beside a plain Python beam, and LightGBM's cost for scale."""

import time
from collections.abc import Callable

import numpy as np

import slatewise


def cpu_seconds(call: Callable[[], object], least: float = 0.5) -> float:
    """For one call, after one to warm up."""
    call()
    calls, started = 0, time.process_time()
    while (spent := time.process_time() - started) < least:
        for _ in range(calls // 4 + 1):
            call()
        calls += calls // 4 + 1
    return spent / calls


def plain_beam(ctr, next_prob, size, beam=5, alpha=0.5, beta=0.5):
    kept = [(alpha, 1.0, [])]
    for _ in range(size):
        longer = []
        for reward, reach, items in kept:
            for item in range(len(ctr)):
                if item not in items:
                    gain = reach * (alpha * next_prob[item] + beta * ctr[item])
                    longer.append((reward + gain, reach * next_prob[item], [*items, item]))
        kept = sorted(longer, key=lambda entry: -entry[0])[:beam]
    return [items for _, _, items in kept]


def lightgbm_seconds() -> float:
    """Merely scoring 100 rows of 26 features with 400 trees of 15 leaves, on one thread."""
    import lightgbm

    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 26))
    y = rng.random(len(x)) < 1 / (1 + np.exp(2 - x @ rng.normal(0, 0.3, 26)))
    options = {"objective": "binary", "num_leaves": 15, "num_threads": 1, "verbose": -1}
    model = lightgbm.train(options, lightgbm.Dataset(x, y), 400)
    return cpu_seconds(lambda: model.predict(x[(at := rng.integers(19_900)) : at + 100], num_threads=1), 2)


def run():
    rng = np.random.default_rng(0)
    return {
        f"{size} of {count}": _compare(rng, size, count) for size, count in ((4, 10), (10, 100), (200, 2000))
    }


def _compare(rng, size, count):
    cases = [(rng.beta(2, 15, count), rng.beta(8, 2, count)) for _ in range(1 + 200 // size)]
    as_lists = [(ctr.tolist(), next_prob.tolist()) for ctr, next_prob in cases]
    assert plain_beam(*as_lists[0], size) == slatewise.fpsa(*cases[0], size).tolist()
    plain, fpsa, exact = (
        cpu_seconds(lambda: [search(*case, size) for case in inputs]) / len(cases) * 1e6  # noqa: B023
        for search, inputs in ((plain_beam, as_lists), (slatewise.fpsa, cases), (slatewise.best_list, cases))
    )
    return {
        "plain_us": round(plain),
        "fpsa_us": round(fpsa, 1),
        "best_list_us": round(exact, 1),
        "ratio": round(plain / fpsa),
    }
