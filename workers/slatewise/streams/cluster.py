"""Reaching Kafka: the options that both client libraries take, and one clear message when that fails."""

import asyncio
import logging
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import aiokafka.errors
import kafka.errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from slatewise.errors import SlatewiseError
from slatewise.settings import Kafka, Tls

MAX_SENT_BYTES = 1_040_000
"""A record's key, headers and value together. A broker's default limit is 1,048,588 bytes a batch."""

_CONNECT_MS = 10_000

# Failures are reported once, by us. Without a handler the library's own lines would reach stderr too.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Cluster:
    id: str
    options: dict[str, Any] = field(repr=False)
    """For aiokafka's clients."""

    @property
    def in_memory(self) -> bool:
        """librdkafka's stand-in, which makes topics on first use and keeps about 5 MB of each partition."""
        return self.id.startswith("mockCluster")

    @property
    def blocking_options(self) -> dict[str, Any]:
        """For kafka-python's clients, which hang when they ask the in-memory broker for its versions."""
        return self.options | {"api_version": (2, 3) if self.in_memory else None}


def connect(settings: Kafka) -> Cluster:
    """Log in once. The libraries would retry a wrong password until they time out, and not say why."""
    if not settings.brokers:
        raise SlatewiseError("kafka.brokers is not set: name your cluster there, or run `slatewise up`")
    security = _security(settings)
    # On a thread of its own, since the caller may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        cluster_id = thread.submit(asyncio.run, _identify(settings, security)).result()
    return Cluster(
        cluster_id, {"bootstrap_servers": settings.brokers.replace(" ", "").split(","), **security}
    )


@contextmanager
def kafka_errors() -> Iterator[None]:
    try:
        yield
    except (kafka.errors.KafkaError, aiokafka.errors.KafkaError) as error:
        raise SlatewiseError(f"Kafka: {error}") from None


async def _identify(settings: Kafka, security: dict[str, Any]) -> str:
    try:
        hosts = collect_hosts(str(settings.brokers), randomize=False)
    except ValueError:
        raise SlatewiseError("kafka.brokers: write it as host:port, separated by commas") from None
    for host, port, _ in hosts:
        try:
            connection = await create_conn(host, port, request_timeout_ms=_CONNECT_MS, **security)
            try:
                return str((await connection.send(MetadataRequest([]))).cluster_id)
            finally:
                connection.close()
        except (aiokafka.errors.KafkaError, OSError, OverflowError) as error:
            problem = f"Kafka at {host}:{port} {_diagnose(error, settings)}"
    raise SlatewiseError(problem)


def _diagnose(error: Exception, settings: Kafka) -> str:
    match error:
        case aiokafka.errors.SaslAuthenticationFailed():
            return f"refused the password of {settings.username!r}: check kafka.username and kafka.password"
        case aiokafka.errors.UnsupportedSaslMechanismError() | aiokafka.errors.IllegalSaslStateError():
            return f"does not take {settings.sasl_mechanism}: check kafka.sasl_mechanism"
        case ssl.SSLCertVerificationError():
            return f"has a certificate that is not trusted ({error.verify_message}): check kafka.tls.ca_file"
        case ssl.SSLError() | ConnectionResetError() | aiokafka.errors.KafkaError():
            return "closed the connection: check that kafka.tls and kafka.sasl_mechanism suit this listener"
    return f"cannot be reached ({str(error) or 'no answer'}): check kafka.brokers"


def _security(settings: Kafka) -> dict[str, Any]:
    protocol = "SSL" if settings.tls.enabled else "PLAINTEXT"
    options = {"ssl_context": _tls(settings.tls) if settings.tls.enabled else None}
    if settings.sasl_mechanism is None:
        return options | {"security_protocol": protocol}
    if settings.username is None:
        raise SlatewiseError("kafka.sasl_mechanism needs kafka.username")
    return options | {
        "security_protocol": f"SASL_{protocol}",
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.username,
        "sasl_plain_password": _password(settings),
    }


def _password(settings: Kafka) -> str:
    if settings.password is not None:
        return settings.password.get_secret_value()
    if settings.password_file is None:
        raise SlatewiseError("kafka.sasl_mechanism needs SLATEWISE_KAFKA__PASSWORD or kafka.password_file")
    try:
        return settings.password_file.read_text().rstrip("\r\n")
    except OSError as error:
        raise SlatewiseError(f"kafka.password_file: {error}") from None


def _tls(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file)
    except OSError as error:
        raise SlatewiseError(
            f"kafka.tls: its ca_file, cert_file or key_file cannot be read: {error}"
        ) from None
    return context
