"""Writes the networks as a SavedModel for TF Serving, with requests to warm it up."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from slatewise.arrays import Array
from slatewise.scoring.client import DEFAULT_SIGNATURE
from slatewise.scoring.model import PRM_SIGNATURE
from slatewise_models.networks import Prm, ScoringNetwork, Tensors
from slatewise_models.versions import WARM_UP_FILE

_PRM_ONLY = ("pv", "logit", "present")


def export(directory: Path, name: str, scoring: ScoringNetwork, prm: Prm, sample: dict[str, Array]) -> None:
    """`sample` holds PRM's inputs for some request, which include the scoring network's."""

    def score(inputs: Tensors) -> Tensors:
        logits, pv = scoring(inputs)
        chances = tf.sigmoid(logits)
        return {"ctr": chances[..., 0], "next": chances[..., 1], "pv": pv}

    requests = {
        DEFAULT_SIGNATURE: {key: array for key, array in sample.items() if key not in _PRM_ONLY},
        PRM_SIGNATURE: sample,
    }
    functions = {DEFAULT_SIGNATURE: score, PRM_SIGNATURE: lambda inputs: {"score": prm(inputs)}}
    signatures = {key: _frozen(functions[key], inputs) for key, inputs in requests.items()}
    tf.saved_model.save(tf.Module(), str(directory), signatures)
    (directory / WARM_UP_FILE).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(directory / WARM_UP_FILE)) as file:
        for signature, inputs in requests.items():
            request = predict_pb2.PredictRequest(
                inputs={key: tf.make_tensor_proto(a) for key, a in inputs.items()}
            )
            request.model_spec.name, request.model_spec.signature_name = name, signature
            file.write(prediction_log_pb2.PredictionLog(predict_log={"request": request}).SerializeToString())


def _frozen(function: Callable[[Tensors], Tensors], sample: dict[str, Array]) -> Any:
    """With the weights as constants, the server can fold and fuse the graph."""
    names = sorted(sample)
    specs = []
    for name in names:
        free = 1 if name.startswith("user_") else 2  # requests, and candidates
        specs.append(tf.TensorSpec([None] * free + [*sample[name].shape[free:]], sample[name].dtype, name))
    traced = tf.function(
        lambda *inputs: function(dict(zip(names, inputs, strict=True))), specs, autograph=False
    )
    concrete = traced.get_concrete_function()
    frozen, outputs = convert_variables_to_constants_v2(concrete), sorted(concrete.structured_outputs)
    return tf.function(
        lambda *inputs: dict(zip(outputs, frozen(*inputs), strict=True)), specs, autograph=False
    )
