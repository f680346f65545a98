"""Throwaway local services, each on a free loopback port. Enter one to start it.

Those that need an outside program raise `NotInstalled` where it cannot be had.
"""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from slatewise.errors import SlatewiseError
from slatewise.sandbox.certificates import Certificate
from slatewise.sandbox.kafka_jars import java, kafka_jars
from slatewise.sandbox.process import LOOPBACK, Service, free_port, program

_MEMORY_BROKER = """
from confluent_kafka import Producer
host = Producer({"test.mock.num.brokers": 1, "log_level": 3})
[broker] = host.list_topics(timeout=30).brokers.values()
print(f"{broker.host}:{broker.port} is the broker", flush=True)
while True:
    host.poll(60)
"""


@dataclass(frozen=True)
class Sasl:
    """A second Kafka listener, which requires SASL PLAIN over TLS."""

    certificate: Certificate
    username: str
    password: str


class ApacheKafka(Service):
    secure_address: str | None = None
    """The listener that requires SASL over TLS, if one was asked for."""


class _Logged(Service):
    """A service that has no directory of its own, and so logs to a temporary one."""

    def __init__(self, name: str, command: list[str], *, address: str, ready: str) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="slatewise-")
        super().__init__(name, command, address=address, ready=ready, log=Path(self._scratch.name, "log"))

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._scratch.cleanup()


class _MemoryKafka(_Logged):
    def start(self) -> None:
        super().start()
        self.address = self.log.read_text().rpartition(" is the broker")[0].split()[-1]


def apache_kafka(
    directory: Path, *, sasl: Sasl | None = None, properties: Mapping[str, object] | None = None
) -> ApacheKafka:
    """One Apache Kafka broker with its data in `directory`. `properties` override its settings."""
    jvm = [java(), "-Xmx512m", "-XX:+UseSerialGC", "-cp", f"{kafka_jars()}/*"]
    listeners = {name: f"{LOOPBACK}:{free_port()}" for name in ["PLAINTEXT", "CONTROLLER"]}
    directory.mkdir(parents=True, exist_ok=True)
    if sasl:
        listeners["SASL_SSL"] = f"{LOOPBACK}:{free_port()}"
    secure = _sasl_properties(directory, sasl) if sasl else {}
    settings = {**_broker_properties(directory, listeners), **secure, **(properties or {})}
    file = _write_properties(directory / "server.properties", settings)
    jvm.append(f"-Dlog4j2.configurationFile={_write_properties(directory / 'log4j2.properties', _LOGGING)}")

    formatting = ["kafka.tools.StorageTool", "format", "--standalone", "-g", "-t", "c2xhdGV3aXNlLWxvY2FsIQ"]
    result = subprocess.run(
        [*jvm, "-XX:TieredStopAtLevel=1", *formatting, "-c", file], capture_output=True, text=True
    )
    if result.returncode:
        raise SlatewiseError(f"Apache Kafka could not format {directory}: {result.stdout}{result.stderr}")
    broker = ApacheKafka(
        "Apache Kafka",
        [*jvm, "kafka.Kafka", file],
        address=listeners["PLAINTEXT"],
        ready="Kafka Server started",
        log=directory / "kafka.log",
    )
    broker.secure_address = listeners.get("SASL_SSL")
    return broker


def memory_kafka() -> Service:
    """librdkafka's in-memory cluster. It picks its own port, so a restart loses both address and records."""
    command = [sys.executable, "-c", _MEMORY_BROKER]
    return _MemoryKafka("the in-memory broker", command, address="", ready=" is the broker")


def redis(directory: Path, *, certificate: Certificate | None = None, password: str | None = None) -> Service:
    """Redis, on TLS alone if given a certificate. It keeps its data across `stop`, but not across `kill`."""
    server, port = program("redis-server"), free_port()
    # It saves on shutdown only if it has a save point; this one never comes.
    lines = [f"bind {LOOPBACK}", f'dir "{directory}"', "save 31536000 1"]
    if certificate:
        lines += ["port 0", f"tls-port {port}", "tls-auth-clients no"]
        lines += [f'tls-cert-file "{certificate.cert_file}"', f'tls-key-file "{certificate.key_file}"']
    else:
        lines.append(f"port {port}")
    if password:
        lines.append(f'requirepass "{password}"')
    directory.mkdir(parents=True, exist_ok=True)
    file = directory / "redis.conf"
    file.write_text("\n".join(lines) + "\n")
    address, log = f"{LOOPBACK}:{port}", directory / "redis.log"
    return Service("Redis", [server, file], address=address, ready="Ready to accept connections", log=log)


def model_server(models: Path | str, name: str, *, certificate: Certificate | None = None) -> Service:
    """`slatewise serve-models` on the numbered versions in `models`. It is up once it has loaded them."""
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "slatewise",
        "serve-models",
        str(models),
        "--name",
        name,
        "--port",
        str(port),
    ]
    if certificate:
        command += ["--cert-file", str(certificate.cert_file), "--key-file", str(certificate.key_file)]
    address = f"{LOOPBACK}:{port}"
    return _Logged("the model server", command, address=address, ready=f"on {address}")


_LOGGING = {
    "appender.out.type": "Console",
    "appender.out.name": "out",
    "appender.out.layout.type": "PatternLayout",
    "appender.out.layout.pattern": "%d %p %c %m%n",
    "rootLogger": "WARN, out",
    "logger.start.name": "kafka.server.KafkaRaftServer",
    "logger.start.level": "INFO",
}


def _broker_properties(directory: Path, listeners: dict[str, str]) -> dict[str, object]:
    urls = ",".join(f"{name}://{address}" for name, address in listeners.items())
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.bootstrap.servers": listeners["CONTROLLER"],
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "listeners": urls,
        "advertised.listeners": urls,
        "log.dirs": directory / "data",
        "num.partitions": 4,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "log.cleaner.dedupe.buffer.size": 8 << 20,
    }


def _sasl_properties(directory: Path, sasl: Sasl) -> dict[str, object]:
    keystore = directory / "keystore.pem"
    keystore.write_bytes(sasl.certificate.key_file.read_bytes() + sasl.certificate.cert_file.read_bytes())
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    login = f'{module} required user_{sasl.username}="{sasl.password}";'
    return {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
    }


def _write_properties(file: Path, properties: Mapping[str, object]) -> str:
    file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    return str(file)
