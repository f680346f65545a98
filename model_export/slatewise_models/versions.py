"""Which versions of a model are in service."""

import gc
import logging
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from grpc import StatusCode
from tensorflow_serving.apis import prediction_log_pb2

from slatewise.scoring import predict_pb2 as pb
from slatewise.scoring import tensors
from slatewise.scoring.client import DEFAULT_SIGNATURE, Refused
from slatewise_models.session import SavedModel, numbered_versions

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"
_MOST_WARM_UPS = 1000

log = logging.getLogger(__name__)
_Files = list[tuple[Path, int, int]]


class Versions:
    """The newest `keep` versions under a directory that load and warm up. One thread polls; any may read."""

    def __init__(self, directory: Path, keep: int) -> None:
        self._directory, self._keep = directory, keep
        # Both are replaced whole, never changed, so that readers need no lock.
        self.loaded: dict[int, SavedModel] = {}
        self.failed: dict[int, str] = {}
        self._files_at_failure: dict[int, _Files] = {}

    def poll(self) -> None:
        """Load what is new, and only then drop what that displaces."""
        present = numbered_versions(self._directory)
        chosen: dict[int, SavedModel] = {}
        for version in sorted(present, reverse=True):
            if len(chosen) == self._keep:
                break
            if model := self.loaded.get(version) or self._load(version, present[version]):
                chosen[version] = model
                self.loaded = {**self.loaded, version: model}
        self.failed = {v: cause for v, cause in self.failed.items() if v in present and v not in chosen}
        # Finding nothing that loads is likelier a storage fault than a wish to serve nothing.
        if chosen and (dropped := self.loaded.keys() - chosen.keys()):
            self.loaded = chosen
            log.info("unloaded version %s", ", ".join(map(str, sorted(dropped))))
            gc.collect()  # a graph is full of cycles, and holds the weights

    def _load(self, version: int, directory: Path) -> SavedModel | None:
        files = _files(directory)
        if self._files_at_failure.get(version) == files:
            return None
        try:
            model = SavedModel(directory)
            _warm_up(model, directory / WARM_UP_FILE)
        except Refused as refusal:
            log.error("version %d is not served: %s", version, refusal.detail)
            self._files_at_failure[version] = files
            self.failed = {**self.failed, version: refusal.detail}
            return None
        log.info("loaded version %d", version)
        return model


def answer(model: SavedModel, request: pb.PredictRequest) -> pb.PredictResponse:
    """Run a request on one version."""
    reply = pb.PredictResponse()
    signature = reply.model_spec.signature_name = request.model_spec.signature_name or DEFAULT_SIGNATURE
    try:
        inputs = {name: tensors.read(tensor, repeat_last=True) for name, tensor in request.inputs.items()}
        for name, values in model.run(signature, inputs, request.output_filter).items():
            tensors.write(
                reply.outputs[name],
                np.asarray(values, object if isinstance(values, bytes) else None),
                typed=True,
            )
    except ValueError as error:
        raise Refused(StatusCode.INVALID_ARGUMENT, str(error)) from None
    return reply


def _warm_up(model: SavedModel, file: Path) -> None:
    if not file.exists():
        return
    try:
        records = list(tf.compat.v1.io.tf_record_iterator(str(file)))
        if len(records) > _MOST_WARM_UPS:
            raise Refused(StatusCode.INVALID_ARGUMENT, f"more than {_MOST_WARM_UPS} requests")
        for record in records:
            entry = prediction_log_pb2.PredictionLog.FromString(record)
            if entry.HasField("predict_log"):
                answer(model, pb.PredictRequest.FromString(entry.predict_log.request.SerializeToString()))
    except (Refused, DecodeError, tf.errors.OpError) as error:
        raise Refused(StatusCode.NOT_FOUND, f"warming up from {file} failed: {error}") from None


def _files(directory: Path) -> _Files:
    """What changes while a version is still being written."""
    stats = {path: path.stat() for path in directory.rglob("*") if path.is_file()}
    return sorted((path, stat.st_size, stat.st_ctime_ns) for path, stat in stats.items())
