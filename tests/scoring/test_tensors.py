"""Our messages against TensorFlow's and tensorflow-serving-api's own, in one process."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from slatewise.scoring import predict_pb2 as pb
from slatewise.scoring import tensors

ARRAYS = [
    np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 7,
    np.arange(24, dtype=np.float32).reshape(4, 6).T[::2],
    np.array([[1e300], [-0.1]]),
    np.array([-(2**31), 2**31 - 1], np.int32),
    np.array([-1, 2**63 - 1], np.int64),
    np.array([True, False]),
    np.array([["é".encode(), b""], [b"a\0", b"\xff"]], object),
    np.zeros((0, 3), np.float32),
    np.array(2.5, np.float32),
]
each_array = pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")


def ours(tensor):
    return pb.Tensor.FromString(tensor.SerializeToString())


@each_array
@pytest.mark.parametrize("typed", [False, True])
def test_tensorflow_reads_what_we_write_and_we_read_it_back(array, typed):
    tensor = pb.Tensor()
    tensors.write(tensor, array, typed=typed)
    theirs = TensorProto.FromString(tensor.SerializeToString())
    np.testing.assert_array_equal(tf.make_ndarray(theirs), array, strict=True)
    np.testing.assert_array_equal(tensors.read(ours(theirs)), array, strict=True)


@each_array
def test_we_read_what_tensorflow_writes(array):
    np.testing.assert_array_equal(tensors.read(ours(tf.make_tensor_proto(array))), array, strict=True)


@pytest.mark.parametrize("dtype", [str, object])
def test_text_is_sent_as_utf8(dtype):
    assert tensors.feedable(np.array([["é"], ["b"]], dtype)).tolist() == [["é".encode()], [b"b"]]


def test_one_value_fills_a_shape_only_where_that_is_allowed():
    tensor = ours(tf.make_tensor_proto(1.5, shape=[3]))
    assert tensors.read(tensor, repeat_last=True).tolist() == [1.5] * 3
    with pytest.raises(ValueError, match="1 values do not fill"):
        tensors.read(tensor)


@pytest.mark.parametrize(
    "tensor",
    [
        pb.Tensor(dtype=1, tensor_content=b"abc"),
        pb.Tensor(dtype=7, tensor_content=bytes(8)),
        pb.Tensor(dtype=19),
        pb.Tensor(dtype=1, float_val=bytes(4), shape={"dim": [{"size": -1}, {"size": -1}]}),
        pb.Tensor(dtype=1, float_val=bytes(4), shape={"dim": [{"size": 2**40}]}),
    ],
)
def test_malformed_tensor_is_refused(tensor):
    with pytest.raises(ValueError, match=r"\w+"):
        tensors.read(tensor, repeat_last=True)
