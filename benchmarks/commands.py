"""Each command's time and peak memory, on logs of several sizes. `SLATEWISE_BENCH_LISTS` names the sizes."""

import os
import tempfile
from pathlib import Path

from benchmarks.workspaces import command, write_log
from slatewise.sandbox import services
from slatewise.sandbox.simulator import Shop, ShopConfig

CONFIG = ShopConfig(items=20_000, users=50_000, candidates=30, rate=100)


def run():
    sizes = map(int, os.environ.get("SLATEWISE_BENCH_LISTS", "10000 100000 2000000").split())
    return {"help": min(command(".", "--help")["wall_s"] for _ in range(5))} | {
        size: _measure(size) for size in sizes
    }


def _measure(lists):
    with tempfile.TemporaryDirectory() as name, services.apache_kafka(Path(name, "kafka")) as kafka:
        shop = Shop(CONFIG, seed=13)
        log = write_log(Path(name, "log.jsonl"), shop.catalog(), shop.log(lists))
        until = round(CONFIG.start + 0.8 * (shop.clock - CONFIG.start))
        lines = {"init": [log], "train": [log, "--until", until], "replay": [log, "--html", "report.html"]}
        if lists <= 100_000:
            lines |= {"tune": [log, "--trials", 3], "explain": ["r5000", log], "topics": [], "check": []}
            lines |= {"publish": [log], "dump": ["--output", "dump.jsonl"], "dead-letters": []}
        figures = {"log_mb": log.stat().st_size >> 20}
        for line, arguments in lines.items():
            figures[line] = command(name, line, *arguments, SLATEWISE_KAFKA__BROKERS=kafka.address)
            print(lists, line, figures[line], flush=True)
        return figures
