"""A small gRPC server that speaks TF Serving's Predict, GetModelMetadata and GetModelStatus."""

import gc
import logging
import signal
import sys
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import tensorflow as tf
from grpc import StatusCode
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata_pb
from tensorflow_serving.apis import get_model_status_pb2 as status_pb

from slatewise.errors import SlatewiseError
from slatewise.scoring import predict_pb2 as pb
from slatewise.scoring.client import TRANSPORT, Refused
from slatewise.scoring.tensors import keep_freed_memory
from slatewise_models.session import SavedModel
from slatewise_models.versions import Versions, answer

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 10
_THREADS = 8
_OPTIONS = (
    *TRANSPORT,
    # By default a second server on the same port would silently share its connections.
    ("grpc.so_reuseport", 0),
)

log = logging.getLogger(__name__)


class ModelService:
    """The three calls, for one model. Each raises `Refused` with the status that TF Serving gives."""

    def __init__(self, name: str, versions: Versions) -> None:
        self._name, self._versions = name, versions

    def predict(self, request: pb.PredictRequest) -> pb.PredictResponse:
        version, model = self._find(request.model_spec)
        reply = answer(model, request)
        reply.model_spec.name, reply.model_spec.version.value = self._name, version
        return reply

    def metadata(self, request: pb.MetadataRequest) -> Any:
        if set(request.metadata_field) != {"signature_def"}:
            raise Refused(StatusCode.INVALID_ARGUMENT, "metadata_field must be signature_def")
        version, model = self._find(request.model_spec)
        reply = metadata_pb.GetModelMetadataResponse()
        reply.model_spec.name, reply.model_spec.version.value = self._name, version
        reply.metadata["signature_def"].Pack(metadata_pb.SignatureDefMap(signature_def=model.signatures))
        return reply

    def status(self, request: pb.StatusRequest) -> Any:
        failed, loaded = self._versions.failed, self._versions.loaded
        reply = status_pb.GetModelStatusResponse()
        for version in self._choose(request.model_spec, loaded.keys() | failed.keys()):
            entry = reply.model_version_status.add(version=version, state="AVAILABLE", status={})
            if version not in loaded:
                entry.state = status_pb.ModelVersionStatus.END
                entry.status.error_code, entry.status.error_message = (
                    StatusCode.UNKNOWN.value[0],
                    failed[version],
                )
        return reply

    def _find(self, spec: pb.ModelSpec) -> tuple[int, SavedModel]:
        loaded = self._versions.loaded
        version = self._choose(spec, loaded)[0]
        return version, loaded[version]

    def _choose(self, spec: pb.ModelSpec, versions: Collection[int]) -> list[int]:
        """Those of `versions` that `spec` asks for, newest first, and at least one."""
        if not spec.name:
            raise Refused(StatusCode.INVALID_ARGUMENT, "model_spec.name is missing")
        if spec.version_label:
            raise Refused(StatusCode.INVALID_ARGUMENT, f"no version has the label {spec.version_label[:100]}")
        if spec.name != self._name:
            raise Refused(StatusCode.NOT_FOUND, f"no model {spec.name[:100]}; this server has {self._name}")
        if spec.HasField("version"):
            if spec.version.value not in versions:
                raise Refused(
                    StatusCode.NOT_FOUND, f"version {spec.version.value} of {self._name} is not loaded"
                )
            return [spec.version.value]
        if not versions:
            raise Refused(StatusCode.NOT_FOUND, f"no version of {self._name} is loaded")
        return sorted(versions, reverse=True)


def serve(
    directory: Path, name: str, *, host: str, port: int, keep: int, key_pair: tuple[bytes, bytes] | None
) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the calls in progress. `key_pair` turns TLS on."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    tf.get_logger().setLevel(logging.ERROR)
    # Loading a version is mostly Python. These keep its hold on the interpreter, and the collector's, short.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    keep_freed_memory()

    versions = Versions(directory, keep)
    _poll(versions)
    server, address = listen(_handlers(ModelService(name, versions)), host, port, key_pair)
    if not versions.loaded:
        log.warning("no version in %s can be served yet", directory)
    log.info("serving %s on %s", name, address)
    while not signals:
        time.sleep(_POLL_SECONDS)
        _poll(versions)
    server.stop(_GRACE_SECONDS).wait()


def _poll(versions: Versions) -> None:
    try:
        versions.poll()
    except OSError as error:
        log.error("cannot look for new versions: %s", error)


def listen(
    handlers: list[grpc.GenericRpcHandler], host: str, port: int, key_pair: tuple[bytes, bytes] | None
) -> tuple[grpc.Server, str]:
    """A started server, and its address."""
    server = grpc.server(ThreadPoolExecutor(_THREADS), handlers, options=_OPTIONS)
    host = f"[{host}]" if ":" in host else host
    try:
        if key_pair:
            port = server.add_secure_port(f"{host}:{port}", grpc.ssl_server_credentials([key_pair]))
        else:
            port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError:
        also = ", and the certificate and key belong together" if key_pair else ""
        raise SlatewiseError(
            f"cannot listen on {host}:{port}: check that it is local and free{also}"
        ) from None
    server.start()
    return server, f"{host}:{port}"


def _handlers(service: ModelService) -> list[grpc.GenericRpcHandler]:
    prediction = {
        "Predict": _handler(service.predict, pb.PredictRequest),
        "GetModelMetadata": _handler(service.metadata, pb.MetadataRequest),
    }
    model = {"GetModelStatus": _handler(service.status, pb.StatusRequest)}
    return [
        grpc.method_handlers_generic_handler("tensorflow.serving.PredictionService", prediction),
        grpc.method_handlers_generic_handler("tensorflow.serving.ModelService", model),
    ]


def _handler(method: Callable[[Any], Any], request_type: Any) -> grpc.RpcMethodHandler:
    def handle(request: Any, context: grpc.ServicerContext) -> bytes:
        try:
            return method(request).SerializeToString()
        except Refused as refusal:
            return context.abort(refusal.code, refusal.detail)

    return grpc.unary_unary_rpc_method_handler(handle, request_deserializer=request_type.FromString)
