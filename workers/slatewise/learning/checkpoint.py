"""A learner's whole state together with its input offsets, so that after a crash each list counts once."""

import logging

import msgspec
import numpy as np

from slatewise.arrays import Array
from slatewise.errors import SlatewiseError
from slatewise.learning.archive import Archive, Reader
from slatewise.learning.learner import Learner
from slatewise.learning.prfm import Prfm
from slatewise.settings import Settings
from slatewise.telemetry import EVICTIONS

log = logging.getLogger(__name__)

FORMAT = 1
"""Covers the arrays' layout, and the hash that makes keys and terms."""


class Header(msgspec.Struct, kw_only=True):
    format: int
    epoch: int
    step: int
    seed: int
    factors: int
    capacity: int
    offsets: dict[str, int]
    blend: dict[int, list[float]]
    parts: dict[str, list[str]]  # the arrays of each part, which are stored as `part.array`


class Checkpoints:
    """Offsets map `topic:partition` to the next offset to read. Failures raise `SlatewiseError`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._archive = Archive(settings.model.uri.rstrip("/") + "/prfm")

    def exists(self) -> bool:
        return self.newest() is not None

    def newest(self) -> str | None:
        """A name that changes with each save."""
        return self._archive.newest()

    def save(self, learner: Learner, offsets: dict[str, int]) -> None:
        """Fails, with the earlier checkpoints intact, if there is no room or this learner was deposed."""
        parts = {
            "prfm": learner.trainer.arrays(),
            "slots": {"bias": learner.trainer.slot_bias},
            "blend": learner.fitter.arrays(),
            "requests": learner.ledger.arrays(),
            "item_counts": learner.counts.arrays(),
        }
        capacity, width = learner.prfm.weights.shape
        header = Header(
            format=FORMAT,
            epoch=learner.epoch,
            step=learner.step,
            seed=learner.prfm.seed,
            factors=width - 1,
            capacity=capacity,
            offsets=offsets,
            blend=learner.blend.by_version,
            parts={part: list(arrays) for part, arrays in parts.items()},
        )
        arrays = {f"{part}.{name}": array for part in parts for name, array in parts[part].items()}
        arrays["header"] = np.frombuffer(msgspec.json.encode(header), np.uint8)
        self._archive.write(learner.epoch, arrays)

    def load(self) -> tuple[Learner, dict[str, int]] | None:
        """The newest good checkpoint, fitted to today's settings."""
        return self._archive.read(self._learner)

    def load_weights(self) -> tuple[Prfm, Header] | None:
        """Only what scoring needs, in the checkpoint's own shape, which is that of the deltas after it."""
        return self._archive.read(self._weights)

    def take_over(self) -> tuple[Learner, dict[str, int]]:
        """Become the one writer. Save before publishing: replicas enter an epoch through its checkpoint."""
        epoch = self._archive.claim_epoch()
        learner, offsets = self.load() or (Learner(self._settings), {})
        learner.epoch, learner.step = epoch, 0
        return learner, offsets

    def _learner(self, read: Reader) -> tuple[Learner, dict[str, int]]:
        header, settings = _header(read), self._settings

        def part(name: str) -> dict[str, Array]:
            return {array: read(f"{name}.{array}") for array in header.parts[name]}

        def table(name: str, capacity: int) -> dict[str, Array]:
            return _cut(name, part(name), capacity)

        learner = Learner(settings, header.seed)
        learner.epoch, learner.step = header.epoch, header.step
        learner.trainer.restore(table("prfm", settings.prfm.capacity))
        learner.trainer.slot_bias[:] = part("slots")["bias"]
        learner.fitter.restore(part("blend"), header.blend)
        learner.ledger.restore(table("requests", settings.prfm.remembered_lists))
        learner.counts.restore(table("item_counts", settings.features.counted_items))
        _require_finite(learner.prfm)
        return learner, header.offsets

    def _weights(self, read: Reader) -> tuple[Prfm, Header]:
        header = _header(read)
        shape = self._settings.prfm.model_copy(
            update={"factors": header.factors, "capacity": header.capacity}
        )
        prfm, keys = Prfm(shape, header.seed), read("prfm.keys")
        prfm.assign(np.arange(len(keys)), keys, read("prfm.weights"))
        _require_finite(prfm)
        return prfm, header


def _header(read: Reader) -> Header:
    fields = msgspec.json.decode(read("header").tobytes())
    if fields["format"] != FORMAT:
        raise SlatewiseError(f"the checkpoint has format {fields['format']}, and this release reads {FORMAT}")
    return msgspec.convert(fields, Header, str_keys=True)


def _require_finite(prfm: Prfm) -> None:
    if not np.isfinite(prfm.weights[: len(prfm.table)]).all():
        raise ValueError("its weights are not finite")


def _cut(name: str, arrays: dict[str, Array], capacity: int) -> dict[str, Array]:
    """A table's arrays. If it has shrunk, the rows that it would have evicted first are left out."""
    size, hand = len(arrays["keys"]), int(arrays["hand"][0])
    if size <= capacity:
        return arrays
    log.warning("the %s table now has room for %d of its %d saved rows", name, capacity, size)
    EVICTIONS.labels(name).inc(size - capacity)
    oldest_first = np.roll(np.arange(size), -hand)
    kept = oldest_first[np.argsort(arrays["used"][oldest_first], kind="stable")][-capacity:]
    return {key: np.zeros_like(array) if key == "hand" else array[kept] for key, array in arrays.items()}
