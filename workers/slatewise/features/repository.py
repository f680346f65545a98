"""A Feast repository, through Feast's own API."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from feast import FeatureStore, FeatureView, FileSource
from feast.errors import FeastError
from feast.infra.online_stores.redis import RedisOnlineStoreConfig
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.repo_config import load_repo_config
from google.protobuf.timestamp_pb2 import Timestamp
from yaml import MarkedYAMLError

from slatewise.errors import SlatewiseError
from slatewise.features.layout import Feature
from slatewise.settings import Features, Kind

TIME = ""
"""The name under which a read gives a view's event time."""

Wanted = Mapping[str, Sequence[str]]
"""Feature names, by view. The views share one entity."""
Columns = dict[tuple[str, str], list[bytes | None]]
"""By view and feature, a serialised Feast `Value` (for `TIME`, a `Timestamp`) for each id."""

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_NUMBERS = ("FLOAT", "DOUBLE", "UNIX_TIMESTAMP")


class Repository:
    def __init__(self, path: Path, settings: Features) -> None:
        if not (path / "feature_store.yaml").exists():
            raise SlatewiseError(f"{path} is not a Feast repository: it has no feature_store.yaml")
        try:
            config: Any = load_repo_config(path, path / "feature_store.yaml")
            if path == settings.repo and settings.redis:
                address = settings.redis.get_secret_value()
                if settings.redis_password_file:
                    password = settings.redis_password_file.read_text().strip()
                    if "," in password:
                        raise SlatewiseError(
                            "features.redis_password_file: Feast cannot take a password with a comma"
                        )
                    address += f",password={json.dumps(password)}"
                config._online_store = config.online_config = RedisOnlineStoreConfig(
                    connection_string=address
                )
            self.online = config.online_store
        except (MarkedYAMLError, TypeError) as error:
            line = f" line {mark.line + 1}:" if (mark := getattr(error, "problem_mark", None)) else ""
            raise SlatewiseError(
                f"{path / 'feature_store.yaml'}:{line} not a YAML mapping of settings"
            ) from None
        except (FeastError, ValueError) as error:
            # Only the first line: the rest quotes the file, passwords included.
            raise SlatewiseError(f"{path / 'feature_store.yaml'}: {str(error).splitlines()[0]}") from None
        if self.online.type == "redis" and "socket_timeout" not in self.online.connection_string:
            wait = settings.deadline
            self.online.connection_string += f",socket_timeout={wait},socket_connect_timeout={wait}"
        self.path = path
        self.feast = FeatureStore(repo_path=str(path), config=config)
        self.refresh()

    def refresh(self) -> None:
        """Read the registry. Nothing else does, so no read of features waits for it."""
        self.feast.refresh_registry()
        self._views = {view.name: view for view in self.feast.list_feature_views(allow_cache=True)}

    def view_names(self) -> set[str]:
        return set(self._views)

    def view(self, name: str) -> FeatureView:
        if name not in self._views:
            known = ", ".join(sorted(self._views)) or "none: run `feast apply` there"
            raise SlatewiseError(f"{self.path} has no feature view {name!r}; it has {known}")
        if len(self._views[name].entity_columns) != 1:
            raise SlatewiseError(f"feature view {name!r} must have exactly one entity")
        return self._views[name]

    def ttls(self) -> dict[str, float]:
        return {name: view.ttl.total_seconds() for name, view in self._views.items() if view.ttl}

    def features(self, references: Sequence[str], categorical: Sequence[str]) -> list[Feature]:
        """What `view` and `view:feature` references name, with kinds taken from Feast's types."""
        features: dict[str, Feature] = {}
        for reference in references:
            view, _, only = reference.partition(":")
            fields = [field for field in self.view(view).features if only in ("", field.name)]
            if only and not fields:
                raise SlatewiseError(f"feature view {view!r} has no feature {only!r}")
            for field in fields:
                if field.name in features:
                    raise SlatewiseError(
                        f"two views give {field.name!r}: name the features as `view:feature`"
                    )
                if kind := _kind(field.dtype.to_value_type().name, field.name in categorical):
                    features[field.name] = Feature(field.name, kind, view)
        return sorted(features.values(), key=lambda feature: feature.name)

    def key_type(self, view: str) -> str:
        return self.view(view).entity_columns[0].dtype.to_value_type().name

    def key(self, view: str, id_: str | None) -> EntityKey | None:
        """None for an id that the view's key type cannot hold, which would fail the whole read."""
        kind = self.key_type(view)
        if id_ and kind == "STRING":
            value = Value(string_val=id_)
        elif (
            id_
            and kind in ("INT32", "INT64")
            and _INTEGER.fullmatch(id_)
            and int(id_).bit_length() < int(kind[3:])
        ):
            value = Value(int32_val=int(id_)) if kind == "INT32" else Value(int64_val=int(id_))
        else:
            return None
        return EntityKey(join_keys=[self.view(view).entity_columns[0].name], entity_values=[value])

    def read(self, wanted: Wanted, ids: Sequence[str | None]) -> Columns:
        columns: Columns = {}
        for view, names in wanted.items():
            columns |= {(view, name): [None] * len(ids) for name in (*names, TIME)}
            keys = {at: key for at, id_ in enumerate(ids) if (key := self.key(view, id_)) is not None}
            if not keys:
                continue
            rows = self.feast.provider.online_read(
                self.feast.config, self.view(view), [*keys.values()], [*names]
            )
            for at, (time, values) in zip(keys, rows, strict=True):
                if time is None or values is None:
                    continue
                stamp = Timestamp()
                stamp.FromDatetime(time)
                columns[view, TIME][at] = stamp.SerializeToString() or None
                for name in values.keys() & names:
                    columns[view, name][at] = values[name].SerializeToString() or None
        return columns

    def write(self, view: str, rows: Mapping[str, tuple[float, dict[str, Value]]]) -> None:
        """Push (time, values) by id, as `FeatureStore.push` does, without its data frame."""
        data: list[Any] = [
            (key, values, datetime.fromtimestamp(time, UTC), None)
            for id_, (time, values) in rows.items()
            if (key := self.key(view, id_)) is not None
        ]
        if data:
            self.feast.provider.online_write_batch(self.feast.config, self.view(view), data, None)

    def history(self, view: str, names: Sequence[str]) -> Iterator[tuple[float, str, dict[str, Any]]]:
        """Every (time, id, values) that the offline store holds for the view, oldest first."""
        source, key = self.view(view).batch_source, self.view(view).entity_columns[0].name
        assert source is not None
        if isinstance(source, FileSource) and "://" not in source.path:
            # DuckDB would look in the working directory.
            source.file_options.uri = str(self.path / source.path)
        column = {name: column for column, name in source.field_mapping.items()}
        key, *stored = (column.get(name, name) for name in (key, *names))
        created = source.created_timestamp_column or None
        try:
            table = self.feast.provider.offline_store.pull_all_from_table_or_query(
                self.feast.config, source, [key], stored, source.timestamp_field, created
            ).to_arrow()
        except Exception as error:  # each offline store has exceptions of its own
            cause = str(error).strip().partition("\n")[0]
            raise SlatewiseError(
                f"the offline store cannot give {view}: {cause}. `slatewise init LOG` fills Slatewise's own"
            ) from None
        order = [(name, "ascending") for name in (source.timestamp_field, created) if name]
        for chunk in table.sort_by(order).to_batches(10_000):
            for row in chunk.to_pylist():
                values = {name: _plain(row[held]) for name, held in zip(names, stored, strict=True)}
                yield _plain(row[source.timestamp_field]), str(row[key]), values


def _plain(value: Any) -> Any:
    """Times as epoch seconds; Feast takes one without a zone as UTC."""
    return value.replace(tzinfo=value.tzinfo or UTC).timestamp() if isinstance(value, datetime) else value


def _kind(value_type: str, is_code: bool) -> Kind | None:
    if value_type in _NUMBERS or value_type in ("INT32", "INT64", "BOOL"):
        return "categorical" if is_code else "numeric"
    if value_type in ("FLOAT_LIST", "DOUBLE_LIST"):
        return "vector"
    if value_type in ("STRING_LIST", "INT32_LIST", "INT64_LIST"):
        return "list"
    return "categorical" if value_type == "STRING" else None
