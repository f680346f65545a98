"""RankLens (the Metarank authors, CC BY-SA 4.0): every strategy beside LambdaMART, and PRFM's variants."""

from benchmarks.public import compare, scores
from benchmarks.workspaces import DATA, Trial, with_interval, with_keys

VARIANTS = {
    "position-gap": {"sampler": "position-gap"},
    "dynamic": {"sampler": "dynamic"},
    "pointwise": {"loss": "pointwise"},
}


def run():
    return compare(DATA / "ranklens" / "events.jsonl.gz", {}, more=_variants)


def _variants(trial):
    """Each as (NDCG@10, its paired difference from the default), on the first seed."""
    default = scores(trial, ["full", "prfm", "prm"])

    def beside(name, varied):
        return [with_interval(varied[name]), with_interval(varied[name] - default[name])]

    def retrained(part):
        return Trial(trial.settings.features.repo.parent / part, trial.path, trial.until, without=[part])

    no_pv = scores(retrained("pv"), ["full", "prm"])
    return {
        "prfm": {"uniform": with_interval(default["prfm"])}
        | {
            name: beside("prfm", scores(trial, ["prfm"], settings=with_keys(trial.settings, "prfm", **keys)))
            for name, keys in VARIANTS.items()
        },
        "prm_without_pv": beside("prm", no_pv),
        "full_without": {
            part: beside("full", scores(trial, ["full"], settings=trial.without(part)))
            for part in ("optimum", "context", "dpwn", "prfm")
        }
        | {
            "pv": beside("full", no_pv),
            "streaming": beside("full", scores(retrained("streaming"), ["full"])),
        },
    }
