"""The join worker's third stage: the one writer of each user's history and each catalog entry."""

import asyncio
from itertools import chain, groupby

from slatewise.events.types import Activity
from slatewise.features.store import Store
from slatewise.settings import Settings
from slatewise.streams.internal import CATALOG, ERASURE, erased_user, of_kind
from slatewise.streams.stage import Stage, Turn


class WriteFeatures(Stage):
    name = "features"

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__(settings)
        self.inputs = [self.topics.activity]
        self._store = store

    async def process(self, turn: Turn) -> None:
        if turn.records:
            # A slow store must not hold up the other stages.
            await asyncio.to_thread(self._write, turn)

    def _write(self, turn: Turn) -> None:
        store = self._store
        # An erasure must follow the user's earlier records, and precede the later ones.
        for _, run in groupby(chain.from_iterable(turn.records.values()), lambda r: r.headers == ERASURE):
            records = list(run)
            catalog = self.read_with(turn, of_kind(records, CATALOG), self.codec.decode_catalog)
            self.isolate(turn, catalog, store.update_catalog)
            self.isolate(turn, self.read(turn, of_kind(records), Activity), store.update_histories)
            for _, user_id in self.read_with(turn, of_kind(records, ERASURE), erased_user):
                store.erase_user(user_id)
