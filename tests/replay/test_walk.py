from msgspec import msgpack

from slatewise.events.timeline import Packed
from slatewise.events.types import Candidates, Feedback, Interaction, Item, Reranked
from slatewise.features.batch import gather
from slatewise.ranking.served import served
from slatewise.replay.episodes import with_lists
from slatewise.replay.walk import Walk, logged_lists
from slatewise.scoring.bundle import Bundle
from slatewise.settings import Join, Settings
from tests.features import shelf


def asks(request_id, at, user="u"):
    request = Candidates(request_id=request_id, user_id=user, item_ids=["a", "b", "c"], list_size=2, time=at)
    return Packed(at, request_id, msgpack.encode(request))


def does(kind, request_id, items, at):
    return Interaction(request_id=request_id, type=kind, item_ids=list(items), time=at)


def walk(*events, **options):
    """For each request the items that its user had clicked and the first item's price; and the feedback."""
    encoding, known = shelf.encoding(), {}
    walker = Walk(Settings(join=Join(window=60)), encoding, {}, seed=0)

    def serve(requests, logged):
        batch = gather(requests, walker.features, encoding)
        for request, history, index in zip(requests, batch.histories, batch.index, strict=True):
            clicked = [i for past in history for i, w in zip(past.item_ids, past.weights, strict=True) if w]
            known[request.request_id] = (clicked, float(batch.item_rows["values"][index[0], 0]))
        return None, served(Bundle(None, encoding, {}), batch, logged_lists(requests, logged))

    outcomes = list(walker.run(with_lists([price(1, at=0), *events], 60), serve, **options))
    return known, {each.served.request_id: each for each in outcomes if isinstance(each, Feedback)}


def price(amount, at):
    return Item(item_id="a", time=at, features={"price": amount})


def test_a_request_knows_clicks_older_than_the_delay_and_the_catalog_as_it_stood():
    known, _ = walk(
        asks("1", 1),
        does("click", "1", "b", 5),
        asks("2", 5.5),
        price(2, at=6),
        asks("3", 6.5),
        price(3, at=7),
    )
    assert known == {"1": ([], 1), "2": ([], 1), "3": (["b"], 2)}


def test_a_frozen_walk_keeps_the_state_of_the_pause_and_still_labels_lists():
    events = (
        asks("1", 1),
        does("click", "1", "a", 9.9),
        asks("2", 10),
        does("click", "2", "b", 11),
        price(2, at=12),
    )
    known, feedback = walk(*events, asks("3", 20), pause=10, freeze=True)
    assert known["2"] == known["3"] == (["a"], 1)
    assert feedback["2"].clicked == [False, True]


def test_the_list_is_the_logged_answer_or_else_what_was_exposed_and_a_repeated_request_counts_once():
    answer = Reranked(request_id="1", item_ids=["c", "a"], time=2)
    _, feedback = walk(
        asks("1", 1), asks("2", 1.5), answer, asks("1", 3), does("exposure", "2", "b", 4), asks("3", 5)
    )
    assert {key: each.served.item_ids for key, each in feedback.items()} == {
        "1": ["c", "a"],
        "2": ["b", "a"],
        "3": ["a", "b"],
    }
    assert feedback["1"].served.time == 1


def test_of_a_retried_requests_lists_the_exposed_one_counts_without_items_that_were_no_candidates():
    answers = [
        Reranked(request_id="1", item_ids=list(items), time=2, list_id=items) for items in ("ab", "cxb")
    ]
    _, feedback = walk(asks("1", 1), *answers, does("exposure", "1", "cx", 3), does("click", "1", "b", 4))
    assert (feedback["1"].served.item_ids, feedback["1"].clicked) == (["c", "b"], [False, True])
