"""A small simulated shop, initialised and trained once for all tests."""

import copy
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from slatewise.events.log import Log, log_line
from slatewise.features.workspace import init_workspace
from slatewise.sandbox.simulator import Shop, ShopConfig
from slatewise.settings import load_settings


@dataclass
class Workspace:
    directory: Path
    log: Path
    until: float
    """Training stopped here; the log goes on."""
    _shop: Shop

    @property
    def settings(self):
        return load_settings(self.directory)

    def shop(self):
        """The shop as it stood at the end of the log. Each call gives a copy of its own."""
        return copy.deepcopy(self._shop)

    def copy(self, directory):
        """For a test that changes the workspace or runs workers in it."""
        shutil.copytree(self.directory, directory, dirs_exist_ok=True)
        return Workspace(directory, self.log, self.until, self._shop)


def write_log(path, events):
    with path.open("wb") as file:
        file.writelines(map(log_line, events))
    return path


def train_workspace(directory, log, until=None, **options):
    from slatewise_models.training import train

    settings = load_settings(directory)
    with Log([log], settings.table) as events:
        return train(settings, events, until, **options)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """On SQLite, with 8,000 training lists and 2,000 more. Leave it unchanged."""
    shop = Shop(ShopConfig(items=300, users=400, candidates=20, list_size=6), seed=1)
    earlier = [*shop.catalog(), *shop.log(8000)]
    until = shop.clock + 1e-3
    log = write_log(tmp_path_factory.mktemp("log") / "shop.jsonl", [*earlier, *shop.log(2000)])
    directory = tmp_path_factory.mktemp("workspace")
    init_workspace(directory, [log])
    train_workspace(directory, log, until)
    return Workspace(directory, log, until, shop)
