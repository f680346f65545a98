"""`slatewise up` and `slatewise worker`."""

import os
import signal
import sys
import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


class Role(StrEnum):
    RERANK = "rerank"
    JOIN = "join"
    LEARN = "learn"


@commands.command()
def up() -> None:
    """Run the three workers, and a local stand-in for each service that is not set, until interrupted."""
    from slatewise.sandbox.stack import ROLES, STATE, running_stack

    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    print("Starting...", flush=True)
    with suppress(KeyboardInterrupt), running_stack(Path()) as stack:
        print(f"Kafka         {stack.settings.kafka.brokers}{' (in memory)' * ('kafka' in stack.services)}")
        print(f"model server  {stack.settings.model.server}")
        for role in ROLES:
            print(f"{role:<14}http://{stack.services[role].address}/metrics, log in {STATE / role}.log")
        print("Ready. Send events with `slatewise publish LOG`, and stop with Ctrl-C.", flush=True)
        while True:
            stack.check()
            time.sleep(0.25)


@commands.command()
def worker(
    role: Role,
    workspace: Annotated[Path, typer.Option(help="The directory that holds slatewise.toml.")] = Path(),
) -> None:
    """Run one production worker. It uses only the services that the settings name."""
    # Read as NumPy loads. Batches are small, so more threads would only spin; workers scale as processes.
    for library in ("OPENBLAS", "OMP", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")

    from slatewise.settings import load_settings
    from slatewise.streams.worker import run_worker

    sys.exit(run_worker(role.value, load_settings(workspace)))
