"""The protocol for public logs: train on the first lists by time, replay the rest, report NDCG@10."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.lambdamart import baselines
from benchmarks.workspaces import Trial, with_interval
from slatewise.events.log import Log
from slatewise.events.types import Candidates
from slatewise.settings import STRATEGIES, Table

SEEDS = (0, 1, 2)
_DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def ndcg(lists, clicked):
    """For each list that has a click and more than one item."""
    return np.array(
        [
            _DISCOUNTS[: len(items)] @ [item in hits for item in items[:10]] / _DISCOUNTS[: len(hits)].sum()
            for items, hits in zip(lists, clicked, strict=True)
            if hits and len(items) > 1
        ]
    )


def scores(trial, strategies, **options):
    _, answers, clicked = trial.replay(strategies, **options)
    return {name: ndcg([answer.item_ids for answer in answers[name]], clicked) for name in strategies}


def compare(path, table, until=None, more=lambda trial: {}):
    """Means over seeds, with 95% intervals over lists. With no `until`, training takes 80% of the lists."""
    with tempfile.TemporaryDirectory() as directory, Log([path], Table(**table)) as log:
        until = (
            until or [event.time for event in log if isinstance(event, Candidates)][int(0.8 * log.requests)]
        )
        trials = [Trial(Path(directory, str(seed)), path, until, seed=seed, table=table) for seed in SEEDS]
        replays = [trial.replay(STRATEGIES) for trial in trials]
        requests, _, clicked = replays[0]
        by_rate, by_lambdamart = baselines(log, trials[0].trained.manifest.features, until, SEEDS)
        runs = {
            name: [ndcg([answer.item_ids for answer in answers[name]], clicked) for _, answers, _ in replays]
            for name in STRATEGIES
        }
        for name, orders in (("item click rate", [by_rate]), ("lambdamart", by_lambdamart)):
            runs[name] = [
                ndcg([order[request.request_id] for request in requests], clicked) for order in orders
            ]
        means = {name: np.mean(by_seed, axis=0) for name, by_seed in runs.items()}
        return {
            "lists": len(means["full"]),
            "ndcg": {name: with_interval(values) for name, values in means.items()},
            "full_by_seed": [round(values.mean(), 4) for values in runs["full"]],
            "full_over": {
                name: with_interval(means["full"] - means[name]) for name in ("item click rate", "lambdamart")
            },
            **more(trials[0]),
        }
