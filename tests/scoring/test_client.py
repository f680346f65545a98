"""The client against scripted replicas, which are built on tensorflow-serving-api's own servicer."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from slatewise.errors import SlatewiseError, Unavailable
from slatewise.sandbox.process import free_port
from slatewise.scoring.client import ModelClient
from slatewise.settings import Model

X = {"x": np.arange(6, dtype=np.float32).reshape(3, 2)}
LARGE = {"x": np.arange(2_500_000, dtype=np.float32).reshape(25, -1)}


def as_float_val(array):
    shape = tf.TensorShape(array.shape).as_proto()
    return TensorProto(dtype="DT_FLOAT", tensor_shape=shape, float_val=array.ravel().tolist())


class Replica(prediction_service_pb2_grpc.PredictionServiceServicer):
    """Answers y = 2x, under gRPC's default limit of 4 MiB a message."""

    def __init__(self):
        self.versions, self.requests = [1], []
        self.model, self.encode = lambda x: 2 * x, tf.make_tensor_proto
        self.on_call = lambda context: None
        self.address = f"127.0.0.1:{free_port()}"
        self.start()

    def start(self):
        self.server = grpc.server(ThreadPoolExecutor(4))
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, self.server)
        self.server.add_insecure_port(self.address)
        self.server.start()

    def stop(self):
        self.server.stop(None).wait()

    def Predict(self, request, context):
        self.requests.append(request)
        spec = request.model_spec
        version = spec.version.value if spec.HasField("version") else max(self.versions)
        self.on_call(context)
        if version not in self.versions:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such version")
        y = self.encode(self.model(tf.make_ndarray(request.inputs["x"])))
        return predict_pb2.PredictResponse(outputs={"y": y}, model_spec={"version": {"value": version}})


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(replicas=1, deadline=30):
            started = [Replica() for _ in range(replicas)]
            server = "ipv4:" + ",".join(replica.address for replica in started)
            client = ModelClient(Model(name="m", server=server, deadline=deadline))
            for end in [client.close, *(replica.stop for replica in started)]:
                stack.callback(end)
            return client, *started

        yield connect


def failure(client, inputs=X, outputs=("y",), **options):
    with pytest.raises(Unavailable) as caught:
        client.predict(inputs, outputs, **options)
    return caught.value


def recovers(client, seconds=15):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            return client.predict(X, ["y"])
        except Unavailable:
            time.sleep(0.02)
    return None


@pytest.mark.parametrize("encode", [as_float_val, tf.make_tensor_proto])
def test_reply_is_read_in_either_encoding(connect, encode):
    client, replica = connect()
    replica.encode = encode
    reply, version = client.predict(X, ["y"])
    np.testing.assert_array_equal(reply["y"], 2 * X["x"], strict=True)
    assert (version, reply["y"].flags.writeable) == (1, True)


@pytest.mark.parametrize("version", [0, 7])
def test_request_names_model_version_signature_and_outputs(connect, version):
    client, replica = connect()
    replica.versions = [0, 7, 8]
    assert (
        client.predict({**X, "id": np.array(["a", "é", ""])}, ["y"], signature="prm", version=version)[1]
        == version
    )
    [request] = replica.requests
    assert (request.model_spec.name, request.model_spec.signature_name) == ("m", "prm")
    assert request.output_filter == ["y"]
    assert request.inputs["id"].string_val == [b"a", "é".encode(), b""]


@pytest.mark.parametrize(
    ("model", "outputs", "cause"),
    [
        (lambda x: x * np.nan, ["y"], "NaN"),
        (lambda x: x + np.inf, ["y"], "infinity"),
        (lambda x: x[:-1], ["y"], "for 3 rows"),
        (lambda x: x.sum(), ["y"], "for 3 rows"),
        (lambda x: x, ["y", "z"], "z is missing"),
    ],
)
def test_bad_reply_fails_that_call_alone(connect, model, outputs, cause):
    client, replica = connect()
    replica.model = model
    error = failure(client, outputs=outputs)
    assert (error.reason, cause in str(error)) == ("model_bad_reply", True)
    replica.model = lambda x: x
    assert client.predict(X, ["y"])[1] == 1


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("NOT_FOUND", "model_not_found"),
        ("INVALID_ARGUMENT", "model_rejected"),
        ("FAILED_PRECONDITION", "model_rejected"),
        ("UNAVAILABLE", "model_unavailable"),
        ("RESOURCE_EXHAUSTED", "model_unavailable"),
    ],
)
def test_each_status_gives_its_reason_and_the_servers_words(connect, code, reason):
    client, replica = connect()
    replica.on_call = lambda context: context.abort(grpc.StatusCode[code], "its own words")
    error = failure(client)
    assert (error.reason, "its own words" in str(error)) == (reason, True)


def test_input_of_a_type_that_cannot_be_sent_is_named(connect):
    client, _ = connect()
    assert "input x: the type uint32" in str(failure(client, {"x": np.ones(2, np.uint32)}))


def test_large_call_is_split_and_stays_on_one_version_across_a_swap(connect):
    client, replica = connect()
    replica.on_call = lambda context: replica.versions.append(max(replica.versions) + 1)
    reply, version = client.predict(LARGE, ["y"])
    np.testing.assert_array_equal(reply["y"], 2 * LARGE["x"])
    assert version == 1
    assert [request.model_spec.version.value for request in replica.requests[1:]] == [1, 1, 1]


def test_parts_of_a_call_share_one_deadline(connect):
    client, replica = connect(deadline=0.5)
    replica.on_call = lambda context: time.sleep(0.2)
    assert failure(client, LARGE).reason == "model_deadline"


def test_reply_over_4_mb_to_a_small_call_is_read(connect):
    client, replica = connect()
    replica.model = lambda x: np.ones((len(x), 500_000), np.float32)
    assert client.predict(X, ["y"])[0]["y"].shape == (3, 500_000)


def test_hung_server_is_waited_for_once_and_is_used_again_when_it_wakes(connect):
    client, replica = connect(deadline=0.3)
    awake = threading.Event()
    replica.on_call = lambda context: awake.wait()
    try:
        assert {failure(client).reason for _ in range(50)} == {"model_deadline"}
        assert len(replica.requests) <= 2
    finally:
        awake.set()
    assert recovers(client)


def test_server_that_dies_mid_call_is_used_again_when_it_returns(connect):
    client, replica = connect()
    replica.on_call = lambda context: (replica.server.stop(None), time.sleep(0.1))
    assert failure(client).reason == "model_unavailable"
    assert not client.available(1)
    replica.on_call = lambda context: None
    replica.start()
    assert recovers(client)


def test_replicas_share_calls_and_none_fails_when_one_lags_or_dies(connect):
    client, lagging, current = connect(replicas=2)
    current.versions = [1, 2]
    deadline = time.monotonic() + 15
    while not (lagging.requests and current.requests) and time.monotonic() < deadline:
        client.predict(X, ["y"], version=1)
    before = len(lagging.requests)
    assert {client.predict(X, ["y"], version=2)[1] for _ in range(10)} == {2}
    assert client.predict(LARGE, ["y"], version=2)[1] == 2
    assert len(lagging.requests) > before
    lagging.stop()
    assert {client.predict(X, ["y"], version=1)[1] for _ in range(10)} == {1}


def test_client_without_a_server_names_the_setting():
    with pytest.raises(SlatewiseError, match=r"model\.server"):
        ModelClient(Model())


def test_client_does_not_import_tensorflow():
    code = "import sys, slatewise.scoring.client; sys.exit(any('tensorflow' in m for m in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
