"""A copy of the trained workspace on given services, with worker processes that a test can start and kill."""

import json
import os
import subprocess
import sys
import time
import tomllib
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import tomli_w
from kafka import KafkaAdminClient
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from slatewise.events.types import Interaction, Reranked
from slatewise.features.store import Store
from slatewise.sandbox.stack import worker
from slatewise.streams.cluster import connect
from tests.streams.wire import Wire, eventually, own_names

WINDOW = 4


def allowed(seconds):
    """A limit that holds as stated on a quiet machine, and stretches when processes queue for a core."""
    return seconds * max(1, 1.5 * os.getloadavg()[0] / len(os.sched_getaffinity(0)))


def configure(directory, **sections):
    """Change some keys of a workspace's settings."""
    path = directory / "slatewise.toml"
    settings = tomllib.loads(path.read_text())
    path.write_text(tomli_w.dumps(settings | {k: settings.get(k, {}) | v for k, v in sections.items()}))


def slatewise(directory, *arguments, **environment):
    command = [sys.executable, "-m", "slatewise", *map(str, arguments)]
    return subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True
    )


def get(address, path):
    with urlopen(f"http://{address}{path}", timeout=30) as reply:
        return reply.read().decode()


def metric(address, name, **labels):
    """The sum of a worker's samples that have this name and these labels."""
    samples = (
        s for family in text_string_to_metric_families(get(address, "/metrics")) for s in family.samples
    )
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


class Site(Wire):
    """`workspace` is a copy of `trained`, `kafka` holds settings, and `redis` and `models` are addresses."""

    def __init__(self, workspace, *, kafka, redis, models, **sections):
        group, topics = own_names()
        self.directory, self.shop = workspace.directory, workspace.shop()
        configure(
            self.directory,
            kafka={"group": group, "partitions": 4, "session_timeout": 6, **kafka},
            topics=topics,
            features={"redis": redis},
            model={"server": models},
            join={"window": WINDOW},
            prfm={"checkpoint_interval": 1},
        )
        configure(self.directory, **sections)
        settings = workspace.settings
        # In one partition feedback has one order, so a test can work out the weights that it must lead to.
        with KafkaAdminClient(**connect(settings.kafka).blocking_options) as admin:
            admin.create_topics({settings.topics.feedback: {"num_partitions": 1}}, wait_for_metadata=True)
        super().__init__(settings)
        self.store = Store(settings.features)
        self.store.update_catalog(self.shop.catalog())
        self.workers = {"rerank": [], "join": [], "learn": []}

    def close(self):
        for service in self.all_workers():
            service.kill()
        super().close()

    def all_workers(self):
        return [service for services in self.workers.values() for service in services]

    def start(self, *roles):
        """Start a worker for each role, and any that has been stopped, and wait until they are ready."""
        for role in roles:
            log = self.directory / f"{role}-{len(self.workers[role])}.log"
            self.workers[role].append(worker(role, self.directory, log, {}))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda service: service.start(), self.all_workers()))

    def log_lines(self):
        return [json.loads(line) for each in self.all_workers() for line in each.log.read_text().splitlines()]

    def total(self, role, name, **labels):
        return sum(metric(service.address, name, **labels) for service in self.workers[role])

    def requests(self, count, **changes):
        """The shop's next requests, dated now."""
        changes = {"time": time.time(), **changes}
        return [replace(each, request_id=uuid.uuid4().hex, **changes) for each in self.shop.requests(count)]

    def answers(self, requests):
        """The first answer to each of these requests, once all have one."""

        def found():
            first = {answer.request_id: answer for answer in reversed(self.events("reranked", Reranked))}
            return all(each.request_id in first for each in requests) and [
                first[r.request_id] for r in requests
            ]

        return eventually(found, what="every request to be answered")

    def ask(self, requests):
        self.send(*requests)
        return self.answers(requests)

    def settle(self):
        """Wait until every request so far has been joined, learned from and checkpointed."""
        self.wait_for_commit("rerank", "candidates")
        listed = {record.key for record in self.records("served")}
        eventually(
            lambda: listed <= {record.key for record in self.records("feedback")}, what="windows to close"
        )
        for stage, topic in [("features", "activity"), ("learn", "activity"), ("learn", "feedback")]:
            self.wait_for_commit(stage, topic)


def reaction(event, kind, *item_ids):
    """An interaction with a request or its list, a moment after it."""
    return Interaction(request_id=event.request_id, type=kind, item_ids=list(item_ids), time=event.time + 0.5)
