"""The three workers on Kafka, Redis and the model server in containers, with Prometheus looking on."""

import json
import shutil
import time
from contextlib import closing
from itertools import compress
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from msgspec.structs import replace

from slatewise.events.types import DeadLetter, Feedback
from slatewise.sandbox.process import LOOPBACK, Service, free_port
from tests.deploy.files import DEPLOY, alert_queries, dashboard_queries, metric_names, read_yaml
from tests.e2e.harness import Site, get, reaction
from tests.needs import need
from tests.streams.wire import eventually


@pytest.fixture(scope="module")
def site(backends, trained, tmp_path_factory):
    workspace = trained.copy(tmp_path_factory.mktemp("containers"))
    model = workspace.settings.model
    models = backends.serve(Path(model.uri, model.name), model.name)
    with closing(
        Site(workspace, kafka={"brokers": backends.kafka}, redis=backends.redis, models=models)
    ) as site:
        site.start("rerank", "join", "learn")
        eventually(lambda: not any(answer.degraded for answer in site.ask(site.requests(20))))
        yield site


def test_candidates_become_lists_and_a_bad_record_among_them_a_dead_letter(site):
    site.put("candidates", b'{"request_id": ')
    requests = site.requests(100)
    answers = site.ask(requests)
    for request, answer in zip(requests, answers, strict=True):
        assert len(set(answer.item_ids) & set(request.item_ids)) == len(answer.item_ids) == request.list_size
    assert {(answer.strategy, answer.degraded, answer.model_version) for answer in answers} == {
        ("full", None, 1)
    }
    assert any(a.item_ids != r.item_ids[: r.list_size] for r, a in zip(requests, answers, strict=True))
    [letter] = eventually(lambda: site.events("dead_letters", DeadLetter))
    assert letter.value == b'{"request_id": '


def test_clicks_on_the_last_item_become_feedback_and_raise_it_for_other_users(site):
    [template] = site.requests(1)
    template = replace(template, item_ids=template.item_ids[:6], scores=template.scores[:6], list_size=6)

    def ask(users):
        return site.ask(
            [replace(template, request_id=user, user_id=user, time=time.time()) for user in users]
        )

    [before] = ask(["before"])
    last = before.item_ids[-1]
    fans = [f"fan-{number}" for number in range(150)]
    site.send(*(reaction(answer, "click", last) for answer in ask(fans)))
    site.settle()
    joined = {each.served.request_id: each for each in site.events("feedback", Feedback)}
    for fan in fans:
        assert list(compress(joined[fan].served.item_ids, joined[fan].clicked)) == [last]

    def changed():
        [after] = ask([f"after-{time.time()}"])
        return after.item_ids.index(last) < 3 and after.prfm_version != before.prfm_version

    eventually(changed, what="the clicked item to rise")


def test_workers_run_without_tensorflow(site):
    maps = [Path(f"/proc/{worker.pid}/maps") for worker in site.all_workers()]
    need(all(map(Path.exists, maps)), "this system has no /proc")
    assert [("numpy" in text, "tensorflow" in text) for text in map(Path.read_text, maps)] == [
        (True, False)
    ] * 3


@pytest.fixture
def prometheus(site, tmp_path):
    """On the deployed config, with the workers' addresses in place of DNS. Gives a caller of its API."""
    need(shutil.which("prometheus"), "Prometheus is not on PATH")
    config = read_yaml("prometheus/prometheus.yml")
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    [job] = config["scrape_configs"]
    job["static_configs"] = [
        {"targets": [site.workers[name][0].address], "labels": {"__meta_dns_name": name}}
        for name in job.pop("dns_sd_configs")[0]["names"]
    ]
    (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
    address = f"{LOOPBACK}:{free_port()}"
    flags = [f"--config.file={tmp_path}/config.yml", f"--storage.tsdb.path={tmp_path}/data"]
    command = ["prometheus", *flags, f"--web.listen-address={address}"]
    with Service("Prometheus", command, address=address, ready="Server is ready", log=tmp_path / "log"):
        yield lambda path, **query: json.loads(get(address, f"/api/v1/{path}?{urlencode(query)}"))["data"]


def test_prometheus_scrapes_the_workers_and_every_query_names_metrics_that_they_expose(site, prometheus):
    def results(query):
        return prometheus("query", query=query)["result"]

    eventually(lambda: {each["metric"]["role"] for each in results("up == 1")} == set(site.workers))
    exposed = {"up"}
    for name, [about, *_] in prometheus("metadata").items():
        parts = ("_bucket", "_count", "_sum") if about["type"] == "histogram" else ("",)
        exposed.update(name + part for part in parts)
    for query in dashboard_queries() + alert_queries():
        assert set() < metric_names(query) <= exposed, query

    answers = site.ask(site.requests(50))
    site.send(*(reaction(answer, "click", answer.item_ids[0]) for answer in answers))
    site.settle()
    faults = ("degraded", "dead_letters", "missed", "relaxed", "unused", "missing", "evictions")
    for query in dashboard_queries():
        if not any(fault in query for fault in faults):
            eventually(lambda query=query: results(query), seconds=30, what=query)
    rules = [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]
    assert [rule["health"] for rule in rules] == ["ok"] * len(alert_queries())
    assert [rule["name"] for rule in rules if rule["state"] == "firing"] == []
