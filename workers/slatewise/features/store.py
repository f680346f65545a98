"""The online store, as the owners of its keys use it: catalog features, histories and item counts.

Every write is absolute and safe to repeat.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from feast.protos.feast.types.Value_pb2 import Value
from google.protobuf.timestamp_pb2 import Timestamp
from msgspec.structs import replace

from slatewise.arrays import Array
from slatewise.errors import BadEvent, SlatewiseError, Unavailable
from slatewise.events.types import Activity, Item, User
from slatewise.features.counts import COUNTS
from slatewise.features.direct import Read, reader
from slatewise.features.history import History, decode_history, encode_history, extended
from slatewise.features.layout import Feature, clean
from slatewise.features.repository import TIME, Columns, Repository
from slatewise.features.values import from_cell, to_value
from slatewise.settings import Features, OwnModel

ITEMS, USERS = "item_features", "user_features"
# A view and its one feature, whose name carries the format's version
ITEM_COUNTS, USER_HISTORY = ("item_counts", "counts_v1"), ("user_history", "history_v1")

_TICK = 2e-6  # Redis drops a write whose time is not later than the last
_SCHEMA_AGE = 30
_NO_COUNTS = bytes(COUNTS.itemsize)


@contextmanager
def store_errors() -> Iterator[None]:
    """Each online store has exceptions of its own."""
    try:
        yield
    except SlatewiseError:
        raise
    except Exception as error:
        raise Unavailable("features_unavailable", f"{type(error).__name__}: {error}") from error


def counts_in(columns: Columns) -> Array:
    records = [cell[-COUNTS.itemsize :] if cell else _NO_COUNTS for cell in columns[ITEM_COUNTS]]
    return np.frombuffer(bytearray().join(records), COUNTS)


def histories_in(columns: Columns) -> list[History]:
    return [
        decode_history(Value.FromString(cell).bytes_val) if cell else [] for cell in columns[USER_HISTORY]
    ]


class Store:
    def __init__(self, settings: Features) -> None:
        self._settings = settings
        self.repository = Repository(settings.repo, settings)
        self._schema_read = time.monotonic()
        self._counts_written = 0.0

    @cached_property
    def catalog(self) -> Repository:
        """Where item and user features are read."""
        path = self._settings.catalog_repo
        return self.repository if path is None else Repository(path, self._settings)

    def features(self, references: Sequence[str]) -> list[Feature]:
        """The catalog features that these references name. An entity with none has no view."""
        absent = () if self._settings.catalog_repo else {ITEMS, USERS} - self.repository.view_names()
        return self.catalog.features(
            [name for name in references if name not in absent], self._settings.categorical
        )

    def schema(self, own: OwnModel | None) -> dict[str, list[Feature]]:
        """Each entity's features as the settings name them, marking those that a team's own model reads."""
        settings, read = self._settings, own.inputs.values() if own else ()
        return {
            entity: [replace(each, raw=f"{entity}.{each.name}" in read) for each in self.features(views)]
            for entity, views in (("item", settings.item_views), ("user", settings.user_views))
        } | {"context": [Feature(name, kind) for name, kind in sorted(settings.context.items())]}

    @store_errors()
    def update_catalog(self, events: Sequence[Item | User]) -> None:
        if events and self._settings.catalog_repo:
            raise BadEvent("catalog events are not used: features come from features.catalog_repo")
        if time.monotonic() > self._schema_read + _SCHEMA_AGE:
            self.repository.refresh()
            self._schema_read = time.monotonic()
        self._merge(ITEMS, [(event.item_id, event) for event in events if isinstance(event, Item)])
        self._merge(USERS, [(event.user_id, event) for event in events if isinstance(event, User)])

    def _merge(self, view: str, events: Sequence[tuple[str, Item | User]]) -> None:
        kinds = {feature.name: feature.kind for feature in self.features([view])}
        if not (kinds and events):
            return
        ids = list(dict.fromkeys(id_ for id_, _ in events))
        stored = reader(self.repository, {view: list(kinds)})(ids)
        rows = {id_: {name: stored[view, name][at] for name in kinds} for at, id_ in enumerate(ids)}
        values = {
            id_: {name: from_cell(cell) for name, cell in row.items() if cell} for id_, row in rows.items()
        }
        times = dict(zip(ids, _times(stored, view), strict=True))
        now = time.time()
        for id_, event in events:
            when = min(event.time, now)  # a date in the future would shut out every later update
            given = {name: value for name, value in event.features.items() if value is not None}
            if when > times[id_] - 1e-3:
                values[id_] |= given
            elif values[id_]:  # a late event fills gaps, but does not bring back a row that was erased
                values[id_] = given | values[id_]
            times[id_] = max(when, times[id_] + _TICK)
        self.repository.write(
            view,
            {
                id_: (
                    times[id_],
                    {name: to_value(kind, clean(kind, row.get(name))) for name, kind in kinds.items()},
                )
                for id_, row in values.items()
            },
        )

    @store_errors()
    def update_histories(self, activities: Sequence[Activity]) -> None:
        user_ids = list(dict.fromkeys(activity.user_id for activity in activities if activity.user_id))
        stored = self._read_histories(user_ids)
        histories = dict(zip(user_ids, histories_in(stored), strict=True))
        for activity in activities:
            if activity.user_id:
                slots = self._settings.history_slots
                histories[activity.user_id] = extended(histories[activity.user_id], activity, slots)
        self.write_histories(histories, after=max(_times(stored, USER_HISTORY[0]), default=0))

    @store_errors()
    def write_histories(self, histories: dict[str, History], after: float = 0) -> None:
        blobs = {user_id: encode_history(history) for user_id, history in histories.items()}
        self._write(USER_HISTORY, blobs, max(time.time(), after + _TICK))

    @store_errors()
    def write_counts(self, item_ids: Sequence[str], records: Array) -> None:
        self._counts_written = max(time.time(), self._counts_written + _TICK)
        blobs = {item_id: record.tobytes() for item_id, record in zip(item_ids, records, strict=True)}
        self._write(ITEM_COUNTS, blobs, self._counts_written)

    @store_errors()
    def read_counts(self, item_ids: Sequence[str]) -> Array:
        return counts_in(reader(self.repository, {ITEM_COUNTS[0]: [ITEM_COUNTS[1]]})(item_ids))

    @store_errors()
    def read_histories(self, user_ids: Sequence[str]) -> list[History]:
        return histories_in(self._read_histories(user_ids))

    @store_errors()
    def erase_user(self, user_id: str) -> None:
        """Overwrite the user's features and history with nothing: Feast has no delete for one key."""
        for view in {USERS, USER_HISTORY[0]} & self.repository.view_names():
            names = [field.name for field in self.repository.view(view).features]
            [last] = _times(self.repository.read({view: names}, [user_id]), view)
            when = max(time.time(), last + _TICK)
            self.repository.write(view, {user_id: (when, dict.fromkeys(names, Value()))})

    @cached_property
    def _read_histories(self) -> Read:
        return reader(self.repository, {USER_HISTORY[0]: [USER_HISTORY[1]]})

    def _write(self, place: tuple[str, str], blobs: dict[str, bytes], when: float) -> None:
        view, name = place
        self.repository.write(
            view, {id_: (when, {name: Value(bytes_val=blob)}) for id_, blob in blobs.items()}
        )


def _times(columns: Columns, view: str) -> list[float]:
    return [Timestamp.FromString(cell or b"").ToMicroseconds() / 1e6 for cell in columns[view, TIME]]
