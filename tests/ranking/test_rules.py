from itertools import permutations
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given

from slatewise import settings
from slatewise.events.types import Candidates, Rules, Spacing
from slatewise.ranking import backtracking
from slatewise.ranking.rules import Rulebook, arrange
from tests.ranking.ruled import NOW, Case, cases, constrain, random_case, seen


def answer(standing=None, own=None, *, items="abcde", size=3, history=()):
    """The incoming order under the settings' rules and the request's own, and what was relaxed."""
    request = Candidates(request_id="r", item_ids=list(items), time=NOW, list_size=size, rules=own)
    attributes = {"brand": np.array([[1, 1, 2, 2, 0]], np.uint32)}
    constraints = Rulebook(settings.Rules(**standing or {})).constrain([request], attributes.get, [history])
    [chosen] = arrange(np.zeros((1, len(items))), constraints)
    return "".join(items[item] for item in chosen), constraints.relaxed[0]


def incoming(case):
    constraints = constrain([case])
    return arrange(np.zeros((1, case.count)), constraints)[0].tolist(), constraints.relaxed[0]


def assert_matches_brute_force(case):
    shown = [item for item in range(case.count) if item not in case.exclude]
    lists = [items for items in permutations(shown, case.length) if case.is_pinned(items)]
    least = min(map(case.breaches, lists))
    chosen, relaxed = incoming(case)
    assert tuple(chosen) in lists
    assert case.breaches(chosen) == least
    gave_way = {
        "hold_back": least[-1] > 0,
        "spacing": list(least[:-1]) != [at_most for _, at_most, _ in case.spacing],
        "pins": len(case.possible_pins()) < len(case.pins),
    }
    assert relaxed == [name for name, gave in gave_way.items() if gave]
    if not gave_way["hold_back"]:
        limits = least[:-1]
        fits = (items for items in lists if not case.held.intersection(items))
        assert tuple(chosen) == next(items for items in fits if tuple(case.crowding(items)) == limits)


@given(cases())
def test_rules_hold_whenever_they_can_and_otherwise_give_way_least(case):
    assert_matches_brute_force(case)


def test_tight_rules_give_way_no_more_than_brute_force_needs():
    rng = np.random.default_rng(0)
    for _ in range(400):
        assert_matches_brute_force(random_case(rng, int(rng.integers(4, 8)), int(rng.integers(3, 7))))


def test_without_rules_every_list_is_allowed():
    requests = [Candidates(request_id="r", item_ids=list(items), time=0) for items in ("abc", "")]
    constraints = Rulebook(settings.Rules()).constrain(requests, {}.get, [[], []])
    assert (constraints.boost, constraints.relaxed, constraints.free.all()) == (None, [[], []], True)
    assert arrange(np.array([[1, 2, 1], [0, 0, 0]]), constraints).tolist() == [[1, 0, 2], [-1, -1, -1]]


def test_request_that_no_rule_touches_is_free():
    batch = [Case(3, 2), Case(3, 2, boosts={0: 2}), Case(3, 2, exclude={0}), Case(3, 2, pins={0: 1})]
    batch += [Case(3, 2, held={0}), Case(3, 2, spacing=[("a", 1, 2)], values={"a": [1, 1, 2]})]
    assert constrain(batch).free.tolist() == [True, True, False, False, False, False]


@pytest.mark.parametrize(
    ("standing", "own", "expected"),
    [
        ({"pins": {"e": 1}}, None, ("eab", [])),
        ({"pins": {"z": 1}}, None, ("abc", [])),
        ({"pins": {"e": 1}}, Rules(pins={"e": 3}), ("abe", [])),
        ({"pins": {"d": 1}}, Rules(pins={"e": 1}), ("eab", ["pins"])),
        ({"pins": {"e": 4}}, None, ("abc", ["pins"])),
        ({"exclude": ["e"]}, Rules(pins={"e": 1}), ("abc", ["pins"])),
    ],
)
def test_pin_holds_unless_overruled_or_impossible(standing, own, expected):
    assert answer(standing, own) == expected


