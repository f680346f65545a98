"""The soak run: requests and feedback on Apache Kafka, Redis and the model server, while things break.

Traffic is simulated. `auditor` accounts for every id. That no list was learned from twice is shown by the
weights: they must equal, bit for bit, those of a learner that is given each request's feedback just once.
The first rerank and join workers are never killed, so that their memory tells of the whole run.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
import psutil
from confluent_kafka import Producer
from kafka import KafkaAdminClient

from benchmarks import auditor
from slatewise.events.codec import Codec
from slatewise.events.log import Log, log_line
from slatewise.events.types import Feedback
from slatewise.features.workspace import init_workspace
from slatewise.learning.checkpoint import Checkpoints
from slatewise.sandbox import services
from slatewise.sandbox.process import Service
from slatewise.sandbox.simulator import Shop, ShopConfig
from slatewise.sandbox.stack import worker
from slatewise.scoring.versions import Versions
from slatewise.streams.admin import create_topics
from slatewise.streams.blocking import open_consumer, partitions_of
from slatewise.streams.cluster import connect

SHOP = ShopConfig(items=500, users=5000, candidates=8, list_size=4)
WINDOW = 5
BACKLOG = 50_000
"""The most requests that wait. The run begins with up to this many already in the topic."""
FAULTS = ("kill rerank", "kill join", "kill learn", "pause redis", "pause models")
FAULTS += ("add or stop rerank", "add or stop join", "kill models", "swap model", "restart broker")


class Soak:
    def __init__(self, directory: Path, stack: ExitStack, seed: int) -> None:
        from slatewise_models.training import train

        self.directory, self.stack, self.random = directory, stack, random.Random(seed)
        self.kafka = stack.enter_context(services.apache_kafka(directory / "kafka"))
        self.redis = stack.enter_context(services.redis(directory / "redis"))
        self.models = services.model_server(directory / "models" / "slatewise", "slatewise")
        shop, log = Shop(SHOP, seed), directory / "shop.jsonl"
        log.write_bytes(b"".join(map(log_line, [*shop.catalog(), *shop.log(4000)])))
        overrides = {
            "kafka": {"brokers": self.kafka.address, "session_timeout": 6},
            "features": {"redis": self.redis.address},
            "model": {"server": self.models.address},
            "join": {"window": WINDOW, "patience": 240},
            # Caps that the first half of a million requests reaches, so that the second shows any leak.
            "prfm": {"checkpoint_interval": 5, "remembered_lists": 300_000, "capacity": 32_768},
        }
        self.settings = init_workspace(directory, [log], overrides)
        with Log([log], self.settings.table) as events:
            train(self.settings, events, seed=seed)
        stack.enter_context(self.models)
        self.cluster = connect(self.settings.kafka)
        with KafkaAdminClient(**self.cluster.blocking_options) as admin:
            # One partition gives feedback one order, and so the weights one right value.
            admin.create_topics({"feedback": {"num_partitions": 1}}, wait_for_metadata=True)
        create_topics(self.settings, self.cluster)
        self.producer = Producer({"bootstrap.servers": self.kafka.address, "linger.ms": 20, "log_level": 0})
        self.workers: dict[str, list[Service]] = defaultdict(list)
        self.sent = self.exits = 0
        self.memory: list[tuple[int, dict[str, int]]] = []

    def send(self, count: int) -> None:
        """Requests with their reactions: some early, repeated, late, stray or broken."""
        draw, now = self.random.random, round(time.time(), 3)
        for number in range(self.sent, self.sent + count):
            items = [f"i{item}" for item in self.random.sample(range(SHOP.items), SHOP.candidates)]
            user = f"u{self.random.randrange(SHOP.users)}" if draw() < 0.9 else f"new{number}"
            head = {"request_id": f"r{number}", "user_id": user, "time": now}
            request = ("candidates", head | {"item_ids": items, "list_size": SHOP.list_size})
            delay = 3600 if draw() < 0.02 else 1
            click = ("interactions", head | {"type": "click", "item_ids": items[:1], "time": now + delay})
            events = [request, ("interactions", head | {"type": "exposure", "item_ids": items[2:]})]
            if draw() < 0.5:
                events.insert(0 if draw() < 0.2 else 2, click)
            events += [event for event in events if draw() < 0.01]
            for topic, event in events:
                self._produce(topic, json.dumps(event), user)
            if number % 5000 == 0:
                self._produce("candidates", '{"request_id": "cut', user)
        self.sent += count

    def _produce(self, topic: str, value: str, key: str) -> None:
        while len(self.producer) > 90_000:
            self.producer.poll(0.1)
        self.producer.produce(topic, value, key)

    def add(self, role: str) -> Service:
        service = worker(role, self.directory, self.directory / f"{role}-{len(self.workers[role])}.log", {})
        self.workers[role].append(service)
        self.stack.push(service)
        return service

    def supervise(self) -> None:
        """Start the workers that are not running, as Kubernetes would."""
        everyone = [service for services in self.workers.values() for service in services]
        for service in everyone:
            if service.exit_status() is not None:
                self.exits += 1
                service.kill()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(Service.start, everyone))

    def inflict(self, fault: str, seconds: float) -> None:
        match fault.split():
            case ["kill", "models"] | ["restart", "broker"]:
                service = self.models if "models" in fault else self.kafka
                # A lone broker has no replica to hold what it had confirmed, so it is not killed.
                service.kill() if service is self.models else service.stop()
                service.start()
            case ["kill", role]:
                if role != "learn" and len(self.workers[role]) == 1:
                    self.add(role).start()
                    time.sleep(seconds)
                self.workers[role][-1].kill()
            case ["pause", name]:
                getattr(self, name).pause()
                time.sleep(seconds)
                getattr(self, name).resume()
            case ["add", "or", "stop", role]:
                self.workers[role].pop().stop() if len(self.workers[role]) > 1 else self.add(role)
            case ["swap", "model"]:
                versions = Versions(self.settings.model)
                current = self.directory / "models" / "slatewise" / str(versions.current())
                versions.add(
                    shutil.copytree(current, self.directory / "next", dirs_exist_ok=True), promote=True
                )
        self.supervise()

    def lag(self, stage: str, topic: str) -> int:
        consumer = open_consumer(self.cluster, group_id=f"slatewise-{stage}")
        try:
            ends = consumer.end_offsets(partitions_of(consumer, topic))
            return sum(end - (consumer.committed(partition) or 0) for partition, end in ends.items())
        finally:
            consumer.close()

    def wait(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 600
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the workers are stuck after {self.sent:,} requests")
            self.supervise()
            time.sleep(0.5)

    def catch_up(self, stage: str, *topics: str) -> None:
        self.wait(lambda: not any(self.lag(stage, topic) for topic in topics))

    def drain(self) -> None:
        self.producer.flush()
        self.catch_up("rerank", "candidates")
        self.catch_up("route", "served", "interactions")
        closed_by = time.time() + WINDOW + self.settings.join.grace
        self.wait(lambda: all(_complete(service) > closed_by for service in self.workers["join"]))
        self.catch_up("features", "activity")
        self.catch_up("learn", "activity", "feedback")

    def note_memory(self) -> None:
        sizes = {
            role: psutil.Process(each[0].pid).memory_info().rss >> 20 for role, each in self.workers.items()
        }
        self.memory.append((self.sent, sizes))


def run(requests: int = 1_000_000, faults: int = 50, seed: int = 0, rate: int = 1500) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="slatewise-soak-") as directory, ExitStack() as stack:
        soak = Soak(Path(directory), stack, seed)
        checkpoints = Checkpoints(soak.settings)
        reference, _ = checkpoints.load()
        plan = [
            fault for _ in range(0, faults, len(FAULTS)) for fault in soak.random.sample(FAULTS, len(FAULTS))
        ]
        started = time.monotonic()
        soak.send(min(BACKLOG, requests // 10))
        for role in ("rerank", "rerank", "join", "join", "learn"):
            soak.add(role)
        soak.supervise()
        for done, fault in enumerate(plan[:faults]):
            print(f"{time.monotonic() - started:5.0f} s {soak.sent:>9,} requests  {fault}", file=sys.stderr)
            with ThreadPoolExecutor(1) as pool:
                harm = pool.submit(
                    _after, soak.random.uniform(0, 2), soak.inflict, fault, soak.random.uniform(1, 4)
                )
                _pace(soak, (requests - soak.sent) // (faults - done), rate)
                harm.result()
            soak.wait(lambda: soak.lag("rerank", "candidates") < BACKLOG)
            soak.note_memory()
        _pace(soak, requests - soak.sent, rate)
        soak.drain()
        seconds = time.monotonic() - started

        codec, batch = Codec("json"), []

        def learn(value: bytes) -> None:
            batch.append(codec.decode(Feedback, value, 0))
            if len(batch) == 2000:
                reference.learn(batch)
                batch.clear()

        found = auditor.audit(soak.kafka.address, WINDOW, learn)
        reference.learn(batch)
        live, _ = checkpoints.load()
        learned_once = np.array_equal(live.prfm.weights, reference.prfm.weights)
    return {
        "passed": learned_once
        and found["requests"] == requests
        and not any(map(found.get, auditor.MUST_BE_ZERO)),
        "seed": seed,
        "seconds": round(seconds),
        "faults": Counter(plan[:faults]),
        "workers_that_exited": soak.exits,
        "each_list_learned_once": learned_once,
        **found,
        "peak_megabytes_by_quarter": _peaks(soak.memory, requests),
    }


def _after(seconds: float, action: Callable[..., None], *arguments: Any) -> None:
    time.sleep(seconds)
    action(*arguments)


def _pace(soak: Soak, count: int, rate: int) -> None:
    started, step = time.monotonic(), max(1, rate // 20)
    for sent in range(0, count, step):
        time.sleep(max(0, started + sent / rate - time.monotonic()))
        soak.send(min(step, count - sent))
        soak.producer.poll(0)


def _complete(join: Service) -> float:
    with urlopen(f"http://{join.address}/metrics", timeout=30) as reply:
        name = b"slatewise_join_complete_timestamp_seconds "
        return next(float(line.removeprefix(name)) for line in reply if line.startswith(name))


def _peaks(memory: list[tuple[int, dict[str, int]]], requests: int) -> dict[str, list[int]]:
    peaks: dict[str, list[int]] = defaultdict(lambda: [0] * 4)
    for sent, sizes in memory:
        quarter = 4 * (sent - 1) // requests
        for role, size in sizes.items():
            peaks[role][quarter] = max(peaks[role][quarter], size)
    return peaks


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for option, default in {"requests": 1_000_000, "faults": 50, "seed": 0, "rate": 1500}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    result = run(**vars(parser.parse_args()))
    path = Path(__file__).parent / "results" / "soak.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(result, indent=2) + "\n")
    print(path.read_text())
    sys.exit(not result["passed"])
