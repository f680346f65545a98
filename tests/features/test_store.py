import subprocess
import sys
import time
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from slatewise.errors import SlatewiseError, Unavailable
from slatewise.events.types import FORMAT, Activity, Item
from slatewise.features.batch import gather
from slatewise.features.counts import ItemCounts
from slatewise.features.direct import RedisRead
from slatewise.features.layout import Layout
from slatewise.features.memory import MemoryFeatures
from slatewise.features.online import OnlineFeatures
from slatewise.features.store import ITEMS, Store
from slatewise.features.values import RowDecoder, from_cell
from slatewise.features.workspace import init_workspace
from slatewise.sandbox import services
from slatewise.settings import load_settings
from slatewise.telemetry import MISSING_FEATURES
from tests.features import shelf
from tests.features.shelf import T, request
from tests.needs import installed
from tests.workspaces import write_log

WANTED = {ITEMS: [feature.name for feature in shelf.ITEM_FEATURES]}
IDS = [*shelf.ITEMS, "unknown", None]


@pytest.fixture
def own_redis(tmp_path):
    with installed(), services.redis(tmp_path / "redis") as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def settings(request, tmp_path):
    on_redis = request.param == "redis"
    return shelf.workspace(
        tmp_path, **({"redis": request.getfixturevalue("own_redis").address} if on_redis else {})
    )


def stored(store, item_id, name):
    return from_cell(store.repository.read(WANTED, [item_id])[ITEMS, name][0])


def activity(request_id, items, clicked="", at=T):
    weights = [float(item in clicked) for item in items]
    return Activity(
        format=FORMAT, request_id=request_id, user_id="u", time=at, item_ids=list(items),
        seen=[True] * len(items), weights=weights, expected=[0.1] * len(items),
    )  # fmt: skip


def test_the_direct_redis_read_gives_what_feast_gives(tmp_path, own_redis):
    repository = Store(shelf.workspace(tmp_path, redis=own_redis.address).features).repository
    layout = Layout("item", shelf.ITEM_FEATURES)
    direct = RowDecoder(layout).decode(IDS, RedisRead(repository, WANTED)(IDS))

    known = IDS[:-1]
    references = [f"{ITEMS}:{name}" for name in WANTED[ITEMS]]
    values = repository.feast.get_online_features(references, [{"item_id": id_} for id_ in known]).to_dict()
    expected = layout.blank(IDS)
    records = [{name: values[name][at] for name in WANTED[ITEMS]} for at in range(len(known))]
    layout.update(expected, np.arange(len(known)), records, np.array([T, T, T, T, 0]))
    for part in ("values", "tokens"):
        np.testing.assert_array_equal(direct[part], expected[part])
    np.testing.assert_allclose(direct["times"], expected["times"], rtol=0, atol=1e-3)
    assert direct["tokens"][1].all()


def test_serving_and_replay_build_the_same_batch(settings):
    store, encoding, counts = Store(settings.features), shelf.encoding(), ItemCounts(settings.features)
    memory = MemoryFeatures(settings.features, encoding.item.layout, encoding.user.layout, counts, {})
    counts.add(["a", "b"], ["v", "v"], [T, T], [1, 1], [0.1, 0.1])
    store.write_counts(*counts.drain())
    memory.update_catalog(shelf.catalog())
    for owner in (store, memory):
        owner.update_histories([activity("r0", ["a", "bare"], clicked=["a"])])
    requests = [request("b", "日本", "unknown", user_id="u"), request("bare")]
    live, replayed = (
        gather(requests, source, encoding) for source in (OnlineFeatures(settings.features, encoding), memory)
    )
    for name in ("index", "signals", "item_values", "item_tokens", "item_terms", "user_values", "user_terms"):
        np.testing.assert_array_equal(getattr(live, name), getattr(replayed, name))
    assert live.signals[0, 0, 10:].any()


def test_missing_and_infinite_values_get_the_default_and_are_counted_while_zero_stays_zero(settings):
    Store(settings.features).update_catalog([Item(item_id="b", time=T + 1, features={"price": float("inf")})])
    encoding, counter = shelf.encoding(), MISSING_FEATURES.labels("item")
    before = counter._value.get()
    batch = gather([request("a", "b")], OnlineFeatures(settings.features, encoding), encoding)
    np.testing.assert_array_equal(batch.item_rows["values"][:, 0], [0, np.nan])
    assert batch.item_values[1, 0] == 0
    assert counter._value.get() == before + 1


