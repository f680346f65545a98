import numpy as np
import pytest

from slatewise.events.types import FORMAT, Activity, Interaction, Item
from slatewise.features import signals
from slatewise.features.batch import gather, runs
from slatewise.features.counts import ItemCounts
from slatewise.features.encoding import fit_knots, normal_scores
from slatewise.features.inference import Survey, kind_of
from slatewise.features.keys import keys_of, user_tokens
from slatewise.features.memory import MemoryFeatures
from slatewise.settings import Features
from tests.features import shelf
from tests.features.shelf import T, request


@pytest.mark.parametrize(
    ("signal", "liked", "other"),
    [
        ("fit colour", {"colour": "red"}, {"colour": "blue"}),
        ("fit tags", {"tags": ["x", "y"]}, {"tags": ["z"]}),
        ("fit price", {"price": 30}, {"price": -30}),
        ("fit style", {"style": [20.0, -20.0]}, {"style": [-20.0, 20.0]}),
        ("fit co-clicks", {}, {}),
    ],
)
def test_a_candidate_like_what_was_clicked_fits_better_than_one_like_what_was_skipped(signal, liked, other):
    encoding, counts = shelf.encoding(), ItemCounts(Features())
    memory = MemoryFeatures(Features(), encoding.item.layout, encoding.user.layout, counts, {})
    rows = {"clicked": liked, "alike": liked, "skipped": other, "unlike": other}
    memory.update_catalog([Item(item_id=id_, time=T, features=features) for id_, features in rows.items()])
    counts.add(list(rows), ["v", "v", "w", "w"], [T] * 4, [1] * 4, [0.5] * 4)
    seen = {
        "item_ids": ["clicked", "skipped"],
        "seen": [True, True],
        "weights": [1, 0],
        "expected": [0.2, 0.2],
    }
    memory.update_histories([Activity(format=FORMAT, request_id="r0", user_id="u", time=T, **seen)])
    batch = gather([request("alike", "unlike", user_id="u"), request("alike")], memory, encoding)
    fit = batch.signals[..., signals.names(batch.layout).index(signal)]
    assert fit[0, 0] > 0 > fit[0, 1]
    assert fit[1, 0] == 0


def test_counts_halve_by_list_time_in_any_order_of_arrival():
    sums = []
    for times in ([T, T + 60], [T + 60, T]):
        counts = ItemCounts(Features(half_lives=(60, 120, 1e12)))
        counts.add(["a", "a"], [None, None], times, [1, 1], [0.2, 0.2])
        sums.append(counts.read(keys_of(["a"]))["clicks"][0])
    np.testing.assert_allclose(sums, [[1.5, 1 + 0.5**0.5, 2]] * 2, rtol=1e-6)


def test_erasing_one_clicker_keeps_the_others():
    counts = ItemCounts(Features())
    counts.add(["a"] * 3, ["u", "v", "w"], [T] * 3, [1] * 3, [0.1] * 3)
    counts.erase_user("v")
    assert counts.read(keys_of(["a"]))["clickers"][0, :3].tolist() == user_tokens(["w", "u", None]).tolist()


def test_the_window_covers_slow_clicks_however_many_quick_exposures_there_are():
    reactions = [("exposure", 1)] * 500 + [("click", 40)]
    events = [
        Interaction(request_id="r", type=kind, item_ids=["a"], time=T + after) for kind, after in reactions
    ]
    assert Survey([request("a", at=T), *events]).settings()["join"] == {"all_seen": False, "window": 80}


def test_skewed_numbers_become_normal_scores_and_a_constant_becomes_zero():
    values = np.stack([np.random.default_rng(0).lognormal(0, 3, 5000), np.full(5000, 7)], 1).astype(
        np.float32
    )
    scores = normal_scores(values, fit_knots(values))
    assert np.corrcoef(scores[:, 0], np.log(values[:, 0]))[0, 1] > 0.99
    assert not scores[:, 1].any()


def test_runs_keep_order_and_do_not_pad_small_requests_to_a_huge_one():
    requests = [request(*map(str, range(2000 if at == 50 else 10))) for at in range(100)]
    cuts = list(runs(requests))
    assert [at for cut in cuts for at in range(100)[cut]] == list(range(100))
    assert sum(len(requests[cut]) * max(len(r.item_ids) for r in requests[cut]) for cut in cuts) < 12_000


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("price", [1, 2.5, "n/a"], "numeric"),
        ("price", ["1.5", "20.0"], "numeric"),
        ("embedding", [[0.5, 1], [], []], "vector"),
        ("brand_id", [1, 2, 1], "categorical"),
        ("colour", ["red", "blue"] * 30, "categorical"),
        ("title", [f"title {n}" for n in range(60)], "ignore"),
        ("tags", [["a"], "b"], "list"),
        ("sections", [[1, 2], [3, 4]], "list"),
        ("embedding", [[0.5, 1], [0.25, 2]], "vector"),
    ],
)
def test_a_features_kind_is_inferred_from_its_values(name, values, kind):
    assert kind_of(name, values) == kind
