"""Reads the topics after a soak run and accounts for every id.

It shares no code with the workers, not even their Kafka library, and takes its rules from the manual.
"""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

MUST_BE_ZERO = (
    "requests_lost",
    "answers_unasked",
    "answers_malformed",
    "bad_records_lost",
    "dead_letters_unexpected",
    "feedback_lost",
    "feedback_mislabelled",
)


def audit(brokers: str, window: float, learn: Callable[[bytes], None]) -> dict[str, Any]:
    """Count what became of everything. `learn` is given each request's first feedback, in order."""
    counts: Counter[str] = Counter(dict.fromkeys(MUST_BE_ZERO, 0))
    requests, bad = _requests(brokers)
    answered, degraded = set(), Counter[str]()
    for message in _read(brokers, "reranked"):
        answer = json.loads(message.value())
        request_id, items = sys.intern(answer["request_id"]), answer["item_ids"]
        if request_id not in requests:
            counts["answers_unasked"] += 1
            continue
        size, *candidates = requests[request_id].split()
        counts["answers_malformed"] += not len(items) == len(set(items) & set(candidates)) == int(size)
        counts["answers_repeated"] += request_id in answered
        if request_id not in answered and answer.get("degraded"):
            degraded[answer["degraded"]] += 1
        answered.add(request_id)

    letters = [json.loads(message.value()) for message in _read(brokers, "dead-letters")]
    refused = {(each["topic"], int(each.get("partition", 0)), int(each.get("offset", 0))) for each in letters}
    counts.update(requests=len(requests), requests_lost=len(requests.keys() - answered), bad_records=len(bad))
    counts.update(bad_records_lost=len(bad - refused), dead_letters_unexpected=len(refused - bad))
    requests.clear()

    reactions, labelled = _reactions(brokers), set()
    for message in _read(brokers, "feedback"):
        feedback = json.loads(message.value())
        served = feedback["served"]
        if served["request_id"] in labelled:
            counts["feedback_repeated"] += 1
            continue
        labelled.add(sys.intern(served["request_id"]))
        learn(message.value())
        due = _labels(served["item_ids"], served["time"] + window, reactions.get(served["request_id"], ""))
        counts["feedback_mislabelled"] += due != (feedback["seen"], feedback["weights"])
        counts["feedback_clicked"] += any(due[1])
    counts.update(feedback=len(labelled), feedback_lost=len(answered - labelled))
    return {**dict(sorted(counts.items())), "answers_degraded": dict(degraded)}


# Requests and reactions are kept as short strings, so that a million of each fit in memory.
def _requests(brokers: str) -> tuple[dict[str, str], set[tuple[str, int, int]]]:
    requests, bad = {}, set()
    for message in _read(brokers, "candidates"):
        try:
            request = json.loads(message.value())
        except ValueError:
            bad.add(("candidates", message.partition(), message.offset()))
        else:
            requests[sys.intern(request["request_id"])] = " ".join(
                [str(request["list_size"]), *request["item_ids"]]
            )
    return requests, bad


def _reactions(brokers: str) -> dict[str, str]:
    reactions: dict[str, str] = defaultdict(str)
    for message in _read(brokers, "interactions"):
        event = json.loads(message.value())
        reactions[sys.intern(event["request_id"])] += (
            f"{event['type']} {event['time']} {' '.join(event['item_ids'])}\n"
        )
    return reactions


def _labels(items: list[str], end: float, reactions: str) -> tuple[list[bool], list[float]]:
    exposed, clicked = set(), set()
    for kind, time, *touched in map(str.split, reactions.splitlines()):
        if float(time) <= end:
            (exposed if kind == "exposure" else clicked).update(touched)
    deepest = max((slot for slot, item in enumerate(items) if item in clicked), default=-1)
    seen = [item in exposed or slot <= deepest for slot, item in enumerate(items)]
    return seen, [float(item in clicked) for item in items]


def _read(brokers: str, topic: str) -> Iterator[Message]:
    options = {"group.id": "auditor", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": brokers, "fetch.queue.backoff.ms": 10, **options})
    try:
        unfinished = set(consumer.list_topics(topic, timeout=60).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unfinished])
        while unfinished:
            for message in consumer.consume(5000, 0.2):
                if (error := message.error()) is None:
                    yield message
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
                else:
                    raise KafkaException(error)
    finally:
        consumer.close()
