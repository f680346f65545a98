"""Whether PRM's list wins often enough on held-out requests to be worth a second call to the model server."""

import numpy as np

from slatewise import settings
from slatewise.arrays import Floats
from slatewise.events.types import Candidates
from slatewise.ranking.judge import Judge, Pool
from slatewise.ranking.proposals import FULL, Proposals
from slatewise.ranking.rules import Rulebook
from slatewise.scoring.bundle import Bundle
from slatewise_models.examples import Examples
from slatewise_models.fitting import prm_inputs
from slatewise_models.networks import Prm

_REQUESTS = 500
_LEAST_GAIN = 0.005


def prm_earns_its_cost(bundle: Bundle, examples: Examples, logits: Floats, prm: Prm) -> bool:
    heads, owners = examples.heads[-_REQUESTS:], examples.head_lists[-_REQUESTS:]
    if not len(heads):
        return False
    inputs = prm_inputs(examples, logits, heads)
    pool = Pool(
        heads,
        examples.item_values,
        examples.item_tokens,
        inputs["user_values"][:, :-1],
        logits[heads],
        inputs["pv"],
    )
    requests = [
        Candidates(request_id="", item_ids=[""] * count, time=0, list_size=size)
        for count, size in zip(
            (heads >= 0).sum(axis=1), (examples.lists[owners] >= 0).sum(axis=1), strict=True
        )
    ]
    constraints, judge = Rulebook(settings.Rules()).constrain(requests, lambda _: None, []), Judge(bundle)
    proposals = Proposals(
        pool, constraints, settings.Ranking(), judge.context, {"prm": lambda: np.asarray(prm(inputs))}
    )
    verdict = judge.judge(pool, proposals.of([*FULL, "prm"])[0])
    rewards = (verdict.clicks * verdict.reach).sum(axis=2)
    return bool(rewards.max(axis=1).sum() > (1 + _LEAST_GAIN) * rewards[:, :-1].max(axis=1).sum())
