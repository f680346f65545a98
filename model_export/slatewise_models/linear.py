"""The best linear model of clicks and scrolling on. It starts the scoring network, or corrects a team's own.

The slot and the relations to its neighbours are inputs in training only, so that their effects are not
taken for the item's own. They are centred: leaving them out in serving holds them at their mean.
"""

from dataclasses import dataclass

import numpy as np

from slatewise.arrays import Floats
from slatewise.features.layout import Layout
from slatewise.learning.logistic import fit_logistic
from slatewise.ranking.context import SLOT_BUCKETS, fit_context
from slatewise_models.examples import Examples

_MOST_ROWS = 300_000
_RIDGE = 10.0


@dataclass
class Linear:
    """Weights have a column for each of the two logits, and apply to standardised `item_values`."""

    sample: Floats  # some seen slots' `item_values`
    means: Floats
    spreads: Floats
    weights: Floats
    bias: Floats
    placing: Floats  # for each seen slot, the inputs of training only
    placing_weights: Floats


def fit_linear(examples: Examples, layout: Layout, offsets: Floats, rng: np.random.Generator) -> Linear:
    """`offsets` holds two logits for each row, to which the model adds."""
    lists, slots = np.nonzero(examples.labels.known[..., 0])
    rows, held_out = examples.lists[lists, slots], examples.held_out[lists]
    chosen = rng.permutation(np.flatnonzero(~held_out | held_out.all()))[:_MOST_ROWS]
    outcome, known = (part[lists[chosen], slots[chosen]] for part in examples.labels)
    sample = examples.rows["item_values"][rows[chosen]]
    means, spreads = (
        sample.mean(axis=0, dtype=np.float64),
        np.maximum(sample.std(axis=0, dtype=np.float64), 0.05),
    )
    means, spreads, width = means.astype(np.float32), spreads.astype(np.float32), sample.shape[1]

    def fit(more: Floats) -> Floats:
        x = np.hstack([(sample - means) / spreads, more, np.ones((len(sample), 1))], dtype=np.float32)
        ridge = np.append(np.full(x.shape[1] - 1, _RIDGE), 0.1)
        heads = zip(known.T, outcome.T, offsets[rows[chosen]].T, strict=True)
        return np.stack(
            [fit_logistic(x[at], y[at], offset[at], ridge)[0] for at, y, offset in heads], 1
        ).astype("f4")

    # A first fit without them shows which relations matter beside the item's own features.
    rough = fit(sample[:, :0])
    per_unit = rough[:width] / spreads[:, None]
    logits = offsets + examples.rows["item_values"] @ per_unit + rough[-1] - means @ per_unit
    items = examples.item_values, examples.item_tokens, examples.lists
    context = fit_context(layout, *items, logits[examples.lists], examples.labels)
    related, buckets = context.related(*items, (examples.lists >= 0).sum(axis=1)), SLOT_BUCKETS[slots]
    placing = np.hstack([related[lists, slots], buckets[:, None] == np.unique(buckets)], dtype=np.float32)
    placing -= placing.mean(axis=0, dtype=np.float64)
    weights = fit(placing[chosen])
    return Linear(sample, means, spreads, weights[:width], weights[-1], placing, weights[width:-1])
