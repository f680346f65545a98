"""The files in deploy/, read as the tools that take them would."""

import json
import os
import re

import yaml

from tests.needs import ROOT

DEPLOY = ROOT / "deploy"


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def compose_service(name):
    """A service of the Compose file, with its `${VARIABLE:-default}` image filled in."""
    service = read_yaml("compose.yaml")["services"][name]
    variable, default = re.fullmatch(r"\$\{(\w+):-(.+)\}", service["image"]).groups()
    return service | {"image": os.environ.get(variable) or default}


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    return [query.replace("$__rate_interval", "1m") for query in queries]


def alert_queries():
    return [rule["expr"] for group in read_yaml("prometheus/alerts.yml")["groups"] for rule in group["rules"]]


def metric_names(query):
    """Every word of a query that is not a function, a keyword, a label, a string or a duration."""
    bare = re.sub(r"\{.*?\}|\[.*?\]|\b(by|on|without)\s*\(.*?\)|\b(and|or|unless|offset)\b", " ", query)
    return set(re.findall(r"\b[a-z_]\w*\b(?!\s*\()", bare))
