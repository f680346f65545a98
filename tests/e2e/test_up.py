"""`slatewise up` as a newcomer runs it: the in-memory broker, SQLite and the local model server."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import closing, contextmanager

import psutil
import pytest

from slatewise.events.types import Candidates
from slatewise.features.store import Store
from slatewise.learning.checkpoint import Checkpoints
from slatewise.sandbox.stack import UP_FILE, with_running_services
from slatewise.streams.client import Client
from tests.e2e.harness import configure, get, metric, slatewise
from tests.streams.wire import Wire, eventually
from tests.workspaces import write_log


@pytest.fixture
def workspace(trained, tmp_path):
    workspace = trained.copy(tmp_path)
    configure(tmp_path, join={"window": 2}, prfm={"checkpoint_interval": 3600})
    return workspace


@contextmanager
def up(workspace):
    command, announcement = [sys.executable, "-m", "slatewise", "up"], workspace.directory / UP_FILE
    with subprocess.Popen(command, cwd=workspace.directory, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: announcement.exists() or process.poll() is not None, seconds=240)
            assert process.poll() is None, process.stderr.read()
            running = json.loads(announcement.read_text())
            yield process, running
        finally:
            process.kill()
    assert not announcement.exists()
    assert not any(map(psutil.pid_exists, running["pids"].values()))


def publish_and_wait(workspace, running, shop, count):
    published = slatewise(
        workspace.directory, "publish", write_log(workspace.directory / "more.jsonl", shop.log(count))
    )
    assert f"Sent {count:,} requests" in published.stdout, published.stderr
    learn = running["http"]["learn"]
    eventually(lambda: metric(learn, "slatewise_learned_lists_total", result="learned") == count, seconds=200)


def test_up_serves_a_published_log_and_starts_again_on_a_new_broker_and_reports_a_dead_child(workspace):
    shop = workspace.shop()
    with up(workspace) as (process, running):
        assert running["http"].keys() == {"rerank", "join", "learn"}
        assert [get(address, "/live") for address in running["http"].values()] == ["ok\n"] * 3
        assert "already running" in slatewise(workspace.directory, "up").stderr
        copy = workspace.directory / "copy"
        shutil.copytree(workspace.directory / UP_FILE.parent, copy / UP_FILE.parent)
        assert with_running_services(workspace.settings, copy).kafka.brokers is None
        publish_and_wait(workspace, running, shop, 3000)
        dumped = slatewise(workspace.directory, "dump").stdout.splitlines()
        kinds = Counter(next(iter(json.loads(line))) for line in dumped)
        assert kinds["candidates"] == kinds["reranked"] == 3000
        with closing(Wire(with_running_services(workspace.settings, workspace.directory))) as wire:
            assert wire.records("dead_letters") == []
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0

    # The checkpoint now holds the offsets of a broker that is gone.
    with up(workspace) as (process, running):
        publish_and_wait(workspace, running, shop, 50)
        eventually(lambda: metric(running["http"]["rerank"], "slatewise_prfm_step") > 1)
        with Client(with_running_services(workspace.settings, workspace.directory)) as client:
            request = Candidates(request_id="last", item_ids=["i1", "i2"], time=shop.clock)
            assert client.rerank(request, timeout=60).strategy == "full"
        os.kill(running["pids"]["join"], signal.SIGKILL)
        assert process.wait(120) == 1
        assert "the join worker ended with status -9" in process.stderr.read()


def test_worker_without_a_broker_starts_no_stand_in(workspace):
    result = slatewise(workspace.directory, "worker", "rerank")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "kafka.brokers is not set" in result.stderr


def test_erase_without_a_cluster_changes_the_store_and_the_checkpoint_itself(workspace):
    store = Store(workspace.settings.features)
    before = Checkpoints(workspace.settings).load()[0].prfm.weights
    assert store.read_histories(["u1"]) != [[]]
    assert "and from PRFM" in slatewise(workspace.directory, "erase", "u1").stdout
    assert store.read_histories(["u1"]) == [[]]
    assert (Checkpoints(workspace.settings).load()[0].prfm.weights != before).any()
