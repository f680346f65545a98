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
        users, items = self.table.find(user_terms), self.table.find(item_terms)
        return _score(self.weights, users, items, np.ascontiguousarray(index, np.int32))

    def assign(self, rows: Ints, keys: Array, weights: Floats) -> None:
        self.table.assign(rows, keys)
        self.weights[rows] = weights


@vector_kernel
def sum_rows(weights: Floats, rows: Ints, total: Floats) -> None:
    """Add the rows that are not -1 to `total`. Four at a time, since loads and stores set the pace."""
    held = a = b = c = 0
    for at in range(len(rows)):
        row = rows[at]
        if row < 0:
            continue
        if held == 3:
            for f in range(len(total)):
                total[f] += weights[a, f] + weights[b, f] + weights[c, f] + weights[row, f]
            held = 0
        else:
            a, b, c, held = row, a, b, held + 1
    for _ in range(held):
        for f in range(len(total)):
            total[f] += weights[a, f]
        a, b = b, c


@vector_kernel
def score_of(user: Floats, item: Floats) -> float:
    """The score, from the sum of the user's rows and the sum of the item's."""
    square = np.float32(0)
    for f in range(len(user) - 1):
        square += (user[f] + item[f]) * (user[f] + item[f])
    return user[-1] + item[-1] + np.float32(0.5) * square


@vector_kernel
def _score(weights: Floats, user_rows: Ints, item_rows: Ints, index: Ints) -> Floats:
    users = np.zeros((len(user_rows), weights.shape[1]), np.float32)
    items = np.zeros((len(item_rows), weights.shape[1]), np.float32)
    scores = np.zeros(index.shape, np.float32)
    for item in range(len(items)):
        sum_rows(weights, item_rows[item], items[item])
    for request in range(len(users)):
        sum_rows(weights, user_rows[request], users[request])
        for candidate in range(index.shape[1]):
            if index[request, candidate] >= 0:
                scores[request, candidate] = score_of(users[request], items[index[request, candidate]])
    return scores
