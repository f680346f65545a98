import msgspec
import numpy as np
import pytest

from slatewise.errors import SlatewiseError
from slatewise.replay import sample, tables
from slatewise.replay.ledger import Ledger, Options
from slatewise.replay.report import build_report
from slatewise.sandbox.simulator import Shop, ShopConfig
from tests.replay.steps import by_hand, ledger_of, report_of, simulate

BACKWARDS = {"backwards": lambda request: request.item_ids[::-1]}


def upstream(request):
    return request.scores


def test_scores_are_means_over_the_lists_with_a_click():
    cases = [by_hand(0, "abcde", "abcde", "bd"), by_hand(1, "abc", "abc", "c"), by_hand(2, "ab", "ab", "")]
    report = report_of(cases, BACKWARDS, k=5)
    assert (report.lists, report.lists_without_click) == (3, 1)
    assert report.scores["logged"]["map"].value == pytest.approx((0.5 + 1 / 3) / 2)
    assert report.scores["backwards"]["map"].vs_logged.value == pytest.approx((1 - 1 / 3) / 2)
    assert report.scores["backwards"]["precision"].value == pytest.approx(0.3)
    assert report.scores["backwards"]["hit_map"].value == pytest.approx(1.5 / 3)


def test_per_user_a_busy_user_counts_once():
    cases = [*(by_hand(n, "ab", "ab", "b") for n in range(3)), by_hand(3, "ab", "ab", "a", user="v")]
    assert report_of(cases, BACKWARDS, k=1).scores["backwards"]["ndcg"].value == 0.75
    assert report_of(cases, BACKWARDS, k=1, per_user=True).scores["backwards"]["ndcg"].value == 0.5


def test_logged_list_competes_at_the_size_asked_for_and_keeps_all_its_clicks():
    report = report_of([by_hand(0, "abc", "abc", "ac")], {"short": lambda request: "c"}, list_size=1)
    assert report.scores["logged"]["map"].value == report.scores["short"]["map"].value == 0.5


def test_empty_list_is_counted():
    report = report_of([by_hand(0, "", "", ""), by_hand(1, "ab", "a", "a")], BACKWARDS)
    assert report.scores["logged"]["ndcg"].value == 1
    assert report.scores["backwards"]["map"].value == 0.5
    assert (report.lists, report.calibration["ctr"].slots) == (2, 1)


def test_nothing_replayed_is_an_error():
    with pytest.raises(SlatewiseError, match="--from"):
        build_report(Ledger(Options()))


def test_shuffled_gives_each_slot_a_propensity_of_one_over_the_candidates():
    cases = [by_hand(0, "abcd", "da", "d"), by_hand(1, "abcd", "bc", "b")]
    report = report_of(cases, {"fixed": lambda request: "dc"}, shuffled=True)
    assert report.scores["fixed"]["ips"].value == (4 + 0) / 2
    assert report.scores["fixed"]["snips"].value == 2 * 4 / 8
    assert (report.weighting["fixed"].effective_slots, report.weighting["fixed"].support) == (2, 2)
    assert "ips" not in report_of(cases, BACKWARDS).scores["logged"]


def test_calibration_counts_only_seen_slots():
    report = report_of(
        [by_hand(0, "abcd", "abcd", "a", seen="ab")], BACKWARDS, ctr=lambda _: [0.8, 0.4, 0, 0]
    )
    ctr, onward = report.calibration["ctr"], report.calibration["next"]
    assert (ctr.slots, ctr.predicted, ctr.observed, ctr.error) == pytest.approx((2, 0.6, 0.5, 0.3))
    assert ctr.log_loss == pytest.approx(-np.log(0.8 * 0.6) / 2)
    assert (onward.slots, onward.observed) == (2, 0.5)


def test_coverage_diversity_and_slices_follow_the_items_and_users():
    shop = Shop(ShopConfig(items=50))
    catalog = [
        msgspec.structs.replace(shop.catalog()[0], item_id=item, features={"category": category})
        for item, category in zip("abcz", "xxyy", strict=True)
    ]
    cases = [by_hand(0, "abcz", "ab", "a"), by_hand(1, "abcz", "az", "z", user="new")]
    report = report_of(cases, {"fixed": lambda request: "cz"}, catalog)
    assert msgspec.structs.astuple(report.variety["logged"]) == pytest.approx((3, 0.75, 0.5, 0.25))
    assert msgspec.structs.astuple(report.variety["fixed"]) == pytest.approx((2, 0.5, 0, 0.5))
    assert report.slices["new users"].scores["fixed"]["ndcg"].value == pytest.approx(1 / np.log2(3))
    assert report.slices["known items only"].scores["fixed"]["ndcg"].value == 0


