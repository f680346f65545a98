"""Features for serving: users read afresh, and items through a bounded cache with a maximum age."""

import time
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from slatewise.arrays import Array, Ints, Keys
from slatewise.errors import Unavailable
from slatewise.events.types import Candidates
from slatewise.features.counts import COUNTS
from slatewise.features.direct import reader
from slatewise.features.encoding import Encoding
from slatewise.features.history import History
from slatewise.features.keys import keys_of
from slatewise.features.layout import Layout
from slatewise.features.repository import Columns
from slatewise.features.store import ITEM_COUNTS, USER_HISTORY, Store, counts_in, histories_in, store_errors
from slatewise.features.table import KeyTable
from slatewise.features.values import RowDecoder
from slatewise.scoring.breaker import Breaker
from slatewise.settings import Features
from slatewise.telemetry import CACHE_READS, FEATURE_AGE

_RECENT_USERS = 10_000
_HITS, _MISSES = CACHE_READS.labels("hit"), CACHE_READS.labels("miss")


class _EntityReader:
    """One entity's catalog features and its streaming feature: in one command when they share a store."""

    def __init__(self, store: Store, layout: Layout, streaming: tuple[str, str], breaker: Breaker) -> None:
        catalog = {view: [f.name for f in layout.features if f.view == view] for view in layout.views}
        streamed = {streaming[0]: [streaming[1]]}
        if store.catalog is store.repository:
            self._reads = [reader(store.repository, catalog | streamed)]
        else:
            self._reads = [reader(store.catalog, catalog), reader(store.repository, streamed)]
        self._decoder, self._breaker = RowDecoder(layout), breaker

    def read(self, ids: Sequence[str | None]) -> tuple[Array, Columns]:
        columns: Columns = {}
        with self._breaker, store_errors():
            for read in self._reads:
                columns |= read(ids)
        return self._decoder.decode(ids, columns), columns


class OnlineFeatures:
    def __init__(self, settings: Features, encoding: Encoding) -> None:
        store, breaker = Store(settings), Breaker()
        item, self._user = encoding.item.layout, encoding.user.layout
        self.ttls = store.catalog.ttls()
        self._max_age = settings.max_age
        self._item_reader = _EntityReader(store, item, ITEM_COUNTS, breaker)
        self._user_reader = _EntityReader(store, self._user, USER_HISTORY, breaker)
        self._table = KeyTable(settings.cache_items, "item_cache")
        self._rows = np.empty(settings.cache_items, item.dtype)
        self._counts = np.empty(settings.cache_items, COUNTS)
        self._read_at = np.zeros(settings.cache_items)
        # Used only while the store is down: (when read, row, the history's cell)
        self._recent_users: OrderedDict[str, tuple[float, Array, bytes | None]] = OrderedDict()

    def users(self, user_ids: Sequence[str | None]) -> tuple[Array, list[History]]:
        if not any(user_ids):
            return self._remembered(user_ids)
        try:
            rows, columns = self._user_reader.read(user_ids)
        except Unavailable:
            if all(map(self._remembers, user_ids)):
                return self._remembered(user_ids)
            raise
        now, recent = time.monotonic(), self._recent_users
        for user_id, row, cell in zip(user_ids, rows, columns[USER_HISTORY], strict=True):
            if user_id:
                recent[user_id] = (now, row, cell)
                recent.move_to_end(user_id)
        while len(recent) > _RECENT_USERS:
            recent.popitem(last=False)
        return rows, histories_in(columns)

    def items(self, item_ids: Sequence[str], which: Ints, keys: Keys) -> tuple[Array, Array]:
        places, ages = self._look_up(keys)
        fresh = ages < self._max_age
        missed = np.flatnonzero(~fresh)
        _HITS.inc(len(keys) - len(missed))
        _MISSES.inc(len(missed))
        FEATURE_AGE.set(ages.sum(where=fresh) / max(len(keys), 1))
        rows, counts = self._rows.take(places), self._counts.take(places)
        self._table.touch(places[fresh])
        if len(missed):
            read, columns = self._item_reader.read([item_ids[at] for at in which[missed].tolist()])
            counted = counts_in(columns)
            places, _ = self._table.insert(keys[missed])
            for into, at, records in (
                (rows, missed, read),
                (counts, missed, counted),
                (self._rows, places, read),
                (self._counts, places, counted),
            ):
                into.put(at, records)
            self._read_at[places] = time.monotonic()
        return rows, counts

    def covers(self, request: Candidates) -> bool:
        """Whether the request can be ranked from memory alone."""
        if not self._remembers(request.user_id):
            return False
        _, [history] = self._remembered([request.user_id])
        item_ids = [*request.item_ids, *(item_id for past in history for item_id in past.item_ids)]
        return bool((self._look_up(keys_of(item_ids))[1] < self._max_age).all())

    def _look_up(self, keys: Keys) -> tuple[Ints, Array]:
        places = self._table.find(keys)
        return places, np.where(places < 0, np.inf, time.monotonic() - self._read_at[places])

    def _remembers(self, user_id: str | None) -> bool:
        recent = self._recent_users.get(user_id or "")
        return not user_id or (recent is not None and time.monotonic() - recent[0] < self._max_age)

    def _remembered(self, user_ids: Sequence[str | None]) -> tuple[Array, list[History]]:
        rows = self._user.blank(user_ids)
        cells: list[bytes | None] = [None] * len(user_ids)
        for at, user_id in enumerate(user_ids):
            if user_id:
                _, rows[at], cells[at] = self._recent_users[user_id]
        return rows, histories_in({USER_HISTORY: cells})
