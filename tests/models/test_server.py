"""`slatewise serve-models` in a process of its own, on TF Serving's test models."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata_pb
from tensorflow_serving.apis import get_model_status_pb2 as status_pb
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc
from typer.testing import CliRunner

from slatewise.cli.serve_models import commands
from slatewise.errors import SlatewiseError, Unavailable
from slatewise.sandbox import services
from slatewise.scoring.client import ModelClient
from slatewise.settings import Model, Tls
from slatewise_models.server import listen

X = np.array([1, 2, 5], np.float32)
PLUS_TWO, PLUS_THREE = [2.5, 3, 4.5], [3.5, 4, 5.5]


def install(shared, model, target):
    source = shared / "data" / "tfserving" / model / "00000123"
    for file in source.rglob("*"):  # file by file, so that the server may see it half written
        if file.is_file():
            (target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / file.relative_to(source))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.fixture(scope="module")
def server(shared, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    install(shared, "saved_model_half_plus_two_cpu", models / "00000123")
    install(shared, "saved_model_half_plus_three", models / "124")
    install(shared, "bad_half_plus_two", models / "125")
    with services.model_server(models, "half") as server:
        yield server


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


def predict(channel, inputs=None, output_filter=(), **spec):
    request = predict_pb2.PredictRequest(
        model_spec={"name": "half", **spec},
        inputs={
            name: tf.make_tensor_proto(x) for name, x in ({"x": X} if inputs is None else inputs).items()
        },
        output_filter=output_filter,
    )
    return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30)


def test_official_client_gets_the_newest_good_version_or_the_one_it_names(channel):
    newest, named = predict(channel), predict(channel, version={"value": 123})
    assert (newest.outputs["y"].float_val, newest.model_spec.version.value) == (PLUS_THREE, 124)
    assert (tf.make_ndarray(named.outputs["y"]).tolist(), named.model_spec.version.value) == (PLUS_TWO, 123)
    assert (named.model_spec.name, named.model_spec.signature_name) == ("half", "serving_default")


def test_scalar_and_serialised_example_are_answered(channel):
    assert predict(channel, {"x": np.float32(1)}).outputs["y"].float_val == [3.5]
    example = tf.train.Example(features={"feature": {"x": {"float_list": {"value": [2]}}}})
    inputs = {"inputs": [example.SerializeToString()]}
    reply = predict(channel, inputs, signature_name="regress_x_to_y", version={"value": 123})
    assert reply.outputs["outputs"].float_val == [3]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"name": "other"}, "NOT_FOUND"),
        ({"version": {"value": 0}}, "NOT_FOUND"),
        ({"version": {"value": 125}}, "NOT_FOUND"),
        ({"name": ""}, "INVALID_ARGUMENT"),
        ({"version_label": "canary"}, "INVALID_ARGUMENT"),
        ({"inputs": {}}, "INVALID_ARGUMENT"),
        ({"inputs": {"x": X, "extra": X}}, "INVALID_ARGUMENT"),
        ({"inputs": {"x": X.astype(np.float64)}}, "INVALID_ARGUMENT"),
        ({"inputs": {"x": X.astype(np.float16)}}, "INVALID_ARGUMENT"),
        ({"output_filter": ["z"]}, "INVALID_ARGUMENT"),
        ({"output_filter": ["y", "y"]}, "INVALID_ARGUMENT"),
        ({"signature_name": "other"}, "FAILED_PRECONDITION"),
    ],
)
def test_faulty_request_gets_tf_servings_status(channel, fault, code):
    with pytest.raises(grpc.RpcError) as caught:
        predict(channel, **fault)
    assert caught.value.code().name == code


def test_official_client_reads_signatures_and_status(channel):
    request = metadata_pb.GetModelMetadataRequest(
        model_spec={"name": "half"}, metadata_field=["signature_def"]
    )
    reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata(request)
    signatures = metadata_pb.SignatureDefMap()
    assert reply.metadata["signature_def"].Unpack(signatures)
    assert signatures.signature_def["serving_default"].inputs["x"].dtype == tf.float32.as_datatype_enum

    request = status_pb.GetModelStatusRequest(model_spec={"name": "half"})
    statuses = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request).model_version_status
    states = {status.version: status.State.Name(status.state) for status in statuses}
    assert states == {125: "END", 124: "AVAILABLE", 123: "AVAILABLE"}
    assert "cannot be loaded" in statuses[0].status.error_message


def test_our_client_reads_answers_signatures_and_status(server):
    with closing(ModelClient(Model(name="half", server=server.address, deadline=30))) as client:
        assert client.predict({"x": X}, ["y"], version=123)[0]["y"].tolist() == PLUS_TWO
        assert client.signature(version=123) == ({"x": (np.float32, (-1, 1))}, {"y": (np.float32, (-1, 1))})
        assert [client.available(version) for version in (None, 123, 125, 126)] == [True, True, False, False]
        with pytest.raises(Unavailable, match="no signature other"):
            client.signature("other")


def test_paused_server_misses_the_deadline_and_answers_once_resumed(server):
    with closing(ModelClient(Model(name="half", server=server.address, deadline=0.3))) as client:
        assert eventually(client.available)
        server.pause()
        try:
            with pytest.raises(Unavailable, match="model_deadline"):
                client.predict({"x": X}, ["y"])
        finally:
            server.resume()
        assert eventually(client.available)


def test_log_holds_none_of_tensorflows_chatter(server):
    assert [
        line
        for line in server.log.read_text().splitlines()
        if "version" not in line and "serving" not in line
    ] == []


def test_server_on_tls_starts_empty_swaps_versions_under_load_and_exits_cleanly(
    shared, tmp_path, certificate
):
    models = tmp_path / "not made yet"
    with services.model_server(models, "half", certificate=certificate) as server:
        plain = Model(name="half", server=server.address, deadline=30)
        client = ModelClient(
            plain.model_copy(update={"tls": Tls(enabled=True, ca_file=certificate.cert_file)})
        )
        with pytest.raises(Unavailable, match="model_not_found"):
            client.predict({"x": X}, ["y"])
        install(shared, "saved_model_half_plus_two_cpu", models / "1")
        assert eventually(lambda: client.available(1))

        answers, done = set(), threading.Event()

        def load():
            while not done.wait(0.001):
                reply, version = client.predict({"x": X}, ["y"])
                answers.add((version, *reply["y"].tolist()))

        with ThreadPoolExecutor(2) as pool:
            callers = [pool.submit(load), pool.submit(load)]
            try:
                assert eventually(lambda: (1, *PLUS_TWO) in answers)
                install(shared, "saved_model_half_plus_three", models / "2")
                assert eventually(lambda: (2, *PLUS_THREE) in answers)
                install(shared, "saved_model_half_plus_two_cpu", models / "3")
                assert eventually(lambda: (3, *PLUS_TWO) in answers and not client.available(1))
            finally:
                done.set()
        assert [caller.exception() for caller in callers] == [None, None]
        assert (len(answers), client.available(2)) == (3, True)

        for untrusting in (plain, plain.model_copy(update={"tls": Tls(enabled=True)})):
            with (
                closing(ModelClient(untrusting)) as other,
                pytest.raises(Unavailable, match="model_unavailable"),
            ):
                other.predict({"x": X}, ["y"])
        assert server.stop() == 0
        client.close()


def test_port_that_is_taken_is_named(server):
    with pytest.raises(SlatewiseError, match=f"cannot listen on {server.address}"):
        listen([], "127.0.0.1", int(server.address.split(":")[1]), None)


def test_directory_of_one_version_and_half_a_key_pair_are_refused(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    for options, cause in [([], "is one version"), (["--cert-file", "cert.pem"], "go together")]:
        assert cause in str(CliRunner().invoke(commands, [str(tmp_path), *options]).exception)
