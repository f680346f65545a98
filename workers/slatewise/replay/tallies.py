"""What replay adds up as lists stream past, each in little memory."""

from typing import Any

import numpy as np
from msgspec import Struct

from slatewise.arrays import Array, Bools, Floats, Tokens, log_odds


class Columns:
    """Named arrays that grow by rows. Read them only once all rows are in."""

    def __init__(self) -> None:
        self._data: dict[str, bytearray] = {}
        self._row_types: dict[str, np.dtype[Any]] = {}

    def append(self, **columns: Array) -> None:
        for name, rows in columns.items():
            self._row_types[name] = np.dtype((rows.dtype, rows.shape[1:]))
            self._data.setdefault(name, bytearray()).extend(rows.tobytes())

    def __contains__(self, name: str) -> bool:
        return bool(self._data.get(name))

    def __getitem__(self, name: str) -> Array:
        return np.frombuffer(self._data[name], self._row_types[name])


class Distinct:
    """Counts distinct tokens, in memory that grows with their number and not with the repeats."""

    def __init__(self) -> None:
        self._parts: list[Tokens] = [np.zeros(0, np.uint32)]
        self._unmerged = 0

    def add(self, tokens: Tokens) -> None:
        self._parts.append(tokens)
        self._unmerged += len(tokens)
        if self._unmerged > max(len(self._parts[0]), 100_000):
            self._merge()

    def count(self) -> int:
        self._merge()
        return len(self._parts[0])

    def _merge(self) -> None:
        tokens = np.sort(np.concatenate(self._parts))  # np.unique hashes, and is many times slower
        self._parts, self._unmerged = [np.append(tokens[:1], tokens[1:][tokens[1:] != tokens[:-1]])], 0


class Group(Struct):
    slots: int
    predicted: float
    observed: float


class Calibration(Struct):
    slots: int
    predicted: float
    observed: float
    error: float
    """The mean gap between predicted and observed, over `groups`."""
    log_loss: float
    groups: list[Group]
    """Up to ten of about equal size, by predicted chance."""


class Reliability:
    """Predicted chances against outcomes, in narrow bins of the logit."""

    _EDGES = np.linspace(-10, 10, 401)

    def __init__(self) -> None:
        self._sums = np.zeros((3, len(self._EDGES) + 1))
        self._loss = 0.0

    def add(self, predicted: Floats, happened: Bools) -> None:
        logits = log_odds(predicted.astype(float))
        bins = np.searchsorted(self._EDGES, logits)
        for sums, values in zip(self._sums, (None, predicted, happened), strict=True):
            sums += np.bincount(bins, values, len(sums))
        self._loss += float(np.logaddexp(0, np.where(happened, -logits, logits)).sum())

    def calibration(self) -> Calibration | None:
        slots, predicted, observed = self._sums.sum(axis=1).tolist()
        if not slots:
            return None
        tenths = (10 * (self._sums[0].cumsum() - self._sums[0] / 2) // slots).astype(int)
        merged = np.array([np.bincount(tenths, sums) for sums in self._sums]).T.tolist()
        groups = [
            Group(int(count), chances / count, hits / count) for count, chances, hits in merged if count
        ]
        error = sum(group.slots * abs(group.predicted - group.observed) for group in groups) / slots
        return Calibration(int(slots), predicted / slots, observed / slots, error, self._loss / slots, groups)
