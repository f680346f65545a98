"""The arguments and options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slatewise.errors import SlatewiseError

if TYPE_CHECKING:
    from slatewise.events.log import Log
    from slatewise.settings import Settings

Logs = Annotated[list[Path], typer.Argument(metavar="LOG...", help="Event logs, or CSV or Parquet tables.")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Skip broken lines instead of stopping.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Use only the events before this time.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds everything that is random.")]


def live_settings() -> "Settings":
    """The workspace's settings, pointed at the services of a `slatewise up` that runs in it."""
    from slatewise.sandbox.stack import with_running_services
    from slatewise.settings import load_settings

    return with_running_services(load_settings(), Path())


def open_log(
    paths: Sequence[Path], settings: "Settings", skip_bad: bool = False, now: float | None = None
) -> "Log":
    from slatewise.events.log import Log

    return Log(paths, settings.table, skip_bad=skip_bad, now=now)


def time_option(name: str, value: str | None) -> float | None:
    from slatewise.events.times import parse_time

    try:
        return None if value is None else parse_time(value)
    except (SlatewiseError, ValueError) as error:
        raise SlatewiseError(f"{name}: {error}") from None
