"""Makes a directory a workspace: its settings, its Feast repository, and the catalog in both stores."""

import json
import runpy
import tomllib
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
from feast import Entity, FeatureView

from slatewise.errors import SlatewiseError
from slatewise.events.log import Log
from slatewise.events.types import Item, User
from slatewise.features.inference import Survey
from slatewise.features.layout import Feature, clean
from slatewise.features.repository import Repository
from slatewise.features.store import ITEMS, USERS, Store
from slatewise.progress import tracked
from slatewise.settings import FILE_NAME, Kind, Settings, Table, load_settings

_CHUNK = 5000
_HEADER = "# Slatewise's settings. `SLATEWISE_SECTION__KEY` variables override them.\n"
_ARROW = {
    "numeric": pa.float64(),
    "categorical": pa.string(),
    "list": pa.list_(pa.string()),
    "vector": pa.list_(pa.float32()),
}


def init_workspace(
    directory: Path,
    log_paths: Sequence[Path],
    overrides: dict[str, Any] | None = None,
    *,
    skip_bad: bool = False,
) -> Settings:
    """Files that are there already are kept, so running it again loads the store after an edit.

    `overrides` are sections of settings to write. `features.redis` goes into the Feast repository instead.
    """
    overrides = {section: dict(values) for section, values in (overrides or {}).items()}
    redis = overrides.get("features", {}).pop("redis", None)
    path = directory / FILE_NAME
    if path.exists() and (redis or any(overrides.values())):
        raise SlatewiseError(f"{path} exists already: edit it instead of giving options, or delete it")
    table = load_settings(directory).table if path.exists() else Table(**overrides.get("table", {}))
    with Log(log_paths, table, skip_bad=skip_bad) as log:
        survey = Survey(tracked(log, "Inferring features"))
        if not path.exists():
            inferred = survey.settings()
            sections = {
                name: inferred.get(name, {}) | overrides.get(name, {}) for name in inferred | overrides
            }
            directory.mkdir(parents=True, exist_ok=True)
            path.write_text(
                _HEADER + tomli_w.dumps({"format": 1} | {k: v for k, v in sections.items() if v}), "utf-8"
            )
        settings = load_settings(directory)
        _write_repository(settings, survey, redis)
        _apply(settings)
        if not settings.features.catalog_repo:
            _load(Store(settings.features), (event for event in log if isinstance(event, Item | User)))
    return settings


def _write_repository(settings: Settings, survey: Survey, redis: str | None) -> None:
    repo, template = settings.features.repo, files("slatewise_feature_repo")
    texts = {
        name: (template / name).read_text()
        for name in ("definitions.py", "feature_store.yaml", "features.toml")
    }
    kinds = {
        entity: {} if settings.features.catalog_repo else survey.kinds(entity) for entity in ("item", "user")
    }
    advice = takewhile(
        lambda line: not line.startswith("["), texts["features.toml"].splitlines(keepends=True)
    )
    texts["features.toml"] = "".join(advice) + tomli_w.dumps(kinds)
    if redis:
        rest = texts["feature_store.yaml"].partition("# For Redis")[0]
        texts["feature_store.yaml"] = (
            f"{rest}online_store:\n  type: redis\n  connection_string: {json.dumps(redis)}\n"
        )
    (repo / "data").mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        if not (repo / name).exists():
            (repo / name).write_text(text, "utf-8")


def _apply(settings: Settings) -> None:
    repo = settings.features.repo
    _check_kinds(repo / "features.toml")
    defined = runpy.run_path(str(repo / "definitions.py")).values()
    objects: list[Any] = [value for value in defined if isinstance(value, Entity | FeatureView)]
    repository = Repository(repo, settings.features)
    emptied = ({ITEMS, USERS} & repository.view_names()) - {value.name for value in objects}
    repository.feast.apply(
        objects, objects_to_delete=[repository.view(name) for name in emptied], partial=False
    )


def _check_kinds(path: Path) -> None:
    allowed = (*get_args(Kind), "ignore")
    try:
        sections = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SlatewiseError(f"{path}: {error}") from None
    for entity, kinds in sections.items():
        if entity not in ("item", "user") or not isinstance(kinds, dict):
            raise SlatewiseError(f"{path}: {entity}: only the tables [item] and [user] belong here")
        for name, kind in kinds.items():
            if kind not in allowed:
                raise SlatewiseError(f"{path}: {entity}.{name}: {kind!r} is not one of {', '.join(allowed)}")


def _load(store: Store, events: Iterable[Item | User]) -> None:
    offline = {
        Item: _OfflineRows(store.repository.path, ITEMS, "item_id", store.features([ITEMS])),
        User: _OfflineRows(store.repository.path, USERS, "user_id", store.features([USERS])),
    }
    remaining = iter(tracked(events, "Loading the store"))
    while chunk := list(islice(remaining, _CHUNK)):
        store.update_catalog(chunk)
        for kind, rows in offline.items():
            rows.write([event for event in chunk if isinstance(event, kind)])
    for rows in offline.values():
        rows.close()


class _OfflineRows:
    """A view's file in the offline store: an entity's whole row, at each time that it changed."""

    def __init__(self, repo: Path, view: str, key: str, features: list[Feature]) -> None:
        columns = [(feature.name, _ARROW[feature.kind]) for feature in features]
        self._schema = pa.schema(
            [(key, pa.string()), ("event_timestamp", pa.timestamp("us", "UTC")), *columns]
        )
        self._path, self._key, self._features = repo / "data" / f"{view}.parquet", key, features
        self._writer = pq.ParquetWriter(self._path.with_suffix(".part"), self._schema)
        self._latest: dict[str, list[Any]] = {}

    def write(self, events: Sequence[Item | User]) -> None:
        rows = []
        for event in events:
            id_ = getattr(event, self._key)
            before = self._latest.get(id_) or [None] * len(self._features)
            values = self._latest[id_] = [
                clean(feature.kind, event.features[feature.name]) if feature.name in event.features else value
                for feature, value in zip(self._features, before, strict=True)
            ]
            rows.append((id_, round(event.time * 1e6), *values))
        if rows:
            self._writer.write_table(pa.table(list(map(list, zip(*rows, strict=True))), schema=self._schema))

    def close(self) -> None:
        self._writer.close()
        self._path.with_suffix(".part").replace(self._path)
