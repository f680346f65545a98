"""Two workers of each role on Apache Kafka over SASL and TLS, Redis and the model server, through faults.

Workers are slow to start, so the tests share them, and each leaves them all running.
"""

import json
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from slatewise.events.types import DeadLetter, Feedback, Interaction, Item, Rules, Served
from slatewise.features.keys import keys_of
from slatewise.learning.checkpoint import Checkpoints
from slatewise.learning.join import Join
from slatewise.sandbox import services
from slatewise.scoring.versions import Versions
from tests.e2e.harness import WINDOW, Site, allowed, get, metric, reaction, slatewise
from tests.needs import installed
from tests.streams.wire import eventually


@pytest.fixture(scope="module")
def servers(trained, sasl, tmp_path_factory):
    """Of this module's own, since its tests pause and restart them."""
    directory = tmp_path_factory.mktemp("loop")
    workspace = trained.copy(directory / "workspace")
    model = workspace.settings.model
    with installed(), ExitStack() as stack:
        yield SimpleNamespace(
            workspace=workspace,
            kafka=stack.enter_context(services.apache_kafka(directory / "kafka", sasl=sasl)),
            redis=stack.enter_context(services.redis(directory / "redis")),
            models=stack.enter_context(services.model_server(Path(model.uri, model.name), model.name)),
        )


@pytest.fixture(scope="module")
def site(servers, sasl):
    (servers.workspace.directory / "password").write_text(sasl.password + "\n")
    login = {
        "brokers": servers.kafka.secure_address,
        "tls": {"enabled": True, "ca_file": str(sasl.certificate.cert_file)},
        "sasl_mechanism": "PLAIN",
        "username": sasl.username,
        "password_file": "password",
    }
    addresses = {"redis": servers.redis.address, "models": servers.models.address}
    with closing(Site(servers.workspace, kafka=login, **addresses)) as site:
        site.start("rerank", "rerank", "join", "join", "learn", "learn")
        wait_for_full_answers(site)
        yield site


def wait_for_full_answers(site):
    eventually(lambda: not any(answer.degraded for answer in site.ask(site.requests(20))))


def checkpoint(site):
    site.settle()
    return Checkpoints(site.settings).load()[0]


def send_traffic(site, rng, count):
    """Requests with early and repeated clicks. Every candidate is listed, so a click can come first."""
    requests = [replace(each, item_ids=each.item_ids[:6], scores=[]) for each in site.requests(count)]
    clicks = [reaction(each, "click", rng.choice(each.item_ids)) for each in requests if rng.random() < 0.7]
    exposures = [reaction(each, "exposure", *each.item_ids[:3]) for each in requests]
    site.send(*clicks[::2], *requests, *exposures, *clicks)
    return requests


def assert_as_undisturbed(site, learner, requests):
    """Replay the requests on `learner`, as it stood before them, and compare labels, weights and counts."""
    live, ids = checkpoint(site), {request.request_id for request in requests}
    join = Join(site.settings.join)
    events = site.events("served", Served) + site.events("interactions", Interaction)
    activities = join.add(*(event for event in events if event.request_id in ids))
    expected = {feedback.served.request_id: feedback for feedback in join.close(until=time.time() + WINDOW)}
    first = {}
    for feedback in site.events("feedback", Feedback):
        if feedback.served.request_id in ids:
            first.setdefault(feedback.served.request_id, feedback)
    assert first.keys() == ids
    assert first == expected

    before = learner.prfm.weights.copy()
    learner.observe(activities)
    learner.learn(list(first.values()))
    assert not np.array_equal(learner.prfm.weights, before)
    np.testing.assert_array_equal(live.prfm.weights, learner.prfm.weights)

    item_ids = learner.counts.drain()[0]
    stored, replayed = site.store.read_counts(item_ids), learner.counts.read(keys_of(item_ids))
    # A request that was answered twice may have had slots counted as seen on either list.
    lists = len({(e.request_id, e.list_id) for e in events if isinstance(e, Served) and e.request_id in ids})
    for field in ("time", "clicks", "expected") if lists == len(ids) else ("time", "clicks"):
        np.testing.assert_allclose(stored[field], replayed[field], rtol=1e-4, atol=1e-6)


