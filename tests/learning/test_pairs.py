from collections import Counter

import numpy as np
import pytest

from slatewise.learning.pairs import SAMPLERS, sample_pairs


def pairs(sampler, labels, max_pairs, scores=None, seed=0):
    scores = np.array(scores or [0] * len(labels), np.float32)
    found, _ = sample_pairs(
        scores, np.array(labels, np.float32), SAMPLERS.index(sampler), max_pairs, np.uint64(seed)
    )
    return [tuple(pair) for pair in found.tolist()]


def test_short_list_gives_every_pair_whose_labels_differ():
    assert sorted(pairs("uniform", [0, 4, 1, -1], 100)) == [(0, 3), (1, 0), (1, 2), (1, 3), (2, 0), (2, 3)]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_longest_list_gives_no_more_than_max_pairs(sampler):
    labels = np.random.default_rng(0).permutation(200).tolist()
    found = pairs(sampler, labels, 100)
    assert len(found) == 100
    assert all(labels[better] > labels[worse] for better, worse in found)


def test_uniform_draws_each_pair_equally_often_and_never_twice():
    draws = [pairs("uniform", [1, 0, 0, 0, 0], 2, seed=seed) for seed in range(2000)]
    assert all(first != second for first, second in draws)
    counts = Counter(pair for drawn in draws for pair in drawn)
    assert sorted(counts.values()) == pytest.approx([1000] * 4, rel=0.1)


def test_position_gap_takes_the_clicks_furthest_below_a_skip():
    assert pairs("position-gap", [0, 1, 0, 0, 1], 3) == [(4, 0), (4, 2), (1, 0)]


def test_dynamic_prefers_the_skips_that_the_model_ranks_high():
    counts = Counter(
        worse for seed in range(300) for _, worse in pairs("dynamic", [1, 0, 0, 0], 100, [0, 1, 3, 2], seed)
    )
    assert counts[2] > 1.5 * counts[3] > 2.25 * counts[1] > 0
