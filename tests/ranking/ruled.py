"""Requests under business rules, and what the rules mean, written without the kernels."""

from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

from slatewise import settings
from slatewise.events.types import FORMAT, Activity, Candidates, Rules, Spacing
from slatewise.ranking.rules import Rulebook

NOW = 1000.0
HOLD_BACK = 500.0


def seen(items, ago, *, shown=None):
    """A list of `ago` seconds before the request, in which `items` were seen."""
    shown = shown or items
    return Activity(
        format=FORMAT,
        request_id=f"{ago}",
        time=NOW - ago,
        item_ids=[str(item) for item in shown],
        seen=[item in items for item in shown],
        weights=[0] * len(shown),
        expected=[0] * len(shown),
    )


@dataclass
class Case:
    """One request. Items are their indices, and slots count from 0."""

    count: int
    size: int
    pins: dict = field(default_factory=dict)
    exclude: set = field(default_factory=set)
    held: set = field(default_factory=set)
    spacing: list = field(default_factory=list)  # (attribute, at_most, within)
    values: dict = field(default_factory=dict)
    boosts: dict = field(default_factory=dict)

    @property
    def length(self):
        return min(self.size, self.count - len(self.exclude))

    def request(self):
        rules = Rules(
            pins={str(item): slot + 1 for item, slot in self.pins.items()},
            exclude=[str(item) for item in self.exclude],
            boosts={str(item): factor for item, factor in self.boosts.items()},
            spacing=[Spacing(attribute=name, at_most=most, within=span) for name, most, span in self.spacing],
            hold_back=HOLD_BACK,
        )
        items = [str(item) for item in range(self.count)]
        return Candidates(request_id="r", item_ids=items, time=NOW, list_size=self.size, rules=rules)

    def possible_pins(self):
        """Slot to item, with a contested slot going to the earlier candidate."""
        pins = sorted(self.pins.items(), reverse=True)
        return {slot: item for item, slot in pins if item not in self.exclude and slot < self.length}

    def is_pinned(self, items):
        return all(items[slot] == item for slot, item in self.possible_pins().items())

    def crowding(self, items):
        """For each spacing rule, the least limit from its own upwards that the list obeys."""
        limits = []
        for name, at_most, within in self.spacing:
            values = [self.values[name][item] for item in items]
            counts = [values[slot : slot + within].count(value) for slot, value in enumerate(values) if value]
            limits.append(max([at_most, *counts]))
        return limits

    def breaches(self, items):
        """How far a list strays from the rules: less is better, and earlier entries matter more."""
        return (*self.crowding(items), len(self.held.intersection(items)))


def constrain(cases, rules=None):
    def attribute(name):
        values = np.zeros((len(cases), max(case.count for case in cases)), np.uint32)
        for row, case in enumerate(cases):
            values[row, : case.count] = case.values.get(name, 0)
        return values

    histories = [[seen([item], ago=1 + item % 400) for item in case.held] for case in cases]
    rulebook = Rulebook(rules or settings.Rules())
    return rulebook.constrain([case.request() for case in cases], attribute, histories)


@st.composite
def cases(draw, most=7, longest=6):
    count = draw(st.integers(0, most))
    size = draw(st.integers(0, longest))
    if not count:
        return Case(count, size)
    item = st.integers(0, count - 1)
    spacing = st.tuples(st.sampled_from("ab"), st.integers(1, 2), st.integers(2, 5))
    return Case(
        count,
        size,
        pins=draw(st.dictionaries(item, st.integers(0, longest), max_size=3)),
        exclude=draw(st.sets(item, max_size=2)),
        held=draw(st.sets(item)),
        spacing=draw(st.lists(spacing, max_size=3)),
        values={name: draw(st.lists(st.integers(0, 3), min_size=count, max_size=count)) for name in "ab"},
        boosts=draw(st.dictionaries(item, st.sampled_from([0.5, 3.0]), max_size=2)),
    )


def random_case(rng, count, size):
    """A request whose rules are usually tight, and often cannot all hold."""
    items = rng.permutation(count).tolist()
    return Case(
        count,
        size,
        pins={item: int(rng.integers(size)) for item in items[: rng.integers(3)]},
        exclude=set(rng.choice(count, rng.integers(2)).tolist()),
        held=set(rng.choice(count, rng.integers(count)).tolist()),
        spacing=[
            (name, int(rng.integers(1, 3)), int(rng.integers(2, 5))) for name in "ab"[: rng.integers(1, 3)]
        ],
        values={name: rng.integers(rng.integers(2), 5, count).tolist() for name in "ab"},
    )
