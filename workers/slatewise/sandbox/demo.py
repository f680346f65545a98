"""The whole system on a simulated shop: train, serve, measure the true gain, and follow a drift."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from slatewise.arrays import Floats
from slatewise.errors import SlatewiseError
from slatewise.events.log import log_line
from slatewise.events.types import Candidates, Item
from slatewise.sandbox.simulator import Shop, ShopConfig
from slatewise.sandbox.stack import running_stack
from slatewise.sandbox.traffic import Traffic
from slatewise.streams.client import Client

_SHOP = ShopConfig(items=400, users=2000, shuffle_share=0.1)
_TRAINING_LISTS = 12_000
_PROBES = 400
_DRIFT = 0.9
_ROUNDS, _ROUND_LISTS = 4, 1000
_LOG = "shop.jsonl"
# Minutes of the shop's time pass in a second, and every process shares a few cores.
_SETTINGS = {
    "SLATEWISE_FEATURES__MAX_AGE": "1",
    "SLATEWISE_FEATURES__DEADLINE": "20",
    "SLATEWISE_MODEL__DEADLINE": "20",
    "SLATEWISE_PRFM__CAPACITY": "16384",
}


class Demo:
    def __init__(self, directory: Path, console: Console) -> None:
        self._directory, self._console = directory, console
        self._began = time.monotonic()
        self._shop = Shop(_SHOP)
        self._catalog = self._shop.catalog()

    def run(self) -> None:
        """Takes over this process's environment, which its children inherit."""
        # Settings meant for a real workspace must not send simulated traffic to real services.
        for name in [name for name in os.environ if name.upper().startswith("SLATEWISE_")]:
            del os.environ[name]
        os.environ.update(_SETTINGS, TMPDIR=str(self._directory), OPENBLAS_NUM_THREADS="1")
        compiling = [sys.executable, "-m", "slatewise.ranking.precompile"]
        with subprocess.Popen(compiling, start_new_session=True) as compiler:
            try:
                self._prepare()
            finally:
                compiler.kill()
        self._say("Starting an in-memory broker, the model server and three workers")
        with running_stack(self._directory) as stack, Client(stack.settings) as client:
            traffic = Traffic(self._shop, stack, client)
            self._say("Streaming requests, and the users' exposures and clicks")
            traffic.visit(_ROUND_LISTS)
            requests, lists = traffic.probe(self._shop.requests(_PROBES))
            self._show_gain(requests, lists)
            self._follow_drift(traffic, requests, lists)
            stack.check()
            self._say(f"All {traffic.answered:,} requests were answered, and none was degraded")
            self._console.print(
                f"Throughput: {traffic.answered / traffic.seconds:,.0f} lists a second from Kafka to Kafka, "
                "with the shop and every service on this machine.\n"
            )
        self._say("Stopped. For your own log: slatewise init LOG, then train, then replay")

    def _prepare(self) -> None:
        self._say(
            f"Simulating a shop: {_SHOP.items:,} items, {_SHOP.users:,} users, {_TRAINING_LISTS:,} lists"
        )
        with (self._directory / _LOG).open("wb") as file:
            file.writelines(map(log_line, [*self._catalog, *self._shop.log(_TRAINING_LISTS)]))
        self._command("Inferring the features", "init")
        self._command("Training, and on a first run compiling", "train")

    def _command(self, step: str, name: str) -> None:
        self._say(f"{step}: slatewise {name} {_LOG}")
        if subprocess.run([sys.executable, "-m", "slatewise", name, _LOG], cwd=self._directory).returncode:
            raise SlatewiseError(f"`slatewise {name}` failed")

    def _show_gain(self, requests: Sequence[Candidates], lists: Sequence[list[str]]) -> None:
        before, after = self._clicks(requests, _incoming(requests)), self._clicks(requests, lists)
        typical = int(np.argsort(after / before)[len(requests) // 2])
        described = {
            item.item_id: "{:<5} {category:<8} {price:>7.2f}".format(item.item_id, **item.features)
            for item in self._catalog
            if isinstance(item, Item)
        }
        table = _table("Slot", "Before: incoming order", "After: Slatewise", "Came in at")
        came = requests[typical].item_ids
        for slot, item_id in enumerate(lists[typical]):
            table.add_row(
                str(slot + 1), described[came[slot]], described[item_id], str(came.index(item_id) + 1)
            )
        table.add_section()
        table.add_row("Clicks", f"{before[typical]:.2f}", f"{after[typical]:.2f}")
        self._console.print("\nThe request with the median gain, as item, category and price:", table)
        self._console.print(
            f"[bold]Simulated gain: {after.mean() / before.mean() - 1:+.1%}[/] true expected clicks, from "
            f"{before.mean():.3f} to {after.mean():.3f} a list, over {len(requests)} requests.\n"
        )

    def _follow_drift(
        self, traffic: Traffic, probes: Sequence[Candidates], stale: Sequence[list[str]]
    ) -> None:
        self._say("Tastes drift: every item's appeal shifts. Nothing is retrained")
        self._shop.drift(_DRIFT)
        table = _table("Lists since", "Incoming", "Pre-drift lists", "Live lists", "Gain by learning")
        for done in range(_ROUNDS + 1):
            traffic.visit(_ROUND_LISTS if done else 0)
            requests, lists = traffic.probe(probes)
            means = [self._clicks(requests, each).mean() for each in (_incoming(requests), stale, lists)]
            table.add_row(
                f"{done * _ROUND_LISTS:,}", *(f"{m:.3f}" for m in means), f"{means[2] / means[1] - 1:+.1%}"
            )
        self._console.print(
            f"\nTrue clicks a list after the drift, on the same {len(probes)} requests:", table
        )

    def _clicks(self, requests: Sequence[Candidates], lists: Sequence[list[str]]) -> Floats:
        return np.array(list(map(self._shop.true_clicks, requests, lists)))

    def _say(self, step: str) -> None:
        self._console.print(f"[dim]{time.monotonic() - self._began:4.0f} s[/]  [bold]{step}[/]")


def _incoming(requests: Sequence[Candidates]) -> list[list[str]]:
    return [request.item_ids[: request.list_size] for request in requests]


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table
