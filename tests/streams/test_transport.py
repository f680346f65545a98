"""Delivery, on Apache Kafka: the real pump and rerank stage, around a reranker that needs no services."""

import asyncio
import json
import time
import tracemalloc
from contextlib import closing

import pytest
from aiokafka import AIOKafkaConsumer
from kafka import KafkaProducer
from kafka.admin import ConfigResource

from slatewise.events.types import DeadLetter, Reranked
from slatewise.streams.rerank import Rerank
from slatewise.streams.transport import Broker
from tests.streams.wire import Reversing, counted, eventually


def request(number, **fields):
    return {"request_id": f"r{number}", "item_ids": ["a", "b"], **fields}


def reranking(wire, reranker=None, broker_class=Broker):
    def stages(broker):
        caught_up = asyncio.Event()
        caught_up.set()
        return [Rerank(wire.settings, reranker or Reversing(), caught_up)]

    return wire.running(stages, broker_class)


def answer_all(wire, reranker=None):
    with reranking(wire, reranker):
        wire.wait_for_commit("rerank", "candidates")
    return [answer.request_id for answer in wire.events("reranked", Reranked)]


def test_answer_copies_key_and_headers_and_served_is_keyed_by_request(wire):
    wire.put(
        "candidates", request(1), key=b"session-9", headers=[("traceparent", b"00-ab-cd-01")], partition=1
    )
    answer_all(wire)
    [answer], [served] = wire.records("reranked"), wire.records("served")
    assert (answer.key, answer.headers) == (b"session-9", [("traceparent", b"00-ab-cd-01")])
    assert json.loads(answer.value)["item_ids"] == ["b", "a"]
    assert served.key == b"r1"


@pytest.mark.parametrize(
    ("owner", "step", "repeated"),
    [
        (Rerank, "process", False),
        (Broker, "send", False),
        (Broker, "confirm", True),
        (Rerank, "checkpoint", True),
        (AIOKafkaConsumer, "commit", True),
    ],
)
def test_failure_at_a_step_of_the_commit_order_commits_nothing_and_loses_nothing(
    wire, monkeypatch, owner, step, repeated
):
    wire.put("candidates", *map(request, range(5)))
    real = getattr(owner, step)

    async def fail(self, argument):
        if step in ("process", "checkpoint") and not any(argument.reached.values()):
            return await real(self, argument)
        if step == "commit" and not any(commit.offset for commit in argument.values()):
            return await real(self, argument)
        raise OSError("injected")

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, fail)
        with reranking(wire) as [pump]:
            assert str(eventually(lambda: pump.crash_reason)) == "injected"
    assert wire.committed("rerank", "candidates") == 0

    assert answer_all(wire) == [f"r{number}" for number in range(5)] * (2 if repeated else 1)


def refuse_answers(wire):
    wire.admin.alter_configs([ConfigResource("topic", wire.name("reranked"), {"max.message.bytes": "10"})])

    def refused():
        probe = wire.writer.producer.send(wire.name("reranked"), b"{}", partition=1)
        wire.writer.producer.flush()
        return probe.failed()

    eventually(refused)


def test_request_whose_answer_the_broker_refuses_is_not_committed(wire):
    refuse_answers(wire)
    wire.put("candidates", request(1))
    with reranking(wire) as [pump]:
        eventually(lambda: pump.crash_reason or wire.committed("rerank", "candidates"))
    assert wire.committed("rerank", "candidates") == 0
    assert "MessageSizeTooLarge" in str(pump.crash_reason)


def test_without_the_wait_for_delivery_that_request_would_be_lost(wire):
    class Hasty(Broker):
        async def confirm(self, deliveries):
            asyncio.gather(*deliveries, return_exceptions=True)

    refuse_answers(wire)
    wire.put("candidates", request(1))
    with reranking(wire, broker_class=Hasty):
        wire.wait_for_commit("rerank", "candidates")
    assert not [record for record in wire.records("reranked") if record.partition == 0]


def test_unexpected_error_on_the_fifth_of_nine_leaves_eight_answers_and_one_dead_letter(wire):
    wire.put("candidates", *(request(n, user_id="poison" if n == 4 else "u") for n in range(9)))
    assert answer_all(wire) == [f"r{n}" for n in range(9) if n != 4]
    [letter] = wire.events("dead_letters", DeadLetter)
    assert (letter.offset, letter.cause) == (4, "unexpected ZeroDivisionError: a bug")


