"""A rerank worker's copy of PRFM and the blend: a checkpoint, and then the deltas that follow it."""

import logging
import time
from collections import deque

from slatewise.errors import BadEvent, SlatewiseError
from slatewise.learning.blend import Blend
from slatewise.learning.checkpoint import Checkpoints
from slatewise.learning.prfm import Prfm
from slatewise.learning.updates import Delta, decode_delta
from slatewise.settings import Settings
from slatewise.telemetry import PRFM_DELTAS, PRFM_STEP, PRFM_UPDATED

log = logging.getLogger(__name__)

_HELD = 128


class Replica:
    """Use it from one thread, and read `prfm` and `blend` anew for each batch: they get replaced.

    It never skips a delta. After a gap it serves what it has until a checkpoint bridges the gap.
    """

    def __init__(self, settings: Settings) -> None:
        self.prfm, self.blend = Prfm(settings.prfm, seed=0), Blend()
        self._checkpoints = Checkpoints(settings)
        self._epoch = self._step = 0
        self._tried: str | None = None
        # The topic has moved on by the time a checkpoint appears, so the deltas since then must be at hand.
        self._held: deque[Delta] = deque(maxlen=_HELD)

    @property
    def version(self) -> str:
        return f"{self._epoch}.{self._step}"

    def load(self) -> dict[str, int]:
        """Take the newest good checkpoint, and give its offsets. With none, the weights stay as they are."""
        try:
            newest = self._checkpoints.newest()
            loaded = self._checkpoints.load_weights()
        except SlatewiseError as error:
            log.error("PRFM stays at %s: %s", self.version, error)
            return {}
        self._tried = newest
        if loaded is None:
            return {}
        prfm, header = loaded
        if (header.epoch, header.step) >= (self._epoch, self._step):
            self.prfm = prfm
            self._advance(header.epoch, header.step, header.blend)
        return header.offsets

    def apply(self, update: bytes) -> None:
        """Take a record of `prfm-updates`. One that cannot be used is logged and counted, never raised."""
        try:
            delta = decode_delta(update)
            if self._follow(delta):
                return
            if not self._held:
                log.info(
                    "PRFM at %s needs a checkpoint to reach %d.%d", self.version, delta.epoch, delta.step
                )
            PRFM_DELTAS.labels("held").inc()
            self._held.append(delta)
            if self._checkpoints.newest() != self._tried:
                self.load()
                self._release()
        except SlatewiseError as error:
            PRFM_DELTAS.labels("refused").inc()
            log.error("PRFM stays at %s, since an update cannot be used: %s", self.version, error)

    def _follow(self, delta: Delta) -> bool:
        """Apply the delta if it is the next. False if it lies beyond a gap."""
        if (delta.epoch, delta.step) <= (self._epoch, self._step):
            PRFM_DELTAS.labels("stale").inc()
            return True
        if (delta.epoch, delta.step) != (self._epoch, self._step + 1):
            return False
        rows, keys, weights = delta.arrays()
        capacity, width = self.prfm.weights.shape
        if weights.shape[1] != width or ((rows < 0) | (rows >= capacity)).any():
            raise BadEvent("its rows do not fit the checkpoint's table")
        self.prfm.assign(rows, keys, weights)
        self._advance(delta.epoch, delta.step, delta.blend)
        PRFM_DELTAS.labels("applied").inc()
        return True

    def _release(self) -> None:
        held = sorted(self._held, key=lambda delta: (delta.epoch, delta.step))
        self._held.clear()
        self._held.extend([delta for delta in held if not self._follow(delta)])

    def _advance(self, epoch: int, step: int, blend: dict[int, list[float]]) -> None:
        self._epoch, self._step, self.blend = epoch, step, Blend(blend)
        PRFM_STEP.set(step)
        PRFM_UPDATED.set(time.time())
