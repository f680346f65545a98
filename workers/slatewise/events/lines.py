"""A log as JSON Lines, in Slatewise's format or Metarank's."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from slatewise.errors import BadEvent
from slatewise.events import json_format, metarank
from slatewise.events.checks import check_size, checked
from slatewise.events.reading import NOT_UTF8, Reading
from slatewise.events.timeline import UNDATED
from slatewise.events.types import MAX_RECORD_BYTES, LogEvent

_NOT_A_NUMBER = re.compile(rb'(":|[\[,]) ?-?(NaN|Infinity)[,\]}]')


def read_lines(path: Path, reading: Reading) -> Iterator[LogEvent]:
    # Latin-1 maps each byte to itself: this finds line ends of every kind, and leaves UTF-8 to the parser.
    with reading.text(path, "latin-1") as text:
        for number, line in enumerate(_lines(text), 1):
            try:
                yield from _decode(line)
            except BadEvent as error:
                reading.reject(f"{path}, line {number}", _hint(line) or error)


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


def _hint(line: bytes) -> str | None:
    """The cause, for the kinds of file on which the parser's own message would mislead."""
    if line.startswith(b"\x1f\x8b"):
        return "this is gzip: end the file's name in .gz"
    if line.startswith((b"\xff\xfe", b"\xfe\xff")):
        return NOT_UTF8
    if line.startswith(b"[") or line.strip() == b"{":
        return "a log holds one whole JSON object on each line: `jq -c` writes that"
    if _NOT_A_NUMBER.search(line):
        return "JSON has no NaN or Infinity: write null"
    if line[:1].isalpha():
        return "not JSON, and a table's name must end in .csv, .tsv or .parquet"
    return None
