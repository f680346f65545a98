"""`slatewise demo`."""

import os
import signal
import tempfile
from pathlib import Path

import typer

commands = typer.Typer()


@commands.command()
def demo() -> None:
    """Simulate a shop, train, start everything, stream traffic, show the results, and stop."""
    # Settings meant for a real workspace must not send simulated traffic to real services.
    for name in [name for name in os.environ if name.upper().startswith("SLATEWISE_")]:
        del os.environ[name]
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    from rich.console import Console

    from slatewise.sandbox.demo import Demo

    with tempfile.TemporaryDirectory(prefix="slatewise-demo-") as directory:
        Demo(Path(directory), Console(highlight=False)).run()
