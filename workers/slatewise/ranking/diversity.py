"""Two greedy searches that trade clicks for variety: maximal marginal relevance, and a DPP.

Each slot takes the allowed candidate with the highest `(1 - diversity) * relevance + diversity * novelty`.
Relevance is `ctr` over the request's highest, and similarity is the cosine of two sets of tokens.
"""

import math

import numpy as np

from slatewise.arrays import Floats, Ints, Tokens, kernel
from slatewise.ranking.slots import BARRED, COUNT, FEASIBLE, HEAD, ROLE, SIZE, Constraints, allows, doubles

_SPANNED = 1e-9  # a squared distance below this is rounding error


def mmr_lists(ctr: Floats, tokens: Tokens, constraints: Constraints, diversity: float) -> Ints:
    """Novelty is minus the greatest similarity to an item above."""
    return _lists(ctr, tokens, constraints, diversity, determinantal=False)


def dpp_lists(ctr: Floats, tokens: Tokens, constraints: Constraints, diversity: float) -> Ints:
    """Novelty is what the item adds to the log determinant of the list's similarities."""
    return _lists(ctr, tokens, constraints, diversity, determinantal=True)


def _lists(
    ctr: Floats, tokens: Tokens, constraints: Constraints, diversity: float, *, determinantal: bool
) -> Ints:
    lists = constraints.blank_lists()
    tokens = np.array(tokens, np.uint32, order="C")
    _diversify(constraints.tables, doubles(ctr), tokens, float(diversity), determinantal, lists)
    return lists


@kernel
def _diversify(
    tables: Ints, ctr: Floats, tokens: Tokens, diversity: float, determinantal: bool, lists: Ints
) -> None:
    width = tables.shape[2]
    novelty, similarity, distance = np.empty(width), np.empty(width), np.empty(width)
    cholesky = np.empty((lists.shape[1], width))  # grows by a row for each item chosen
    chosen = np.empty(width, np.int64)
    for request in range(len(tables)):
        rules = tables[request]
        count, size = rules[HEAD, COUNT], rules[HEAD, SIZE]
        sets, scale, marked = _token_sets(tokens[request], count)
        used = np.zeros(count, np.int64)
        highest = 1e-30
        for item in range(count):
            novelty[item], distance[item] = 0, 1
            if rules[ROLE, item] != BARRED:
                highest = max(highest, ctr[request, item])
        for slot in range(size):
            best, best_score = -1, 0.0
            for item in range(count):
                score = (1 - diversity) * ctr[request, item] / highest + diversity * novelty[item]
                if not used[item] and (best < 0 or score > best_score) and allows(rules, chosen, slot, item):
                    best, best_score = item, score
            if best < 0:
                for other in range(size):
                    chosen[other] = rules[FEASIBLE, other]
                break
            chosen[slot], used[best] = best, 1

            for column in range(sets.shape[1]):
                marked[sets[best, column]] = slot + 1
            marked[0] = 0
            for item in range(count):
                shared = 0
                for column in range(sets.shape[1]):
                    shared += marked[sets[item, column]] == slot + 1
                similarity[item] = shared * scale[item] * scale[best]
            if determinantal:
                _project_out(cholesky, slot, chosen[slot], similarity[:count], distance)
                for item in range(count):
                    novelty[item] = math.log(max(distance[item], _SPANNED))
            else:
                for item in range(count):
                    novelty[item] = min(novelty[item], -similarity[item])
        for slot in range(size):
            lists[request, slot] = chosen[slot]


@kernel
def _project_out(cholesky: Floats, slot: int, best: int, similarity: Floats, distance: Floats) -> None:
    """Update each candidate's squared `distance` from the span of the list, which `best` has joined."""
    for above in range(slot):
        weight = cholesky[above, best]
        for item in range(len(similarity)):
            similarity[item] -= weight * cholesky[above, item]
    scale = 1 / math.sqrt(distance[best]) if distance[best] > _SPANNED else 0.0
    for item in range(len(similarity)):
        cholesky[slot, item] = similarity[item] * scale
        distance[item] -= cholesky[slot, item] * cholesky[slot, item]


@kernel
def _token_sets(tokens: Tokens, count: int) -> tuple[Ints, Floats, Ints]:
    """Each item's distinct tokens as small numbers (0 pads), one over its norm, and a 0 for each number."""
    cells = 2
    while cells < 2 * count * tokens.shape[1]:
        cells *= 2
    keys, numbers = np.zeros(cells, np.int64), np.zeros(cells, np.int64)
    last_holder = np.zeros(cells, np.int64)
    sets, scale = np.zeros((count, tokens.shape[1]), np.int64), np.empty(count)
    known = 0
    for item in range(count):
        members = 0
        for column in range(tokens.shape[1]):
            token = np.int64(tokens[item, column])
            if token == 0:
                continue
            cell = (token * 0x61C88647 >> 20) & (cells - 1)
            while keys[cell] != 0 and keys[cell] != token:
                cell = (cell + 1) & (cells - 1)
            if keys[cell] == 0:
                known += 1
                keys[cell], numbers[cell] = token, known
            if last_holder[cell] != item + 1:
                last_holder[cell], sets[item, column] = item + 1, numbers[cell]
                members += 1
        scale[item] = 1 / math.sqrt(max(members, 1))
    return sets, scale, np.zeros(known + 1, np.int64)
