from itertools import permutations

import numpy as np
import pytest

from slatewise import best_list
from slatewise.arrays import sigmoid
from slatewise.ranking.context_search import EXTRA, context_lists, shortlist
from slatewise.ranking.proposals import most_clicks
from tests.ranking.planted import plant
from tests.ranking.ruled import Case, constrain


def short_of(*scored):
    return shortlist(most_clicks(*scored), *scored)


def search(model, case, lists=2):
    constraints = constrain([case])
    ctr, next_prob = sigmoid(model.logits).T[:, None]
    short = short_of(ctr if constraints.boost is None else ctr * constraints.boost, next_prob, constraints)
    effects = model.effects[np.ix_(short[0], short[0])][None]
    return context_lists(short, model.logits[short], effects, model.slot_bias, constraints, lists=lists)[0]


@pytest.mark.parametrize("below", [0, 0.5])
def test_planted_effects_earn_within_a_percent_of_an_exhaustive_local_search(below):
    rng = np.random.default_rng(0)
    totals = np.zeros(3)
    for _ in range(60):
        model = plant(rng, 50, below=below)
        blind = best_list(*sigmoid(model.logits).T, 10, alpha=0)
        totals += model.clicks([blind, search(model, Case(50, 10))[0], model.climb(blind)])
    blind, found, exhaustive = totals
    assert found > 0.99 * exhaustive > 1.15 * blind


def test_lists_are_distinct_and_best_first_by_boosted_clicks():
    rng = np.random.default_rng(1)
    for _ in range(50):
        model = plant(rng, 30)
        model.effects[..., 2, :] += rng.normal(0, 0.2, (30, 30, 2))
        case = Case(30, 8, boosts={3: 2.0, 4: 0.5})
        lists = search(model, case, lists=6)
        assert len(np.unique(lists, axis=0)) == 6
        assert (np.diff(model.clicks(lists, constrain([case]).boost[0])) < 1e-6).all()


def test_beam_wide_enough_for_every_list_finds_the_best():
    model = plant(np.random.default_rng(2), 5, categories=2)
    every = np.array(list(permutations(range(5))))
    assert search(model, Case(5, 5), lists=120)[0].tolist() == every[model.clicks(every).argmax()].tolist()


def test_best_list_repeats_when_there_is_no_other():
    assert search(plant(np.random.default_rng(3), 2), Case(2, 2, pins={1: 0})).tolist() == [[1, 0], [1, 0]]


def test_strong_boost_brings_the_weakest_item_near_the_top():
    model = plant(np.random.default_rng(4), 50)
    weakest = int(model.logits[:, 0].argmin())
    assert weakest not in search(model, Case(50, 5))[0]
    assert weakest in search(model, Case(50, 5, boosts={weakest: 500.0}))[0, :2]


def test_shortlist_starts_with_an_allowed_list_and_adds_the_best_of_the_rest():
    ctr = np.linspace(0.5, 0.1, 40)[None]
    [short] = short_of(ctr, np.full((1, 40), 0.8), constrain([Case(40, 3, pins={39: 1}, exclude={0})]))
    assert short.tolist() == [1, 39, *range(2, 3 + EXTRA)]
