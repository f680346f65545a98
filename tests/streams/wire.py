"""Topics of one test's own on a shared broker, and stages run on them in this process."""

import asyncio
import json
import threading
import time
import uuid
from contextlib import closing, contextmanager

from kafka import KafkaAdminClient, TopicPartition
from prometheus_client import REGISTRY

from slatewise.events.codec import Codec
from slatewise.events.types import FORMAT, Reranked, Served
from slatewise.settings import Kafka, Settings, Topics
from slatewise.streams.admin import create_topics, require_topics
from slatewise.streams.blocking import Writer, open_consumer, partitions_of
from slatewise.streams.cluster import connect
from slatewise.streams.transport import Broker, Pump


def eventually(condition, seconds=90, what=None):
    """The first true value of `condition`. The limit is far off, for the sake of a busy machine."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or condition}"
        time.sleep(0.1)
    return value


def own_names():
    """A group and topic names that no other test uses."""
    prefix = f"t{uuid.uuid4().hex[:8]}"
    return prefix, {name: f"{prefix}-{topic}" for name, topic in Topics()}


def own_settings(address, partitions=2, **sections):
    group, topics = own_names()
    kafka = Kafka(brokers=address, group=group, partitions=partitions, session_timeout=6)
    return Settings(kafka=kafka, topics=Topics(**topics), **sections)


def counted(name, **labels):
    return REGISTRY.get_sample_value(name, labels) or 0


class Wire:
    """Reads and writes the topics of some settings, each named by its key in `[topics]`."""

    def __init__(self, settings):
        self.settings, self.codec = settings, Codec(settings.kafka.encoding)
        self.cluster = connect(settings.kafka)
        create_topics(settings, self.cluster)
        self._open()

    def reconnect(self):
        """After a broker's restart, so that the test's own clients are not what is being tested."""
        Wire.close(self)
        self._open()

    def _open(self):
        self.writer = Writer(self.settings, self.cluster, max_request_size=5_000_000)
        self.admin = KafkaAdminClient(**self.cluster.blocking_options)
        self._tails = {}

    def close(self):
        self.writer.producer.close(timeout=1)
        self.admin.close()
        for consumer, _ in self._tails.values():
            consumer.close()

    def name(self, topic):
        return getattr(self.settings.topics, topic)

    def send(self, *events):
        for event in events:
            self.writer.send_event(event)
        self.writer.flush()

    def put(self, topic, *values, key=b"key", headers=(), partition=0):
        """Raw records. A dict is sent as JSON."""
        for value in values:
            data = json.dumps(value).encode() if isinstance(value, dict) else value
            self.writer.send(self.name(topic), key, data, headers, partition)
        self.writer.flush()

    def records(self, topic):
        """Every record that the topic has had up to now."""
        if topic not in self._tails:
            consumer = open_consumer(self.cluster)
            consumer.assign(partitions_of(consumer, self.name(topic)))
            self._tails[topic] = consumer, []
        consumer, records = self._tails[topic]
        ends = consumer.end_offsets(list(consumer.assignment()))
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            records += [record for batch in consumer.poll(200).values() for record in batch]
        return list(records)

    def events(self, topic, kind):
        return [self.codec.decode(kind, record.value, 0) for record in self.records(topic)]

    def committed(self, stage, topic):
        """The stage's committed offsets in a topic, added up."""
        group = f"{self.settings.kafka.group}-{stage}"
        with closing(open_consumer(self.cluster, group_id=group)) as consumer:
            return sum(consumer.committed(each) or 0 for each in partitions_of(consumer, self.name(topic)))

    def end(self, topic):
        with closing(open_consumer(self.cluster)) as consumer:
            return sum(consumer.end_offsets(partitions_of(consumer, self.name(topic))).values())

    def wait_for_commit(self, stage, topic):
        end = self.end(topic)
        eventually(lambda: self.committed(stage, topic) >= end, what=f"{stage} to commit {topic}")

    def delete_before(self, topic, offset):
        """What retention does."""
        self.admin.delete_records({TopicPartition(self.name(topic), 0): offset})

    @contextmanager
    def running(self, make_stages, broker_class=Broker):
        """Pump the stages that `make_stages(broker)` gives, on another thread. Gives the pumps."""
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        topic_ids = require_topics(self.settings, self.cluster)

        async def start():
            broker = broker_class(self.cluster, topic_ids)
            services = [broker, *(Pump(stage, broker) for stage in make_stages(broker))]
            for service in services:
                await service.start()
            return services

        services = asyncio.run_coroutine_threadsafe(start(), loop).result(60)
        try:
            yield services[1:]
        finally:
            for service in reversed(services):
                asyncio.run_coroutine_threadsafe(service.stop(), loop).result(90)
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


def served(request_id, item_ids, at, list_id="first", user_id=None):
    items = list(item_ids)
    return Served(
        format=FORMAT,
        request_id=request_id,
        list_id=list_id,
        user_id=user_id,
        item_ids=items,
        time=at,
        expected=[0.125] * len(items),
    )


class Reversing:
    """A reranker that needs no services, for tests of what carries its requests and answers."""

    def __init__(self, delay=0.0):
        self.delay = delay

    def answer(self, requests, *, degraded=None):
        time.sleep(self.delay)
        if any(request.user_id == "poison" for request in requests):
            raise ZeroDivisionError("a bug")
        answers = []
        for request in requests:
            items = request.item_ids if degraded else request.item_ids[::-1]
            answer = Reranked(
                request_id=request.request_id, item_ids=items, time=request.time, degraded=degraded
            )
            logged = served(request.request_id, items, request.time)
            logged.context = request.context | {
                f"{name}_again": value for name, value in request.context.items()
            }
            answers.append((answer, logged))
        return answers
