"""Kafka, Redis and the model server in containers, as deploy/compose.yaml sets them up.

With no Docker engine the same fixture gives local processes.
"""

import os
from contextlib import ExitStack, closing
from types import SimpleNamespace

import docker
import pytest
from testcontainers.core.container import DockerContainer

from slatewise.sandbox import services
from slatewise.sandbox.process import LOOPBACK, free_port
from slatewise.scoring.client import ModelClient
from slatewise.settings import Model
from tests.deploy.files import DEPLOY, compose_service
from tests.needs import installed, need
from tests.streams.wire import eventually


@pytest.fixture(scope="module")
def backends(request, tmp_path_factory):
    """`.kafka` and `.redis` are addresses. `.serve(versions, name)` starts a model server, and gives its."""
    with ExitStack() as stack:
        if _engine_answers():
            yield _in_containers(stack, tmp_path_factory)
            return
        if os.environ.get("CI") == "true":
            pytest.fail("no Docker engine answers")

        def serve(versions, name):
            return stack.enter_context(services.model_server(versions, name)).address

        with installed():
            redis = stack.enter_context(services.redis(tmp_path_factory.mktemp("redis")))
        yield SimpleNamespace(
            kafka=request.getfixturevalue("kafka").address, redis=redis.address, serve=serve
        )


def _engine_answers():
    try:
        with closing(docker.from_env()) as engine:
            return engine.ping()
    except docker.errors.DockerException:
        return False


def _in_containers(stack, tmp_path_factory):
    def start(name, port, host_port, volumes=(), **environment):
        service = compose_service(name)
        container = DockerContainer(service["image"], command=service.get("command"), volumes=list(volumes))
        container.with_envs(**service.get("environment", {}) | environment)
        container.ports[f"{port}/tcp"] = (LOOPBACK, host_port)  # `with_bind_ports` takes every interface
        try:
            return stack.enter_context(container)
        except docker.errors.APIError as error:
            return need(False, f"{service['image']} cannot be run: {error}")

    def wait(container, condition):
        def logs():
            return b"".join(container.get_logs()).decode(errors="replace")

        def up():
            container.reload()
            assert container.status != "exited", logs()[-3000:]
            return condition(logs())

        eventually(up, seconds=180, what=container.image)

    def serve(versions, name):
        port, config = free_port(), tmp_path_factory.mktemp("serving")
        (config / "models.config").write_text(
            (DEPLOY / "serving/models.config").read_text().replace("slatewise", name)
        )
        volumes = [(str(versions), f"/models/{name}", "ro"), (str(config), "/etc/serving", "ro")]
        container = start("serving", 8500, port, volumes)
        with closing(ModelClient(Model(name=name, server=f"{LOOPBACK}:{port}"))) as client:
            wait(container, lambda _: client.available())
        return f"{LOOPBACK}:{port}"

    # A broker tells clients where to find it, so its port on the host is chosen before it starts.
    kafka, redis = free_port(), free_port()
    listeners = f"HOST://{LOOPBACK}:{kafka},INTERNAL://localhost:19092"
    broker = start("kafka", 9092, kafka, KAFKA_ADVERTISED_LISTENERS=listeners, KAFKA_HEAP_OPTS="-Xmx512m")
    wait(start("redis", 6379, redis), lambda logs: "Ready to accept connections" in logs)
    wait(broker, lambda logs: "Kafka Server started" in logs)
    return SimpleNamespace(kafka=f"{LOOPBACK}:{kafka}", redis=f"{LOOPBACK}:{redis}", serve=serve)
