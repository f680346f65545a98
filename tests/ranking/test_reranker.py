from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slatewise.errors import Unavailable
from slatewise.events.types import Candidates, Rules, Spacing
from slatewise.ranking.judge import Pool
from slatewise.ranking.proposals import Proposals
from slatewise.ranking.reranker import Reranker
from slatewise.ranking.rules import Rulebook
from slatewise.settings import STRATEGIES, Arm, Experiment, Ranking
from slatewise.settings import Rules as RuleSettings
from slatewise_models.session import LocalModels


@pytest.fixture(scope="module")
def models(trained):
    return LocalModels(trained.directory / "models" / "slatewise")


@pytest.fixture(scope="module")
def make(trained, models):
    def reranker(predictor=models, **sections):
        return Reranker(trained.settings.model_copy(update=sections), predictor)

    return reranker


@pytest.fixture(scope="module")
def rerankers(make):
    return {strategy: make(ranking=Ranking(strategy=strategy)) for strategy in STRATEGIES}


requests = st.builds(
    Candidates,
    request_id=st.text(min_size=1, max_size=3),
    user_id=st.sampled_from([None, "u1", "stranger"]),
    item_ids=st.lists(st.integers(280, 330).map("i{}".format), unique=True, max_size=40),
    list_size=st.integers(0, 45),
    time=st.just(1.8e9),
    context=st.sampled_from([{}, {"device": "phone"}, {"device": [1, {"odd": None}]}]),
)


@settings(max_examples=25)
@given(st.lists(requests, max_size=4))
def test_every_strategy_gives_distinct_candidates_of_the_right_length(rerankers, batch):
    for reranker in rerankers.values():
        for request, (answer, served) in zip(batch, reranker.answer(batch), strict=True):
            assert answer.degraded is None
            assert len(set(answer.item_ids) & set(request.item_ids)) == len(answer.item_ids)
            assert len(answer.item_ids) == min(request.list_size, len(request.item_ids))
            assert (served.item_ids, served.list_id) == (answer.item_ids, answer.list_id)


def test_a_request_at_the_limits_gets_a_full_answer(rerankers):
    request = Candidates(request_id="r", item_ids=[f"i{n}" for n in range(2000)], list_size=200, time=1.8e9)
    [answer] = rerankers["full"].rerank([request])
    assert (len(set(answer.item_ids)), answer.degraded) == (200, None)


def test_items_that_nothing_tells_apart_keep_their_incoming_order(rerankers):
    request = Candidates(request_id="r", item_ids=[f"new{n}" for n in range(37)], time=1.8e9)
    for strategy in ("full", "prs", "ctr", "prfm"):
        assert rerankers[strategy].rerank([request])[0].item_ids == request.item_ids[:10]


def test_a_list_does_not_depend_on_its_neighbours_in_the_batch(trained, rerankers):
    batch = [replace(each, list_size=3 + at % 5) for at, each in enumerate(trained.shop().requests(40))]
    alone = [rerankers["full"].rerank([request])[0].item_ids for request in batch]
    assert [answer.item_ids for answer in rerankers["full"].rerank(batch)] == alone


def test_whole_lists_get_more_true_clicks_than_the_incoming_order_or_a_sort_by_ctr(trained, rerankers):
    shop = trained.shop()
    batch = shop.requests(400)
    clicks = {
        name: sum(
            shop.true_clicks(r, a.item_ids) for r, a in zip(batch, rerankers[name].rerank(batch), strict=True)
        )
        for name in ("incoming", "ctr", "prs", "full")
    }
    assert clicks["full"] > max(clicks["prs"], clicks["ctr"], 1.15 * clicks["incoming"])


def test_rules_hold_in_full_answers_and_in_degraded_ones(trained, make, rerankers):
    class Down:
        def predict(self, *_, **__):
            raise Unavailable("model_deadline", "hung")

    shop = trained.shop()
    [request] = shop.requests(1)
    category = {event.item_id: event.features["category"] for event in shop.catalog()[:300]}
    spacing = [Spacing(attribute="category", at_most=1, within=3)]
    request.rules = Rules(pins={request.item_ids[-1]: 2}, exclude=request.item_ids[:2], spacing=spacing)
    for reranker, reason in ((rerankers["full"], None), (make(Down()), "model_deadline")):
        [answer] = reranker.rerank([request])
        assert (answer.degraded, answer.relaxed, answer.item_ids[1]) == (reason, [], request.item_ids[-1])
        assert not set(answer.item_ids) & set(request.item_ids[:2])
        assert all(len({category[item] for item in answer.item_ids[at : at + 3]}) == 3 for at in range(4))


def test_users_stay_in_their_arm_and_arms_get_their_share(trained, make):
    arms = [Arm(name="plain", share=0.3, ranking=Ranking(strategy="incoming"))]
    batch = trained.shop().requests(1500)
    answers = make(experiment=Experiment(arms=arms)).rerank(batch)
    assert [answer.request_id for answer in answers] == [request.request_id for request in batch]
    assert {(answer.arm, answer.strategy) for answer in answers} == {
        ("plain", "incoming"),
        ("control", "full"),
    }
    users = {(answer.user_id, answer.arm) for answer in answers}
    assert len(users) == len({user for user, _ in users})
    assert Counter(arm for _, arm in users)["plain"] / len(users) == pytest.approx(0.3, abs=0.07)


def test_exploration_logs_the_true_chance_of_each_slots_item(trained, make):
    [request] = trained.shop().requests(1)
    batch = [replace(request, request_id=str(n)) for n in range(3000)]
    answers = make(ranking=Ranking(strategy="ctr", explore=0.4)).rerank(batch)
    shown = Counter(answer.item_ids[1] for answer in answers)
    logged = {answer.item_ids[1]: answer.propensities[1] for answer in answers}
    np.testing.assert_allclose([shown[item] / 3000 for item in logged], list(logged.values()), atol=0.025)
    assert sum(logged.values()) == pytest.approx(1)
    assert sum(answer.proposal == "explore" for answer in answers) == pytest.approx(1200, abs=100)


def test_prm_minds_who_leaves_and_keeps_the_incoming_order_past_its_depth():
    def ranked(onward, size):
        request = Candidates(request_id="r", item_ids=list(map(str, range(35))), time=0, list_size=size)
        constraints = Rulebook(RuleSettings()).constrain([request], lambda _: None, [[]])
        logits = np.stack([np.zeros(35), onward], axis=-1, dtype=np.float32)[None]
        scores = {"prm": lambda: np.linspace(-2, -1, 30, dtype=np.float32)[None]}
        pool = Pool(np.arange(35)[None], None, None, None, logits, None)
        return Proposals(pool, constraints, Ranking(), None, scores).prm()[0].tolist()

    assert ranked(np.full(35, 2), 33) == [*range(29, -1, -1), 30, 31, 32]
    assert ranked(np.where(np.arange(35) == 29, -2, 2), 3) == [28, 27, 29]


def test_only_rules_that_gave_way_are_named_and_integer_ids_mean_their_digits(rerankers):
    rules = Rules(spacing=[Spacing(attribute="category", at_most=1, within=2)], hold_back=60)
    request = Candidates(request_id="r", user_id="u1", item_ids=[7, 8, 8], time=0, rules=rules)
    [answer] = rerankers["full"].rerank([request])
    assert (sorted(answer.item_ids), answer.relaxed) == (["7", "8"], [])
    [(blind, _)] = rerankers["full"].answer([replace(request, item_ids=["7", "8"])], degraded="overload")
    assert blind.relaxed == ["hold_back", "spacing"]
