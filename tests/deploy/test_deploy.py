import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from google.protobuf import text_format
from prometheus_client.metrics import MetricWrapperBase
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from slatewise import telemetry
from slatewise.settings import Settings
from slatewise.streams.rerank import Rerank
from slatewise.streams.router import Router
from tests.deploy.files import DEPLOY, alert_queries, dashboard_queries, metric_names, read_yaml
from tests.needs import need


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "config", DEPLOY / "prometheus/prometheus.yml"],
        ["test", "rules", Path(__file__).with_name("alert_cases.yml")],
    ],
    ids=["config", "alerts"],
)
def test_promtool_accepts_the_config_and_alerts_fire_when_they_should(arguments):
    need(shutil.which("promtool"), "promtool is not on PATH")
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_names_are_picked_out_of_a_query():
    query = 'time() - sum by (le) (rate(a_total{b="c"}[5m] offset 1h)) > 0 and on () up'
    assert metric_names(query) == {"a_total", "up"}


@pytest.mark.parametrize("query", dashboard_queries() + alert_queries(), ids=lambda query: query[:60].strip())
def test_query_uses_only_labels_that_its_metrics_have(query):
    labels = {"job", "role", "le"}
    for metric in vars(telemetry).values():
        if isinstance(metric, MetricWrapperBase) and metric._name in query:
            labels.update(metric._labelnames)
    grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
    assert {*grouped, *re.findall(r'(\w+)="', query)} <= labels


def test_tf_serving_reads_its_config_as_two_versions_of_the_default_model():
    config = text_format.Parse((DEPLOY / "serving/models.config").read_text(), ModelServerConfig())
    [model] = config.model_config_list.config
    assert (model.name, model.model_version_policy.latest.num_versions) == (Settings().model.name, 2)


def test_compose_publishes_ports_on_loopback_only():
    ports = [
        port for each in read_yaml("compose.yaml")["services"].values() for port in each.get("ports", [])
    ]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_scaling_watches_groups_and_topics_that_the_workers_use():
    settings = Settings()
    scalers = yaml.safe_load_all((DEPLOY / "kubernetes/scaling.yaml").read_text())
    triggers = [scaler["spec"]["triggers"][0]["metadata"] for scaler in scalers]
    assert [(trigger["consumerGroup"], trigger["topic"]) for trigger in triggers] == [
        (f"{settings.kafka.group}-{Rerank.name}", settings.topics.candidates),
        (f"{settings.kafka.group}-{Router.name}", settings.topics.interactions),
    ]
