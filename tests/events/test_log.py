import gzip
import json
import random
import tracemalloc
from collections import Counter

import pytest

from slatewise.errors import SlatewiseError
from slatewise.events import sorter
from slatewise.events.log import Log, log_line
from slatewise.events.types import Candidates, Interaction, Item, Reranked, User
from slatewise.settings import Table
from tests.events.examples import EXAMPLES

T = 1_772_442_000.0


def traffic(requests, candidates=2):
    """In the order that a log gives them, with three requests at each instant."""
    yield Item(item_id="a", time=T, features={"price": 1.5})
    yield User(user_id="u", time=T)
    item_ids = [f"item{n}" for n in range(candidates)]
    for first in range(0, requests, 3):
        about = [{"request_id": f"r{n}", "time": T + first} for n in range(first, first + 3)]
        yield from (Candidates(**one, item_ids=item_ids, list_size=1) for one in about)
        yield from (Reranked(**one, item_ids=item_ids[:1]) for one in about)
        yield from (Interaction(**one, type="click", item_ids=item_ids[:1]) for one in about)


EVENTS = list(traffic(12))
CLEAN = b"".join(map(log_line, EVENTS))


@pytest.fixture
def read(tmp_path):
    def read(*contents, name="log.jsonl", **options):
        paths = [tmp_path / f"{n}{name}" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            lines = content if isinstance(content, bytes) else "\n".join(map(json.dumps, content)).encode()
            path.write_bytes(lines)
        with Log(paths, Table(), **options) as read.log:
            return list(read.log)

    return read


def test_written_lines_read_back_unchanged(read):
    assert read(b"".join(map(log_line, EXAMPLES[:5]))) == EXAMPLES[:5]


def test_log_knows_its_requests_and_their_span(read):
    read(CLEAN)
    assert (read.log.requests, read.log.start, read.log.end, read.log.skipped) == (12, T, T + 9, 0)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\n", b"\n \n\n"),
        CLEAN.rstrip(),
    ],
    ids=["bom", "crlf", "cr", "blank lines", "no last newline"],
)
def test_log_saved_another_way_reads_the_same(read, saved):
    assert read(saved) == EVENTS


def test_gzip_reads_the_same(read):
    assert read(gzip.compress(CLEAN), name=".jsonl.gz") == EVENTS


@pytest.mark.parametrize("run_bytes", [1000, sorter.RUN_BYTES], ids=["spilled", "in memory"])
def test_events_shuffled_over_several_files_read_as_a_sorted_one(read, monkeypatch, run_bytes):
    monkeypatch.setattr(sorter, "RUN_BYTES", run_bytes)
    lines = CLEAN.splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    assert read(b"".join(lines[:20]), b"".join(lines[20:])) == EVENTS


def test_updates_of_one_item_at_one_instant_keep_their_file_order(read):
    lines = [{"item": {"item_id": "a", "time": T, "features": {"price": price}}} for price in (9, 1, 5)]
    assert [event.features["price"] for event in read(lines)] == [9, 1, 5]


def test_large_log_is_read_in_bounded_memory_by_two_readers_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sorter, "RUN_BYTES", 200_000)
    path = tmp_path / "log.jsonl"
    path.write_bytes(b"".join(map(log_line, traffic(600, candidates=600))))
    tracemalloc.start()
    with Log([path], Table()) as log:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        size = path.stat().st_size
        path.unlink()
        assert list(zip(log, log, strict=True)) == [(event, event) for event in traffic(600, candidates=600)]
    assert peak < size / 3


def test_undated_events_take_their_requests_time_and_catalog_comes_first(read):
    events = read(
        [
            {"reranked": {"request_id": "r2", "item_ids": ["a"]}},
            {"candidates": {"request_id": "r1", "item_ids": ["a"], "time": T}},
            {"candidates": {"request_id": "r2", "item_ids": ["a"], "time": T + 60}},
            {"candidates": {"request_id": "r3", "item_ids": ["a"]}},
            {"candidates": {"request_id": "r4", "item_ids": ["a"]}},
            {"reranked": {"request_id": "r4", "item_ids": ["a"], "time": T + 90}},
            {"interaction": {"request_id": "r1", "item_ids": ["a"], "type": "click"}},
            {"item": {"item_id": "r1"}},
        ]
    )
    assert isinstance(events[0], Item)
    assert events[0].time < T - 3600
    assert [(type(event), event.request_id, event.time - T) for event in events[1:]] == [
        (Candidates, "r1", 0),
        (Interaction, "r1", 0),
        (Candidates, "r2", 60),
        (Candidates, "r3", 60),
        (Reranked, "r2", 60),
        (Candidates, "r4", 90),
        (Reranked, "r4", 90),
    ]


