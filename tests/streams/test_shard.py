"""When windows close, and what a rebuild gives, on hand-made partitions of `joining`."""

from random import Random

from hypothesis import given
from hypothesis import strategies as st

from slatewise import settings
from slatewise.events.types import Interaction
from slatewise.streams.internal import Arrival, Progress
from slatewise.streams.router import Source
from slatewise.streams.shard import Bookmark, Shard
from tests.streams.wire import served

RULES = settings.Join(window=10, grace=1, patience=100)


def listed(request_id, at, sent=None):
    return Arrival(at if sent is None else sent, served=served(request_id, "abc", at))


def click(request_id, item, at, sent=None):
    interaction = Interaction(request_id=request_id, type="click", item_ids=[item], time=at)
    return Arrival(at if sent is None else sent, interaction=interaction)


def mark(complete, *clocks, sources=("served", "interactions")):
    return Progress(2, dict.fromkeys(sources, complete), list(clocks))


class Partition:
    def __init__(self, rules=RULES):
        self.shard, self.offset = Shard(rules, Bookmark()), 0

    def read(self, *entries):
        numbered, self.offset = list(enumerate(entries, self.offset)), self.offset + len(entries)
        _, feedbacks = self.shard.read(numbered, self.offset)
        return {feedback.served.request_id: feedback.clicked for feedback in feedbacks}


def test_with_no_interactions_at_all_a_window_closes_by_the_wall_clock():
    partition = Partition()
    assert partition.read(listed("r", 1000), mark(1010.9)) == {}
    assert partition.read(mark(1011)) == {"r": [False, False, False]}


def test_window_waits_for_a_source_that_is_behind():
    partition = Partition()
    assert partition.read(listed("r", 1000), mark(5000, (1020, 1020), sources=["served"])) == {}
    assert partition.read(mark(1004, sources=["interactions"])) == {}
    assert partition.read(click("r", "b", 1005), mark(5000)) == {"r": [False, True, False]}


def test_old_log_at_full_speed_closes_by_event_time_after_the_grace():
    partition = Partition()
    assert partition.read(listed("r", 50, sent=1000), mark(1000.5, (1000.2, 500))) == {}
    assert partition.read(click("r", "a", 55, sent=1001), mark(1001.5)) == {"r": [True, False, False]}


def test_clicks_wait_for_a_rerank_worker_that_lags_but_not_for_ever():
    partition = Partition()
    partition.read(
        click("r", "c", 55, sent=1000), click("never", "c", 55, sent=1000), mark(1050, (1001, 9000))
    )
    assert partition.read(listed("r", 50, sent=1060), mark(1061)) == {"r": [False, False, True]}
    partition.read(mark(1100))
    assert (len(partition.shard.windows), partition.shard.windows.tally) == (0, {"no_list": 1})


def test_list_dated_ten_years_ahead_closes_on_time_and_leaves_the_others_alone():
    partition = Partition()
    assert partition.read(listed("ahead", 4e8, sent=1000), listed("r", 1005), mark(1011)).keys() == {"ahead"}
    assert partition.read(click("r", "a", 1012), mark(1016)) == {"r": [True, False, False]}


def test_stalled_clocks_leave_nothing_growing():
    partition = Partition(settings.Join(max_open=50))
    for number in range(5000):
        partition.read(listed(f"r{number}", 1000), click(f"stray{number}", "a", 1000))
    held = [len(part) for part in vars(partition.shard).values() if hasattr(part, "__len__")]
    assert max(held) < 1200


def test_source_is_complete_to_the_last_end_that_it_reached_or_in_a_backlog_to_its_records():
    source = Source()
    source.ends.extend([(100, 5), (101, 9)])
    assert (source.advance(4), source.advance(8), source.advance(9)) == (0, 100, 101)
    source.ends.extend([(900, 5000), (901, 5000), (902, 5000)])
    source.stamps.extend([200, 900, 201, 202])
    assert source.advance(50) == 200


@given(st.integers(0, 10_000))
def test_rebuilds_at_any_moment_give_the_labels_of_an_undisturbed_run(seed):
    random, log = Random(seed), []
    for number in range(40):
        at = 1000 + number
        log.append((at, listed(f"r{number}", at)))
        for _ in range(random.randrange(3)):
            when = at + random.uniform(-3, 9)
            log.append((when, click(f"r{number}", random.choice("abc"), when)))
    log += [(at, mark(at, (at, at))) for at in range(1000, 1060)]
    entries = list(enumerate(entry for _, entry in sorted(log, key=lambda each: each[0])))
    expected = Partition().read(*(entry for _, entry in entries))

    shard, reached, commit, published = Shard(RULES, Bookmark()), 0, (0, Bookmark()), []
    while reached < len(entries):
        batch = entries[reached : reached + random.randint(1, 40)]
        reached += len(batch)
        published += shard.read(batch, reached)[1]
        if random.random() < 0.6:
            commit = shard.bookmark(reached) or commit
        if random.random() < 0.2 and reached < len(entries):
            reached, shard = commit[0], Shard(RULES, commit[1])
    assert len(expected) == 40
    assert {feedback.served.request_id for feedback in published} == expected.keys()
    assert all(feedback.clicked == expected[feedback.served.request_id] for feedback in published)
