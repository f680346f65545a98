"""A stable split of users between arms, and exploration with known propensities."""

from collections.abc import Sequence

import numpy as np

from slatewise.arrays import Bools, Floats, Ints
from slatewise.events.types import Candidates
from slatewise.features.keys import keys_of, salt_of
from slatewise.ranking.rules import Constraints
from slatewise.settings import CONTROL, Ranking, Settings


def uniform(ids: Sequence[str], purpose: str) -> Floats:
    """A number in [0, 1) for each id: the same in every process, and independent between purposes."""
    return (keys_of(ids, salt_of(purpose)) >> np.uint64(11)) / 2.0**53


class Arms:
    def __init__(self, settings: Settings) -> None:
        arms, self._name = settings.experiment.arms, settings.experiment.name
        self._ends = np.cumsum([arm.share for arm in arms])
        self.rankings: dict[str | None, Ranking] = {
            arm.name: settings.ranking.model_copy(update=arm.ranking.model_dump(exclude_unset=True))
            for arm in arms
        }
        self._names = [*self.rankings, CONTROL if arms else None]
        self.rankings.setdefault(self._names[-1], settings.ranking)

    def split(self, requests: Sequence[Candidates]) -> dict[str | None, list[int]]:
        """The places of each arm's requests. An anonymous request is dealt by its own id."""
        if not len(self._ends):
            return {None: list(range(len(requests)))}
        draws = uniform([request.user_id or request.request_id for request in requests], f"arm.{self._name}")
        places: dict[str | None, list[int]] = {}
        for at, arm in enumerate(self._ends.searchsorted(draws, "right").tolist()):
            places.setdefault(self._names[arm], []).append(at)
        return places


def explore(
    requests: Sequence[Candidates], lists: Ints, constraints: Constraints, share: float
) -> tuple[Ints, Bools, list[list[float]]]:
    """Swap a share of the lists for random ones. Gives the lists, which were swapped, and each slot's chance.

    A request that a rule binds is left alone and gets no propensities, as its lists are not equally likely.
    """
    request_ids = [request.request_id for request in requests]
    swapped = (uniform(request_ids, "explore") < share) & constraints.free
    shown, seeds = lists.copy(), keys_of(request_ids, salt_of("shuffle"))
    for at in np.flatnonzero(swapped):
        size = constraints.size[at]
        shown[at, :size] = np.random.default_rng(seeds[at]).permutation(constraints.count[at])[:size]
    chances = (1 - share) * (shown == lists) + share / np.maximum(constraints.count, 1)[:, None]
    sizes = (constraints.size * constraints.free).tolist()
    return shown, swapped, [row[:size] for row, size in zip(chances.tolist(), sizes, strict=True)]
