"""A table of bounded size that gives each key a row. Its owner keeps the rows' contents in plain arrays."""

import numpy as np

from slatewise.arrays import Array, Bools, Ints, Keys, kernel
from slatewise.features.keys import mix
from slatewise.telemetry import EVICTIONS

_SIZE, _HAND, _EVICTIONS = range(3)


class KeyTable:
    """Rows are handed out from 0 up. Once all are taken, a key not used lately gives up its row (CLOCK)."""

    def __init__(self, capacity: int, name: str) -> None:
        self.keys = np.zeros(capacity, np.uint64)
        self._cells = np.zeros(1 << (2 * capacity).bit_length(), np.int32)  # a row plus 1; 0 is empty
        self._used = np.zeros(capacity, np.bool_)
        self._state = np.zeros(3, np.int64)
        self._evictions = EVICTIONS.labels(name)

    def __len__(self) -> int:
        return int(self._state[_SIZE])

    def find(self, keys: Array) -> Ints:
        """Each key's row, or -1, in the shape of `keys`. Changes nothing."""
        return _find(self._cells, self.keys, _flat(keys)).reshape(keys.shape)

    def insert(self, keys: Array) -> tuple[Ints, Bools]:
        """Each key's row, and whether it was given just now, so that its contents must be reset."""
        rows, new = _insert(self._cells, self.keys, self._used, self._state, _flat(keys))
        if evictions := int(self._state[_EVICTIONS]):
            self._evictions.inc(evictions)
        return rows.reshape(keys.shape), new.reshape(keys.shape)

    def touch(self, rows: Ints) -> None:
        self._used[rows] = True

    def assign(self, rows: Ints, keys: Array) -> None:
        """Put these keys in these rows, to mirror another table."""
        _assign(self._cells, self.keys, self._state, rows.astype(np.int32), _flat(keys))

    def arrays(self) -> dict[str, Array]:
        """All that `restore` needs to go on exactly as this table would."""
        size = len(self)
        return {"keys": self.keys[:size], "used": self._used[:size], "hand": self._state[_HAND : _HAND + 1]}

    def restore(self, arrays: dict[str, Array]) -> None:
        """Fill an empty table that has room for them."""
        size = len(arrays["keys"])
        if size > len(self.keys):
            raise ValueError(f"{size} saved keys do not fit a capacity of {len(self.keys)}")
        self.assign(np.arange(size), arrays["keys"])
        self._used[:size], self._state[_HAND] = arrays["used"], arrays["hand"][0]


def _flat(keys: Array) -> Keys:
    return keys.astype(np.uint64, order="C").ravel()


@kernel
def _home(cells: Ints, key: np.uint64) -> int:
    return np.int64(mix(key) & np.uint64(len(cells) - 1))  # type: ignore[return-value]


@kernel
def _find(cells: Ints, keys: Keys, wanted: Keys) -> Ints:
    rows = np.empty(len(wanted), np.int32)
    for at in range(len(wanted)):
        cell = _home(cells, wanted[at])
        while cells[cell] and keys[cells[cell] - 1] != wanted[at]:
            cell = (cell + 1) & (len(cells) - 1)
        rows[at] = cells[cell] - 1
    return rows


@kernel
def _cell(cells: Ints, keys: Keys, key: np.uint64) -> int:
    """The cell that holds the key, or the empty one where it belongs."""
    cell = _home(cells, key)
    while cells[cell] and keys[cells[cell] - 1] != key:
        cell = (cell + 1) & (len(cells) - 1)
    return cell


@kernel
def _vacate(cells: Ints, keys: Keys, row: int) -> None:
    """Forget the row's key, and close the gap so that later probes still find theirs."""
    mask = len(cells) - 1
    gap = _cell(cells, keys, keys[row])
    if cells[gap] != row + 1:
        return
    cell = (gap + 1) & mask
    while cells[cell]:
        if (cell - _home(cells, keys[cells[cell] - 1])) & mask >= (cell - gap) & mask:
            cells[gap], gap = cells[cell], cell
        cell = (cell + 1) & mask
    cells[gap] = 0


@kernel
def _insert(cells: Ints, keys: Keys, used: Bools, state: Ints, wanted: Keys) -> tuple[Ints, Bools]:
    rows, new = np.empty(len(wanted), np.int32), np.zeros(len(wanted), np.bool_)
    state[_EVICTIONS] = 0
    for at in range(len(wanted)):
        row = cells[_cell(cells, keys, wanted[at])] - 1
        if row < 0:
            if state[_SIZE] < len(keys):
                row = state[_SIZE]
                state[_SIZE] += 1
            else:
                row = state[_HAND]
                while used[row]:
                    used[row] = False
                    row = (row + 1) % len(keys)
                state[_HAND] = (row + 1) % len(keys)
                state[_EVICTIONS] += 1
                _vacate(cells, keys, row)
            keys[row], new[at] = wanted[at], True
            cells[_cell(cells, keys, wanted[at])] = row + 1
        rows[at], used[row] = row, True
    return rows, new


@kernel
def _assign(cells: Ints, keys: Keys, state: Ints, rows: Ints, wanted: Keys) -> None:
    for at in range(len(rows)):
        _vacate(cells, keys, rows[at])
        keys[rows[at]] = wanted[at]
        cells[_cell(cells, keys, wanted[at])] = rows[at] + 1
        state[_SIZE] = max(state[_SIZE], rows[at] + 1)
