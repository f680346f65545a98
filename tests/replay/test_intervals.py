import numpy as np
import pytest
from scipy import stats

from slatewise.replay.intervals import Estimate, ratio
from slatewise.replay.report import figures_of
from slatewise.sandbox.simulator import Shop, ShopConfig
from tests.replay.steps import ledger_of, simulate


def test_with_a_list_for_each_user_a_difference_has_the_paired_t_interval():
    a, b = np.random.default_rng(0).random((2, 30))
    first, second = (ratio(values, np.ones(30), np.arange(30), 30) for values in (a, b))
    gap = (first - second).estimate()
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_rel(a, b).confidence_interval())


def test_repeating_each_users_list_does_not_narrow_the_interval():
    values, users = np.random.default_rng(0).random(30), np.arange(30)
    once = ratio(values, np.ones(30), users, 30).estimate()
    repeated = ratio(values.repeat(9), np.ones(270), users.repeat(9), 30).estimate()
    assert repeated.high == pytest.approx(once.high)


def test_one_user_gives_no_interval_and_no_lists_give_no_value():
    assert ratio(np.array([1.0, 0]), np.ones(2), np.zeros(2, int), 1).estimate() == Estimate(0.5)
    assert ratio(np.zeros(0), np.zeros(0), np.zeros(0, int), 1).estimate() == Estimate()


def test_with_position_effects_only_off_policy_intervals_cover_the_truth_as_often_as_they_claim():
    flat = {"scrolling": False, "fatigue": 0, "anchoring": 0}
    shop = Shop(ShopConfig(items=200, candidates=6, list_size=4, shuffle_share=0.6, **flat))
    runs, size = 150, 400
    cases = simulate(shop, runs * size)

    def choose(request):
        return request.item_ids[3::-1]

    truth = np.mean([shop.true_clicks(request, choose(request)) for request, *_ in cases[:15_000]])
    ledger = ledger_of(cases, {"reversed": choose})
    users = np.unique(ledger.lists["user"], return_inverse=True)[1]
    for name in ("ips", "snips"):
        figure = figures_of(ledger, None)[name]
        found = [
            figure.measure(users, np.arange(len(cases)) // size == run)[1].estimate() for run in range(runs)
        ]
        assert 0.89 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.99
        assert np.mean([each.value for each in found]) == pytest.approx(truth, rel=0.04)