def test_a_value_expires_by_each_requests_own_time(tmp_path):
    settings = shelf.workspace(tmp_path)
    definitions = tmp_path / "feature_repo" / "definitions.py"
    definitions.write_text(
        definitions.read_text().replace("ITEM_TTL = timedelta(0)", "ITEM_TTL = timedelta(hours=1)")
    )
    init_workspace(tmp_path, [tmp_path / "log.jsonl"])
    encoding = shelf.encoding()
    requests = [request("b", at=T + 3599), request("b", at=T + 3601)]
    batch = gather(requests, OnlineFeatures(settings.features, encoding), encoding)
    np.testing.assert_array_equal(batch.item_rows["values"][batch.index[:, 0], 0], [7.5, np.nan])


def test_catalog_events_merge_whatever_their_order_and_a_future_date_blocks_nothing(settings):
    store = Store(settings.features)
    for at, features in [
        (T + 9, {"price": 2}),
        (T + 5, {"price": 1, "tags": ["late"]}),
        (T + 9, {"price": 3}),
    ]:
        store.update_catalog([Item(item_id="bare", time=at, features=features)])
    assert [stored(store, "bare", name) for name in ("colour", "price", "tags")] == ["green", 3, ["late"]]
    store.update_catalog([Item(item_id="a", time=time.time() + 3e8, features={"price": 8})])
    store.update_catalog([Item(item_id="a", time=time.time(), features={"price": 9})])
    assert stored(store, "a", "price") == 9


def test_a_history_ignores_repeats_and_order_stays_bounded_and_can_be_erased(settings):
    settings.features.history_slots = 4
    store = Store(settings.features)
    for each in [
        activity("r2", "cd", "d", T + 2),
        activity("r1", "ab"),
        activity("r2", "c", at=T + 2),
        activity("r3", "e", at=T + 3),
    ]:
        store.update_histories([each, each])
    [history] = store.read_histories(["u"])
    assert [(past.item_ids, past.weights) for past in history] == [(["c", "d"], [0, 1]), (["e"], [0])]
    store.erase_user("u")
    rows, histories = OnlineFeatures(settings.features, shelf.encoding()).users(["u"])
    assert histories == [[]]
    assert np.isnan(rows["values"]).all()


def test_the_cache_keeps_an_item_for_its_maximum_age_and_stays_under_its_cap(settings, monkeypatch):
    settings.features.cache_items = 3
    encoding, clock = shelf.encoding(), [100.0]
    online = OnlineFeatures(settings.features, encoding)
    monkeypatch.setattr("slatewise.features.online.time", type("Time", (), {"monotonic": lambda: clock[0]}))

    def prices(*item_ids):
        return gather([request(*item_ids)], online, encoding).item_rows["values"][:, 0].tolist()

    assert prices("b") == [7.5]
    Store(settings.features).update_catalog([Item(item_id="b", time=T + 1, features={"price": 1})])
    assert prices("b") == [7.5]
    clock[0] += settings.features.max_age
    assert prices("b", *map(str, range(20)), "a")[::21] == [1, 0]


def test_with_redis_paused_only_what_is_cached_can_be_ranked(tmp_path, own_redis):
    settings, encoding = shelf.workspace(tmp_path, redis=own_redis.address, deadline=0.2), shelf.encoding()
    online, known = OnlineFeatures(settings.features, encoding), request("a", "b", user_id="u")
    gather([known], online, encoding)
    own_redis.pause()
    assert gather([known], online, encoding).user_rows["values"].tolist() == [[30]]
    for unknown in (request("bare", user_id="u"), request("a", user_id="other")):
        assert not online.covers(unknown)
        with pytest.raises(Unavailable, match="features_unavailable"):
            gather([unknown], online, encoding)


def test_redis_takes_tls_and_a_password_from_a_file(tmp_path, certificate):
    (tmp_path / "secret").write_text("throwaway\n")
    shelf.workspace(tmp_path, redis_password_file="secret")
    with (
        installed(),
        services.redis(tmp_path / "redis", certificate=certificate, password="throwaway") as server,
    ):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(
                "SLATEWISE_FEATURES__REDIS", f"{server.address},ssl=true,ssl_ca_certs={certificate.cert_file}"
            )
            settings = init_workspace(tmp_path, [tmp_path / "log.jsonl"])
        assert OnlineFeatures(settings.features, shelf.encoding()).users(["u"])[0]["values"].tolist() == [
            [30]
        ]