def test_log_with_no_time_at_all_keeps_its_requests_in_file_order(read):
    lines = [
        {kind: {"request_id": name, "item_ids": []}} for kind in ("candidates", "reranked") for name in "zam"
    ]
    assert [event.request_id for event in read(lines)] == list("zzaamm")
    assert read.log.end - read.log.start == 2


BROKEN = [
    (b'{"candidates": {"request_id": "r"', "not valid JSON"),
    (b'{"candidates": {"request_id": "caf\xe9", "item_ids": []}}', "UTF-8"),
    (b'{"request_id": "r", "item_ids": []}', "exactly one of these keys"),
    (b'{"item": {"item_id": "a", "features": {"price": NaN}}}', "write null"),
    (b'{"item": {"item_id": "a", "time": "03/04/2026"}}', "time: '03/04/2026'"),
    (b'{"event": "ranking", "id": "r"}', "items"),
    (b'{"item": "' + b"x" * 2_500_000 + b'"}', "limit of 1 MB"),
    (b"user_id,item_id", r"must end in \.csv"),
    (b"[", "one whole JSON object on each line"),
]


@pytest.mark.parametrize(("line", "cause"), BROKEN, ids=[cause for _, cause in BROKEN])
def test_broken_line_stops_the_run_with_its_place_unless_skipped(read, line, cause):
    first, rest = CLEAN.split(b"\n", 1)
    content = b"\n".join([first, b"", line, rest])
    with pytest.raises(SlatewiseError, match=rf"log\.jsonl, line 3: .*{cause}"):
        read(content)
    assert read(content, skip_bad=True) == EVENTS
    assert read.log.skipped == 1


def test_missing_or_cut_off_file_is_named(read, tmp_path):
    with pytest.raises(SlatewiseError, match=r"absent\.jsonl: No such file"):
        Log([tmp_path / "absent.jsonl"], Table())
    with pytest.raises(SlatewiseError, match=r"cut\.gz: Compressed file ended"):
        read(gzip.compress(CLEAN)[:-20], name="cut.gz")


def test_metarank_events_become_ours(read):
    at = {"id": "e", "timestamp": "1772442000000"}
    items = [{"id": "a", "relevancy": 2}, {"id": 7, "fields": [{"name": "relevancy", "value": 0.5}]}]
    events = read(
        [
            {**at, "event": "item", "item": "a", "fields": [{"name": "tags", "value": ["x"]}]},
            {**at, "event": "user", "user": "u", "fields": [{"name": "age", "value": 30}]},
            {
                **at,
                "event": "ranking",
                "user": "u",
                "items": items,
                "fields": [{"name": "q", "value": "hat"}],
            },
            {**at, "event": "interaction", "ranking": "e", "user": "u", "type": "impression", "item": "a"},
            {**at, "event": "interaction", "ranking": "e", "user": "u", "type": "Click", "item": 7},
            {**at, "event": "interaction", "user": "u", "type": "like", "item": "a"},
        ]
    )
    about = {"request_id": "e", "user_id": "u", "time": T}
    assert events == [
        Item(item_id="a", time=T, features={"tags": ["x"]}),
        User(user_id="u", time=T, features={"age": 30}),
        Candidates(**about, item_ids=["a", "7"], scores=[2, 0.5], list_size=2, context={"q": "hat"}),
        Reranked(**about, item_ids=["a", "7"]),
        Interaction(**about, type="exposure", item_ids=["a"]),
        Interaction(**about, type="click", item_ids=["7"]),
    ]


def test_long_metarank_ranking_is_all_candidates_but_shown_to_the_limit(read):
    request, shown = read([{"event": "ranking", "id": "r", "items": [{"id": n} for n in range(300)]}])
    assert (len(request.item_ids), request.list_size, request.scores) == (300, 200, [])
    assert shown.item_ids == request.item_ids[:200]


def test_ranklens_has_its_published_counts(shared):
    with Log([shared / "data/ranklens/events.jsonl.gz"], Table()) as log:
        assert Counter(map(type, log)) == {Item: 2512, Candidates: 9800, Reranked: 9800, Interaction: 46_125}
