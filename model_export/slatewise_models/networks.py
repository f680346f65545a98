"""The Keras definitions of the scoring network, PRM and DPWN."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from slatewise.arrays import Array
from slatewise.scoring.model import PRM_DEPTH
from slatewise_models.linear import Linear

EMBEDDING = 16
HIDDEN = 64
PV = 16
PRM_WIDTH = 64
LSTM_UNITS = 16

Tensors = dict[str, Any]


def _rows(tensor: Any) -> Any:
    """Requests and candidates as one dimension, which lets TensorFlow fuse each dense layer."""
    return tf.reshape(tensor, [-1, tensor.shape[-1]])


def _small(units: int, **options: Any) -> layers.Dense:
    return layers.Dense(units, kernel_initializer=keras.initializers.RandomNormal(0, 0.05), **options)


class Bag(layers.Layer):
    """The sum of some codes' vectors. Code 0, an unknown or absent token, adds nothing."""

    def __init__(self, codes: int, width: int, deviation: float = 0.02) -> None:
        super().__init__()
        self.table = self.add_weight(
            shape=(max(codes, 1), width), initializer=keras.initializers.RandomNormal(0, deviation)
        )

    def call(self, codes: Any) -> Any:
        codes = tf.minimum(tf.transpose(codes), self.table.shape[0] + 1)  # a token may collide with an id's
        return tf.reduce_sum(tf.gather(tf.pad(self.table.value, [[1, 1], [0, 0]]), codes), axis=0)


class ScoringNetwork(keras.Model):
    """Gives each candidate its click and scroll-on logits, and `pv`: a linear model, and a deep correction.

    A log shows only the top of each request, and the search looks at all of it. So the deep part sees its
    inputs cut to the range that it was trained on, and beyond that range only the linear part goes on.

    An item's id feeds only the scroll-on logit. What is known of its clicks comes from the streaming
    counts, which stay fresh and cover new items; an embedding would learn the same thing and go stale.
    """

    def __init__(self, user_codes: int, attribute_codes: int, item_codes: int, linear: Linear) -> None:
        super().__init__()
        self._means, self._spreads = linear.means, linear.spreads
        self._low, self._high = np.quantile(self._standard(linear.sample), [0.02, 0.98], axis=0).astype(
            np.float32
        )
        self.user_bag, self.item_bag = Bag(user_codes, EMBEDDING), Bag(attribute_codes, EMBEDDING)
        self.id_bias = Bag(item_codes, 1, deviation=1e-6)
        self.user_vector, self.user_hidden = _small(EMBEDDING), _small(HIDDEN, use_bias=False)
        self.item_vector, self.hidden = _small(EMBEDDING, use_bias=False), _small(HIDDEN)
        self.pv = layers.Dense(PV, activation="leaky_relu")
        self.from_values, self.from_vectors, self.from_pv = (
            _small(2),
            _small(2, use_bias=False),
            _small(2, use_bias=False),
        )

    def _standard(self, values: Any) -> Any:
        return (values - self._means) / self._spreads

    def call(self, inputs: Tensors) -> tuple[Any, Any]:
        shape = tf.shape(inputs["item_codes"])[:2]

        def by_request(rows: Any) -> Any:
            return tf.reshape(rows, [shape[0], shape[1], rows.shape[-1]])

        codes, values = _rows(inputs["item_codes"]), self._standard(_rows(inputs["item_values"]))
        familiar = tf.clip_by_value(values, self._low, self._high)
        user = self.user_vector(inputs["user_values"]) + self.user_bag(inputs["user_codes"])
        item = self.item_vector(familiar) + self.item_bag(codes[:, 1:])
        vectors = tf.concat([item, _rows(by_request(item) * user[:, None])], axis=1)
        hidden = (
            by_request(self.hidden(tf.concat([familiar, vectors], axis=1))) + self.user_hidden(user)[:, None]
        )
        pv = self.pv(_rows(tf.nn.relu(hidden)))
        logits = self.from_values(values) + self.from_vectors(vectors) + self.from_pv(pv)
        return by_request(logits + tf.pad(self.id_bias(codes[:, :1]), [[0, 0], [1, 0]])), by_request(pv)


