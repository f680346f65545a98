import logging
from itertools import combinations

import numpy as np
import pytest

from slatewise.arrays import sigmoid
from slatewise.features.keys import user_tokens
from slatewise.learning.learner import Learner
from slatewise.learning.pairs import SAMPLERS
from tests.learning.lists import GROUP, feedback, item_terms, scores, small_settings, traffic, weights_of

VARIANTS = [*({"sampler": sampler, "max_pairs": 6} for sampler in SAMPLERS), {"loss": "pointwise"}]


def trained(lists, seed=0, **prfm):
    learner = Learner(small_settings(**prfm), seed)
    learner.learn(lists)
    return learner


def parameters(learner, terms):
    """Each term's vector and then its linear weight."""
    rows = learner.prfm.weights[learner.prfm.table.find(np.array(terms))].astype(float)
    rows[:, -1] += 0.5 * (rows[:, :-1] ** 2).sum(axis=1)
    return rows


def textbook_score(rows):
    return rows[:, -1].sum() + sum(a[:-1] @ b[:-1] for a, b in combinations(rows, 2))


def clicks(random, logits):
    return random.random(len(logits)) < sigmoid(logits)


def test_score_is_the_textbook_factorization_machine_for_any_number_of_terms():
    learner = trained(traffic(300), init_std=0.3)
    for count in range(1, 10):
        terms = np.array([[0, 999_999, *range(11, 11 + count)]], np.uint32)
        found = learner.prfm.score(np.array([[1, 0, 2]], np.uint32), terms, np.array([[0, -1]]))
        expected = textbook_score(parameters(learner, [1, 2, *range(11, 11 + count)]))
        assert found[0].tolist() == pytest.approx([expected, 0], abs=1e-4)


@pytest.mark.parametrize("loss", ["pairwise", "pointwise"])
def test_each_row_steps_against_the_gradient_of_the_loss(loss):
    items, labels = [0, 1, 2], [0, 1, 0]
    terms = [int(user_tokens(["ann"])[0]), 1, 2, 3, GROUP, GROUP + 1]
    options = {"loss": loss, "init_std": 0.3, "l2": 0}
    before = parameters(trained([feedback(0, items, labels)], learning_rate=1e-12, **options), terms)
    moved = parameters(trained([feedback(0, items, labels)], **options), terms) - before

    def cost(rows):
        a, b, c = (textbook_score(rows[[0, 1 + item, 4 + item % 2]]) for item in items)
        return np.logaddexp(0, [a - b, c - b] if loss == "pairwise" else [a, -b, c]).sum()

    nudges = 1e-6 * np.eye(before.size).reshape(-1, *before.shape)
    downhill = np.array([cost(before) - cost(before + nudge) for nudge in nudges]).reshape(before.shape)
    for step, wanted in zip(moved[:, :-1], downhill[:, :-1], strict=True):
        assert step / np.linalg.norm(step) == pytest.approx(wanted / np.linalg.norm(wanted), abs=1e-3)
    assert (np.sign(moved[1:, -1]) == np.sign(downhill[1:, -1])).all()


def test_scoring_unknown_terms_gives_zero_and_takes_no_rows():
    learner = trained([])
    assert not scores(learner, range(5)).any()
    assert len(learner.prfm.table) == 0


@pytest.mark.parametrize("variant", VARIANTS)
def test_opposite_tastes_are_learned_and_carry_to_new_items(variant):
    random, lists = np.random.default_rng(0), []
    for number in range(1500):
        items, taste = random.choice(40, 8, replace=False), number % 2
        labels = clicks(random, np.where(items % 2 == taste, 0.0, -3.0))
        lists.append(feedback(number, items, labels, user=["ann", "bob"][taste]))
    learner = trained(lists, **variant)
    assert np.diff(scores(learner, [500, 501], "ann")) < -0.7
    assert np.diff(scores(learner, [500, 501], "bob")) > 0.7


@pytest.mark.parametrize("loss", ["pairwise", "pointwise"])
def test_items_that_usually_stand_high_are_not_taken_for_better(loss):
    random, lists = np.random.default_rng(0), []
    for number in range(4000):
        items = np.argsort(np.arange(8) + random.normal(0, 2, 8))
        lists.append(feedback(number, items, clicks(random, 0.5 - 0.5 * np.arange(8))))
    learned = scores(trained(lists, loss=loss), range(8))
    # By raw click rate, the first four lead the last four by about 1.4 in the logit.
    assert abs(learned[:4].mean() - learned[4:].mean()) < 0.3


def test_slots_that_were_not_seen_change_nothing():
    padded = trained([feedback(0, [0, 7, 1, 9], [1, 0, 0, 0], seen=[1, 0, 1, 0])])
    assert weights_of(padded) == weights_of(trained([feedback(0, [0, 1], [1, 0])]))


@pytest.mark.parametrize("loss", ["pairwise", "pointwise"])
def test_purchase_beats_click_beats_skip_beats_dislike(loss):
    learner = trained([feedback(0, [0, 2, 4, 6], [-1, 0, 1, 4])], loss=loss)
    assert (np.diff(scores(learner, [0, 2, 4, 6])) > 0.01).all()


def test_drift_is_followed_after_long_calm_with_45_terms():
    random = np.random.default_rng(0)
    terms = np.column_stack([np.arange(1, 21), 100 + 10 * np.arange(29) + random.integers(0, 8, (20, 29))])
    terms, user = terms.astype(np.uint32), np.arange(1000, 1015, dtype=np.uint32)
    learner = Learner(small_settings(factors=100))
    for phase, count in enumerate([5000, 500]):
        appeal = random.normal(0, 1, 20)
        for number in range(count):
            items = random.choice(20, 8, replace=False)
            served = {"user_terms": user.tobytes(), "item_terms": terms[items].tobytes()}
            learner.learn([feedback((phase, number), items, clicks(random, appeal[items] - 1), **served)])
        learned = learner.prfm.score(user[None], terms, np.arange(20)[None])[0]
        assert np.corrcoef(learned, appeal)[0, 1] > 0.85
        assert learned.std() < 1.5 * appeal.std()


def test_l2_shrinks_the_scores():
    lists = [feedback(number, np.roll([0, 2], number), np.roll([1, 0], number)) for number in range(300)]
    free, held = (-np.diff(scores(trained(lists, l2=l2), [0, 2]))[0] for l2 in (0, 0.3))
    assert 0 < held < free / 2


def test_new_vectors_depend_on_the_seed_and_the_term_alone():
    def vector(seed, items):
        learner = trained([feedback(0, items, [1, 0])], seed, learning_rate=1e-20, factors=1000)
        return parameters(learner, item_terms([5])[:, 0])[0, :-1]

    assert (vector(1, [5, 6]) == vector(1, [9, 5])).all()
    assert abs(np.corrcoef(vector(1, [5, 6]), vector(2, [5, 6]))[0, 1]) < 0.15
    assert vector(1, [5, 6]).std() == pytest.approx(0.005, rel=0.1)


@pytest.mark.parametrize("rate", [1e4, 1e38])
def test_diverging_steps_are_refused_with_a_clear_error(rate, caplog):
    good, wild = trained(traffic(300)), Learner(small_settings(learning_rate=rate))
    wild.trainer.restore(good.trainer.arrays())
    with caplog.at_level(logging.ERROR):
        for each in traffic(100, seed=1):
            wild.learn([each])
    assert weights_of(wild)[:2] == weights_of(good)[:2]
    assert "Lower prfm.learning_rate" in caplog.text
    assert len(caplog.records) < 10
