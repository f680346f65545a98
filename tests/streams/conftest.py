from contextlib import closing

import pytest

from tests.streams.wire import Wire, own_settings


@pytest.fixture
def wire(kafka):
    with closing(Wire(own_settings(kafka.address))) as wire:
        yield wire
