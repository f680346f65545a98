"""The blend: how far PRFM's score and the other fresh signals move the scoring model's click logit.

    P(click, given seen) = sigmoid(logit + signals @ weights + the slot's intercept)

The intercepts are fitted and never served. They keep position and the general click rate out of the weights.
"""

from itertools import chain

import msgspec
import numpy as np

from slatewise.arrays import Array, Floats, Ints
from slatewise.events.types import Feedback
from slatewise.learning.logistic import derivatives, fit_logistic

BLOCK = 64
"""Lists in one step of the online fit."""
MEMORY = 1500
"""Lists after which a block's weight in the fit has fallen to 1/e."""
VERSIONS = 4
"""Model versions for which a fit is kept."""

_BUCKET_STARTS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 20, 50])
_SIGNAL_RIDGE = 5.0
_INTERCEPT_RIDGE = 0.5
_HEAD_START = 500  # lists' worth of trust in the starting weights, so that the first blocks do not jolt them
_MAX_SHIFT = 0.25  # the most that one step may move the served logits, as a root mean square
_MAX_INPUT = 100.0


class Blend:
    """The weights in force for each model version."""

    def __init__(self, weights: dict[int, list[float]] | None = None) -> None:
        self.by_version = weights or {}

    def weights(self, model_version: int) -> Floats | None:
        """None if nothing has been learned for that version."""
        weights = self.by_version.get(model_version)
        return None if weights is None else np.array(weights, np.float32)


def fit_blend(logits: Floats, signals: Floats, slots: Ints, clicked: Array) -> Floats:
    """The weights that best fit these seen slots, which are counted from 0."""
    count = signals.shape[1]
    weights, _ = fit_logistic(_design(signals, slots), clicked, logits, _ridge(count))
    return weights[:count].astype(np.float32)


class _Labelled(msgspec.Struct, array_like=True, gc=False):
    logits: bytes
    signals: bytes
    seen: list[bool]
    weights: list[float]


class _Fit(msgspec.Struct):
    """One version's fit. Past blocks live on as a quadratic: `w @ hessian @ w / 2 - pull @ w`."""

    start: list[float]
    weights: list[float]  # the signals', then the intercepts
    hessian: list[list[float]] = []
    pull: list[float] = []
    block: list[_Labelled] = []


class BlendFitter:
    """Refits the blend as feedback comes: a Newton step for each block, with older blocks fading."""

    def __init__(self) -> None:
        self.blend = Blend()
        self._fits: dict[int, _Fit] = {}  # the one used last comes last

    def add(self, feedback: Feedback) -> None:
        served = feedback.served
        version = served.model_version
        if version is None or not (served.logits and served.blend and any(feedback.seen)):
            return
        fit = self._fits.pop(version, None)
        if fit is None or len(fit.start) != len(served.blend):
            fit = _Fit(served.blend, served.blend + [0.0] * len(_BUCKET_STARTS))
            self.blend.by_version.pop(version, None)
        self._fits[version] = fit
        if len(self._fits) > VERSIONS:
            oldest = next(iter(self._fits))
            del self._fits[oldest]
            self.blend.by_version.pop(oldest, None)
        fit.block.append(_Labelled(served.logits, served.signals, feedback.seen, feedback.weights))
        if len(fit.block) == BLOCK:
            _step(fit)
            self.blend.by_version[version] = fit.weights[: len(fit.start)]

    def arrays(self) -> dict[str, Array]:
        return {"fits": np.frombuffer(msgspec.msgpack.encode(self._fits), np.uint8)}

    def restore(self, arrays: dict[str, Array], weights: dict[int, list[float]]) -> None:
        self._fits = msgspec.msgpack.decode(arrays["fits"].tobytes(), type=dict[int, _Fit])
        self.blend.by_version = weights


def _step(fit: _Fit) -> None:
    count, weights = len(fit.start), np.array(fit.weights)
    x, clicked, logits = _seen_slots(fit.block, count)
    fit.block = []
    gradient, hessian = derivatives(x, clicked, logits + x @ weights)
    if fit.pull:
        kept = 1 - BLOCK / MEMORY
        past_hessian, past_pull = kept * np.array(fit.hessian), kept * np.array(fit.pull)
    else:
        past_hessian = np.zeros_like(hessian)
        past_hessian[:count, :count] = hessian[:count, :count] * _HEAD_START / BLOCK
        past_pull = past_hessian @ weights
    hessian, pull = past_hessian + hessian, past_pull + hessian @ weights - gradient

    ridge, prior = _ridge(count), np.pad(fit.start, (0, len(_BUCKET_STARTS)))
    step = np.linalg.solve(hessian + np.diag(ridge), pull + ridge * prior) - weights
    shift = np.linalg.norm(x[:, :count] @ step[:count]) / np.sqrt(max(len(x), 1))
    step[:count] *= _MAX_SHIFT / max(shift, _MAX_SHIFT)
    step[count:] = step[count:].clip(-1, 1)
    fit.weights, fit.hessian, fit.pull = (weights + step).tolist(), hessian.tolist(), pull.tolist()


def _seen_slots(block: list[_Labelled], count: int) -> tuple[Floats, Array, Floats]:
    logits = np.frombuffer(b"".join([each.logits for each in block]), "<f4")
    signals = np.frombuffer(b"".join([each.signals for each in block]), "<f4").reshape(-1, count)
    slots = np.fromiter(chain.from_iterable(range(len(each.seen)) for each in block), np.int64)
    seen = np.fromiter(chain.from_iterable(each.seen for each in block), np.bool_)
    clicked = np.fromiter(chain.from_iterable(each.weights for each in block), np.float64) > 0
    # One NaN or wild value would stay in the Hessian long after its block had faded.
    use = seen & (np.abs(logits) < _MAX_INPUT) & (np.abs(signals) < _MAX_INPUT).all(axis=1)
    return _design(signals[use], slots[use]).astype(np.float64), clicked[use], logits[use]


def _design(signals: Floats, slots: Ints) -> Floats:
    buckets = np.searchsorted(_BUCKET_STARTS, slots, side="right") - 1
    return np.hstack([signals, np.eye(len(_BUCKET_STARTS), dtype=np.float32)[buckets]], dtype=np.float32)


def _ridge(count: int) -> Floats:
    return np.repeat([_SIGNAL_RIDGE, _INTERCEPT_RIDGE], [count, len(_BUCKET_STARTS)])
