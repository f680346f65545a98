"""Each item's recent clicks against the clicks expected for its slots, and who clicked it last."""

from collections.abc import Sequence

import numpy as np

from slatewise.arrays import Array, Floats, Ints, Keys, Tokens, kernel
from slatewise.features.keys import keys_of, user_tokens
from slatewise.features.table import KeyTable
from slatewise.settings import Features

HORIZONS = 3
CLICKERS = 32
COUNTS = np.dtype(
    [
        ("time", "<f8"),
        ("clicks", "<f4", HORIZONS),
        ("expected", "<f4", HORIZONS),
        ("clickers", "<u4", CLICKERS),
    ]
)
"""The stored form. Sums are as they stood at `time`; `clickers` are user tokens, the latest first."""


class ItemCounts:
    """Sums decay by the time of the list, not of arrival, so the order of arrival does not change them."""

    def __init__(self, settings: Features) -> None:
        self._table = KeyTable(settings.counted_items, "item_counts")
        self._records = np.zeros(settings.counted_items, COUNTS)
        self._half_lives = np.array(settings.half_lives, np.float64)
        self._changed: dict[str, None] = {}

    def add(
        self,
        item_ids: Sequence[str],
        user_ids: Sequence[str | None],
        times: Sequence[float],
        clicks: Sequence[float],
        expected: Sequence[float],
    ) -> None:
        """Add slots, each given by one entry of every argument. The caller drops repeats."""
        rows, new = self._table.insert(keys_of(item_ids))
        self._records[rows[new]] = 0
        amounts = np.array([times, clicks, expected], np.float64)
        _add(self._records, rows, user_tokens(user_ids), amounts, self._half_lives)
        self._changed.update(dict.fromkeys(item_ids))

    def read(self, keys: Keys) -> Array:
        rows = self._table.find(keys)
        records = self._records.take(rows)
        records[rows < 0] = 0
        return records

    def drain(self) -> tuple[list[str], Array]:
        """The items that changed since the last call, with their records."""
        item_ids, self._changed = list(self._changed), {}
        return item_ids, self.read(keys_of(item_ids))

    def erase_user(self, user_id: str) -> None:
        clickers = self._records["clickers"][: len(self._table)]
        for row, place in np.argwhere(clickers == user_tokens([user_id])[0]):
            clickers[row, place:] = [*clickers[row, place + 1 :], 0]

    def arrays(self) -> dict[str, Array]:
        return {**self._table.arrays(), "records": self._records[: len(self._table)]}

    def restore(self, arrays: dict[str, Array]) -> None:
        self._table.restore(arrays)
        self._records[: len(self._table)] = arrays["records"]


@kernel
def _add(records: Array, rows: Ints, users: Tokens, amounts: Floats, half_lives: Floats) -> None:
    times, clicks, expected = amounts[0], amounts[1], amounts[2]
    for at in range(len(rows)):
        record = records[rows[at]]
        latest = max(record.time, times[at])
        for horizon in range(HORIZONS):
            kept = 2.0 ** ((record.time - latest) / half_lives[horizon])
            added = 2.0 ** ((times[at] - latest) / half_lives[horizon])
            record.clicks[horizon] = kept * record.clicks[horizon] + added * clicks[at]
            record.expected[horizon] = kept * record.expected[horizon] + added * expected[at]
        record.time = latest
        if clicks[at] > 0 and users[at]:
            entering = users[at]
            for place in range(CLICKERS):
                entering, record.clickers[place] = record.clickers[place], entering
                if entering == users[at]:
                    break
