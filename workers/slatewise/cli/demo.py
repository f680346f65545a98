"""`slatewise demo`."""

import signal
import tempfile
from pathlib import Path

import typer

commands = typer.Typer()


@commands.command()
def demo() -> None:
    """Simulate a shop, train, start everything, stream traffic, show the results, and stop."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    from rich.console import Console

    from slatewise.sandbox.demo import Demo

    with tempfile.TemporaryDirectory(prefix="slatewise-demo-") as directory:
        Demo(Path(directory), Console(highlight=False)).run()
