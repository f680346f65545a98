"""PRFM's weights and its score: a second-order factorization machine over terms that are present or not.

    score = Σ w_t + Σ_{t<u} ⟨v_t, v_u⟩  =  Σ (w_t - |v_t|²/2) + |Σ v_t|²/2

A term's row holds `v_t` and then `w_t - |v_t|²/2`, so that a score needs only the sum of its terms' rows.
"""

import numpy as np

from slatewise import settings as config
from slatewise.arrays import Array, Floats, Ints, Tokens, vector_kernel
from slatewise.features.table import KeyTable


class Prfm:
    """All that scoring needs. `PrfmTrainer` changes it in the learner, and `assign` in a replica."""

    def __init__(self, settings: config.Prfm, seed: int) -> None:
        self.seed = seed
        self.table = KeyTable(settings.capacity, "prfm")
        self.weights = np.zeros((settings.capacity, settings.factors + 1), np.float32)

    def score(self, user_terms: Tokens, item_terms: Tokens, index: Ints) -> Floats:
        """For each request, the scores of the items that its row of `index` names; 0 where that is -1.

        Padding, and terms that have no weights yet, add nothing.
        """
        users = sum_lines(self.weights, self.table.find(user_terms))
        items = sum_lines(self.weights, self.table.find(item_terms))
        return score_sums(users, items, np.ascontiguousarray(index, np.int32))

    def assign(self, rows: Ints, keys: Array, weights: Floats) -> None:
        self.table.assign(rows, keys)
        self.weights[rows] = weights


@vector_kernel
def sum_lines(weights: Floats, grid: Ints) -> Floats:
    """For each line of the grid, the sum of the rows that it names. -1 names none."""
    width = weights.shape[1]
    sums, rows = np.zeros((len(grid), width), np.float32), np.empty(grid.shape[1], np.uint32)
    for line in range(len(grid)):
        count = 0
        for column in range(grid.shape[1]):
            rows[count] = grid[line, column]
            count += grid[line, column] >= 0
        for at in range(0, count - 3, 4):  # four at a time, since loads and stores set the pace
            a, b, c, d = rows[at], rows[at + 1], rows[at + 2], rows[at + 3]
            for f in range(width):
                sums[line, f] += weights[a, f] + weights[b, f] + weights[c, f] + weights[d, f]
        for at in range(count - count % 4, count):
            a = rows[at]
            for f in range(width):
                sums[line, f] += weights[a, f]
    return sums


@vector_kernel
def score_sums(users: Floats, items: Floats, index: Ints) -> Floats:
    """Scores, from the sums of each user's rows and each item's."""
    factors = users.shape[1] - 1
    scores = np.zeros(index.shape, np.float32)
    for user in range(len(index)):
        for place in range(index.shape[1]):
            item = index[user, place]
            if item >= 0:
                square = np.float32(0)
                for f in range(factors):
                    square += (users[user, f] + items[item, f]) * (users[user, f] + items[item, f])
                scores[user, place] = users[user, factors] + items[item, factors] + 0.5 * square
    return scores
