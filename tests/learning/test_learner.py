from itertools import permutations

import numpy as np
import pytest
from prometheus_client import REGISTRY

from slatewise.features.keys import keys_of, user_tokens
from slatewise.learning.learner import Learner
from tests.learning.lists import activity, feedback, scored, scores, small_settings, traffic, weights_of


def counts(learner, item_ids):
    records = learner.counts.read(keys_of(list(item_ids)))
    return records["clicks"][:, 0].tolist(), records["expected"][:, 0].tolist()


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"slatewise_{name}_total", labels) or 0


@pytest.mark.parametrize("sampler", ["uniform", "dynamic"])
def test_weights_do_not_depend_on_how_lists_are_batched_even_while_rows_are_evicted(sampler):
    lists, results = traffic(600, items=5000), []
    for batch in (1, 7, 600):
        learner = Learner(small_settings(sampler=sampler, max_pairs=3, remembered_lists=100), seed=3)
        for start in range(0, len(lists), batch):
            learner.learn(lists[start : start + batch])
        results.append(weights_of(learner))
    assert len(results[0][0]) == 1024
    assert results[0] == results[1] == results[2]


def test_repeated_feedback_is_learned_from_once():
    lists, once, repeated = traffic(200), Learner(small_settings()), Learner(small_settings())
    once.learn(lists)
    before = metric("learned_lists", result="repeat")
    repeated.learn(lists[:100] + lists)
    repeated.learn(lists)
    assert weights_of(repeated) == weights_of(once)
    assert metric("learned_lists", result="repeat") - before == 300


def test_activity_counts_each_slot_once_in_any_order_and_with_repeats():
    stages = [
        activity("r", "abc", [1, 0, 0], [0, 0, 0]),
        activity("r", "abc", [1, 1, 0], [-1, 1, 0]),
        activity("r", "abc", [1, 1, 0], [-1, 4, 0]),
    ]
    for order in permutations(stages):
        learner = Learner(small_settings())
        learner.observe(order[:2])
        learner.observe(order)
        assert counts(learner, "abc") == ([0, 1, 0], [0.25, 0.25, 0])


def test_last_slot_of_the_longest_list_is_counted_and_its_feedback_still_learned():
    learner, items, weights = Learner(small_settings()), range(200), [0] * 199 + [1]
    learner.observe([activity("r", [str(item) for item in items], [1] * 200, weights)] * 2)
    learner.learn([feedback("r", items, weights)])
    assert counts(learner, ["0", "199"]) == ([0, 1], [0.25, 0.25])
    assert scores(learner, items).argmax() == 199


def test_request_that_takes_an_evicted_row_starts_with_nothing_counted():
    learner = Learner(small_settings(remembered_lists=4))
    learner.observe([activity(number, "a", [1], [1]) for number in range(20)])
    assert counts(learner, "a") == ([20], [5])


def test_endless_ids_stay_under_every_cap_and_evictions_are_counted():
    tables = ("prfm", "requests", "item_counts")
    before = [metric("evictions", table=table) for table in tables]
    learner = Learner(small_settings(remembered_lists=100))
    for number in range(1000):
        items = [2 * number + 10, 2 * number + 12]
        learner.observe([activity(number, [str(item) for item in [*items, -number]], [1, 1, 1], [1, 0, 0])])
        learner.learn([feedback(number, [0, *items], [1, 0, 0], user=f"user{number}")])
    assert len(learner.prfm.table) == 1024
    assert all(metric("evictions", table=table) > old for table, old in zip(tables, before, strict=True))
    assert scores(learner, [0, 2008], "stranger").argmax() == 0


@pytest.mark.parametrize(
    "bad",
    [
        feedback("bad", [0, 1], [1, 0, 0]),
        feedback("bad", [0, 1], [np.nan, 0]),
        feedback("bad", [0, 1], [1, 0], item_terms=b"12345678901"),
        feedback("bad", [0, 1], [1, 0], user_terms=b"1"),
        feedback("bad", [0, 1], [1, 0], **scored([0], [[0]], [0.0])),
        feedback("bad", [0, 1], [1, 0], **scored([0, 0], [[0], [0]], [0.0, 0.0])),
        feedback("bad", range(201), [1] + [0] * 200),
    ],
)
def test_malformed_feedback_is_skipped_and_its_neighbours_learned(bad, caplog):
    lists, clean, disturbed = traffic(70), Learner(small_settings()), Learner(small_settings())
    clean.learn(lists)
    disturbed.learn([*lists[:5], bad, *lists[5:]])
    assert weights_of(disturbed) == weights_of(clean)
    assert "'bad' is not learned from" in caplog.text


def test_malformed_activity_is_skipped_and_its_neighbours_counted():
    learner = Learner(small_settings())
    learner.observe([activity("bad", "ab", [1], [1, 1]), activity("good", "a", [1], [1])])
    assert counts(learner, "ab") == ([1, 0], [0.25, 0])


def test_empty_batches_and_lists_that_teach_nothing_take_no_rows():
    learner = Learner(small_settings())
    learner.observe([])
    learner.learn([])
    learner.learn(
        [feedback(0, [], []), feedback(1, [0, 1], [0, 0]), feedback(2, [0, 1], [1, 0], item_terms=b"")]
    )
    assert len(learner.prfm.table) == 0


def test_erased_user_is_gone_from_the_weights_and_the_counts():
    learner, token = Learner(small_settings()), user_tokens(["user3"])[0]
    learner.learn(traffic(300))
    learner.observe([activity("r", "a", [1], [1], user="user3")])
    others = scores(learner, range(5), "user4")
    learner.erase_user("user3")
    learner.erase_user("never seen")
    assert (scores(learner, range(5), "user3") == scores(learner, range(5), "stranger")).all()
    assert (scores(learner, range(5), "user4") == others).all()
    assert token not in learner.prfm.table.keys
    assert token not in learner.counts.read(keys_of(["a"]))["clickers"]
