"""Which versions `serve-models` loads, and the in-process predictor, on real SavedModels."""

import shutil

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from slatewise.errors import Unavailable
from slatewise.scoring import predict_pb2 as pb
from slatewise.scoring import tensors
from slatewise.scoring.client import Refused
from slatewise_models.session import LocalModels
from slatewise_models.versions import WARM_UP_FILE, Versions, answer

INPUTS = {
    "x": np.array([[1, 2], [3, 4]], np.float32),
    "weight": np.array([0.5, 2]),
    "small": np.array([1, 2], np.int32),
    "large": np.array([2**60, -1], np.int64),
    "name": np.array(["é", "b"]),
}
VARIABLES = "variables/variables.data-00000-of-00001"


class EveryType(tf.Module):
    def __init__(self):
        self.scale = tf.Variable(3.0)

    @tf.function(autograph=False)
    def serve(self, x, weight, small, large, name):
        return {
            "scaled": self.scale * x,
            "inverse": 1 / weight,
            "sum": large + tf.cast(small, tf.int64),
            "greeting": "hi " + name,
            "picked": tf.gather([10, 20, 30], small),
        }


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    model, directory = EveryType(), tmp_path_factory.mktemp("export")
    specs = {
        name: tf.TensorSpec([None, *array.shape[1:]], tf.as_dtype(array.dtype), name)
        for name, array in INPUTS.items()
    }
    tf.saved_model.save(model, str(directory), model.serve.get_concrete_function(**specs))
    return directory


@pytest.fixture
def add(export, tmp_path):
    return lambda name: shutil.copytree(export, tmp_path / str(name))


def polled(versions):
    versions.poll()
    return sorted(versions.loaded)


def write_warm_up(directory, inputs):
    entry = prediction_log_pb2.PredictionLog()
    for name, array in inputs.items():
        entry.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(tensors.feedable(array)))
    (directory / WARM_UP_FILE).parent.mkdir()
    with tf.io.TFRecordWriter(str(directory / WARM_UP_FILE)) as writer:
        writer.write(entry.SerializeToString())


def test_newest_versions_by_number_are_kept_and_a_removed_one_gives_way(add, tmp_path):
    versions = Versions(tmp_path, keep=2)
    assert polled(versions) == []
    for name in [8, 9, "11.partial"]:
        add(name)
    assert polled(versions) == [8, 9]
    newest = add(10)
    assert polled(versions) == [9, 10]
    shutil.rmtree(newest)
    assert polled(versions) == [8, 9]
    shutil.rmtree(tmp_path)
    assert polled(versions) == [8, 9]


DAMAGE = {
    "no graph": lambda path: (path / "saved_model.pb").unlink(),
    "empty graph": lambda path: (path / "saved_model.pb").write_bytes(b""),
    "cut graph": lambda path: (path / "saved_model.pb").write_bytes(
        (path / "saved_model.pb").read_bytes()[:999]
    ),
    "no variables": lambda path: shutil.rmtree(path / "variables"),
    "cut variables": lambda path: (path / VARIABLES).write_bytes(b""),
    "zeroed variables": lambda path: (path / VARIABLES).write_bytes(bytes((path / VARIABLES).stat().st_size)),
    "warm-up that fails": lambda path: write_warm_up(path, {"x": INPUTS["x"]}),
    "corrupt warm-up": lambda path: (
        write_warm_up(path, INPUTS),
        (path / WARM_UP_FILE).write_bytes(b"?" * 40),
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_version_displaces_nothing_is_reported_once_and_loads_when_mended(
    add, tmp_path, caplog, damage
):
    versions = Versions(tmp_path, keep=1)
    add(1)
    DAMAGE[damage](add(2))
    assert polled(versions) == polled(versions) == [1]
    assert str(tmp_path / "2") in versions.failed[2]
    assert caplog.text.count("version 2 is not served") == 1
    shutil.rmtree(tmp_path / "2")
    write_warm_up(add(2), INPUTS)
    assert (polled(versions), versions.failed) == ([2], {})


def test_request_gets_only_the_outputs_that_it_names(add, tmp_path):
    add(1)
    versions = Versions(tmp_path, keep=1)
    versions.poll()
    request = pb.PredictRequest()
    for name, array in INPUTS.items():
        tensors.write(request.inputs[name], tensors.feedable(array))
    assert len(answer(versions.loaded[1], request).outputs) == 5
    request.output_filter.extend(["sum", "greeting"])
    reply = {
        name: tensors.read(t).tolist() for name, t in answer(versions.loaded[1], request).outputs.items()
    }
    assert reply == {"sum": [2**60 + 1, 1], "greeting": ["hi é".encode(), b"hi b"]}


def test_local_models_answer_from_the_newest_version_or_the_one_named(add, tmp_path):
    models = LocalModels(tmp_path)
    assert not models.available()
    add(1), add(2)
    reply, version = models.predict(INPUTS, ["scaled", "inverse"])
    assert (reply["scaled"].tolist(), reply["inverse"].tolist(), version) == ([[3, 6], [9, 12]], [2, 0.5], 2)
    assert models.predict(INPUTS, ["sum"], version=1)[1] == 1
    inputs, outputs = models.signature()
    assert (inputs["x"], outputs["greeting"]) == ((np.float32, (-1, 2)), (object, (-1,)))


def test_local_models_fail_for_the_reasons_that_the_client_gives(add, tmp_path):
    add(1)
    models = LocalModels(tmp_path)
    with pytest.raises(Unavailable, match="model_not_found: no version 3"):
        models.predict(INPUTS, ["sum"], version=3)
    with pytest.raises(Unavailable, match="model_bad_reply: output inverse"):
        models.predict({**INPUTS, "weight": np.zeros(2)}, ["inverse"])
    with pytest.raises(Refused, match="model_rejected") as caught:
        models.predict({**INPUTS, "small": np.array([0, 9], np.int32)}, ["picked"])
    assert caught.value.code == grpc.StatusCode.INVALID_ARGUMENT
