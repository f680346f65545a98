import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise import settings
from slatewise.events.types import FORMAT, Interaction, Served
from slatewise.learning.join import MAX_EVENTS, Join

WINDOW = 60


def listed(request_id, items, at=0, list_id="first"):
    return Served(format=FORMAT, request_id=request_id, list_id=list_id, item_ids=list(items), time=at)


def event(kind, request_id, items, at=5, list_id=None):
    return Interaction(request_id=request_id, type=kind, item_ids=list(items), time=at, list_id=list_id)


def new_join(**rules):
    return Join(settings.Join(window=WINDOW, **rules))


def labels(*events, **rules):
    join = new_join(**rules)
    for each in events:
        join.add(each)
    [feedback] = join.close(until=WINDOW)
    return feedback


@pytest.fixture
def join():
    return new_join()


def test_click_that_arrives_before_its_list_is_joined_once(join):
    [activity] = join.add(event("click", "r1", "b"), listed("r1", "abc"), event("click", "r1", "b"))
    [feedback] = join.close(until=WINDOW + 1)
    assert feedback.clicked == [False, True, False]
    assert (activity.seen, activity.weights) == ([True, True, False], [0, 1, 0])


def test_list_without_interactions_closes_at_its_end_and_not_before(join):
    assert join.add(listed("late", "ab", at=10), listed("early", "ab")) == []
    assert join.close(until=WINDOW - 1) == []
    assert [each.served.request_id for each in join.close(until=WINDOW + 10)] == ["early", "late"]


def test_all_seen_gives_an_activity_for_a_list_alone():
    [activity] = new_join(all_seen=True).add(listed("r", "ab"))
    assert activity.seen == [True, True]


def test_interaction_that_changes_no_label_gives_no_activity(join):
    join.add(listed("r", "abc"), event("cart", "r", "c"))
    assert join.add(event("click", "r", "c", at=9), event("exposure", "r", "ab")) == []


def test_exposure_marks_only_its_own_items():
    assert labels(listed("r", "abcd"), event("exposure", "r", "db")).seen == [False, True, False, True]


def test_dislike_wins_a_slot_and_otherwise_the_largest_weight_does():
    reactions = [event("purchase", "r", "ab"), event("click", "r", "abc"), event("dislike", "r", "a")]
    assert labels(listed("r", "abcd"), *reactions).weights == [-1, 4, 1, 0]


def test_unusable_interactions_give_no_label_and_are_counted(join):
    join.add(
        listed("r", "ab"), event("click", "r", "z"), event("hover", "r", "a"), event("click", "gone", "a")
    )
    join.add(event("click", "r", "b", at=WINDOW + 1))
    [feedback] = join.close(until=1000)
    join.add(event("click", "r", "a"), listed("r", "ab"))
    assert feedback.weights == [0, 0]
    assert join.tally == {"not_in_list": 1, "unknown_type": 1, "no_list": 1, "late": 2, "repeat": 1}
    assert (len(join), join.close(until=2000)) == (0, [])


def test_retried_request_is_labelled_on_the_list_that_was_echoed_or_else_exposed():
    lists = listed("r", "abc"), listed("r", "cba", list_id="second")
    assert labels(*lists, event("exposure", "r", "cb")).served.list_id == "second"
    assert labels(*lists, event("exposure", "r", "ab")).served.list_id == "first"
    assert labels(*lists, event("click", "r", "a", list_id="second")).seen == [True, True, True]


def test_click_keeps_its_place_in_activities_when_a_retry_turns_out_to_be_the_list_shown(join):
    [before] = join.add(listed("r", "abc"), event("click", "r", "a", list_id="second"))
    [after] = join.add(listed("r", "dab", list_id="second"))
    assert (before.weights, after.weights) == ([1, 0, 0], [1, 0, 0, 0])
    assert (after.item_ids, after.seen) == (list("abcd"), [True, False, False, True])


def test_endless_lists_and_strays_stay_under_the_cap_and_no_list_is_lost():
    join, closed = new_join(max_open=10), []
    for number in range(100):
        join.add(listed(f"r{number}", "ab"), event("click", f"stray{number}", "a"))
        closed += join.close(until=0)
        assert len(join) <= 10
    assert join.tally["evicted"] == 190
    assert len(closed + join.close(until=WINDOW)) == 100


def test_one_request_cannot_hold_endless_interactions(join):
    join.add(*(event("click", "r", "a", at=n) for n in range(MAX_EVENTS + 5)))
    assert join.tally == {"too_many": 5}


requests = st.sampled_from(["r1", "r2"])
list_ids = st.sampled_from(["first", "second"])
items = st.lists(st.sampled_from("abcde"), unique=True, max_size=4)
kinds = st.sampled_from(["exposure", "click", "cart", "dislike", "hover"])
lists = st.lists(
    st.builds(listed, requests, items, st.integers(0, 3), list_ids),
    unique_by=lambda each: (each.request_id, each.list_id),
)
reactions = st.lists(st.builds(event, kinds, requests, items, st.integers(0, 70), st.none() | list_ids))


@given(lists, reactions, st.randoms(use_true_random=False))
def test_any_order_of_arrival_with_repeats_gives_the_same_labels(lists, reactions, random):
    events = lists + reactions
    calm, shuffled = new_join(), new_join()
    calm.add(*events)
    latest = {}
    for each in random.sample(events + events[::2], len(events + events[::2])):
        latest |= {activity.request_id: activity for activity in shuffled.add(each)}
    feedbacks = calm.close(until=1000)
    assert shuffled.close(until=1000) == feedbacks
    assert len(feedbacks) == len({each.request_id for each in lists})
    for feedback in feedbacks:
        if any(feedback.seen):
            activity = latest[feedback.served.request_id]
            assert seen_weights(activity.item_ids, activity) == seen_weights(
                feedback.served.item_ids, feedback
            )


def seen_weights(item_ids, labelled):
    slots = zip(item_ids, labelled.seen, labelled.weights, strict=True)
    return {item: weight for item, seen, weight in slots if seen}