def test_plain_feast_applies_the_repository_and_joins_its_offline_rows_at_a_point_in_time(
    tmp_path, monkeypatch
):
    events = [*shelf.catalog(), Item(item_id="b", time=T + 100, features={"price": 9}), request("a")]
    settings = init_workspace(tmp_path, [write_log(tmp_path / "log.jsonl", events)])
    monkeypatch.chdir(settings.features.repo)
    subprocess.run([sys.executable, "-c", "from feast.cli.cli import cli; cli()", "apply"], check=True)
    times = [datetime.fromtimestamp(T + after, UTC) for after in (50, 150)]
    asked = pd.DataFrame({"item_id": ["b", "b"], "event_timestamp": times})
    feast = Store(settings.features).repository.feast
    rows = feast.get_historical_features(asked, [f"{ITEMS}:price", f"{ITEMS}:colour"]).to_df()
    assert rows.sort_values("event_timestamp")[["price", "colour"]].values.tolist() == [
        [7.5, "red"],
        [9, "red"],
    ]


def test_init_run_again_keeps_edits_and_names_a_wrong_kind(tmp_path):
    shelf.workspace(tmp_path)
    kinds = tmp_path / "feature_repo" / "features.toml"
    kinds.write_text('[item]\nprice = "categorical"\n')
    init_workspace(tmp_path, [tmp_path / "log.jsonl"])
    store = Store(load_settings(tmp_path).features)
    assert store.schema(None)["user"] == []
    assert from_cell(store.repository.read({ITEMS: ["price"]}, ["b"])[ITEMS, "price"][0]) == "7.5"
    kinds.write_text('[item]\nprice = "number"\n')
    with pytest.raises(SlatewiseError, match=r"features\.toml: item\.price: 'number' is not one of"):
        init_workspace(tmp_path, [tmp_path / "log.jsonl"])


def test_init_on_a_later_log_keeps_history_loads_the_latest_values_and_leaves_the_erased_erased(tmp_path):
    store = Store(shelf.workspace(tmp_path).features)
    store.erase_user("u")
    store.update_catalog([Item(item_id="b", time=T + 9, features={"price": 1})])
    (tmp_path / "feature_repo" / "features.toml").write_text(
        '[item]\nprice = "numeric"\nsize = "list"\n[user]\nage = "numeric"'
    )
    changes = [
        Item(item_id="b", time=T + at, features={"size": size}) for at, size in ((1, "old"), (2, "new"))
    ]
    init_workspace(tmp_path, [write_log(tmp_path / "dump.jsonl", changes)])
    repository = Store(load_settings(tmp_path).features).repository
    rows = [
        (at - T, row["price"], row["size"])
        for at, id_, row in repository.history(ITEMS, ["price", "size"])
        if id_ == "b"
    ]
    assert rows == [(0, 7.5, None), (1, 7.5, ["old"]), (2, 7.5, ["new"])]
    online = repository.read({ITEMS: ["price", "size"]}, ["b"])
    assert [from_cell(online[ITEMS, name][0]) for name in ("price", "size")] == [1, ["new"]]
    assert repository.read({"user_features": ["age"]}, ["u"])["user_features", "age"] == [None]


def test_a_broken_feature_store_file_is_named_without_its_password(tmp_path):
    settings = shelf.workspace(tmp_path)
    (settings.features.repo / "feature_store.yaml").write_text('online_store: "h:1,password=hunter2\n')
    with pytest.raises(SlatewiseError, match=r"feature_store\.yaml: line 2") as refusal:
        Store(settings.features)
    assert "hunter2" not in str(refusal.value)


def test_init_again_may_repeat_its_options_and_names_the_fields_that_are_not_listed(tmp_path):
    first, later = (
        write_log(tmp_path / f"{name}.jsonl", [Item(item_id="a", time=T, features={name: 1.5})])
        for name in ("price", "weight")
    )
    with pytest.raises(SlatewiseError, match="no events"):
        init_workspace(tmp_path, [write_log(tmp_path / "empty.jsonl", [])])
    init_workspace(tmp_path, [first], {"table": {"item": "sku"}})
    with pytest.warns(UserWarning, match='weight = "numeric"'):
        init_workspace(tmp_path, [first, later], {"table": {"item": "sku"}})
    with pytest.raises(SlatewiseError, match=r"set table\.item there"):
        init_workspace(tmp_path, [first], {"table": {"item": "id"}})
