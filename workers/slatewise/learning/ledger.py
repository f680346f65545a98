"""What the learner has already taken from each recent request, so that repeats change nothing."""

from collections.abc import Sequence

import numpy as np

from slatewise.arrays import Array, Bools, Ints, Keys, kernel
from slatewise.events.types import MAX_LIST_SIZE
from slatewise.features.keys import keys_of
from slatewise.features.table import KeyTable

_LEARNED = 2 * MAX_LIST_SIZE  # a row's bits are each slot's (seen, clicked), and then this one


class Ledger:
    def __init__(self, capacity: int) -> None:
        self._table = KeyTable(capacity, "requests")
        self._bits = np.zeros((capacity, _LEARNED // 8 + 1), np.uint8)

    def mark_learned(self, requests: Keys) -> Bools:
        """Note that these requests are learned from. True for each that was not before."""
        return _mark_learned(self._bits, *self._table.insert(requests))

    def mark_counted(self, request_ids: Sequence[str], lengths: Ints, seen: Bools, clicked: Bools) -> None:
        """Note these lists' slots, given end to end, and clear from `seen` and `clicked` what is not news."""
        _mark_counted(self._bits, *self._table.insert(keys_of(request_ids)), lengths, seen, clicked)

    def arrays(self) -> dict[str, Array]:
        return {**self._table.arrays(), "bits": self._bits[: len(self._table)]}

    def restore(self, arrays: dict[str, Array]) -> None:
        self._table.restore(arrays)
        self._bits[: len(self._table)] = arrays["bits"]


@kernel
def _set(bits: Array, row: int, bit: int) -> bool:
    """Set a bit, and say whether it was clear."""
    before = bits[row, bit >> 3]
    bits[row, bit >> 3] = before | (1 << (bit & 7))
    return bits[row, bit >> 3] != before


@kernel
def _mark_learned(bits: Array, rows: Ints, new: Bools) -> Bools:
    first = np.empty(len(rows), np.bool_)
    for at in range(len(rows)):
        if new[at]:
            bits[rows[at]] = 0
        first[at] = _set(bits, rows[at], np.int64(_LEARNED))  # type: ignore[arg-type]
    return first


@kernel
def _mark_counted(bits: Array, rows: Ints, new: Bools, lengths: Ints, seen: Bools, clicked: Bools) -> None:
    place = 0
    for at in range(len(rows)):
        if new[at]:
            bits[rows[at]] = 0
        for slot in range(lengths[at]):
            seen[place] = seen[place] and _set(bits, rows[at], 2 * slot)
            clicked[place] = clicked[place] and _set(bits, rows[at], 2 * slot + 1)
            place += 1
