import json
from collections import defaultdict
from itertools import combinations

import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

from slatewise.cli import build
from slatewise.errors import SlatewiseError
from slatewise.events.codec import Codec
from slatewise.events.log import Log
from slatewise.events.types import Candidates, Interaction, Reranked
from slatewise.sandbox.services import memory_kafka
from slatewise.sandbox.simulator import Shop, ShopConfig
from slatewise.scoring.versions import Versions
from slatewise.settings import STRATEGIES
from slatewise.streams.admin import create_topics
from slatewise.streams.blocking import Writer
from slatewise.streams.cluster import connect
from tests.workspaces import write_log


def replay(*arguments, strategies=(), status=0):
    arguments = [*map(str, arguments), *(f"--strategy={name}" for name in strategies)]
    result = CliRunner().invoke(build(), ["replay", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


@pytest.fixture(autouse=True)
def _in_the_workspace(trained, monkeypatch):
    monkeypatch.chdir(trained.directory)


@pytest.fixture(scope="module")
def events(trained):
    with Log([trained.log], trained.settings.table) as log:
        return list(log)


@pytest.fixture(scope="module")
def short_log(trained, events, tmp_path_factory):
    around = [event for event in events if abs(event.time - trained.until) < 50]
    return write_log(tmp_path_factory.mktemp("short") / "log.jsonl", around)


def test_trusted_figure_puts_the_strategies_in_their_true_order(trained, events, tmp_path):
    outputs = ["--json", tmp_path / "report", "--lists", tmp_path / "lists"]
    output = replay(trained.log, *outputs, "--fail-on-regression", strategies=["incoming", "ctr", "full"])
    report = json.loads((tmp_path / "report").read_text())
    requests = {e.request_id: e for e in events if isinstance(e, Candidates) and e.time >= trained.until}
    answers = [json.loads(line)["reranked"] for line in (tmp_path / "lists").read_text().splitlines()]
    assert [answer["request_id"] for answer in answers] == [name for name in requests for _ in range(3)]
    assert (report["lists"], report["lists_trained_on"]) == (2000, 0)
    assert "trust: Expected clicks" in output

    shop, truth = trained.shop(), defaultdict(float)
    for answer in answers:
        truth[answer["strategy"]] += (
            shop.true_clicks(requests[answer["request_id"]], answer["item_ids"]) / 2000
        )
    scores = report["scores"]
    for worse, better in combinations(sorted(truth, key=truth.get), 2):
        assert scores[worse]["model_clicks"]["value"] < scores[better]["model_clicks"]["value"]
    assert truth["full"] > truth["incoming"]
    assert scores["full"]["ndcg"]["value"] < scores["incoming"]["ndcg"]["value"]


def test_with_clicks_moved_to_random_items_every_strategy_scores_at_chance(trained, tmp_path):
    config = ShopConfig(
        items=300,
        users=400,
        candidates=8,
        list_size=8,
        scrolling=False,
        shuffle_share=1,
        start=trained.until + 1,
    )
    events, rng = list(Shop(config, seed=1).log(1500)), np.random.default_rng(0)
    random = {e.request_id: rng.permutation(e.item_ids).tolist() for e in events if isinstance(e, Candidates)}
    moved = [
        msgspec.structs.replace(e, item_ids=[random[e.request_id].pop()])
        if isinstance(e, Interaction) and e.type == "click"
        else e
        for e in events
    ]

    def gains(log, strategies):
        replay(write_log(tmp_path / "log.jsonl", log), "--json", tmp_path / "report", strategies=strategies)
        scores = json.loads((tmp_path / "report").read_text())["scores"]
        gaps = [scores[name]["ndcg"]["vs_logged"] for name in strategies]
        return np.array([gap["value"] / (gap["high"] - gap["value"]) * 1.96 for gap in gaps])

    # In standard errors over the logged order, which is random.
    assert np.abs(gains(moved, STRATEGIES)).max() < 3
    assert gains(events, ["ctr"]) > 5


def test_two_runs_write_the_same_bytes_and_leave_the_workspace_as_it_was(trained, short_log, tmp_path):
    def contents(directory):
        return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}

    before, outputs = (
        contents(trained.directory),
        [f"--{kind}={tmp_path / kind}" for kind in ("json", "lists", "html")],
    )
    first = replay(short_log, *outputs), contents(tmp_path)
    assert (replay(short_log, *outputs), contents(tmp_path)) == first
    assert contents(trained.directory) == before


def test_replaying_the_training_period_says_so(trained, short_log):
    assert "The model was trained on" in replay(short_log, "--from", trained.until - 20, "--frozen")


def test_strategy_below_the_logged_order_fails_only_when_asked(trained, tmp_path):
    shop = Shop(
        ShopConfig(
            items=300,
            users=400,
            candidates=4,
            list_size=4,
            scrolling=False,
            position_decay=3,
            start=trained.until,
        )
    )
    log = write_log(tmp_path / "log.jsonl", shop.log(800))
    assert "Regression: prfm is worse than the logged order" in replay(log, strategies=["prfm"])
    replay(log, "--fail-on-regression", strategies=["prfm"], status=3)


def test_two_versions_are_compared_by_a_judge_that_sees_neither(trained, events, tmp_path, monkeypatch):
    copy = trained.copy(tmp_path / "workspace")
    monkeypatch.chdir(copy.directory)
    Versions(copy.settings.model).add(copy.directory / "models/slatewise/1", promote=False)
    log = write_log(tmp_path / "log.jsonl", [e for e in events if 0 < e.time - trained.until < 150])
    replay(log, "--model-version=1", "--model-version=2", "--json", tmp_path / "report")
    report = json.loads((tmp_path / "report").read_text())
    assert report["scores"]["full@2"]["model_clicks"]["vs_rival"] == {"value": 0, "low": 0, "high": 0}
    assert not report["click_model"]["leans_on_ranker"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--strategy", "best"], "not one of incoming"),
        (["--from", "yesterday"], "--from"),
        (["--from", "2100-01-01T00:00:00Z"], "no requests after --from"),
        (["--model-version", "9"], "no model version 9"),
        (["--html", "missing/report.html"], "cannot be written"),
        (["--topics"], "either a LOG or --topics"),
        (["--until", "0"], "goes with --topics"),
    ],
)
def test_bad_option_is_named(short_log, arguments, message):
    with pytest.raises(SlatewiseError, match=message):
        replay(short_log, *arguments)


def test_output_may_not_replace_the_log(short_log):
    with pytest.raises(SlatewiseError, match="would be overwritten"):
        replay(short_log, "--lists", short_log)


def test_topics_replay_as_the_log_that_they_hold(trained, short_log, tmp_path, monkeypatch):
    with memory_kafka() as broker, Log([short_log], trained.settings.table) as log:
        monkeypatch.setenv("SLATEWISE_KAFKA__BROKERS", broker.address)
        settings, end = trained.settings, trained.until + 30
        cluster = connect(settings.kafka)
        create_topics(settings, cluster)
        with Writer(settings, cluster) as writer:
            for event in log:
                if isinstance(event, Reranked):
                    writer.send(settings.topics.reranked, None, Codec("json").encode(event))
                else:
                    writer.send_event(event)
        cut = write_log(tmp_path / "log.jsonl", [event for event in log if event.time < end])
        assert replay("--topics", "--until", end) == replay(cut)
