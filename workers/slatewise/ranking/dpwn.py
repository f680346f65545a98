"""DPWN's forward pass in Numba, for the worker. A test holds it equal to the Keras definition."""

import numpy as np

from slatewise.arrays import Array, Bools, Floats, vector_kernel

USER_INPUTS = 16
_BLOCK = 32  # lists at a time: enough to fill the SIMD lanes, and few enough to stay in the cache


def slot_inputs(pv: Floats, logits: Floats, related: Floats) -> Floats:
    """What the LSTM reads of each slot: its vector, its logits in context, its relations and its place."""
    place = np.broadcast_to(
        1 / np.arange(1, logits.shape[1] + 1, dtype=np.float32)[:, None], (*logits.shape[:2], 1)
    )
    return np.concatenate([pv, 0.5 * logits, related, place], axis=2)


class Dpwn:
    def __init__(self, weights: dict[str, Array]) -> None:
        def layer(*parts: str) -> Array:
            """Its bias is the last column, and meets a row of ones."""
            return np.ascontiguousarray(np.vstack([weights[part] for part in parts]).T)

        ways = [layer(f"{way}_recurrent", f"{way}_kernel", f"{way}_bias") for way in ("forward", "backward")]
        self._layers = np.stack(ways), layer("mlp_kernel", "mlp_bias"), layer("out_kernel", "out_bias")

    def correction(self, slots: Floats, user: Floats, present: Bools) -> Floats:
        """What to add to each slot's click and scroll-on logits: shape (lists, slots, 2)."""
        return _forward(np.ascontiguousarray(slots), np.ascontiguousarray(user), present, *self._layers)


@vector_kernel
def _tanh(x: np.float32) -> np.float32:
    """Padé's approximant, within 1e-5. Unlike the library's, it compiles to SIMD."""
    x = min(max(x, np.float32(-6.3)), np.float32(6.3))
    s = x * x
    above = (((s + np.float32(990)) * s + np.float32(135135)) * s + np.float32(4729725)) * s
    below = (
        ((np.float32(45) * s + np.float32(13860)) * s + np.float32(945945)) * s + np.float32(16216200)
    ) * s
    return x * (above + np.float32(34459425)) / (below + np.float32(34459425))


@vector_kernel
def _step(gates: Floats, cell: Floats, state: Floats) -> None:
    """Flat arrays, with the gates in Keras's order: input, forget, cell, output."""
    size, half = len(cell), np.float32(0.5)
    enter, keep, fresh, show = (
        gates[:size],
        gates[size : 2 * size],
        gates[2 * size : 3 * size],
        gates[3 * size :],
    )
    for at in range(size):
        kept = (half + half * _tanh(half * keep[at])) * cell[at]
        cell[at] = kept + (half + half * _tanh(half * enter[at])) * _tanh(fresh[at])
    for at in range(size):
        state[at] = (half + half * _tanh(half * show[at])) * _tanh(cell[at])


@vector_kernel
def _forward(slots: Floats, user: Floats, present: Bools, lstm: Floats, mlp: Floats, out: Floats) -> Floats:
    """Arrays are laid feature by list, so each step is one matrix product and two long loops."""
    (lists, size, width), hidden, lanes = slots.shape, lstm.shape[1] // 4, min(len(slots), _BLOCK)
    corrections = np.empty((lists, size, 2), np.float32)
    # For each slot, the MLP's input: both states, the slot, the user, and the row of ones.
    rows = np.ones((size, mlp.shape[1] * lanes), np.float32)
    reading = np.ones(lstm.shape[2] * lanes, np.float32)  # the LSTM's: a state, the slot, ones
    gates, cell = np.empty((4 * hidden, lanes), np.float32), np.empty(hidden * lanes, np.float32)
    layer, result = np.ones((len(mlp) + 1, lanes), np.float32), np.empty((2, lanes), np.float32)
    states, inputs = hidden * lanes, width * lanes
    for first in range(0, lists, _BLOCK):
        count = min(lanes, lists - first)
        for slot in range(size):
            row = rows[slot, 2 * states :].reshape(-1, lanes)
            for lane in range(count):
                for column in range(width):
                    row[column, lane] = slots[first + lane, slot, column]
                for column in range(user.shape[1]):
                    row[width + column, lane] = user[first + lane, column]
        for way in range(2):
            cell.fill(0)
            reading[:states].fill(0)
            for step in range(size):
                slot = size - 1 - step if way else step
                _copy(rows[slot, 2 * states : 2 * states + inputs], reading[states:])
                np.dot(lstm[way], reading.reshape(-1, lanes), gates)
                _step(gates.reshape(-1), cell, reading)
                for lane in range(count):
                    for unit in range(0 if present[first + lane, slot] else hidden):
                        cell[unit * lanes + lane] = reading[unit * lanes + lane] = 0
                _copy(reading[:states], rows[slot, way * states :])
        for slot in range(size):
            np.dot(mlp, rows[slot].reshape(-1, lanes), layer[:-1])
            flat = layer.reshape(-1)
            for at in range(len(flat)):
                flat[at] = max(flat[at], np.float32(0))
            np.dot(out, layer, result)
            for lane in range(count):
                for head in range(2):
                    corrections[first + lane, slot, head] = result[head, lane]
    return corrections


@vector_kernel
def _copy(source: Floats, target: Floats) -> None:
    """Numba's slice assignment is slower, and takes seconds to compile."""
    for at in range(len(source)):
        target[at] = source[at]
