"""The Feast objects: catalog views made from `features.toml`, and the two streaming views."""

import tomllib
from datetime import timedelta
from pathlib import Path

from feast import Entity, FeatureView, Field, FileSource, PushSource, ValueType
from feast.types import Array, Bytes, FeastType, Float32, Float64, String

TYPES: dict[str, FeastType] = {
    "numeric": Float64,
    "categorical": String,
    "list": Array(String),
    "vector": Array(Float32),
}
# How long a value holds, counted from its event to the request. Zero is for ever.
ITEM_TTL = timedelta(0)
USER_TTL = timedelta(0)

item = Entity(name="item", join_keys=["item_id"], value_type=ValueType.STRING)
user = Entity(name="user", join_keys=["user_id"], value_type=ValueType.STRING)


def view(
    name: str, entity: Entity, fields: dict[str, FeastType], ttl: timedelta = timedelta(0)
) -> FeatureView:
    rows = FileSource(name=f"{name}_rows", path=f"data/{name}.parquet", timestamp_field="event_timestamp")
    return FeatureView(
        name=name,
        entities=[entity],
        schema=[
            Field(name=field, dtype=dtype) for field, dtype in {entity.join_key: String, **fields}.items()
        ],
        source=PushSource(name=f"{name}_push", batch_source=rows),
        ttl=ttl,
    )


def catalog_view(entity: Entity, ttl: timedelta) -> FeatureView | None:
    """Feast has no view without features."""
    kinds = tomllib.loads(Path(__file__).with_name("features.toml").read_text(encoding="utf-8-sig"))
    fields = {name: TYPES[kind] for name, kind in kinds.get(entity.name, {}).items() if kind != "ignore"}
    return view(f"{entity.name}_features", entity, fields, ttl) if fields else None


item_features = catalog_view(item, ITEM_TTL)
user_features = catalog_view(user, USER_TTL)
item_counts = view("item_counts", item, {"counts_v1": Bytes})
user_history = view("user_history", user, {"history_v1": Bytes})
