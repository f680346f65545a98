"""The client of TF Serving's gRPC API."""

import json
import math
import time
from collections.abc import Sequence
from typing import Any, Protocol

import grpc
import numpy as np

from slatewise.arrays import Array
from slatewise.errors import SlatewiseError, Unavailable
from slatewise.scoring import predict_pb2 as pb
from slatewise.scoring import tensors
from slatewise.scoring.breaker import Breaker
from slatewise.settings import Model, Tls

DEFAULT_SIGNATURE = "serving_default"
# gRPC servers and proxies refuse messages over 4 MiB unless told otherwise.
PART_BYTES = 3 << 20

_REASONS = {
    grpc.StatusCode.DEADLINE_EXCEEDED: "model_deadline",
    grpc.StatusCode.NOT_FOUND: "model_not_found",
    grpc.StatusCode.INVALID_ARGUMENT: "model_rejected",
    grpc.StatusCode.FAILED_PRECONDITION: "model_rejected",
}
_OUTAGES = ("model_unavailable", "model_deadline")

# Each retry goes to the next replica, which may be up, or may have loaded the version already.
_RETRY = {
    "maxAttempts": 5,
    "initialBackoff": "0.002s",
    "maxBackoff": "0.01s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE", "NOT_FOUND"],
}
_SERVICE = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{}], "retryPolicy": _RETRY}],
}
# For both ends. A call goes as one frame into a window that is already open, with no pings to size it.
TRANSPORT = (
    ("grpc.max_receive_message_length", 256 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
    ("grpc.http2.lookahead_bytes", 16 << 20),
    ("grpc.http2.bdp_probe", 0),
)
_OPTIONS = (
    *TRANSPORT,
    ("grpc.service_config", json.dumps(_SERVICE)),
    ("grpc.per_rpc_retry_buffer_size", 2 * PART_BYTES),
    # The default backs off to two minutes, all of it spent degraded after the server is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)


class Predictor(Protocol):
    def predict(
        self,
        inputs: dict[str, Array],
        outputs: Sequence[str],
        *,
        signature: str = DEFAULT_SIGNATURE,
        version: int | None = None,
    ) -> tuple[dict[str, Array], int]:
        """The named outputs, and the version that answered. All arrays share their first dimension."""

    def signature(self, name: str = DEFAULT_SIGNATURE, version: int | None = None) -> tensors.Signature:
        """The type and shape of each input, and of each output."""

    def available(self, version: int | None = None) -> bool:
        """Whether that version, or with None any version, can answer now."""


class Refused(Unavailable):
    """A call that ended with a gRPC status other than OK."""

    def __init__(self, code: grpc.StatusCode, detail: str) -> None:
        super().__init__(_REASONS.get(code, "model_unavailable"), detail)
        self.code, self.detail = code, detail


class ModelClient:
    """A `Predictor` on a model server. Every failure is an `Unavailable`, raised by the deadline."""

    def __init__(self, settings: Model) -> None:
        if settings.server is None:
            raise SlatewiseError("model.server is not set: give TF Serving's gRPC host:port")
        tensors.keep_freed_memory()
        self._settings = settings
        self._breaker = Breaker()
        self._channel = _connect(settings.server, settings.tls)
        self._predict = self._method("PredictionService/Predict", pb.PredictResponse)
        self._metadata = self._method("PredictionService/GetModelMetadata", pb.MetadataResponse)
        self._status = self._method("ModelService/GetModelStatus", pb.StatusResponse)

    def predict(
        self,
        inputs: dict[str, Array],
        outputs: Sequence[str],
        *,
        signature: str = DEFAULT_SIGNATURE,
        version: int | None = None,
    ) -> tuple[dict[str, Array], int]:
        with self._breaker:
            try:
                return self._predict_in_parts(inputs, outputs, signature, version)
            except Unavailable as failure:
                if failure.reason in _OUTAGES:
                    raise
                # The server did answer, and promptly: the fault may lie with this call alone.
                refusal = failure
        raise refusal

    def signature(self, name: str = DEFAULT_SIGNATURE, version: int | None = None) -> tensors.Signature:
        request = pb.MetadataRequest(metadata_field=["signature_def"])
        self._address(request.model_spec, version)
        reply = self._call(self._metadata, request, self._settings.deadline)
        signatures = reply.metadata["signature_def"].value.by_name
        if name not in signatures:
            raise Unavailable("model_rejected", f"no signature {name}; the model has {sorted(signatures)}")
        try:
            return tensors.describe(signatures[name])
        except ValueError as error:
            raise Unavailable("model_rejected", f"signature {name}: {error}") from None

    def available(self, version: int | None = None) -> bool:
        request = pb.StatusRequest()
        self._address(request.model_spec, version)
        try:
            reply = self._call(self._status, request, self._settings.deadline)
        except Unavailable:
            return False
        return any(status.state == pb.StatusResponse.AVAILABLE for status in reply.versions)

    def close(self) -> None:
        self._channel.close()

    def _predict_in_parts(
        self, inputs: dict[str, Array], outputs: Sequence[str], signature: str, version: int | None
    ) -> tuple[dict[str, Array], int]:
        deadline = time.monotonic() + self._settings.deadline
        inputs = {name: tensors.feedable(array) for name, array in inputs.items()}
        rows = len(next(iter(inputs.values())))
        size = sum(map(tensors.wire_size, inputs.values()))
        step = max(1, math.floor(rows * PART_BYTES / max(size, 1)))
        parts = []
        for start in range(0, max(rows, 1), step):
            request = pb.PredictRequest(output_filter=outputs)
            self._address(request.model_spec, version)
            request.model_spec.signature_name = signature
            for name, array in inputs.items():
                try:
                    tensors.write(request.inputs[name], array[start : start + step])
                except ValueError as error:
                    raise Unavailable("model_rejected", f"input {name}: {error}") from None
            reply = self._call(self._predict, request, deadline - time.monotonic())
            parts.append(_read_reply(reply, outputs, min(step, rows - start), version))
            answered = version = reply.model_spec.version.value
        # Joining even a single part makes it writable, so kernels see one array type and compile once.
        return {name: np.concatenate([part[name] for part in parts]) for name in outputs}, answered

    def _address(self, spec: pb.ModelSpec, version: int | None) -> None:
        spec.name = self._settings.name
        if version is not None:
            spec.version.value = version

    def _method(self, name: str, reply: Any) -> Any:
        return self._channel.unary_unary(
            f"/tensorflow.serving.{name}", response_deserializer=reply.FromString
        )

    def _call(self, method: Any, request: Any, timeout: float) -> Any:
        try:
            return method(request.SerializeToString(), timeout=timeout)
        except grpc.RpcError as error:
            raise Refused(error.code(), f"{self._settings.server}: {error.details()}") from None


def _read_reply(
    reply: pb.PredictResponse, outputs: Sequence[str], rows: int, version: int | None
) -> dict[str, Array]:
    try:
        if version not in (None, reply.model_spec.version.value):
            raise ValueError(f"version {reply.model_spec.version.value} answered in place of {version}")
        arrays = {name: tensors.read(reply.outputs[name]) for name in outputs if name in reply.outputs}
        tensors.check_reply(arrays, outputs, rows)
    except ValueError as error:
        raise Unavailable("model_bad_reply", str(error)) from None
    return arrays


def _connect(server: str, tls: Tls) -> grpc.Channel:
    if not tls.enabled:
        return grpc.insecure_channel(server, _OPTIONS)
    authority, key, chain = (
        path and path.read_bytes() for path in (tls.ca_file, tls.key_file, tls.cert_file)
    )
    return grpc.secure_channel(server, grpc.ssl_channel_credentials(authority, key, chain), _OPTIONS)
