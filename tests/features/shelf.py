"""A tiny workspace with a feature of every kind."""

import numpy as np

from slatewise.events.types import Candidates, Item, User
from slatewise.features.encoding import Encoder, Encoding, fit_knots
from slatewise.features.layout import Feature, Layout
from slatewise.features.workspace import init_workspace
from tests.workspaces import write_log

T = 1_700_000_000.0
ITEMS = {
    "a": {"colour": "red", "price": 0, "tags": ["x", "y"], "style": [0.5, 1.5]},
    "b": {"colour": "red", "price": 7.5, "tags": ["y", "", "ü", "z"], "style": [1.0, -1.0]},
    "日本": {"colour": "blue", "price": -3e10, "tags": [], "style": [2.0, 0.25]},
    "bare": {"colour": "green"},
}
ITEM_FEATURES = [
    Feature("colour", "categorical", "item_features"),
    Feature("price", "numeric", "item_features"),
    Feature("style", "vector", "item_features", 2),
    Feature("tags", "list", "item_features", 2),
]


def catalog():
    items = [Item(item_id=item_id, time=T, features=features) for item_id, features in ITEMS.items()]
    return [*items, User(user_id="u", time=T, features={"age": 30})]


def request(*item_ids, at=T + 10, **fields):
    return Candidates(request_id="r", item_ids=list(item_ids), time=at, **fields)


def workspace(directory, **features):
    log = write_log(directory / "log.jsonl", [*catalog(), request("a")])
    return init_workspace(directory, [log], {"features": features})


def encoding():
    def encoder(entity, features):
        layout = Layout(entity, features)
        spread = np.linspace(-50, 50, 101, dtype=np.float32)[:, None].repeat(
            layout.dtype["values"].shape[0], 1
        )
        return Encoder(layout, fit_knots(spread), np.zeros(0, np.uint32))

    item, user = encoder("item", ITEM_FEATURES), encoder("user", [Feature("age", "numeric", "user_features")])
    return Encoding(item, user, encoder("context", []), item.knots[:1], np.full(200, 0.1))
