import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil


@contextmanager
def demo(scratch):
    environment = os.environ | {
        "TMPDIR": str(scratch),
        "COLUMNS": "200",
        "SLATEWISE_RANKING__STRATEGY": "incoming",
    }
    command = [sys.executable, "-m", "slatewise", "demo"]
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def children_at(process, step):
    next(line for line in process.stdout if step in line)
    return process.children(recursive=True)


def test_demo_ignores_outside_settings_gains_clicks_follows_a_drift_and_leaves_nothing_behind(tmp_path):
    with demo(tmp_path) as process:
        children = children_at(process, "Streaming requests")
        output = process.stdout.read()
        assert process.wait() == 0
    gain, *_, learned = map(float, re.findall(r"([+-][\d.]+)%", output))
    assert gain > 20
    assert learned > 5
    assert re.search(r"All [\d,]+ requests were answered", output)
    assert len(children) >= 5
    assert psutil.wait_procs(children, timeout=5)[1] == []
    assert list(tmp_path.iterdir()) == []


def test_interrupted_demo_stops_what_it_started(tmp_path):
    with demo(tmp_path) as process:
        children = children_at(process, "Inferring the features")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) != 0
    assert psutil.wait_procs(children, timeout=5)[1] == []
    assert list(tmp_path.iterdir()) == []
