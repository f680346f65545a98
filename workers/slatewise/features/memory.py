"""Features for training and replay, rebuilt in memory from the events so far."""

from collections.abc import Sequence

import numpy as np

from slatewise.arrays import Array, Ints, Keys
from slatewise.events.types import Activity, Item, User
from slatewise.features.counts import ItemCounts
from slatewise.features.history import History, decode_history, encode_history, extended
from slatewise.features.keys import keys_of
from slatewise.features.layout import Layout
from slatewise.features.table import KeyTable
from slatewise.settings import Features


class Catalog:
    """One entity's rows. It grows with the catalog, and forgets nothing."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._table = KeyTable(1024, "catalog")
        self._rows = np.zeros(1024, layout.dtype)

    def update(self, ids: Sequence[str], events: Sequence[Item | User]) -> None:
        if len(self._table) + len(ids) > len(self._rows):
            full, self._table = self._table, KeyTable(2 * (len(self._table) + len(ids)), "catalog")
            self._table.restore(full.arrays())
            self._rows = np.resize(self._rows, len(self._table.keys))
        places, new = self._table.insert(keys_of(ids))
        self._rows[places[new]] = self._layout.blank([ids[at] for at in np.flatnonzero(new).tolist()])
        times = np.array([event.time for event in events])
        self._layout.update(self._rows, places, [event.features for event in events], times)

    def read(self, ids: Sequence[str | None], which: Ints, keys: Keys) -> Array:
        places = self._table.find(keys)
        rows = self._rows.take(places)
        if len(unknown := np.flatnonzero(places < 0)):
            rows.put(unknown, self._layout.blank([ids[at] for at in which[unknown].tolist()]))
        return rows

    def rows(self, ids: Sequence[str | None]) -> Array:
        return self.read(ids, np.arange(len(ids)), keys_of([id_ or "" for id_ in ids]))


class MemoryFeatures:
    def __init__(
        self, settings: Features, item: Layout, user: Layout, counts: ItemCounts, ttls: dict[str, float]
    ) -> None:
        self.ttls = ttls
        self.item_catalog, self.user_catalog = Catalog(item), Catalog(user)
        self._counts = counts
        self._slots = settings.history_slots
        self._histories: dict[str, bytes] = {}  # encoded, which takes a fifth of the memory

    def update_catalog(self, events: Sequence[Item | User]) -> None:
        if items := [event for event in events if isinstance(event, Item)]:
            self.item_catalog.update([event.item_id for event in items], items)
        if users := [event for event in events if isinstance(event, User)]:
            self.user_catalog.update([event.user_id for event in users], users)

    def update_histories(self, activities: Sequence[Activity]) -> None:
        for activity in activities:
            if activity.user_id:
                history = extended(self.history(activity.user_id), activity, self._slots)
                self._histories[activity.user_id] = encode_history(history)

    def history(self, user_id: str | None) -> History:
        encoded = self._histories.get(user_id or "")
        return decode_history(encoded) if encoded else []

    def users_with_history(self) -> list[str]:
        return list(self._histories)

    def users(self, user_ids: Sequence[str | None]) -> tuple[Array, list[History]]:
        return self.user_catalog.rows(user_ids), [self.history(user_id) for user_id in user_ids]

    def items(self, item_ids: Sequence[str], which: Ints, keys: Keys) -> tuple[Array, Array]:
        return self.item_catalog.read(item_ids, which, keys), self._counts.read(keys)
