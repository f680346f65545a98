"""Feast's serialised `Value`s, to and from rows. A kernel reads the common types, without an object each."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from feast.protos.feast.types.Value_pb2 import FloatList, StringList, Value

from slatewise.arrays import Array, Bools, Floats, Ints, Keys, Tokens, kernel
from slatewise.features.keys import hash_bytes
from slatewise.features.layout import Layout
from slatewise.features.repository import TIME, Columns
from slatewise.settings import Kind

_NUMERIC, _CATEGORICAL, _LIST, _VECTOR, _TIME = range(5)
_KINDS = {"numeric": _NUMERIC, "categorical": _CATEGORICAL, "list": _LIST, "vector": _VECTOR}
# Field numbers in Feast's Value message
_STRING, _DOUBLE, _FLOAT, _STRING_LIST, _FLOAT_LIST = 2, 5, 6, 12, 16
_INT32, _INT64 = 3, 4


def to_value(kind: Kind, cleaned: Any) -> Value:
    if cleaned is None:
        return Value()
    if kind == "numeric":
        return Value(double_val=cleaned)
    if kind == "categorical":
        return Value(string_val=cleaned)
    if kind == "list":
        return Value(string_list_val=StringList(val=cleaned))
    return Value(float_list_val=FloatList(val=cleaned))


def from_cell(cell: bytes | None) -> Any:
    value = Value.FromString(cell or b"")
    field = value.WhichOneof("val")
    if field in (None, "null_val"):
        return None
    return list(getattr(value, field).val) if field.endswith("_list_val") else getattr(value, field)


class RowDecoder:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        features, fields = layout.features, layout.token_fields | layout.value_fields
        self._columns = [(f.view, f.name) for f in features] + [(view, TIME) for view in layout.views]
        places = [(_KINDS[f.kind], fields[f.name].start, f.width) for f in features]
        places += [(_TIME, at, 1) for at in range(len(layout.views))]
        self._places = np.array(places, np.int64).reshape(-1, 3)
        self._salts = np.array([layout.salt(name) for _, name in self._columns], np.uint64)
        self._raw = [at for at, feature in enumerate(features) if feature.raw]

    def decode(self, ids: Sequence[str | None], columns: Columns) -> Array:
        rows = self._layout.blank(ids)
        cells = [cell or b"" for cell in chain.from_iterable([columns[column] for column in self._columns])]
        lengths = np.fromiter(map(len, cells), np.int64, len(cells)).reshape(len(self._columns), len(ids))
        parts = [rows[part].copy() for part in ("values", "tokens", "times")]
        left = _decode(np.frombuffer(b"".join(cells), np.uint8), lengths, self._places, self._salts, *parts)
        rows["values"], rows["tokens"], rows["times"] = parts
        left[self._raw] = True
        for at in np.flatnonzero(left.any(axis=1)):
            which, column = np.flatnonzero(left[at]), columns[self._columns[at]]
            self._layout.put(
                rows, which, self._layout.features[at], [from_cell(column[row]) for row in which]
            )
        return rows


@kernel
def _varint(data: Array, at: int) -> tuple[int, int]:
    value = shift = 0
    while at < len(data) and shift < 64:
        value |= (data[at] & 0x7F) << shift
        shift, at = shift + 7, at + 1
        if data[at - 1] < 0x80:
            break
    return value, at


@kernel
def _token(data: Array, start: int, end: int, salt: np.uint64) -> np.uint64:
    return max(hash_bytes(data, start, end, salt) >> np.uint64(32), np.uint64(1))


@kernel
def _decode(
    data: Array, lengths: Ints, places: Ints, salts: Keys, values: Floats, tokens: Tokens, times: Floats
) -> Bools:
    """Fill the rows from cells laid column by column. Marks the cells whose type it leaves to the caller."""
    left = np.zeros(lengths.shape, np.bool_)
    aligned = np.zeros(8, np.uint8)
    as_double, as_float = aligned.view(np.float64), aligned.view(np.float32)
    end = 0
    for column in range(lengths.shape[0]):
        kind, first, width = places[column, 0], places[column, 1], places[column, 2]
        for row in range(lengths.shape[1]):
            at, end = end, end + lengths[column, row]
            if at == end:
                continue
            if kind == _TIME:
                while at < end:
                    tag, at = _varint(data, at)
                    amount, at = _varint(data, at)
                    times[row, first] += amount if tag >> 3 == 1 else amount * 1e-9
                continue
            tag, at = _varint(data, at)
            field = tag >> 3
            if kind == _NUMERIC and (field == _INT32 or field == _INT64):  # noqa: SIM109
                values[row, first] = _varint(data, at)[0]
            elif kind == _NUMERIC and (field == _DOUBLE or field == _FLOAT):  # noqa: SIM109
                for byte in range(min(end - at, 8)):
                    aligned[byte] = data[at + byte]
                number = np.float32(as_double[0]) if field == _DOUBLE else as_float[0]
                values[row, first] = number if np.isfinite(number) else np.nan
            elif kind == _CATEGORICAL and field == _STRING:
                at = _varint(data, at)[1]
                if at < end:
                    tokens[row, first] = _token(data, at, end, salts[column])
            elif kind == _LIST and field == _STRING_LIST:
                at, filled = _varint(data, at)[1], 0
                while at < end and filled < width:
                    length, at = _varint(data, at + 1)
                    if 0 < length <= end - at:
                        tokens[row, first + filled] = _token(data, at, at + length, salts[column])
                        filled += 1
                    at += max(length, 0)
            elif kind == _VECTOR and field == _FLOAT_LIST:
                at = _varint(data, _varint(data, at)[1] + 1)[1]
                for part in range(width if end - at == 4 * width else 0):
                    for byte in range(4):
                        aligned[byte] = data[at + 4 * part + byte]
                    values[row, first + part] = as_float[0]
                    left[column, row] |= not np.isfinite(as_float[0])
            else:
                left[column, row] = True
    return left
