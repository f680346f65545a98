"""The scoring model and PRM of a bundle: what goes into each call, and what comes back."""

from typing import NamedTuple, Protocol

import numpy as np

from slatewise.arrays import Array, Floats, log_odds
from slatewise.features.batch import Batch
from slatewise.scoring.bundle import Bundle
from slatewise.scoring.client import Predictor

PRM_SIGNATURE = "prm"
PRM_DEPTH = 30
_GRID = 4096


class Scores(NamedTuple):
    logits: Floats  # (requests, candidates, 2): click, and scrolling on
    pv: Floats | None  # (requests, candidates, width); None if it is not the vector that DPWN learned to read


class Scorer(Protocol):
    def score(self, batch: Batch) -> Scores: ...


def network_inputs(batch: Batch, candidates: slice = slice(None)) -> dict[str, Array]:
    """Every input has the requests as its first dimension, and none is empty."""
    index = batch.index[:, candidates]
    return {
        "user_values": np.hstack([batch.user_values, np.ones((len(index), 1), np.float32)]),
        "user_codes": batch.user_codes,
        "item_values": np.concatenate(
            [batch.item_values.take(index, axis=0), batch.signals[:, candidates]], axis=2
        ),
        "item_codes": batch.item_codes.take(index, axis=0),
    }


def logits_of(ctr: Floats, next_prob: Floats | float) -> Floats:
    """Rounded, since the server's last bits depend on the batch: equal items must stay tied."""
    logits = log_odds(np.stack(np.broadcast_arrays(ctr, np.asarray(next_prob, np.float32)), axis=-1))
    return np.rint(logits * _GRID).astype(np.float32) / _GRID


class Network:
    """Each call pins the bundle's version, so scores always meet the weights that were trained with them."""

    def __init__(self, bundle: Bundle, predictor: Predictor) -> None:
        self._bundle, self._predictor = bundle, predictor

    def score(self, batch: Batch) -> Scores:
        manifest = self._bundle.manifest
        outputs = ("ctr", "next", "pv") if manifest.has_depth else ("ctr", "pv")
        reply, _ = self._predictor.predict(network_inputs(batch), outputs, version=self._bundle.version)
        return Scores(logits_of(reply["ctr"], reply.get("next", manifest.mean_next)), reply["pv"])

    def prm(self, batch: Batch, pv: Floats, click_logits: Floats) -> Floats:
        """PRM's score of each request's first `PRM_DEPTH` candidates."""
        head = slice(PRM_DEPTH)
        inputs = network_inputs(batch, head) | {
            "pv": pv[:, head],
            "logit": click_logits[:, head],
            "present": (batch.index[:, head] >= 0).astype(np.float32),
        }
        reply, _ = self._predictor.predict(
            inputs, ("score",), signature=PRM_SIGNATURE, version=self._bundle.version
        )
        return np.rint(reply["score"] * _GRID) / _GRID
