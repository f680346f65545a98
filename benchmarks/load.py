"""Sends requests on a fixed schedule, plays the app's part, and measures latency and each process's CPU."""

import threading
import time
import uuid
from dataclasses import dataclass

import msgspec
import numpy as np
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from slatewise.events.codec import Codec
from slatewise.events.types import EXPOSURE, Interaction, Reranked

_PATIENCE = 120


@dataclass
class Measured:
    latencies: np.ndarray  # from when each request was due to be sent, so that a stall shows
    failed: int  # degraded, or never answered
    seconds: float
    cpu: dict[str, float]  # seconds a list

    @classmethod
    def pooled(cls, parts):
        """Runs of equal length, as one."""
        cpu = {name: float(np.mean([part.cpu[name] for part in parts])) for name in parts[0].cpu}
        latencies = np.concatenate([part.latencies for part in parts])
        return cls(latencies, sum(part.failed for part in parts), sum(part.seconds for part in parts), cpu)

    def summary(self):
        p50, p99 = (np.quantile(self.latencies, [0.5, 0.99]) * 1e3).tolist()
        return {
            "lists": len(self.latencies),
            "per_second": round(len(self.latencies) / float(self.seconds), 1),
            "failed": self.failed,
            "p50_ms": round(p50, 1),
            "p99_ms": round(p99, 1),
            "cpu_us": {name: round(seconds * 1e6) for name, seconds in self.cpu.items()},
        }


def cpu_of(services):
    return {
        name: sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in group)
        for name, group in services.items()
    }


def drive(settings, requests, rate, services, *, react=True, midway=None):
    """`services` are lists of processes, by name. `midway` is called once, when half are sent."""
    codec, run, topics = Codec(settings.kafka.encoding), uuid.uuid4().hex[:8], settings.topics
    connection = {"bootstrap.servers": settings.kafka.brokers, "socket.nagle.disable": True}
    producer = Producer(
        connection | {"linger.ms": 0 if rate < 500 else 5, "delivery.report.only.error": True}
    )
    consumer = Consumer(connection | {"group.id": run, "enable.auto.commit": False, "fetch.wait.max.ms": 50})
    partitions = [TopicPartition(topics.reranked, at) for at in range(settings.kafka.partitions)]
    consumer.assign(
        [TopicPartition(p.topic, p.partition, consumer.get_watermark_offsets(p)[1]) for p in partitions]
    )
    for topic in (topics.candidates, topics.interactions):
        producer.list_topics(topic, timeout=10)
    now = time.time()
    records = [
        codec.encode(msgspec.structs.replace(request, request_id=f"{run}-{at}", time=now + at / rate))
        for at, request in enumerate(requests)
    ]
    before, start = cpu_of(services), time.perf_counter() + 0.3
    due, answered = start + np.arange(len(records)) / rate, np.full(len(records), np.nan)

    def send():
        for at, record in enumerate(records):
            if (wait := due[at] - time.perf_counter()) > 0:
                time.sleep(wait)
            producer.produce(topics.candidates, record, partition=at % len(partitions))
            if midway and at == len(records) // 2:
                threading.Thread(target=midway).start()

    sender, rng, degraded, left = threading.Thread(target=send), np.random.default_rng(0), 0, len(records)
    sender.start()
    while left and time.perf_counter() < due[-1] + _PATIENCE:
        if (message := consumer.poll(0.1)) is None or message.error():
            continue
        arrived, answer = time.perf_counter(), codec.decode(Reranked, message.value(), now)
        prefix, _, number = answer.request_id.partition("-")
        if prefix == run and np.isnan(answered[int(number)]):
            answered[int(number)], left, degraded = arrived, left - 1, degraded + bool(answer.degraded)
            for interaction in _reactions(answer, rng) if react else ():
                producer.produce(topics.interactions, codec.encode(interaction))
    after = cpu_of(services)
    sender.join()
    producer.flush()
    consumer.close()
    cpu = {name: (after[name] - before[name]) / len(records) for name in after}
    return Measured((answered - due)[~np.isnan(answered)], degraded + left, np.nanmax(answered) - start, cpu)


def _reactions(answer, rng):
    seen = answer.item_ids[: rng.geometric(0.15)]
    shown = {"request_id": answer.request_id, "time": answer.time}
    clicks = [Interaction(type="click", item_ids=[item], **shown) for item in seen if rng.random() < 0.15]
    return [Interaction(type=EXPOSURE, item_ids=seen, **shown), *clicks]
