"""Loads the ranking kernels with no model, compiling them if Numba's cache lacks them.

A worker does this before it is ready. The demo runs it beside training, which needs them last.
"""

import numpy as np

from slatewise.events.types import MAX_LIST_SIZE, Candidates
from slatewise.ranking.context import ContextModel
from slatewise.ranking.dpwn import Dpwn
from slatewise.ranking.judge import Pool
from slatewise.ranking.proposals import FULL, Proposals
from slatewise.ranking.relations import PLACES
from slatewise.ranking.rules import Rulebook
from slatewise.settings import Ranking, Rules


def load_kernels() -> None:
    requests = [Candidates(request_id=name, item_ids=list("abc"), time=0, list_size=2) for name in "ab"]
    index, values = np.zeros((2, 3), np.int32), np.zeros((3, 2), np.float32)
    tokens, logits = np.ones((3, 2), np.uint32), np.zeros((2, 3, 2), np.float32)
    slot_bias = np.zeros((MAX_LIST_SIZE, 2), np.float32)
    context = ContextModel(np.zeros((1, 3), np.int64), slot_bias[:PLACES], slot_bias, np.array(3))
    rulebook = Rulebook(Rules())
    constraints = rulebook.constrain(requests, lambda _: None, [[], []])
    context.related(values, tokens, index, constraints.size)
    Proposals(Pool(index, values, tokens, values, logits, None), constraints, Ranking(), context, {}).of(
        [*FULL]
    )
    rulebook.warm_up()
    lstm = {"recurrent": (1, 4), "kernel": (2, 4), "bias": (4,)}
    shapes = {f"{way}_{part}": shape for way in ("forward", "backward") for part, shape in lstm.items()}
    shapes |= {"mlp_kernel": (6, 2), "mlp_bias": (2,), "out_kernel": (2, 2), "out_bias": (2,)}
    dpwn = Dpwn({name: np.zeros(shape, np.float32) for name, shape in shapes.items()})
    dpwn.correction(logits, values[:2], index == 0)


if __name__ == "__main__":
    load_kernels()
