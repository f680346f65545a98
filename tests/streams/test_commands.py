"""`topics`, `publish`, `dump`, `dead-letters`, the connection and the client."""

import gzip
import json
import socket
import time
from contextlib import closing

import pytest
import tomli_w
from kafka.admin import ConfigResource
from pydantic import SecretStr
from typer.testing import CliRunner

from slatewise import cli
from slatewise.errors import BadEvent, SlatewiseError
from slatewise.events.log import log_line
from slatewise.events.types import Candidates, Interaction, Item, Reranked
from slatewise.settings import Kafka, Tls
from slatewise.streams.admin import check_kafka, require_topics
from slatewise.streams.client import Client
from slatewise.streams.cluster import connect
from tests.streams.test_transport import answer_all, reranking
from tests.streams.wire import Wire, eventually, own_settings

T = 1_772_442_000


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(settings, *arguments):
        fields = settings.model_dump(mode="json", include={"kafka", "topics"}, exclude_none=True)
        (tmp_path / "slatewise.toml").write_text(tomli_w.dumps(fields))
        return CliRunner().invoke(cli.build(), arguments, catch_exceptions=False).stdout

    return run


def test_topics_creates_what_check_misses_and_check_names_a_harmful_setting(kafka, run):
    settings = own_settings(kafka.address, partitions=3)
    [problem] = check_kafka(settings)
    assert "run `slatewise topics`" in problem
    with pytest.raises(SlatewiseError, match="slatewise topics"):
        require_topics(settings, connect(settings.kafka))

    assert run(settings, "topics").count("created") == 10
    assert run(settings, "topics").count("exists") == 10
    with closing(Wire(settings)) as wire:
        described = wire.admin.describe_topics([wire.name("served"), wire.name("prfm_updates")])
        counts = {topic["name"]: len(topic["partitions"]) for topic in described}
        assert counts == {wire.name("served"): 3, wire.name("prfm_updates"): 1}
        harmful = {"cleanup.policy": "compact", "retention.ms": "1000"}
        wire.admin.alter_configs([ConfigResource("topic", wire.name("joining"), harmful)])
        compacted, short = eventually(lambda: check_kafka(settings))
    assert "set its cleanup.policy to delete" in compacted
    assert "set its retention.ms to 2400000" in short


def test_topic_made_again_under_the_same_name_has_another_id(wire):
    topic = wire.name("feedback")
    before = require_topics(wire.settings, wire.cluster)[topic]
    wire.admin.delete_topics([topic])
    eventually(lambda: topic not in wire.admin.list_topics())
    Wire(wire.settings).close()
    assert require_topics(wire.settings, wire.cluster)[topic] != before


@pytest.mark.parametrize("encoding", ["json", "protobuf"])
def test_published_log_is_dumped_in_time_order_without_repeats(kafka, run, tmp_path, encoding):
    settings = own_settings(kafka.address)
    settings.kafka.encoding = encoding
    shown = Reranked(request_id="r1", item_ids=["b", "a"], time=T + 10, list_id="second")
    events = [
        Item(item_id="a", time=T, features={"category": "shoes"}),
        Candidates(request_id="r0", item_ids=["a"], list_size=1, time=T + 1),
        Candidates(request_id="r1", item_ids=["a", "b"], list_size=2, time=T + 10),
        shown,
        Interaction(request_id="r1", type="exposure", item_ids=["b", "a"], time=T + 11),
        Candidates(request_id="r2", item_ids=["a"], list_size=1, time=T + 20),
    ]
    lines = list(map(log_line, events))
    (tmp_path / "log.jsonl").write_bytes(b"".join(lines))
    with closing(Wire(settings)) as wire:
        for _ in range(2):
            assert "3 requests, 1 interactions and 1 catalog" in run(settings, "publish", "log.jsonl")
        assert wire.records("reranked") == []
        unseen = Reranked(request_id="r1", item_ids=["a", "b"], time=T + 10, list_id="unseen")
        wire.put("reranked", *map(wire.codec.encode, [unseen, shown]), b"\xff")

    assert run(settings, "dump").encode() == b"".join(lines)
    run(
        settings,
        "dump",
        "--from",
        str(T + 10),
        "--until",
        "2026-03-02T09:00:20Z",
        "--output",
        "part.jsonl.gz",
    )
    assert gzip.decompress((tmp_path / "part.jsonl.gz").read_bytes()) == b"".join([lines[0], *lines[2:5]])
    with pytest.raises(SlatewiseError, match="--from"):
        run(settings, "dump", "--from", "03/04/2026")


