"""Log files, read as one stream of events in time order."""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Self

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from slatewise.errors import BadEvent, SlatewiseError
from slatewise.events import json_format, metarank
from slatewise.events.checks import check_size, checked
from slatewise.events.timeline import UNDATED, Timeline
from slatewise.events.types import MAX_RECORD_BYTES, LogEvent
from slatewise.settings import Table


class Log:
    """The events of some files, by time. Text is parsed once, on opening; iterating again is cheap.

    At one instant the order is items, users, requests, lists, interactions; then by id; then as in the files.
    """

    def __init__(self, paths: Sequence[Path], table: Table, *, skip_bad: bool = False) -> None:
        self.skipped = 0
        self._skip_bad = skip_bad
        self._timeline = Timeline()
        console = Console(stderr=True)
        try:
            with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
                for event in self._read([Path(path) for path in paths], table, progress):
                    self._timeline.add(event)
            self._timeline.finish()
        except BaseException:
            self.close()
            raise
        self.requests = self._timeline.requests
        self.start = self._timeline.start
        self.end = self._timeline.end

    def __iter__(self) -> Iterator[LogEvent]:
        return iter(self._timeline)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._timeline.close()

    def _read(self, paths: list[Path], table: Table, progress: Progress) -> Iterator[LogEvent]:
        for path in paths:
            try:
                yield from self._read_lines(path, progress)
            except (OSError, EOFError, zlib.error) as error:
                raise SlatewiseError(f"{path}: {getattr(error, 'strerror', None) or error}") from None

    def _read_lines(self, path: Path, progress: Progress) -> Iterator[LogEvent]:
        with progress.open(path, "rb", description=f"Reading {escape(path.name)}") as file:
            unpacked = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
            # Latin-1 maps each byte to itself: this finds line ends of every kind, and decodes nothing.
            for number, line in enumerate(_lines(io.TextIOWrapper(unpacked, "latin-1")), 1):
                try:
                    yield from _decode(line)
                except BadEvent as error:
                    self._reject(f"{path}, line {number}", error)

    def _reject(self, place: str, error: BadEvent) -> None:
        if not self._skip_bad:
            raise BadEvent(f"{place}: {error} (--skip-bad skips such lines)") from None
        self.skipped += 1


def log_line(event: LogEvent) -> bytes:
    """One line of a log, with its newline."""
    return json_format.encode_named(event) + b"\n"


def _lines(text: IO[str]) -> Iterator[bytes]:
    """Each line, but only the start of one that is over the limit, so that it is never held whole."""
    while line := text.readline(MAX_RECORD_BYTES + 1):
        yield line.removesuffix("\n").encode("latin-1")
        while line and not line.endswith("\n"):
            line = text.readline(MAX_RECORD_BYTES)


def _decode(line: bytes) -> list[LogEvent]:
    check_size(line)
    line = line.removeprefix(b"\xef\xbb\xbf").strip()  # joined files have a byte-order mark on any line
    if not line:
        return []
    members = json_format.envelope(line)
    if "event" in members:
        return metarank.decode(line, UNDATED)
    return [checked(json_format.decode_named(members, json_format.KINDS, UNDATED))]
