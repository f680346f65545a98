"""Trains and replays, for the benchmarks."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from slatewise.events.log import Log, log_line
from slatewise.events.types import Feedback
from slatewise.features.workspace import init_workspace
from slatewise.replay.run import replay

DATA = Path(os.environ.get("SLATEWISE_BENCH_DATA", Path(__file__).parents[2] / "shared" / "data"))


def write_log(path, *parts):
    with path.open("wb") as file:
        for events in parts:
            file.writelines(map(log_line, events))
    return path


def command(directory, *arguments, **environment):
    """Run a command to its end, and give its CPU seconds, wall seconds and peak memory."""
    started = time.perf_counter()
    line = [sys.executable, "-m", "slatewise", *map(str, arguments)]
    with subprocess.Popen(
        line, cwd=directory, env=os.environ | environment, stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"slatewise {arguments[0]} failed")
    seconds = round(time.perf_counter() - started, 2)
    return {
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 2),
        "wall_s": seconds,
        "peak_mb": usage.ru_maxrss // 1024,
    }


def with_keys(settings, section, **keys):
    return settings.model_copy(update={section: getattr(settings, section).model_copy(update=keys)})


class Trial:
    """A workspace trained on a log up to `until`."""

    def __init__(self, directory, path, until, *, seed=0, without=(), **overrides):
        from slatewise_models.training import train

        self.settings = init_workspace(directory, [path], overrides | {"ranking": {"without": list(without)}})
        self.path, self.until = path, until
        with Log([path], self.settings.table) as log:
            self.trained = train(self.settings, log, until, seed)

    def replay(self, strategies, *, settings=None, path=None, frozen=False):
        """The requests, each strategy's answers to them, and the items clicked for each."""
        from slatewise_models.offline import offline_predictor

        settings, requests, answers, clicked = settings or self.settings, [], defaultdict(list), {}
        with Log([path or self.path], settings.table) as log, offline_predictor(settings) as predictor:
            for outcome in replay(
                settings, log, predictor, start=self.until, strategies=strategies, frozen=frozen
            ):
                if isinstance(outcome, Feedback):
                    slots = zip(outcome.served.item_ids, outcome.clicked, strict=True)
                    clicked[outcome.served.request_id] = {item_id for item_id, was in slots if was}
                else:
                    requests += outcome.requests
                    for name, part in outcome.answers.items():
                        answers[name] += part
        return requests, answers, [clicked[request.request_id] for request in requests]

    def without(self, *parts):
        return with_keys(self.settings, "ranking", without=[*self.settings.ranking.without, *parts])


def with_interval(values):
    """The mean, and the half width of its 95% interval."""
    return [round(float(np.mean(values)), 4), round(float(1.96 * np.std(values) / np.sqrt(len(values))), 4)]
