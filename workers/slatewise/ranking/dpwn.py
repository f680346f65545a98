"""DPWN's forward pass in NumPy, for the worker. A test holds it equal to the Keras definition."""

import numpy as np

from slatewise.arrays import Array, Bools, Floats

USER_INPUTS = 16


def slot_inputs(pv: Floats, logits: Floats, related: Floats) -> Floats:
    """What the LSTM reads of each slot: its vector, its logits in context, its relations and its place."""
    place = np.broadcast_to(
        1 / np.arange(1, logits.shape[1] + 1, dtype=np.float32)[:, None], (*logits.shape[:2], 1)
    )
    return np.concatenate([pv, 0.5 * logits, related, place], axis=2)


class Dpwn:
    """Arrays are laid feature by list, so that every step works on long contiguous rows."""

    def __init__(self, weights: dict[str, Array]) -> None:
        self._hidden = hidden = weights["forward_recurrent"].shape[0]
        # Gates in the order (input, forget, output, cell). The first three are halved, because
        # sigmoid(x) = (1 + tanh(x / 2)) / 2 lets one tanh serve all four.
        order = np.r_[: 2 * hidden, 3 * hidden : 4 * hidden, 2 * hidden : 3 * hidden]
        half = np.where(np.arange(4 * hidden) < 3 * hidden, 0.5, 1).astype(np.float32)

        def gates(name: str) -> list[Array]:
            return [
                (np.atleast_2d(weights[f"{way}_{name}"])[:, order] * half).T
                for way in ("forward", "backward")
            ]

        mlp, width = weights["mlp_kernel"].T, weights["forward_kernel"].shape[0]
        self._from_slots = np.vstack([*gates("kernel"), mlp[:, 2 * hidden : 2 * hidden + width]])
        self._bias = np.vstack([*gates("bias"), weights["mlp_bias"][:, None]])
        self._recurrent = np.stack(gates("recurrent"))
        self._from_states, self._from_user = mlp[:, : 2 * hidden].copy(), mlp[:, 2 * hidden + width :].copy()
        self._out, self._out_bias = weights["out_kernel"].T.copy(), weights["out_bias"]

    def correction(self, slots: Floats, user: Floats, present: Bools) -> Floats:
        """What to add to each slot's click and scroll-on logits: shape (lists, slots, 2)."""
        (lists, size, _), hidden = slots.shape, self._hidden
        projected = self._from_slots @ slots.transpose(1, 2, 0)
        projected += self._bias
        states = np.empty((size, 2 * hidden, lists), np.float32)
        state, cell = np.zeros((2, 2, hidden, lists), np.float32)
        ragged = not present.all()
        for forward in range(size):
            backward = size - 1 - forward
            gates = self._recurrent @ state
            gates[0] += projected[forward, : 4 * hidden]
            gates[1] += projected[backward, 4 * hidden : 8 * hidden]
            np.tanh(gates, out=gates)
            gates[:, : 3 * hidden] *= 0.5
            gates[:, : 3 * hidden] += 0.5
            cell *= gates[:, hidden : 2 * hidden]
            cell += gates[:, :hidden] * gates[:, 3 * hidden :]
            if ragged:
                cell[1] *= present[:, backward]
            state = gates[:, 2 * hidden : 3 * hidden] * np.tanh(cell)
            states[forward, :hidden], states[backward, hidden:] = state
        layer = self._from_states @ states
        layer += projected[:, 8 * hidden :]
        layer += self._from_user @ user.T
        return (self._out @ np.maximum(layer, 0, out=layer)).transpose(2, 0, 1) + self._out_bias