def test_click_changes_that_users_next_list_within_2_seconds(site):
    [request] = site.requests(1, user_id="newcomer", rules=Rules(hold_back=3600))
    [before] = site.ask([request])
    clicked = before.item_ids[0]
    site.send(reaction(before, "click", clicked))
    sent = time.monotonic()
    [past] = eventually(lambda: site.store.read_histories(["newcomer"])[0])
    assert time.monotonic() - sent < allowed(2)
    [after] = site.ask([replace(request, request_id="after-the-click", time=time.time() + 1)])
    assert (past.item_ids, past.weights) == ([clicked], [1])
    assert clicked not in after.item_ids


def test_counts_equal_a_replays_and_both_rerank_workers_get_the_weights_within_5_seconds(site):
    learner = checkpoint(site)
    requests = send_traffic(site, random.Random(0), 300)
    site.answers(requests)
    closes = max(record.timestamp for record in site.records("served")) / 1000 + WINDOW
    assert_as_undisturbed(site, learner, requests)

    newest = checkpoint(site)
    for service in site.workers["rerank"]:
        eventually(lambda at=service.address: metric(at, "slatewise_prfm_step") == newest.step)
        assert metric(service.address, "slatewise_prfm_updated_timestamp_seconds") < closes + allowed(5)
        assert metric(service.address, "slatewise_answer_seconds_count") > 0
    assert {answer.prfm_version for answer in site.ask(site.requests(40))} == {newest.version}
    assert site.total("learn", "slatewise_learner_active") == 1


def test_after_random_kills_of_join_and_learn_each_request_is_learned_once_with_undisturbed_labels(site):
    rng, learner, requests = random.Random(1), checkpoint(site), []
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            requests += send_traffic(site, rng, 100)
            time.sleep(rng.uniform(0, WINDOW + 2))
            rng.choice(site.workers["join"]).kill()
            requests += send_traffic(site, rng, 100)
            time.sleep(rng.uniform(0, 1))
            max(
                site.workers["learn"], key=lambda each: metric(each.address, "slatewise_learner_active")
            ).kill()
            restart = pool.submit(site.start)
            while not restart.done():
                requests += send_traffic(site, rng, 20)
                time.sleep(0.5)
            restart.result()
    # Kills repeat feedback only now and then. These repeats fail the test if the learner's guard is removed.
    site.settle()
    site.put("feedback", *(record.value for record in site.records("feedback")[-50:]))
    assert_as_undisturbed(site, learner, requests)


def test_killed_rerank_worker_loses_no_request_and_one_that_is_terminated_commits_and_exits_0(site):
    killed, terminated = site.workers["rerank"]
    requests = site.requests(3000)
    site.send(*requests[:1500])
    killed.kill()
    site.send(*requests[1500:])
    site.answers(requests)
    site.ask(site.requests(50))
    assert terminated.stop() == 0
    assert site.committed("rerank", "candidates") == site.end("candidates")
    site.start()


def test_hung_model_server_degrades_200_requests_within_5_seconds_and_full_answers_return(site, servers):
    requests = site.requests(200)
    servers.models.pause()
    try:
        started = time.monotonic()
        site.send(*requests)
        assert [get(each.address, "/ready") for each in site.workers["rerank"]] == ["ok\n"] * 2
        answers = site.answers(requests)
        assert time.monotonic() - started < allowed(5)
    finally:
        servers.models.resume()
    recovered = time.monotonic()
    assert {answer.degraded for answer in answers} == {"model_deadline"}
    assert [answer.item_ids for answer in answers] == [each.item_ids[: each.list_size] for each in requests]
    wait_for_full_answers(site)
    assert time.monotonic() - recovered < allowed(15)


