"""A merge sort for more entries than fit in memory."""

import heapq
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import msgspec

RUN_BYTES = 128 << 20
_BLOCK_BYTES = 256 << 10  # a merge holds one block of each run
_ENTRY_OVERHEAD = 300  # the tuple and its keys, as Python objects

Entry = tuple[Any, ...]


class Sorter:
    """Sorts tuples that end in bytes. Sorted runs go to a nameless file, which a killed process frees too."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="slatewise-")  # noqa: SIM115
        self._runs: list[list[tuple[int, int]]] = []  # each block's offset and size
        self._last: Entry = ()
        self._held: list[Entry] = []
        self._held_bytes = 0
        self._decoder = msgspec.msgpack.Decoder(list[tuple])

    def add(self, entry: Entry) -> None:
        self._held.append(entry)
        self._held_bytes += _size(entry)
        if self._held_bytes > RUN_BYTES:
            self._spill()

    def __iter__(self) -> Iterator[Entry]:
        """Several iterations may be under way at once, but none while entries are added."""
        if self._runs and self._held:
            self._spill()
        self._held.sort()
        return heapq.merge(*map(self._read, self._runs), self._held)

    def close(self) -> None:
        self._file.close()

    def _spill(self) -> None:
        entries, self._held, self._held_bytes = self._held, [], 0
        entries.sort()
        if not self._runs or entries[0] < self._last:  # else they continue the last run
            self._runs.append([])
        self._last = entries[-1]
        offset = self._file.seek(0, os.SEEK_END)
        for block in _blocks(entries):
            size = self._file.write(msgspec.msgpack.encode(block))
            self._runs[-1].append((offset, size))
            offset += size

    def _read(self, run: list[tuple[int, int]]) -> Iterator[Entry]:
        for offset, size in run:
            self._file.seek(offset)
            yield from self._decoder.decode(self._file.read(size))


def _size(entry: Entry) -> int:
    return len(entry[-1]) + _ENTRY_OVERHEAD


def _blocks(entries: list[Entry]) -> Iterator[list[Entry]]:
    start = size = 0
    for end, entry in enumerate(entries, 1):
        size += _size(entry)
        if size >= _BLOCK_BYTES or end == len(entries):
            yield entries[start:end]
            start, size = end, 0
