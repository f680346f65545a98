"""What every search promises, whatever it maximises."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise import settings
from slatewise.ranking.context_search import context_lists, shortlist
from slatewise.ranking.diversity import dpp_lists, mmr_lists
from slatewise.ranking.fpsa import beam_lists, best_lists
from slatewise.ranking.proposals import most_clicks
from slatewise.ranking.rules import Rulebook, arrange
from tests.ranking.ruled import Case, cases, constrain, random_case

REWARD = {"alpha": 0.5, "beta": 0.5, "depth": "expected"}


def context(ctr, next_prob, tokens, constraints):
    rng = np.random.default_rng(0)
    short = shortlist(most_clicks(ctr, next_prob, constraints), ctr, next_prob, constraints)
    logits = np.take_along_axis(np.stack([ctr, next_prob], -1), short[..., None], 1) * 4 - 1
    effects = rng.normal(0, 0.5, (*short.shape, short.shape[1], 4, 2))
    return context_lists(short, logits, effects, np.zeros((200, 2)), constraints, lists=3)


SEARCHES = {
    "arrange": lambda ctr, next_prob, tokens, rules: arrange(ctr, rules)[:, None],
    "beam": lambda ctr, next_prob, tokens, rules: beam_lists(ctr, next_prob, rules, beam=4, **REWARD),
    "optimum": lambda ctr, next_prob, tokens, rules: best_lists(ctr, next_prob, rules, **REWARD)[:, None],
    "context": context,
    "mmr": lambda ctr, next_prob, tokens, rules: mmr_lists(ctr, tokens, rules, 0.3)[:, None],
    "dpp": lambda ctr, next_prob, tokens, rules: dpp_lists(ctr, tokens, rules, 0.3)[:, None],
}
every_search = pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)


def assert_contract(search, batch, probabilities=None):
    rng = np.random.default_rng(0)
    shape = (len(batch), max(case.count for case in batch))
    drawn = rng.choice(probabilities, (2, *shape)) if probabilities else rng.random((2, *shape))
    constraints = constrain(batch)
    found = search(*drawn.astype(np.float32), rng.integers(6, size=(*shape, 3), dtype=np.uint32), constraints)
    assert found.dtype == np.int32
    assert found.shape[::2] == (len(batch), max(case.length for case in batch))
    # That this list strays from the rules as little as any can is checked by brute force in test_rules.
    least = arrange(np.zeros(shape), constraints).tolist()
    for case, lists, reference in zip(batch, found.tolist(), least, strict=True):
        for padded in lists:
            items = padded[: case.length]
            assert set(padded[case.length :]) <= {-1}
            assert len(set(items)) == case.length
            assert set(items) <= set(range(case.count)) - case.exclude
            assert case.is_pinned(items)
            assert case.breaches(items) == case.breaches(reference[: case.length])


@every_search
@given(batch=st.lists(cases(most=30, longest=10), min_size=1, max_size=3))
def test_lists_are_distinct_candidates_of_the_right_length_that_obey_the_rules(search, batch):
    assert_contract(search, batch)


@every_search
@pytest.mark.parametrize("probabilities", [None, [0, 0.5, 1], [0.5, np.nan]], ids=["any", "certain", "nan"])
def test_tight_rules_hold_whatever_the_scores(search, probabilities):
    rng = np.random.default_rng(1)
    batch = [random_case(rng, int(rng.integers(4, 30)), int(rng.integers(2, 12))) for _ in range(150)]
    assert_contract(search, batch, probabilities)


@every_search
@pytest.mark.parametrize(("count", "size"), [(0, 0), (0, 5), (1, 0), (1, 5), (5, 0)])
def test_smallest_requests_are_answered_alone_and_among_others(search, count, size):
    assert_contract(search, [Case(count, size)])
    assert_contract(search, [Case(4, 3), Case(count, size), Case(2, 2, exclude={0, 1})])


@every_search
def test_largest_request_is_answered(search):
    assert_contract(search, [random_case(np.random.default_rng(2), 2000, 200)])


@every_search
@pytest.mark.parametrize("rules", [settings.Rules(), settings.Rules(hold_back=1)])
def test_empty_batch_gives_no_lists(search, rules):
    none = np.zeros((0, 0), np.float32)
    constraints = Rulebook(rules).constrain([], {}.get, [])
    assert len(search(none, none, np.zeros((0, 0, 3), np.uint32), constraints)) == 0
