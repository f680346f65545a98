"""Input past each limit, in a process that may take only 100 MB more than it started with."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.needs import need

READ = """
import resource, sys, psutil
from slatewise.errors import SlatewiseError
from slatewise.events.log import Log
from slatewise.settings import Table
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 100_000_000,) * 2)
try:
    Log([sys.argv[1]], Table())
except SlatewiseError as error:
    print(error)
"""


def request(**fields):
    return [json.dumps({"candidates": {"request_id": "r", "item_ids": ["a"], **fields}}).encode()]


@pytest.mark.parametrize(
    ("parts", "limit"),
    [
        (request(item_ids=list(range(100_000))), "2000"),
        (request(list_size=10**12), "200"),
        (request(item_ids=["x" * 900_000]), "256 bytes"),
        ([b'{"candidates": {"request_id": "', *[b"x" * 1_000_000] * 300], "1 MB"),
    ],
    ids=["candidates", "list size", "id", "record"],
)
def test_input_past_a_limit_is_refused_by_name(tmp_path, parts, limit):
    need(sys.platform == "linux", "the cap is Linux's")
    with gzip.open(tmp_path / "log.jsonl.gz", "wb", compresslevel=1) as file:
        file.writelines(parts)
    result = subprocess.run([sys.executable, "-c", READ, file.name], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert limit in result.stdout
