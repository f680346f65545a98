import numpy as np
from sklearn.linear_model import LogisticRegression

from slatewise.arrays import sigmoid
from slatewise.learning.logistic import fit_logistic


def sample(rows, weights, offset=0.0):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, len(weights))).astype(np.float32)
    return x, random.random(rows) < sigmoid(x @ np.array(weights) + offset)


def test_fit_agrees_with_scikit_learn():
    x, y = sample(20_000, [1.0, -2.0, 0.0])
    weights, hessian = fit_logistic(x, y, np.zeros(len(y)), 4.0)
    theirs = LogisticRegression(C=1 / 4, fit_intercept=False, tol=1e-8).fit(x.astype(float), y)
    np.testing.assert_allclose(weights, theirs.coef_[0], atol=2e-3)
    chance = sigmoid(x @ weights)
    np.testing.assert_allclose(hessian, (x.T * chance * (1 - chance)) @ x + 4 * np.eye(3), atol=0.05)


def test_ridge_can_differ_by_column():
    x, y = sample(5000, [1.0, 1.0], offset=-2)
    weights, _ = fit_logistic(x, y, np.full(len(y), -2.0), np.array([0.0, 1e9]))
    assert weights[0] > 0.7
    assert abs(weights[1]) < 1e-4


def test_offset_far_from_the_truth_does_not_make_newton_overshoot():
    y = np.arange(1000) % 2
    weights, _ = fit_logistic(np.ones((1000, 1), np.float32), y, np.full(1000, -12.0), 1e-6)
    np.testing.assert_allclose(weights, [12], atol=0.01)


def test_no_rows_give_zero_weights_even_with_no_ridge():
    weights, hessian = fit_logistic(np.zeros((0, 2), np.float32), np.zeros(0), np.zeros(0), 0.0)
    assert weights.tolist() == [0, 0]
    assert not hessian.any()