def test_paused_redis_degrades_answers_and_the_clicks_made_meanwhile_reach_it_later(site, servers):
    servers.redis.pause()
    try:
        [answer] = site.ask(site.requests(1, user_id="patient", item_ids=["unseen-1", "unseen-2"], scores=[]))
        site.send(reaction(answer, "click", "unseen-2"))
        eventually(lambda: site.total("join", "slatewise_store_retries_total"))
        eventually(lambda: site.total("learn", "slatewise_store_retries_total"))
    finally:
        servers.redis.resume()
    assert answer.degraded == "features_unavailable"
    assert eventually(lambda: site.store.read_histories(["patient"])[0])[0].weights == [0, 1]
    eventually(lambda: site.store.read_counts(["unseen-2"])["clicks"][0, 0] == 1)
    wait_for_full_answers(site)


def test_model_swap_under_load_fails_no_request(site, tmp_path):
    model = site.settings.model
    versions = Versions(model)
    old = versions.current()
    new = versions.add(
        shutil.copytree(Path(model.uri, model.name, str(old)), tmp_path / "next"), promote=True
    )
    answers = []

    def swapped():
        answers.extend(site.ask(site.requests(40)))
        return {answer.model_version for answer in answers[-40:]} == {new}

    eventually(swapped)
    assert {answer.model_version for answer in answers} <= {old, new}
    assert {answer.degraded for answer in answers} == {None}


def test_catalog_event_reaches_the_store_and_a_bad_one_is_a_dead_letter(site):
    site.put("catalog", b'{"item": 3}')
    site.send(Item(item_id="brand-new", time=time.time(), features={"category": "hats"}))
    wanted = {"item_features": ["category"]}
    eventually(
        lambda: (
            b"hats"
            in (site.store.repository.read(wanted, ["brand-new"])["item_features", "category"][0] or b"")
        )
    )
    [letter] = eventually(lambda: site.events("dead_letters", DeadLetter))
    assert letter.topic == site.name("catalog")


def test_erased_user_leaves_the_store_and_the_checkpoint(site):
    [answer] = site.ask(site.requests(1, user_id="leaving"))
    site.send(reaction(answer, "click", answer.item_ids[-1]))
    before = checkpoint(site)
    assert site.store.read_histories(["leaving"]) != [[]]

    assert slatewise(site.directory, "erase", "leaving").returncode == 0
    after, weights = checkpoint(site), before.prfm.weights.copy()
    before.erase_user("leaving")
    assert not np.array_equal(before.prfm.weights, weights)
    np.testing.assert_array_equal(after.prfm.weights, before.prfm.weights)
    assert site.store.read_histories(["leaving"]) == [[]]


def test_work_and_commits_resume_after_the_broker_restarts(site, servers):
    learner = checkpoint(site)
    requests = send_traffic(site, random.Random(2), 100)
    site.answers(requests)
    servers.kafka.kill()
    servers.kafka.start()
    site.reconnect()
    requests += send_traffic(site, random.Random(3), 100)
    assert_as_undisturbed(site, learner, requests)


def test_learner_that_cannot_save_exits_with_the_cause_and_the_weights_keep_serving(site):
    site.settle()
    [active] = [each for each in site.workers["learn"] if metric(each.address, "slatewise_learner_active")]
    [standby] = [each for each in site.workers["learn"] if each is not active]
    assert standby.stop() == 0
    directory = Path(site.settings.model.uri, "prfm")
    aside = directory.rename(directory.with_name("aside"))
    directory.write_text("in the way")
    try:
        site.send(Item(item_id="i1", time=time.time()))
        assert eventually(active.exit_status) == 1
    finally:
        directory.unlink()
        aside.rename(directory)
    last = json.loads(active.log.read_text().splitlines()[-1])
    assert (last["level"], "traceback" in last) == ("critical", False)
    assert str(directory) in last["message"]
    [answer] = site.ask(site.requests(1))
    assert answer.degraded is None
    assert answer.prfm_version != "0.0"
    active.kill()
    site.start()


def test_wrong_password_gives_one_message_and_no_log_holds_a_secret(site, sasl):
    result = slatewise(site.directory, "worker", "join", SLATEWISE_KAFKA__PASSWORD="not-the-password")
    [message] = (result.stdout + result.stderr).splitlines()
    assert result.returncode == 1
    assert "refused the password" in message
    assert "not-the-password" not in message
    lines = site.log_lines()
    assert all(line.keys() >= {"time", "level", "worker", "message"} for line in lines)
    assert sasl.password not in str(lines)
