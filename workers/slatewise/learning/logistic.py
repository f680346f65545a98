"""Ridge logistic regression with an offset, by Newton's method."""

import numpy as np

from slatewise.arrays import Array, Floats, sigmoid

_CHUNK = 8192
_MAX_STEPS = 30
_MAX_HALVINGS = 30
_TOLERANCE = 1e-3  # nats over all rows: far inside the weights' own standard errors


def fit_logistic(x: Floats, y: Array, offset: Floats, ridge: float | Floats) -> tuple[Floats, Floats]:
    """Minimise the summed log loss of `sigmoid(offset + x @ weights)`, plus `ridge / 2` times each weight².

    Gives the weights, and the Hessian there with the ridge in it. Its inverse is the weights' covariance.
    """
    penalty = np.broadcast_to(np.asarray(ridge, np.float64), x.shape[1])
    y, logits, weights = np.asarray(y, np.float64), np.asarray(offset, np.float64), np.zeros(x.shape[1])

    def loss(logits: Floats, weights: Floats) -> float:
        return float((np.logaddexp(0, logits) - y * logits).sum() + 0.5 * penalty @ weights**2)

    for steps in range(_MAX_STEPS + 1):
        gradient, hessian = derivatives(x, y, logits)
        gradient, hessian = gradient + penalty * weights, hessian + np.diag(penalty)
        step = -np.linalg.lstsq(hessian, gradient)[0]
        if -gradient @ step < _TOLERANCE or steps == _MAX_STEPS:
            break
        before, shift = loss(logits, weights), x @ step.astype(x.dtype)
        shares = (0.5**halvings for halvings in range(_MAX_HALVINGS))
        share = next((s for s in shares if loss(logits + s * shift, weights + s * step) < before), None)
        if share is None:
            break
        logits, weights = logits + share * shift, weights + share * step
    return weights, hessian


def derivatives(x: Floats, y: Array, logits: Floats) -> tuple[Floats, Floats]:
    """The summed log loss's gradient and Hessian. Chunks keep float32 sums accurate, and copies small."""
    chance = sigmoid(logits)
    error, spread = (chance - y).astype(x.dtype), np.sqrt(chance * (1 - chance)).astype(x.dtype)
    gradient, hessian = np.zeros(x.shape[1]), np.zeros((x.shape[1], x.shape[1]))
    for start in range(0, len(x), _CHUNK):
        rows = slice(start, start + _CHUNK)
        scaled = x[rows] * spread[rows, None]
        gradient += error[rows] @ x[rows]
        hessian += scaled.T @ scaled
    return gradient, hessian
