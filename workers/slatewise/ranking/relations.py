"""How an item relates to another in its list, derived from the feature schema.

A relation is a row (kind, first column, end column): the share of an item's tokens that the other has
too, the cosine of two vectors, or a step up or down in a number, on the scale of normal scores.
"""

import numpy as np

from slatewise.arrays import Floats, Ints, Tokens, vector_kernel
from slatewise.features.layout import Layout

SHARED, COSINE, UP, FAR_UP, DOWN, FAR_DOWN = range(6)
PLACES = 4
ADJACENT, SECOND, FAR, BELOW = range(PLACES)
"""Where the other stands: just above, above that, any higher (these are summed), or just below."""


def by_feature(layout: Layout) -> dict[str, Ints]:
    relations = {name: [(SHARED, at.start, at.stop)] for name, at in layout.token_fields.items()}
    for name, at in layout.value_fields.items():
        kinds = (UP, FAR_UP, DOWN, FAR_DOWN) if at.stop - at.start == 1 else (COSINE,)
        relations[name] = [(kind, at.start, at.stop) for kind in kinds]
    return {name: np.array(rows, np.int64) for name, rows in relations.items()}


@vector_kernel
def between_all(relations: Ints, values: Floats, tokens: Tokens, groups: Ints) -> Floats:
    """For each group of item rows, every pair: shape (groups, relations, other, item)."""
    pairs = np.zeros((len(groups), len(relations), groups.shape[1], groups.shape[1]), np.float32)
    for group in range(len(groups)):
        _relate(pairs[group], relations, values, tokens, groups[group])
    return pairs


@vector_kernel
def to_neighbours(relations: Ints, values: Floats, tokens: Tokens, lists: Ints, sizes: Ints) -> Floats:
    """For each list of item rows: shape (lists, slots, relations * PLACES)."""
    slots = lists.shape[1]
    related = np.zeros((len(lists), slots, len(relations), PLACES), np.float32)
    pairs = np.empty((len(relations), slots, slots), np.float32)
    for at in range(len(lists)):
        _relate(pairs, relations, values, tokens, lists[at])
        for relation in range(len(relations)):
            for slot in range(1, sizes[at]):
                higher = np.float32(0)
                for above in range(slot - 2):
                    higher += pairs[relation, above, slot]
                related[at, slot, relation, ADJACENT] = pairs[relation, slot - 1, slot]
                related[at, slot, relation, SECOND] = pairs[relation, slot - 2, slot] if slot > 1 else 0
                related[at, slot, relation, FAR] = higher
                related[at, slot - 1, relation, BELOW] = pairs[relation, slot, slot - 1]
    return related.reshape(len(lists), slots, len(relations) * PLACES)


@vector_kernel
def _relate(pairs: Floats, relations: Ints, values: Floats, tokens: Tokens, items: Ints) -> None:
    size = len(items)
    numbers, held = np.empty(size, np.float32), np.empty(size, np.uint32)
    for relation in range(len(relations)):
        kind, first, end = relations[relation, 0], relations[relation, 1], relations[relation, 2]
        out = pairs[relation]
        if kind >= UP:
            sign, start = np.float32(1 if kind <= FAR_UP else -1), np.float32((kind - UP) % 2)
            for at in range(size):
                numbers[at] = sign * values[items[at], first]
            for above in range(size):
                for below in range(size):
                    step = numbers[below] - numbers[above] - start
                    out[above, below] = min(max(step, np.float32(0)), np.float32(1) + start)
        elif kind == SHARED:
            for above in range(size):
                numbers[above] = 0
                for below in range(size):
                    out[above, below] = 0
            for column in range(first, end):
                for at in range(size):
                    held[at] = tokens[items[at], column]
                    numbers[at] += held[at] != 0
                for above in range(size):
                    for other in range(first, end):
                        token = tokens[items[above], other]
                        if token == 0:
                            break
                        for below in range(size):
                            out[above, below] += np.float32(held[below] == token)
            for above in range(size if end - first > 1 else 0):
                for below in range(size):
                    out[above, below] /= max(numbers[below], np.float32(1))
        else:
            for above in range(size):
                for below in range(above + 1):
                    dot = np.float32(0)
                    for column in range(first, end):
                        dot += values[items[above], column] * values[items[below], column]
                    out[above, below] = out[below, above] = dot
                numbers[above] = np.sqrt(out[above, above]) + np.float32(1e-6)
            for above in range(size):
                for below in range(size):
                    out[above, below] /= numbers[above] * numbers[below]
