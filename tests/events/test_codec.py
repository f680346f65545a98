import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slatewise.errors import BadEvent
from slatewise.events.codec import Codec
from slatewise.events.types import Candidates, DeadLetter, Interaction, Reranked, Rules, Spacing
from tests.events.examples import ACTIVITY, EXAMPLES, FEEDBACK, SERVED, TIME

JSON, PROTOBUF = Codec("json"), Codec("protobuf")
both = pytest.mark.parametrize("codec", [JSON, PROTOBUF], ids=["json", "protobuf"])


def decode(**fields):
    return JSON.decode(
        Candidates, json.dumps({"request_id": "r", "item_ids": ["a", "b"], **fields}).encode(), 5
    )


def request(**fields):
    return Candidates(**{"request_id": "r", "item_ids": ["a", "b"], "time": TIME, **fields})


def through(codec, event):
    return codec.decode(type(event), codec.encode(event), 0)


def nested(levels):
    return {"deeper": nested(levels - 1)} if levels else 1


@both
@pytest.mark.parametrize("event", EXAMPLES, ids=lambda event: type(event).__name__)
def test_event_reads_back_unchanged(codec, event):
    assert through(codec, event) == event


@both
@pytest.mark.parametrize("event", EXAMPLES[:2], ids=["item", "user"])
def test_catalog_event_reads_back_with_integer_codes_still_integers(codec, event):
    decoded = codec.decode_catalog(codec.encode_catalog(event), 0)
    assert decoded == event
    assert type(decoded.features["code"]) is int


@pytest.mark.parametrize("data", [b"{}", b'{"item": {"item_id": 1}, "user": {"user_id": 1}}'])
def test_catalog_record_with_no_kind_or_two_is_refused(data):
    with pytest.raises(BadEvent, match="exactly one of these keys: item, user"):
        JSON.decode_catalog(data, 0)


def test_nulls_and_unknown_fields_are_as_if_absent():
    nulls = dict.fromkeys(["user_id", "time", "scores", "list_size", "context", "rules"])
    assert decode(**nulls, trace={"a": [1]}) == decode() == request(time=5, list_size=2)
    assert decode(rules={"pins": None, "exclude": [7]}).rules == Rules(exclude=["7"])


def test_protobuf_request_with_no_time_takes_the_records():
    assert PROTOBUF.decode(Candidates, b"\x0a\x01r", 5) == request(time=5, item_ids=[], list_size=0)


@pytest.mark.parametrize("record_time", [-0.001, 1e15])
def test_request_in_a_record_with_an_absurd_time_can_still_be_written(record_time):
    event = JSON.decode(Candidates, b'{"request_id": "r", "item_ids": []}', record_time)
    assert through(JSON, event) == event


def test_protobuf_answer_with_an_estimate_that_is_not_a_number_is_refused():
    with pytest.raises(BadEvent, match="expected_views"):
        through(PROTOBUF, Reranked(request_id="r", item_ids=[], time=0, expected_views=float("nan")))


def test_integer_ids_keep_every_digit():
    event = decode(request_id=0, user_id=2**53 + 1, item_ids=[7, "7", 10**30, "007"])
    assert (event.request_id, event.user_id) == ("0", "9007199254740993")
    assert event.item_ids == ["7", str(10**30), "007"]


@both
def test_repeated_item_keeps_its_first_place_and_score(codec):
    event = through(codec, request(item_ids=list("ababc"), scores=[1.0, 2.0, 3.0, 4.0, 5.0]))
    assert (event.item_ids, event.scores, event.list_size) == (["a", "b", "c"], [1, 2, 5], 3)


def test_finite_score_too_large_for_float32_becomes_its_largest():
    assert decode(scores=[1e308, -1e39]).scores == [3.4e38, -3.4e38]


def test_context_keeps_only_what_can_be_a_feature():
    context = {"none": None, "object": {"a": 1}, "zero": 0, "list": ["a", None], "shop": 2**64 + 1}
    assert decode(context=context).context == {"zero": 0, "list": ["a"], "shop": "18446744073709551617"}


@both
def test_request_at_every_limit_is_accepted(codec):
    event = request(item_ids=[f"{n:04}" + "é" * 126 for n in range(2000)], list_size=200)
    assert through(codec, event) == event


@both
def test_interaction_type_is_lower_case(codec):
    event = Interaction(request_id="r", type="Click ", item_ids=["a"], time=TIME)
    assert through(codec, event).type == "click"


def test_empty_list_is_written_with_an_rfc_3339_time():
    written = json.loads(JSON.encode(Reranked(request_id="r", item_ids=[], time=TIME)))
    assert written == {"request_id": "r", "item_ids": [], "time": "2026-03-02T09:00:00.123Z"}


@both
def test_dead_letter_may_be_larger_than_the_record_limit(codec):
    event = DeadLetter(topic="t", partition=0, offset=0, stage="s", cause="c", time=0, value=bytes(1_000_001))
    assert through(codec, event) == event


