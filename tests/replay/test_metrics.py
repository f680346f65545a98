import numpy as np
import pytest
from sklearn.metrics import average_precision_score, ndcg_score, precision_score

from slatewise.replay import metrics


def clicks_at(*slots):
    return np.isin(np.arange(1, 11), slots)


@pytest.mark.parametrize(("slots", "precision", "average"), [((2, 4), 0.4, 0.5), ((4, 7), 0.2, 0.268)])
def test_worked_examples_give_their_precision_and_average_precision(slots, precision, average):
    assert metrics.precision(clicks_at(*slots), 5) == precision
    assert metrics.average_precision(clicks_at(*slots), 2) == pytest.approx(average, abs=5e-4)


def test_textbook_form_forgives_a_click_below_k_and_scores_no_click_as_zero():
    assert metrics.hit_average_precision(np.array([clicks_at(4, 7), clicks_at()]), 5).tolist() == [0.25, 0]


@pytest.mark.parametrize("k", [1, 5, 24, 30])
def test_random_lists_score_as_in_scikit_learn(k):
    hits = np.random.default_rng(0).random((60, 24)) < 0.2
    hits = hits[hits.any(axis=1)]
    clicks, order = hits.sum(axis=1), -np.arange(24)
    assert metrics.ndcg(hits, clicks, k) == pytest.approx([ndcg_score([row], [order], k=k) for row in hits])
    expected = [average_precision_score(row, order) for row in hits]
    assert metrics.average_precision(hits, clicks) == pytest.approx(expected)
    expected = [precision_score(row, order > -k) * min(1, 24 / k) for row in hits]
    assert metrics.precision(hits, k) == pytest.approx(expected)


def test_click_left_out_of_the_list_counts_against_it():
    assert metrics.ndcg(clicks_at(1), 2, 10) == pytest.approx(1 / (1 + 1 / np.log2(3)))
    assert metrics.average_precision(clicks_at(1), 2) == 0.5
