"""A search over PRFM's settings. Each trial learns online from the log, and is scored on its latest lists."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna

from slatewise.errors import SlatewiseError
from slatewise.events.log import Log
from slatewise.events.types import Candidates, Feedback, Reranked, Served
from slatewise.features.batch import gather
from slatewise.features.store import Store
from slatewise.learning.learner import Learner
from slatewise.progress import tracked
from slatewise.ranking.served import served
from slatewise.replay.episodes import episodes
from slatewise.replay.walk import Walk, logged_lists
from slatewise.scoring.versions import Versions
from slatewise.settings import Settings

_MOST_LISTS = 100_000
_VALIDATION = 0.2


@dataclass
class Tuned:
    settings: dict[str, Any]
    best: float
    current: float
    lists: int


def tune_prfm(settings: Settings, log: Log, until: float | None, trials: int, seed: int) -> Tuned:
    """Unless `until` is given, it stops where training stopped, so later lists stay a clean test."""
    feedbacks = _feedbacks(settings, log, until)
    split = int(len(feedbacks) * (1 - _VALIDATION))

    def objective(trial: optuna.Trial) -> float:
        trial.suggest_float("init_std", 0.001, 0.1, log=True)
        trial.suggest_float("l2", 1e-6, 0.1, log=True)
        trial.suggest_float("learning_rate", 0.01, 1, log=True)
        trial.suggest_int("factors", 4, 128, log=True)
        trial.suggest_categorical("sampler", ["uniform", "position-gap", "dynamic"])
        return score(trial.params)

    def score(chosen: dict[str, Any]) -> float:
        learner = Learner(settings.model_copy(update={"prfm": settings.prfm.model_copy(update=chosen)}), seed)
        learner.learn(feedbacks[:split])
        return _progressive_accuracy(learner, feedbacks[split:])

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    current = score({})
    for _ in tracked(range(trials), "Trying settings"):
        study.optimize(objective, n_trials=1)
    best = {
        key: float(f"{value:.3g}") if isinstance(value, float) else value
        for key, value in study.best_params.items()
    }
    if study.best_value <= current:
        best = {key: getattr(settings.prfm, key) for key in best}
    return Tuned(best, max(study.best_value, current), current, len(feedbacks) - split)


def _feedbacks(settings: Settings, log: Log, until: float | None) -> list[Feedback]:
    bundle, catalog = Versions(settings.model).load(), Store(settings.features).catalog
    walk = Walk(settings, bundle.encoding, catalog.ttls(), bundle.manifest.seed)

    def serve(requests: list[Candidates], logged: list[Reranked]) -> tuple[None, list[Served]]:
        return None, served(
            bundle, gather(requests, walk.features, bundle.encoding), logged_lists(requests, logged)
        )

    end = bundle.manifest.until if until is None else until
    events = tracked(episodes(settings, log, catalog, bundle.manifest.features, end), "Joining the log")
    return list(deque(filter(None, walk.run(events, serve)), _MOST_LISTS))


def _progressive_accuracy(learner: Learner, feedbacks: Sequence[Feedback]) -> float:
    """The mean share of a list's pairs of seen items that are in order, before it is learned from."""
    shares = []
    for feedback in feedbacks:
        clicked, record = np.array(feedback.clicked, bool), feedback.served
        skipped = np.array(feedback.seen, bool) & ~clicked
        if clicked.any() and skipped.any():
            user = np.frombuffer(bytearray(record.user_terms), np.uint32)[None]
            items = np.frombuffer(bytearray(record.item_terms), np.uint32).reshape(len(clicked), -1)
            [scores] = learner.prfm.score(user, items, np.arange(len(clicked), dtype=np.int32)[None])
            shares.append((1 + np.sign(scores[clicked, None] - scores[skipped]).mean()) / 2)
        learner.learn([feedback])
    if not shares:
        raise SlatewiseError("no validation list has both a clicked and a skipped item")
    return float(np.mean(shares))
