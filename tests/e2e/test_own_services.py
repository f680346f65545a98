"""A team's own Feast repository and SavedModel, joined to Slatewise by settings alone."""

import time
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tomli_w
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Float32, Int32, Int64, String
from msgspec.structs import replace

import slatewise as library
from slatewise.arrays import sigmoid
from slatewise.features.workspace import init_workspace
from slatewise.sandbox import services
from slatewise.sandbox.simulator import Shop, ShopConfig
from slatewise.sandbox.stack import worker
from slatewise.scoring.model import network_inputs
from slatewise.scoring.own import correction
from tests.e2e.harness import slatewise
from tests.streams.wire import Wire, own_names
from tests.workspaces import train_workspace, write_log

BIG = 2**60  # their product keys lie beyond what a double can hold


def numbered(event):
    """The shop's event, with the integer ids that the team uses."""
    items = [str(BIG + int(item_id[1:])) for item_id in event.item_ids]
    return replace(event, item_ids=items, user_id=event.user_id[1:])


def their_repository(path, shop, redis):
    path.mkdir()
    (path / "feature_store.yaml").write_text(
        "project: theirs\nprovider: local\nregistry: registry.db\nentity_key_serialization_version: 3\n"
        f"offline_store: {{type: duckdb}}\nonline_store: {{type: redis, connection_string: '{redis}'}}\n"
    )
    items, users = shop.catalog()[: shop.config.items], shop.catalog()[shop.config.items :]
    products = pd.DataFrame([{"sku": BIG + int(each.item_id[1:]), **each.features} for each in items])
    products["aisle"] = products["category"].factorize()[0].astype("int32")
    customers = pd.DataFrame([{"customer": int(each.user_id[1:]), **each.features} for each in users])
    store = FeatureStore(repo_path=str(path))
    for name, rows, key, types in [
        ("products", products, ValueType.INT64, {"sku": Int64, "aisle": Int32, "price": Float32}),
        ("ratings", products, ValueType.INT64, {"sku": Int64, "rating": Float32}),
        ("customers", customers, ValueType.INT32, {"customer": Int32, "segment": String, "age": Int64}),
    ]:
        rows = rows[list(types)].assign(at=datetime(2026, 1, 1, tzinfo=UTC))
        rows.to_parquet(path / f"{name}.parquet")
        entity = Entity(name=next(iter(types)), value_type=key)
        source = FileSource(name=name, path=str(path / f"{name}.parquet"), timestamp_field="at")
        schema = [Field(name=field, dtype=dtype) for field, dtype in types.items()]
        store.apply([entity, FeatureView(name=name, entities=[entity], schema=schema, source=source)])
        store.write_to_online_store(name, rows)
    return products.set_index("sku"), customers.set_index("customer")


def their_model(directory):
    @tf.function(autograph=False)
    def score(sku, stars, who, prior):
        logit = tf.math.log(prior) + 0.3 * (stars[:, 0] - 4) + 0.2 * tf.cast(who == "student", tf.float32)
        logit += 0.1 * tf.cast(sku % 2, tf.float32)
        return {"p": tf.sigmoid(logit)[:, None], "go_on": tf.sigmoid(0.4 * stars[:, 0]), "layer": stars - 4}

    types = {"sku": ([None], tf.int64), "stars": ([None, 1], tf.float32), "who": ([None], tf.string)}
    specs = [tf.TensorSpec(*kind, name) for name, kind in (types | {"prior": ([None], tf.float32)}).items()]
    tf.saved_model.save(tf.Module(), str(directory / "7"), score.get_concrete_function(*specs))


@pytest.fixture(scope="module")
def team(tmp_path_factory, kafka, sasl, redis):
    root, shop = (
        tmp_path_factory.mktemp("team"),
        Shop(ShopConfig(items=200, users=200, candidates=15, list_size=5), 2),
    )
    tables = their_repository(root / "theirs", shop, redis.address)
    their_model(root / "serving")
    group, topics = own_names()
    inputs = {"sku": "item_id", "stars": "item.rating", "who": "user.segment", "prior": "score"}
    with services.model_server(root / "serving", "ranker") as server:
        settings = {
            "kafka": {"brokers": kafka.secure_address, "group": group, "sasl_mechanism": "PLAIN"}
            | {"username": sasl.username, "password_file": "password"}
            | {"tls": {"enabled": True, "ca_file": str(sasl.certificate.cert_file)}},
            "topics": topics,
            "features": {"catalog_repo": "theirs", "item_views": ["products", "ratings:rating"]}
            | {"user_views": ["customers"], "categorical": ["aisle"]},
            "model": {"name": "ranker", "server": server.address, "deadline": 20}
            | {"own": {"inputs": inputs, "ctr": "p", "next": "go_on", "pv": "layer"}},
        }
        (root / "password").write_text(sasl.password)
        (root / "slatewise.toml").write_text(tomli_w.dumps(settings))
        log = write_log(root / "log.jsonl", map(numbered, shop.log(4000)))
        init_workspace(root, [log])
        yield root, shop, tables, train_workspace(root, log)


def test_their_model_gets_their_features_and_list_effects_are_learned_on_top(team):
    root, shop, (products, customers), trained = team
    assert (trained.list_effects, trained.manifest.own_version) == (["aisle", "price"], 7)
    [request] = map(numbered, shop.requests(1))
    request.item_ids[-1] = "not a number"
    explanation = library.Reranker(library.load_settings(root)).explain(request)
    scored = explanation.scored
    theirs = scored.model_logits - correction(explanation.bundle, network_inputs(scored.batch)["item_values"])
    stars = [*products["rating"][[int(item_id) for item_id in request.item_ids[:-1]]], 0]
    np.testing.assert_allclose(sigmoid(theirs[0, :, 1]), sigmoid(0.4 * np.array(stars)), atol=1e-3)
    assert scored.batch.user_rows["raw"].tolist() == [[customers["segment"][int(request.user_id)]]]


def test_a_worker_serves_them_through_sasl_over_tls_and_logs_no_secret(team, sasl):
    root, shop, _, _ = team
    settings, requests = library.load_settings(root), shop.requests(200)
    with (
        closing(Wire(settings)),
        worker("rerank", root, root / "rerank.log", {}),
        library.Client(settings) as client,
    ):
        futures = [client.send(replace(numbered(request), time=time.time())) for request in requests]
        answers = [future.result(90) for future in futures]
    assert {(answer.degraded, answer.strategy) for answer in answers} == {(None, "full")}
    lists = [[f"i{int(item_id) - BIG}" for item_id in answer.item_ids] for answer in answers]
    ours = sum(map(shop.true_clicks, requests, lists))
    assert ours > 1.03 * sum(shop.true_clicks(request, request.item_ids[:5]) for request in requests)
    assert sasl.password not in (root / "rerank.log").read_text()


def test_check_says_what_to_change_and_shows_no_secret(team):
    wrong = {"SLATEWISE_MODEL__OWN__CTR": "ctr", "SLATEWISE_KAFKA__PASSWORD": "hunter2"}
    result = slatewise(team[0], "check", **wrong)
    failures = [line for line in result.stdout.splitlines() if line.startswith("FAIL")]
    assert (result.returncode, len(failures), result.stderr) == (1, 2, "")
    assert "kafka.password" in failures[0]
    assert "there is no output 'ctr', only go_on, layer, p" in failures[1]
    assert "hunter2" not in result.stdout
