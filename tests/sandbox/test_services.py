import subprocess
import sys
import time

import psutil
import pytest
from confluent_kafka.admin import AdminClient
from kafka import KafkaProducer
from redis import AuthenticationError, Redis

from slatewise.errors import SlatewiseError
from slatewise.sandbox import services
from slatewise.sandbox.kafka_jars import kafka_jars
from slatewise.sandbox.process import NotInstalled, Service
from tests.needs import installed, need


def test_service_ends_when_its_parent_is_killed_even_while_paused(tmp_path):
    code = """
import pathlib, sys
from slatewise.sandbox.process import Service
command = ["sh", "-c", "echo up; exec sleep 600"]
with Service("sleep", command, address="", ready="up", log=pathlib.Path("log")) as service:
    service.pause()
    print(service.pid, flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    deadline = time.monotonic() + 10
    while not ended() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert ended()


def test_service_that_fails_to_start_shows_its_last_words(tmp_path):
    service = Service("it", ["sh", "-c", "echo no luck"], address="", ready="up", log=tmp_path / "log")
    with pytest.raises(SlatewiseError, match=r"(?s)it did not start.*no luck"):
        service.start()


def test_memory_broker_answers_at_its_address():
    with services.memory_kafka() as broker:
        assert len(AdminClient({"bootstrap.servers": broker.address}).list_topics(timeout=30).brokers) == 1


def test_kafka_takes_a_record_on_each_listener(kafka, sasl):
    login = {
        "bootstrap_servers": kafka.secure_address,
        "security_protocol": "SASL_SSL",
        "ssl_cafile": str(sasl.certificate.cert_file),
        "sasl_mechanism": "PLAIN",
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": sasl.password,
    }
    for offset, options in enumerate([{"bootstrap_servers": kafka.address}, login]):
        producer = KafkaProducer(**options)
        assert producer.send("each-listener", b"hello", partition=0).get(60).offset == offset
        producer.close()


def test_redis_on_tls_needs_its_password_and_keeps_its_data_across_a_stop(tmp_path, certificate):
    with installed(), services.redis(tmp_path, certificate=certificate, password="open sesame") as server:
        url, trust = f"rediss://{server.address}", {"ssl_ca_certs": str(certificate.cert_file)}
        with pytest.raises(AuthenticationError):
            Redis.from_url(url, **trust).ping()
        Redis.from_url(url, password="open sesame", **trust).set("key", "kept")
        server.stop()
        server.start()
        assert Redis.from_url(url, password="open sesame", **trust).get("key") == b"kept"


def test_missing_programs_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(NotInstalled, match="java is not on PATH"):
        services.apache_kafka(tmp_path)
    with pytest.raises(NotInstalled, match="mvn is not on PATH"):
        kafka_jars()
    with pytest.raises(NotInstalled, match="redis-server is not on PATH"):
        services.redis(tmp_path)


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_unmet_need_skips_but_fails_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="no Java"):
        need(False, "no Java")
