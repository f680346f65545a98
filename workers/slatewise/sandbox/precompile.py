"""Compiles the searches into Numba's cache. The demo runs this beside training, which needs them last."""

import numpy as np

from slatewise.events.types import MAX_LIST_SIZE, Candidates
from slatewise.ranking.context import ContextModel
from slatewise.ranking.judge import Pool
from slatewise.ranking.proposals import FULL, Proposals
from slatewise.ranking.rules import Rulebook
from slatewise.settings import Ranking, Rules


def compile_searches() -> None:
    requests = [Candidates(request_id=name, item_ids=list("abc"), time=0, list_size=2) for name in "ab"]
    index, values = np.zeros((2, 3), np.int32), np.zeros((3, 2), np.float32)
    tokens, logits = np.ones((3, 2), np.uint32), np.zeros((2, 3, 2), np.float32)
    slot_bias = np.zeros((MAX_LIST_SIZE, 2), np.float32)
    context = ContextModel(np.zeros((1, 3), np.int64), values, slot_bias, np.array(3))
    rulebook = Rulebook(Rules())
    constraints = rulebook.constrain(requests, lambda _: None, [[], []])
    context.related(values, tokens, index, constraints.size)
    Proposals(Pool(index, values, tokens, values, logits, None), constraints, Ranking(), context, {}).of(
        [*FULL]
    )
    rulebook.warm_up()


if __name__ == "__main__":
    compile_searches()
