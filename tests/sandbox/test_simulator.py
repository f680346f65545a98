from itertools import permutations

import numpy as np
import pytest

from slatewise.events.types import Candidates, Reranked
from slatewise.sandbox.simulator import Shop, ShopConfig

FLAT = {"scrolling": False, "position_decay": 0, "fatigue": 0, "anchoring": 0}


def test_reactions_average_to_the_true_clicks():
    shop = Shop()
    [request] = shop.requests(1)
    shown = shop.best_list(request)
    clicks = [len(shop.react(request, shown)) - 1 for _ in range(4000)]
    assert abs(np.mean(clicks) - shop.true_clicks(request, shown)) < 4 * np.std(clicks) / 4000**0.5


@pytest.mark.parametrize("effect", [None, *FLAT])
def test_order_matters_only_through_the_effects_that_are_on(effect):
    shop = Shop(ShopConfig(**{name: off for name, off in FLAT.items() if name != effect}))
    [request] = shop.requests(1)
    forwards, backwards = (shop.true_clicks(request, request.item_ids[::step]) for step in (1, -1))
    assert (forwards == pytest.approx(backwards)) == (effect is None)


def test_local_search_comes_close_to_brute_force():
    shop = Shop(ShopConfig(candidates=6, list_size=3))
    for request in shop.requests(20):
        best = max(shop.true_clicks(request, order) for order in permutations(request.item_ids, 3))
        assert 0.9 * best <= shop.true_clicks(request, shop.best_list(request)) <= best


def test_drift_changes_only_later_requests():
    calm, drifting = Shop(), Shop()
    [before] = drifting.requests(1)
    drifting.drift(0.7)
    [after] = drifting.requests(1)
    assert drifting.true_clicks(before, before.item_ids) == calm.true_clicks(before, before.item_ids)
    assert drifting.true_clicks(after, after.item_ids) != calm.true_clicks(after, after.item_ids)


def test_log_is_seeded_and_in_time_order_with_distinct_candidates():
    events = list(Shop(seed=3).log(5000))
    assert events == list(Shop(seed=3).log(5000))
    assert (np.diff([event.time for event in events]) >= 0).all()
    assert {len(set(e.item_ids)) for e in events if isinstance(e, Candidates)} == {50}


def test_logged_propensities_are_the_frequencies_of_the_logging_policy():
    events = Shop(ShopConfig(candidates=5, list_size=2, shuffle_share=0.5)).log(4000)
    chances = np.array([event.propensities for event in events if isinstance(event, Reranked)])
    assert (1 / chances).mean(axis=0) == pytest.approx([5, 5], rel=0.05)


def test_features_are_padded_to_the_number_asked_for():
    catalog = Shop(ShopConfig(items=60, users=9, features=13, vector=True)).catalog()
    assert {len(entry.features) for entry in catalog} == {13}
