"""What training fixes about the features: their layout, the scale of each number and the known tokens."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from slatewise.arrays import Floats, Ints, Tokens, kernel, vector_kernel
from slatewise.features.keys import mix, tokens_of
from slatewise.features.layout import Layout
from slatewise.features.table import KeyTable

KNOTS = 16
TERMS_PER_LIST = 4
"""How many of a list feature's values PRFM reads. Its cost grows with each."""


def fit_knots(values: Floats) -> Floats:
    """For each column, points (value, normal score) of its distribution: shape (columns, 2, KNOTS).

    Mapping numbers through these makes any scale, skew or outlier harmless.
    """
    shares = np.array([NormalDist().cdf(score) for score in np.linspace(-2.7, 2.7, KNOTS)])
    knots = np.zeros((values.shape[1], 2, KNOTS), np.float32)
    for column, fitted in zip(values.T, knots, strict=True):
        known = np.sort(column[np.isfinite(column)])
        if len(known):
            fitted[0] = known[(shares * len(known)).astype(int)]
            ranks = (known.searchsorted(fitted[0], "left") + known.searchsorted(fitted[0], "right")) / 2
            fitted[1] = [NormalDist().inv_cdf(rank / len(known)) for rank in ranks]
    return knots


@vector_kernel
def normal_scores(values: Floats, knots: Floats) -> Floats:
    """A missing value gets 0, the score of the median."""
    scores = np.zeros(values.shape, np.float32)
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value = values[row, column]
            if not np.isfinite(value):
                continue
            above = 0
            for knot in range(KNOTS):
                above += knots[column, 0, knot] <= value
            low, high = max(above - 1, 0), min(above, KNOTS - 1)
            scores[row, column] = knots[column, 1, low]
            if high > low:
                start = np.float64(knots[column, 0, low])  # a difference of two floats may not fit in one
                share = (value - start) / (knots[column, 0, high] - start)
                scores[row, column] += share * (knots[column, 1, high] - knots[column, 1, low])
    return scores


@dataclass
class Encoder:
    """Turns one entity's rows into the inputs of the networks and of PRFM."""

    layout: Layout
    knots: Floats
    vocabulary: Tokens

    def scale(self, values: Floats) -> Floats:
        return normal_scores(np.ascontiguousarray(values), self.knots)

    def codes(self, tokens: Tokens) -> Ints:
        """Each token's row in the network's embeddings; 0 for one that training did not know."""
        return self._codes.find(tokens) + 1

    def terms(self, tokens: Tokens, values: Floats, scaled: Floats) -> Tokens:
        """PRFM's inputs: the tokens, and a token for the band in which each number lies."""
        return _terms(tokens, np.ascontiguousarray(values), scaled, *self._term_columns)

    @cached_property
    def numeric_columns(self) -> Ints:
        fields = self.layout.value_fields
        return np.array([fields[f.name].start for f in self.layout.features if f.kind == "numeric"], np.int64)

    @cached_property
    def _codes(self) -> KeyTable:
        table = KeyTable(2 * len(self.vocabulary) + 1, "vocabulary")
        table.insert(self.vocabulary)
        return table

    @cached_property
    def _term_columns(self) -> tuple[Ints, Ints, Tokens]:
        fields = self.layout.token_fields.values()
        columns = [0, *(at for field in fields for at in range(field.start, field.stop)[:TERMS_PER_LIST])]
        salts = [self.layout.salt(f.name) for f in self.layout.features if f.kind == "numeric"]
        return np.array(columns, np.int64), self.numeric_columns, tokens_of(np.array(salts, np.uint64))


@dataclass
class Encoding:
    item: Encoder
    user: Encoder
    context: Encoder
    score_knots: Floats
    slot_rates: Floats
    """The click rate of each slot, given that it was seen."""

    @cached_property
    def usual_rate(self) -> float:
        return min(float(self.slot_rates[:10].mean()), 0.99)


@kernel
def _terms(
    tokens: Tokens, values: Floats, scaled: Floats, token_columns: Ints, value_columns: Ints, salts: Tokens
) -> Tokens:
    terms = np.zeros((len(tokens), len(token_columns) + len(value_columns)), np.uint32)
    for row in range(len(tokens)):
        for at in range(len(token_columns)):
            terms[row, at] = tokens[row, token_columns[at]]
        for at in range(len(value_columns)):
            if np.isfinite(values[row, value_columns[at]]):
                band = min(max(int(2 * scaled[row, value_columns[at]] + 4), 0), 7)
                terms[row, len(token_columns) + at] = mix(np.uint64(salts[at] + band)) | np.uint64(1)
    return terms
