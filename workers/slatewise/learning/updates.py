"""The records of the `prfm-updates` topic: a CRC-32, and then a `Delta` as MessagePack."""

import zlib
from collections.abc import Iterator

import msgspec
import numpy as np

from slatewise.arrays import Floats, Ints, Keys
from slatewise.errors import BadEvent
from slatewise.learning.prfm import Prfm

FORMAT = 1
MAX_ROW_BYTES = 850_000
"""The rows of one delta, which leaves it well inside Kafka's default limit on a record."""


class Delta(msgspec.Struct, kw_only=True):
    """Rows as they now stand, never differences. The bytes are little-endian arrays."""

    format: int
    epoch: int
    step: int
    factors: int
    blend: dict[int, list[float]]
    rows: bytes  # int32
    keys: bytes  # uint64
    weights: bytes  # float32 (rows, factors + 1)

    def arrays(self) -> tuple[Ints, Keys, Floats]:
        rows = np.frombuffer(self.rows, "<i4")
        weights = np.frombuffer(self.weights, "<f4").reshape(len(rows), self.factors + 1)
        return rows, np.frombuffer(self.keys, "<u8").reshape(len(rows)), weights


def encode_deltas(
    prfm: Prfm, rows: Ints, blend: dict[int, list[float]], epoch: int, first_step: int
) -> Iterator[bytes]:
    """At least one delta, and as many as the rows need, with consecutive steps."""
    width = prfm.weights.shape[1]
    most = MAX_ROW_BYTES // (4 + 8 + 4 * width)
    for step, start in enumerate(range(0, max(len(rows), 1), most), first_step):
        part = rows[start : start + most]
        yield encode_delta(
            Delta(
                format=FORMAT,
                epoch=epoch,
                step=step,
                factors=width - 1,
                blend=blend,
                rows=part.astype("<i4").tobytes(),
                keys=prfm.table.keys[part].astype("<u8").tobytes(),
                weights=prfm.weights[part].astype("<f4", copy=False).tobytes(),
            )
        )


def encode_delta(delta: Delta) -> bytes:
    body = msgspec.msgpack.encode(delta)
    return zlib.crc32(body).to_bytes(4, "little") + body


def decode_delta(data: bytes) -> Delta:
    body = memoryview(data)[4:]
    if zlib.crc32(body).to_bytes(4, "little") != data[:4]:
        raise BadEvent("its checksum is wrong")
    try:
        delta = msgspec.msgpack.decode(body, type=Delta)
        if delta.format != FORMAT:
            raise BadEvent(f"it has format {delta.format}, and this release reads {FORMAT}")
        *_, weights = delta.arrays()
    except (msgspec.DecodeError, ValueError) as error:
        raise BadEvent(f"it is malformed: {error}") from None
    if not np.isfinite(weights).all() or not all(np.isfinite(each).all() for each in delta.blend.values()):
        raise BadEvent("it holds weights that are not finite")
    return delta
