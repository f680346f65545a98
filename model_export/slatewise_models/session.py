"""SavedModels run as TF Serving runs them: through a Session and a SignatureDef."""

import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from grpc import StatusCode
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from slatewise.arrays import Array
from slatewise.errors import Unavailable
from slatewise.scoring import predict_pb2 as pb
from slatewise.scoring import tensors
from slatewise.scoring.client import DEFAULT_SIGNATURE, Refused

_STATUS = {code.value[0]: code for code in StatusCode}
# Each call runs on its caller's thread alone. The networks are small: handing their operations to a pool,
# whose idle threads spin, costs more CPU than it saves time.
_CONFIG = config_pb2.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)


class SavedModel:
    """One loaded version. Thread-safe. Its session closes when the last call that holds it is done."""

    def __init__(self, directory: Path) -> None:
        graph = tf.Graph()
        self._session = tf.compat.v1.Session(graph=graph, config=_CONFIG)
        # Also at exit, while TensorFlow is whole: an open session then prints a traceback.
        weakref.finalize(self, self._session.close)
        try:
            with graph.as_default():
                loaded = SavedModelLoader(str(directory)).load(self._session, [tf.saved_model.SERVING])
        except Exception as error:  # a damaged file can fail in any layer of TensorFlow
            cause = str(error).strip().partition("\n")[0]
            raise Refused(StatusCode.NOT_FOUND, f"{directory} cannot be loaded: {cause}") from None
        self.signatures = {
            name: type(signature).FromString(signature.SerializeToString())  # frees the graph's copy
            for name, signature in loaded.signature_def.items()
        }
        self._plans: dict[tuple[str, ...], _Plan] = {}

    def run(self, signature: str, inputs: dict[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        """The named outputs, or all if none is named. Raises `Refused` with TF Serving's status code."""
        key = (signature, *outputs)
        plan = self._plans.get(key)
        if plan is None:
            plan = self._plans[key] = _Plan(self._session, self._definition(signature), outputs)
        return plan.run(inputs)

    def describe(self, signature: str) -> tensors.Signature:
        try:
            return tensors.describe(pb.Signature.FromString(self._definition(signature).SerializeToString()))
        except ValueError as error:
            raise Refused(StatusCode.INVALID_ARGUMENT, f"signature {signature}: {error}") from None

    def _definition(self, signature: str) -> Any:
        if signature not in self.signatures:
            detail = f"no signature {signature}; the model has {sorted(self.signatures)}"
            raise Refused(StatusCode.FAILED_PRECONDITION, detail)
        return self.signatures[signature]


class _Plan:
    """The part of a graph that gives some outputs of one signature, pruned and optimised once."""

    def __init__(self, session: Any, signature: Any, outputs: Sequence[str]) -> None:
        self._outputs = list(outputs or signature.outputs)
        if len(set(self._outputs) & set(signature.outputs)) < len(self._outputs):
            detail = f"outputs {self._outputs} are not distinct ones of {sorted(signature.outputs)}"
            raise Refused(StatusCode.INVALID_ARGUMENT, detail)
        self._types = {
            name: tf.as_dtype(info.dtype).as_numpy_dtype for name, info in signature.inputs.items()
        }
        options = config_pb2.CallableOptions(
            feed=[signature.inputs[name].name for name in self._types],
            fetch=[signature.outputs[name].name for name in self._outputs],
        )
        # The public `make_callable` falls back to `run` when there are feeds, and parses them on every call.
        self._call = _as_status(session._make_callable_from_options, options)

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        if inputs.keys() != self._types.keys():
            detail = f"got the inputs {sorted(inputs)}, but the signature has {sorted(self._types)}"
            raise Refused(StatusCode.INVALID_ARGUMENT, detail)
        for name, dtype in self._types.items():
            if inputs[name].dtype != dtype:
                detail = f"input {name} is {inputs[name].dtype}, but the signature has {dtype.__name__}"
                raise Refused(StatusCode.INVALID_ARGUMENT, detail)
        results = _as_status(self._call, *[inputs[name] for name in self._types])
        return dict(zip(self._outputs, results, strict=True))


class LocalModels:
    """A `Predictor` in this process over `directory/<version>/`. A version is loaded on first use."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._loaded: dict[int, SavedModel] = {}

    def predict(
        self,
        inputs: dict[str, Array],
        outputs: Sequence[str],
        *,
        signature: str = DEFAULT_SIGNATURE,
        version: int | None = None,
    ) -> tuple[dict[str, Array], int]:
        version, model = self._model(version)
        reply = model.run(signature, {name: tensors.feedable(a) for name, a in inputs.items()}, outputs)
        try:
            tensors.check_reply(reply, outputs, len(next(iter(inputs.values()))))
        except ValueError as error:
            raise Unavailable("model_bad_reply", str(error)) from None
        return reply, version

    def signature(self, name: str = DEFAULT_SIGNATURE, version: int | None = None) -> tensors.Signature:
        return self._model(version)[1].describe(name)

    def available(self, version: int | None = None) -> bool:
        try:
            self._model(version)
        except Refused:
            return False
        return True

    def _model(self, version: int | None) -> tuple[int, SavedModel]:
        if version in self._loaded:
            return version, self._loaded[version]
        present = numbered_versions(self._directory)
        wanted = max(present, default=None) if version is None else version
        if wanted is None or wanted not in present:
            which = "model version" if version is None else f"version {version}"
            raise Refused(StatusCode.NOT_FOUND, f"no {which} in {self._directory}")
        if wanted not in self._loaded:
            self._loaded[wanted] = SavedModel(present[wanted])
        return wanted, self._loaded[wanted]


def numbered_versions(directory: Path) -> dict[int, Path]:
    """The directories in `directory` that have a number for a name."""
    paths = directory.iterdir() if directory.is_dir() else ()
    return {int(path.name): path for path in paths if path.name.isdecimal() and path.is_dir()}


def _as_status(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except tf.errors.OpError as error:
        raise Refused(_STATUS[error.error_code], error.message.strip()[:1000]) from None