def test_exclusions_add_up_and_shorten_the_list_rather_than_give_way():
    assert answer({"exclude": ["a", "b"]}, Rules(exclude=["b", "c", "e"])) == ("d", [])


def test_boost_of_the_request_replaces_that_of_the_settings():
    standing = settings.Rules(boosts={"0": 2, "1": 3, "other": 4})
    boost = constrain([Case(3, 2, boosts={1: 0.5}), Case(2, 2)], standing).boost
    assert boost.tolist() == [[2, 0.5, 1], [2, 3, 1]]


def test_spacing_looks_ahead_to_a_pinned_slot():
    rules = Rules(pins={"b": 2}, spacing=[Spacing(attribute="brand", at_most=1, within=2)])
    assert answer(own=rules) == ("cbd", [])


def test_spacing_on_an_unknown_attribute_is_relaxed_and_the_others_hold():
    spacing = [{"attribute": name, "at_most": 1, "within": 2} for name in ("colour", "brand")]
    assert answer({"spacing": spacing}) == ("acb", ["spacing"])


def test_only_items_seen_within_the_period_are_held_back():
    history = [seen("a", ago=10, shown="ab"), seen("c", ago=61)]
    assert answer({"hold_back": 60}, history=history) == ("bcd", [])
    assert answer({"hold_back": 60}, Rules(hold_back=100), history=history) == ("bde", [])
    assert answer({"hold_back": 60}, Rules(hold_back=0), history=history) == ("abc", [])


def test_hold_back_gives_back_the_items_last_seen_longest_ago():
    history = [seen("a", ago=5), seen("abc", ago=50), seen("d", ago=20)]
    assert answer({"hold_back": 60}, size=4, history=history) == ("bcde", ["hold_back"])


def test_pinned_item_is_shown_although_it_was_just_seen():
    assert answer({"hold_back": 60, "pins": {"c": 1}}, history=[seen("c", ago=1)]) == ("cab", ["hold_back"])


def test_longest_list_that_needs_every_scarce_item_is_found():
    case = Case(2000, 200, spacing=[("a", 1, 2)], values={"a": [2] * 50 + [3] * 50 + [1] * 1900})
    chosen, relaxed = incoming(case)
    assert (case.crowding(chosen), len(set(chosen)), relaxed) == ([1], 200, [])


def test_longest_list_gives_back_only_the_held_items_that_spacing_needs():
    values = {"a": [1] * 1000 + [2] * 1000}
    case = Case(2000, 200, held=set(range(1030, 2000)), spacing=[("a", 1, 2)], values=values)
    chosen, relaxed = incoming(case)
    assert (case.breaches(chosen), relaxed) == ((1, 70), ["hold_back"])


def test_tangle_of_spacing_rules_on_the_longest_list_still_gives_a_list():
    rng = np.random.default_rng(0)
    values = {name: (rng.zipf(1.3, 2000) % 12 + 1).tolist() for name in "abc"}
    spacing = [("abc"[rule % 3], 1 + rule // 3, 6 + 12 * rule) for rule in range(16)]
    case = Case(2000, 200, pins={1999: 7}, spacing=spacing, values=values)
    chosen, relaxed = incoming(case)
    assert (len(set(chosen)), chosen[7], case.crowding(chosen)[0], relaxed) == (200, 1999, 1, ["spacing"])


def test_warm_up_reaches_the_backtracking_search(monkeypatch):
    backtrack = Mock(wraps=backtracking._backtrack.__call__)
    monkeypatch.setattr(backtracking, "_backtrack", backtrack)
    Rulebook.warm_up()
    backtrack.assert_called()


def test_search_that_runs_out_of_work_relaxes_the_rule_and_says_so(monkeypatch):
    case = Case(3, 3, spacing=[("a", 1, 2)], values={"a": [2, 1, 1]})
    assert incoming(case) == ([1, 0, 2], [])
    constraints = constrain([case])
    monkeypatch.setattr(backtracking, "BASE_WORK", 0)
    monkeypatch.setattr(backtracking, "WORK_PER_PAIR", 0)
    assert incoming(case) == ([0, 1, 2], ["spacing"])
    assert arrange(np.array([[3, 1, 2]]), constraints).tolist() == [[1, 0, 2]]