def test_bad_records_become_dead_letters_with_their_bytes_and_neighbours_are_answered(wire):
    bad = [b'{"request_id": "cut', b"\xff\xfe", b'{"request_id": "r", "item_ids": 3}', b"[" * 100_000, None]
    wire.put("candidates", request(0), *bad, request(1), headers=[("trace", b"1")])
    assert answer_all(wire) == ["r0", "r1"]
    letters = wire.events("dead_letters", DeadLetter)
    assert [(letter.offset, letter.value) for letter in letters] == list(enumerate(bad, 1))
    for letter in letters:
        assert (letter.topic, letter.partition, letter.stage) == (wire.name("candidates"), 0, "rerank")
        assert (letter.key, letter.headers) == (b"key", [("trace", b"1")])
        assert "unexpected" not in letter.cause[:10]


def test_records_too_large_to_pass_on_are_accounted_for(wire):
    wire.put("candidates", b"x" * 1_020_000)
    wire.put("candidates", request(1, context={"note": "y" * 600_000}))
    wire.put("candidates", request(2), headers=[("baggage", b"z" * 1_045_000)])
    assert answer_all(wire) == ["r1"]
    letters = wire.events("dead_letters", DeadLetter)
    assert [(letter.offset, letter.truncated) for letter in letters] == [(0, True), (1, False), (2, True)]
    assert letters[0].value.startswith(b"xxx")
    assert letters[1].cause.startswith("answered, but not learned from")


def test_aborted_records_are_skipped_and_commits_pass_the_holes(wire):
    options = wire.cluster.blocking_options
    with closing(KafkaProducer(**options, transactional_id=wire.settings.kafka.group)) as producer:
        producer.init_transactions()
        for number, kept in enumerate([True, False, True, False]):
            producer.begin_transaction()
            producer.send(wire.name("candidates"), json.dumps(request(number)).encode(), partition=0).get(30)
            producer.commit_transaction() if kept else producer.abort_transaction()
    eventually(lambda: wire.end("candidates") == 8)
    assert answer_all(wire) == ["r0", "r2"]
    assert wire.committed("rerank", "candidates") == 8


def test_retention_that_overtakes_the_commit_is_an_error_that_says_how_many(wire, caplog):
    wire.put("candidates", request(0))
    answer_all(wire)
    wire.put("candidates", *map(request, range(1, 10)))
    wire.delete_before("candidates", 8)
    assert answer_all(wire) == ["r0", "r8", "r9"]
    assert counted("slatewise_missed_records_total", topic=wire.name("candidates")) == 7
    assert f"7 records of {wire.name('candidates')}:0 were deleted by retention" in caplog.text


def test_backlog_with_a_slow_model_is_fetched_only_as_fast_as_it_is_answered(wire):
    wire.put("candidates", *(request(n, padding="p" * 50_000) for n in range(600)))
    lags = []

    class Slow(Reversing):
        def answer(self, requests, **options):
            lags.append(counted("slatewise_lag_records", topic=wire.name("candidates")))
            return super().answer(requests, **options)

    tracemalloc.start()
    try:
        with reranking(wire, Slow(delay=0.05)):
            wire.wait_for_commit("rerank", "candidates")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15_000_000  # of the 30 MB that waited
    assert max(lags) > 0
    assert len(wire.records("reranked")) == 600


@pytest.mark.parametrize(("shed_after", "reason"), [(None, None), (30, "overload")])
def test_old_requests_are_shed_only_if_that_is_set(wire, shed_after, reason):
    wire.settings.rerank.shed_after = shed_after
    old = int((time.time() - 600) * 1000)
    wire.writer.producer.send(
        wire.name("candidates"), json.dumps(request(0)).encode(), partition=0, timestamp_ms=old
    )
    wire.put("candidates", request(1))
    answer_all(wire)
    assert [answer.degraded for answer in wire.events("reranked", Reranked)] == [reason, None]


def test_workers_that_join_and_leave_under_load_lose_nothing_even_beyond_the_partitions(wire):
    sent = 0

    def load():
        nonlocal sent
        for partition in (0, 1):
            wire.put("candidates", *map(request, range(sent, sent + 10)), partition=partition)
            sent += 10

    with reranking(wire, Reversing(0.02)) as [first]:
        eventually(lambda: load() or first.ready.is_set())
        with reranking(wire) as [second], reranking(wire) as [third]:
            eventually(lambda: load() or (second.ready.is_set() and third.ready.is_set()))
            load()
        load()
        wire.wait_for_commit("rerank", "candidates")
    answered = [answer.request_id for answer in wire.events("reranked", Reranked)]
    assert set(answered) == {f"r{number}" for number in range(sent)}
    assert len(answered) < 1.5 * sent
