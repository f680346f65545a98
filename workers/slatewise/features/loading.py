"""Loads a log's catalog into both stores: its history offline, and each entity's latest row online."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from slatewise.events.log import Log
from slatewise.events.types import Item, User
from slatewise.features.layout import Feature, clean
from slatewise.features.store import ITEMS, USERS, Store
from slatewise.progress import tracked

Change = tuple[float, str, dict[str, Any]]  # time, id, features

_CHUNK = 5000
_ARROW = {
    "numeric": pa.float64(),
    "categorical": pa.string(),
    "list": pa.list_(pa.string()),
    "vector": pa.list_(pa.float32()),
}


def load_catalog(store: Store, log: Log) -> None:
    for kind, view, key in ((Item, ITEMS, "item_id"), (User, USERS, "user_id")):
        if not (features := store.features([view])):
            continue
        path = store.repository.path / "data" / f"{view}.parquet"
        changes = _with_earlier_rows(path, key, partial(_changes, log, kind, key))
        latest = _write_history(path, key, features, changes)
        names = [feature.name for feature in features]
        events: Iterator[Any] = (
            kind(**{key: id_}, time=time, features=dict(zip(names, row, strict=True)))
            for id_, (time, row) in tracked(latest.items(), f"Loading {view}")
        )
        while chunk := list(islice(events, _CHUNK)):
            store.update_catalog(chunk)


def _changes(log: Log, kind: type[Item | User], key: str) -> Iterator[Change]:
    return ((event.time, getattr(event, key), event.features) for event in log if isinstance(event, kind))


def _with_earlier_rows(path: Path, key: str, changes: Callable[[], Iterable[Change]]) -> Iterable[Change]:
    """A dump lacks what `init` loaded, so a log replaces an entity's rows only for the time it covers."""
    if not path.exists():
        return changes()
    spans: dict[str, tuple[int, int]] = {}
    for time, id_, _ in changes():
        spans[id_] = (spans[id_][0] if id_ in spans else _micros(time), _micros(time))

    def earlier() -> Iterator[Change]:
        for chunk in pq.ParquetFile(path).iter_batches(_CHUNK):
            for row in chunk.to_pylist():
                time, id_ = row.pop("event_timestamp").timestamp(), row.pop(key)
                if not (id_ in spans and spans[id_][0] <= _micros(time) <= spans[id_][1]):
                    yield time, id_, {name: value for name, value in row.items() if value is not None}

    return heapq.merge(earlier(), changes(), key=lambda change: change[0])


def _write_history(
    path: Path, key: str, features: list[Feature], changes: Iterable[Change]
) -> dict[str, tuple[float, list[Any]]]:
    """Write an entity's whole row at each time that it changed, and give each one's last."""
    columns = [(feature.name, _ARROW[feature.kind]) for feature in features]
    schema = pa.schema([(key, pa.string()), ("event_timestamp", pa.timestamp("us", "UTC")), *columns])
    latest: dict[str, tuple[float, list[Any]]] = {}
    remaining = iter(changes)
    with pq.ParquetWriter(path.with_suffix(".part"), schema) as writer:
        while chunk := list(islice(remaining, _CHUNK)):
            rows = []
            for time, id_, given in chunk:
                before = latest[id_][1] if id_ in latest else [None] * len(features)
                row = [
                    clean(feature.kind, given[feature.name]) if feature.name in given else value
                    for feature, value in zip(features, before, strict=True)
                ]
                latest[id_] = (time, row)
                rows.append((id_, _micros(time), *row))
            writer.write_table(pa.table(list(map(list, zip(*rows, strict=True))), schema=schema))
    path.with_suffix(".part").replace(path)
    return latest


def _micros(time: float) -> int:
    return round(time * 1e6)