def test_dead_letters_are_counted_by_cause_and_the_chosen_ones_sent_back(wire, run):
    poison = [{"request_id": f"r{n}", "item_ids": ["a"], "user_id": "poison"} for n in range(2)]
    assert "no dead letters" in run(wire.settings, "dead-letters")
    wire.put("candidates", *poison, b"{", headers=[("trace", b"1")], partition=1)
    answer_all(wire)

    _, commonest, other = run(wire.settings, "dead-letters").splitlines()
    assert commonest.split()[0] == "2"
    assert "a bug" in commonest
    assert "b'{'" in run(wire.settings, "dead-letters", "--record", other.split()[1])
    with pytest.raises(SlatewiseError, match="--resend needs"):
        run(wire.settings, "dead-letters", "--resend")
    assert "Sent 2 back" in run(wire.settings, "dead-letters", "--cause", "a bug", "--resend")
    again = wire.records("candidates")[3:]
    assert [json.loads(record.value) for record in again] == poison
    assert {(record.partition, record.key, *record.headers) for record in again} == {
        (1, b"key", ("trace", b"1"))
    }


def test_client_falls_back_without_a_worker_and_with_one_gets_its_list_and_reports_on_it(wire):
    def request(request_id):
        return Candidates(request_id=request_id, user_id="u", item_ids=["a", "b", "a"], time=time.time())

    with Client(wire.settings) as client:
        fallback = client.rerank(request("alone"), timeout=0.05)
        client.expose(fallback)
        with reranking(wire):
            answer = client.rerank(request("served"), timeout=90)
        client.expose(answer)
        client.click(answer, "a", type="cart")
        with pytest.raises(BadEvent, match="256 bytes"):
            client.rerank(request("r" * 300))
    assert (fallback.item_ids, fallback.degraded) == (["a", "b"], "no_answer")
    assert (answer.item_ids, answer.degraded) == (["b", "a"], None)
    reported = [
        (each.request_id, each.type, each.item_ids) for each in wire.events("interactions", Interaction)
    ]
    assert reported == [("served", "exposure", ["b", "a"]), ("served", "cart", ["a"])]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"password": SecretStr("not-the-password")}, "refused the password of 'slatewise'"),
        ({"password": None}, "needs SLATEWISE_KAFKA__PASSWORD"),
        ({"sasl_mechanism": "SCRAM-SHA-256"}, "check kafka.sasl_mechanism"),
        ({"tls": Tls(enabled=True)}, "not trusted"),
        ({"tls": Tls()}, "check that kafka.tls"),
        ({"brokers": None}, "kafka.brokers is not set"),
    ],
)
def test_failed_login_gives_one_message_that_names_the_setting(kafka, sasl, change, message):
    good = Kafka(
        brokers=kafka.secure_address,
        tls=Tls(enabled=True, ca_file=sasl.certificate.cert_file),
        sasl_mechanism="PLAIN",
        username=sasl.username,
        password=sasl.password,
    )
    assert sasl.password not in repr(connect(good))
    with pytest.raises(SlatewiseError, match=message) as failure:
        connect(good.model_copy(update=change))
    assert "not-the-password" not in str(failure.value)


def test_broker_that_is_down_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(SlatewiseError, match=r"cannot be reached.*check kafka\.brokers"):
            connect(Kafka(brokers=f"127.0.0.1:{closed.getsockname()[1]}"))


def test_undated_events_are_published_as_of_now_unless_their_request_has_a_time(kafka, run, tmp_path):
    settings, before = own_settings(kafka.address), time.time()
    events = [
        {"item": {"item_id": "a"}},
        {"candidates": {"request_id": "old", "item_ids": ["a"], "time": T}},
        {"interaction": {"request_id": "old", "type": "click", "item_ids": ["a"]}},
        {"candidates": {"request_id": "new", "item_ids": ["a"]}},
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, events)))
    with closing(Wire(settings)):
        run(settings, "publish", "log.jsonl")
    recent = run(settings, "dump", "--from", str(before)).splitlines()
    assert [next(iter(json.loads(line))) for line in recent] == ["candidates", "item"]
    assert len(run(settings, "dump", "--until", str(T + 1)).splitlines()) == 2
