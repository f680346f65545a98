"""NumPy arrays to and from TF Serving's tensors. Strings are read as object arrays of bytes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from slatewise.arrays import Array
from slatewise.scoring import predict_pb2 as pb

Spec = tuple[np.dtype[Any], tuple[int, ...] | None]
"""A tensor's type and shape. -1 is any size, and None any shape."""
Signature = tuple[dict[str, Spec], dict[str, Spec]]
"""The inputs and the outputs."""

_STRING = 7
# TensorFlow's number for each type, and the field that holds its values.
_TYPES: dict[int, tuple[np.dtype[Any], str]] = {
    1: (np.dtype(np.float32), "float_val"),
    2: (np.dtype(np.float64), "double_val"),
    3: (np.dtype(np.int32), "int_val"),
    _STRING: (np.dtype(object), "string_val"),
    9: (np.dtype(np.int64), "int64_val"),
    10: (np.dtype(bool), "bool_val"),
}
_CODES = {dtype: code for code, (dtype, _) in _TYPES.items()}
_MOST_REPEATED = 1 << 24


def feedable(array: Array) -> Array:
    """The array as a model takes it: any kind of string becomes UTF-8 bytes."""
    if array.dtype.kind not in "OSU":
        return array
    values = [text.encode() if isinstance(text, str) else text for text in array.ravel().tolist()]
    return np.array(values, dtype=object).reshape(array.shape)


def wire_size(array: Array) -> int:
    """About how many bytes a feedable array takes in a request."""
    return sum(map(len, array.flat)) + 3 * array.size if array.dtype.hasobject else array.nbytes


def write(tensor: pb.Tensor, array: Array, *, typed: bool = False) -> None:
    """Fill `tensor` from a feedable array: as raw content, or `typed`, as TF Serving replies by default."""
    code = _CODES.get(array.dtype)
    if code is None:
        raise ValueError(f"the type {array.dtype} is not supported")
    tensor.dtype = code
    for size in array.shape:
        tensor.shape.dim.add(size=size)
    field = _TYPES[code][1]
    if not typed and code != _STRING:
        tensor.tensor_content = array.tobytes()
    elif array.dtype.kind == "f":
        setattr(tensor, field, array.tobytes())
    else:
        getattr(tensor, field).extend(array.ravel().tolist())


def read(tensor: pb.Tensor, *, repeat_last: bool = False) -> Array:
    """The tensor's values, in either encoding, and perhaps read-only. Raises ValueError if it is malformed.

    With `repeat_last`, the last typed value stands for any that are missing, which TensorFlow allows.
    """
    dtype, field = _type(tensor.dtype)
    shape = [dim.size for dim in tensor.shape.dim]
    size = math.prod(shape)
    if content := tensor.tensor_content:
        values = np.frombuffer(content, dtype)
    else:
        typed = getattr(tensor, field)
        values = np.frombuffer(typed, dtype) if dtype.kind == "f" else np.array(list(typed), dtype)
        if repeat_last and 0 < len(values) < size <= _MOST_REPEATED:
            values = np.pad(values, (0, size - len(values)), mode="edge")
    if len(values) != size:
        raise ValueError(f"{len(values)} values do not fill the shape {shape}")
    return values.reshape(shape)


def describe(signature: pb.Signature) -> Signature:
    """Raises ValueError for an input of a type that cannot be sent. Such outputs are left out."""
    readable = {name: info for name, info in signature.outputs.items() if info.dtype in _TYPES}
    return _specs(signature.inputs), _specs(readable)


def check_reply(reply: Mapping[str, Array], outputs: Iterable[str], rows: int) -> None:
    """Raises ValueError unless each output is there, with `rows` rows of finite values."""
    for name in outputs:
        if name not in reply:
            raise ValueError(f"output {name} is missing")
        values = reply[name]
        if values.shape[:1] != (rows,):
            raise ValueError(f"output {name} has the shape {values.shape}, for {rows} rows")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise ValueError(f"output {name} holds NaN or infinity")


def keep_freed_memory() -> None:
    """Make glibc reuse the buffers of large messages, where it would map and fault them in for each call.

    It returns blocks to the kernel only above the size of the largest that it has freed, up to 32 MiB.
    """
    bytes(30 << 20)


def _type(code: int) -> tuple[np.dtype[Any], str]:
    if code not in _TYPES:
        raise ValueError(f"TensorFlow's type number {code} is not supported")
    return _TYPES[code]


def _specs(infos: Mapping[str, pb.TensorInfo]) -> dict[str, Spec]:
    return {
        name: (
            _type(info.dtype)[0],
            None if info.shape.unknown_rank else tuple(d.size for d in info.shape.dim),
        )
        for name, info in sorted(infos.items())
    }
