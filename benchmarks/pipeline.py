"""The plain pipeline and Slatewise side by side, on Apache Kafka, Redis and the model server."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
import psutil
from rich.console import Console
from rich.table import Table

from benchmarks.kernels import lightgbm_seconds
from benchmarks.load import Measured, cpu_of, drive
from benchmarks.workspaces import command, with_keys, write_log
from slatewise.features.store import Store
from slatewise.features.workspace import init_workspace
from slatewise.sandbox import services
from slatewise.sandbox.process import Service
from slatewise.sandbox.simulator import Shop, ShopConfig
from slatewise.sandbox.stack import worker
from slatewise.scoring.versions import Versions
from slatewise.streams.admin import create_topics
from slatewise.streams.cluster import connect

STANDARD = ShopConfig(items=100_000, users=100_000, candidates=100, zipf=1.0, features=13, rate=200)
COLD = ShopConfig(items=1_000_000, users=100_000, candidates=100, zipf=0, features=13)
FLAT_OUT = 4000  # requests a second: more than the machine can take, so that batches are full
FLAT_OUT_LISTS, PLAIN_LISTS = 30_000, 1000
SERVING = ("rerank", "models", "redis")
PLOT = Path(__file__).parent / "results" / "latency.png"


def run():
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        bench = Bench(Path(directory), stack)
        figures = {"lightgbm_us": round(lightgbm_seconds() * 1e6), "plain": bench.plain()}
        figures["slatewise"] = bench.slatewise(figures["plain"])
        figures |= {"replay_us": bench.replay(), "cold": bench.cold()}
    figures["targets"] = targets(figures)
    table = Table("Measure", "Measured", "Must reach", "Goal")
    for name, row in figures["targets"].items():
        table.add_row(name, *map(str, row))
    Console(stderr=True).print(table)
    plot(figures)
    return figures


class Bench:
    def __init__(self, directory, stack):
        self.directory, self.stack, self.shop = directory, stack, Shop(STANDARD, seed=11)
        kafka = stack.enter_context(services.apache_kafka(directory / "kafka"))
        self.redis = stack.enter_context(services.redis(directory / "redis"))
        self.log = write_log(directory / "log.jsonl", self.shop.catalog(), self.shop.log(30_000))
        overrides = {"features": {"redis": self.redis.address}, "kafka": {"brokers": kafka.address}}
        settings = init_workspace(directory, [self.log], overrides)
        command(directory, "train", self.log)
        self.models = stack.enter_context(
            services.model_server(directory / "models" / "slatewise", "slatewise")
        )
        self.settings = with_keys(settings, "model", server=self.models.address)
        self.environment = {"SLATEWISE_MODEL__SERVER": self.models.address}
        create_topics(self.settings, connect(self.settings.kafka))

    def replay(self):
        """CPU for each further list, from two runs of the whole command, report included."""
        lengths, shop = (1000, 41_000), Shop(STANDARD, seed=11)
        events = list(shop.log(lengths[1]))
        cpu = []
        for length in lengths:
            log = write_log(self.directory / "replay.jsonl", events[: len(events) * length // lengths[1]])
            cpu.append(command(self.directory, "replay", log, "--from", STANDARD.start)["cpu_s"])
        return round((cpu[1] - cpu[0]) / (lengths[1] - lengths[0]) * 1e6)

    def plain(self):
        names = {"candidates": "plain-candidates", "reranked": "plain-reranked"}
        settings = with_keys(self.settings, "topics", **names)
        create_topics(settings, connect(settings.kafka))
        environment = self.environment | {
            f"SLATEWISE_TOPICS__{key.upper()}": name for key, name in names.items()
        }
        line = [sys.executable, "-m", "benchmarks.plain", self.directory]
        log = self.directory / "plain.log"
        plain = Service("plain", line, address="", ready="is ready", log=log, environment=environment)
        self.plain_worker = self.stack.enter_context(plain)
        self.measure_plain = partial(
            self.measure, workers={"rerank": [plain]}, settings=settings, react=False
        )
        self.measure_plain(50, FLAT_OUT)
        self.plain_before = self.measure_plain(PLAIN_LISTS, FLAT_OUT)
        flat_out = self.plain_before.summary()
        top = flat_out["per_second"]
        curve = [self.measure_plain(round(10 * r * top), r * top).summary() for r in (0.15, 0.75)]
        return {"flat_out": flat_out, "curve": curve}

    def in_turns(self, rate, workers):
        """Both pipelines at one rate. The host's speed wanders, so they take short turns."""
        count = round(6 * rate)
        turns = [(self.measure_plain(count, rate), self.measure(count, rate, workers)) for _ in range(8)]
        self.plain_worker.stop()
        return [Measured.pooled(side).summary() for side in zip(*turns, strict=True)]

    def slatewise(self, plain):
        """Also completes `plain`, whose cost is measured before and after ours."""
        self.start("rerank")[0].stop()  # so that the timed start finds its kernels compiled
        started = time.perf_counter()
        [rerank] = self.start("rerank")
        figures = {"ready_s": round(time.perf_counter() - started, 1)}
        join, learn = self.start("join", "learn")
        workers = {"rerank": [rerank], "join": [join], "learn": [learn]}

        def flat_out(**more):
            """Measured after as many again, with no pause between, so that the caches are warm."""
            self.measure(FLAT_OUT_LISTS, FLAT_OUT, workers | more)
            return self.measure(FLAT_OUT_LISTS, FLAT_OUT, workers | more).summary()

        before, figures["flat_out"] = cpu_of(workers), flat_out()
        self.settle(workers)  # the last windows close, and are learned from
        after = cpu_of(workers)
        for name in ("join", "learn"):
            figures["flat_out"]["cpu_us"][name] = round(
                (after[name] - before[name]) / FLAT_OUT_LISTS / 2 * 1e6
            )
        plain_after = self.measure_plain(PLAIN_LISTS, FLAT_OUT)
        plain["flat_out"] = Measured.pooled([self.plain_before, plain_after]).summary()
        top = plain["flat_out"]["per_second"]
        theirs, ours = self.in_turns(top / 2, workers)
        plain["curve"].insert(1, theirs)
        faster = [self.measure(round(5 * r * top), r * top, workers).summary() for r in (3, 10, 20)]
        figures["curve"] = [ours, *faster]
        versions, first = Versions(self.settings.model), self.directory / "models" / "slatewise" / "1"
        swap = self.measure(
            round(120 * top), 10 * top, workers, midway=lambda: versions.add(first, promote=True)
        ).summary()
        figures["swap"] = swap | {"swapped": "model version 2 is in service" in rerank.log.read_text()}
        four = [rerank, *self.start("rerank", "rerank", "rerank")]
        figures["four_workers"] = flat_out(rerank=four)
        for service in (*four, join, learn):
            service.stop()
        return figures

    def cold(self):
        """A million items, with no skew. Each is asked for once: each look-up misses, and the cache fills."""
        shop, store = Shop(COLD, seed=11), Store(self.settings.features)
        catalog = iter(shop.catalog()[STANDARD.items : COLD.items])
        while chunk := list(islice(catalog, 5000)):
            store.update_catalog(chunk)
        requests = shop.requests(COLD.items // COLD.candidates)
        for at, request in enumerate(requests):
            requests[at] = msgspec.structs.replace(
                request, item_ids=[f"i{n}" for n in range(at, COLD.items, len(requests))]
            )
        [rerank] = self.start("rerank")
        summary = drive(
            self.settings, requests, FLAT_OUT, self.counted({"rerank": [rerank]}), react=False
        ).summary()
        return summary | {"rerank_mb": psutil.Process(rerank.pid).memory_info().rss >> 20}

    def start(self, *roles):
        logs = [self.directory / f"{role}-{time.monotonic_ns()}.log" for role in roles]
        started = [
            worker(role, self.directory, log, self.environment) for role, log in zip(roles, logs, strict=True)
        ]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self.stack.enter_context, started))

    def settle(self, workers):
        """Wait out the join's window, then until the workers are idle."""
        time.sleep(self.settings.join.window + 3)
        spent = 0
        while (now := sum(cpu_of(workers).values())) > spent + 0.25:
            spent = now
            time.sleep(1)

    def counted(self, workers):
        return workers | {"models": [self.models], "redis": [self.redis]}

    def measure(self, count, rate, workers, settings=None, **options):
        requests = self.shop.requests(count)
        measured = drive(settings or self.settings, requests, rate, self.counted(workers), **options)
        print(measured.summary(), file=sys.stderr, flush=True)
        return measured


