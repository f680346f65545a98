"""The public logs, from the command line alone."""

import json
from contextlib import closing

import numpy as np
from sklearn.metrics import ndcg_score

from slatewise.events.log import Log
from slatewise.events.types import Candidates, Interaction, Reranked
from slatewise.sandbox import services
from slatewise.sandbox.stack import worker
from slatewise.settings import Table, load_settings
from tests.e2e.harness import configure, slatewise
from tests.needs import installed
from tests.streams.wire import Wire, eventually, own_names
from tests.workspaces import write_log


def run(directory, *arguments):
    result = slatewise(directory, *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def lists_in(path):
    answers = [json.loads(line)["reranked"] for line in path.read_text().splitlines()]
    return {answer["request_id"]: answer["item_ids"] for answer in answers}


def test_ranklens_is_ranked_well_and_live_lists_equal_a_frozen_replays(shared, kafka, tmp_path):
    path = shared / "data" / "ranklens" / "events.jsonl.gz"
    with Log([path], Table()) as log:
        requests = [event for event in log if isinstance(event, Candidates)]
        clicks = {(event.request_id, *event.item_ids) for event in log if isinstance(event, Interaction)}
    split = requests[int(0.8 * len(requests))].time
    with installed(), services.redis(tmp_path / "redis") as redis:
        run(tmp_path, "init", path, "--redis", redis.address)
        assert "`next` is the constant" in run(tmp_path, "train", path, "--until", int(split))
        run(tmp_path, "replay", path, "--frozen", "--lists", "frozen.jsonl")
        frozen = lists_in(tmp_path / "frozen.jsonl")
        hits = np.array([[(id_, item) in clicks for item in items] for id_, items in frozen.items()])
        hits = hits[hits.any(axis=1)]
        assert ndcg_score(hits, np.broadcast_to(-np.arange(24), hits.shape), k=10) > 0.58

        group, topics = own_names()
        with services.model_server(tmp_path / "models" / "slatewise", "slatewise") as models:
            patient = {"deadline": 30}
            configure(
                tmp_path, kafka={"brokers": kafka.address, "group": group}, topics=topics, features=patient
            )
            configure(tmp_path, model={"server": models.address} | patient)
            with (
                closing(Wire(load_settings(tmp_path))) as wire,
                worker("rerank", tmp_path, tmp_path / "rerank.log", {}),
            ):
                run(
                    tmp_path,
                    "publish",
                    write_log(tmp_path / "test.jsonl", [r for r in requests if r.time >= split]),
                )
                eventually(lambda: len(wire.records("reranked")) >= len(frozen))
                assert {
                    answer.request_id: answer.item_ids for answer in wire.events("reranked", Reranked)
                } == frozen


def test_kuairand_becomes_a_workspace_with_no_outcome_among_its_features(shared, tmp_path):
    data = shared / "data" / "kuairand"
    columns = "--item-column", "video_id", "--time-column", "time_ms", "--click-column", "is_click"
    tables = "--items", data / "video_features_basic_pure.csv", "--users", data / "user_features_pure.csv"
    said = run(tmp_path, "init", data / "impressions.parquet", *columns, *tables)
    assert "tag (list)" in said
    assert "Context features: none" in said
    assert not any(outcome in said for outcome in ("play_time_ms", "watch_ratio", "long_view", "is_like"))
    assert load_settings(tmp_path).join.window > 6 * 3600