REFUSED = [
    (request(item_ids=["a"] * 2001), "limit of 2000 candidates"),
    (request(list_size=201), "list_size: over the limit of 200"),
    (request(list_size=-1), "list_size: .* not negative"),
    (request(item_ids=["é" * 129]), "item_ids: .* limit of 256 bytes"),
    (request(user_id="u" * 257), "user_id: .* limit of 256 bytes"),
    (request(request_id=""), "request_id: an id is missing"),
    (request(item_ids=["a", ""]), "item_ids: an id is missing"),
    (request(context={"pad": "x" * 1_000_000}), "limit of 1 MB"),
    (request(context=nested(10)), "context: nesting"),
    (request(scores=[1.0, 2.0, 3.0]), "scores: 3 values for 2 items"),
    (request(scores=[1.0]), "scores: 1 values for 2 items"),
    (request(scores=[1.0, float("nan")]), "scores"),
    (request(scores=[1.0, float("inf")]), "scores"),
    (request(time=9e9), "time: .* between 1970 and 2200"),
    (request(rules=Rules(pins={"a": 0})), "rules.pins"),
    (request(rules=Rules(pins={str(n): 1 for n in range(201)})), "rules.pins: .* limit of 200"),
    (request(rules=Rules(exclude=["a"] * 10_001)), "rules.exclude: .* limit of 10000"),
    (request(rules=Rules(boosts={"a": 0.0})), "rules.boosts"),
    (request(rules=Rules(boosts={"a": 1e300})), "rules.boosts"),
    (request(rules=Rules(hold_back=-1.0)), "rules.hold_back"),
    (request(rules=Rules(spacing=[Spacing(attribute="a", at_most=0, within=2)])), "at_most"),
    (request(rules=Rules(spacing=[Spacing(attribute="a", at_most=1, within=2)] * 17)), "limit of 16"),
    (Reranked(request_id="r", item_ids=["a"], time=0, propensities=[1.5]), "propensities"),
    (Interaction(request_id="r", item_ids=["a"], time=0, type=" "), "type"),
    (replace(SERVED, format=2), "format: .* version 1, not 2"),
    (replace(SERVED, expected=[0.1]), "expected"),
    (replace(SERVED, user_terms=bytes(3)), "user_terms"),
    (replace(SERVED, item_terms=bytes(12)), "item_terms"),
    (replace(SERVED, item_values=bytes(4)), "item_values"),
    (replace(SERVED, logits=bytes(16)), "logits"),
    (replace(SERVED, blend=[1.0]), "signals"),
    (replace(ACTIVITY, seen=[True]), "seen"),
    (replace(FEEDBACK, weights=[]), "weights"),
    (replace(FEEDBACK, format=0), "format"),
    (replace(FEEDBACK, served=replace(SERVED, logits=bytes(4))), "logits"),
]


@both
@pytest.mark.parametrize(("event", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_event_past_a_limit_is_refused_naming_it(codec, event, cause):
    with pytest.raises(BadEvent, match=cause):
        through(codec, event)


BROKEN = [
    (None, "tombstone"),
    (b'{"request_id": "r", "item_ids": ["a', "not valid JSON"),
    (b'{"request_id": "\xff", "item_ids": []}', "UTF-8"),
    (b'{"request_id": "\\ud800", "item_ids": []}', "surrogate"),
    (b'{"request_id": "r"}', "item_ids"),
    (b'{"request_id": null, "item_ids": []}', "request_id"),
    (b'{"request_id": "r", "item_ids": [1.5]}', "item_ids"),
    (b'{"request_id": "r", "item_ids": [true]}', "item_ids"),
    (b'{"request_id": "r", "item_ids": ["a"], "scores": [1e999]}', "scores"),
    (b'{"request_id": "r", "item_ids": [], "list_size": 2.5}', "list_size"),
    (b'{"request_id": "r", "item_ids": [], "time": "03/04/2026"}', "time"),
    (b'{"request_id": "r", "item_ids": [], "x": ' + b"[" * 200_000 + b"]" * 200_000 + b"}", "nesting"),
    (b"[]", "object"),
]


@pytest.mark.parametrize(("data", "cause"), BROKEN, ids=[cause for _, cause in BROKEN])
def test_broken_json_is_refused_naming_the_cause(data, cause):
    with pytest.raises(BadEvent, match=cause):
        JSON.decode(Candidates, data, 0)


def test_json_on_a_protobuf_topic_is_refused():
    with pytest.raises(BadEvent, match="not a valid protobuf Candidates"):
        PROTOBUF.decode(Candidates, JSON.encode(request()), 0)


def assert_usable(event):
    """Whatever is accepted can be written in either encoding, and needs no more tidying."""
    assert through(JSON, event) == through(PROTOBUF, event) == event


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=50)
@given(st.sampled_from(EXAMPLES[:5]), st.data())
def test_any_value_in_any_field_is_refused_or_usable(event, data):
    fields = json.loads(JSON.encode(event))
    fields[data.draw(st.sampled_from(sorted(fields)))] = data.draw(anything)
    with suppress(BadEvent):
        event = JSON.decode(type(event), json.dumps(fields).encode(), 0)
    assert_usable(event)


@given(st.sampled_from([JSON, PROTOBUF]), st.sampled_from(EXAMPLES), st.binary(max_size=3), st.data())
def test_damaged_record_is_refused_or_usable(codec, event, noise, data):
    record = codec.encode(event)
    at = data.draw(st.integers(0, len(record)))
    with suppress(BadEvent):
        event = codec.decode(type(event), record[:at] + noise + record[at + len(noise) :], 0)
    assert_usable(event)


@given(st.lists(st.integers(0, 9) | st.text("01靴", min_size=1, max_size=2)), st.integers(0, 200))
def test_any_request_has_distinct_candidates_with_their_own_scores(item_ids, list_size):
    event = decode(item_ids=item_ids, scores=list(range(len(item_ids))), list_size=list_size)
    given_ids = [str(item_id) for item_id in item_ids]
    assert event.item_ids == sorted(set(given_ids), key=given_ids.index)
    assert event.scores == [given_ids.index(item_id) for item_id in event.item_ids]
    assert event.list_size == min(list_size, len(event.item_ids))
