"""The soak run is too long for a test. This shows that its auditor would see what it is there to see."""

from contextlib import closing

from benchmarks.auditor import MUST_BE_ZERO, audit
from slatewise.sandbox.services import memory_kafka
from slatewise.settings import Kafka, Settings
from tests.streams.wire import Wire


def test_auditor_finds_each_kind_of_loss_that_was_planted():
    def listed(request_id, items):
        return {"request_id": request_id, "item_ids": list(items), "list_size": 2, "time": 0}

    unclicked = {"served": listed("good", "ba"), "seen": [False, False], "weights": [0, 0]}
    with memory_kafka() as broker, closing(Wire(Settings(kafka=Kafka(brokers=broker.address)))) as wire:
        wire.put("candidates", listed("good", "abc"), listed("lost", "abc"), listed("garbled", "abc"), b"{")
        wire.put("reranked", listed("good", "ba"), listed("garbled", "az"), listed("unasked", "ab"))
        wire.put("interactions", listed("good", "a") | {"type": "click"})
        wire.put("feedback", unclicked, unclicked)
        wire.put("dead_letters", {"topic": "candidates", "partition": 0, "offset": 1})
        learned = []
        found = audit(broker.address, 5, learned.append)
    assert [found[name] for name in MUST_BE_ZERO] == [1] * len(MUST_BE_ZERO)
    assert (len(learned), found["feedback_repeated"]) == (1, 1)
