"""The whole system on one machine: the three workers, and a stand-in for each service that is not set."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from slatewise.errors import SlatewiseError
from slatewise.sandbox.process import LOOPBACK, Service, free_port
from slatewise.sandbox.services import memory_kafka, model_server
from slatewise.settings import Settings, load_settings

ROLES = ("rerank", "join", "learn")
STATE = Path(".slatewise")
UP_FILE = STATE / "up.json"


@dataclass(frozen=True)
class Stack:
    settings: Settings
    """The workspace's, pointed at the running services."""
    services: dict[str, Service]
    """By name: the roles, and `kafka` and `models` if they were started here."""

    def check(self) -> None:
        """Raise if any of the processes has ended."""
        for service in self.services.values():
            if (status := service.exit_status()) is not None:
                last_lines = "\n".join(service.log.read_text(errors="replace").splitlines()[-3:])
                raise SlatewiseError(
                    f"{service.name} ended with status {status}. Its log ends:\n{last_lines}"
                )


def worker(role: str, workspace: Path, log: Path, environment: Mapping[str, str]) -> Service:
    """`slatewise worker ROLE`. Its address is that of its probes and metrics; it is up once it is ready."""
    port = free_port()
    return Service(
        f"the {role} worker",
        [sys.executable, "-m", "slatewise", "worker", role, "--workspace", workspace],
        address=f"{LOOPBACK}:{port}",
        ready='"message": "ready"',
        log=log,
        environment={**environment, "SLATEWISE_HTTP__HOST": LOOPBACK, "SLATEWISE_HTTP__PORT": str(port)},
    )


@contextmanager
def running_stack(workspace: Path) -> Iterator[Stack]:
    """Start everything, wait until it is ready, and on leaving stop it in good order."""
    from slatewise.streams.admin import create_topics
    from slatewise.streams.cluster import connect

    workspace = workspace.resolve()
    settings = load_settings(workspace)
    if _running(workspace):
        raise SlatewiseError(f"`slatewise up` is already running here: see {UP_FILE}")
    if "://" in settings.model.uri and not settings.model.server:
        raise SlatewiseError("the local model server cannot read model.uri's object store: set model.server")
    services: dict[str, Service] = {}
    with ThreadPoolExecutor(8) as pool, ExitStack() as stop:
        if not settings.kafka.brokers:
            services["kafka"] = stop.enter_context(memory_kafka())
            settings.kafka.brokers = services["kafka"].address
        create_topics(settings, connect(settings.kafka))
        if not settings.model.server:
            services["models"] = model_server(
                Path(settings.model.uri, settings.model.name), settings.model.name
            )
            stop.push(services["models"])
            settings.model.server = services["models"].address
        addresses = {"kafka": settings.kafka.brokers, "models": settings.model.server}
        environment = {
            "SLATEWISE_KAFKA__BROKERS": addresses["kafka"],
            "SLATEWISE_MODEL__SERVER": addresses["models"],
        }
        for role in ROLES:
            log = workspace / STATE / f"{role}.log"
            log.unlink(missing_ok=True)
            services[role] = worker(role, workspace, log, environment)
        stop.callback(lambda: list(pool.map(Service.stop, [services[role] for role in ROLES])))

        starting = [pool.submit(services[role].start) for role in ("join", "learn")]
        for name in ("models", "rerank"):
            if name in services:
                services[name].start()
        for start in starting:
            start.result()

        stop.callback((workspace / UP_FILE).unlink, missing_ok=True)
        _announce(workspace, addresses, services)
        yield Stack(settings, services)


def with_running_services(settings: Settings, workspace: Path) -> Settings:
    """The settings, pointed at the broker and model server of a `slatewise up` that runs in the workspace."""
    if running := _running(workspace):
        settings = settings.model_copy(deep=True)
        settings.kafka.brokers, settings.model.server = running["kafka"], running["models"]
    return settings


def _announce(workspace: Path, addresses: dict[str, str], services: dict[str, Service]) -> None:
    http = {role: services[role].address for role in ROLES}
    pids = {name: service.pid for name, service in services.items()} | {"up": os.getpid()}
    draft = (workspace / UP_FILE).with_suffix(".draft")
    draft.write_text(
        json.dumps({**addresses, "http": http, "pids": pids, "workspace": str(workspace)}) + "\n"
    )
    draft.replace(workspace / UP_FILE)


def _running(workspace: Path) -> dict[str, str] | None:
    """An `up` that was killed leaves its file behind, and a copy of a workspace has the original's."""
    try:
        running = json.loads((workspace / UP_FILE).read_text())
        for pid in running["pids"].values():
            os.kill(pid, 0)
        return running if workspace.samefile(running["workspace"]) else None
    except (FileNotFoundError, ProcessLookupError, PermissionError, ValueError, KeyError):
        return None
