"""A team's own model in place of Slatewise's: a row for each candidate, filled as the settings say."""

from functools import cached_property
from typing import Any

import numpy as np

from slatewise.arrays import Array
from slatewise.errors import SlatewiseError, Unavailable
from slatewise.features.batch import Batch
from slatewise.features.layout import Feature, clean
from slatewise.scoring.bundle import Bundle
from slatewise.scoring.client import Predictor
from slatewise.scoring.model import Scores, logits_of, network_inputs
from slatewise.settings import OwnModel


def input_types(
    settings: OwnModel, predictor: Predictor, features: dict[str, list[Feature]]
) -> dict[str, Any]:
    """Each input's type and shape, once the settings are known to fit the signature and the features."""
    inputs, outputs = predictor.signature(settings.signature, None)
    if inputs.keys() != settings.inputs.keys():
        raise SlatewiseError(f"model.own.inputs must name exactly these inputs: {', '.join(sorted(inputs))}")
    for name in (settings.ctr, settings.next, settings.pv):
        if name and name not in outputs:
            raise SlatewiseError(f"model.own: there is no output {name!r}, only {', '.join(sorted(outputs))}")
    known = [f"{entity}.{each.name}" for entity in ("item", "user") for each in features[entity] if each.raw]
    for name, source in settings.inputs.items():
        if source not in (*known, "item_id", "user_id", "score") and not source.startswith("context."):
            raise SlatewiseError(
                f"model.own.inputs.{name}: {source!r} is not one of the model version's features. "
                "Use item.NAME, user.NAME, context.NAME, item_id, user_id or score, and train after a change"
            )
    return inputs


def correction(bundle: Bundle, item_values: Array) -> Array:
    """What the item's numbers and the streaming features add to the model's two logits."""
    return (
        np.einsum("...v,vh->...h", item_values, bundle.weights["linear/weights"])
        + bundle.weights["linear/bias"]
    )


class Own:
    """It is retrained on its own schedule, so calls go to whichever version the server has."""

    def __init__(self, settings: OwnModel, bundle: Bundle, client: Predictor) -> None:
        self._settings, self._bundle, self._client = settings, bundle, client
        self._outputs = [name for name in (settings.ctr, settings.next, settings.pv) if name]
        self.version: int | None = None
        """The version that answered last."""

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        return input_types(self._settings, self._client, self._bundle.manifest.features)

    def score(self, batch: Batch) -> Scores:
        settings, manifest, real = self._settings, self._bundle.manifest, batch.index >= 0
        if not real.any():
            return Scores(np.zeros((*real.shape, 2), np.float32), None)
        inputs = {
            name: self._input(batch, settings.inputs[name], *kind) for name, kind in self._inputs.items()
        }
        reply, self.version = self._client.predict(inputs, self._outputs, signature=settings.signature)
        padded = {}
        for name, rows in reply.items():
            padded[name] = np.zeros((*real.shape, rows[0].size), np.float32)
            padded[name][real] = rows.reshape(len(rows), -1)
        for name in filter(None, (settings.ctr, settings.next)):
            if not ((padded[name] >= 0) & (padded[name] <= 1)).all():
                raise Unavailable("model_bad_reply", f"output {name!r} is not a probability")
        # The last column: a two-class softmax puts the positive class there.
        next_prob = padded[settings.next][..., -1] if settings.next else manifest.mean_next
        logits = logits_of(padded[settings.ctr][..., -1], next_prob)
        if self._bundle.version:  # not while it is being trained
            logits += correction(self._bundle, network_inputs(batch)["item_values"])
        if not settings.pv:
            return Scores(logits, np.zeros((*real.shape, 0), np.float32))
        return Scores(logits, padded[settings.pv] if manifest.own_version in (None, self.version) else None)

    def _input(self, batch: Batch, source: str, dtype: Any, shape: Any) -> Array:
        entity, _, name = source.partition(".")
        requests, (owner, place) = batch.requests, np.nonzero(batch.index >= 0)
        values: Any
        if entity == "item":
            values, which = batch.item_rows["raw"][:, batch.layout.raw.index(name)], batch.index[owner, place]
        elif entity == "user":
            values, which = (
                batch.user_rows["raw"][:, self._bundle.encoding.user.layout.raw.index(name)],
                owner,
            )
        elif entity == "context":
            values, which = [request.context.get(name) for request in requests], owner
        elif entity == "user_id":
            values, which = [request.user_id for request in requests], owner
        else:
            lists = [
                r.item_ids if entity == "item_id" else r.scores or [0.0] * len(r.item_ids) for r in requests
            ]
            values, which = [value for values in lists for value in values], np.arange(len(owner))
        return _tensor(values, np.dtype(dtype), tuple(shape or ())[1:])[which]


def _tensor(values: Any, dtype: np.dtype, row_shape: tuple[Any, ...]) -> Array:
    """Lists are cut or padded to the declared width. What is missing is 0, or the empty string."""
    lists = [value if isinstance(value, list) else [value] for value in values]
    declared = row_shape[0] if row_shape else 1
    width = declared if declared and declared > 0 else max(1, *map(len, lists))
    cells = [_cell(part, dtype) for parts in lists for part in [*parts, *[None] * width][:width]]
    return np.array(cells, dtype if dtype.kind in "fi" else object).reshape((-1, width) if row_shape else -1)


def _cell(value: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "f":
        return clean("numeric", value) or 0.0
    text = clean("categorical", int(value) if isinstance(value, bool) else value) or ""
    if dtype.kind != "i":
        return text.encode()
    whole = (
        text.removeprefix("-").isdecimal() and len(text) <= 20 and int(text).bit_length() < 8 * dtype.itemsize
    )
    return int(text) if whole else 0
