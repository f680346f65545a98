"""The router and the join together, on Apache Kafka."""

import time
from contextlib import closing

import pytest

from slatewise import settings
from slatewise.events.types import Activity, DeadLetter, Feedback, Interaction
from slatewise.streams.join import JoinWindows
from slatewise.streams.router import Router
from tests.streams.wire import Wire, counted, eventually, own_settings, served

LONG_AGO = 1_700_000_000


@pytest.fixture
def wire(kafka):
    rules = settings.Join(window=3600, grace=0.5)
    with closing(Wire(own_settings(kafka.address, join=rules))) as wire:
        yield wire


def joining(wire):
    return wire.running(lambda broker: [Router(wire.settings, broker), JoinWindows(wire.settings)])


def click(request_id, item, at):
    return Interaction(request_id=request_id, type="click", item_ids=[item], time=at)


def put(wire, topic, events, partition=0):
    wire.put(topic, *map(wire.codec.encode, events), key=b"the app's own key", partition=partition)


def labels(wire, count):
    eventually(lambda: len(wire.records("feedback")) >= count)
    return [(each.served.request_id, each.clicked) for each in wire.events("feedback", Feedback)]


def pass_time(wire, until):
    put(wire, "interactions", [click(f"later{n}", "a", until) for n in range(4)])


def test_old_backlog_closes_by_event_time_though_one_partition_is_quiet_and_lists_come_after_clicks(wire):
    put(wire, "interactions", [click(f"r{n}", "ab"[n % 2], LONG_AGO + 4000 * n + 5) for n in range(3000)])
    pass_time(wire, time.time())
    put(wire, "served", [served(f"r{n}", "ab", LONG_AGO + 4000 * n) for n in range(3000)], partition=1)
    with joining(wire):
        assert dict(labels(wire, 3000)) == {f"r{n}": [n % 2 == 0, n % 2 == 1] for n in range(3000)}


def test_events_dated_ten_years_ahead_close_no_window_and_a_click_is_an_activity_at_once(wire):
    now = time.time()
    with joining(wire):
        put(wire, "served", [served("r", "abc", now, user_id="u")])
        pass_time(wire, now + 10 * 365 * 86_400)
        sent = time.time()
        eventually(lambda: counted("slatewise_join_complete_timestamp_seconds") > sent + 1)
        wire.put("interactions", b"not an event")
        put(wire, "interactions", [click("r", "b", now + 1)], partition=1)
        [activity] = eventually(lambda: wire.events("activity", Activity))
        assert eventually(lambda: wire.events("dead_letters", DeadLetter))[0].stage == "route"
    assert (activity.user_id, activity.weights) == ("u", [0, 1, 0])
    assert wire.records("feedback") == []


def test_another_worker_rebuilds_the_open_windows_and_publishes_no_closed_one_again(wire):
    requests = [f"{kind}{n}" for n in range(8) for kind in ("closed", "open")]
    times = {request: LONG_AGO + 10_000 * request.startswith("open") for request in requests}
    with joining(wire):
        # Each closed window's click lies before the oldest open window, and its list after.
        put(wire, "interactions", [click(r, "a", times[r]) for r in sorted(requests)])
        wire.wait_for_commit("route", "interactions")
        put(wire, "served", [served(r, "ab", times[r]) for r in requests])
        pass_time(wire, LONG_AGO + 5000)
        assert {request for request, _ in labels(wire, 8)} == set(requests[::2])
    put(wire, "interactions", [click(r, "b", times[r]) for r in requests[1::2]])
    pass_time(wire, LONG_AGO + 20_000)
    with joining(wire):
        assert sorted(labels(wire, 16)) == sorted((r, [True, r.startswith("open")]) for r in requests)
