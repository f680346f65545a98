"""What each network is trained on, and to what loss."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slatewise.arrays import Array, Floats, Ints
from slatewise.features.encoding import Encoding
from slatewise.ranking.context import ContextModel
from slatewise.ranking.dpwn import USER_INPUTS, slot_inputs
from slatewise_models.descent import descend
from slatewise_models.examples import Examples
from slatewise_models.linear import fit_linear
from slatewise_models.networks import Dpwn, Prm, ScoringNetwork

# Deviations of the normal priors on the scoring network's weights. They keep it near the linear model
# until the data say otherwise.
_EMBEDDING_PRIOR, _ID_PRIOR, _INPUT_PRIOR, _OUTPUT_PRIOR = 0.15, 0.6, 0.04, 0.5


def _picker(columns: dict[str, Array]) -> Callable[[Any], dict[str, Any]]:
    tensors = {name: tf.constant(column) for name, column in columns.items()}
    return lambda examples: {name: tf.gather(tensor, examples) for name, tensor in tensors.items()}


def _log_loss(part: dict[str, Any], logits: Any) -> Any:
    outcome, known = tf.cast(part["outcome"], tf.float32), tf.cast(part["known"], tf.float32)
    return known * tf.nn.sigmoid_cross_entropy_with_logits(outcome, logits)


def _prior(weights: list[Any], deviation: float) -> Any:
    return tf.add_n([tf.nn.l2_loss(weight.value) for weight in weights]) / deviation**2


def fit_scoring(
    examples: Examples, encoding: Encoding, attribute_codes: int, rng: np.random.Generator
) -> ScoringNetwork:
    """On seen slots, starting from the best linear model and keeping its inputs of training only."""
    linear = fit_linear(
        examples, encoding.item.layout, np.zeros((len(examples.item_tokens), 2), np.float32), rng
    )
    lists, slots = np.nonzero(examples.labels.known[..., 0])
    rows, (outcome, known) = examples.lists[lists, slots], (part[lists, slots] for part in examples.labels)
    values, held_out = examples.rows["item_values"][rows], examples.held_out[lists]
    train, valid = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    user_codes = len(encoding.user.vocabulary) + len(encoding.context.vocabulary)
    network = ScoringNetwork(user_codes, attribute_codes, len(encoding.item.vocabulary), linear)
    network(examples.inputs(rows[:1, None]))
    network.from_values.set_weights([linear.weights, linear.bias])
    # Later clicks count for more: the streaming features start empty, and are full by the time of serving.
    weights = known * np.stack([np.linspace(0.1, 1.9, len(known)), np.ones(len(known))], axis=1)
    placing_weights = keras.Variable(linear.placing_weights)
    pick = _picker(
        {"item_values": values[:, None], "item_codes": examples.rows["item_codes"][rows, None], "list": lists}
        | {"placing": linear.placing, "outcome": outcome, "known": weights.astype(np.float32)}
    )
    pick_user = _picker(examples.users)

    def losses(chosen: Any, training: bool) -> Any:
        part = pick(chosen)
        logits, _ = network(
            pick_user(part["list"]) | {name: part[name] for name in ("item_values", "item_codes")}
        )
        return tf.reduce_sum(_log_loss(part, logits[:, 0] + part["placing"] @ placing_weights.value), axis=1)

    def penalty() -> Any:
        return (
            _prior([network.user_bag.table, network.item_bag.table], _EMBEDDING_PRIOR)
            + _prior([network.id_bias.table], _ID_PRIOR)
            + _prior([network.item_vector.kernel, network.hidden.kernel], _INPUT_PRIOR)
            + _prior([network.pv.kernel, network.from_pv.kernel, network.from_vectors.kernel], _OUTPUT_PRIOR)
        )

    variables = [*network.trainable_variables, placing_weights]
    descend(
        "the scoring network", variables, losses, train, valid, rng, batch=1024, rate=4e-3, penalty=penalty
    )
    return network


def score_rows(network: ScoringNetwork, examples: Examples) -> tuple[Floats, Floats]:
    """Every row's logits and `pv`."""
    rows = np.arange(len(examples.item_tokens))[:, None]
    parts = [network(examples.inputs(part)) for part in np.array_split(rows, len(rows) // 50_000 + 1)]
    logits, pv = (np.concatenate(column)[:, 0] for column in zip(*parts, strict=True))
    return logits, pv


def dpwn_inputs(examples: Examples, context: ContextModel, logits: Floats) -> dict[str, Array]:
    """For the whole of each list as it was shown: one cut where the user left would give the label away."""
    lists, present = examples.lists, examples.lists >= 0
    in_context, related = context.in_context(
        examples.item_values, examples.item_tokens, lists, present, logits[lists]
    )
    return {
        "logits": in_context,
        "slots": slot_inputs(examples.rows["pv"][lists], in_context, related),
        "user": examples.users["user_values"][:, :-1][:, :USER_INPUTS],
        "present": present,
    }


def fit_dpwn(examples: Examples, inputs: dict[str, Array], rng: np.random.Generator) -> Dpwn:
    network, size = Dpwn(), examples.lists.shape[1]
    network({name: inputs[name][:1] for name in ("slots", "user", "present")})
    pick = _picker(inputs | examples.labels._asdict())

    def losses(chosen: Any, training: bool) -> Any:
        part = pick(chosen)
        present = part["present"]
        if training:  # lists are served at other sizes than were logged, so a third are cut at random
            present &= tf.range(size) <= tf.random.uniform([tf.shape(chosen)[0], 1], 0, 3 * size, tf.int32)
        correction = network({"slots": part["slots"], "user": part["user"], "present": present})
        return tf.reduce_sum(
            _log_loss(part, part["logits"] + correction) * tf.cast(present, tf.float32)[..., None], [1, 2]
        )

    seen = examples.labels.known.any(axis=(1, 2))
    train, valid = np.flatnonzero(seen & ~examples.held_out), np.flatnonzero(seen & examples.held_out)
    descend("DPWN", network.trainable_variables, losses, train, valid, rng, batch=256, rate=3e-3)
    return network


def prm_inputs(examples: Examples, logits: Floats, heads: Ints) -> dict[str, Array]:
    present = (heads >= 0).astype(np.float32)
    return examples.inputs(heads) | {
        "pv": examples.rows["pv"][heads],
        "logit": logits[heads, 0],
        "present": present,
    }


def fit_prm(
    examples: Examples, attribute_codes: int, context: ContextModel, logits: Floats, rng: np.random.Generator
) -> Prm:
    """On lists that the scoring network never learned from, so their `pv` is out of fold.

    The softmax runs over the slots that were seen. The effects of where each was shown are added, so that PRM
    does not take a high place, or a flattering neighbour, for quality.
    """
    network = Prm(attribute_codes)
    network(prm_inputs(examples, logits, np.zeros((1, 2), np.int32)))
    at = examples.head_lists[:, None], examples.head_slots, 0
    seen = examples.labels.known[at] & (examples.head_slots >= 0)
    clicked = examples.labels.outcome[at] & seen
    useful = np.flatnonzero(clicked.any(axis=1) & (seen & ~clicked).any(axis=1))
    lists = examples.lists[examples.head_lists]
    nothing = np.zeros((*lists.shape, 2), np.float32)
    effects, _ = context.in_context(examples.item_values, examples.item_tokens, lists, lists >= 0, nothing)
    offsets = np.where(
        seen, np.take_along_axis(effects[..., 0], examples.head_slots, axis=1), np.float32(-1e4)
    )
    pick = _picker(prm_inputs(examples, logits, examples.heads[useful]))
    pick_labels = _picker({"offset": offsets[useful], "clicked": clicked[useful].astype(np.float32)})

    def losses(chosen: Any, training: bool) -> Any:
        labels, scores = pick_labels(chosen), network(pick(chosen), training=training)
        return -tf.reduce_sum(labels["clicked"] * tf.nn.log_softmax(scores + labels["offset"]), axis=1)

    valid, train = np.split(rng.permutation(len(useful)), [len(useful) // 4])
    descend("PRM", network.trainable_variables, losses, train, valid, rng, batch=32, rate=5e-4)
    return network
