"""True clicks on the simulator, after 60,000 training lists: every strategy, and what each part adds."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workspaces import Trial, with_interval, write_log
from slatewise.sandbox.simulator import Shop, ShopConfig
from slatewise.settings import STRATEGIES

TRAINING, TEST, SEED = 60_000, 3000, 21


def true_clicks(shop, trial, strategies, **options):
    requests, answers, _ = trial.replay(strategies, **options)
    return requests, {
        name: np.array(
            [shop.true_clicks(r, a.item_ids) for r, a in zip(requests, answers[name], strict=True)]
        )
        for name in strategies
    }


def gain(clicks, over):
    """As a share of `over`'s mean, with a paired 95% interval."""
    return with_interval((clicks - over) / over.mean())


def run():
    with tempfile.TemporaryDirectory() as directory:
        return {
            "list_effects": _with_effects(Path(directory, "on")),
            "no_list_effects": _without(Path(directory, "off")),
        }


def _trained(directory, config):
    shop = Shop(config, SEED)
    directory.mkdir()
    earlier = [*shop.catalog(), *shop.log(TRAINING)]
    until = shop.clock + 1e-3
    return shop, Trial(directory, write_log(directory / "log.jsonl", earlier, shop.log(TEST)), until)


def _with_effects(directory):
    shop, trial = _trained(directory, ShopConfig())
    requests, clicks = true_clicks(shop, trial, STRATEGIES)
    incoming = clicks["incoming"]
    clicks["local search"] = np.array(
        [shop.true_clicks(request, shop.best_list(request)) for request in requests]
    )
    clicks["prm as published"] = true_clicks(shop, trial, ["prm"], settings=trial.without("next"))[1]["prm"]
    ablations = {
        part: (trial, trial.without(part)) for part in ("next", "optimum", "context", "dpwn", "prfm")
    }
    ablations |= {
        part: (Trial(directory / part, trial.path, trial.until, without=[part]), None)
        for part in ("pv", "streaming")
    }
    without = {
        part: true_clicks(shop, each, ["full"], settings=settings)[1]["full"]
        for part, (each, settings) in ablations.items()
    }
    return {
        "gain_over_incoming": {name: gain(values, incoming) for name, values in clicks.items()},
        "share_of_local_search": {
            name: round((clicks[name] - incoming).sum() / (clicks["local search"] - incoming).sum(), 3)
            for name in ("prs", "full")
        },
        "points_lost_without": {
            part: with_interval((clicks["full"] - values) / incoming.mean())
            for part, values in without.items()
        },
        "prm_proposes": trial.trained.manifest.prm_proposes,
    }


def _without(directory):
    _, clicks = true_clicks(*_trained(directory, ShopConfig(fatigue=0, anchoring=0)), ["ctr", "full"])
    return {"full_over_ctr": gain(clicks["full"], clicks["ctr"])}
