"""Makes a directory a workspace: its settings, its Feast repository, and the catalog in both stores."""

import json
import runpy
import tomllib
import warnings
from collections.abc import Sequence
from importlib.resources import files
from itertools import takewhile
from pathlib import Path
from typing import Any, get_args

import tomli_w
from feast import Entity, FeatureView

from slatewise.errors import SlatewiseError
from slatewise.events.log import Log
from slatewise.features.inference import Survey
from slatewise.features.loading import load_catalog
from slatewise.features.repository import Repository
from slatewise.features.store import ITEMS, USERS, Store
from slatewise.progress import tracked
from slatewise.settings import FILE_NAME, Features, Kind, Settings, Table, load_settings

_HEADER = "# Slatewise's settings. `SLATEWISE_SECTION__KEY` variables override them.\n"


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
    _check_overrides(directory, overrides, redis)
    table = load_settings(directory).table if path.exists() else Table(**overrides.get("table", {}))
    with Log(log_paths, table, skip_bad=skip_bad) as log:
        survey = Survey(tracked(log, "Inferring features"))
        if not path.exists():
            if next(iter(log), None) is None:
                raise SlatewiseError("the log has no events")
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
            load_catalog(Store(settings.features), log)
    return settings


def _check_overrides(directory: Path, overrides: dict[str, Any], redis: str | None) -> None:
    """They may repeat what the files say, but not change it."""
    path, store = directory / FILE_NAME, directory / Features().repo / "feature_store.yaml"
    if path.exists():
        written = _read_toml(path)
        for section, values in overrides.items():
            for key, value in values.items():
                if written.get(section, {}).get(key) != value:
                    raise SlatewiseError(f"{path} exists already: set {section}.{key} there, or delete it")
    if redis and store.exists() and json.dumps(redis) not in store.read_text():
        raise SlatewiseError(f"{store} exists already: set online_store there, or delete it")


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
    listed = _read_kinds(repo / "features.toml")
    for entity, found in kinds.items():
        if new := {name: kind for name, kind in found.items() if name not in listed.get(entity, {})}:
            remedy = f"add these to [{entity}] in {repo / 'features.toml'}, and run init again"
            warnings.warn(f"some fields are not used: {remedy}\n{tomli_w.dumps(new)}", stacklevel=1)


def _apply(settings: Settings) -> None:
    repo = settings.features.repo
    defined = runpy.run_path(str(repo / "definitions.py")).values()
    objects: list[Any] = [value for value in defined if isinstance(value, Entity | FeatureView)]
    repository = Repository(repo, settings.features)
    emptied = ({ITEMS, USERS} & repository.view_names()) - {value.name for value in objects}
    repository.feast.apply(
        objects, objects_to_delete=[repository.view(name) for name in emptied], partial=False
    )


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SlatewiseError(f"{path}: {error}") from None


def _read_kinds(path: Path) -> dict[str, dict[str, str]]:
    allowed, sections = (*get_args(Kind), "ignore"), _read_toml(path)
    for entity, kinds in sections.items():
        if entity not in ("item", "user") or not isinstance(kinds, dict):
            raise SlatewiseError(f"{path}: {entity}: only the tables [item] and [user] belong here")
        for name, kind in kinds.items():
            if kind not in allowed:
                raise SlatewiseError(f"{path}: {entity}.{name}: {kind!r} is not one of {', '.join(allowed)}")
    return sections