def test_arms_show_what_their_users_did():
    cases = [
        by_hand(n, "abc", "abc", "ab"[: n % 2 + n // 2 % 2], user=f"u{n}", arm=["control", "trial"][n % 2])
        for n in range(200)
    ]
    arms = report_of(cases, BACKWARDS).arms
    assert (arms["control"].clicks.value, arms["trial"].lists) == (0.5, 100)
    assert 0.8 < arms["trial"].clicks_vs_control.low < 1 < arms["trial"].clicks_vs_control.high < 1.2


def test_later_version_that_is_clearly_worse_is_a_regression_even_above_the_logged_order():
    cases = [by_hand(n, "abc", "abc", "c" if n % 9 else "a", user=f"u{n}") for n in range(90)]
    orders = {"full@1": "cba", "full@2": "bca", "ctr@1": "acb", "ctr@2": "bac"}
    report = report_of(cases, {name: lambda _, order=order: order for name, order in orders.items()})
    assert report.trust.figure == "ndcg"
    assert report.regressions == [
        "full@2 is worse than full@1",
        "ctr@2 is worse than the logged order",
        "ctr@2 is worse than ctr@1",
    ]


def test_requests_that_were_trained_on_are_called_out():
    ledger = ledger_of([by_hand(n, "ab", "ab", "a") for n in range(5)], BACKWARDS)
    assert "trained on 3 of these 5" in tables.warnings(build_report(ledger, trained_until=2))[-1]


def test_log_with_depth_and_few_clicks_has_no_figure_to_trust():
    report = report_of([by_hand(n, "abc", "abc", "a", seen="a") for n in range(9)], BACKWARDS)
    assert (report.trust.figure, report.regressions) == (None, [])


@pytest.mark.parametrize(("strength", "figure"), [(0, "snips"), (0.9, "model_clicks")])
def test_propensities_are_trusted_only_where_neighbours_do_not_matter(strength, figure):
    effects = {"scrolling": False, "fatigue": strength, "anchoring": strength}
    shop = Shop(ShopConfig(items=200, candidates=8, list_size=6, shuffle_share=1, **effects))
    report = report_of(simulate(shop, 14_000), {"top": lambda r: r.item_ids[:6]}, shop.catalog(), upstream)
    assert report.trust.figure == figure


def test_where_users_scroll_the_trusted_figure_gives_the_true_order_and_ndcg_does_not():
    shop = Shop(ShopConfig(items=300, candidates=14, list_size=6))
    cases = simulate(shop, 6000)
    strategies = {
        "reversed": lambda request: request.item_ids[5::-1],
        "tail": lambda request: request.item_ids[-6:],
        "incoming": lambda request: request.item_ids[:6],
        "best": shop.best_list,
    }
    truth = {n: np.mean([shop.true_clicks(r, f(r)) for r, *_ in cases[:500]]) for n, f in strategies.items()}
    report = report_of(cases, strategies, shop.catalog(), upstream)
    assert report.trust.figure == "model_clicks"
    assert sorted(truth, key=lambda n: report.scores[n]["model_clicks"].value) == sorted(truth, key=truth.get)
    assert (
        report.scores["best"]["ndcg"].vs_logged.high < 0 < report.scores["best"]["model_clicks"].vs_logged.low
    )
    assert report.regressions == [
        "reversed is worse than the logged order",
        "tail is worse than the logged order",
    ]


def test_ranker_that_believes_in_noise_gets_no_credit_from_the_click_model():
    shop = Shop(ShopConfig(items=300, candidates=14, list_size=6, shuffle_share=1))

    def noise(request):
        return np.random.default_rng(int(request.request_id[1:])).random(14)

    sure = {"sure": lambda request: [request.item_ids[at] for at in np.argsort(-noise(request))[:6]]}
    gain = (
        report_of(simulate(shop, 6000), sure, shop.catalog(), noise).scores["sure"]["model_clicks"].vs_logged
    )
    assert gain.low < 0 < gain.high


def test_long_log_keeps_a_bounded_sample_from_all_of_its_length(monkeypatch):
    monkeypatch.setattr(sample, "MOST_LISTS", 500)
    ledger = ledger_of([by_hand(n, "abc", "abc"[: 1 + n // 2000], "a") for n in range(6000)], BACKWARDS)
    kept = ledger.sample.lists
    assert 300 < len(kept.rows) <= 500
    assert np.bincount(kept.rows // 2000).min() > 80
    assert ((kept.items[:, 0] >= 0).sum(axis=1) == 1 + kept.rows // 2000).all()