class EncoderBlock(layers.Layer):
    """One head, layer norm first."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.feed_norm = layers.LayerNormalization(), layers.LayerNormalization()
        self.query_key_value = layers.Dense(3 * PRM_WIDTH)
        self.widen, self.narrow = layers.Dense(PRM_WIDTH, activation="relu"), layers.Dense(PRM_WIDTH)
        self.dropout = layers.Dropout(0.1)

    def call(self, slots: Any, present: Any, training: bool = False) -> Any:
        query, key, value = tf.split(self.query_key_value(self.attention_norm(slots)), 3, axis=2)
        attention = tf.matmul(query, key, transpose_b=True) / PRM_WIDTH**0.5 - 1e4 * (1 - present[:, None])
        slots += self.dropout(tf.nn.softmax(attention) @ value, training=training)
        return slots + self.dropout(self.narrow(self.widen(self.feed_norm(slots))), training=training)


class Prm(keras.Model):
    """A Transformer over the top of the incoming list. It learns a correction to the pointwise logit."""

    def __init__(self, attribute_codes: int) -> None:
        super().__init__()
        self.item_bag = Bag(attribute_codes, EMBEDDING)
        self.from_item, self.from_user = layers.Dense(PRM_WIDTH), layers.Dense(PRM_WIDTH, use_bias=False)
        self.places = self.add_weight(shape=(PRM_DEPTH, PRM_WIDTH), initializer="zeros")
        self.blocks = [EncoderBlock(), EncoderBlock()]
        self.squash = layers.Dense(PRM_WIDTH, activation="tanh")
        self.score = layers.Dense(1, kernel_initializer="zeros", use_bias=False)

    def call(self, inputs: Tensors, training: bool = False) -> Any:
        shape = tf.shape(inputs["logit"])
        attributes = tf.reshape(
            self.item_bag(_rows(inputs["item_codes"])[:, 1:]), [shape[0], shape[1], EMBEDDING]
        )
        item = tf.concat(
            [inputs["item_values"], attributes, inputs["pv"], inputs["logit"][..., None]], axis=2
        )
        slots = (
            self.from_item(item) + self.from_user(inputs["user_values"])[:, None] + self.places[: shape[1]]
        )
        for block in self.blocks:
            slots = block(slots, inputs["present"], training=training)
        return inputs["logit"] + self.score(self.squash(slots))[..., 0]


class Dpwn(keras.Model):
    """A bidirectional LSTM over a list. It learns a correction to each slot's click and scroll-on logits."""

    def __init__(self) -> None:
        super().__init__()
        self.forward, self.backward = (layers.LSTM(LSTM_UNITS, return_sequences=True) for _ in range(2))
        self.mlp, self.out = layers.Dense(32, activation="relu"), layers.Dense(2, kernel_initializer="zeros")

    def call(self, inputs: Tensors) -> Any:
        slots = inputs["slots"]
        user = tf.repeat(inputs["user"][:, None], tf.shape(slots)[1], axis=1)
        sizes = tf.reduce_sum(tf.cast(inputs["present"], tf.int32), axis=1)
        upward = tf.reverse_sequence(self.backward(tf.reverse_sequence(slots, sizes, 1)), sizes, 1)
        return self.out(self.mlp(tf.concat([self.forward(slots), upward, slots, user], axis=2)))

    def arrays(self) -> dict[str, Array]:
        """The weights, as `slatewise.ranking.dpwn.Dpwn` takes them."""
        gates, dense = ("kernel", "recurrent", "bias"), ("kernel", "bias")
        parts = {
            "forward": (self.forward, gates),
            "backward": (self.backward, gates),
            "mlp": (self.mlp, dense),
            "out": (self.out, dense),
        }
        return {
            f"{part}_{name}": array
            for part, (layer, names) in parts.items()
            for name, array in zip(names, layer.get_weights(), strict=True)
        }