def targets(figures):
    """Each measure's (measured, must reach, goal)."""
    plain, ours = figures["plain"], figures["slatewise"]

    def cost(summary, names=SERVING):
        """A degraded answer is a failure, not a fast list."""
        return float("nan") if summary["failed"] else sum(summary["cpu_us"][name] for name in names)

    base, live, held = cost(plain["flat_out"]), cost(ours["flat_out"]), plain["curve"][1]
    rows = {
        "Lists per CPU second, against the plain pipeline": (base / live, 40, 100),
        "Rerank worker's CPU, against LightGBM's": (
            cost(ours["flat_out"], ["rerank"]) / figures["lightgbm_us"],
            0.5,
            0.25,
        ),
        "p50 at half the plain top rate, against plain": (
            ours["curve"][0]["p50_ms"] / held["p50_ms"],
            0.25,
            0.125,
        ),
        "p99 at half the plain top rate, against plain": (
            ours["curve"][0]["p99_ms"] / held["p99_ms"],
            0.25,
            0.125,
        ),
        "p99 ms at 10 times that top rate, across a swap": (
            ours["swap"]["p99_ms"],
            "-",
            plain["curve"][0]["p50_ms"],
        ),
        "Requests failed across the swap": (ours["swap"]["failed"], 0, 0),
        "Lists per CPU second with a useless cache": (base / cost(figures["cold"]), 5, 15),
        "Lists per CPU second in replay, against live": (live / figures["replay_us"], 1, 2),
        "Join and learn CPU, against the plain pipeline's": (
            cost(ours["flat_out"], ["join", "learn"]) / base,
            0.05,
            "-",
        ),
        "CPU with four rerank workers, against one": (cost(ours["four_workers"]) / live, 1.15, "-"),
        "Rerank worker's MB with a million cached items": (figures["cold"]["rerank_mb"], 1000, "-"),
        "Seconds until a rerank worker is ready": (ours["ready_s"], 10, "-"),
    }
    return {name: [round(measured, 3), *limits] for name, (measured, *limits) in rows.items()}


def plot(figures):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, label, colour in (
        ("plain", "Plain pipeline", "#b45309"),
        ("slatewise", "Slatewise", "#1d4ed8"),
    ):
        curve = figures[name]["curve"]
        for key, line in (("p50", "o-"), ("p99", "s--")):
            points = [point["per_second"] for point in curve], [point[f"{key}_ms"] for point in curve]
            axes.loglog(*points, line, color=colour, markersize=4, label=f"{label}, {key}")
    axes.set(xlabel="Requests a second", ylabel="Kafka to Kafka (ms)")
    axes.grid(which="both", alpha=0.2)
    axes.legend(frameon=False, ncols=2, loc="best")
    figure.savefig(PLOT, dpi=110)
