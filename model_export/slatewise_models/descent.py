"""Gradient descent with early stopping, shared by all the networks."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slatewise.arrays import Floats, Ints
from slatewise.progress import bars

Losses = Callable[[Any, bool], Any]
"""Takes example numbers and whether it is training, and gives each example's loss."""

_MOST_ROUNDS = 40
_PATIENCE = 3
_SURE = 1.5  # standard errors by which training must beat the starting weights, or they are kept


def descend(
    name: str,
    variables: Sequence[Any],
    losses: Losses,
    train: Ints,
    valid: Ints,
    rng: np.random.Generator,
    *,
    batch: int,
    rate: float,
    penalty: Callable[[], Any] = lambda: 0.0,
) -> None:
    """Leave in `variables` the running average of the weights that did best on `valid`.

    `penalty` is a negative log prior, weighed against the summed loss of all of `train`.
    """
    if not len(train):
        return
    valid = valid if len(valid) else train
    steps = int(np.clip(len(train) // (2 * batch), 20, 400))
    optimizer = keras.optimizers.Adam(rate, global_clipnorm=5.0)
    optimizer.build(variables)
    averages = [tf.Variable(variable.value) for variable in variables]
    keep = 1 - 2 / steps

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([None], tf.int32)])
    def step(examples: Any) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(losses(examples, True)) + penalty() / len(train)
        gradients = tape.gradient(
            loss, [variable.value for variable in variables], unconnected_gradients="zero"
        )
        optimizer.apply([tf.convert_to_tensor(gradient) for gradient in gradients], variables)
        for average, variable in zip(averages, variables, strict=True):
            average.assign_sub((1 - keep) * (average - variable))

    check = tf.function(
        lambda examples: losses(examples, False), [tf.TensorSpec([None], tf.int32)], autograph=False
    )

    def held_out() -> Floats:
        return np.concatenate(
            [check(part.astype(np.int32)) for part in np.array_split(valid, len(valid) // (16 * batch) + 1)]
        )

    def swap(arrays: Sequence[Any]) -> list[Any]:
        before = [variable.numpy() for variable in variables]
        for variable, array in zip(variables, arrays, strict=True):
            variable.assign(array)
        return before

    start = best = [variable.numpy() for variable in variables]
    start_losses = best_losses = held_out()
    order, waited = np.zeros(0, np.int32), 0
    with bars() as progress:
        for _ in progress.track(range(_MOST_ROUNDS), description=f"Training {name}"):
            for _ in range(steps):
                if not len(order):
                    order = rng.permutation(train).astype(np.int32)
                step(order[:batch])
                order = order[batch:]
            moving = swap(averages)
            round_losses = held_out()
            averaged = swap(moving)
            waited = 0 if round_losses.mean() < best_losses.mean() * (1 - 1e-4) else waited + 1
            if round_losses.mean() < best_losses.mean():
                best, best_losses = averaged, round_losses
            if waited == _PATIENCE:
                break
    gains = start_losses - best_losses
    swap(best if gains.mean() > _SURE * gains.std() / np.sqrt(len(gains)) else start)
