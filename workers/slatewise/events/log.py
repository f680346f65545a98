"""Log files, read as one stream of events in time order."""

import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import gettempdir
from typing import IO, Self, cast

from rich.console import Console
from rich.progress import Progress

from slatewise.errors import SlatewiseError
from slatewise.events import json_format
from slatewise.events.catalog_table import read_catalog
from slatewise.events.impressions import read_impressions
from slatewise.events.lines import read_lines
from slatewise.events.reading import Reading
from slatewise.events.rows import is_table
from slatewise.events.timeline import PackedEvent, Timeline
from slatewise.events.types import Item, LogEvent, User
from slatewise.settings import Table


class Log:
    """The events of some files, by time. Text is parsed once, on opening; iterating again is cheap.

    At one instant the order is items, users, requests, lists, interactions; then by id; then as in the files.
    """

    def __init__(
        self, paths: Sequence[Path], table: Table, *, skip_bad: bool = False, now: float | None = None
    ) -> None:
        self._timeline = Timeline(now)
        console = Console(stderr=True)
        try:
            with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
                reading = Reading(progress, skip_bad=skip_bad)
                for event in _read([Path(path) for path in paths], table, reading):
                    self._timeline.add(event)
            self._timeline.finish()
        except OSError as error:  # the readers report their own, so this is the sort's
            self.close()
            raise SlatewiseError(f"cannot sort the log in {gettempdir()}: {error}. Set TMPDIR") from None
        except BaseException:
            self.close()
            raise
        self.skipped = reading.skipped
        if self.skipped:
            console.print(f"Skipped {self.skipped} broken lines.", highlight=False)
        self.requests = self._timeline.requests
        self.start = self._timeline.start
        self.end = self._timeline.end

    def __iter__(self) -> Iterator[LogEvent]:
        return iter(self._timeline)

    def packed(self) -> Iterator[PackedEvent]:
        """The same events, for a reader that holds many requests at once."""
        return self._timeline.packed()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._timeline.close()


def create_log(path: Path) -> IO[bytes]:
    """A file to write log lines to, gzipped if its name says so."""
    return cast(IO[bytes], gzip.open(path, "wb")) if path.suffix.lower() == ".gz" else path.open("wb")


def log_line(event: LogEvent) -> bytes:
    """One line of a log, with its newline."""
    return json_format.encode_named(event) + b"\n"


def _read(paths: list[Path], table: Table, reading: Reading) -> Iterator[LogEvent]:
    if table.items:
        yield from read_catalog(table.items, Item, table.item, reading)
    if table.users:
        yield from read_catalog(table.users, User, table.user or "user_id", reading)
    yield from read_impressions([path for path in paths if is_table(path)], table, reading)
    for path in paths:
        if not is_table(path):
            yield from read_lines(path, reading)
