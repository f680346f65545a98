import doctest
import json
from importlib import import_module
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise import best_list, fpsa
from slatewise.ranking.fpsa import beam_lists, best_lists
from tests.ranking.ruled import Case, constrain, random_case

# Eighths multiply exactly, so that ties are real and not an accident of rounding.
eighths = st.sampled_from([0, 0, 0.125, 0.25, 0.5, 0.75, 0.875, 1, 1])
candidates = st.lists(st.tuples(eighths, eighths), min_size=1, max_size=6)
rewards = st.fixed_dictionaries(
    {"alpha": eighths, "beta": eighths, "depth": st.sampled_from(["expected", "final"])}
)
DEFAULT = {"alpha": 0.5, "beta": 0.5, "depth": "expected"}


def reward(items, ctr, next_prob, alpha, beta, depth):
    reach, views, clicks = 1, 1, 0
    for item in items:
        clicks += reach * ctr[item]
        reach *= next_prob[item]
        views += reach
    return alpha * (reach if depth == "final" else views) + beta * clicks


def plain_beam(ctr, next_prob, size, beam, form, allowed=lambda items: True):
    kept = [[]]
    for _ in range(size):
        longer = [[*items, item] for items in kept for item in range(len(ctr)) if item not in items]
        kept = sorted(filter(allowed, longer), key=lambda items: -reward(items, ctr, next_prob, **form))[
            :beam
        ]
    return kept


def test_beam_matches_the_worked_cases(shared):
    lines = (shared / "cases" / "fpsa.jsonl").read_text().splitlines()
    assert lines
    for case in map(json.loads, lines):
        options = {key: case[key] for key in ("beam", "alpha", "beta", "depth")}
        assert fpsa(case["ctr"], case["next"], case["size"], **options).tolist() == case["lists"]


@given(candidates, st.integers(0, 6), st.integers(1, 8), rewards)
def test_beam_matches_a_plain_one_ties_included(pairs, size, beam, form):
    ctr, next_prob = zip(*pairs, strict=True)
    expected = plain_beam(ctr, next_prob, min(size, len(pairs)), beam, form)
    assert fpsa(ctr, next_prob, size, beam=beam, **form).tolist() == expected


def test_beam_matches_a_plain_one_on_many_candidates():
    ctr, next_prob = np.random.default_rng(0).random((2, 200))
    assert fpsa(ctr, next_prob, 12).tolist() == plain_beam(ctr, next_prob, 12, 5, DEFAULT)


def test_beam_under_spacing_reaches_far_down_the_order_as_a_plain_one_does():
    ctr, next_prob = np.linspace(0.9, 0.1, 80), np.full(80, 0.9)
    case = Case(80, 6, spacing=[("a", 1, 3)], values={"a": [1] * 60 + [2] * 10 + [3] * 10})
    [lists] = beam_lists(ctr[None], next_prob[None], constrain([case]), beam=3, **DEFAULT)
    expected = plain_beam(ctr, next_prob, 6, 3, DEFAULT, lambda items: case.crowding(items) == [1])
    assert lists.tolist() == expected


@given(candidates, st.integers(0, 6), rewards)
def test_optimum_matches_brute_force(pairs, size, form):
    ctr, next_prob = zip(*pairs, strict=True)
    every = list(permutations(range(len(pairs)), min(size, len(pairs))))
    found = tuple(best_list(ctr, next_prob, size, **form))
    assert found in every
    assert reward(found, ctr, next_prob, **form) == max(reward(one, ctr, next_prob, **form) for one in every)


def test_optimum_stays_exact_when_items_are_excluded():
    rng = np.random.default_rng(0)
    ctr, next_prob = rng.random((2, 50, 12))
    batch = [Case(12, 4, exclude=random_case(rng, 12, 4).held) for _ in ctr]
    for row, found in enumerate(best_lists(ctr, next_prob, constrain(batch), **DEFAULT)):
        shown = np.setdiff1d(range(12), list(batch[row].exclude))
        assert (
            found[found >= 0].tolist() == shown[best_list(ctr[row, shown], next_prob[row, shown], 4)].tolist()
        )


@pytest.mark.parametrize("next_prob", [0, 0.7, 1])
def test_equal_candidates_keep_the_incoming_order(next_prob):
    equal = [0.1] * 40, [next_prob] * 40
    assert fpsa(*equal, 5)[0].tolist() == best_list(*equal, 5).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("count", "size", "length"), [(0, 0, 0), (0, 3, 0), (2, 0, 0), (1, 9, 1)])
def test_size_is_cut_to_the_candidates(count, size, length):
    assert fpsa([0.5] * count, [0.5] * count, size).shape == (1, length)
    assert best_list([0.5] * count, [0.5] * count, size).shape == (length,)


@pytest.mark.parametrize("search", [fpsa, best_list])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ctr": [0.1]}, "ctr has 1 values and next_prob has 2"),
        ({"ctr": [0.1, 1.5]}, r"ctr\[1\] is 1.5"),
        ({"ctr": [[0.1, 0.2]]}, "ctr must have one dimension"),
        ({"ctr": ["a", "b"]}, "ctr must be a sequence of numbers"),
        ({"next_prob": [np.nan, 0.5]}, r"next_prob\[0\] is nan"),
        ({"size": -1}, "size must be a whole number"),
        ({"size": 1.5}, "size must be a whole number"),
        ({"alpha": -1}, "alpha and beta must be finite"),
        ({"beta": "1"}, "alpha and beta must be finite"),
        ({"depth": "last"}, "depth must be"),
    ],
)
def test_bad_input_is_refused_by_name(search, change, message):
    with pytest.raises(ValueError, match=message):
        search(**{"ctr": [0.1, 0.2], "next_prob": [0.5, 0.5], "size": 1} | change)


def test_empty_beam_is_refused():
    with pytest.raises(ValueError, match="beam must be a whole number of at least 1"):
        fpsa([0.1], [0.5], 1, beam=0)


def test_examples_in_the_docstrings_are_right():
    result = doctest.testmod(import_module("slatewise.ranking.fpsa"))
    assert result.attempted > result.failed == 0
