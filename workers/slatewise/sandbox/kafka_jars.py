"""Apache Kafka's jars, fetched once through Maven into the user's cache directory."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from slatewise.sandbox.process import NotInstalled, program

VERSION = "4.4.0"
_LOG4J = "2.26.1"
_ARTIFACTS = (
    ("org.apache.kafka", "kafka_2.13", VERSION),
    ("org.apache.logging.log4j", "log4j-api", _LOG4J),
    ("org.apache.logging.log4j", "log4j-core", _LOG4J),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", _LOG4J),
)
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def java() -> str:
    """The path of a Java that is new enough for Kafka."""
    path = program("java")
    banner = subprocess.run([path, "-version"], capture_output=True, text=True).stderr
    major = re.search(r'version "(\d+)', banner)
    if not major or int(major[1]) < 17:
        raise NotInstalled("Apache Kafka needs Java 17 or later")
    return path


def kafka_jars() -> Path:
    """The directory of the jars. It appears whole or not at all."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slatewise"
    jars = cache / f"kafka-{VERSION}"
    if jars.is_dir():
        return jars
    maven = program("mvn")
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        Path(scratch, "pom.xml").write_text(_pom())
        command = [
            maven,
            "--batch-mode",
            "--quiet",
            _COPY,
            "-DincludeScope=runtime",
            "-DoutputDirectory=jars",
        ]
        result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if result.returncode:
            cause = (result.stdout + result.stderr).strip().partition("\n")[0]
            raise NotInstalled(f"Maven could not fetch Apache Kafka {VERSION}: {cause}")
        if not jars.is_dir():  # another process may have finished first
            Path(scratch, "jars").rename(jars)
    return jars


def _pom() -> str:
    def named(group: str, artifact: str, version: str) -> str:
        return f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"

    dependencies = "".join(f"<dependency>{named(*artifact)}</dependency>" for artifact in _ARTIFACTS)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{named('slatewise', 'kafka', '0')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
