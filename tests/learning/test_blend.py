import numpy as np
import pytest

from slatewise.arrays import sigmoid
from slatewise.learning.blend import BLOCK, VERSIONS, BlendFitter, fit_blend
from tests.learning.lists import feedback, scored

START = [0.2, 0.1, 0.0]


def slots(count, truth, seed):
    """Correlated signals, the first of which falls down the list as the click rate does."""
    random = np.random.default_rng(seed)
    signals = random.normal(0, 0.4, (count, 10, 3)) + random.normal(0, 0.3, (count, 10, 1))
    signals[..., 0] -= 0.1 * np.arange(10)
    logits = random.normal(-1, 0.5, (count, 10))
    clicked = random.random((count, 10)) < sigmoid(logits + signals @ np.array(truth) - 0.2 * np.arange(10))
    return logits, signals, clicked


def feed(fitter, count, truth, *, seed=0, version=1):
    for logits, signals, clicked in zip(*slots(count, truth, seed), strict=True):
        seen = np.arange(10) < 8
        served = scored(logits, signals, START, version)
        fitter.add(feedback(0, range(10), clicked & seen, seen=seen, **served))
    return fitter.blend.weights(version)


def test_batch_fit_finds_the_weights_despite_position_bias():
    logits, signals, clicked = slots(8000, [0.0, 1.0, -0.5], seed=0)
    weights = fit_blend(logits.ravel(), signals.reshape(-1, 3), np.tile(np.arange(10), 8000), clicked.ravel())
    assert weights == pytest.approx([0, 1, -0.5], abs=0.07)


def test_weights_stay_put_when_nothing_drifts():
    fitter = BlendFitter()
    path = np.array([feed(fitter, BLOCK, START, seed=seed) for seed in range(60)])
    assert np.abs(path - START).max() < 0.15


def test_weights_cover_most_of_a_drift_within_2000_lists():
    fitter = BlendFitter()
    feed(fitter, 4000, START)
    first, second, _ = feed(fitter, 2000, [1.2, 0.1, 0.0], seed=1)
    assert 0.85 < first < 1.3
    assert abs(second - 0.1) < 0.15


def test_one_extreme_block_moves_the_weights_by_a_bounded_step():
    fitter = BlendFitter()
    for _ in range(BLOCK):
        fitter.add(feedback(0, [0, 1], [1, 0], **scored([-9, 9], [[1], [-1]], [0.0])))
    assert 0 < fitter.blend.weights(1)[0] <= 0.25


def test_each_version_has_its_own_weights_and_the_idlest_is_dropped():
    fitter = BlendFitter()
    assert feed(fitter, BLOCK - 1, START) is None
    for version in range(1, VERSIONS + 2):
        feed(fitter, BLOCK, START, seed=version, version=version)
    assert list(fitter.blend.by_version) == list(range(2, VERSIONS + 2))
    assert (fitter.blend.weights(2) != fitter.blend.weights(3)).all()


def test_lists_without_logits_are_left_out():
    fitter = BlendFitter()
    for _ in range(BLOCK):
        fitter.add(feedback(0, [0, 1], [1, 0], model_version=1, blend=START))
    assert fitter.blend.weights(1) is None


def test_signals_that_are_not_finite_do_not_spoil_the_fit():
    fitter = BlendFitter()
    for _ in range(BLOCK):
        fitter.add(feedback(0, [0, 1], [1, 0], **scored([0, np.inf], [[np.nan, 0, 0], [0, 0, 0]], START)))
    assert fitter.blend.weights(1) == pytest.approx(START)
    assert feed(fitter, 2000, [1.0, 0.1, 0.0])[0] == pytest.approx(1, abs=0.2)
