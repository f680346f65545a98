"""How an entity's features lie in a row of plain arrays: numbers in `values`, hashed texts in `tokens`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from slatewise.arrays import Array, Ints
from slatewise.features.keys import id_tokens, keys_of, salt_of, tokens_of
from slatewise.settings import Kind

MAX_LIST_WIDTH = 12
MAX_VECTOR_WIDTH = 1024
_LARGEST = float(np.finfo(np.float32).max)


class Feature(Struct, frozen=True):
    name: str
    kind: Kind
    view: str = ""
    width: int = 1
    raw: bool = False  # also kept as it was stored, for a model that Slatewise did not train

    @property
    def is_text(self) -> bool:
        return self.kind in ("categorical", "list")


def clean(kind: Kind, value: Any) -> Any:
    """The value as a feature of this kind holds it, or None if it cannot be one.

    >>> clean("categorical", 7.0), clean("list", "red"), clean("numeric", float("nan")), clean("numeric", 0)
    ('7', ['red'], None, 0.0)
    """
    if value is None:
        return None
    if kind == "numeric":
        return _number(value)
    if kind == "categorical":
        return _text(value)
    parts = value if isinstance(value, list) else [value]
    if kind == "list":
        return [text for text in map(_text, parts) if text is not None]
    numbers = [_number(part) for part in parts]
    return None if None in numbers else numbers


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) <= _LARGEST else None


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value or None
    if isinstance(value, float):
        return None if not math.isfinite(value) else str(int(value) if value.is_integer() else value)
    return str(value).lower() if isinstance(value, int) else None


class Layout:
    """A missing number is NaN, and a missing token 0. Token column 0 is the entity's id."""

    def __init__(self, entity: str, features: Sequence[Feature]) -> None:
        self.entity = entity
        self.features = tuple(features)
        self.views = list(dict.fromkeys(feature.view for feature in features))
        self.raw = [feature.name for feature in features if feature.raw]
        self.token_fields, tokens = _columns([feature for feature in features if feature.is_text], start=1)
        self.value_fields, values = _columns(
            [feature for feature in features if not feature.is_text], start=0
        )
        fields = [
            ("times", "f8", (len(self.views),)),
            ("values", "f4", (values,)),
            ("tokens", "u4", (tokens,)),
        ]
        self.dtype = np.dtype([*fields, ("raw", "O", (len(self.raw),))] if self.raw else fields, align=True)
        self._blank = np.zeros(1, self.dtype)
        for view in self.views:
            self.forget(self._blank, np.zeros(1, np.intp), view)

    def salt(self, name: str) -> np.uint64:
        return salt_of(f"{self.entity}.{name}")

    def blank(self, ids: Sequence[str | None]) -> Array:
        """Rows that hold nothing but their ids."""
        rows = self._blank.repeat(len(ids))
        rows["tokens"][:, 0] = id_tokens(self.entity, ids)
        return rows

    def forget(self, rows: Array, which: Ints, view: str) -> None:
        """Put one view's features back to missing in these rows."""
        for feature in self.features:
            if feature.view == view:
                self.put(rows, which, feature, [None] * len(which))

    def update(self, rows: Array, which: Ints, records: Sequence[Mapping[str, Any]], times: Array) -> None:
        """Write each record into its row. Features that a record does not name keep their values."""
        for feature in self.features:
            named = [at for at, record in enumerate(records) if feature.name in record]
            if named:
                self.put(rows, which[named], feature, [records[at][feature.name] for at in named])
                rows["times"][which[named], self.views.index(feature.view)] = times[named]

    def put(self, rows: Array, which: Ints, feature: Feature, stored: Sequence[Any]) -> None:
        values = [clean(feature.kind, value) for value in stored]
        if feature.kind in ("numeric", "categorical"):
            values = [None if value is None else [value] for value in values]
        if feature.is_text:
            rows["tokens"][which, self.token_fields[feature.name]] = self._tokens(feature, values)
        else:
            missing = [math.nan] * feature.width
            block = [value if value and len(value) == feature.width else missing for value in values]
            rows["values"][which, self.value_fields[feature.name]] = np.reshape(block, (-1, feature.width))
        if feature.raw:
            rows["raw"][which, self.raw.index(feature.name)] = np.fromiter(stored, object, len(stored))

    def _tokens(self, feature: Feature, lists: Sequence[list[str] | None]) -> Array:
        kept = [texts[: feature.width] if texts else [] for texts in lists]
        block = np.zeros((len(kept), feature.width), np.uint32)
        filled = np.arange(feature.width) < np.fromiter(map(len, kept), np.intp, len(kept))[:, None]
        block[filled] = tokens_of(
            keys_of([text for texts in kept for text in texts], self.salt(feature.name))
        )
        return block


def _columns(features: Sequence[Feature], start: int) -> tuple[dict[str, slice], int]:
    columns = {}
    for feature in features:
        columns[feature.name] = slice(start, start + feature.width)
        start += feature.width
    return columns, start
