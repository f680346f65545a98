"""Means and ratios with 95% intervals that allow for one user's lists being alike."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from scipy.special import stdtrit

from slatewise.arrays import Array, Floats, Ints


class Estimate(Struct):
    """A value and its 95% interval. Where the data cannot give one of them, it is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Measure:
    """A value with each independent source's share of its error, so that differences are paired."""

    value: float
    errors: Floats
    users: int

    def __sub__(self, other: "Measure") -> "Measure":
        return Measure(self.value - other.value, self.errors - other.errors, min(self.users, other.users))

    def estimate(self) -> Estimate:
        if np.isnan(self.value):
            return Estimate()
        if self.users < 2:
            return Estimate(self.value)
        variance = np.square(self.errors).sum() * self.users / (self.users - 1)
        margin = float(stdtrit(self.users - 1, 0.975) * np.sqrt(variance))
        return Estimate(self.value, self.value - margin, self.value + margin)


def ratio(numerators: Array, denominators: Array, users: Ints, user_count: int) -> Measure:
    """The ratio of two sums over lists, with its error by the delta method. A mean has denominators of 1."""
    above = np.bincount(users, numerators, user_count)
    below = np.bincount(users, denominators, user_count)
    total = below.sum()
    if not total:
        return Measure(np.nan, np.zeros(user_count), 0)
    value = float(above.sum() / total)
    return Measure(value, (above - value * below) / total, int(np.count_nonzero(below)))


@dataclass(frozen=True)
class Figure:
    """One way to score policies: a ratio of sums, with a row for each list and a column for each policy."""

    rows: Ints
    """Which of the replayed lists these are."""
    numerators: Array
    denominators: Array
    """Anything that broadcasts to `numerators`."""
    refits: Array | None = None
    """Along a third axis: shifts of `numerators` whose squares sum to the variance of a fit."""

    def measure(self, users: Ints, within: Array, per_user: bool = False) -> list[Measure]:
        """Each policy's score over the lists marked in `within`. `users` numbers every list's user from 0."""
        chosen = np.flatnonzero(within[self.rows])
        owners, count = users[self.rows[chosen]], int(users.max()) + 1
        weights = 1 / np.bincount(owners)[owners] if per_user else np.ones(len(chosen))
        denominators = np.broadcast_to(self.denominators, self.numerators.shape)
        measures = []
        for policy in range(self.numerators.shape[1]):
            below = weights * denominators[chosen, policy]
            measure = ratio(weights * self.numerators[chosen, policy], below, owners, count)
            if self.refits is not None:
                shifts = weights @ self.refits[chosen, policy] / (below.sum() or 1)
                measure = Measure(measure.value, np.append(measure.errors, shifts), measure.users)
            measures.append(measure)
        return measures
