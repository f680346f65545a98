import hypothesis
import pytest

from slatewise.sandbox import services
from slatewise.sandbox.certificates import self_signed
from tests.needs import ROOT, installed, need

pytest_plugins = ["tests.workspaces"]

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=["too_slow"]
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The public data and worked cases, which lie beside the repository."""
    path = ROOT.parent / "shared"
    need(path.is_dir(), f"{path} is absent")
    return path


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    with installed():
        return self_signed(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def sasl(certificate):
    """The login for `kafka.secure_address`."""
    return services.Sasl(certificate, "slatewise", "throwaway-password")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory, sasl):
    """Apache Kafka, shared by all tests: use topics and groups of your own, and leave it running."""
    with installed(), services.apache_kafka(tmp_path_factory.mktemp("kafka"), sasl=sasl) as broker:
        yield broker


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    """Redis, shared by all tests: leave it running."""
    with installed(), services.redis(tmp_path_factory.mktemp("redis")) as server:
        yield server
