"""What a test does about something that this machine lacks: it skips, or under CI=true it fails."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from slatewise.sandbox.process import NotInstalled

ROOT = Path(__file__).resolve().parents[1]


def need(condition, reason):
    """Go on only if `condition` holds, as in `need(shutil.which("chromium"), "Chromium is not on PATH")`."""
    if condition:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@contextmanager
def installed():
    """Around the start of a local service, as in `with installed(), services.redis(path) as server:`."""
    try:
        yield
    except NotInstalled as missing:
        need(False, str(missing))
